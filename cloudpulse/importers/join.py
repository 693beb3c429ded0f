"""Several files of one run on one host, made into one run."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from itertools import pairwise, product

import numpy as np

from cloudpulse.endings.first_cause import ending_of
from cloudpulse.importers.arrays import interval
from cloudpulse.importers.dated import shifted
from cloudpulse.importers.grouping import RunPart
from cloudpulse.importers.merge import merge_signals
from cloudpulse.importers.spans import overlap, shorter
from cloudpulse.importers.undated import dated_by_gpu
from cloudpulse.model.records import Records
from cloudpulse.model.run import Progress, Run, Span, TimeDoubt
from cloudpulse.model.text import duration, iso_time
from cloudpulse.model.units import DAY, HOUR
from cloudpulse.steps.timing import SAME_JOB

HALF_HOUR = 1800
# Time zones run from 12 hours behind UTC to 14 ahead.
WIDEST_ZONE_SHIFT = 14 * 3600
# Two logs that share more than this part of the shorter one's time tell of the same steps.
SAME_STRETCH = 0.1
# Below this share of the shorter file, an overlap may be an accident of time zones.
FAIR_OVERLAP = 0.5


def join(runs: Sequence[Run]) -> Run:
    """What cannot be joined is left out, with a warning."""
    warnings = [warning for run in runs for warning in run.warnings]
    every = runs
    # A file of errors alone has nothing to line up.
    runs = [run for run in runs if run.progress or len(run.times) or not run.ending] or runs[:1]
    # The run to measure the others against: one with progress, then one with a clock, then the finest.
    ranked = sorted(runs, key=lambda run: (run.progress is None, not run.has_clock, -_detail(run)))
    hosts = [] if ranked[0].has_clock else [run for run in ranked if run.has_clock and not run.progress]
    dated, how = next(filter(None, (dated_by_gpu(ranked[0], host) for host in hosts)), (None, ""))
    if dated:
        ranked[0] = dated
        warnings.append(how)
    if ranked[0].has_clock:
        warnings += [_no_clock(run) for run in ranked if not run.has_clock]
        joined = _settle_doubts([run for run in ranked if run.has_clock], warnings)
    else:
        joined = _without_clock(ranked[0], runs, warnings)
    lead = joined[0]
    chained = _one_after_another(joined, warnings)
    progress = _chain(chained)
    whole = replace(lead, progress=progress)
    beside = [run for run in joined[1:] if lead.has_clock and all(run is not part for part in chained)]
    # What took its times from another file is in that file's zone, whichever it is.
    beside = [run for run in beside if not dated or dated.has_zone or run.has_zone]
    doubted = [(run, doubts) for run in beside if (doubts := _clock_warnings(whole, run))]
    warnings += [warning for _, doubts in doubted for warning in doubts]
    times, columns = merge_signals(joined)
    return Run(
        lead.name,
        progress,
        times,
        columns,
        has_clock=lead.has_clock,
        has_zone=all(run.has_zone for run in joined),
        records=Records(record for run in joined for record in run.records),
        warnings=tuple(dict.fromkeys(warnings)),
        awaited=None if progress else next((run.awaited for run in joined if run.awaited), None),
        may_be_misaligned=any(
            not (lead.has_zone and run.has_zone) and overlap(_span(whole), _span(run)) > 0
            for run, _ in doubted
        ),
        joined=tuple(name for run in every for name in (run.name, *run.joined)),
        ending=ending_of(every),
        notes=max(runs, key=lambda run: _span(run)[1] if run.progress else -math.inf).notes,
    )


def _detail(run: Run) -> float:
    """Steps before epochs, then readings a second."""
    if run.progress is None:
        return 0.0
    pace = interval(run.progress.times)
    return (1 / (1 + pace) if pace else 0.0) + (run.progress.unit != "epoch")


def _span(run: Run) -> Span:
    if run.progress is not None and len(run.progress.times):
        return float(run.progress.times[0]), float(run.progress.times[-1])
    if not len(run.times):
        return 0.0, 0.0
    return float(run.times[0]) - interval(run.times), float(run.times[-1])


def _settle_doubts(runs: list[Run], warnings: list[str]) -> list[Run]:
    """Read each file's stamps in the way that shares most time with the file that is least in doubt."""
    anchor = min(
        runs, key=lambda run: sum(1 if doubt.shifts is not None else math.inf for doubt in run.time_doubts)
    )
    target = _span(anchor)
    settled = []
    for run in runs:
        ways = [_shifts(doubt, _span(run), target) for doubt in run.time_doubts]
        shared = {sum(each): round(overlap(target, _span(run), sum(each))) for each in product(*ways)}
        best = [shift for shift, seconds in shared.items() if seconds == max(shared.values())]
        is_undated = any(doubt.shifts is None for doubt in run.time_doubts)
        if run is not anchor and (is_undated or (len(best) == 1 and shared[best[0]] > 0)):
            for doubt in run.time_doubts:
                warnings.remove(doubt.warning)
            run = shifted(run, best[0])
        if run is not anchor and is_undated:
            others = " It would fit other days as well." if len(best) > 1 else ""
            warnings.append(
                f"{run.name} has times of day only. It was taken to begin on "
                f"{date.fromtimestamp(_span(run)[0])}, to match {anchor.name}.{others}"
            )
        settled.append(run)
    return settled


def _shifts(doubt: TimeDoubt, span: Span, target: Span) -> list[float]:
    """The nearest to the reading so far comes first."""
    if doubt.shifts is not None:
        return [0.0, *doubt.shifts]
    start = datetime.fromtimestamp(span[0])
    days = range(math.floor((target[0] - span[1]) / DAY), math.ceil((target[1] - span[0]) / DAY) + 1)
    # Calendar days, which are not all 24 hours long.
    return [(start + timedelta(day)).timestamp() - start.timestamp() for day in sorted(days, key=abs)]


def _no_clock(run: Run) -> str:
    if run.progress is not None:
        return f"{run.name} was left out: it has elapsed times only, which cannot be matched with a clock."
    return (
        f"{run.name} was left out: it has no times to join on. Record them with `nvidia-smi dmon -o DT`, "
        "`vmstat -t`, or `timestamp` in nvidia-smi's --query-gpu."
    )


def _without_clock(lead: Run, runs: Sequence[Run], warnings: list[str]) -> list[Run]:
    """Nothing can be joined to a run that has no clock."""
    for run in runs:
        if run is lead:
            continue
        if run.has_clock:
            warnings.append(
                f"{run.name} was left out: {lead.name} has elapsed times only, and nothing shows when it ran. "
                "Analyze each by itself. To have them joined, print the date and time with the steps, or record "
                "the job with `cloudpulse watch` or `run`."
            )
        else:
            warnings.append(_no_clock(run))
    return [lead]


def _one_after_another(ranked: Sequence[Run], warnings: list[str]) -> list[Run]:
    """The finest log of each stretch of the run, in time order."""
    kept: list[Run] = []
    for run in ranked:
        if run.progress is None:
            continue
        span = _span(run)
        same = [
            other
            for other in kept
            if overlap(_span(other), span) >= SAME_STRETCH * shorter(_span(other), span)
        ]
        if same:
            warnings.append(f"{run.name} covers the same time as {same[0].name}, whose steps were used.")
        elif kept and kept[0].progress and kept[0].progress.unit != run.progress.unit:
            warnings.append(f"{run.name} counts in another unit than {kept[0].name}, whose steps were used.")
        else:
            kept.append(run)
    kept.sort(key=_span)
    for earlier, later in pairwise(kept):
        if RunPart(earlier).is_same_process(RunPart(later)):
            continue
        gap = max(_span(later)[0] - _span(earlier)[1], 0)
        slower, faster = sorted((_mean_rate(earlier), _mean_rate(later)))
        differ = faster > SAME_JOB * slower > 0
        advice = " Their rates differ: to see why, use `cloudpulse compare`." if differ else ""
        warnings.append(
            f"{later.name} was read as resuming {earlier.name}, {duration(gap)} after its end.{advice}"
        )
    return kept


def _mean_rate(run: Run) -> float:
    start, end = _span(run)
    return float(np.ptp(run.progress.steps)) / (end - start) if run.progress and end > start else 0.0


def _chain(runs: Sequence[Run]) -> Progress | None:
    whole = runs[0].progress if runs else None
    for earlier, run in pairwise(runs):
        if not (whole and (part := run.progress) and (later := part.times > whole.times[-1]).any()):
            continue
        steps, after_break = part.steps[later], part.after_break[later]
        after_break[0] = True
        # It may have resumed from an earlier checkpoint, or count from the start again.
        shift = whole.steps[-1] + 1 - steps[0] if steps[0] <= whole.steps[-1] else 0.0
        steps = steps + shift
        restart = () if RunPart(earlier).is_same_process(RunPart(run)) else (float(steps[0]),)
        whole = replace(
            whole,
            times=np.concatenate([whole.times, part.times[later]]),
            steps=np.concatenate([whole.steps, steps]),
            after_break=np.concatenate([whole.after_break, after_break]),
            has_counter=whole.has_counter and part.has_counter,
            watched_until=part.watched_until,
            restarts=(*whole.restarts, *restart, *(step + shift for step in part.restarts)),
            steps_left=part.steps_left,
            job_ended=part.job_ended,
        )
    return whole


def _clock_warnings(lead: Run, run: Run) -> list[str]:
    target, span = _span(lead), _span(run)
    shared, most = overlap(target, span), shorter(target, span)
    zoneless = lead if run.has_zone else run
    if shared >= FAIR_OVERLAP * most:
        fits_elsewhere = max(overlap(target, span, -HOUR), overlap(target, span, HOUR)) >= most
        if zoneless.has_zone or not fits_elsewhere:
            return []
        return [
            f"{zoneless.name} names no time zone, and would overlap as well in another. It was read as this "
            f"machine's local time. If that is wrong, give --timezone {shlex.quote(zoneless.name)}=ZONE."
        ]
    fact = f"overlap for only {duration(shared)}" if shared > 0 else "do not overlap in time"
    ranges = [
        f"{each.name} runs from {iso_time(round(start))} to {iso_time(round(end))}"
        for each, (start, end) in ((lead, target), (run, span))
    ]
    text = f"{lead.name} and {run.name} {fact}: {ranges[0]}, and {ranges[1]}."
    shift = _zone_shift(target, span)
    if (lead.has_zone and run.has_zone) or overlap(target, span, shift) < FAIR_OVERLAP * most:
        return [text if shared > 0 else f"{text} Check that they are from the same run."]
    hours = f"{abs(shift) / 3600:g} h {'later' if shift > 0 else 'earlier'}"
    doubt = "may differ" if shared > 0 else "probably differ"
    text += f" They would match if {run.name} were {hours}, so their time zones {doubt}."
    moved, start = (shift, span[0]) if zoneless is run else (-shift, target[0])
    local = datetime.fromtimestamp(start).astimezone().utcoffset() or timedelta()
    zone = timezone(timedelta(seconds=(local.total_seconds() - moved + DAY / 2 - 1) % DAY - DAY / 2 + 1))
    return [
        f"{text} {zoneless.name} names none, and was read as this machine's local time. "
        f"If so, give --timezone {shlex.quote(f'{zoneless.name}={zone}')}"
    ]


def _zone_shift(target: Span, span: Span) -> float:
    """Of the shifts that overlap about equally well, a whole hour that best lines up the files' middles."""
    shifts = range(-WIDEST_ZONE_SHIFT, WIDEST_ZONE_SHIFT + 1, HALF_HOUR)
    best = max(overlap(target, span, shift) for shift in shifts)
    good = [shift for shift in shifts if overlap(target, span, shift) >= best - 0.02 * abs(best)]
    apart = (sum(target) - sum(span)) / 2
    return min(good, key=lambda shift: (shift % 3600 != 0, abs(shift - apart)))
