"""A counter's rows to readings, by the best evidence that times enough of them.

A coarse clock shows lines 1.4 s apart with gaps of 1, 2, 1, 1, 2 s, as if the job flapped. Each true time lies
within its tick, so the times are read off a string pulled taut through those windows: it bends only where the
clock proves a change of pace, and there it is right to within a tick.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice, pairwise

from cloudpulse.model.run import Reading
from cloudpulse.steps.counter import Counter
from cloudpulse.steps.counters import are_like_totals
from cloudpulse.steps.evidence import intervals_of, outlasts_file
from cloudpulse.steps.excuses import Excuse, longest_plausible, taking_over
from cloudpulse.steps.intervals import Intervals, TimeSource, typical
from cloudpulse.steps.mark import AXIS
from cloudpulse.steps.sightings import RowGap, Sightings

# A span this many times the doubt at its ends has a rate that is right within a tenth.
SPAN_PER_DOUBT = 5
# Where the string's ends lie within their ticks is a guess, which tilts an end piece shorter than this.
LOOSE_END_TICKS = 5
# A run in the same file whose speed differs by more than this factor is another job, not a slowdown.
SAME_JOB = 1.25
# So many readings tell the speed at which a run began or ended.
EDGE_READINGS = 10
# Pauses in more of the intervals than this are part of the steps: nothing else is left to measure.
MAX_BREAK_SHARE = 0.75
# Other work that adds less than this to an interval did not interrupt it.
NOTICEABLE_PAUSE = 1.15
# Evidence that times a smaller share of the steps gives way to the next best.
MIN_TIMED_SHARE = 0.3
# Lines that were stamped as a buffer was flushed are this many times closer than the average.
BUFFERED = 50

_Knot = tuple[int, float]


@dataclass(frozen=True)
class TimedRows:
    """Times count from zero at the first row."""

    readings: list[Reading]
    intervals: Intervals
    # Of the stretches that tell a speed.
    seconds: float
    steps: float


def timeline_of(series: Sightings) -> TimedRows | None:
    if len(series) < 2:
        return None
    fallback = None
    for intervals in intervals_of(series):
        for keep_breaks in (True, False):
            timeline = _timeline(series, intervals, keep_breaks)
            if not timeline.steps:
                continue
            is_enough = timeline.steps >= MIN_TIMED_SHARE * _steps_seen(series)
            if is_enough and not (_is_buffered(intervals) or outlasts_file(series, intervals)):
                return timeline
            fallback = fallback or timeline
    return fallback


def runs_in(readings: list[Reading], run_ends: list[float]) -> list[list[Reading]]:
    """Those of a file's runs that are long enough to have a speed."""
    runs = [list(run) for _, run in groupby(readings, lambda reading: bisect_left(run_ends, reading.step))]
    return [run for run in runs if rate_of(run) > 0]


def run_ends_of(counter: Counter, readings: list[Reading]) -> list[float]:
    """A bare count that begins again may be an epoch's. But epochs are alike in length, and keep their speed."""
    first, series = counter.first, counter.series
    has_epochs = counter.has_epochs or first.epoch is not None
    if counter.run_ends or has_epochs or first.is_bar or first.total or first.name == AXIS:
        return counter.run_ends
    ends = [step for step, gap in zip(series.steps, series.gaps[1:], strict=False) if gap >= RowGap.NEW_PASS]
    lengths = [b - a for a, b in pairwise([0.0, *ends])]
    if not ends or (len(ends) > 1 and are_like_totals(min(lengths), max(lengths))):
        return []
    runs = pairwise(runs_in(readings, ends))
    jumps = any(not is_same_speed(b[:EDGE_READINGS], rate_of(a[-EDGE_READINGS:])) for a, b in runs)
    return ends if jumps else []


def is_same_speed(run: list[Reading], rate: float) -> bool:
    return 1 / SAME_JOB <= rate_of(run) / rate <= SAME_JOB


def at_speed_of(runs: list[list[Reading]], rate: float) -> list[Reading]:
    kept = (run for run in runs if is_same_speed(run, rate))
    return [each._replace(after_break=each.after_break or each is run[0]) for run in kept for each in run]


def rate_of(run: list[Reading]) -> float:
    return typical((b.step - a.step) / (b.time - a.time) for a, b in pairwise(run) if not b.after_break)


def _with_first_pass(readings: list[Reading], series: Sightings, seconds: float) -> list[Reading]:
    """A job that slows after an epoch or two has no other healthy time. A slower first one is warm-up."""
    steps = 1.0 if series.counts_epochs else series.counts[0]
    if not (series.is_whole and seconds > 0 and steps / seconds > rate_of(readings)):
        return readings
    first, *later = (reading._replace(time=reading.time + seconds) for reading in readings)
    return [Reading(first.time - seconds, first.step - steps), first._replace(after_break=False), *later]


def _steps_seen(series: Sightings) -> float:
    """Steps within passes. An epoch may be far longer than the part of it that was printed."""
    pairs = zip(pairwise(series.steps), series.gaps[1:], strict=True)
    return sum(b - a for (a, b), gap in pairs if gap < RowGap.NEW_PASS)


def _is_buffered(intervals: Intervals) -> bool:
    if intervals.evidence is not TimeSource.CLOCK or intervals.tick:
        return False
    known = sorted(filter(math.isfinite, intervals.seconds))
    # The longest hundredth is left out, so that a few stalls do not pass for buffering.
    usual = known[: len(known) - len(known) // 100 - 1]
    return sum(usual) > BUFFERED * typical(known) * len(usual)


def _timeline(series: Sightings, intervals: Intervals, keep_breaks: bool) -> TimedRows:
    gains = [0.0, *(b - a for a, b in pairwise(series.steps))]
    usual = _usual_step(intervals, gains)
    breaks = _breaks(series, intervals, [usual * gain for gain in gains], keep_breaks)
    for row in _unexcused(series.gaps, intervals, gains, breaks):
        breaks[row] = False
    clock = 0.0
    rows: list[Reading] = []
    for seconds, gain, steps, is_break in zip(intervals.seconds, gains, series.steps, breaks, strict=True):
        if math.isfinite(seconds):
            clock += seconds
        elif rows and intervals.start is None and usual > 0:
            clock += usual * max(gain, 1)
        # Rows that share a tick are pooled, and those on the two sides of a break must not be.
        if is_break and rows and intervals.start is None and clock <= rows[-1].time:
            clock = rows[-1].time + max(intervals.tick, 1e-3)
        rows.append(Reading(clock, steps, is_break))
    is_coarse = intervals.tick and not min(filter(math.isfinite, intervals.seconds), default=0) > (
        2 * SPAN_PER_DOUBT * intervals.tick
    )
    readings = _unrounded(rows, intervals.tick) if is_coarse else _pooled(rows, intervals)
    readings = _with_first_pass(readings, series, intervals.first_pass)
    spans = [(b.time - a.time, b.step - a.step) for a, b in pairwise(readings) if not b.after_break]
    return TimedRows(readings, intervals, sum(s for s, _ in spans), sum(steps for _, steps in spans))


def _usual_step(intervals: Intervals, gains: list[float]) -> float:
    """Seconds a step, over several rows at a time where the clock is too coarse for one."""
    each = []
    seconds = steps = 0.0
    for interval, gain in zip(intervals.seconds, gains, strict=True):
        if gain and math.isfinite(interval):
            seconds, steps = seconds + interval, steps + gain
            if seconds > 2 * intervals.tick:
                each.append(seconds / steps)
                seconds = steps = 0.0
    return typical(each)


def _breaks(series: Sightings, intervals: Intervals, expected: list[float], keep_breaks: bool) -> list[bool]:
    gaps = series.gaps
    limit = MAX_BREAK_SHARE * (len(series) - 1) if keep_breaks else 0
    passes_break = sum(gap >= RowGap.NEW_PASS for gap in gaps[1:]) <= limit
    work_breaks = sum(gap > 0 for gap in gaps[1:]) <= limit
    return [
        math.isnan(seconds)
        or gap >= RowGap.NEW_RUN
        or (passes_break and gap >= RowGap.NEW_PASS)
        or (work_breaks and gap > 0 and seconds > NOTICEABLE_PAUSE * usual + intervals.tick / 2)
        # Lightning 1 counts validation batches on the training's bar.
        or (work_breaks and 0 < gap < RowGap.NEW_PASS and 0 < before < RowGap.NEW_PASS)
        for seconds, usual, gap, before in zip(intervals.seconds, expected, gaps, [0, *gaps], strict=False)
    ]


def _unexcused(
    gaps: Sequence[int], intervals: Intervals, gains: list[float], breaks: list[bool]
) -> list[int]:
    """The rows after other work that hung, or that came to take most of the time."""
    if not any(breaks):
        return []
    step = _usual_step(intervals, [0 if gap else gain for gap, gain in zip(gaps, gains, strict=True)])
    pauses = [
        Excuse(row, step * done, lost)
        for row, done in enumerate(accumulate(gains))
        if breaks[row]
        and gaps[row] < RowGap.NEW_PASS
        and (lost := intervals.seconds[row] - step * gains[row]) > 0
    ]
    longest = longest_plausible(pause.seconds for pause in pauses)
    hangs = [row for row, _, lost in pauses if lost > longest and not gaps[row] & RowGap.PROVEN]
    return hangs + taking_over(pauses)


def _pooled(rows: list[Reading], intervals: Intervals) -> list[Reading]:
    """Leave rows out until each span is long beside the doubt at its ends."""
    doubts = intervals.doubts or [0.0] * len(rows)
    kept = [rows[0]]
    start_doubt = doubts[0]
    is_broken = False
    for row, doubt in zip(rows[1:], doubts[1:], strict=True):
        is_broken |= row.after_break
        span = row.time - kept[-1].time
        if (
            span > 0
            and row.step > kept[-1].step
            and (is_broken or span >= SPAN_PER_DOUBT * (start_doubt + doubt))
        ):
            kept.append(row if row.after_break == is_broken else row._replace(after_break=is_broken))
            start_doubt, is_broken = doubt, False
    return kept


def _unrounded(readings: Sequence[Reading], tick: float) -> list[Reading]:
    """Each at a time within its tick. Of many in one tick, the clock has nothing to tell but for one."""
    stretches: list[list[Reading]] = []
    for reading in readings:
        if reading.after_break or not stretches:
            stretches.append([reading])
        elif reading.step > stretches[-1][-1].step:
            stretches[-1].append(reading)
    fine: list[Reading] = []
    for stretch in stretches:
        times, steps, *_ = zip(*stretch, strict=True)
        opens = stretch[0].after_break
        moments = [*finer_times(times, steps, tick), math.inf]
        for (time, following), step in zip(pairwise(moments), steps, strict=True):
            since = time - fine[-1].time if fine else math.inf
            if since > 0 and (opens or max(since, following - time) > tick / 2):
                fine.append(Reading(time, step, opens))
                opens = False
    return fine


def finer_times(times: Sequence[float], steps: Sequence[float], tick: float) -> list[float]:
    """`steps` must rise, and `times` must not fall."""
    if len(times) < 2:
        return [time + tick / 2 for time in times]
    knots = _taut_string(times, steps, tick)
    pieces = [(a, b, _slope(steps, a, b)) for a, b in pairwise(knots)]
    firm = [piece for piece in pieces if piece[1][1] - piece[0][1] >= LOOSE_END_TICKS * tick]
    if firm:
        pieces = pieces[pieces.index(firm[0]) : pieces.index(firm[-1]) + 1]
    fine: list[float] = []
    for (row, time), (last, _), slope in pieces:
        rows = range(len(fine), len(times) if last == pieces[-1][1][0] else last)
        fine += (
            min(max(time + slope * (steps[at] - steps[row]), times[at]), times[at] + tick) for at in rows
        )
    return fine


def _taut_string(times: Sequence[float], steps: Sequence[float], tick: float) -> list[_Knot]:
    """The funnel algorithm: from the last knot, one chain follows the windows' tops and one their bottoms."""
    knots = [(0, times[0] + tick * (1 - _filled(times)))]
    tops: deque[_Knot] = deque()
    bottoms: deque[_Knot] = deque()

    def reach(point: _Knot, own: deque[_Knot], other: deque[_Knot], side: int) -> None:
        def is_past(start: _Knot, corner: _Knot) -> bool:
            return side * _slope(steps, start, point) < side * _slope(steps, start, corner)

        while own and is_past(own[-2] if len(own) > 1 else knots[-1], own[-1]):
            own.pop()
        while not own and other and other[0][0] < point[0] and is_past(knots[-1], other[0]):
            knots.append(other.popleft())
        own.append(point)

    last = len(times) - 1
    for row in range(1, last):
        reach((row, times[row] + tick), tops, bottoms, 1)
        reach((row, times[row]), bottoms, tops, -1)
    reach((last, times[last] + tick * _filled(reversed(times))), tops, bottoms, 1)
    return [*knots, *tops]


def _filled(times: Iterable[float]) -> float:
    """The share of the outer tick that its counts span, if they came as often as those of the next."""
    sizes = [len(list(alike)) for _, alike in islice(groupby(times), 2)]
    return (sizes[0] - 0.5) / max(sizes)


def _slope(steps: Sequence[float], start: _Knot, end: _Knot) -> float:
    return (end[1] - start[1]) / (steps[end[0]] - steps[start[0]])
