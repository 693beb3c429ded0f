"""The driver for a finished file: with hindsight, every counter is timed whole, and then they are ranked."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from cloudpulse.model.run import Reading
from cloudpulse.model.text import count, duration, number, quoted
from cloudpulse.steps.choose import FEW_READINGS, MIN_TIME_SHARE, Contender, training_among
from cloudpulse.steps.counter import Counter, speed_of
from cloudpulse.steps.counters import CounterSet
from cloudpulse.steps.evidence import outlasts_file
from cloudpulse.steps.excuses import longest_plausible
from cloudpulse.steps.intervals import Intervals, TimeSource, typical
from cloudpulse.steps.labels import counted_in
from cloudpulse.steps.left import is_finished, steps_left
from cloudpulse.steps.mark import EPOCH, PERCENT, VALIDATED, WHOLE_PASS, Measure
from cloudpulse.steps.parts import doubt
from cloudpulse.steps.printed import rates_alone
from cloudpulse.steps.sightings import RowGap, Sightings
from cloudpulse.steps.timing import (
    at_speed_of,
    is_same_speed,
    rate_of,
    run_ends_of,
    runs_in,
    timeline_of,
)

# Where a file gives rates alone, its lines are taken to be this far apart.
NOMINAL_SECONDS = 10
# Other work is the job itself only where there is this much of it, and no training.
MIN_ASIDE_ROWS = 20
SHORTEST_STEP = 1e-6
# A count that loses its last digits has a stride that is at least this many times smaller.
OTHER_STRIDE = 100
_OF_THE_RUN = re.compile("total|elapsed|run|wall|limit")


@dataclass(frozen=True)
class Training:
    """Times count from zero at the first row, whose wall clock is `start` where the rows have one."""

    counter: Counter
    readings: list[Reading]
    unit: str
    # False where the steps are made up from rates or durations.
    has_counter: bool
    start: float | None
    # Each is to follow the file's name in a warning.
    doubts: list[str]
    steps_left: float | None = None
    is_finished: bool = False

    @property
    def longest_pause(self) -> float:
        """For how long a checkpoint or an evaluation can explain the silence after the last reading."""
        return longest_plausible(b.time - a.time for a, b in pairwise(self.readings) if b.after_break)


def training_in(counters: Iterable[Counter]) -> Training | None:
    counters = list(counters)
    likely = (each for each in counters if not each.is_aside or each.rows >= MIN_ASIDE_ROWS)
    timelines = {each: timeline for each in likely if (timeline := timeline_of(each.series))}
    candidates = [
        Contender(c, t.seconds, rate_of(t.readings), t.intervals.evidence) for c, t in timelines.items()
    ]
    if not candidates:
        return None
    chosen = training_among(candidates)
    counter, intervals = chosen.counter, timelines[chosen.counter].intervals
    counter.run_ends = run_ends_of(counter, timelines[counter].readings)
    readings, doubts = _usual_runs(timelines[counter].readings, counter.run_ends)
    speed = None if counter.is_counted else speed_of(counter.first)
    throughput = (speed[0].label if speed else intervals.label) if chosen.counts_samples else None
    doubts = [*_doubts(counter, intervals, throughput), *doubts, *_left_out(chosen, candidates)]
    has_counter = counter.is_counted and not throughput
    first = counter.first
    counts_epochs = (
        EPOCH in (first.name, first.unit) if counter.is_counted else first.label == EPOCH and not speed
    )
    unit = counted_in(throughput) if throughput else EPOCH if counts_epochs else "it"
    unit = PERCENT if first.name == PERCENT and has_counter else unit
    readings = counter.printed.onto(readings, is_last=True)
    readings = rates_alone(readings) if throughput else readings
    if intervals.start is None and not has_counter and unit != EPOCH:
        scale = NOMINAL_SECONDS * (len(readings) - 1) / (readings[-1].time - readings[0].time)
        readings = [each._replace(time=each.time * scale, step=each.step * scale) for each in readings]
        doubts.append(f"gives only rates, so its lines were taken to be {NOMINAL_SECONDS} s apart.")
    left = steps_left(counter, counters) if has_counter else None
    is_done = has_counter and is_finished(counter, counters)
    return Training(counter, readings, unit, has_counter, intervals.start, doubts, left, is_done)


def lone_count_in(counters: CounterSet) -> Training | None:
    """A job that has printed one count, with its time, has a rate and no more."""
    # One that another counter outlasts prepared for it.
    last = max((each.last_place for each in counters if each.is_counted and each.rows > 2), default=0)
    for counter in counters:
        if counter.rows == 1 and counter.last_place > last and (seconds := _lone_step_seconds(counter)):
            step, unit = counter.mark.value, EPOCH if counter.mark.name == EPOCH else "it"
            what = EPOCH if unit == EPOCH else "step"
            warning = f"has one timed line, taken to cover one {what}. A slowdown cannot show."
            return Training(
                counter, [Reading(0, step - 1), Reading(seconds, step)], unit, True, None, [warning]
            )
    return None


def _lone_step_seconds(counter: Counter) -> float | None:
    """None where the line may be a setting or a grand total."""
    mark = counter.mark
    if not counter.is_counted or counter.is_aside or mark.value < 1 or mark.label.endswith("s"):
        return None
    wanted = (Measure.DURATION, Measure.INTERVAL) if mark.name == EPOCH else (Measure.STEP, Measure.RATE)
    for (measure, label), value, _ in mark.timings:
        if measure in wanted and value >= SHORTEST_STEP and not _OF_THE_RUN.search(label):
            return 1 / value if measure is Measure.RATE else value
    return None


def _usual_runs(readings: list[Reading], run_ends: list[float]) -> tuple[list[Reading], list[str]]:
    """Of several runs in one file, those at the speed at which most steps were taken."""
    runs = runs_in(readings, run_ends) if run_ends else []
    if len(runs) < 2:
        return readings, []
    by_rate = sorted(runs, key=rate_of)
    done = list(accumulate(run[-1].step - run[0].step for run in by_rate))
    usual = rate_of(by_rate[bisect_left(done, done[-1] / 2)])
    warning = f"holds {count(len(runs), 'run')}, and their steps are counted on."
    if others := [number(rate_of(run)) for run in runs if not is_same_speed(run, usual)]:
        warning += (
            f" Left out for another speed: {count(len(others), 'run')}, at {', '.join(others[:5])} a second."
            " Split the file to compare them."
        )
    return at_speed_of(runs, usual), [warning]


def _left_out(chosen: Contender, candidates: list[Contender]) -> Iterator[str]:
    """The same counter from another writer, or in another phase, may as well be what the user asks about."""
    own = chosen.counter
    for each in candidates:
        other = each.counter
        if other is own or other.first.name != own.first.name or other.is_aside or other.first.is_bar:
            continue
        is_apart = other.last_place < own.first_place or other.first_place > own.last_place
        is_much = other.rows >= FEW_READINGS and each.seconds >= MIN_TIME_SHARE * chosen.seconds
        if is_much and (is_apart or own.is_shared or other.is_shared):
            yield (
                f"has another count of steps, at {number(each.rate)} a second, which was left out."
                " Split the file, or name the lines with --pattern."
            )


def _collapses(series: Sightings) -> bool:
    starts = [0, *(row for row, gap in enumerate(series.gaps) if row and gap >= RowGap.NEW_PASS), len(series)]
    strides = [typical(series.strides[a + 1 : b]) for a, b in pairwise(starts) if b - a > 1]
    return any(max(pair) > OTHER_STRIDE * min(pair) for pair in pairwise(strides))


def _doubts(counter: Counter, intervals: Intervals, throughput: str | None) -> Iterator[str]:
    if throughput:
        yield f"does not time its counter, so the rate is what it prints as {quoted(throughput)}."
    elif (counter.mark.name, counter.mark.label) == (WHOLE_PASS, VALIDATED):
        yield "times whole epochs, validation included, so the steps alone are faster."
    elif counter.is_aside:
        yield "shows no training steps, so the rate is that of other work, such as an evaluation."
    elif counter.series.span and outlasts_file(counter.series, intervals):
        yield f"has times that add up to more than the {duration(counter.series.span)} that it covers."
    elif not counter.first.is_bar and _collapses(counter.series):
        yield "has a count that falls and then rises in quite other strides, so it may be misread. Try --pattern."
    elif intervals.parts:
        yield doubt([*map(quoted, intervals.parts)], has_whole=intervals.evidence is not TimeSource.PARTS)
    elif intervals.doubt:
        yield intervals.doubt
    elif intervals.evidence is TimeSource.GUESSED_DURATION:
        yield f"does not say what its times cover. Each was taken to cover {intervals.label}."
    elif intervals.evidence is TimeSource.REMAINING:
        yield "gives no times but estimates of the time left, so the rate is rough."
