"""A run's progress in a few figures."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from cloudpulse.detect.loops import later_loops
from cloudpulse.model.records import JobFacts, LoopBegan
from cloudpulse.model.report import ProgressSummary
from cloudpulse.model.run import Progress, Run, Span
from cloudpulse.model.signals import SAMPLE_RATE, TOKEN_RATE
from cloudpulse.model.units import HOUR

if TYPE_CHECKING:
    from cloudpulse.model.run import Flags

# A break of over an hour that is this many times any usual one, with its steps, is a wait for the next job.
DOWNTIME = 10
# A step may take this long to be seen.
LAG_SECONDS = 2.0


def summary_of(run: Run, progress: Progress, median_rate: float) -> ProgressSummary:
    return ProgressSummary(
        progress.unit,
        len(progress.times),
        median_rate,
        float(progress.times[-1] - progress.times[0]),
        overall_rate(run, progress),
        _typical(run, TOKEN_RATE),
        _typical(run, SAMPLE_RATE),
        None if progress.job_ended else progress.steps_left or None,
        _last_silence(progress),
    )


def _last_silence(progress: Progress) -> float | None:
    if progress.job_ended or progress.watched_until is None:
        return None
    silence = progress.watched_until - float(progress.times[-1])
    return silence if silence > 2 * np.diff(progress.times).max(initial=LAG_SECONDS) else None


def overall_rate(run: Run, progress: Progress) -> float | None:
    """Pauses count. The time between one start of the job and the next does not: no fix would win it."""
    running = ~is_down(run, progress)
    gaps, counts, timed = np.diff(progress.times), np.diff(progress.steps), ~progress.after_break[1:]
    if not run.has_clock and counts[timed].sum() > 0:
        # Nothing timed the steps across a break, such as the first of each bar. They took no less than others.
        usual = gaps[timed].sum() / counts[timed].sum()
        gaps = np.where(timed, gaps, np.maximum(gaps, usual * counts))
    seconds, steps = float(gaps[running].sum()), float(counts[running].sum())
    return steps / seconds if seconds > 0 and steps > 0 else None


def rate_in(progress: Progress, spans: Sequence[Span], until: float | None = None) -> float | None:
    """By the wall clock, from the first reading to the last, or to `until`."""
    edges = np.clip(np.reshape(spans, (-1, 2)), progress.times[0], until or progress.times[-1])
    steps, seconds = np.diff(np.interp(edges, progress.times, progress.steps)).sum(), np.diff(edges).sum()
    return float(steps / seconds) if seconds > 0 else None


def is_down(run: Run, progress: Progress) -> Flags:
    """For each interval between readings."""
    jobs = [b.time for a, b in pairwise(run.records.all(JobFacts)) if a.started != b.started]
    firsts = later_loops(progress, [*jobs, *(loop.time for loop in run.records.all(LoopBegan))])
    firsts += np.searchsorted(progress.steps, progress.restarts).tolist()
    seconds, breaks = np.diff(progress.times), progress.after_break[1:]
    down: Flags = np.isin(np.arange(1, len(progress.times)), firsts)
    if breaks.any() and not breaks.all():
        work = (
            np.diff(progress.steps)
            * np.median(seconds[~breaks])
            / np.median(np.diff(progress.steps)).clip(1e-9)
        )
        usual = np.median(seconds[breaks]) if breaks.sum() > 2 else 0.0
        down |= breaks & (seconds > HOUR) & (seconds > DOWNTIME * np.maximum(work, usual))
    return down


def _typical(run: Run, signal: str) -> float | None:
    """Like the median rate, it is that of a job which is taking steps."""
    values = run.columns.get(signal)
    return None if values is None or np.isnan(values).all() else float(np.nanmedian(values))
