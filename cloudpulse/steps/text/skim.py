"""Reading many lines without parsing each: a long log's, or a fast job's as they come.

Lines that are the same but for their numbers are of one kind, and a few of them show what the kind tells.
Most kinds tell nothing and are only counted. Those that count steps are leapt through. Rare lines are read.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain

from cloudpulse.steps.counter import speed_of
from cloudpulse.steps.counters import MAX_ROWS, CounterSet
from cloudpulse.steps.mark import EPOCH, UNCOUNTED, Mark, Measure, Purpose
from cloudpulse.steps.text.leaps import Leaps, off_beat, sudden_changes, timed_columns
from cloudpulse.steps.text.lines import kinds_of, plain
from cloudpulse.steps.words import announces_pause

# About this many of a steady log's steps are read: in a week, one each twelve seconds.
WANTED_READINGS = 50_000
# A kind with fewer lines in a block is rare.
COMMON_LINES = 8
# More rare lines than this in a block are free text, and are read only where they may tell of progress.
MOST_RARE_LINES = 200
_FOLDED = bytes.maketrans(b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz")
_MAY_TELL = re.compile(
    rb"(?:step|iter|itr|batch|epoch|update|round|time|elapsed|took|/s|per.sec)[a-z_]*\W{0,4}0"
    rb"|0 ?(?:/ ?0|%\||m?s\b|sec|it\b|iter|step|batch|epoch|[a-z]+/s)"
)


class Skimmer:
    """Skims the blocks of one log, in order."""

    def __init__(self, read: Callable[[str], Mark | None], counters: CounterSet) -> None:
        self._read, self._counters = read, counters
        # Of the kinds that counted steps in the last block that had any.
        self._paces: dict[bytes, Leaps] = {}

    def skim(
        self, lines: list[bytes], share_of_log: float | None = None
    ) -> Iterator[tuple[str, Mark | None, bool]]:
        """The lines to read, each with its mark and whether it follows a leap. The others are passed over.

        With no share, the lines were written just now: their arrival times them, and the last says enough.
        """
        block = _Block(lines, self._read, self._paces)
        self._paces = {kind: self._paces.get(kind) or Leaps() for kind in block.counted} or self._paces
        wanted = block.wanted(self._paces, share_of_log)
        last = -1
        for place in [*sorted(wanted), len(lines)]:
            if place > last + 1:
                other_work = bisect_left(block.other_work, place) - bisect_right(block.other_work, last)
                self._counters.pass_over(place - last - 1, other_work)
            if place < len(lines) and (line := plain(lines[place])).strip():
                yield line, block.mark_at(place), wanted[place]
            last = place


class _Block:
    """The places of a block's lines, by what their kind tells."""

    def __init__(
        self, lines: list[bytes], read: Callable[[str], Mark | None], known: Iterable[bytes]
    ) -> None:
        self._lines, self._read = lines, read
        self.mark_at = cache(lambda place: read(plain(lines[place])))
        self.other_work: list[int] = []
        self._stamped: list[int] = []
        self._timed: list[list[int]] = []
        kinds = defaultdict(list)
        for place, kind in enumerate(kinds_of(lines)):
            kinds[kind].append(place)
        self.counted = {kind: kinds.pop(kind) for kind in known if kind in kinds}
        self._rare = self._telling(sorted(chain(*(p for p in kinds.values() if len(p) < COMMON_LINES))))
        # A table's header is a rare line, and must be read before its rows are judged.
        for place in self._rare:
            self.mark_at(place)
        for kind, places in kinds.items():
            if len(places) >= COMMON_LINES:
                self._sort_in(kind, places)
        self.other_work.sort()
        self._stamped.sort()

    def _sort_in(self, kind: bytes, places: list[int]) -> None:
        # An odd place too, since two sorts of line may take turns.
        probed = (places[0], places[1], places[len(places) // 2], places[-1])
        found = [mark for place in probed if (mark := self.mark_at(place))]
        if any(mark.name != UNCOUNTED for mark in found):
            self.counted[kind] = places
        elif any(mark.timings or mark.figures for mark in found):
            self._timed.append(places)
        else:
            self._stamped += places if found else ()
            self.other_work += places if announces_pause(plain(self._lines[places[0]])) else ()

    def wanted(self, paces: dict[bytes, Leaps], share_of_log: float | None) -> dict[int, bool]:
        """The places to read, each with whether lines of its kind were left out before it."""
        longest, own_times = len(self._lines), {}
        if share_of_log is not None:
            longest = max(
                int(sum(map(len, self.counted.values())) / max(WANTED_READINGS * share_of_log, 1)), 1
            )
            own_times = self._own_times()
        sudden = sorted(
            places[at]
            for places in chain(self.counted.values(), self._timed)
            for column in own_times.get(places[0], ())
            for at in sudden_changes(column)
        )
        wanted: dict[int, bool] = {}
        for kind, places in self.counted.items():
            mark_at = self._with_last_stamp if len(self._stamped) >= len(places) - 1 > 0 else self.mark_at
            reach, columns = longest, own_times.get(places[0], [])
            if (mark := self.mark_at(places[-1])) and mark.figures:
                # A line that is usual for its time need not be so for its wait or its tokens.
                reach, columns = off_beat(longest), []
            wanted.update(paces[kind].leap_through(places, mark_at, reach, sudden, columns))
        counts = [(place, mark) for place in wanted if (mark := self.mark_at(place))]
        most_kept = max(MAX_ROWS * (share_of_log or math.inf), 1)
        return (
            dict.fromkeys(chain(self._rare, self._clocks(counts), self._timings(counts, most_kept)), False)
            | wanted
        )

    def _with_last_stamp(self, place: int) -> Mark | None:
        mark, index = self.mark_at(place), bisect_left(self._stamped, place)
        above = self.mark_at(self._stamped[index - 1]) if mark and mark.stamp is None and index else None
        return mark._replace(stamp=above.stamp) if mark and above else mark

    def _own_times(self) -> dict[int, list[list[float]]]:
        """By each kind's first place. A clock shows a stall that was leapt over, and a step's own time does not."""
        marks = [self.mark_at(places[0]) for places in self.counted.values()]
        if all(mark.stamp is not None or mark.elapsed is not None for mark in marks if mark):
            return {}
        kinds = chain(self.counted.values(), self._timed)
        return {places[0]: timed_columns([self._lines[p] for p in places], self._read) for places in kinds}

    def _telling(self, rare: list[int]) -> list[int]:
        if len(rare) <= MOST_RARE_LINES:
            return rare
        telling = []
        for place in rare:
            line = self._lines[place].translate(_FOLDED)
            if _MAY_TELL.search(line):
                telling.append(place)
            elif announces_pause(line.decode("latin-1")):
                self.other_work.append(place)
        return telling

    def _clocks(self, counts: list[tuple[int, Mark]]) -> Iterable[int]:
        """A count with no time of its own may be timed by the last stamp before it."""
        after = (bisect_left(self._stamped, place) for place, mark in counts if mark.stamp is None)
        return [self._stamped[index - 1] for index in after if index]

    def _timings(self, counts: list[tuple[int, Mark]], most_kept: float) -> Iterable[int]:
        """A time on a line of its own belongs to the count before it. With no counts, each such line is a step."""
        if all(mark.role is Purpose.ASIDE for _, mark in counts):
            return chain(*(self._thinned(places, most_kept) for places in self._timed))
        following = ((places, bisect_left(places, place)) for places in self._timed for place, _ in counts)
        return [places[index] for places, index in following if index < len(places)]

    def _thinned(self, places: list[int], most_kept: float) -> list[int]:
        """Rates need not add up as durations must, so no more of them are read than a counter would keep."""
        mark = self.mark_at(places[0])
        speed = mark and mark.label != EPOCH and speed_of(mark)
        is_rate = speed and speed[0].measure is not Measure.STEP
        return places[:: max(int(len(places) / most_kept), 1)] if is_rate else places
