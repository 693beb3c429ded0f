"""The last resort for a finished log: a counter under a name that is not known, found by how it rises."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from cloudpulse.model.text import quoted
from cloudpulse.steps.dates import Stamps
from cloudpulse.steps.mark import Mark
from cloudpulse.steps.numbers import decimal_mark_in
from cloudpulse.steps.text.marks import MarkReader
from cloudpulse.steps.text.step_line import read_step_line

# A counter rises by the same amount at least this often, and at this share of its changes.
MIN_RISES, STEADY_SHARE = 3, 0.7
# It comes early in its line.
MOST_NUMBERS_BEFORE = 8
_NUMBER = re.compile(r"(\d+(?::\d\d)*(?:\.\d+)?(?:e[-+]?\d+)?)")
_MOST_DIGITS = 15
# A training log has a loss or a score beside its counter. A web server's has counters too.
_METRIC = re.compile(r"(?<![\d.])\d+\.\d+(?!\.?\d)")
_MARKED = re.compile(r"(?<![\w.,\[])\d+(?:\.\d{3})*[.,]\d+(?![.,]?\d)")
_WORD = re.compile(r"[^\W\d_]+")
_CHINESE_TIMES = {
    "耗时": " time",
    "用时": " time",
    "时间": " time",
    "毫秒": "ms",
    "秒": "s",
    "分钟": "min",
    "：": ":",
}


class NumberPlace(NamedTuple):
    """Where a number stands in a line: the texts round the numbers up to it, without their padding."""

    texts: tuple[str, ...]

    @property
    def name(self) -> str:
        words = _WORD.findall(self.texts[-1])
        return f"the number after {quoted(words[-1])}" if words else "a number with no name"


def find_counter(lines: Iterable[str], stamps: Stamps) -> NumberPlace | None:
    """Of the whole numbers that rise steadily, the one that does so most often, and then the first."""
    values: dict[NumberPlace, list[int]] = defaultdict(list)
    for line in lines:
        rest = _with_points(stamps.split(line)[1])
        pieces = _NUMBER.split(rest) if _METRIC.search(rest) else []
        for at, number in enumerate(pieces[1::2][:MOST_NUMBERS_BEFORE]):
            if _is_whole(number):
                values[_place(pieces, at)].append(int(number))
    rises = {place: _steady_rises(numbers) for place, numbers in values.items()}
    best = max(rises, key=rises.__getitem__, default=None)
    return best if best and rises[best] >= MIN_RISES else None


def _with_points(line: str) -> str:
    """A line that proves its decimal comma, as in "1.200 0,43", spelt as "1200 0.43"."""
    if {decimal_mark_in(number) for number in _MARKED.findall(line)} - {None} != {","}:
        return line
    return _MARKED.sub(lambda found: found[0].replace(".", "").replace(",", "."), line)


def _is_whole(number: str) -> bool:
    return number.isdigit() and len(number) <= _MOST_DIGITS


def _place(pieces: list[str], at: int) -> NumberPlace:
    return NumberPlace(tuple(text.strip() for text in pieces[: 2 * at + 1 : 2]))


def _steady_rises(numbers: list[int]) -> int:
    changes = Counter(b - a for a, b in pairwise(numbers) if b != a)
    stride, times = changes.most_common(1)[0] if changes else (0, 0)
    return times if stride > 0 and times >= STEADY_SHARE * changes.total() else 0


class UnnamedCounter(MarkReader):
    """Reads the lines that have a number in that place as if they called it a step."""

    def __init__(self, place: NumberPlace, stamps: Stamps) -> None:
        super().__init__(stamps=stamps)
        self._place = place

    def read(self, line: str, ended: bool = True) -> Mark | None:
        stamp, rest = self._stamps.split(line)
        pieces, at = _NUMBER.split(_with_points(rest)), len(self._place.texts) - 1
        if len(pieces) <= 2 * at + 1 or _place(pieces, at) != self._place:
            return super().read(line, ended)
        others = "".join([*pieces[: 2 * at + 1], ", ", *pieces[2 * at + 2 :]])
        for word, english in _CHINESE_TIMES.items():
            others = others.replace(word, english)
        mark = read_step_line(f"train step {pieces[2 * at + 1]}, {others}", ended)
        return mark and mark._replace(stamp=stamp)
