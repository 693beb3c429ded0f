"""Leaping over lines of one kind, for as long as their counter and clock keep a steady pace.

A leap that lands somewhere unexpected is halved, so the lines on both sides of a stall, a change of speed or
a restart are all read. Leaps then double again.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, count, pairwise

from cloudpulse.steps.mark import Mark, Measure
from cloudpulse.steps.text.lines import plain

# Less than the smallest slowdown that is reported, and more than a steady job wanders over many steps.
TOLERANCE = 0.2
# A clock in whole seconds is this far off over a leap and the pace that it is judged by.
CLOCK_SLACK_S = 1.5
# With no clock, a line's own timing may differ by this factor from the last one's.
LIKE_TIMING = 1.5
# A step's time that changes by this factor from one line to the next is never leapt over.
SUDDEN = 3
# With no clock, the time of a leap is right within this share. So many lines are tried for one to land on.
FAIR, FAIR_TRIES = 0.01, 16
# How much of the earlier pace is kept at each leap.
MEMORY = 0.75
# A number that falls this often, and on this share of its lines, counts nothing.
ERRATIC_FALLS, ERRATIC_SHARE = 50, 0.3
_OF_STEPS = (Measure.STEP, Measure.RATE, Measure.DURATION, Measure.INTERVAL)
# In place of a line's time. It is a sudden change from any value, even itself.
_UNREAD = -1.0
_DIGITS_ALONE = bytes(byte if byte in b"0123456789.\n" else ord(" ") for byte in range(256))
_NUMERAL = re.compile(rb"[\d.][\d.,:]*")


class Leaps:
    def __init__(self) -> None:
        self._lines = self._steps = self._seconds = 0.0
        # The steps from one line to the next. Several ranks may print each step, and one may lag.
        self._stride = 0.0
        self._last: Mark | None = None
        self._leap = 1

    def leap_through(
        self,
        places: Sequence[int],
        mark_at: Callable[[int], Mark | None],
        longest: int,
        sudden: Sequence[int],
        columns: Sequence[list[float]],
    ) -> Iterator[tuple[int, bool]]:
        """The places to read, each with whether some were left out before it. Those around `sudden` ones are.

        `columns` are the lines' own times, where no clock times them.
        """
        sums = [[0.0, *accumulate(column)] for column in columns]
        around = {bisect_right(places, place) - back for place in sudden for back in (1, 2)}
        stops = sorted({*around, len(places) - 1})
        at, falls = -1, 0
        while at < len(places) - 1 and falls < max(ERRATIC_FALLS, ERRATIC_SHARE * at):
            most = min(self._leap, stops[bisect_right(stops, at)] - at)
            reach = (
                _fair_leap(sums, at, min(most, self._lines_a_printed_second()))
                if sums
                else self._lines_a_second()
            )
            leap = min(most, max(longest, reach))
            start, end = self._last, mark_at(places[at + leap])
            is_steady = bool(start and end and self._expects(start, end, leap))
            if leap > 1 and not is_steady:
                self._leap = leap // 2
                continue
            # Lines may have been lost between two blocks.
            if start and end and (is_steady or at >= 0):
                self._add(start, end, leap, MEMORY if is_steady else 0.0)
                falls += not is_steady and end.value < start.value and end.epoch == start.epoch
            at += leap
            self._last, self._leap = end, max(2 * leap, FAIR_TRIES if sums else 0) if is_steady else 1
            yield places[at], leap > 1

    def _lines_a_second(self) -> int:
        """A recording has a row a second, and a steady log needs no more. Its clock may be in whole seconds."""
        return off_beat(int(self._lines / (self._seconds + CLOCK_SLACK_S)) or 1) if self._seconds else 1

    def _lines_a_printed_second(self) -> int:
        times = (
            1 / value if timing.measure is Measure.RATE else value
            for timing, value, _ in (self._last.timings if self._last else ())
            if timing.measure in _OF_STEPS and value
        )
        return int(1 / seconds) if (seconds := self._stride * max(times, default=0.0)) else 1

    def _expects(self, start: Mark, end: Mark, lines: int) -> bool:
        if (start.name, start.total, start.epoch) != (end.name, end.total, end.epoch) or not self._lines:
            return False
        # A log may show only the last line of each pass, and each of those counts. So does each line of "5K".
        if end.value == end.total or (end.grain > 1 and not end.is_bar):
            return False
        steps, due = end.value - start.value, self._steps / self._lines * lines
        if abs(steps - due) > TOLERANCE * due + self._stride:
            return False
        if (seconds := _seconds_between(start, end)) is None:
            pairs = zip(start.timings[:1], end.timings, strict=False)
            return all(a / LIKE_TIMING <= b <= a * LIKE_TIMING for (_, a, _), (_, b, _) in pairs)
        each = self._seconds / self._steps if self._steps > 0 else 0.0
        return abs(seconds - steps * each) <= (TOLERANCE * steps + self._stride) * each + CLOCK_SLACK_S

    def _add(self, start: Mark, end: Mark, lines: int, memory: float) -> None:
        steps = end.value - start.value
        self._lines = memory * self._lines + lines
        self._steps = max(memory * self._steps + steps, 0.0)
        self._seconds = max(memory * self._seconds + (_seconds_between(start, end) or 0.0), 0.0)
        if lines == 1 and steps > 0:
            self._stride = steps


def _fair_leap(sums: Sequence[list[float]], at: int, most: int) -> int:
    """The line that is read stands for those leapt over, so its times must be their mean."""
    for leap in range(most, max(most - FAIR_TRIES, 1), -1):
        end = at + leap + 1
        if all(math.isclose(leap * (s[end] - s[end - 1]), s[end] - s[at + 1], rel_tol=FAIR) for s in sums):
            return leap
    return 1


def off_beat(leap: int) -> int:
    """With n loader workers every nth step waits, and a leap that n divides would show all or none of those."""
    return next(length for length in count(leap) if math.gcd(length, 6) == 1)


def _seconds_between(start: Mark, end: Mark) -> float | None:
    if start.stamp is not None and end.stamp is not None:
        return end.stamp - start.stamp
    return None if start.elapsed is None or end.elapsed is None else end.elapsed - start.elapsed


def timed_columns(lines: list[bytes], read: Callable[[str], Mark | None]) -> list[list[float]]:
    """The numerals that make the times and speeds of these like lines, found without parsing each."""
    width = len(_NUMERAL.findall(lines[0]))
    if len(lines) <= width:
        return [[_UNREAD] * len(lines)]  # To read them all costs no more than to find out.
    if not (timed := _timed_numerals(lines[0], read)):
        return []
    text = b"\n".join(lines).translate(_DIGITS_ALONE, b",:")
    numerals = text.split()
    if len(numerals) == width * len(lines):
        values = {
            text: float(b".".join((b"0" + text).split(b".")[:2]))
            for at in timed
            for text in set(numerals[at::width])
        }
        return [[*map(values.__getitem__, numerals[at::width])] for at in timed]
    # As where 0.0001 becomes 1e-05: the lines with each count of numerals are a kind of their own.
    widths = [len(line.split()) for line in text.split(b"\n")]
    columns = [[_UNREAD] * len(lines) for _ in timed]
    for one in set(widths):
        group = [at for at, each in enumerate(widths) if each == one]
        for column, part in zip(columns, timed_columns([lines[at] for at in group], read), strict=False):
            for at, value in zip(group, part, strict=True):
                column[at] = value
    return columns


def sudden_changes(column: list[float]) -> list[int]:
    if max(column) <= SUDDEN * min(column):
        return []
    return [at for at, (a, b) in enumerate(pairwise(column), 1) if b > SUDDEN * a or a > SUDDEN * b]


def _timed_numerals(line: bytes, read: Callable[[str], Mark | None]) -> list[int]:
    """Which of a line's numerals make its times: those that change them when changed."""

    def times_in(text: bytes) -> list[float]:
        mark = read(plain(text))
        return [
            value
            for timing, value, _ in (mark.timings if mark else ())
            if timing.measure is not Measure.REMAINING
        ]

    times = times_in(line)
    changed = (
        line[: found.start()]
        + re.sub(rb"\d", lambda d: b"2" if d[0] == b"1" else b"1", found[0])
        + line[found.end() :]
        for found in (_NUMERAL.finditer(line) if times else ())
    )
    return [at for at, other in enumerate(changed) if times_in(other) != times]
