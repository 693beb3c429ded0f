"""A data set or a table of results has steps and times too, but its rows do not follow one another."""

from __future__ import annotations

import numpy as np

from cloudpulse.importers.arrays import interval, keeps_pace, rises_and_falls
from cloudpulse.importers.signal_names import signal_of
from cloudpulse.importers.tables.columns import Table
from cloudpulse.importers.tables.counted import StepColumns
from cloudpulse.importers.tables.rows import direction
from cloudpulse.model.run import Floats
from cloudpulse.model.text import quoted
from cloudpulse.model.units import DAY
from cloudpulse.steps.dates import read_stamp
from cloudpulse.steps.labels import Sense, candidates, meaning_of
from cloudpulse.steps.mark import Measure
from cloudpulse.steps.sums import OF_STEPS

# A few things may share a name, and a few rows of a log may differ by chance.
OWN_NAMES, FEWEST_NAMES = 0.9, 3


def why_no_run(table: Table, columns: StepColumns) -> str | None:
    """`columns` are in the order of the clock, or else of the file."""
    counters = [each[~np.isnan(each)] for each in (columns.steps, columns.epochs) if each is not None]
    moves_on, is_even = any(map(direction, counters)), any(map(_is_even, counters))
    if moves_on and (is_even or columns.clock is not None):
        return None
    if not counters and columns.clock is not None and interval(columns.clock) >= DAY / 2:
        return "it has no steps, and its rows are days apart"
    is_paced = any(keeps_pace(each.in_base_unit) for each in columns.timings.values())
    if is_paced and _tells_of_steps(table, columns):
        return None
    if (counters or columns.clock is None) and (name := _naming_column(table)):
        return f"each row is of another {quoted(name)}"
    if counters:
        return None if moves_on or is_even else "its steps do not count on from row to row"
    if columns.clock is None and any(any(rises_and_falls(each)) for each in columns.settings):
        return "it has no steps and no clock, and its rows have different batch sizes"
    return None if _tells_of_steps(table, columns) else "none of its columns names a step"


def _is_even(counts: Floats) -> bool:
    """Shuffled rows, or those of several writers, still have one usual stride."""
    strides = np.diff(np.unique(counts))
    return len(strides) > 0 and bool(np.mean(np.isclose(strides, np.median(strides))) > 0.5)


def _naming_column(table: Table) -> str | None:
    for name in table.cells:
        cells = table.sample(name)
        is_own = len(set(cells)) >= max(OWN_NAMES * len(cells), FEWEST_NAMES)
        if is_own and not (table.numbers(name) or read_stamp(cells[0])):
            return name
    return None


def _tells_of_steps(table: Table, columns: StepColumns) -> bool:
    """Anything has a `duration` or a `speed`. It is a job's beside a loss or a host's signals, or by itself."""
    if candidates(table.cells, Sense.METRIC, Sense.STEP_TIME, Sense.THROUGHPUT) or any(
        map(signal_of, table.cells)
    ):
        return True
    is_sampled = columns.clock is not None and any(each.measure is Measure.RATE for each in columns.timings)
    is_named = any(OF_STEPS.search(each.label) for each in columns.timings)
    return is_sampled or is_named or all(meaning_of(name).role for name in table.cells)
