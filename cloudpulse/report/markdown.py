"""The report as Markdown, to paste into a bug report. Times are in UTC."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cloudpulse.model import signals
from cloudpulse.model.budget import Budget, Phase
from cloudpulse.model.cause import Cause, CauseId, Evidence, Fix
from cloudpulse.model.comparison import Comparison
from cloudpulse.model.ending import Ending
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.run_list import RunList
from cloudpulse.model.text import duration, iso_time, printable
from cloudpulse.model.version import __version__
from cloudpulse.report import answer, budget, contrast, measures, ranks, run_list, wording
from cloudpulse.report.chart import chart
from cloudpulse.report.gpus import gpu_line

# Incidents told in full, and the rows of any list: a bug tracker limits a comment's size.
MOST_EXPLAINED, MOST_ROWS = 3, 20
MOST_FUNCTIONS = 5
MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!]")
# What is already quoted as code, and what a tracker would turn into a link or a mention despite escapes.
AS_CODE = re.compile(r"`([^`]+)`|((?<!\S)\S*(?:@|://|www\.|#\d)\S*)")


def markdown(result: Report | Comparison) -> str:
    blocks = _comparison(result) if isinstance(result, Comparison) else _report(result)
    remarks = [("Note", result.notes), ("Warning", result.warnings)]
    blocks.append(_list([f"{label}: {_text(text)}" for label, texts in remarks for text in texts]))
    return _document(answer.title(result), blocks)


def _document(title: str, blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, (f"### {_text(title)}", *blocks, f"_CloudPulse {__version__}_")))


def _report(report: Report) -> list[str]:
    unit, incidents = report.unit, report.worst_first
    findings_lead = answer.idles_most(report) and not answer.death_of(report)
    blocks = _findings(report) if findings_lead else []
    blocks += _ending(report.ending) if report.ending else []
    if speed := answer.until_its_death(report):
        blocks.append(f"#### {_text(speed.removesuffix('.'))}")
    blocks += _budget(report)
    if report.ranks:
        head, *rows = ranks.table(report.ranks, MOST_ROWS - 1)
        blocks.append(_table([name.capitalize() for name in head], rows))
    for place, incident in enumerate(incidents[:MOST_EXPLAINED]):
        if place or answer.idles_most(report):
            blocks.append(f"#### {_text(wording.what_happened(incident, unit, dated=False))}")
        blocks += [_when(incident), *_explanation(incident, ("Before", "During"))]
    lesser = [
        (wording.what_happened(each, unit, dated=False), _when(each), wording.cause_name(each.causes[0]))
        for each in incidents[MOST_EXPLAINED:]
    ]
    blocks.append(_table(("Other incidents", "When", "Cause"), lesser))
    shifts = [
        (wording.shift(each, unit, dated=False), _moment(each.start, each.start_step))
        for each in report.shifts
    ]
    blocks.append(_table(("Lasting shift", "From"), shifts))
    blocks += [] if findings_lead else _findings(report)
    if report.timeline:
        # From the start, so that no local time appears.
        blocks.append(_fenced(chart(replace(report.timeline, has_clock=False), unit)))
    unusual = [
        (measures.described(each.signal).label, _utc(each.start), _utc(each.end)) for each in report.anomalies
    ]
    return [*blocks, _table(("Unusual", "From", "To"), unusual)]


def _findings(report: Report) -> list[str]:
    blocks = []
    for finding in report.findings:
        worth, seen = budget.worth(finding, report.progress), "; ".join(measures.grounds(finding))
        blocks += [*_cause("Finding", finding), worth and f"**Gain:** {_text(worth)}"]
        blocks.append(seen and f"**Evidence:** {_text(seen)}")
    return blocks


def _ending(ending: Ending) -> list[str]:
    facts = (f"`{ending.id}`", _utc(ending.time), _text(wording.ending_course(ending)))
    told = f"**Ending:** {_text(ending.summary)} ({', '.join(filter(None, facts))})"
    return [told, *_remedy(wording.untold_place(ending), ending.fix)]


def _budget(report: Report) -> list[str]:
    whole = report.budget or Budget({})
    functions = [
        (wording.place(each), str(each.phase), f"{each.share:.0%}")
        for each in budget.worth_naming(whole.functions)[:MOST_FUNCTIONS]
    ]
    lines = (
        ("Job", report.job.line),
        ("Rate", budget.pace(report.progress)),
        ("Start-up", budget.start_up(whole)),
        ("GPU", gpu_line(report.gpus)),
    )
    return [
        _fenced(budget.bar(whole)),
        _table(("Costliest", "Phase", "Share"), functions),
        _facts(lines),
    ]


def _side_by_side(names: tuple[str, str], *budgets: Budget | None) -> str:
    shown = [each or Budget({}) for each in budgets]
    rows = [
        (str(phase), *(budget.part(each, phase) for each in shown))
        for phase in Phase
        if any(phase in budget.phases(each) for each in shown)
    ]
    return _table(("Budget", *names), rows)


def _comparison(comparison: Comparison) -> list[str]:
    runs = [
        (label, run.name, wording.rate(run.rate, comparison.unit), duration(run.seconds))
        for label, run in (("A", comparison.a), ("B", comparison.b))
    ]
    blocks = [_table(("Run", "File", "Rate", "Over"), runs), contrast.noise(comparison)]
    blocks.append(_side_by_side(("A", "B"), comparison.a.report.budget, comparison.b.report.budget))
    blocks.append(_facts((*contrast.jobs(comparison), *contrast.gpus(comparison))))
    if comparison.gap:
        faster, slower = contrast.sides(comparison)
        gap = replace(comparison.gap, budget_before=None, budget_during=None)
        blocks += _explanation(gap, (faster, slower), f"What holds {slower} back")
        blocks.append(_text(contrast.gap_cost(gap) or ""))
    blocks.append(_list([_text(each) for each in answer.deaths(comparison)]))
    rows = [(str(each.kind), *contrast.difference_row(each)) for each in contrast.differences(comparison)]
    return [*blocks, _table(("Differs", "Name", "A", "B"), rows)]


def _moment(time: float | None, step: int | None) -> str:
    return ", ".join(filter(None, (_utc(time), "" if step is None else f"step {step:,}")))


def _when(incident: Incident) -> str:
    start, end = _moment(incident.start, incident.start_step), _moment(incident.end, incident.end_step)
    until = "; still going on" if incident.ongoing else f" to {end}"
    doubt = " Provisional: only silence speaks for it." if incident.provisional else ""
    lost = f"{wording.loss(incident)} lost{' so far' if incident.ongoing else ''}."
    return (f"From {start}{until}. {lost}" if start else lost) + doubt


def _utc(time: float | None) -> str:
    return "" if time is None else iso_time(round(time))


def _explanation(incident: Incident, sides: tuple[str, str], label: str = "Cause") -> list[str]:
    cause = incident.causes[0]
    functions = [
        (
            f"`{each.name}`",
            each.file,
            "" if each.before is None else duration(each.before),
            duration(each.during),
        )
        for each in incident.functions
    ]
    lines = [
        ("Gain", budget.regained(incident)),
        ("Each step" if incident.rate_during else "The wait", wording.step_time(incident)),
        *(("Also", other.summary) for other in wording.also(incident)),
        ("Ruled out", wording.cause_names(incident.ruled_out)),
        (
            "Not measured",
            wording.cause_names(incident.unmeasured) if incident.ruled_out else "any other cause",
        ),
    ]
    return [
        *_cause(label, cause),
        _evidence(list(dict.fromkeys((*cause.evidence, *incident.also_moved))), sides),
        _side_by_side(sides, incident.budget_before, incident.budget_during),
        _table(("Function, a step", "File", *sides), functions),
        _facts(lines),
    ]


def _cause(label: str, cause: Cause) -> list[str]:
    confidence = "" if cause.id is CauseId.UNKNOWN else f" (`{cause.id}`, {cause.confidence} confidence)"
    told = f"**{label}:** {_text(wording.cause_text(cause))}{confidence}"
    return [told, *_remedy(wording.untold_place(cause), cause.fix)]


def _remedy(where: str | None, fix: Fix | None) -> list[str]:
    return [
        f"**Where:** {_text(where)}" if where else "",
        f"**Fix:** {_text(fix.text)}" if fix else "",
        _fenced([fix.command] if fix and fix.command else []),
    ]


def _evidence(items: Sequence[Evidence], sides: tuple[str, str]) -> str:
    rows = [
        (
            signals.describe(item.signal).label,
            measures.level(item.signal, item.before),
            measures.level(item.signal, item.during),
        )
        for item in measures.telling(items)
    ]
    return _table(("Evidence", *sides), rows)


def _text(text: str) -> str:
    """Outside text as one line that cannot become markup, a link or a mention."""
    line = printable(" ".join(text.split()))
    pieces, done = [], 0
    for match in AS_CODE.finditer(line):
        # A bar ends a table's cell even within code, and spans that touch would merge.
        code = (match[1] or match[2]).replace("`", "'").replace("|", "¦")
        between = MARKUP.sub(r"\\\g<0>", line[done : match.start()])
        pieces += [between or (" " if done else ""), f"`{code}`"]
        done = match.end()
    return ("".join(pieces) + MARKUP.sub(r"\\\g<0>", line[done:])).replace(" -\\> ", " → ")


def _fenced(lines: Sequence[str]) -> str:
    body = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}\n{body}\n{fence}" if body else ""


def _facts(labelled: Iterable[tuple[str, str | None]]) -> str:
    return _list([f"**{label}:** {_text(text)}" for label, text in labelled if text])


def _list(items: Sequence[str]) -> str:
    rest = [f"and {len(items) - MOST_ROWS} more"] if len(items) > MOST_ROWS else []
    return "\n".join(f"- {item}" for item in (*items[:MOST_ROWS], *rest))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], most: int = MOST_ROWS) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rest = [(f"and {len(rows) - most} more",)] if len(rows) > most else []
    body = [line(map(_text, row)) for row in (*rows[:most], *rest)]
    return "\n".join([line(header), line("---" for _ in header), *body]) if rows else ""


def list_markdown(runs: RunList) -> str:
    blocks = [
        _table(run_list.HEADER._replace(started="Started, UTC"), run_list.rows(runs, 0), len(runs.runs)),
        _list([_text(each) for each in run_list.remarks(runs)]),
    ]
    return _document(run_list.headline(runs).removesuffix("."), blocks)
