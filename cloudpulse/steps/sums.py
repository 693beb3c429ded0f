"""A printed time that is a running total: how to tell one, and the intervals that it gives."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cloudpulse.steps.intervals import (
    MIN_TICKS,
    SURE_GROWTH,
    Intervals,
    TimeSource,
    from_each,
    levelled,
    rises_in,
    steps_done,
    typical,
)
from cloudpulse.steps.mark import EPOCH, Measure, Timing
from cloudpulse.steps.sightings import RowGap, Sightings

# A sum of times rises on nearly every row, and grows; a step's time does neither for long.
MIN_RISING = 0.85
MIN_GROWTH = 1.4
# No step's time rises this often with no fall, each time by about its first value, whatever it is called.
SURE_RISES = 50
# A time above this that rises on nearly every row is a time of day or a resumed run's total, and no step's.
CLOCK_LIKE_SECONDS = 3600
# A few rows show as much, if it rises by less than this share of itself on each.
CLOCK_CREEP = 0.01
# One timing is another's rise if they agree this closely over the first rows.
SAME_TIME, COMPARED_ROWS = 0.05, 20
OF_STEPS = re.compile(r"(?<![a-z])(?:it|step|batch|up)")
NAMES_A_SUM = re.compile("elapsed|wall|total")


def is_sum(series: Sightings, values: Sequence[float], label: str) -> bool:
    # A line may give both a sum and its rise, and a time that keeps growing would pass for the sum.
    for other in map(series.column, series.digits):
        if _is_rise_of(values, other):
            return False
        if _is_rise_of(other, values):
            return True
    rises = [rise for rise in rises_in(series, values) if math.isfinite(rise)]
    rises = rises or [b - a for a, b in pairwise(values) if math.isfinite(b - a)]
    up, down = sum(rise > 0 for rise in rises), sum(rise < 0 for rise in rises)
    if not up or up < MIN_RISING * (up + down):
        return False
    # A time in whole seconds that once changes for the worse is no sum.
    if up < len(rises) / 2 and up < MIN_TICKS:
        return False
    if _names_one_count(series, label) and not _only_adds_up(values):
        return False
    if (each := _epoch_by_time_left(series)) > 0:
        return each < math.sqrt(typical(values) * max(typical(rises), 0) / typical(series.strides))
    first, done = next(
        pair for pair in zip(values, steps_done(series), strict=True) if math.isfinite(pair[0])
    )
    highest = max(filter(math.isfinite, values))
    if highest >= SURE_GROWTH * first or (up >= MIN_TICKS and NAMES_A_SUM.search(label)):
        return True
    creeps = not (down or series.counts_epochs) and max(rises) < CLOCK_CREEP * first
    if (up >= MIN_TICKS or creeps) and first > CLOCK_LIKE_SECONDS:
        return True
    # A sum starts at about its own rise for each step so far. Steps that keep slowing start far higher.
    rise = sum(rises) / len(rises) / max(typical(series.strides), 1)
    # A few rows from the middle of a run have not grown much, but rise evenly, and by their own average.
    is_even = up > 2 and max(rises) < MIN_GROWTH * min(rises) and rise * done < MIN_GROWTH * first
    has_grown = up >= MIN_TICKS // 2 or highest >= MIN_GROWTH * first
    return first < SURE_GROWTH / 2 * rise * done and (is_even or has_grown)


def _names_one_count(series: Sightings, label: str) -> bool:
    """ "Epoch time" on an epoch's line is that epoch's, however it grows."""
    is_named = EPOCH in label if series.counts_epochs else OF_STEPS.search(label)
    return bool(is_named or "per" in label.split()) and not NAMES_A_SUM.search(label)


def _epoch_by_time_left(series: Sightings) -> float:
    total = series.total if series.counts_epochs and series.total else 0
    estimates = (series.column(timing) for timing in series.digits if timing.measure is Measure.REMAINING)
    rows = zip(next(estimates, ()), series.counts, strict=False)
    return typical(seconds / (total - count) for seconds, count in rows if count < total)


def _is_rise_of(parts: Sequence[float], total: Sequence[float]) -> bool:
    rows = list(zip(parts[1:], pairwise(total[:COMPARED_ROWS]), strict=False))
    alike = sum(part > 0 and math.isclose(part, b - a, rel_tol=SAME_TIME) for part, (a, b) in rows)
    return len(rows) > 2 and alike >= MIN_RISING * len(rows)


def is_misnamed_sum(series: Sightings, timing: Timing, values: Sequence[float]) -> bool:
    """Milliseconds suggest one step's time, where the label does not say."""
    return _only_adds_up(values) or (
        not OF_STEPS.search(timing.label) and is_sum(series, values, timing.label)
    )


def _only_adds_up(values: Sequence[float]) -> bool:
    has_grown = len(values) > SURE_RISES and values[-1] > values[0] * len(values) / 2
    return has_grown and all(a < b for a, b in pairwise(values))


def from_sum(series: Sightings, values: Sequence[float], digit: float, restarts: bool) -> Iterator[Intervals]:
    seconds = [math.nan]
    starts = [index for index, gap in enumerate(series.gaps) if gap >= RowGap.NEW_PASS]
    if restarts and len(starts) >= len(series) - 1:
        values = levelled(values, digit)
    restarts |= sum(b < a for a, b in pairwise(values)) > len(starts) / 2
    for (earlier, later), gap in zip(pairwise(values), series.gaps[1:], strict=True):
        if gap >= RowGap.NEW_PASS and restarts:
            seconds.append(later)
        else:
            seconds.append(later - earlier if later >= earlier else math.nan)
    ends = [values[index - 1] for index in starts if index] + [values[-1]]
    is_coarse = typical(ends) < MIN_TICKS * digit
    # Too short a pass is better timed by its last line's own rate, if it has one.
    rates = [series.column(timing) for timing in series.digits if timing.measure is Measure.RATE]
    if is_coarse and rates and len(starts) > 1:
        yield from_each(series, _last_of_each_pass(series, rates[0]), TimeSource.ELAPSED, "")
    is_whole_pass = restarts and series.counts[0] == series.total and not series.counts_epochs
    yield Intervals(
        TimeSource.ELAPSED, seconds, tick=digit, first_pass=values[0] if is_whole_pass else math.nan
    )


def _last_of_each_pass(series: Sightings, rates: Sequence[float]) -> list[float]:
    each = []
    last = math.nan
    for rate, gap in zip(reversed(rates), reversed(series.gaps), strict=True):
        last = 1 / rate if math.isnan(last) and rate else last
        each.append(last)
        last = math.nan if gap >= RowGap.NEW_PASS else last
    return each[::-1]
