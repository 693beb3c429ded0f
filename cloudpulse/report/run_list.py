"""A list of runs in words and cells, for every format, and as JSON and for a terminal."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

import click

from cloudpulse.model.cause import CauseId, Confidence
from cloudpulse.model.episode import Kind
from cloudpulse.model.options import options_text
from cloudpulse.model.report import JobSummary, Report
from cloudpulse.model.run_list import ListedRun, RunList
from cloudpulse.model.text import count, duration, iso_time, printable, some_of
from cloudpulse.report import answer, wording
from cloudpulse.report.as_json import SCHEMA, Json, report_json, rounded
from cloudpulse.report.terminal import Screen

GAP = "  "
# With less room than this beside the other cells, the verdict and the file get a line of their own.
LEAST_VERDICT = 30
MOST_NAMED = 5


class RunRow(NamedTuple):
    started: str
    job: str
    length: str
    rate: str
    lost: str
    ended: str
    verdict: str
    file: str


HEADER = RunRow(*(name.capitalize() for name in RunRow._fields))
FIGURES = ("length", "rate", "lost")


def headline(runs: RunList) -> str:
    reports = [run.report for run in runs.runs]
    incidents = [incident for report in reports for incident in report.incidents]
    costs = [run.cost for run in runs.runs if run.cost is not None]
    whole = duration(sum(run.seconds for run in runs.runs)) + (
        f" ({wording.dollars(sum(costs))})" if costs else ""
    )
    slowed = sum(bool(report.incidents) for report in reports)
    held = sum(bool(report.findings) for report in reports)
    died = sum(map(answer.has_died, reports))
    facts = [
        f"{slowed} slowed down, {wording.loss(*incidents)} lost" if slowed else "none slowed down",
        held and f"{held} with a finding",
        died and f"{died} died",
        runs.idle_gpu_hours and f"{count(runs.idle_gpu_hours, 'GPU-hour')} idle",
        runs.unread and f"{count(len(runs.unread), 'file')} not read",
    ]
    return f"{count(len(reports), 'run')}, {whole} in all: {'; '.join(str(fact) for fact in facts if fact)}."


def colour_of(report: Report) -> str | None:
    if report.incidents or answer.has_died(report):
        return "red"
    return "yellow" if report.findings or answer.leading_shift(report) else None


def folder_of(runs: RunList) -> str:
    """What all the files' names begin with, which the rows leave out."""
    names = [run.file for run in runs.runs]
    folders = (names[0][: place + 1] for place, char in enumerate(names[0]) if char == "/")
    return max((each for each in folders if all(name.startswith(each) for name in names)), default="")


def rows(runs: RunList, offset: int | None = None) -> list[RunRow]:
    """Times are local, or `offset` seconds ahead of UTC."""
    folder = folder_of(runs)
    jobs = [run.report.job for run in runs.runs]
    return [RunRow(*map(printable, _row(run, folder, _who(run.report, jobs), offset))) for run in runs.runs]


def _who(report: Report, jobs: Sequence[JobSummary]) -> str:
    """With what tells it from the other rows."""
    job, site = report.job, report.job.site
    peers = [each.options for each in jobs if each.script == job.script and (each.options or each is job)]
    words = [
        job.script,
        options_text(job.options, peers),
        report.ranks and f"x{len(report.ranks)}",
        job.host
        and any(each.host not in (None, job.host) for each in jobs)
        and "on " * bool(job.script) + job.host,
        str(site) and f"({f'Slurm {site.slurm_name}' if site.slurm_job else site.pod or site.container})",
    ]
    return " ".join(str(word) for word in words if word)


def _row(run: ListedRun, folder: str, who: str, offset: int | None) -> RunRow:
    report, progress = run.report, run.report.progress
    start = time.localtime(run.start) if offset is None else time.gmtime((run.start or 0) + offset)
    return RunRow(
        "" if run.start is None else time.strftime("%Y-%m-%d %H:%M", start),
        who,
        duration(run.seconds) if run.seconds else "",
        wording.rate(progress.rate, report.unit) if progress and progress.rate else "",
        wording.loss(*report.incidents) if report.incidents else "",
        report.ending.id.replace("_", " ") if report.ending else "",
        _brief(report),
        run.file.removeprefix(folder) + (f" +{len(run.files) - 1}" if run.files[1:] else ""),
    )


def _brief(report: Report) -> str:
    """The verdict, less what the other cells hold."""
    if report.incidents and not answer.idles_most(report):
        worst = report.worst_first[0]
        cause, before, during = worst.causes[0], worst.rate_before, worst.rate_during
        what = "Slow start" if worst.kind is Kind.SLOW_START else "Stall"
        if before and during and worst.kind is not Kind.STALL:
            what = f"{wording.factor(before / during)} slower"
        if cause.id is CauseId.UNKNOWN:
            return f"{what}: {wording.cause_name(cause)}"
        return f"{what}: {'probably ' * (cause.confidence is not Confidence.HIGH)}{wording.culprit(cause)}"
    if report.ending and answer.has_died(report):
        return answer.death(report.ending)
    if shift := answer.leading_shift(report):
        return f"Slower by {-shift.change:.0%}"
    if report.findings:
        best = answer.promising(report.findings) or report.findings[0]
        return f"{(wording.gain(best) or 'finding').capitalize()}: {wording.culprit(best)}"
    return "No slowdown" if report.progress and report.progress.median_rate else "No rate"


def list_json(runs: RunList) -> Json:
    reports = [run.report for run in runs.runs]
    costs = [run.cost for run in runs.runs if run.cost is not None]
    lost_costs = [incident.lost_cost or 0.0 for report in reports for incident in report.incidents]
    return {
        "schema": SCHEMA,
        "verdict": printable(headline(runs)),
        "runs": [
            {
                "file": run.file,
                "files": list(run.files),
                "start": None if run.start is None else iso_time(round(run.start)),
                "seconds": rounded(run.seconds),
                **report_json(run.report),
            }
            for run in runs.runs
        ],
        "totals": {
            "seconds": rounded(sum(run.seconds for run in runs.runs)),
            "lost_seconds": rounded(sum(run.lost_seconds for run in runs.runs)),
            "idle_gpu_hours": rounded(runs.idle_gpu_hours),
            "cost": rounded(sum(costs)) if costs else None,
            "lost_cost": rounded(sum(lost_costs)) if costs else None,
        },
        "unread": [{"file": each.file, "error": each.error} for each in runs.unread],
        "passed_over": [*runs.passed_over, *runs.undated],
    }


def remarks(runs: RunList) -> list[str]:
    """Of the files that have no row."""
    groups = (
        ("No run was found in", runs.passed_over),
        ("Left out, with no clock to select by:", runs.undated),
    )
    return [
        *(
            f"Not read: {each.error if each.file in each.error else f'{each.file}. {each.error}'}"
            for each in runs.unread
        ),
        *(f"{words} {_some(names, folder_of(runs))}." for words, names in groups if names),
    ]


def _some(names: Sequence[str], folder: str) -> str:
    return some_of([name.removeprefix(folder) for name in names], MOST_NAMED)


def list_lines(runs: RunList, screen: Screen) -> list[str]:
    """The totals come last: a long list leaves them and its newest runs on the screen."""
    table = rows(runs)
    widths = {name: max(len(getattr(row, name)) for row in (HEADER, *table)) for name in RunRow._fields}
    columns = [
        name for name in RunRow._fields if name != "verdict" and any(getattr(row, name) for row in table)
    ]

    def cells(row: RunRow) -> str:
        return "".join(
            f"{getattr(row, name):{'>' if name in FIGURES else '<'}{widths[name]}}{GAP}" for name in columns
        )

    is_one_line = len(cells(HEADER)) + min(widths["verdict"], LEAST_VERDICT) <= screen.width
    below = [] if is_one_line else [columns.pop()]
    for name in ("job", "ended"):
        if name in columns and len(cells(HEADER).rstrip()) > screen.width:
            columns.remove(name)
            below.append(name)
    lines = [click.style((cells(HEADER) + HEADER.verdict * is_one_line).rstrip(), bold=True)]
    for run, row in zip(runs.runs, table, strict=True):
        if is_one_line:
            told = screen.wrap(row.verdict, cells(row), " " * len(cells(row)))
        else:
            rest = ", ".join(filter(None, (getattr(row, name) for name in below)))
            told = [cells(row).rstrip(), *screen.wrap(f"{rest}: {row.verdict}", GAP, 2 * GAP)]
        lines += [click.style(line, fg=colour_of(run.report)) for line in told]
    lines += ["", *(line for text in remarks(runs) for line in screen.wrap(text, "", GAP))]
    folder = folder_of(runs)
    if runs.is_stored:
        hint = f"For one run's report, add its id, as in --job {shlex.quote(runs.runs[-1].file.removeprefix(folder))}"
    else:
        hint = f"For one run's report: cloudpulse analyze {folder and shlex.quote(folder)}FILE"
    return [*lines, *screen.title(headline(runs), "reset"), printable(hint)]
