"""A store's series in: the report of one run out, or a list of runs.

A store's numbers are too coarse and too few to judge by. So where it has a watcher's notes, those are the story.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cloudpulse.analysis.analyze import analyze_runs
from cloudpulse.analysis.ending import ended
from cloudpulse.analysis.run_list import Inquiry, listed
from cloudpulse.analysis.timeline import timeline
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.diagnose.ranks.straggler import UNTOLD
from cloudpulse.importers.grouping import SKEW_S, RunPart
from cloudpulse.importers.join import join
from cloudpulse.importers.spans import span_of
from cloudpulse.importers.stores.notes import stored_runs
from cloudpulse.model.cause import Confidence
from cloudpulse.model.ending import EndingId
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.run import Run, Span
from cloudpulse.model.run_list import RunList
from cloudpulse.model.savings import priced
from cloudpulse.model.told import Told

# Series by the minute date a change of level to about this.
SHIFT_DATED_S = 120
# Of so few, the median may be one that is part slow and part well.
FEW_READINGS = 30


def analyze_stored(runs: Sequence[Run], inquiry: Inquiry) -> Report | RunList:
    groups = [list(runs)] if inquiry.one_run else stored_runs(runs)
    reports = [_report(group, inquiry) for group in groups]
    if len(groups) == 1:
        return reports[0]
    rows = (
        listed([run.name for run in group], group, report, inquiry)
        for group, report in zip(groups, reports, strict=True)
    )
    return RunList(tuple(rows), is_stored=True)


def _report(parts: Sequence[Run], inquiry: Inquiry) -> Report:
    report = analyze_runs(_resumed(parts), inquiry.sensitivity, instance_id=inquiry.instance_id)
    notes = [note for run in parts for note in run.records.all(Told)]
    report = replace(report, incidents=tuple(map(_without_stacks, report.incidents)))
    if not notes:
        return priced(report, inquiry.hourly_cost)
    incidents = _incidents(parts, report.incidents, inquiry.sensitivity)
    if report.ending and report.ending.id is EndingId.COMPLETED:
        # The silence of a job that then finished was its last evaluation, or the saving of its model.
        incidents = [each for each in incidents if not (each.ongoing and each.kind is Kind.STALL)]
    findings = {note.finding.key: note.finding for note in notes if note.finding}
    blamed = max(incidents, key=lambda each: each.lost_seconds).causes[0].host if incidents else None
    progress, summary = report.runs[0].progress, report.progress
    if summary and summary.readings < FEW_READINGS and incidents:
        usual = incidents[0].rate_before or summary.median_rate
        report = replace(report, progress=replace(summary, median_rate=usual))
    report = replace(
        report,
        incidents=tuple(replace(each, id=number) for number, each in enumerate(incidents, start=1)),
        findings=tuple(
            sorted(findings.values(), key=lambda each: (not each.id.is_outside, -(each.gain or 0)))
        ),
        budget=next((note.budget for note in reversed(notes) if note.budget), report.budget),
        ranks=tuple(replace(row, blamed=row.host == blamed) for row in report.ranks)
        if blamed
        else report.ranks,
        shifts=tuple(
            shift
            for shift in report.shifts
            if not any(_overlap(_span(each), (shift.start or 0.0,) * 2, SHIFT_DATED_S) for each in incidents)
        ),
        timeline=timeline(progress, [*map(_span, incidents)], has_clock=True) if progress else None,
    )
    starts, ends = zip(*map(span_of, parts), strict=True)
    for note in notes:
        # Unless --since or --until has cut the run.
        if note.progress and note.progress.seconds < max(ends) - min(starts) + SHIFT_DATED_S:
            report = replace(report, progress=note.progress, shifts=note.shifts)
    return priced(ended(report, report.ending), inquiry.hourly_cost)


def _resumed(parts: Sequence[Run]) -> list[Run]:
    """One for each rank or host, with what it went on as after a restart."""
    chains: list[list[Run]] = []
    for run in sorted(parts, key=span_of):
        over = (each for each in chains if span_of(each[-1])[1] <= span_of(run)[0] + SKEW_S)
        if chain := next((each for each in over if RunPart(run).has_place_of(RunPart(each[-1]))), None):
            chain.append(run)
        else:
            chains.append([run])
    return sorted((join(chain) if chain[1:] else chain[0] for chain in chains), key=lambda run: run.name)


def _without_stacks(incident: Incident) -> Incident:
    """Nothing that the job itself does can be ruled out without them."""
    inside = tuple(each for each in incident.ruled_out if not each.is_outside)
    outside = tuple(each for each in incident.ruled_out if each.is_outside)
    return replace(incident, ruled_out=outside, not_measured=(*incident.not_measured, *inside))


def _incidents(parts: Sequence[Run], seen: Sequence[Incident], sensitivity: float) -> list[Incident]:
    """One for each that any host told. `seen` are those that the series show."""
    groups: list[list[tuple[Incident, Run]]] = []
    told = [(each, run) for run in parts for each in _told_by(run)]
    for incident, run in sorted(told, key=lambda pair: _span(pair[0])):
        others = [each for each, its in groups[-1] if its is not run] if groups else []
        if any(_overlap(_span(incident), _span(each)) for each in others):
            groups[-1].append((incident, run))
        else:
            groups.append([(incident, run)])
    found = [_blamed(group, parts, seen) for group in groups]
    if sensitivity == SENSITIVITY:
        return found
    # The watchers were not asked this, so the series must answer.
    found += [each for each in seen if not any(_overlap(_span(each), _span(other)) for other in found)]
    deep = (each for each in found if each.rate_during <= (1 - sensitivity) * (each.rate_before or np.inf))
    return sorted(deep, key=_span)


def _told_by(run: Run) -> list[Incident]:
    """One that was open when last told has lasted for as long as the series have."""
    incidents = sorted((note.incident for note in run.records.all(Told) if note.incident), key=_span)
    incidents[:-1] = [replace(each, ongoing=False) for each in incidents[:-1]]
    if incidents and (last := incidents[-1]).ongoing and not run.records.ending():
        start, end = _span(last)
        now = max(end, (run.progress and run.progress.watched_until) or span_of(run)[1])
        lost = last.lost_seconds + (now - end) * (1 - last.rate_during / (last.rate_before or np.inf))
        incidents[-1] = replace(last, end=last.end and now, span=(start, now), lost_seconds=lost)
    return incidents


def _blamed(
    group: Sequence[tuple[Incident, Run]], parts: Sequence[Run], seen: Sequence[Incident]
) -> Incident:
    """A watcher knows only its own host. So the one that found a cause speaks, and a limit before its effects."""

    def doubt(pair: tuple[Incident, Run]) -> tuple[bool, int, bool, float]:
        cause = pair[0].causes[0]
        sureness = list(Confidence).index(cause.confidence)
        return cause.id in UNTOLD, sureness, not cause.id.is_outside, -pair[0].lost_seconds

    incident, run = min(group, key=doubt)
    cause = incident.causes[0]
    if cause.id in UNTOLD:
        # Other hosts' series, or the instance's own metrics, may show what no watcher could.
        beside = (each for each in seen if _overlap(_span(each), _span(incident)))
        limits = (each.causes[0] for each in beside if each.causes[0].id.is_outside)
        limit = next((each for each in limits if each.id not in incident.ruled_out or parts[1:]), None)
        return incident.led_by(limit) if limit else incident
    hosts = {each.records.host_name() for each in parts}
    sufferers = {its.records.host_name() for each, its in group if each.causes[0].id is cause.id}
    if sufferers == hosts or any(note.final for note in run.records.all(Told)):
        return incident
    host = run.records.host_name()
    named = replace(cause, host=host, summary=f"On {host}: {cause.summary}")
    return replace(incident, causes=(named, *incident.causes[1:]))


def _span(incident: Incident) -> Span:
    return incident.span or (0.0, 0.0)


def _overlap(one: Span, other: Span, slack: float = SKEW_S) -> bool:
    return one[0] < other[1] + slack and other[0] < one[1] + slack
