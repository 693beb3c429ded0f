"""From a table's columns to the readings of a run. For recordings, and for other people's tables."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cloudpulse.model.run import Progress
from cloudpulse.steps.excuses import Excuse, taking_over

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cloudpulse.model.run import Flags, Floats

# A sampler on a starved machine misses a beat or two. Longer than both of these, it was not watching.
HOLE_INTERVALS = 4
HOLE_MIN_SECONDS = 3.0
# The usual interval is taken from this many on each side, since it can change within a file.
NEARBY_INTERVALS = 5
# The job's first steps were seen if the first count is no more than a few readings' worth.
FIRST_READINGS = 3
# Ten years: a larger age is a damaged cell.
OLDEST_STEP_S = 315_360_000


def find_holes(times: Floats, sampled: Flags) -> Floats:
    """For each row, the seconds just before it in which nobody watched. Only sampled rows have a beat."""
    holes = np.zeros(len(times))
    rows = np.flatnonzero(sampled)
    intervals = np.diff(times[rows])
    long = np.flatnonzero(intervals > HOLE_MIN_SECONDS)
    if len(long):
        padded = np.pad(intervals, NEARBY_INTERVALS, constant_values=np.median(intervals))
        nearby = sliding_window_view(padded, NEARBY_INTERVALS)
        before, after = nearby[long], nearby[long + NEARBY_INTERVALS + 1]
        usual = np.maximum(np.median(before, axis=1), np.median(after, axis=1))
        found = long[intervals[long] > HOLE_INTERVALS * usual]
        holes[rows[found + 1]] = intervals[found]
    return holes


def progress_from_columns(
    times: Floats,
    steps: Floats | None = None,
    rates: Floats | None = None,
    ages: Floats | None = None,
    holes: Floats | None = None,
) -> Progress | None:
    """The readings in a table, or None if it has none.

    `times` must not fall. The other columns have NaN for an empty cell, and are None if absent or all
    empty. `ages` is `step_age_s`, and `holes` is as `find_holes` returns it.
    """
    holes = np.zeros(len(times)) if holes is None else holes
    breaks = holes > 0
    if rates is not None:
        rates = np.where(rates >= 0, rates, np.nan)
    if ages is not None:
        ages = np.where(ages < OLDEST_STEP_S, ages, np.nan)
    if steps is not None:
        counts, restarts = _count_on(steps)
        breaks = breaks | restarts
        if ages is None and rates is not None:
            counts = _refine(times, counts, rates)
    elif rates is not None:
        counts = _integrate(times, rates)
    else:
        return None

    rows = np.flatnonzero(~np.isnan(counts))
    rows = rows[np.diff(counts[rows], prepend=-np.inf) > 0]
    if not len(rows):
        return None
    paused = np.zeros(len(times), dtype=bool)
    if ages is not None and rates is not None and steps is not None:
        paused[rows[1:]] = np.isnan(rates[rows[1:]])
    reached = times[rows] if ages is None else times[rows] - np.nan_to_num(ages[rows]).clip(min=0)
    rows, reached = _one_reading_a_moment(rows, reached)

    after_break = _any_since_last(breaks, rows)
    # A count that was reached before a hole can be read after it. Then the next one spans the hole.
    spanning = np.searchsorted(reached, (times - holes / 2)[holes > 0])
    after_break[spanning[spanning < len(rows)]] = True
    if ages is not None:
        # A row with no age is that of an idle job, whose wait is no pause.
        is_other = after_break | _any_since_last(np.isnan(ages), rows)
        after_break |= _excused(reached, counts[rows], _any_since_last(paused, rows), is_other)
    after_break[0] = False
    unwatched = holes[times - holes / 2 > reached[-1]].sum()
    watched_until = max(float(times[-1] - unwatched), float(reached[-1]))
    progress = Progress(
        reached, counts[rows], after_break, has_counter=steps is not None, watched_until=watched_until
    )
    # Rows before the first steps show that the job had started by then.
    waited = times[0] < reached[0] and not holes[: rows[0] + 1].any() and saw_first_steps(progress)
    return replace(progress, job_started=float(times[0])) if waited else progress


def filled_back(times: Floats, values: Floats, rows: Floats) -> Floats:
    """Each value fills the rows since the one before it, which is the time that it describes."""
    known = ~np.isnan(values)
    filled: Floats = np.append(values[known], np.nan)[np.searchsorted(times[known], rows)]
    return filled


def _any_since_last(flags: Flags, rows: NDArray[np.intp]) -> Flags:
    return np.diff(np.cumsum(flags)[rows], prepend=0) > 0


def _excused(times: Floats, steps: Floats, paused: Flags, is_other: Flags) -> Flags:
    """`paused`, less the pauses that take over. `is_other` are the breaks for anything else."""
    seconds, gains = np.diff(times, prepend=times[0]), np.diff(steps, prepend=steps[0])
    plain, rows = ~(paused | is_other) & (gains > 0), np.flatnonzero(paused & ~is_other)
    if len(rows) and plain.any():
        work = gains * np.median(seconds[plain] / gains[plain])
        # The reading just before an evaluation may have no rate either, and is no pause of its own.
        rows = rows[seconds[rows] > 2 * work[rows]]
        pauses = map(Excuse, rows.tolist(), np.cumsum(work)[rows].tolist(), (seconds - work)[rows].tolist())
        paused[taking_over(list(pauses))] = False
    return paused


def saw_first_steps(progress: Progress) -> bool:
    gains = np.diff(progress.steps[: FIRST_READINGS + 1])
    return bool(progress.steps[0] - progress.first_step <= FIRST_READINGS * gains.max(initial=1))


def _one_reading_a_moment(rows: NDArray[np.intp], reached: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Where a clock is too coarse to tell readings apart, the last of them stands."""
    reached = np.maximum.accumulate(reached)
    keep = np.diff(reached, append=np.inf) > 0
    return rows[keep], reached[keep]


def _count_on(steps: Floats) -> tuple[Floats, Flags]:
    """Steps that never fall, and the rows where the counter did."""
    rows = np.flatnonzero(~np.isnan(steps))
    values = steps[rows]
    falls = np.flatnonzero(np.diff(values) < 0) + 1
    old, new = values[falls - 1], values[falls]
    # A counter that fell most of the way began again at zero; any other went back to a checkpoint.
    offsets = np.zeros(len(rows))
    offsets[falls] = np.where((new >= 0) & (new < old / 2), old, old - new)
    counts, restarts = steps.copy(), np.zeros(len(steps), dtype=bool)
    counts[rows] = np.maximum.accumulate(values + np.cumsum(offsets))
    restarts[rows[falls]] = True
    return counts, restarts


def _integrate(times: Floats, rates: Floats) -> Floats:
    """Each rate holds for the time since the one before it, so an empty cell is not a rate of zero."""
    rows = np.flatnonzero(~np.isnan(rates))
    counts = np.full(len(times), np.nan)
    counts[rows] = np.cumsum(rates[rows] * np.diff(times[rows], prepend=times[rows[:1]]))
    return counts


def _refine(times: Floats, counts: Floats, rates: Floats) -> Floats:
    """Follow the rate, but stay within one tick of the counter.

    At 1.4 it/s, a counter that is read each second gains 1, 2, 1, 1, 2: the rate knows better. But a
    printed rate lags, and goes stale in a stall: there the counter knows better.
    """
    known = counts[~np.isnan(counts)]
    if not len(known) or np.any(known != np.round(known)) or np.abs(known).max() > 2**53:
        return counts
    tick = int(np.gcd.reduce(np.diff(known).astype(np.int64)))
    rows = np.flatnonzero(~np.isnan(counts))
    rows = rows[~np.isnan(rates[rows]) | (np.diff(known, prepend=np.nan) != 0)]
    gains = rates[rows] * np.diff(times[rows], prepend=np.nan)
    estimates, estimate = [], float(known[0])
    # With no call in it but one, since it runs for each row of a week.
    for gain, count in zip(gains.tolist(), counts[rows].tolist(), strict=True):
        if gain >= 0:
            estimate += gain
            if estimate > count + tick:
                estimate = count + tick
            elif estimate < count - tick:
                estimate = count - tick
        elif count > estimate:
            estimate = count
        estimates.append(estimate)
    refined = np.full(len(counts), np.nan)
    refined[rows] = estimates
    return refined
