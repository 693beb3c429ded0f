"""The report for a terminal: the verdict first, and no more than a screen."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TextIO

import click

from cloudpulse.model.budget import Budget
from cloudpulse.model.cause import Cause, CauseId, Fix
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import Incident, ProgressSummary, RankSummary, Report
from cloudpulse.model.text import duration, is_terminal, printable, shows_colour
from cloudpulse.report import answer, budget, measures, ranks, wording
from cloudpulse.report.chart import ASCII_BLOCKS, BLOCKS, CHART_MARGIN, chart, narrowed
from cloudpulse.report.gpus import gpu_line

LABEL_WIDTH = 12
GAP = "   "
# Code of up to this length stays on one line. Printable text cannot have the glue.
CODE, SHORT_CODE, GLUE = re.compile("`[^`]+`"), 28, "\0"
# Longer lines are hard to read, however wide the window.
WIDEST = 110
MOST_EVIDENCE = 3
# Of the lesser incidents, findings and warnings; --json has them all.
MOST_LISTED = 3


def _unbroken(code: re.Match[str]) -> str:
    return code[0].replace(" ", GLUE) if len(code[0]) <= SHORT_CODE else code[0]


def _terminal_size() -> tuple[int, int]:
    """As shutil finds it. That module would bring three compressors into the agent."""
    try:
        measured = tuple(os.get_terminal_size(1)) if sys.stdout and is_terminal(sys.stdout) else (0, 0)
    except OSError:
        measured = (0, 0)
    stated = (os.environ.get(name, "").strip() for name in ("COLUMNS", "LINES"))
    columns, rows = (int(text) if text.isdecimal() else 0 for text in stated)
    return columns or measured[0] or 100, rows or measured[1] or 24


@dataclass(frozen=True)
class Screen:
    width: int = 80
    height: int = 24
    blocks: str = BLOCKS
    colour: bool = False

    @classmethod
    def of(cls, stream: TextIO | None) -> Screen:
        if stream is None:
            return cls()
        columns, rows = _terminal_size()
        is_unicode = (stream.encoding or "").lower().startswith("utf")
        colour = shows_colour(stream)
        return cls(min(max(columns, 40), WIDEST), rows, BLOCKS if is_unicode else ASCII_BLOCKS, colour)

    def wrap(self, text: str, first: str = "", rest: str = "") -> list[str]:
        lines = textwrap.wrap(
            CODE.sub(_unbroken, printable(text)),
            self.width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [line.replace(GLUE, " ") for line in lines]

    def title(self, text: str, colour: str) -> list[str]:
        return [click.style(line, fg=colour, bold=True) for line in self.wrap(text)]

    def verdict(self, text: str, colour: str) -> list[str]:
        """Left for the terminal to fold, so that the first line is always the whole answer."""
        return [click.style(printable(text), fg=colour, bold=True)]

    def row(self, label: str, pieces: Sequence[str]) -> list[str]:
        """A field that breaks only between its pieces."""
        lines: list[str] = []
        for piece in map(printable, pieces):
            if lines and len(lines[-1]) + len(GAP) + len(piece) <= self.width:
                lines[-1] += GAP + piece
            else:
                lines += self.field("" if lines else label, piece)
        return lines

    def bar(self, label: str, shown: Budget | None) -> list[str]:
        return self.row(label, budget.bar(shown, self.blocks == BLOCKS)) if shown else []

    def field(self, label: str, text: str | None) -> list[str]:
        return self.wrap(text or "", f"  {label}".ljust(LABEL_WIDTH), " " * LABEL_WIDTH)

    def fitting(self, lines_with: Callable[[int], list[str]]) -> list[str]:
        """Lists get shorter until the whole fits. `lines_with` takes the most that a list may have."""
        for most in range(MOST_LISTED, 0, -1):
            lines = lines_with(most)
            if len(lines) < self.height:
                break
        return lines

    def remark(self, label: str, text: str) -> list[str]:
        """What follows a line that ends in a colon is a command or a list, and must not be wrapped."""
        lines: list[str] = []
        is_prose = True
        for line in map(str.strip, text.splitlines()):
            lines += (
                self.field("" if lines else label, line)
                if is_prose
                else [" " * LABEL_WIDTH + printable(line)]
            )
            is_prose &= not line.endswith(":")
        return lines

    def remarks(self, label: str, texts: Sequence[str], most: int) -> list[str]:
        rest = f"and {len(texts) - most} more: --json lists them" if len(texts) > most else None
        return [line for text in texts[:most] for line in self.remark(label, text)] + self.field("", rest)

    def fix(self, fix: Fix, label: str = "  Fix", indent: int = LABEL_WIDTH) -> list[str]:
        lines = self.wrap(fix.text, label.ljust(indent), " " * indent)
        if fix.command:
            # Never wrapped, so that it can be pasted.
            lines.append(" " * indent + click.style(printable(fix.command), fg="cyan"))
        return lines


def report_lines(report: Report, screen: Screen) -> list[str]:
    return screen.fitting(lambda most: _report_lines(report, screen, most))


def _report_lines(report: Report, screen: Screen, most: int) -> list[str]:
    unit, worst_first, leading = report.unit, report.worst_first, answer.leading_shift(report)
    is_well = report.progress and not report.findings and not leading
    death, colour = answer.death_of(report), "red" if worst_first else "green" if is_well else "yellow"
    lines = screen.verdict(answer.verdict(report), "red" if death else colour)
    if death:
        lines += ending_lines(death, screen)
        lines += ["", *screen.verdict(speed, colour)] if (speed := answer.until_its_death(report)) else []
    found = findings_lines(report.findings, report.progress, screen, most)
    if worst_first and answer.idles_most(report):
        lines += [*found[1:], "", *screen.title(answer.worst_incident(report), "red")]
        found = []
    heading = len(lines)
    # Where the worst incident has two bars of its own, a third is the first thing to do without.
    if most > 1 or not (worst_first and worst_first[0].budget_before):
        lines += screen.bar("Budget", report.budget)
    # What the verdict speaks of comes before the run's other figures.
    if worst_first:
        lines += [""] * (len(lines) > heading) + screen.field("When", wording.course(worst_first[0]))
        lines += _explanation(worst_first[0], screen) + screen.field("Ruled out", _coverage(worst_first[0]))
        lines += _lesser_incidents(worst_first[1:], unit, screen, most)
    lines += screen.field("When", wording.shift_course(leading) if leading else None)
    shifts = [wording.shift(shift, unit) for shift in report.shifts if shift is not leading]
    lines += screen.remarks("Shift", shifts, most)
    if not worst_first:
        lines += figures_lines(report.budget, report.progress, screen, most)
    elif figures := figures_lines(report.budget, report.progress, screen, most - 2):
        lines += [""] * (most > 1) + figures
    lines += screen.field("GPU use" if worst_first else "GPU", gpu_line(report.gpus))
    if is_well and not (worst_first or death or report.budget or report.gpus):
        lines += screen.remark("Budget", budget.unmeasured(report.ending is not None))
    lines += ranks_lines(report.ranks, screen, most + 1)
    if (ending := report.ending) and not death:
        lines += (
            screen.field("Ending", f"{answer.death(ending)}.")
            if ending.is_death
            else ending_lines(ending, screen)
        )
    lines += found
    # A chart that shows no change is not worth scrolling for.
    if report.timeline and (most > 1 or worst_first or report.shifts):
        lines += ["", *chart(narrowed(report.timeline, screen.width - CHART_MARGIN), unit, screen.blocks)]
    lines += screen.field("Job", report.job.line)
    lines += screen.remarks("Note", report.notes, most)
    lines += screen.remarks("Unusual", [measures.anomaly(anomaly) for anomaly in report.anomalies], most)
    # One that ends in a command, as for missing rights, says how to get the rest.
    warnings = sorted(report.warnings, key=lambda warning: ":\n" not in warning)
    return lines + screen.remarks("Warning", warnings, most)


def ending_lines(ending: Ending, screen: Screen) -> list[str]:
    """A death's lines go beneath its verdict."""
    time = wording.clock(ending.time) if ending.time else None
    when, summary = (
        ", ".join(filter(None, (time, wording.ending_course(ending)))),
        ending.summary.removesuffix("."),
    )
    if not ending.is_death:
        summary, when = f"{summary}{f' ({when})' * bool(when)}", ""
    is_told = ending.is_death and summary == ending.headline
    return [
        *screen.field("Ending", None if is_told else summary + "." * (not summary.endswith("”"))),
        *screen.field("When" if time else "Status", when),
        *screen.field("Where", wording.untold_place(ending)),
        *(screen.fix(ending.fix) if ending.fix else []),
    ]


def ranks_lines(summaries: Sequence[RankSummary], screen: Screen, most: int) -> list[str]:
    if not summaries or (alike := ranks.all_alike(summaries)):
        return screen.field("Ranks", alike if summaries else None)
    head, *rows = map(printable, ranks.aligned(ranks.table(summaries, most), screen.width - LABEL_WIDTH))
    return [
        "  Ranks".ljust(LABEL_WIDTH) + click.style(head, dim=True),
        *(" " * LABEL_WIDTH + row for row in rows),
    ]


def figures_lines(
    shown: Budget | None, progress: ProgressSummary | None, screen: Screen, most: int = MOST_LISTED
) -> list[str]:
    return [
        *screen.row("Costliest", budget.costliest(shown.functions, most + 2) if shown else ()),
        *screen.field("Rate", budget.pace(progress)),
        *screen.field("Start-up", budget.start_up(shown) if shown else None),
    ]


def findings_lines(
    findings: Sequence[Cause], progress: ProgressSummary | None, screen: Screen, most: int = MOST_LISTED
) -> list[str]:
    """Where room is short, the later ones lose their evidence, but never their fix."""
    lines = []
    for number, finding in enumerate(findings[:MOST_LISTED], start=1):
        evidence = measures.grounds(finding)[: MOST_EVIDENCE if number <= most else 0]
        lines += [
            "",
            *screen.field(f"Finding {number}" if len(findings) > 1 else "Finding", finding.summary),
            *screen.field("Evidence", "; ".join(evidence)),
            *screen.field("Where", wording.untold_place(finding)),
            *screen.fix(finding.fix),
            *screen.field("Gain", budget.worth(finding, progress)),
        ]
    rest = len(findings) - MOST_LISTED
    return lines + screen.field("", f"and {rest} more: --json lists them" if rest > 0 else None)


def incident_lines(incident: Incident, unit: str, screen: Screen) -> list[str]:
    """As it is told live."""
    return screen.title(wording.headline(incident, unit), "red") + _explanation(incident, screen)


def _explanation(incident: Incident, screen: Screen) -> list[str]:
    cause, *others = incident.causes
    likely = (other.summary for other in wording.also(incident) if other.id is not CauseId.GPU_UNUSED)
    idle_gpu = (other.summary for other in others if other.id is CauseId.GPU_UNUSED)
    moved = [measures.evidence(item) for item in incident.also_moved if item not in cause.evidence]
    return [
        *screen.field("Cause", wording.rated_cause(cause)),
        *screen.field("Evidence", _evidence(incident)),
        *screen.field("Moved too", "; ".join(moved[:MOST_EVIDENCE])),
        *screen.bar("Before", incident.budget_before),
        *screen.bar("During", incident.budget_during),
        *screen.field("Each step" if incident.rate_during else "The wait", wording.step_time(incident)),
        *screen.field("Start-up", _start_up(incident)),
        *screen.field("Where", wording.untold_place(cause)),
        *screen.fix(cause.fix),
        *screen.field("Gain", budget.regained(incident)),
        *screen.field("GPU", next(idle_gpu, None)),
        *screen.field("Also", next(likely, None)),
    ]


def _start_up(incident: Incident) -> str | None:
    """Where a slow start went, unless its cause says so."""
    if incident.kind is not Kind.SLOW_START or incident.causes[0].id in (CauseId.JOB_CODE, CauseId.UNKNOWN):
        return None
    return ", ".join(f"{duration(each.during)} in {each.name}" for each in incident.functions[:MOST_LISTED])


def _coverage(incident: Incident) -> str | None:
    ruled_out, missing = map(wording.cause_names, (incident.ruled_out, incident.unmeasured))
    if not ruled_out:
        return missing and "nothing: no other cause was measured."
    return f"{ruled_out}. Not measured: {missing}." if missing else f"{ruled_out}."


def _evidence(incident: Incident) -> str:
    """The time of a function that the cause names comes first, unless the cause gives it."""
    cause = incident.causes[0]
    is_untold = incident.kind not in (Kind.STALL, Kind.SLOW_START)
    named = [
        f"`{each.name}` {duration(each.before)} -> {duration(each.during)} a step"
        for each in incident.functions
        if is_untold and each.before and each.name == cause.function
    ]
    return "; ".join([*named[:1], *map(measures.evidence, measures.telling(cause.evidence))][:MOST_EVIDENCE])


def _lesser_incidents(incidents: Sequence[Incident], unit: str, screen: Screen, most: int) -> list[str]:
    lines = [""] if incidents else []
    for incident in sorted(incidents[:most], key=lambda incident: incident.id):
        cause = wording.cause_name(incident.causes[0])
        lost = wording.loss(incident)
        lines += screen.wrap(f"{wording.what_happened(incident, unit)}; {lost} lost; {cause}", rest="  ")
    if rest := incidents[most:]:
        lost = wording.loss(*rest)
        lines.append(f"and {len(rest)} more, which lost {lost}: --json lists them")
    return lines
