"""Running averages of a step's time, and the estimates of the time left that are made from them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from cloudpulse.steps.intervals import (
    MIN_TICKS,
    SURE_GROWTH,
    Intervals,
    TimeSource,
    from_each,
    rises_in,
    steps_done,
    typical,
)
from cloudpulse.steps.mark import Measure, Timing
from cloudpulse.steps.sightings import RowGap, Sightings

# A running average moves this many times less late in a pass than early on.
AVERAGE_SETTLES = 4
# An average this many times the printed steps holds waits that fell between them.
UNSEEN_WAITS = 2


def is_meters_average(series: Sightings, timing: Timing) -> bool:
    """Whether the bracket of "Time 0.67 (0.68)" tells more than the few steps that were printed."""
    own = Timing(Measure.STEP, timing.label)
    if timing.measure is not Measure.AVERAGE or own not in series.digits:
        return False
    averages, steps = series.column(timing), series.column(own)
    sums = [average * done for average, done in zip(averages, steps_done(series), strict=True)]
    if any(rise < 0 for rise in rises_in(series, sums)):
        return False
    # Of one pass, it cannot reach back over earlier ones if it opens with its first step's own time.
    opens_with_count = averages[0] == steps[0] and not any(gap >= RowGap.NEW_PASS for gap in series.gaps[1:])
    return opens_with_count or typical(averages) > UNSEEN_WAITS * typical(steps)


def fall_a_step(series: Sightings, remaining: Sequence[float]) -> float:
    """Measured over several rows, since the estimate is in whole seconds and wavers."""
    reach = max(min(len(series) // 4, MIN_TICKS), 1)
    rows = list(zip(remaining, series.counts, strict=True))
    return typical(
        (a - b) / (end - start)
        for (a, start), (b, end) in zip(rows, rows[reach:], strict=False)
        if end > start
    )


def is_running_average(series: Sightings, values: Sequence[float], is_named: bool, digit: float = 0) -> bool:
    done = steps_done(series)
    sums = rises_in(series, [value * count for value, count in zip(values, done, strict=True)])
    known = [rise for rise in sums if math.isfinite(rise)]
    longest = max(done)
    if len(known) < 2 or sum(rise < -digit * longest for rise in known) > len(known) / 50:
        return False
    if min(done) > longest / 2:
        return False  # A resumed job's average began with the resume, not with the count.
    # A slow first step fades from an average, and is gone at once from the times of single steps.
    if len(known) >= MIN_TICKS and min(known) > 0 and values[0] > SURE_GROWTH * values[-1]:
        return True
    moves = [(count, abs(rise)) for count, rise in zip(done, rises_in(series, values), strict=True)]
    early = typical(move for count, move in moves if count <= longest / 5)
    late = typical(move for count, move in moves if count > longest / 2)
    if is_named:
        # Rounding may hide how it settles. It still cannot jump, as the time of the latest steps does.
        is_smooth = all(
            not move > 2 * digit + values[0] / MIN_TICKS for count, move in moves if count > longest / 5
        )
        return early > 1.5 * late or (late <= digit and digit > 0 and is_smooth)
    return len(known) > 2 * MIN_TICKS and early > AVERAGE_SETTLES * late > 0


def from_average(
    series: Sightings, values: Sequence[float], digits: Sequence[float], evidence: TimeSource
) -> Intervals:
    done = steps_done(series)
    sums = [value * count for value, count in zip(values, done, strict=True)]
    doubts = [digit * count for digit, count in zip(digits, done, strict=True)]
    return Intervals(evidence, rises_in(series, sums), doubts=doubts)


def from_remaining(series: Sightings, values: Sequence[float], digit: float) -> Iterator[Intervals]:
    """An estimate of the time left is the average step so far, times the steps left."""
    total = series.total or 0
    left = [total - count if count < total else math.nan for count in series.counts]
    # An estimate of a few seconds is rounded too far to tell a speed.
    averages = [
        v / steps if v >= MIN_TICKS * digit else math.nan for v, steps in zip(values, left, strict=True)
    ]
    fall = fall_a_step(series, values)
    if fall > 0 and (not total or typical(averages) > 2 * fall):
        # The estimate is for more steps than the total shown, so only its usual fall tells a speed.
        yield from_each(series, [fall] * len(series), TimeSource.REMAINING, "")
        return
    if is_running_average(series, averages, is_named=True, digit=digit / typical(left)):
        yield from_average(series, averages, [digit / steps for steps in left], TimeSource.REMAINING)
    yield from_each(series, averages, TimeSource.REMAINING, "")
