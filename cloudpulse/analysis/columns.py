"""What a report says of the columns that somebody else named."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cloudpulse.diagnose.companions import with_doubt
from cloudpulse.model import signals
from cloudpulse.model.report import Report
from cloudpulse.model.run import ColumnReading
from cloudpulse.model.text import quoted, some_of

# More would push the verdict off the screen. The JSON has all.
MOST_TOLD = 8


def with_columns(report: Report, columns: Sequence[ColumnReading]) -> Report:
    unknown = {each.column for each in columns if not each.is_understood}
    return replace(
        report,
        columns=tuple(columns),
        incidents=tuple(with_doubt(incident, unknown) for incident in report.incidents),
        notes=(*report.notes, *_note(columns)),
    )


def _note(columns: Sequence[ColumnReading]) -> list[str]:
    """A column that has the catalog's own name, and was taken as it is, needs no word."""
    # What was done to the values matters most.
    columns = sorted(columns, key=lambda each: not each.how)
    read = [_told(each) for each in columns if each.how or each.signal not in (None, each.column)]
    unknown = [quoted(each.column) for each in columns if not each.is_understood and not each.how]
    lists = (("Columns", read, "; "), ("Not understood", unknown, ", "))
    parts = [
        f"{title}: {some_of([*dict.fromkeys(items)], MOST_TOLD, joint)}."
        for title, items, joint in lists
        if items
    ]
    return [" ".join([*parts, "--column NAME=SIGNAL corrects one."])] if parts else []


def _told(each: ColumnReading) -> str:
    if each.signal is None:
        return f"{quoted(each.column)} was not used ({each.how})"
    told = f"{quoted(each.column)} is {signals.describe(each.signal).label}"
    return f"{told}, {each.how}" if each.how else told
