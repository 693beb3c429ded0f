"""Hands a table's columns to the counters, which rank and time them as they do a log's lines."""

from __future__ import annotations

import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudpulse.importers.arrays import rises_and_falls
from cloudpulse.importers.progress import progress_of
from cloudpulse.importers.tables.columns import SAMPLE_CELLS, Numbers
from cloudpulse.model.run import Flags, Floats, Progress, Rows
from cloudpulse.recording.steps import saw_first_steps
from cloudpulse.steps.counters import CounterSet, are_like_totals
from cloudpulse.steps.finished import Training, training_in
from cloudpulse.steps.mark import EPOCH, Mark, Measure, Timing
from cloudpulse.steps.sums import MIN_RISING
from cloudpulse.steps.tables.roles import EPOCHS, STEPS, last_digit

# A sampler that keeps to the clock misses its beat by less than this share of it, in all but this share of rows.
OFF_BEAT = 0.1
# With fewer steps between two samples, one more or less changes their rate by over a tenth.
FEW_STEPS = 10
# A job that writes a row for every so many steps has fewer uneven gains than this.
UNEVEN_SHARE = 0.02
# Counters take some 5 microseconds a row. Of a longer table they get this many, and its most sudden changes.
MOST_ROWS, SUDDEN_ROWS = 50_000, 1000
# Enough to tell a running total from a duration.
TRIED_ROWS = 2000
_COVERING = (Measure.AVERAGE, Measure.REMAINING)
BATCH_SIZE = re.compile("(?i)batch.?size|^bs[z]?$|world.?size")
_SPANS = (Measure.DURATION, Measure.INTERVAL)


@dataclass(frozen=True)
class StepColumns:
    """Each has a value for each row, oldest first."""

    steps: Floats | None
    epochs: Floats | None
    clock: Floats | None
    timings: Mapping[Timing, Numbers]
    # A checkpoint or an evaluation came after the row.
    paused: Flags
    # What a run is started with, such as its batch size.
    settings: list[Floats]


@dataclass(frozen=True)
class TimedTable:
    progress: Progress
    # Of each row. NaN before and after those that could be timed.
    times: Floats
    doubts: list[str]
    # The rows' times are read from a clock or a running total, and not added up.
    is_clocked: bool


def timed(columns: StepColumns) -> TimedTable | None:
    if not len(columns.paused):
        return None
    clock, digit = columns.clock, None
    doubts: list[str] = []
    if clock is None and (found := _running_total(columns)):
        total, doubts = found
        clock, digit = total.in_base_unit, _digit(total)
    if (training := _training(replace(columns, clock=clock), digit)) is None:
        return None
    progress, doubts = progress_of(training), doubts or training.doubts
    if clock is None:
        return TimedTable(progress, _row_times(training, progress, len(columns.paused)), doubts, False)
    # Rows before the first count and after the last show the job alive, unless it was at other work.
    first, last = (int(training.counter.series.places[end]) for end in (0, -1))
    if clock[0] < clock[first] and saw_first_steps(progress):
        progress = replace(progress, job_started=float(clock[0]))
    counts = columns.epochs if columns.steps is None else columns.steps
    # Lower counts after the last are another writer's.
    is_silent = counts is not None and not (counts[last:] < counts[last]).any()
    told = clock[last:][columns.paused[last:]]
    is_paused = len(told) and not np.nanmax(clock) - told.max() > training.longest_pause
    if is_silent and not (is_paused or training.counter.run_ends):
        progress = replace(progress, watched_until=float(max(np.nanmax(clock), progress.times[-1])))
    return TimedTable(progress, clock, doubts, True)


def _running_total(columns: StepColumns) -> tuple[Numbers, list[str]] | None:
    """It never falls, and rises by as much as the first steps are found to take. So it is a clock."""
    totals = [
        each
        for timing, each in columns.timings.items()
        if timing.measure in _SPANS and _rises(each.values) == 1
    ]
    if not totals or (training := _training(columns, most_rows=TRIED_ROWS)) is None:
        return None
    first, last = (int(training.counter.series.places[end]) for end in (0, -1))
    seconds = training.readings[-1].time - training.readings[0].time
    fitting = (each for each in totals if are_like_totals(np.ptp(each.in_base_unit[[first, last]]), seconds))
    return next(((each, training.doubts) for each in fitting), None)


def _training(
    columns: StepColumns, digit: float | None = None, most_rows: int | None = None
) -> Training | None:
    """`digit` is the last of the clock, where that is a running total."""
    steps, epochs, timings = columns.steps, columns.epochs, columns.timings
    counters = CounterSet(
        has_runs=steps is not None and epochs is None and _has_runs(steps, columns.settings)
    )
    of_epochs = {
        t: each for t, each in timings.items() if steps is None or (epochs is not None and EPOCH in t.label)
    }
    if steps is not None:
        of_steps = {timing: each for timing, each in timings.items() if timing not in of_epochs}
        _hand_over(counters, STEPS, steps, replace(columns, timings=of_steps), digit, most_rows)
    if epochs is not None and (steps is None or columns.clock is None):
        _hand_over(
            counters, EPOCHS, epochs, replace(columns, timings=of_epochs, epochs=None), digit, most_rows
        )
    return training_in(counters)


def _hand_over(
    counters: CounterSet,
    kind: Mark,
    counts: Floats,
    columns: StepColumns,
    digit: float | None,
    most_rows: int | None,
) -> None:
    clock, timings = columns.clock, columns.timings if columns.clock is None else {}
    evidence = [each.values for each in timings.values()] if clock is None else [clock]
    # A logger may write several rows for a step, and the time on one of them.
    rows = np.flatnonzero(~np.isnan(evidence).all(axis=0) & ~np.isnan(counts))
    early = None if clock is None else _sampled_within(clock[rows], counts[rows])
    epochs = np.zeros(len(counts)) if columns.epochs is None else np.floor(_carried_on(columns.epochs))
    gains = np.diff(counts[rows], prepend=np.nan)
    is_new = (gains != 0) | (np.diff(epochs[rows], prepend=0) > 0)
    rows, gains = rows[is_new][:most_rows], gains[is_new][:most_rows]
    kept = _telling(
        gains, [np.diff(clock[rows], prepend=np.nan)] if clock is not None else [v[rows] for v in evidence]
    )
    counters.see_column(
        kind,
        rows[kept].tolist(),
        counts[rows[kept]].tolist(),
        None if clock is None else (clock[rows[kept]] - (early or 0.0)).tolist(),
        {
            t: (_pooled(t, each.in_base_unit[rows], kept).tolist(), _digit(each))
            for t, each in timings.items()
        },
        None if columns.epochs is None else epochs[rows[kept]].tolist(),
        np.flatnonzero(columns.paused).tolist(),
    )
    for series in (counter.series for counter in counters if counter.first.name == kind.name):
        series.tick = digit if early is None else early
        if len(kept) < len(rows):
            series.strides = array("d", gains[np.searchsorted(rows, series.places)].clip(min=1))


def _telling(gains: Floats, times: list[Floats]) -> Rows:
    """Of too many rows: some from all over, and those around each restart and the most sudden changes."""
    if len(gains) <= MOST_ROWS:
        return np.arange(len(gains))
    changes = (np.nan_to_num(np.abs(np.diff(np.log(each.clip(min=1e-9))))) for each in times)
    sudden = [np.argpartition(each, -SUDDEN_ROWS)[-SUDDEN_ROWS:] for each in changes]
    edges = np.concatenate([np.flatnonzero(gains[1:] <= 0), *sudden])
    return np.unique(np.r_[np.linspace(0, len(gains) - 1, MOST_ROWS).astype(np.intp), edges, edges + 1])


def _pooled(timing: Timing, values: Floats, kept: Rows) -> Floats:
    """Each row that is kept stands for those since the last, unless its own value already covers them."""
    if len(kept) == len(values) or timing.measure in _COVERING or _rises(values) > MIN_RISING:
        return values[kept]
    power = -1.0 if timing.measure in (Measure.RATE, Measure.THROUGHPUT) else 1.0
    seconds, starts = np.where(values > 0, values, np.nan) ** power, np.r_[0, kept[:-1] + 1]
    known = np.add.reduceat(~np.isnan(seconds), starts, dtype=float)
    means: Floats = np.add.reduceat(np.nan_to_num(seconds), starts) / np.where(known, known, np.nan)
    return means**power


def _rises(values: Floats) -> float:
    """The share of its moves that are up."""
    rises, falls = rises_and_falls(values)
    return rises / (rises + falls or 1)


def _digit(numbers: Numbers) -> float:
    known = numbers.known
    digits = map(last_digit, known[:: len(known) // SAMPLE_CELLS + 1].tolist())
    return min(digits, default=0.0) * (numbers.unit.size if numbers.unit else 1.0)


def _carried_on(values: Floats) -> Floats:
    """An empty cell has the value above it, or 0."""
    filled = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
    carried: Floats = np.nan_to_num(values[filled])
    return carried


def _has_runs(steps: Floats, settings: list[Floats]) -> bool:
    """Where the count begins again: epochs are alike in length and in their settings, and runs need not be."""
    counts = _carried_on(steps)
    ends = np.append(np.flatnonzero(counts[1:] < counts[:-1] / 2), len(counts) - 1)
    *whole, last = counts[ends].tolist()
    if not whole:
        return False
    are_alike = are_like_totals(min(whole), max(*whole, last))
    return not are_alike or any(np.ptp(_carried_on(setting)[ends]) for setting in settings)


def _sampled_within(times: Floats, counts: Floats) -> float | None:
    """How long before its row a count may have been reached. None unless the rows were written by the clock.

    Read once a second, a counter at 1.4 it/s gains 1, 2, 1, 1, 2.
    """
    intervals, gains = np.diff(times), np.diff(counts)
    if len(intervals) < 2:
        return None
    interval, gain = float(np.median(intervals)), np.median(gains)
    if np.mean(np.abs(intervals - interval) < OFF_BEAT * interval) <= 1 - OFF_BEAT:
        return None
    if np.mean(gains != gain) <= UNEVEN_SHARE:
        return None if np.ptp(intervals) else 0.0
    return interval if gain < FEW_STEPS and not (counts % 1).any() else 0.0


def _row_times(training: Training, progress: Progress, rows: int) -> Floats:
    series = training.counter.series
    # Steps that were made up from a throughput are on a scale of their own.
    scale = 1.0 if training.has_counter else progress.steps[-1] / series.steps[-1]
    reached = np.interp(np.array(series.steps) * scale, progress.steps, progress.times, np.nan, np.nan)
    times: Floats = np.interp(np.arange(rows), series.places, reached, np.nan, np.nan)
    return times
