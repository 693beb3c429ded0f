"""Progress lines in raw memory, and which of their many copies is the one printed last."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cloudpulse.steps.mark import UNCOUNTED, Mark, Purpose
from cloudpulse.steps.reader import FORMATS
from cloudpulse.steps.text.lines import LineSplitter
from cloudpulse.steps.text.pattern import pattern_format

# A counter is first believed when its line appeared between two looks this close together.
FIRST_LOOK_SECONDS = 6
# A count that gains this many times what the last one did may be part of some other text.
LEAP = 5
MAX_COUNTERS = 32
# Each block of memory is read this much further, for a line that passes its end.
LONGEST_LINE = 2048


def _simplified(byte: int) -> int:
    """Lower case, 0 for any digit, and NUL for what ends a line or is never in UTF-8."""
    if (byte < 32 and byte not in b"\t\x1b") or byte >= 0xF5:
        return 0
    return ord("0") if byte in b"0123456789" else bytes([byte]).lower()[0]


_SIMPLE = bytes(map(_simplified, range(256)))
# Each begins with plain letters, which are found many times faster than a choice among them.
_CLUES = tuple(
    re.compile(clue)
    for clue in (
        rb"step[^\0]{0,8}0",
        rb"iter[^\0]{0,12}0",
        rb"batch[^\0]{0,8}0",
        rb"epoch[^\0]{0,8}0",
        rb"update[^\0]{0,8}0",
        rb"\[00:00",
        rb"/0(?<=0/0)",
    )
)
_ANY_NUMBER = (re.compile(rb"0(?:(?<=[^\0]{4})|(?=[^\0]{3}))"),)
# A str that holds a bar's block characters has two bytes a character.
_WIDE_BAR = b"%\0|\0"
# So has the text to the right of a notebook's widget, whose spaces are U+2007.
_WIDE_WIDGET = b"\x07\x20[\0"
_WIDGET = re.compile(rb"\x07(\d+/\d+)\x07\[([\d:]+)&lt;")
# tqdm builds a bar from pieces. One with a count lacks the label that says what is counted.
# A widget's piece is also sent as JSON, escaped for HTML.
_BAR_CLOCK = re.compile(r"\d(?:\s|\\u2007)\[[\d:]+(?:<|&lt;)")

Key = tuple[str, float | None, bool]


def key_of(mark: Mark) -> Key:
    return mark.name, mark.total, mark.role is Purpose.ASIDE


def _is_piece_of_bar(text: str, mark: Mark) -> bool:
    return mark.name == "count" and _BAR_CLOCK.search(text) is not None


class LineScanner:
    def __init__(self, pattern: str | None) -> None:
        self._formats = FORMATS if pattern is None else (pattern_format(pattern),)
        self._clues = _CLUES if pattern is None else _ANY_NUMBER

    def scan(self, data: bytes) -> Iterator[tuple[int, Mark, bytes]]:
        """Each whole progress line, with its offset."""
        yield from self._narrow(data)
        if _WIDE_BAR in data:
            for offset, mark, line in self._narrow(data[::2]):
                if mark.is_bar:
                    yield 2 * offset, mark, line
        if _WIDE_WIDGET in data:
            for found in _WIDGET.finditer(data[::2]):
                for _, mark, line in self._narrow(b"\0%%|| %s [%s<\0" % found.groups()):
                    yield 2 * found.start(), mark, line

    def _narrow(self, data: bytes) -> Iterator[tuple[int, Mark, bytes]]:
        # Jupyter sends output as JSON, where line ends are spelt out.
        simple = data.translate(_SIMPLE)
        if b"\\" in simple:
            simple = simple.replace(b"\\r", b"\0\0").replace(b"\\n", b"\0\0")
        spans = set()
        for clue in self._clues:
            end = 0
            while end >= 0 and (found := clue.search(simple, end)):
                start, end = simple.rfind(b"\0", 0, found.start()) + 1, simple.find(b"\0", found.end())
                if 0 < start < end <= start + LONGEST_LINE:
                    spans.add((start, end))
        for start, end in sorted(spans):
            line = data[start:end] + b"\n"
            # What follows a bar here is the tail of an older, longer one.
            for text in LineSplitter().split(line)[:1]:
                mark = next(filter(None, (read(text, True) for read in self._formats)), None)
                if mark and mark.name != UNCOUNTED and not _is_piece_of_bar(text, mark):
                    yield start, mark, line


class Sighting(NamedTuple):
    """A line that was not in its place at the look before."""

    mark: Mark
    line: bytes
    block: int
    # When that look was. None if there was none, so that the line may be of any age.
    since: float | None


@dataclass
class _Count:
    value: float | None = None
    time: float = float("-inf")
    gain: float = 0.0
    highest: float = 0.0
    epoch: float | None = None
    # A count that did not follow from the one before, and waits for the next to bear it out.
    doubted: float | None = None


class Newest:
    """Memory is full of old lines, from earlier epochs too. Only one seen to appear is known to be new."""

    def __init__(self) -> None:
        self._counts: dict[Key, _Count] = {}

    def among(self, sightings: Sequence[Sighting], now: float) -> list[Sighting]:
        """What was printed since the last call: the last line of each counter. Of copies, the first."""
        by_counter: dict[Key, list[Sighting]] = {}
        for sighting in sightings:
            by_counter.setdefault(key_of(sighting.mark), []).append(sighting)
        printed = []
        for key, group in by_counter.items():
            count = self._counts[key] = self._counts.pop(key, _Count())
            new = [sighting for sighting in group if _is_new(sighting, count, now)]
            count.highest = max(count.highest, *(sighting.mark.value for sighting in group))
            if new and (last := _last(new, count)):
                value = last.mark.value
                rose_from = count.doubted if count.doubted is not None else count.value
                count.gain = value - rose_from if rose_from is not None and value > rose_from else count.gain
                count.value, count.time, count.doubted = value, now, None
                count.epoch = last.mark.epoch
                printed.append(last)
        for key in list(self._counts)[:-MAX_COUNTERS]:
            del self._counts[key]
        return printed


def _is_new(sighting: Sighting, count: _Count, now: float) -> bool:
    value = sighting.mark.value
    epoch = sighting.mark.epoch
    # A line is copied when its buffer is flushed, which may be in the next epoch.
    is_late_copy = epoch is not None and epoch + 1 == count.epoch
    if value == count.value or (is_late_copy and value > (count.value or 0)):
        return False
    if sighting.since is not None and sighting.since >= max(count.time, now - FIRST_LOOK_SECONDS):
        return True
    # A counter that has only ever risen can have left no higher count behind.
    return count.highest in (count.value, count.doubted) and value > count.highest


def _last(new: list[Sighting], count: _Count) -> Sighting | None:
    def highest(low: float, high: float = float("inf")) -> Sighting | None:
        within = (sighting for sighting in new if low < sighting.mark.value <= high)
        return max(within, key=lambda sighting: sighting.mark.value, default=None)

    top = max(new, key=lambda sighting: sighting.mark.value)
    if top.mark.is_bar or top.mark.is_rate:
        # Where an epoch has ended since the last look, the new one's bar is the later.
        return (count.value is not None and highest(-1, count.value / 2)) or top
    if count.value is not None and (next_on := highest(count.value, count.value + LEAP * count.gain)):
        count.doubted = None
        return next_on
    if count.doubted is not None and top.mark.value > count.doubted:
        return top
    count.doubted = top.mark.value
    return None
