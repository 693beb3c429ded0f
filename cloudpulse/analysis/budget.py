"""A whole run's budget: from its first step to its last, with its start-up and its course."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from cloudpulse.analysis.summary import overall_rate
from cloudpulse.analysis.training import start_up_of, training_spans
from cloudpulse.diagnose.budget import budget_of, start_up_functions
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.gpu.use import use_of
from cloudpulse.diagnose.pauses import SHORTEST_SECONDS, Pause, pauses_in, pauses_within, usual_pace
from cloudpulse.diagnose.stretch import Stretch, summarise, thinned
from cloudpulse.model.budget import Budget, Slice
from cloudpulse.model.episode import Episode
from cloudpulse.model.records import Profile
from cloudpulse.model.report import GpuUse
from cloudpulse.model.run import Progress, Run, Span
from cloudpulse.model.signals import (
    DATA_WAIT,
    GPU_UTIL,
    MAIN_IN_LOCK,
    MAIN_IN_POLL,
    SIBLING_CPU,
    WORKERS,
    for_device,
)

MOST_SLICES = 24
# With fewer stacks or rows, a slice would show chance more than change.
SAMPLES_IN_A_SLICE = 80
ROWS_IN_A_SLICE = 20
PROFILES_IN_A_SLICE = 8
# Rounds of stacks come about twice this far apart. Time that is further from any was not measured.
REACH_SECONDS = 100


def run_budget(run: Run, episodes: Sequence[Episode] = ()) -> Budget | None:
    if not len(run.times) or not (run.records.all(Profile) or {DATA_WAIT, MAIN_IN_POLL} & run.columns.keys()):
        return None
    change = whole_of(run)
    whole, rate = change.during, change.rate_during
    if (budget := change.budget) is None:
        return None
    # A slice across an incident's edge would show its cause before it began.
    worst = sorted(episodes, key=lambda episode: -episode.lost_seconds)[: MOST_SLICES // 2]
    cuts = sorted(moment for episode in worst for moment in (episode.start, episode.end))
    parts = (_sampled_parts if budget.samples else _equal_parts)(run, whole, cuts)
    slices = (
        Slice(*part.spans[0], each.phases) for part in parts if (each := budget_of(part, None, change.peers))
    )
    budget = replace(budget, over_time=tuple(slices))
    if start_up := start_up_of(run, rate):
        functions = start_up_functions(summarise(run.times, {}, [start_up], run.records))
        return replace(budget, startup_seconds=start_up[1] - start_up[0], startup_functions=functions)
    return budget


def whole_of(run: Run) -> Change:
    """From its first step to its last, incidents included."""
    rate = overall_rate(run, run.progress) if run.progress else None
    return Change(None, stretch_of(run, training_spans(run)), None, rate, None, run.records)


def gpu_use(run: Run) -> tuple[GpuUse, ...]:
    """For all the time that the job held them and they were measured, its start-up and its end included."""
    names = (for_device(GPU_UTIL, gpu) for gpu in run.gpus.own)
    columns = [run.columns[name] for name in names if name in run.columns]
    if not columns or len(seen := run.times[np.isfinite(columns).any(axis=0)]) < 2:
        return ()
    edges = np.array([[seen[0], seen[-1]]])
    if progress := run.progress:
        edges = np.array(training_spans(run))
        edges[0, 0] = progress.job_started or edges[0, 0]
        edges[-1, 1] = progress.watched_until or edges[-1, 1]
    # A reading is of the interval before it.
    edges = edges.clip(seen[0] - np.median(np.diff(seen)), seen[-1])
    of_gpus = {name: column for name, column in run.columns.items() if name.startswith("gpu")}
    held = summarise(run.times, of_gpus, [(start, end) for start, end in edges.tolist() if start < end])
    return use_of(Change(None, held, records=run.records), run.gpus.own)


def stretch_of(run: Run, spans: Sequence[Span]) -> Stretch:
    """With its pauses, for a budget of the wall time."""
    progress, has_use = run.progress, run.records.all(Profile) or DATA_WAIT in run.columns
    pauses = pauses_of(progress) if progress and has_use else []
    return _with_breaks(run, summarise(run.times, run.columns, spans, run.records, pauses))


@lru_cache(maxsize=1)  # The budget and the findings each ask.
def pauses_of(progress: Progress) -> list[Pause]:
    # Views give Python's own floats, with no list of a week's readings.
    times, steps = progress.times.data, progress.steps.data
    late = np.diff(progress.times) - np.diff(progress.steps) * usual_pace(times, steps)
    return pauses_in(times, steps, (np.flatnonzero(late > SHORTEST_SECONDS) + 1).tolist())


def _with_breaks(run: Run, stretch: Stretch) -> Stretch:
    if run.progress is None or DATA_WAIT not in stretch.signals or not stretch.pauses:
        return stretch
    times, breaks = run.progress.times, run.progress.after_break
    broken = np.cumsum(np.diff(times, prepend=times[0]) * breaks)
    starts, ends, seconds = np.array(stretch.pauses).T
    within = np.interp(ends, times, broken) - np.interp(starts, times, broken)
    return replace(stretch, break_seconds=float(np.minimum(within, seconds).sum()))


def _sampled_parts(run: Run, whole: Stretch, cuts: Sequence[float]) -> Iterator[Stretch]:
    start, end = whole.spans[0][0], whole.spans[-1][1]
    groups: list[list[Profile]] = [[]]
    samples, begun = 0, start
    firsts, lasts = [start], []
    for profile in run.records.all(Profile):
        if profile.main and start < profile.time <= end:
            earlier = groups[-1][-1] if groups[-1] else profile
            crossed = [cut for cut in cuts if _middle(earlier) <= cut < _middle(profile)]
            if crossed or (
                samples >= SAMPLES_IN_A_SLICE and profile.time - begun >= (end - start) / MOST_SLICES
            ):
                borders = crossed or [(earlier.time + profile.time - profile.seconds) / 2]
                lasts.append(borders[0])
                firsts.append(borders[-1])
                groups.append([])
                samples, begun = 0, profile.time
            groups[-1].append(profile)
            samples += sum(stack.count for stack in profile.main)
    for group, first, last in zip(groups, firsts, (*lasts, end), strict=True):
        span = (
            max(first, group[0].time - group[0].seconds - REACH_SECONDS),
            min(last, group[-1].time + REACH_SECONDS),
        )
        records = thinned(group, PROFILES_IN_A_SLICE)
        yield replace(whole, spans=(span,), records=records, pauses=pauses_within(whole.pauses, [span]))


def _middle(profile: Profile) -> float:
    return profile.time - profile.seconds / 2


def _equal_parts(run: Run, whole: Stretch, cuts: Sequence[float]) -> Iterator[Stretch]:
    of_gpus = (for_device(GPU_UTIL, gpu) for gpu in run.gpus.own)
    names = (DATA_WAIT, MAIN_IN_POLL, MAIN_IN_LOCK, SIBLING_CPU, WORKERS, *of_gpus)
    columns = {name: run.columns[name] for name in names if name in run.columns}
    count = min(max(whole.rows // ROWS_IN_A_SLICE, 1), MOST_SLICES)
    start, end = whole.spans[0][0], whole.spans[-1][1]
    for span in pairwise(np.union1d(np.linspace(start, end, count + 1), np.clip(cuts, start, end)).tolist()):
        yield _with_breaks(run, summarise(run.times, columns, [span], None, whole.pauses))
