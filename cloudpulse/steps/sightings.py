"""The sightings of one counter, with every timing that came with them, in bounded memory."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from enum import IntFlag
from itertools import compress, pairwise, repeat

from cloudpulse.steps.mark import EPOCH, Mark, Measure, Timed, Timing

# A line has a few timings. Free text between the lines may seem to have any number.
MAX_TIMINGS = 10


class RowGap(IntFlag):
    """What lies between a row and the one before."""

    NONE = 0
    OTHER_WORK = 1
    # The other work was more than announced: its own count advanced, or the job resumed.
    PROVEN = 2
    NEW_PASS = 4
    NEW_RUN = 8


class Sightings:
    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        # Steps so far, the counter as it was printed, and the steps since the line before.
        self.steps = array("d")
        self.counts = array("d")
        self.strides = array("d")
        self.stamps = array("d")
        self.places = array("d")
        self.gaps = array("B")
        self.total: float | None = None
        self.counts_epochs = False
        # The size of each timing's last digit.
        self.digits: dict[Timing, float] = {}
        self._columns: dict[Timing, array[float]] = {}
        # How long the file says that all the rows took: by a total, or by the stamps around them.
        self.span: float | None = None
        # How much later than its stamp each count may have been reached, where the stamps do not show it.
        self.tick: float | None = None
        # False once rows have been handed on.
        self.is_whole = True
        self._keep_every = 1
        self._added = 0

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, mark: Mark, steps: float, place: int, gap: RowGap, after_leap: bool = False) -> None:
        """After a leap over like lines, the line before is unseen, and the stride is taken to be as it was."""
        stride = math.nan if not self.steps else self.strides[-1] if after_leap else steps - self.steps[-1]
        # The newest row is always kept, until the next takes its place.
        if self._added % self._keep_every and not (gap or self.gaps[-1]):
            self._keep(slice(-1))
        self._added += 1
        if len(self) >= self._most_rows:
            self._thin()
        self.total, self.counts_epochs = mark.total, mark.name == EPOCH
        self.steps.append(steps)
        self.counts.append(mark.value)
        self.strides.append(stride)
        self.stamps.append(math.nan if mark.stamp is None else mark.stamp)
        self.places.append(place)
        self.gaps.append(gap)
        self.complete(mark.timings)

    def extend(
        self,
        rows: slice,
        places: Sequence[int],
        counts: Sequence[float],
        stamps: Sequence[float] | None,
        timings: Mapping[Timing, tuple[Sequence[float], float]],
    ) -> None:
        """Add rows of a table that rise on from the last, with nothing between them."""
        earlier, added = self.steps[-1] - self.counts[-1], counts[rows]
        self.strides.extend(b - a for a, b in pairwise([self.counts[-1], *added]))
        self.steps.extend(earlier + count for count in added)
        self.counts.extend(added)
        self.places.extend(places[rows])
        self.stamps.extend(stamps[rows] if stamps else repeat(math.nan, len(added)))
        self.gaps.extend(repeat(RowGap.NONE, len(added)))
        for timing in self._columns.keys() & timings.keys():
            self._columns[timing].extend(timings[timing][0][rows])
        while len(self) > self._most_rows:
            self._thin()

    def drop_after(self, steps: float) -> None:
        self._keep(slice(max(bisect_right(self.steps, steps), 1)))

    def keep_last(self) -> None:
        self._keep(slice(len(self) - 1, None))
        self._keep_every, self.is_whole = 1, False

    def complete(self, timings: Iterable[Timed]) -> None:
        """Give the last row the timings that it lacks."""
        rows = len(self.steps)
        for timing, value, digit in timings if rows else ():
            column = self._columns.get(timing)
            if column is None:
                if len(self._columns) >= MAX_TIMINGS:
                    least = min(self._columns, key=self._worth)
                    del self._columns[least], self.digits[least]
                column = self._columns[timing] = array("d")
                self.digits[timing] = digit
            if len(column) < rows:
                if len(column) < rows - 1:
                    column.extend(repeat(math.nan, rows - 1 - len(column)))
                column.append(value)
                if digit < self.digits[timing]:
                    self.digits[timing] = digit

    def column(self, timing: Timing) -> array[float]:
        """NaN where a row has no such timing."""
        column = self._columns[timing]
        return column + array("d", repeat(math.nan, len(self) - len(column)))

    def _worth(self, timing: Timing) -> tuple[bool, int]:
        return timing.measure is not Measure.PART, len(self._columns[timing])

    def _numbers(self) -> list[array[float]]:
        return [self.steps, self.counts, self.strides, self.stamps, self.places, *self._columns.values()]

    def _keep(self, rows: slice) -> None:
        start, end, _ = rows.indices(len(self))
        del self.gaps[end:], self.gaps[:start]
        for column in self._numbers():
            del column[end:], column[:start]

    def _thin(self) -> None:
        """Keep every second row, from here on too."""
        kept = [index % 2 == 0 or index == len(self) - 1 for index in range(len(self))]
        for index in range(1, len(self) - 1, 2):
            self.gaps[index + 1] |= self.gaps[index]
        for column in self._numbers():
            column[:] = array("d", compress(column, kept))
        self.gaps = array("B", compress(self.gaps, kept))
        self._keep_every *= 2
