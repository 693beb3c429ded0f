"""Each way in which a counter's rows can be timed, and which to believe first."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from cloudpulse.model.text import quoted
from cloudpulse.steps.averages import (
    fall_a_step,
    from_average,
    from_remaining,
    is_meters_average,
    is_running_average,
)
from cloudpulse.steps.dates import Turns
from cloudpulse.steps.intervals import (
    FEW_DIGITS,
    Intervals,
    TimeSource,
    from_each,
    levelled,
    tick_of,
    typical,
)
from cloudpulse.steps.labels import is_wait
from cloudpulse.steps.mark import EPOCH, Measure, Timing
from cloudpulse.steps.parts import is_left_out, is_longer_step
from cloudpulse.steps.sightings import RowGap, Sightings
from cloudpulse.steps.sums import NAMES_A_SUM, OF_STEPS, from_sum, is_misnamed_sum, is_sum

# A timing that fewer of the rows have is about something else.
MIN_SHARE = 0.6
# A bare "time" shorter than this is likelier one step's than that of all the steps since the last line.
LONGEST_LIKELY_STEP = 3.0
# A reading agrees with the file's own clock or total if it is within this factor: that holds other work too.
AGREES = 1.5
_PER_STEP = (Measure.STEP, Measure.AVERAGE, Measure.RATE)
_SPANS = (Measure.STEP, Measure.DURATION, Measure.INTERVAL)
_OF_ONE = re.compile("took|takes|duration")


def intervals_of(series: Sightings) -> Iterator[Intervals]:
    """Each way of timing the rows, the best first."""
    if _is_usual(series.stamps):
        clock = _from_clock(series.stamps, TimeSource.CLOCK)
        yield clock if series.tick is None else replace(clock, tick=series.tick)
    columns = {timing: values for timing in series.digits if _is_usual(values := series.column(timing))}
    parts = {timing: columns.pop(timing) for timing in list(columns) if timing.measure is Measure.PART}
    found = [
        (timing, intervals)
        for timing, values in columns.items()
        for intervals in _with_parts(series, timing, values, parts)
    ]
    # An average lags, and the other times of an epoch are of other work.
    rivals = [
        intervals
        for timing, intervals in found
        if timing.measure is not Measure.AVERAGE and not series.counts_epochs and EPOCH not in timing.label
    ]
    yield from sorted((intervals for _, intervals in found), key=partial(_rank, rivals))
    labels = tuple(timing.label for timing in parts)
    if not all(map(is_wait, labels)):
        for intervals in _from_timing(series, next(iter(parts)), _added(parts.values())):
            yield replace(intervals, evidence=TimeSource.PARTS, parts=labels)


def outlasts_file(series: Sightings, intervals: Intervals) -> bool:
    is_clock = intervals.evidence in (TimeSource.CLOCK, TimeSource.NEARBY_CLOCK, TimeSource.THROUGHPUT)
    return bool(series.span and not is_clock and _total(intervals) > AGREES * series.span)


def _total(intervals: Intervals) -> float:
    return sum(filter(math.isfinite, intervals.seconds))


def _is_usual(values: Sequence[float]) -> bool:
    return sum(map(math.isfinite, values)) >= MIN_SHARE * len(values)


def _with_parts(
    series: Sightings, timing: Timing, values: Sequence[float], parts: Mapping[Timing, Sequence[float]]
) -> Iterator[Intervals]:
    """A loop may start its timer only once the batch has come."""
    has_each_step = typical(series.strides) == 1
    left_out = {
        part.label: seconds
        for part, seconds in (parts.items() if timing.measure in _SPANS else ())
        if is_left_out(part.label, seconds, values, has_each_step) and not is_sum(series, seconds, part.label)
    }
    whole = _added([values, *left_out.values()]) if left_out else values
    for intervals in _from_timing(series, timing, whole):
        if (
            intervals.evidence is TimeSource.DURATION
            and typical(values) <= FEW_DIGITS * series.digits[timing]
        ):
            intervals = replace(intervals, doubt="rounds its times so far that the rate is rough.")
        yield replace(intervals, parts=tuple(left_out))


def _added(columns: Iterable[Sequence[float]]) -> list[float]:
    return [sum(row) for row in zip(*columns, strict=True)]


def _rank(rivals: Iterable[Intervals], own: Intervals) -> tuple[TimeSource, bool, bool]:
    """Of equal evidence, the whole step is the time that holds the named parts and the other times."""
    peers = (other for other in rivals if (other.evidence, other.parts) == (own.evidence, own.parts))
    is_part = own.evidence in (TimeSource.DURATION, TimeSource.GUESSED_DURATION) and any(
        is_longer_step(other.seconds, own.seconds) for other in peers if other is not own
    )
    return own.evidence, bool(own.parts), is_part


def _from_clock(stamps: Sequence[float], evidence: TimeSource) -> Intervals:
    seconds = []
    start, last = next(filter(math.isfinite, stamps)), math.nan
    for stamp in map(Turns().count_on, stamps):
        passed = stamp - last
        seconds.append(math.nan if passed < -1 else max(passed, 0.0))
        last = last if math.isnan(stamp) else stamp
    return Intervals(evidence, seconds, tick=tick_of(stamps), start=start)


def _from_timing(series: Sightings, timing: Timing, values: Sequence[float]) -> Iterator[Intervals]:
    measure, digit = timing.measure, series.digits[timing]
    if _is_every_step_beside_average(series, timing):
        # The average adds nothing, and may reach back over earlier epochs.
        if measure is Measure.STEP:
            yield from_each(series, values, TimeSource.DURATION, timing.label)
    elif measure is Measure.NEARBY_CLOCK:
        yield _from_clock(values, TimeSource.NEARBY_CLOCK)
    elif measure is Measure.REMAINING:
        yield from from_remaining(series, values, digit)
    elif series.counts_epochs and measure in _PER_STEP and OF_STEPS.search(timing.label):
        # How many steps make an epoch is not known.
        each = [1 / value if value and measure is Measure.RATE else value for value in values]
        yield from_each(series, each, TimeSource.THROUGHPUT, timing.label)
    elif measure in (Measure.RATE, Measure.THROUGHPUT):
        each = [1 / value if value else math.nan for value in levelled(values, digit)]
        evidence = TimeSource.DURATION if measure is Measure.RATE else TimeSource.THROUGHPUT
        yield from_each(series, each, evidence, timing.label)
    elif measure in (Measure.STEP, Measure.AVERAGE) and not is_misnamed_sum(series, timing, values):
        is_named = measure is Measure.AVERAGE
        if is_running_average(series, values, is_named) or is_meters_average(series, timing):
            yield from_average(series, values, [digit] * len(values), TimeSource.AVERAGE)
        yield from_each(series, levelled(values, digit), TimeSource.DURATION, timing.label)
    elif measure is Measure.ELAPSED:
        yield from from_sum(series, values, digit, restarts=True)
    else:
        yield _borne_out(series, _meanings(series, timing, values))


def _meanings(series: Sightings, timing: Timing, values: Sequence[float]) -> Iterator[Intervals]:
    """A time may be a running total, one step's, or that of all since the line before. The likeliest first."""
    digit = series.digits[timing]
    is_total = is_sum(series, values, timing.label)
    if is_total:
        is_doubted = _OF_ONE.search(timing.label) and not NAMES_A_SUM.search(timing.label)
        doubt = f"has a time, {quoted(timing.label)}, that keeps rising. It was taken for a running total."
        sums = from_sum(series, values, digit, restarts=False)
        yield from (replace(each, doubt=doubt) if is_doubted else each for each in sums)
    own = levelled(values, digit)
    stride, evidence, is_of_one = typical(series.strides), TimeSource.DURATION, False
    if timing.measure in (Measure.DURATION, Measure.PART) and stride > 1:
        is_known = _is_of_one_step(series, own)
        is_of_one = typical(own) < LONGEST_LIKELY_STEP if is_known is None else is_known
        evidence = TimeSource.GUESSED_DURATION if is_known is None else evidence
    strides = [stride, *series.strides[1:]]
    shared = [value / steps if steps else math.nan for value, steps in zip(own, strides, strict=True)]
    bases = [(shared, "all the steps since the line before"), (own, "one step")]
    for each, basis in bases[::-1] if is_of_one else bases:
        yield from_each(series, each, evidence, basis)
    if not is_total:
        yield from from_sum(series, values, digit, restarts=False)


def _borne_out(series: Sightings, meanings: Iterator[Intervals]) -> Intervals:
    """The likeliest meaning that agrees with how long the file says that it all took, or could at least fit."""
    if not series.span:
        return next(meanings)
    every = list(meanings)
    possible = [each for each in every if not outlasts_file(series, each)]
    for each in possible:
        if _total(each) >= series.span / AGREES:
            return replace(each, evidence=min(each.evidence, TimeSource.DURATION), doubt="")
    return (possible or every)[0]


def _is_every_step_beside_average(series: Sightings, timing: Timing) -> bool:
    """Whether this is either half of "Time 0.67 (0.68)", in a log with a line for each step."""
    pair = [Timing(measure, timing.label) for measure in (Measure.STEP, Measure.AVERAGE)]
    if timing not in pair or series.counts_epochs or typical(series.strides) != 1:
        return False
    return all(half in series.digits and _is_usual(series.column(half)) for half in pair)


def _is_of_one_step(series: Sightings, values: Sequence[float]) -> bool | None:
    """Whether a duration is one step's, or that of all since the last line. None where nothing tells."""
    stride, usual = typical(series.strides), typical(values)
    between = usual / math.sqrt(stride)
    for timing in series.digits:
        if timing.measure is Measure.REMAINING:
            fall = fall_a_step(series, series.column(timing))
            if fall > 0:
                return fall > between
        elif timing.measure is Measure.RATE and (rate := typical(series.column(timing))) > 0:
            return 1 / rate > between
    # A line that follows fewer steps than usual shows whether the duration depends on them.
    rows = zip(values, series.strides, series.gaps, strict=True)
    short = [value for value, own, gap in rows if 0 < own < stride / 3 and gap < RowGap.NEW_PASS]
    return typical(short) > usual / 2 if len(short) > 1 else None
