"""Which files, or series from a store, are one run. The one place that decides it.

Two parts are linked if they ran side by side as ranks, hosts or logs of one job, or if one carries on the
other's steps. The surest links are made first, and none that would bring two separate jobs together.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import combinations, product
from pathlib import PurePath

import numpy as np

from cloudpulse.endings.first_cause import GRACE_SECONDS
from cloudpulse.importers.spans import are_side_by_side, span_of
from cloudpulse.model import signals
from cloudpulse.model.records import JobFacts, RankFacts, StepSource
from cloudpulse.model.run import Run
from cloudpulse.model.units import DAY

# Ranks whose rates are further apart than this, all the time, do not wait for each other.
IN_STEP = 1.5
# Rates are compared in this many slices of the shared time.
SLICES = 8
# Clocks differ by this, and a watcher may take as long to see its first step.
SKEW_S = 3.0
# With checkpoints at even distances, the last one is never further back than this share of the steps.
LAST_CHECKPOINT = 0.5
# After a longer break, counts that happen to fit say nothing.
LONGEST_BREAK_S = 30 * DAY
RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")


class _Link(IntEnum):
    """The surest first."""

    APART = 0
    SAME = 1
    RANKS = 2
    REQUEUED = 3
    RESUMES = 4
    SAME_TIME = 5
    NONE = 6


def separate_runs(runs: Sequence[Run]) -> list[list[int]]:
    """The places of each run's parts. A host's log is a part of every run that it covers."""
    parts = [RunPart(run) for run in runs]
    jobs = [place for place, part in enumerate(parts) if part.job or part.run.progress]
    jobs.sort(key=lambda place: parts[place].span)

    def link(*pair: int) -> _Link:
        return _link(*sorted((parts[place] for place in pair), key=lambda part: part.span))

    links = [
        (kind, parts[other].span[0] - parts[one].span[0], one, other)
        for one, other in combinations(jobs, 2)
        if (kind := _link(parts[one], parts[other])) not in (_Link.APART, _Link.NONE)
    ]
    group_of = {place: [place] for place in jobs}
    for *_, one, other in sorted(links):
        across = product(group_of[one], group_of[other])
        if group_of[one] is not group_of[other] and all(link(*pair) is not _Link.APART for pair in across):
            joined = group_of[one] + group_of[other]
            group_of |= dict.fromkeys(joined, joined)
    groups = [group for place, group in group_of.items() if place == group[0]]
    owners = {
        place: _owners(part, groups, parts) for place, part in enumerate(parts) if place not in group_of
    }
    for place, found in owners.items():
        for group in found:
            group.append(place)
    return [sorted(group) for group in groups] + [[place] for place, found in owners.items() if not found]


def is_named_after(run: Run, other: Run) -> bool:
    word = re.escape(PurePath(other.name).stem)
    return re.search(rf"(?<![A-Za-z0-9]){word}(?![A-Za-z0-9])", PurePath(run.name).stem) is not None


class RunPart:
    """Whose steps a run holds, as far as it says."""

    def __init__(self, run: Run) -> None:
        self.run, self.span = run, span_of(run)
        self.job, self.host = run.records.latest(JobFacts), run.records.host_name()
        members = run.records.all(RankFacts)
        self.ranks = {each.rank for each in members} or set(self._counts(RANK_VARIABLES)[:1])
        self.size = members[-1].world_size if members else next(iter(self._counts(SIZE_VARIABLES)), None)
        self.slurm_job = self._counts(["SLURM_JOB_ID"])
        self.requeues = sum(self._counts(["SLURM_RESTART_COUNT"]))
        self.pids = {
            each.pid for each in (self.job, *members, *run.records.all(StepSource)) if each and each.pid
        }
        counted = run.progress and run.progress.has_counter and len(run.progress.steps) > 1
        self.counter = run.progress if counted else None

    def _counts(self, variables: Sequence[str]) -> list[int]:
        return [n for name in variables if self.job and (n := self.job.count(name)) is not None]

    def is_same_process(self, other: RunPart) -> bool:
        """A pid comes round again, and in containers it is always the same. Its start does not."""
        if not (self.job and other.job and self.job.started and other.job.started):
            return False
        is_same_start = abs(self.job.started - other.job.started) < SKEW_S
        return is_same_start and self.host == other.host and bool(self.pids & other.pids)

    def has_place_of(self, other: RunPart) -> bool:
        """It is the same rank, perhaps on another host after a requeue, or else on the same host."""
        if self.ranks and other.ranks:
            return bool(self.ranks & other.ranks)
        return self.host is not None and self.host == other.host


def _link(first: RunPart, second: RunPart) -> _Link:
    """`second` began no earlier."""
    if first.run.id and second.run.id:
        return _Link.SAME if first.run.id == second.run.id else _Link.APART
    if not (first.run.has_clock and second.run.has_clock):
        return _Link.NONE
    if first.is_same_process(second):
        return _Link.SAME
    if len({each.job.name for each in (first, second) if each.job and each.pids}) > 1:
        return _Link.APART
    if are_side_by_side(first.span, second.span):
        return _side_by_side(first, second)
    if first.ranks and second.ranks and not first.has_place_of(second):
        return _Link.NONE
    if first.slurm_job and first.slurm_job == second.slurm_job and second.requeues > first.requeues:
        return _Link.REQUEUED
    return _one_after_another(first, second)


def _side_by_side(one: RunPart, other: RunPart) -> _Link:
    if one.pids and other.pids:
        if (one.slurm_job, one.size) != (other.slurm_job, other.size) or one.ranks & other.ranks:
            return _Link.APART
        if (one.ranks and other.ranks) or (one.size or 1) > 1:
            return _Link.RANKS
        if one.host == other.host:
            return _Link.APART
    return _Link.SAME_TIME if _keep_in_step(one, other) else _Link.APART


def _keep_in_step(one: RunPart, other: RunPart) -> bool:
    """True too where their steps cannot be compared."""
    a, b = one.run.progress, other.run.progress
    if not (a and b and a.unit == b.unit):
        return True
    start, end = max(a.times[0], b.times[0]), min(a.times[-1], b.times[-1])
    if end <= start:
        return True
    moments = np.linspace(start, end, SLICES + 1)
    counts = np.array([np.interp(moments, each.times, each.steps) for each in (a, b)])
    slower, faster = np.sort(np.diff(counts), axis=0)
    # A sweep's jobs keep the same pace too. Two logs of one job also show the same count, which a watcher may not.
    if all(
        each.counter and not each.job and each.run.columns.keys() <= {*signals.PRINTED}
        for each in (one, other)
    ):
        slack = 2 * SKEW_S * faster.max() * SLICES / (end - start) + max(
            np.diff(each.steps).max() for each in (a, b)
        )
        if np.median(np.abs(counts[0] - counts[1])) > slack:
            return False
    return bool((faster <= IN_STEP * slower).any())


def _one_after_another(first: RunPart, second: RunPart) -> _Link:
    a, b = first.counter, second.counter
    if not (a and b and a.unit == b.unit) or not -SKEW_S <= b.times[0] - a.times[-1] <= LONGEST_BREAK_S:
        return _Link.NONE
    stride, seconds = b.steps[1] - b.steps[0], b.times[-1] - b.times[0]
    rate = (b.steps[-1] - b.steps[0]) / seconds if seconds else 0.0
    began_at, slack = b.steps[0], 2 * stride + rate * SKEW_S
    if second.job and second.job.started and b.times[0] - second.span[0] < SKEW_S:
        # A watcher that came late missed steps, which the job may have counted from 0.
        began_at -= rate * (b.times[0] - second.job.started)
    if began_at < LAST_CHECKPOINT * a.steps[-1] or b.steps[0] <= min(a.steps[0], slack):
        return _Link.APART if began_at <= slack else _Link.NONE
    # The first may have gone on after its last reading.
    has_ended = first.run.ending or first.run.records.ending()
    unseen = 0.0 if has_ended else rate * (b.times[0] - a.times[-1])
    return _Link.RESUMES if began_at <= a.steps[-1] + unseen + slack else _Link.NONE


def _owners(part: RunPart, groups: Sequence[list[int]], parts: Sequence[RunPart]) -> list[list[int]]:
    """Of a file with no job of its own: a host's log, or a job's errors."""
    start, end = part.span
    timely = [
        group
        for group in groups
        if part.run.has_clock
        and any(
            start < parts[n].span[1] + GRACE_SECONDS * (start == end) and parts[n].span[0] < end
            for n in group
        )
    ]
    named = [
        group for group in timely or groups if any(is_named_after(part.run, parts[n].run) for n in group)
    ]
    folder = PurePath(part.run.name).parent
    near = [group for group in timely if any(PurePath(parts[n].run.name).parent == folder for n in group)]
    # Errors are one job's, so they go with none on a guess.
    return named or ((near or timely) if part.run.columns or len(timely) == 1 else [])
