"""Whether a table's loss turned to nan and stayed so."""

from __future__ import annotations

import re

import numpy as np

from cloudpulse.endings.nan_loss import LossWatch, is_training_loss
from cloudpulse.importers.tables.columns import Table
from cloudpulse.model.run import Floats, Rows

LAST_ROWS_BYTES = 1 << 14
_NOT_FINITE = re.compile(r"(?i)\b(?:nan|inf|infinity)\b")


def lost_loss(table: Table, rows: Rows, steps: Floats | None, epochs: Floats | None) -> tuple[str, ...]:
    name = next(filter(is_training_loss, table.cells), None)
    # A column of numbers no longer tells nan from an empty cell, but the file does.
    if name is None or not _NOT_FINITE.search(table.source.tail(LAST_ROWS_BYTES).decode(errors="replace")):
        return ()
    cells, numbers, watch = table.cells[name], table.numbers(name), LossWatch()
    for row in rows.tolist():
        is_lost = numbers is None or bool(np.isnan(numbers.values[row]))
        if not is_lost or isinstance(cell := cells[row], float) or _NOT_FINITE.search(str(cell)):
            step, epoch = (
                None if each is None or np.isnan(each[row]) else each[row] for each in (steps, epochs)
            )
            watch.count(is_lost, step, epoch if step is None else None)
    return (watch.note,) if watch.note else ()
