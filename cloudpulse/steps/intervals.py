"""How long the steps between a counter's rows took, by each kind of evidence that the rows hold."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from itertools import pairwise, repeat

from cloudpulse.model.median import median
from cloudpulse.model.text import quoted
from cloudpulse.model.units import DAY, HOUR
from cloudpulse.steps.dates import Turns
from cloudpulse.steps.labels import is_wait
from cloudpulse.steps.mark import EPOCH, Measure, Timing
from cloudpulse.steps.parts import is_left_out, is_longer_step
from cloudpulse.steps.sightings import RowGap, Sightings

# A timing that fewer of the rows have is about something else.
MIN_SHARE = 0.6
# A sum of times rises on nearly every row, and grows; a step's time does neither for long.
MIN_RISING = 0.85
MIN_GROWTH = 1.4
SURE_GROWTH = 5
# No step's time rises this often with no fall, each time by about its first value, whatever it is called.
SURE_RISES = 50
# A time above this that rises on nearly every row is a time of day or a resumed run's total, and no step's.
CLOCK_LIKE_SECONDS = 3600
# A few rows show as much, if it rises by less than this share of itself on each.
CLOCK_CREEP = 0.01
# A clock must tick this often in a pass to time it within a tenth.
MIN_TICKS = 10
# A bare "time" shorter than this is likelier one step's than that of all the steps since the last line.
LONGEST_LIKELY_STEP = 3.0
# A running average moves this many times less late in a pass than early on.
AVERAGE_SETTLES = 4
# An average this many times the printed steps holds waits that fell between them.
UNSEEN_WAITS = 2
# One timing is another's rise if they agree this closely over the first rows.
SAME_TIME, COMPARED_ROWS = 0.05, 20
# A reading agrees with the file's own clock or total if it is within this factor: that holds other work too.
AGREES = 1.5
# A time of up to this many of its last digit changes by a quarter or more when only its rounding does.
FEW_DIGITS = 4
_PER_STEP = (Measure.STEP, Measure.AVERAGE, Measure.RATE)
_SPANS = (Measure.STEP, Measure.DURATION, Measure.INTERVAL)
_OF_STEPS = re.compile(r"(?<![a-z])(?:it|step|batch|up)")
_SUM = re.compile("elapsed|wall|total")
_OF_ONE = re.compile("took|takes|duration")


class TimeSource(IntEnum):
    """The best comes first."""

    CLOCK = 0
    ELAPSED = 1
    AVERAGE = 2
    DURATION = 3
    NEARBY_CLOCK = 4
    GUESSED_DURATION = 5
    REMAINING = 6
    THROUGHPUT = 7
    PARTS = 8


@dataclass(frozen=True)
class Intervals:
    evidence: TimeSource
    # For each row, the seconds since the one before. NaN where not known.
    seconds: Sequence[float]
    # The clock's tick, or each row's own doubt, in seconds.
    tick: float = 0.0
    doubts: Sequence[float] | None = None
    label: str = ""
    # The wall clock at the first row.
    start: float | None = None
    # The parts of a step that were added up, or added to its time.
    parts: tuple[str, ...] = ()
    # What the user should know of this reading, to follow the file's name in a warning.
    doubt: str = ""
    # The seconds that the first row's own pass took.
    first_pass: float = math.nan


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


def typical(values: Iterable[float]) -> float:
    known = [value for value in values if math.isfinite(value)]
    return median(known) if known else math.nan


def tick_of(stamps: Sequence[float]) -> float:
    """From a day down to a second, or 0 for a finer clock."""
    tick = next((size for size in (60.0, 1.0) if not any(stamp % size > 0 for stamp in stamps)), 0.0)
    # Hours and days begin at the zone's offset. Stamps that are evenly spaced may as well be exact.
    spans = {b - a for a, b in pairwise(filter(math.isfinite, stamps))} if tick > 1 else set()
    return next((size for size in (DAY, HOUR) if len(spans) > 1 and not any(s % size for s in spans)), tick)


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
        if is_left_out(part.label, seconds, values, has_each_step)
        and not _is_sum(series, seconds, part.label)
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


def _levelled(values: Sequence[float], digit: float) -> Sequence[float]:
    """From 1 s to 2 s may be from 1.49 to 1.51, so a stretch within one digit gets its mean throughout."""
    if not typical(values) <= FEW_DIGITS * digit:
        return values
    stretches: list[list[float]] = []
    low = high = math.nan
    for value in values:
        low, high = min(low, value), max(high, value)
        if not (high - low < 1.5 * digit and 0 <= value <= (FEW_DIGITS + 1) * digit):
            stretches.append([])
            low = high = value
        stretches[-1].append(value)
    return [mean for stretch in stretches for mean in repeat(sum(stretch) / len(stretch), len(stretch))]


def _from_timing(series: Sightings, timing: Timing, values: Sequence[float]) -> Iterator[Intervals]:
    measure, digit = timing.measure, series.digits[timing]
    if _is_every_step_beside_average(series, timing):
        # The average adds nothing, and may reach back over earlier epochs.
        if measure is Measure.STEP:
            yield _from_each(series, values, TimeSource.DURATION, timing.label)
    elif measure is Measure.NEARBY_CLOCK:
        yield _from_clock(values, TimeSource.NEARBY_CLOCK)
    elif measure is Measure.REMAINING:
        yield from _from_remaining(series, values, digit)
    elif series.counts_epochs and measure in _PER_STEP and _OF_STEPS.search(timing.label):
        # How many steps make an epoch is not known.
        each = [1 / value if value and measure is Measure.RATE else value for value in values]
        yield _from_each(series, each, TimeSource.THROUGHPUT, timing.label)
    elif measure in (Measure.RATE, Measure.THROUGHPUT):
        each = [1 / value if value else math.nan for value in _levelled(values, digit)]
        evidence = TimeSource.DURATION if measure is Measure.RATE else TimeSource.THROUGHPUT
        yield _from_each(series, each, evidence, timing.label)
    elif measure in (Measure.STEP, Measure.AVERAGE) and not _is_misnamed_sum(series, timing, values):
        is_named = measure is Measure.AVERAGE
        if _is_running_average(series, values, is_named) or _is_meters_average(series, timing):
            yield _from_average(series, values, [digit] * len(values), TimeSource.AVERAGE)
        yield _from_each(series, _levelled(values, digit), TimeSource.DURATION, timing.label)
    elif measure is Measure.ELAPSED:
        yield from _from_sum(series, values, digit, restarts=True)
    else:
        yield _borne_out(series, _meanings(series, timing, values))


def _meanings(series: Sightings, timing: Timing, values: Sequence[float]) -> Iterator[Intervals]:
    """A time may be a running total, one step's, or that of all since the line before. The likeliest first."""
    digit = series.digits[timing]
    is_sum = _is_sum(series, values, timing.label)
    if is_sum:
        is_doubted = _OF_ONE.search(timing.label) and not _SUM.search(timing.label)
        doubt = f"has a time, {quoted(timing.label)}, that keeps rising. It was taken for a running total."
        sums = _from_sum(series, values, digit, restarts=False)
        yield from (replace(each, doubt=doubt) if is_doubted else each for each in sums)
    own = _levelled(values, digit)
    stride, evidence, is_of_one = typical(series.strides), TimeSource.DURATION, False
    if timing.measure in (Measure.DURATION, Measure.PART) and stride > 1:
        is_known = _is_of_one_step(series, own)
        is_of_one = typical(own) < LONGEST_LIKELY_STEP if is_known is None else is_known
        evidence = TimeSource.GUESSED_DURATION if is_known is None else evidence
    strides = [stride, *series.strides[1:]]
    shared = [value / steps if steps else math.nan for value, steps in zip(own, strides, strict=True)]
    bases = [(shared, "all the steps since the line before"), (own, "one step")]
    for each, basis in bases[::-1] if is_of_one else bases:
        yield _from_each(series, each, evidence, basis)
    if not is_sum:
        yield from _from_sum(series, values, digit, restarts=False)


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


def _is_meters_average(series: Sightings, timing: Timing) -> bool:
    """Whether the bracket of "Time 0.67 (0.68)" tells more than the few steps that were printed."""
    own = Timing(Measure.STEP, timing.label)
    if timing.measure is not Measure.AVERAGE or own not in series.digits:
        return False
    averages, steps = series.column(timing), series.column(own)
    sums = [average * done for average, done in zip(averages, _done(series), strict=True)]
    if any(rise < 0 for rise in _rises(series, sums)):
        return False
    # Of one pass, it cannot reach back over earlier ones if it opens with its first step's own time.
    opens_with_count = averages[0] == steps[0] and not any(gap >= RowGap.NEW_PASS for gap in series.gaps[1:])
    return opens_with_count or typical(averages) > UNSEEN_WAITS * typical(steps)


def _gains(series: Sightings) -> list[float]:
    return [math.nan, *(later - earlier for earlier, later in pairwise(series.steps))]


def _from_each(series: Sightings, each: Sequence[float], evidence: TimeSource, label: str) -> Intervals:
    seconds = [value * gain for value, gain in zip(each, _gains(series), strict=True)]
    return Intervals(evidence, seconds, label=label, first_pass=each[0] if series.counts_epochs else math.nan)


def _rises(series: Sightings, values: Sequence[float]) -> list[float]:
    """From each row to the next of the same pass."""
    pairs = zip(pairwise(values), series.gaps[1:], strict=True)
    return [math.nan, *(math.nan if gap >= RowGap.NEW_PASS else b - a for (a, b), gap in pairs)]


def _is_sum(series: Sightings, values: Sequence[float], label: str) -> bool:
    # A line may give both a sum and its rise, and a time that keeps growing would pass for the sum.
    for other in map(series.column, series.digits):
        if _is_rise_of(values, other):
            return False
        if _is_rise_of(other, values):
            return True
    rises = [rise for rise in _rises(series, values) if math.isfinite(rise)]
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
    first, done = next(pair for pair in zip(values, _done(series), strict=True) if math.isfinite(pair[0]))
    highest = max(filter(math.isfinite, values))
    if highest >= SURE_GROWTH * first or (up >= MIN_TICKS and _SUM.search(label)):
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
    is_named = EPOCH in label if series.counts_epochs else _OF_STEPS.search(label)
    return bool(is_named or "per" in label.split()) and not _SUM.search(label)


def _epoch_by_time_left(series: Sightings) -> float:
    total = series.total if series.counts_epochs and series.total else 0
    estimates = (series.column(timing) for timing in series.digits if timing.measure is Measure.REMAINING)
    rows = zip(next(estimates, ()), series.counts, strict=False)
    return typical(seconds / (total - count) for seconds, count in rows if count < total)


def _is_rise_of(parts: Sequence[float], total: Sequence[float]) -> bool:
    rows = list(zip(parts[1:], pairwise(total[:COMPARED_ROWS]), strict=False))
    alike = sum(part > 0 and math.isclose(part, b - a, rel_tol=SAME_TIME) for part, (a, b) in rows)
    return len(rows) > 2 and alike >= MIN_RISING * len(rows)


def _is_misnamed_sum(series: Sightings, timing: Timing, values: Sequence[float]) -> bool:
    """Milliseconds suggest one step's time, where the label does not say."""
    return _only_adds_up(values) or (
        not _OF_STEPS.search(timing.label) and _is_sum(series, values, timing.label)
    )


def _only_adds_up(values: Sequence[float]) -> bool:
    has_grown = len(values) > SURE_RISES and values[-1] > values[0] * len(values) / 2
    return has_grown and all(a < b for a, b in pairwise(values))


def _from_sum(
    series: Sightings, values: Sequence[float], digit: float, restarts: bool
) -> Iterator[Intervals]:
    seconds = [math.nan]
    starts = [index for index, gap in enumerate(series.gaps) if gap >= RowGap.NEW_PASS]
    if restarts and len(starts) >= len(series) - 1:
        values = _levelled(values, digit)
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
        yield _from_each(series, _last_of_each_pass(series, rates[0]), TimeSource.ELAPSED, "")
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


def _is_of_one_step(series: Sightings, values: Sequence[float]) -> bool | None:
    """Whether a duration is one step's, or that of all since the last line. None where nothing tells."""
    stride, usual = typical(series.strides), typical(values)
    between = usual / math.sqrt(stride)
    for timing in series.digits:
        if timing.measure is Measure.REMAINING:
            fall = _fall_a_step(series, series.column(timing))
            if fall > 0:
                return fall > between
        elif timing.measure is Measure.RATE and (rate := typical(series.column(timing))) > 0:
            return 1 / rate > between
    # A line that follows fewer steps than usual shows whether the duration depends on them.
    rows = zip(values, series.strides, series.gaps, strict=True)
    short = [value for value, own, gap in rows if 0 < own < stride / 3 and gap < RowGap.NEW_PASS]
    return typical(short) > usual / 2 if len(short) > 1 else None


def _fall_a_step(series: Sightings, remaining: Sequence[float]) -> float:
    """Measured over several rows, since the estimate is in whole seconds and wavers."""
    reach = max(min(len(series) // 4, MIN_TICKS), 1)
    rows = list(zip(remaining, series.counts, strict=True))
    return typical(
        (a - b) / (end - start)
        for (a, start), (b, end) in zip(rows, rows[reach:], strict=False)
        if end > start
    )


def _done(series: Sightings) -> list[float]:
    """The steps in each row's average. Many loops print their first step as 0."""
    first = 1 if 0 in series.counts else 0
    return [count + first for count in series.counts]


def _is_running_average(series: Sightings, values: Sequence[float], is_named: bool, digit: float = 0) -> bool:
    done = _done(series)
    sums = _rises(series, [value * count for value, count in zip(values, done, strict=True)])
    known = [rise for rise in sums if math.isfinite(rise)]
    longest = max(done)
    if len(known) < 2 or sum(rise < -digit * longest for rise in known) > len(known) / 50:
        return False
    if min(done) > longest / 2:
        return False  # A resumed job's average began with the resume, not with the count.
    # A slow first step fades from an average, and is gone at once from the times of single steps.
    if len(known) >= MIN_TICKS and min(known) > 0 and values[0] > SURE_GROWTH * values[-1]:
        return True
    moves = [(count, abs(rise)) for count, rise in zip(done, _rises(series, values), strict=True)]
    early = typical(move for count, move in moves if count <= longest / 5)
    late = typical(move for count, move in moves if count > longest / 2)
    if is_named:
        # Rounding may hide how it settles. It still cannot jump, as the time of the latest steps does.
        is_smooth = all(
            not move > 2 * digit + values[0] / MIN_TICKS for count, move in moves if count > longest / 5
        )
        return early > 1.5 * late or (late <= digit and digit > 0 and is_smooth)
    return len(known) > 2 * MIN_TICKS and early > AVERAGE_SETTLES * late > 0


def _from_average(
    series: Sightings, values: Sequence[float], digits: Sequence[float], evidence: TimeSource
) -> Intervals:
    done = _done(series)
    sums = [value * count for value, count in zip(values, done, strict=True)]
    doubts = [digit * count for digit, count in zip(digits, done, strict=True)]
    return Intervals(evidence, _rises(series, sums), doubts=doubts)


def _from_remaining(series: Sightings, values: Sequence[float], digit: float) -> Iterator[Intervals]:
    """An estimate of the time left is the average step so far, times the steps left."""
    total = series.total or 0
    left = [total - count if count < total else math.nan for count in series.counts]
    # An estimate of a few seconds is rounded too far to tell a speed.
    averages = [
        v / steps if v >= MIN_TICKS * digit else math.nan for v, steps in zip(values, left, strict=True)
    ]
    fall = _fall_a_step(series, values)
    if fall > 0 and (not total or typical(averages) > 2 * fall):
        # The estimate is for more steps than the total shown, so only its usual fall tells a speed.
        yield _from_each(series, [fall] * len(series), TimeSource.REMAINING, "")
        return
    if _is_running_average(series, averages, is_named=True, digit=digit / typical(left)):
        yield _from_average(series, averages, [digit / steps for steps in left], TimeSource.REMAINING)
    yield _from_each(series, averages, TimeSource.REMAINING, "")
