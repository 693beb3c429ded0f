"""A run from a table, whichever kind of file it came in."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloudpulse.importers.arrays import ratio
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.printed import logged_columns
from cloudpulse.importers.signal_columns import TRAINING_METRIC, corrected, with_signals
from cloudpulse.importers.signal_names import signal_of
from cloudpulse.importers.tables.clock import Clock, find_clock, spread_within_ticks
from cloudpulse.importers.tables.columns import Numbers, Table
from cloudpulse.importers.tables.counted import BATCH_SIZE, StepColumns, TimedTable, timed
from cloudpulse.importers.tables.loss import lost_loss
from cloudpulse.importers.tables.not_a_run import why_no_run
from cloudpulse.importers.tables.rows import by_writer, in_order, of_the_training, pauses_in
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Flags, Floats, Progress, Rows, Run
from cloudpulse.model.text import printable, quoted
from cloudpulse.recording.steps import find_holes, progress_from_columns
from cloudpulse.steps.figures import Named, best_of, figure_named
from cloudpulse.steps.labels import Sense, candidates, counted_in, meaning_of
from cloudpulse.steps.mark import FigureKind, Measure, Timing
from cloudpulse.steps.tables.roles import timing_names, timing_of
from cloudpulse.steps.units import Dimension, Unit

# A column with more values than this names something other than the ranks or hosts of one job.
MOST_PEERS = 1024
_TIMES = (Sense.TIME, Sense.STEP_TIME, Sense.EPOCH_TIME)
_SPANS = (Measure.DURATION, Measure.INTERVAL)
_SPEEDS = (Measure.RATE, Measure.STEP, Measure.AVERAGE)


class Untimed(CloudPulseError):
    """The table has no clock, duration or rate of a run."""


class _Roles(NamedTuple):
    """The columns that count and time the steps."""

    clock: Clock | None
    steps: Floats | None
    epochs: Floats | None
    timings: dict[Timing, Numbers]
    paused: Flags
    # Their names. The others may be signals.
    taken: Collection[str]


def run_from_table(table: Table, hints: Hints) -> Run:
    roles, rows = _roles(table, hints), of_the_training(table)
    writers = candidates(table.cells, Sense.WRITER)
    # Only a clock shows that ranks or hosts ran side by side. Runs are different jobs.
    peers = [name for name in writers if roles.clock and not meaning_of(name).stem.startswith("run")]
    for name in [name for name in writers if name not in peers]:
        if groups := by_writer(table, rows, [name]):
            chosen, rows = next(iter(groups.items()))
            table.warnings.append(
                f"{table.source.name} has rows for {len(groups)} values of {printable(name)}. "
                f"Only those for {quoted(chosen)} were read."
            )
    groups = by_writer(table, rows, peers)
    if not 0 < len(groups) <= MOST_PEERS:
        return _run(table, hints, roles, rows)
    runs, errors = [], []
    for writer, own in groups.items():
        try:
            runs.append(replace(_run(table, hints, roles, own), name=f"{table.source.name} {quoted(writer)}"))
        except CloudPulseError as error:
            errors.append(error)
            table.warnings.append(f"The rows for {quoted(writer)} were left out. {error}")
    if not runs:
        raise errors[0]
    warnings = tuple(dict.fromkeys((*runs[0].warnings, *table.warnings)))
    return replace(runs[0], peers=tuple(runs[1:]), warnings=warnings, joined=(table.source.name,))


def _roles(table: Table, hints: Hints) -> _Roles:
    time = table.named(hints.time_column, "--time-column") if hints.time_column else None
    step = table.named(hints.step_column, "--step-column") if hints.step_column else None
    rate = table.named(hints.rate_column, "--rate-column") if hints.rate_column else None
    clock = find_clock(table, time)
    taken = list(clock.columns if clock else ())
    if step and not table.numbers(step, whole=True):
        raise CloudPulseError(f"Column {printable(step)} of {table.source.name} holds no step numbers.")
    counters = [step or _counter(table, Sense.STEP, taken), _counter(table, Sense.EPOCH, [*taken, step])]
    steps, epochs = (table.required(name).values if name else None for name in counters)
    taken += filter(None, counters)
    names = timing_names(table.cells, signal_of)
    names = [name for name in names if name not in (rate, *taken) and table.numbers(name)]
    if time and not clock:
        names = [time]
        if not (meaning_of(time).role or table.required(time).unit):
            table.warnings.append(
                f"Column {printable(time)} of {table.source.name} was read as seconds. If it is not, "
                "put the unit in its name, as in `time (ms)`."
            )
    timings = {timing_of(name, table.required(name).unit, names): table.required(name) for name in names}
    if time and not clock and (named := next(iter(timings))).measure is Measure.DURATION:
        # The user says that it times the rows, and not one step of each.
        timings = {named._replace(measure=Measure.INTERVAL): timings[named]}
    taken += (name for name in names if name == time or meaning_of(name).role in (*_TIMES, Sense.RATE))
    if rate:
        # Beside a rate that the user named, another column may still say when each row was written.
        steps, epochs = (steps, epochs) if step or not clock else (None, None)
        spans = {
            timing: each for timing, each in timings.items() if timing.measure in _SPANS and steps is None
        }
        timings = {_as_rate(rate, table.required(rate)): table.required(rate), **spans}
        taken.append(rate)
    if steps is None and any(timing.measure in _SPEEDS for timing in timings):
        # Between two epochs, a rate in steps tells more than the count of epochs does.
        epochs = None
    return _Roles(clock, steps, epochs, timings, pauses_in(table), taken)


def _counter(table: Table, role: Sense, taken: Collection[str | None]) -> str | None:
    """The best-named column that moves as a counter does, in either direction."""
    for name in candidates(table.cells, role):
        if name not in taken and (numbers := table.numbers(name, whole=role is Sense.STEP)):
            known = numbers.known
            is_whole = role is Sense.EPOCH or not (known % 1).any() or _is_recording(table)
            if is_whole and known.min() < known.max():
                return name
    return None


def _is_recording(table: Table) -> bool:
    return signals.STEP_AGE in map(signal_of, table.cells)


def _as_rate(name: str, numbers: Numbers) -> Timing:
    dimension = numbers.unit and numbers.unit.measure
    is_time = (
        dimension in (Dimension.TIME, Dimension.STEP_TIME) if dimension else meaning_of(name).role in _TIMES
    )
    return Timing(Measure.STEP if is_time else Measure.RATE, "step")


def _run(table: Table, hints: Hints, roles: _Roles, rows: Rows) -> Run:
    written, rows = rows, in_order(table, rows, roles.clock, roles.epochs, roles.steps)
    columns = _at(table, roles, rows)
    found = _timed(columns, is_recording=roles.clock is not None and _is_recording(table))
    if roles.clock:
        times = spread_within_ticks(roles.clock.times[rows])
    elif found:
        times = found.times
    elif any(timing.measure is not Measure.PART for timing in columns.timings):
        raise CloudPulseError(_no_steps(table, is_found=True))
    else:
        raise Untimed(
            f"{table.source.name} has no column that looks like a time, a duration or a rate "
            f"(found: {table.listing()}).\nName it with --time-column or --rate-column. If the job logged none, "
            "give its console log or its TensorBoard events."
        )
    is_timed = ~np.isnan(times)
    others, units = _other_columns(table, rows[is_timed], roles.taken, hints)
    run = with_signals(Run(table.source.name, None, times[is_timed], others), hints.columns, units)
    values = dict(run.columns)
    values.pop(signals.STEPS_LEFT, None)
    ages, aside = values.pop(signals.STEP_AGE, None), values.pop(signals.ASIDE, None)
    progress, doubts = (found.progress, found.doubts) if found else (None, [])
    if (
        doubts
        and found
        and not found.is_clocked
        and any(t.measure is Measure.DURATION for t in columns.timings)
    ):
        doubts = [
            f"{doubts[0]} Name one step's time with --rate-column, or a whole row's with --time-column.",
            *doubts[1:],
        ]
    is_uncounted = columns.steps is None and columns.epochs is None
    if (is_uncounted and found.is_clocked) if found else (is_uncounted or ages is not None):
        progress, doubts = _as_recorded(columns, times, ages) or (None, [])
    is_named = hints.step_column or hints.rate_column or hints.time_column
    if (
        progress
        and not is_named
        and (why := why_no_run(table, columns if roles.clock else _at(table, roles, written)))
    ):
        raise Untimed(
            f"{table.source.name} does not look like the record of a run: {why}.\n"
            "Give the job's log. If this is it, name a column with --step-column or --rate-column."
        )
    if progress:
        values = logged_columns(progress, _figures(table, roles, rows, times), run.times) | values
    if progress and aside is not None and aside[-1] > 0:
        progress = replace(progress, watched_until=None)
    if progress is None and not any(signals.describe(name).meaning for name in values):
        is_found = any(each is not None for each in (roles.steps, roles.epochs, *roles.timings))
        if is_found or not values or any(map(TRAINING_METRIC.search, values)):
            raise CloudPulseError(_no_steps(table, is_found))
        table.warnings.append(
            f"{table.source.name} was read as host signals. If a column is the job's rate or step, name it with "
            "--rate-column or --step-column."
        )
    return replace(
        run,
        name=Path(table.source.name).name,
        progress=progress,
        columns=values,
        notes=lost_loss(table, rows, roles.steps, roles.epochs),
        has_clock=bool(roles.clock and not roles.clock.is_elapsed),
        warnings=(*table.warnings, *(f"{table.source.name} {doubt}" for doubt in doubts), *run.warnings),
    )


def _figures(table: Table, roles: _Roles, rows: Rows, times: Floats) -> dict[Named, tuple[Floats, Floats]]:
    names = [name for name in table.cells if figure_named(name, None, bool(roles.timings))]
    numbers = {name: cells for name in names if (cells := table.numbers(name))}
    named = best_of((name, figure_named(name, each.unit, True)) for name, each in numbers.items())
    found = {each: (times, numbers[name].values[rows]) for name, each in named.items()}
    step = next((each for timing, each in roles.timings.items() if timing.measure is Measure.STEP), None)
    if found and step and all(each.figure is not FigureKind.STEP_TIME for each in found):
        found[Named(FigureKind.STEP_TIME)] = times, step.in_base_unit[rows]
    return found


def _at(table: Table, roles: _Roles, rows: Rows) -> StepColumns:
    # A pause may be before the row that tells of it or after, and that row may be none of the training's.
    paused = roles.paused[rows] | np.append(np.diff(np.cumsum(roles.paused)[rows]) != 0, False)[: len(rows)]
    steps, epochs, clock = (
        None if each is None else each[rows]
        for each in (roles.steps, roles.epochs, roles.clock.times if roles.clock else None)
    )
    timings = {
        timing: each._replace(values=np.where(each.values < 0, np.nan, each.values)[rows])
        for timing, each in roles.timings.items()
    }
    timings = {timing: each for timing, each in timings.items() if np.count_nonzero(each.values > 0) > 1}
    settings = filter(None, map(table.numbers, filter(BATCH_SIZE.search, table.cells)))
    return StepColumns(steps, epochs, clock, timings, paused, [each.values[rows] for each in settings])


def _timed(columns: StepColumns, is_recording: bool) -> TimedTable | None:
    """None also where a clock's rows are samples, which are read as a recording's are."""
    if columns.steps is not None or columns.epochs is not None:
        return None if is_recording else timed(columns)
    if columns.clock is not None:
        return None
    # Each row is taken for a step.
    columns = replace(columns, steps=np.arange(1.0, len(columns.paused) + 1))
    found = timed(columns)
    speeds = {timing: each for timing, each in columns.timings.items() if timing.measure in _SPEEDS}
    if speeds and len(speeds) < len(columns.timings) and not (found and found.is_clocked):
        found = timed(replace(columns, timings=speeds))
    return found and replace(found, progress=replace(found.progress, has_counter=False))


def _as_recorded(
    columns: StepColumns, times: Floats, ages: Floats | None
) -> tuple[Progress, list[str]] | None:
    """Rows that sample a rate. Nothing tells what the job did while the sampler was away."""
    is_timed, unit, doubts = ~np.isnan(times), "it", []
    # A running total is the clock here. Beside a true clock, a duration is one step's.
    measures = (*_SPEEDS, *(_SPANS if columns.clock is not None else ()), Measure.THROUGHPUT)
    timing = next((each for measure in measures for each in columns.timings if each.measure is measure), None)
    rates = None if timing is None else columns.timings[timing].in_base_unit[is_timed]
    if timing and timing.measure is Measure.THROUGHPUT:
        unit = counted_in(timing.label)
        doubts.append(f"does not time its steps, so the rate is its column {quoted(timing.label)}.")
    elif rates is not None and timing and timing.measure is not Measure.RATE:
        rates = ratio(1, rates)
    times, steps = times[is_timed], None if columns.steps is None else columns.steps[is_timed]
    holes = find_holes(times, np.ones(len(times), dtype=bool))
    progress = progress_from_columns(times, steps, rates, ages, holes) if len(times) > 1 else None
    return (replace(progress, unit=unit), doubts) if progress and len(progress.times) > 1 else None


def _no_steps(table: Table, is_found: bool) -> str:
    if is_found or len(table) < 2:
        return f"{table.source.name} has too few rows for a rate: it takes two, with steps done between them."
    return (
        f"{table.source.name} has no column that looks like a rate or a step (found: {table.listing()}).\n"
        "Name it with --rate-column or --step-column."
    )


def _other_columns(
    table: Table, rows: Rows, taken: Collection[str], hints: Hints
) -> tuple[dict[str, Floats], dict[str, Unit]]:
    """The numeric columns that give no step or time, and the units that their cells carry."""
    columns, units = {}, {}
    for name in table.cells:
        is_bookkeeping = meaning_of(name).role in (Sense.STEP, Sense.EPOCH, Sense.TIME, Sense.WRITER)
        if name in taken or name.endswith(("__MIN", "__MAX")):
            continue
        if is_bookkeeping and not (signal_of(name) or corrected(name, hints.columns)):
            continue
        if (numbers := table.numbers(name)) and not np.isnan(values := numbers.values[rows]).all():
            columns[name] = values
            if numbers.unit and numbers.unit != meaning_of(name).unit:
                units[name] = numbers.unit
    return columns, units
