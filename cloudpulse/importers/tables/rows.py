"""Which of a table's rows are the training's, whose they are, and in what order."""

from __future__ import annotations

import numpy as np

from cloudpulse.importers.arrays import rises_and_falls
from cloudpulse.importers.tables.clock import Clock
from cloudpulse.importers.tables.columns import Table
from cloudpulse.model.run import Flags, Floats, Rows
from cloudpulse.recording.clock_steps import set_back_warnings, undo_clock_steps, was_reordered
from cloudpulse.steps.labels import Sense, candidates, is_evaluation, meaning_of
from cloudpulse.steps.tables.cells import BLANKS
from cloudpulse.steps.tables.roles import is_of_a_pause
from cloudpulse.steps.words import announces_pause

# A counter or a clock may restart, but it rises at least this many times for each fall.
RISES_A_FALL = 4
MOST_ROWS_OF_SUMS = 6
_SUMS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
_NOT_SO = BLANKS | {"0", "0.0", "false", "no"}


def of_the_training(table: Table) -> Rows:
    """An evaluation's rows have their own counter and speed, and a spreadsheet's sums are no steps."""
    keep = np.ones(len(table), dtype=bool)
    last_labels = next(iter(table.cells.values()), ())[-MOST_ROWS_OF_SUMS:]
    keep[len(keep) - len(last_labels) :] = [
        str(cell).strip(" :").lower() not in _SUMS for cell in last_labels
    ]
    for name in candidates(table.cells, Sense.PHASE):
        training = ~table.rows_where(name, is_evaluation)
        keep &= training if (keep & training).any() else True
    return np.flatnonzero(keep)


def pauses_in(table: Table) -> Flags:
    """The rows that tell of a checkpoint or an evaluation. What most rows say tells of none."""
    paused = np.zeros(len(table), dtype=bool)
    for name, cells in table.cells.items():
        if isinstance(cells, np.ndarray):
            told = (np.nan_to_num(cells) != 0) & is_of_a_pause(name)
        elif is_of_a_pause(name):
            told = table.rows_where(name, lambda cell: cell.strip().lower() not in _NOT_SO)
        elif meaning_of(name).role in (None, Sense.PHASE) and not table.numbers(name):
            told = table.rows_where(name, announces_pause)
        else:
            continue
        paused |= told & (2 * np.count_nonzero(told) <= len(told))
    return paused


def by_writer(table: Table, rows: Rows, names: list[str]) -> dict[str, Rows]:
    """The rows for each value of these columns, the most first. Empty unless there are several with many."""
    cells = [
        [f"{cell:g}" if isinstance(cell, float) else str(cell).strip() for cell in table.cells[name]]
        for name in names
    ]
    writers: dict[str, list[int]] = {}
    for row in rows.tolist() if cells else ():
        if key := " ".join(column[row] for column in cells if column[row] not in ("", "nan")):
            writers.setdefault(key, []).append(row)
    ranked = sorted(writers.items(), key=lambda each: -len(each[1]))
    return {key: np.array(own) for key, own in ranked if len(own) > 2} if len(writers) > 1 else {}


def in_order(
    table: Table, rows: Rows, clock: Clock | None, epochs: Floats | None, steps: Floats | None
) -> Rows:
    """Oldest first, however they were sorted."""
    if clock:
        rows = rows[~np.isnan(clock.times[rows])]
        rows = rows[::-1] if direction(clock.times[rows]) < 0 else rows
        written, counts = clock.times[rows], np.empty(0) if steps is None else steps[rows]
        # Only steps that rise all the way tell a clock that was set back from files that were put together.
        all_rise = len(counts) and (np.diff(counts[~np.isnan(counts)]) >= 0).all()
        if all_rise and not was_reordered(written, counts):
            clock.times[rows], _ = undo_clock_steps(written)
            table.warnings += set_back_warnings(table.source.name, written, clock.times[rows])
        return rows[np.argsort(clock.times[rows], kind="stable")]
    keys = [column[rows] for column in (epochs, steps) if column is not None]
    if not keys:
        times = next(filter(None, map(table.numbers, candidates(table.cells, Sense.TIME))), None)
        return rows[::-1] if times and direction(times.values[rows]) < 0 else rows
    # A total of steps has no epoch on some rows, and a resumed run goes back a little: neither is disorder.
    if way := next(filter(None, map(direction, keys)), 0):
        return rows[::way]
    known = keys[-1][~np.isnan(keys[-1])]
    is_shuffled = len(keys) > 1 or len(np.unique(known)) == len(known)
    return rows[np.lexsort(keys[::-1])] if is_shuffled else rows


def direction(values: Floats) -> int:
    """1 for values that mostly rise, -1 for those that mostly fall, 0 for neither."""
    rises, falls = rises_and_falls(values)
    return int(rises > 0 and rises >= RISES_A_FALL * falls) - int(falls > 0 and falls >= RISES_A_FALL * rises)
