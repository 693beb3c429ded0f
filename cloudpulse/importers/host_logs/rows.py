"""What most monitoring tools print: a header, then rows under it, with a time on each."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from cloudpulse.importers.source import Source
from cloudpulse.model.limits import TABLE_ROWS, WHOLE_BYTES
from cloudpulse.steps.dates import Turns, find_stamp

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Room for a shell prompt, nohup's notice or a few title rows above a tool's header.
MOST_TITLE_LINES = 20
LINES_TO_JUDGE_BY = 400

Fields = tuple[str, ...]
# A line's time, and the line without it.
TimedLine = tuple[float | None, str]


class ToolRow(NamedTuple):
    time: float | None
    fields: Fields
    cells: list[str]
    follows_header: bool


def rows(
    source: Source,
    timed: Iterable[TimedLine],
    fields_of: Callable[[str], Fields | None],
    split: Callable[[str, Fields], list[str]],
) -> Iterator[ToolRow]:
    """The lines that have a cell for each field of the last header. `fields_of` is None for any other line."""
    # A file that was cut with `tail` has rows above its first header.
    fields = next(filter(None, map(fields_of, first_lines(source))), ())
    follows_header = False
    for time, line in timed:
        if line and (header := fields_of(line)):
            fields, follows_header = header, True
        elif fields and len(cells := split(line, fields)) == len(fields):
            yield ToolRow(time, fields, cells, follows_header)
            follows_header = False


def stamped(source: Source, zone_in: Callable[[str], str | None] = lambda line: None) -> Iterator[TimedLine]:
    """For a time anywhere in the line, be it the tool's or that of `ts`. `zone_in` finds a zone in a header."""
    turns, zone = Turns(), None
    for line in lines(source):
        stamp, rest = find_stamp(line) if ":" in line else (None, line)
        zone = zone_in(line) or zone
        yield (turns.count_on(source.stamps.time_of(stamp, zone)), rest) if stamp else (None, line)


def unstamped(source: Source) -> Iterator[TimedLine]:
    """For a time that has a cell of its own."""
    return ((None, line) for line in lines(source))


def lines(source: Source) -> Iterator[str]:
    """The lines that are not blank, without colours, and without a last one that was cut off."""
    source.check(source.size, WHOLE_BYTES, "a host log")
    source.check(source.shape.lines, TABLE_ROWS, "a host log")
    return _filled(source.lines())


def _filled(raw_lines: Iterable[str]) -> Iterator[str]:
    previous = ""
    for raw in raw_lines:
        line = (COLOUR.sub("", raw) if "\x1b" in raw else raw).strip()
        if line.strip(",;") and (raw[-1] in "\r\n" or not _ends_early(line, previous)):
            yield line
            previous = line


def _ends_early(line: str, previous: str) -> bool:
    """A cut shows only where the line ends in a number that is shorter than the one above it."""
    last, expected = (re.split(r"[;\t]|, |  ", text)[-1].strip() for text in (line, previous))
    return line[-1] in "0123456789." and len(line) < len(previous) and len(last) < len(expected)


def first_lines(source: Source) -> list[str]:
    return list(islice(_filled(io.StringIO(source.head_text, newline="")), LINES_TO_JUDGE_BY))


def is_table(source: Source, is_header: Callable[[str], object], is_row: Callable[[str], object]) -> bool:
    """Whether the file is mostly one tool's table. A training log that only quotes one is not."""
    head = first_lines(source)
    for place, line in enumerate(head[:MOST_TITLE_LINES]):
        if is_header(line):
            rest = head[place:]
            return 2 * sum(bool(is_row(line) or is_header(line)) for line in rest) > len(rest)
    return False
