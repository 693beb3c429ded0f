"""The cells of `log.csv` as numbers.

Clean rows are read a block at a time. A block with anything odd in it is read cell by cell, so that damage
costs only its rows.
"""

from __future__ import annotations

import io
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.limits import LARGEST_VALUE, LATEST_TIME, MOST_CELLS
from cloudpulse.recording import lines
from cloudpulse.recording.decimals import read_decimals

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cloudpulse.model.run import Floats

# So that a block's arrays stay in the processor's cache.
_BLOCK_BYTES = 256 << 10
# Later rows may be shorter than those so far.
_SPARE = 1.1
_UTC_TIME = re.compile(rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?P<zone>Z|\+00:00),")
_LONGEST_TIME = 40
_ZERO = np.uint8(ord("0"))


def read_rows(file: BinaryIO, names: Sequence[str], file_name: str) -> tuple[Floats, int]:
    """The rest of the file, one array a column with NaN for an empty cell, and a count of damaged rows."""
    table, filled, damaged = np.empty((len(names), 0)), 0, 0
    start, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(start)
    cells = 0
    for block in _blocks(file, names):
        # No block has more rows than bytes, so most need not be counted.
        if cells + len(block) * len(names) > MOST_CELLS < cells + block.count(b"\n") * len(names):
            raise CloudPulseError(f"{file_name} has more than {MOST_CELLS:,} cells. Give a part of it.")
        try:
            rows = _parse_clean(block, len(names))
        except ValueError:
            rows = _parse_odd(block, len(names))
        np.putmask(rows, np.abs(rows) > LARGEST_VALUE, np.nan)
        has_time = (rows[:, 0] >= 0) & (rows[:, 0] < LATEST_TIME)
        damaged += int(np.count_nonzero(~has_time))
        cells += rows.size
        rows = rows if has_time.all() else rows[has_time]
        if (needed := filled + len(rows)) > table.shape[1]:
            # Room for the whole file at once: to join blocks would take twice the memory.
            likely = min(int(_SPARE * needed * size / file.tell()), MOST_CELLS // len(names))
            table, earlier = np.empty((len(names), max(likely, needed))), table
            table[:, :filled] = earlier[:, :filled]
            del earlier
        table[:, filled:needed], filled = rows.T, needed
    return table[:, :filled], damaged


def _blocks(file: BinaryIO, names: Sequence[str]) -> Iterator[bytes]:
    """Whole lines, about a block at a time."""
    unended = b""
    while data := file.read(_BLOCK_BYTES):
        block, newline, unended = (unended + data).rpartition(b"\n")
        if newline:
            yield block + newline
        if len(unended) > lines.MAX_LINE_BYTES:
            unended = b"(too long for a row)"
    if unended.strip() and not lines.is_torn(unended, names):
        yield unended + b"\n"


def _parse_clean(block: bytes, width: int) -> Floats:
    """Raises ValueError unless every row has a time in UTC, and a number or nothing in each other column."""
    block = block.replace(b"\r\n", b"\n") if b"\r" in block else block
    data = np.frombuffer(block, np.uint8)
    ends_row = data == ord("\n")
    ends = np.flatnonzero(ends_row | (data == ord(",")))
    row_ends = ends[width - 1 :: width]
    if np.count_nonzero(ends_row) != len(row_ends) or not ends_row[row_ends].all() or b"\0" in block:
        raise ValueError("not one cell a column")
    times = _parse_times(block, np.append(0, row_ends[:-1] + 1))
    lengths = np.diff(ends, prepend=-1) - 1
    lengths[::width] = 0
    rows = read_decimals(block, ends, lengths).reshape(-1, width)
    rows[:, 0] = times
    return rows


def _parse_times(block: bytes, starts: NDArray[np.intp]) -> Floats:
    """Rows that spell their time as the first does are read all at once, and any others one by one."""
    first = _UTC_TIME.match(block)
    if not first:
        raise ValueError("not a time in UTC")
    data, shape = np.frombuffer(block, np.uint8), np.frombuffer(first[0], np.uint8)
    stamps = sliding_window_view(data, len(shape))[starts.clip(max=len(data) - len(shape))]
    is_digit = (shape - _ZERO < 10) & (np.arange(len(shape)) < first.start("zone"))
    is_wrong = stamps - np.where(is_digit, _ZERO, shape) > is_digit * np.uint8(9)
    others = np.flatnonzero(is_wrong.any(axis=1)) if is_wrong.any() else starts[:0]
    stamps[others] = shape
    length = first.start("zone")
    texts = np.ascontiguousarray(stamps[:, :length]).view(f"S{length}").ravel()
    times = texts.astype("datetime64[us]").astype(np.int64) / 1e6
    for row in others:
        cell = block[starts[row] : starts[row] + _LONGEST_TIME].partition(b",")[0]
        times[row] = lines.parse_time(cell.decode())
    if np.isnan(times).any():
        raise ValueError("not a time")
    return times


def _parse_odd(block: bytes, width: int) -> Floats:
    """A damaged row comes back with no time."""
    rows = array("d")
    # A power cut can leave zeros where the last rows were.
    for line in filter(None, block.replace(b"\0", b"\n").split(b"\n")):
        cells = lines.cells(line)
        if not any(map(str.strip, cells)) or line.lstrip().startswith(b"#"):
            continue
        if any(map(str.strip, cells[width:])):
            cells = [""]
        numbers = [lines.parse_time(cells[0]), *map(lines.parse_number, cells[1:width])]
        rows.extend(numbers)
        rows.extend(array("d", [math.nan]) * (width - len(numbers)))
    return np.frombuffer(rows).reshape(-1, width)
