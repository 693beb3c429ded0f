"""All the counters of one stream or file: which of them a sighting is of, and what happens between their rows.

Text comes in line by line, through `see`. A table's column or an event file's tag comes in whole, through
`see_column`. Either way, `finished.training_in` then ranks and times them.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from cloudpulse.steps.counter import LAG_STRIDES, Counter, speed_of
from cloudpulse.steps.mark import EPOCH, UNCOUNTED, Mark, Measure, Purpose, Timing
from cloudpulse.steps.sightings import RowGap
from cloudpulse.steps.words import announces_pause

# A job has a few counters. One that draws a bar for each file must not fill the memory.
MAX_COUNTERS, MAX_LIVE_COUNTERS = 64, 16
# A line may hold a word that is never the same twice.
MAX_KINDS = 8
# Of more rows only every second is kept, and so on.
MAX_ROWS, MAX_LIVE_ROWS = 200_000, 4096
# Epochs differ a little in length, while an evaluation set is far smaller than the training set.
SIMILAR_TOTAL = 0.8
# Bars with no label are one counter only where their totals are this alike: one may be an evaluation.
SAME_TOTAL = 0.97
# A job prints at least this much as it starts, and seldom as much between two epochs.
MIN_START_UP_LINES = 15
# Of a rich bar, memory may hold only this.
_CELL = re.compile(r"\d+/\d+")
_NEARBY = Timing(Measure.NEARBY_CLOCK, "")


class CounterSet:
    def __init__(self, is_live: bool = False, has_runs: bool | None = None) -> None:
        """Live, steps that are taken again after a resume count again: the job is moving.

        `has_runs` says whether a count that begins again is another run's or another epoch's. In text, the
        lines between tell.
        """
        self._is_live, self._has_runs = is_live, has_runs
        self._most_rows = MAX_LIVE_ROWS if is_live else MAX_ROWS
        # Each counter's last few kinds of line.
        self._kinds: dict[Counter, list[tuple[object, ...]]] = {}
        self.place = 0
        # How many lines have told of other work, and for each counter how many had at its last row.
        self.other_work = 0
        self._other_work_at: dict[Counter, int] = {}
        # The last place at which other work was more than announced.
        self._proven_place = 0
        self._latest: Counter | None = None
        self._latest_epochs: Counter | None = None
        self._advanced: Counter | None = None
        self._advanced_bar: Counter | None = None
        # The place and time of the last stamp on a line with no counter.
        self._stamp: tuple[int, float] | None = None

    def __iter__(self) -> Iterator[Counter]:
        return iter(self._kinds)

    def see(self, line: str, mark: Mark | None, after_leap: bool = False) -> Counter | None:
        """The counter that the line gave a row, if any."""
        self.place += 1
        counter = self._see(mark, after_leap) if mark else None
        if mark and mark.role is Purpose.ASIDE:
            self.other_work += 1
        elif mark and (mark.is_bar or _CELL.fullmatch(line) or (counter and counter.is_evaluation)):
            # An evaluation's bar may have no label, but it advances while the training does not.
            self.other_work += counter is not None and counter.streak > 1
        elif counter is None or counter.streak < 2:
            self.other_work += announces_pause(line)
        if counter:
            if counter.streak > 1 and (counter.is_aside or counter.first.is_bar):
                self._proven_place = self.place
            self._other_work_at[counter] = self.other_work
        return counter

    def pass_over(self, lines: int, of_other_work: int) -> None:
        self.place += lines
        self.other_work += of_other_work

    def see_column(
        self,
        kind: Mark,
        places: Sequence[int],
        counts: Sequence[float],
        stamps: Sequence[float] | None = None,
        timings: Mapping[Timing, tuple[Sequence[float], float]] | None = None,
        epochs: Sequence[float] | None = None,
        pauses: Sequence[int] = (),
    ) -> None:
        """All the sightings of one counter. Each sequence has a value for each, and a time may be NaN.

        `kind` gives its name, label, role and total. `places` are the rows' numbers in the file, by which
        counters are seen to overlap or to follow each other. A timing comes with the size of its last digit.
        `pauses` are the places, in order, of the rows that tell of an evaluation or a checkpoint.
        Only the rows around a fall, a repeat, a new epoch or a pause are looked at one by one.
        """
        columns = timings or {}

        def mark_at(row: int) -> Mark:
            timed = tuple((timing, values[row], digit) for timing, (values, digit) in columns.items())
            stamp = stamps[row] if stamps and stamps[row] == stamps[row] else None
            return kind._replace(
                value=counts[row], stamp=stamp, epoch=epochs[row] if epochs else None, timings=timed
            )

        paused = {bisect_right(places, place) for place in pauses}
        edges = {row for row, (a, b) in enumerate(pairwise(counts), 1) if b <= a} | paused
        edges |= {row for row, (a, b) in enumerate(pairwise(epochs or ()), 1) if a != b}
        self._advanced = self._stamp = None
        for start, end in pairwise(sorted({0, *edges, len(counts)})):
            self.other_work += start in paused
            row = start
            while row < end:
                self.place = places[row] - 1
                counter = self.see("", mark_at(row))
                row += 1
                if counter and not counter.is_shared and start + 1 < row < end - 1:
                    counter.series.extend(slice(row, end - 1), places, counts, stamps, columns)
                    counter.pass_over(end - 1 - row, mark_at(end - 2))
                    row = end - 1

    def _see(self, mark: Mark, after_leap: bool) -> Counter | None:
        if mark.name == UNCOUNTED and not self._see_uncounted(mark):
            return None
        mark = self._with_epoch(mark)
        counter = self._counter_of(mark)
        if mark.role is Purpose.ASIDE:
            self._latest = None
        elif mark.name == EPOCH:
            self._latest_epochs = counter
        elif mark.name != UNCOUNTED:
            self._latest = counter
        if self.other_work > self._other_work_at.get(counter, 0):
            counter.gap |= RowGap.OTHER_WORK
            counter.gap |= RowGap.PROVEN if self._proven_place > counter.last_place else RowGap.NONE
        since = counter.last_place
        counter.has_epochs = self._latest_epochs is not None
        may_be_epoch = counter.has_epochs or self.place - since < MIN_START_UP_LINES
        may_be_epoch = may_be_epoch if self._has_runs is None else not self._has_runs
        is_row = counter.see(mark, self.place, may_be_epoch, after_leap)
        if mark.figures and not counter.is_aside:
            counter.printed.see(counter.steps, counter.mark.value, mark.figures)
        if not is_row:
            return None
        if mark.stamp is None and self._stamp and self._stamp[0] > since:
            counter.series.complete([(_NEARBY, self._stamp[1], 0.0)])
        if counter.is_counted:
            self._count_streak(counter)
        return counter

    def _with_epoch(self, mark: Mark) -> Mark:
        """An epoch on a line of its own tells a count's next pass from a resume or another writer."""
        if (
            not (self._latest_epochs and mark.total)
            or mark.epoch is not None
            or mark.is_bar
            or mark.name == EPOCH
        ):
            return mark
        # A count that is the same in each epoch tells no more than the epochs do.
        is_same = self._latest is not None and self._latest.mark.value == mark.value
        return mark if is_same else mark._replace(epoch=self._latest_epochs.mark.value)

    def _see_uncounted(self, mark: Mark) -> bool:
        """Whether the line can stand for steps by itself, as one with a speed or an epoch's time can."""
        if mark.stamp is not None:
            self._stamp = self.place, mark.stamp
        if (
            mark.figures
            and mark.role is not Purpose.ASIDE
            and (counter := self._latest or self._latest_epochs)
        ):
            counter.printed.see(counter.steps, counter.mark.value, mark.figures)
        if mark.role is Purpose.ASIDE or not mark.timings:
            return False
        # A time on a line of its own belongs to the count before it. An epoch's line may time a step too.
        of_steps = [t for t in mark.timings if mark.label != EPOCH or t[0].measure is Measure.STEP]
        for counter, timings in ((self._latest_epochs, mark.timings), (self._latest, of_steps)):
            if counter and not counter.first.is_bar:
                counter.series.complete(timings)
        return mark.label == EPOCH or speed_of(mark) is not None

    def _count_streak(self, counter: Counter) -> None:
        before = self._advanced_bar if counter.first.is_bar else self._advanced
        counter.streak = counter.streak + 1 if counter is before else 1
        counter.longest_streak = max(counter.longest_streak, counter.streak)
        self._advanced = counter
        # One line printed between two draws does not interrupt a bar.
        if counter.first.is_bar or counter.streak > 1:
            self._advanced_bar = counter

    def _counter_of(self, mark: Mark) -> Counter:
        label = "" if mark.is_bar else mark.label
        kind = (mark.name, mark.role, label, mark.timings[0][0] if mark.name == UNCOUNTED else None)
        alike = [each for each, own in self._kinds.items() if kind in own and _has_like_total(each, mark)]
        if alike and alike[0].is_shared:
            # Of several writers, it is the one that is closest behind.
            behind = [each for each in alike if each.mark.value - mark.value <= LAG_STRIDES * each.stride]
            alike = sorted(behind, key=lambda each: abs(mark.value - each.mark.value))
        if alike:
            return alike[0]
        if renamed := next((each for each in self if _is_renamed(each, mark)), None):
            self._kinds[renamed] = [*self._kinds[renamed][-MAX_KINDS:], kind]
            return renamed
        if len(self._kinds) >= (MAX_LIVE_COUNTERS if self._is_live else MAX_COUNTERS):
            older = sorted(self, key=lambda each: each.seen_place)[: len(self._kinds) // 2]
            shortest = min(older, key=lambda each: each.rows)
            del self._kinds[shortest]
            self._other_work_at.pop(shortest, None)
        counter = Counter(mark, self.place, self._most_rows, self._is_live)
        self._kinds[counter] = [kind]
        return counter


def are_like_totals(one: float | None, other: float | None, least: float = SIMILAR_TOTAL) -> bool:
    return bool(one and other and least <= one / other <= 1 / least)


def _has_like_total(counter: Counter, mark: Mark) -> bool:
    total = counter.first.total
    least = SIMILAR_TOTAL if mark.epoch is not None or mark.role is Purpose.TRAINING else SAME_TOTAL
    return total == mark.total or mark.name == EPOCH or are_like_totals(total, mark.total, least)


def _is_renamed(counter: Counter, mark: Mark) -> bool:
    """The count goes on, on lines that are as before but for their words: "frozen step", then "step"."""
    last = counter.mark
    if (last.name, last.role, last.total) != (mark.name, mark.role, mark.total) or not counter.is_counted:
        return False
    is_timed_alike = (last.stamp is None, len(last.timings)) == (mark.stamp is None, len(mark.timings))
    return is_timed_alike and counter.rows > 2 and not counter.is_shared and counter.goes_on_to(mark)
