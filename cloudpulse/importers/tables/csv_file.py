"""A run from a CSV file and its kin, as programs write them and as people save or type them."""

from __future__ import annotations

import csv
import io
import warnings
from collections.abc import Sequence
from itertools import islice

from cloudpulse.importers.hints import Hints
from cloudpulse.importers.signal_names import signal_of
from cloudpulse.importers.source import LONGEST_LINE, Source, TooLarge
from cloudpulse.importers.tables.columns import Cells, Table
from cloudpulse.importers.tables.run import run_from_table
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.limits import WHOLE_VALUES
from cloudpulse.model.run import Run
from cloudpulse.model.signals import CATALOG
from cloudpulse.model.text import count, quoted
from cloudpulse.recording.lines import MAX_COLUMNS
from cloudpulse.steps.tables.cells import decimal_mark
from cloudpulse.steps.tables.layout import Layout, find_layout, split_row, split_rows
from cloudpulse.steps.units import unit_named

# From about this size, pandas saves more time than its import takes.
PANDAS_FROM_BYTES = 2 << 20
SAMPLE_LINES = 200
LONGEST_SAMPLED_LINE = 200_000
# A few rows with too many cells are damage. More show that values hold the delimiter.
MOST_DAMAGED_SHARE = 0.05
TAIL_ROWS = 20


def read_table(source: Source, hints: Hints) -> Run | None:
    if source.head_text.lstrip().startswith("{"):
        return None
    head = list(islice(io.StringIO(source.head_text.replace("\0", ""), newline=""), SAMPLE_LINES))
    # A far longer line is no header or row, and would take seconds to judge.
    head = [line if len(line) < LONGEST_SAMPLED_LINE else "\n" for line in head]
    named = [
        name for name in (hints.time_column, hints.step_column, hints.rate_column, *hints.columns) if name
    ]
    layout = find_layout(head, named, signal_of)
    if layout is None:
        return None
    _check_size(source, layout)
    layout = _with_catboosts_unit(_with_unit_row(layout, head))
    sample = [split_row(line, layout.delimiter) for line in head[layout.skipped :]]
    table = Table(source, {}, decimal_mark(cell for row in sample for cell in row))
    # pandas would hold every cell of overlong rows before it gave up on them.
    is_even = source.shape.longest_line < LONGEST_SAMPLED_LINE and all(
        len(row) <= 2 * len(layout.names) for row in sample[:1]
    )
    is_large = source.size >= PANDAS_FROM_BYTES and layout.delimiter != " " and is_even
    columns = (_read_large(table, layout) if is_large else None) or _read_rows(table, layout)
    for name, cells in zip(layout.names, columns, strict=True):
        if name:
            table.cells[f"{name} (again)" if name in table.cells else name] = cells
    if not len(table):
        raise CloudPulseError(
            f"{source.name} has a header but no rows. If it is being written, try again shortly."
        )
    return run_from_table(table, hints)


def _check_size(source: Source, layout: Layout) -> None:
    width = len(layout.names)
    if width > MAX_COLUMNS:
        raise TooLarge(f"{source.name} is too wide: the limit for a table is {MAX_COLUMNS:,} columns.")
    source.check_fits_in_arrays(width)
    if max(source.shape.longest_line, _longest_quotation(source, layout.delimiter)) > LONGEST_LINE:
        raise TooLarge(
            f"{source.name} has a row of over {LONGEST_LINE >> 20} MiB, the limit. Take that row out."
        )


def _longest_quotation(source: Source, delimiter: str) -> int:
    """A quoted cell may have many short lines. Only those that pass from one chunk to the next are measured."""
    longest = quotes = size = 0
    opened = None
    for chunk in source.chunks():
        if (last := chunk.rfind(b'"')) >= 0:
            if opened is not None:
                longest = max(longest, size + chunk.find(b'"') - opened)
            quotes += chunk.count(b'"')
            opened = (
                size + last if quotes % 2 and chunk[last - 1 : last] in f"{delimiter}\n".encode() else None
            )
        size += len(chunk)
    return longest


def _with_unit_row(layout: Layout, head: list[str]) -> Layout:
    """Units may have a row of their own, below the names. Our own names already say theirs."""
    below = split_row("".join(head[layout.skipped : layout.skipped + 1]), layout.delimiter)
    if len(below) != len(layout.names) or any(char.isdigit() for cell in below for char in cell):
        return layout
    names = tuple(
        f"{name} ({unit})" if unit_named(unit) and name not in (unit, *CATALOG) else name
        for name, unit in zip(layout.names, below, strict=True)
    )
    return layout._replace(names=names, skipped=layout.skipped + 1)


def _with_catboosts_unit(layout: Layout) -> Layout:
    """Its time_left.tsv is in milliseconds, and does not say so."""
    if not {"iter", "passed", "remaining"} <= {name.lower() for name in layout.names}:
        return layout
    names = tuple("Time passed (ms)" if name.lower() == "passed" else name for name in layout.names)
    return layout._replace(names=names)


def _read_rows(table: Table, layout: Layout) -> list[Cells]:
    width, kind = len(layout.names), "a table with uneven rows"
    table.source.check_fits_in_memory(kind, delimiter=layout.delimiter.encode())
    table.source.check(table.source.shape.lines * width, WHOLE_VALUES, kind)
    lines = [line.replace("\0", "") for line in islice(table.source.lines(), layout.skipped, None)]
    unended = lines.pop() if lines and not lines[-1].endswith(("\n", "\r")) else ""
    try:
        rows = [row for row in split_rows(lines, layout.delimiter) if _is_row(row, layout)]
    except csv.Error:
        rows = []
    if len(rows) < len(lines) / 2:
        # A stray quote swallows the lines after it.
        rows = [row for line in lines if _is_row(row := split_row(line, layout.delimiter), layout)]
    if _is_row(last := _whole_cells(unended, rows[-TAIL_ROWS:], layout), layout):
        rows.append(last)
    if too_long := [row for row in rows if len(row) > width and any(map(str.strip, row[width:]))]:
        _refuse_or_warn(table, layout, too_long, len(rows))
        rows = [row for row in rows if not any(map(str.strip, row[width:]))]
    padded = (row if len(row) == width else (row + [""] * width)[:width] for row in rows)
    return list(zip(*padded, strict=True)) or [()] * width


def _is_row(row: list[str], layout: Layout) -> bool:
    """Not blank, a comment, a rule, or the header again."""
    is_header = [cell.strip() for cell in row[1:3]] == list(layout.names[1:3]) != []
    return bool("".join(row).strip(" \t-:=+`\x1a")) and not row[0].startswith("#") and not is_header


def _whole_cells(unended: str, above: Sequence[Sequence[str]], layout: Layout) -> list[str]:
    """A last line with no end may be torn, or typed so. Its last cell is torn if shorter than all above."""
    row = split_row(unended, layout.delimiter)
    if len(row) < min(map(len, above), default=len(layout.names)) or unended.count('"') % 2:
        return []
    lengths = [
        len(cell) for other in above for cell in map(str.strip, other[len(row) - 1 : len(row)]) if cell
    ]
    return [*row[:-1], ""] if row and len(row[-1]) < min(lengths, default=0) else row


def _refuse_or_warn(table: Table, layout: Layout, too_long: list[list[str]], rows: int) -> None:
    line = layout.delimiter.join(too_long[0])
    problem = (
        f"{table.where(line)}: {quoted(line)} has {len(too_long[0])} cells, "
        f"and the header has {len(layout.names)}."
    )
    if len(too_long) > max(1, MOST_DAMAGED_SHARE * rows):
        raise CloudPulseError(
            f"{problem} Name every column, and put quotes round values that hold {layout.delimiter!r}."
        )
    table.warnings.append(f"{problem} Left out {count(len(too_long), 'such row')}.")


def _read_large(table: Table, layout: Layout) -> list[Cells] | None:
    """None where the rows are too irregular for pandas."""
    import pandas

    source, width = table.source, len(layout.names)
    try:
        with warnings.catch_warnings(), source.open() as file:
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            warnings.simplefilter("error", pandas.errors.ParserWarning)
            frame = pandas.read_csv(
                file,
                sep=layout.delimiter,
                names=range(width),
                index_col=False,
                skiprows=layout.skipped,
                skipinitialspace=True,
                decimal=table.decimal or ".",
                encoding=source.encoding,
                encoding_errors="replace",
                compression=None,
            )
    except (ValueError, pandas.errors.ParserWarning):
        return None
    with source.open() as file:
        file.seek(-4, io.SEEK_END)
        if not file.read().rstrip(b"\0").endswith((b"\n", b"\r")):
            # Among so many rows, one that may be torn is not missed.
            frame = frame.iloc[:-1]
    return [
        column.to_numpy(dtype=float) if column.dtype.kind in "fiu" else column.fillna("").astype(str).tolist()
        for _, column in frame.items()
    ]
