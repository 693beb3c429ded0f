"""The rate over a whole run, in few enough slices to draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cloudpulse.model.report import Timeline
from cloudpulse.model.run import Progress, Span

if TYPE_CHECKING:
    from cloudpulse.model.run import Flags, Floats

SLICES = 60
# A break with this share of the usual rate across it, or its inverse, held no pause and no jump of the counter.
KEPT_PACE = 0.75


def measured_intervals(progress: Progress) -> Flags:
    """Those with a rate to draw. A line such as "saved" makes a break, though the job may never have stopped."""
    steps, seconds, unbroken = np.diff(progress.steps), np.diff(progress.times), ~progress.after_break[1:]
    if not progress.has_counter or not seconds[unbroken].sum():
        return unbroken
    due = seconds * steps[unbroken].sum() / seconds[unbroken].sum()
    measured: Flags = unbroken | ((steps > KEPT_PACE * due) & (KEPT_PACE * steps < due))
    return measured


def measured_so_far(progress: Progress) -> tuple[Floats, Floats]:
    """The steps and the seconds in those intervals, up to each reading."""
    measured = measured_intervals(progress)
    steps, seconds = (
        np.append(0.0, np.cumsum(np.diff(each) * measured)) for each in (progress.steps, progress.times)
    )
    return steps, seconds


def timeline(progress: Progress, slow_spans: Sequence[Span], has_clock: bool) -> Timeline | None:
    times = progress.times
    start = min([float(times[0]), *(span[0] for span in slow_spans)])
    end = max([float(times[-1]), *(span[1] for span in slow_spans)])
    if end <= start:
        return None
    edges = np.linspace(start, end, SLICES + 1)
    done, seconds = (np.diff(np.interp(edges, times, each)) for each in measured_so_far(progress))

    slow = np.zeros(SLICES, dtype=bool)
    width = (end - start) / SLICES
    for began, ended in slow_spans:
        first = min(round((began - start) / width), SLICES - 1)
        slow[first : max(first + 1, round((ended - start) / width))] = True
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = np.where(seconds > 0, done / seconds, np.where(slow, 0.0, np.nan))
    shown = tuple(rate if math.isfinite(rate) else None for rate in rates.tolist())
    return Timeline(start, end, has_clock, shown, tuple(slow.tolist()))
