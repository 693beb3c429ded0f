"""The live driver: a stream of a job's output in, readings out.

A count that comes alone is timed by its arrival. Counts that come together, such as a log's history, are timed
as in a finished log. At each poll the counters are ranked by all that they have shown so far.
"""

from __future__ import annotations

from collections import deque
from itertools import pairwise

from cloudpulse.model.run import Reading
from cloudpulse.steps.choose import MAX_ASIDE_PASSES, Contender, counts_items, training_among
from cloudpulse.steps.counter import Counter, speed_of
from cloudpulse.steps.counters import MAX_LIVE_ROWS, CounterSet, are_like_totals
from cloudpulse.steps.intervals import TimeSource
from cloudpulse.steps.left import steps_left
from cloudpulse.steps.mark import AXIS, EPOCH, UNCOUNTED, Format, Mark, Measure, Purpose
from cloudpulse.steps.sightings import RowGap
from cloudpulse.steps.text.lines import LineSplitter, plain_lines
from cloudpulse.steps.text.marks import BARS, MarkReader
from cloudpulse.steps.text.skim import Skimmer
from cloudpulse.steps.text.step_line import read_step_line
from cloudpulse.steps.timing import (
    NOTICEABLE_PAUSE,
    TimedRows,
    at_speed_of,
    rate_of,
    run_ends_of,
    runs_in,
    timeline_of,
)

FORMATS: tuple[Format, ...] = (*BARS, read_step_line)

# Text is split this much at a time, so that the memory in use does not grow with the chunk.
BLOCK_BYTES = 1 << 16
# Within this many seconds of a chunk's arrival, a clock of whole seconds adds nothing to what is known.
RECENT_SECONDS = 2
# Where epochs are shorter than the time between readings, every reading follows a break. After this many
# in a row the pauses are counted as part of the steps' time, since nothing else can be measured. A job
# that has given a true rate gets longer: a mix of both kinds would look like a slowdown.
BREAKS_UNTIL_FIRST_RATE = 3
BREAKS_AFTER_A_RATE = 12
# With no counter in sight, a rate is believed once it has been printed this often.
MIN_LONE_RATES = 3
# A job's first lines may lack the times that the others have.
COUNTS_TO_SHOW_A_CLOCK = 8
# How long a counter that came to its end is waited for while another advances.
MAX_WAIT_SECONDS = 120


class StepReader:
    """Reads one stream. Its readings rise strictly in time and in steps."""

    def __init__(self, pattern: str | None = None) -> None:
        self.pattern = pattern
        self._marks = MarkReader(pattern)
        # For lines that are tried out of their order.
        self._trial_marks = MarkReader(pattern)
        self._lines = LineSplitter()
        self._last_line_length = 0
        self._counters = CounterSet(is_live=True)
        self._skimmer = Skimmer(self._marks.read, self._counters)
        self._arrivals: dict[Counter, _Arrivals] = {}
        self._last: Reading | None = None
        self._step_shift = 0.0
        self._polled_place = 0
        self._polled_time: float | None = None
        self.training: Counter | None = None
        # Other work was the last to advance, so the training's silence is no stall.
        self.evaluating = False
        # At how many polls other work had advanced.
        self.aside_marks = 0
        # How often the readings so far turned out to be of other work, such as preparing data.
        self.corrections = 0
        self.steps_left: float | None = None
        # It advanced last at this poll, and nothing says yet what it counts.
        self.unknown_bar: Counter | None = None

    @property
    def unit(self) -> str:
        return (self.training and self.training.mark.unit) or "it"

    @property
    def has_counter(self) -> bool:
        """False where the steps are made up from printed rates."""
        return self.training is None or self.training.is_counted

    @property
    def counted_line(self) -> str:
        """The last line that advanced the training's counter."""
        arrivals = self._arrivals.get(self.training) if self.training else None
        return arrivals.line if arrivals else ""

    @property
    def has_no_clock(self) -> bool:
        """The counts so far cannot be timed, so more of the same would give no history."""
        counted = [each for each in self._arrivals if len(each.series) >= COUNTS_TO_SHOW_A_CLOCK]
        return bool(counted) and not any(timeline_of(each.series) for each in counted)

    def feed(self, data: bytes, arrived: float) -> list[Reading]:
        """The readings in a chunk whose last byte was written at `arrived`."""
        self.absorb(data)
        return self.readings(arrived)

    def absorb(self, data: bytes, is_recent: bool = False) -> None:
        """Take in part of a chunk. `readings` ends the chunk. All of a recent one was written just now."""
        for start in range(0, len(data), BLOCK_BYTES):
            lines = self._lines.split_raw(data[start : start + BLOCK_BYTES])
            # A pattern may tell lines apart by their digits, which skimming does not.
            if is_recent and not self.pattern:
                seen = self._skimmer.skim(lines)
            else:
                seen = ((line, self._marks.read(line), False) for line in plain_lines(lines))
            for line, mark, after_leap in seen:
                self._last_line_length = len(line)
                self.see(line, mark, after_leap)

    def see(self, line: str, mark: Mark | None, after_leap: bool = False) -> None:
        """Take in one line or row that is already parsed."""
        if (counter := self._counters.see(line, mark, after_leap)) and not counter.is_aside:
            if counter not in self._arrivals:
                self._arrivals[counter] = _Arrivals(counter)
            self._arrivals[counter].line = line

    def skip(self) -> None:
        """Text was lost, so what comes next may start within a line."""
        self._lines.drop_unfinished()

    def would_count(self, line: bytes) -> bool:
        """Whether a whole line has the training's counter, or any while that is unknown. Nothing is taken in."""
        for text in LineSplitter().split(line + b"\n"):
            if (mark := self._trial_marks.read(text)) and mark.name != UNCOUNTED:
                return self.training is None or mark.is_bar or mark.name == self.training.mark.name
        return False

    def interrupt(self) -> None:
        """The time up to the next count says nothing about speed."""
        for counter in self._arrivals:
            counter.gap |= RowGap.NEW_PASS

    def readings(self, arrived: float, stamp_shift: float | None = None) -> list[Reading]:
        """The readings in all that was absorbed since the last call.

        Where a writer holds its records back, `stamp_shift` puts their own stamps on the clock of `arrived`.
        """
        line, self.unknown_bar = self._lines.unfinished, None
        # A bar that a narrow terminal cuts is whole once it is as wide as the draw before it.
        is_cut_bar = len(line) == self._last_line_length and "%|" in line
        mark = self._marks.read(line, ended=is_cut_bar) if line else None
        if mark and mark.name != UNCOUNTED:
            self.see(line, mark)
            self._lines.drop_unfinished()
        if self._counters.place == self._polled_place:
            return []
        self._arrivals = {each: self._arrivals[each] for each in self._counters if each in self._arrivals}
        advanced = [each for each in self._arrivals if each.last_place > self._polled_place]
        for counter in advanced:
            is_followed = self._is_followed_by_other_work(counter, counter.last_place)
            if stamp_shift is not None and counter.mark.stamp is not None:
                self._arrivals[counter].time(counter.mark.stamp + stamp_shift, self._polled_time, False)
            else:
                self._arrivals[counter].time(arrived, self._polled_time, is_followed)
            # Other text may have been added to an old log long after its last count.
            is_first = self._polled_time is None and stamp_shift is None
            if is_first and counter.rows > 1 and counter.seen_place < self._counters.place:
                counter.gap |= RowGap.NEW_PASS
        self.unknown_bar = _unknown_bar_among(advanced)
        if any(counter is not self.training for counter in advanced):
            self._choose()
        since = self.training.last_place if self.training else 0
        self.evaluating = self._is_followed_by_other_work(self.training, since)
        self.aside_marks += self._is_followed_by_other_work(self.training, self._polled_place)
        self._polled_place = self._counters.place
        self._polled_time = arrived if advanced else self._polled_time
        if self.training not in self._arrivals:
            return []
        readings = self._rising(self._arrivals[self.training].unsent)
        self.steps_left = steps_left(self.training, self._counters)
        return readings

    def _is_followed_by_other_work(self, own: Counter | None, place: int) -> bool:
        return any(_is_other_work_since(each, place) for each in self._counters if each is not own)

    def _choose(self) -> None:
        known = [arrivals.candidate for arrivals in self._arrivals.values() if arrivals.is_believed]
        known = [a for a in known if not any(counts_items(a.counter, b.counter) for b in known)]
        known = [each for each in known if not each.counter.is_evaluation] or known
        old = self.training
        going = [each for each in known if not any(_has_given_way(each, later) for later in known)]
        if not going or (new := training_among(going, old).counter) is old:
            return
        self.training = new
        unsent = self._arrivals[new].unsent
        if old is None or self._last is None:
            self._step_shift = -self._arrivals[new].others_steps
            return
        was_training = old.passes > 1 or _is_same_loop(old, new)
        self.corrections += old.is_outer or old.is_evaluation or not (old.is_counted and was_training)
        while len(unsent) > 1 and unsent[0].time <= self._last.time:
            unsent.popleft()
        if unsent:
            unsent[0] = unsent[0]._replace(after_break=True)
            done = new.stride if new.first_place < old.last_place else unsent[0].step
            self._step_shift = self._last.step + done - unsent[0].step

    def _rising(self, unsent: deque[Reading]) -> list[Reading]:
        kept = []
        lost_break = False
        while unsent:
            time, step, after_break, printed = unsent.popleft()
            step, lost_break = step + self._step_shift, lost_break or after_break
            if not self._last or (time > self._last.time and step > self._last.step):
                self._last = Reading(time, step, lost_break and self._last is not None, printed)
                kept.append(self._last)
                lost_break = False
        if lost_break and self.training:
            self.training.gap |= RowGap.NEW_PASS
        return kept


class _Arrivals:
    """One counter's rows, timed as they come."""

    def __init__(self, counter: Counter) -> None:
        self.candidate = Contender(counter, 0.0, 0.0, TimeSource.REMAINING)
        self.line = ""
        # Those of earlier jobs in the same log.
        self.others_steps = 0.0
        self.last: Reading | None = None
        self.unsent: deque[Reading] = deque(maxlen=MAX_LIVE_ROWS)
        self._counter = counter
        # The seconds a step in the last two spans. The very last may end in a count that was drawn late.
        self._paces: deque[float] = deque(maxlen=2)
        self._was_followed = False
        self._breaks_left = BREAKS_UNTIL_FIRST_RATE

    @property
    def is_believed(self) -> bool:
        """One line that names a step may be a setting."""
        counter = self._counter
        if counter.is_counted:
            return counter.first.is_bar or counter.rows > 1
        return bool(self._printed_rate()) and (counter.first.is_rate or counter.rows >= MIN_LONE_RATES)

    def time(self, now: float, polled: float | None, is_followed: bool) -> None:
        """`polled` is when any counter last advanced. A count that other work followed came at an unknown time."""
        counter, series, last = self._counter, self._counter.series, self.last
        # The series opens with the last row of the poll before.
        gaps = series.gaps[last is not None :]
        may_be_old = len(gaps) > 1 and (last is None or now - last.time > RECENT_SECONDS)
        timeline = (
            timeline_of(series) if may_be_old and counter.is_counted and not self._has_resumed() else None
        )
        if (
            timeline
            and timeline.intervals.evidence < TimeSource.THROUGHPUT
            and timeline.seconds > RECENT_SECONDS
        ):
            readings = self._dated(timeline, now)
            self._add_up(
                timeline.seconds, timeline.seconds * rate_of(timeline.readings), timeline.intervals.evidence
            )
            self._breaks_left = BREAKS_AFTER_A_RATE
        elif not counter.is_counted:
            # A printed rate is taken to have held since the one before.
            readings = [Reading(now, last.step + self._printed_rate() * (now - last.time) if last else 0.0)]
        else:
            gap = RowGap.NEW_PASS if is_followed or self._was_followed else max(gaps, default=0)
            readings = [Reading(now, counter.steps, self._is_break(gap, now))]
            if last and polled is not None:
                began = polled if readings[0].after_break else last.time
                self._add_up(now - began, counter.steps - last.step, TimeSource.CLOCK)
        self._was_followed = is_followed
        readings = counter.printed.onto(readings) if counter.is_counted else readings
        if self.unsent or self.is_believed or counter.is_counted:
            self.unsent += readings
        self.last = readings[-1]
        series.keep_last()

    def _has_resumed(self) -> bool:
        """By a bar's clock its new counts all came just now. So few would be dated into the pause before them."""
        series = self._counter.series
        clocks = [series.column(timing)[1:] for timing in series.digits if timing.measure is Measure.ELAPSED]
        if (
            not (self.last and clocks and self._counter.mark.is_bar)
            or max(series.gaps[1:]) >= RowGap.NEW_PASS
        ):
            return False
        return 0 <= clocks[0][-1] - clocks[0][0] <= RECENT_SECONDS

    def _add_up(self, seconds: float, steps: float, evidence: TimeSource) -> None:
        counter, before, rate, best = self.candidate
        if seconds > 0:
            rate = (rate * before + steps) / (before + seconds)
            self.candidate = Contender(counter, before + seconds, rate, min(best, evidence))

    def _printed_rate(self) -> float:
        speed = speed_of(self._counter.mark)
        return speed[1] if speed and speed[0].measure is Measure.RATE else 0.0

    def _dated(self, timeline: TimedRows, now: float) -> list[Reading]:
        """Only differences of the log's own times are used, so its zone and skew do not matter."""
        counter, last = self._counter, self.last
        # An earlier run in the same log, at another speed, was another job's.
        ends = counter.run_ends if last else run_ends_of(counter, timeline.readings)
        runs = runs_in(timeline.readings, ends)
        first, *later = at_speed_of(runs, rate_of(runs[-1])) if len(runs) > 1 else timeline.readings
        if last is None:
            self.others_steps = max((end for end in ends if end < first.step), default=0.0)
        # The last few counts may be too close together to time, and so lengthen the span before.
        before, end = list(pairwise((first, *later)))[-1]
        each = (end.time - before.time) / max(end.step - before.step, 1)
        end = later[-1] = Reading(
            end.time + (counter.steps - end.step) * each, counter.steps, end.after_break
        )
        # Redraws tell how long before the chunk's end the last count came.
        now -= counter.idle_seconds if counter.idle_seconds > 1 else 0
        scale = 1.0
        if last is None:
            later.insert(0, first._replace(after_break=True))
        elif (
            timeline.intervals.evidence > TimeSource.ELAPSED and now > last.time and not later[0].after_break
        ):
            # A burst fills the time since the one before, whatever its durations leave out.
            scale = (now - last.time) / (end.time - first.time)
        return [reading._replace(time=now - scale * (end.time - reading.time)) for reading in later]

    def _is_break(self, gap: int, now: float) -> bool:
        if self.last is None:
            return True
        each = (now - self.last.time) / max(self._counter.steps - self.last.step, 1e-9)
        if gap >= RowGap.NEW_PASS or (gap and each > NOTICEABLE_PAUSE * min(self._paces, default=0.0)):
            self._breaks_left -= 1
            if self._breaks_left >= 0:
                return True
        elif not gap:
            self._breaks_left = BREAKS_AFTER_A_RATE
        self._paces.append(each)
        return False


def _unknown_bar_among(advanced: list[Counter]) -> Counter | None:
    """A count out of a total serves as a bar. At a bar's end, the job may have gone on to other work."""
    last = max(advanced, key=lambda each: each.last_place, default=None)
    if last is None or last.is_known or last.first.role is not Purpose.UNKNOWN:
        return None
    is_under_way = not last.is_at_end if last.mark.total else last.first.is_bar
    return last if is_under_way and last.first.name != EPOCH else None


def _is_other_work_since(counter: Counter, place: int) -> bool:
    """With no label to say so, it advances twice in a row, or is a bar that has just begun."""
    if counter.is_aside:
        return counter.seen_place > place
    has_begun = counter.first.is_bar and counter.mark.value <= counter.stride
    return counter.last_place > place and (counter.streak > 1 or has_begun)


def _is_same_loop(old: Counter, new: Counter) -> bool:
    """Under another label or tag."""
    is_logged_alike = old.first.name == new.first.name == AXIS and old.stride == new.stride
    return is_logged_alike or are_like_totals(old.mark.total, new.mark.total)


def _has_given_way(earlier: Contender, later: Contender) -> bool:
    """However much time a counter once covered, it is of no use live if the job has gone on to another."""
    old, new = earlier.counter, later.counter
    if not (new.is_counted and new.streak > 1 and new.first_place > old.last_place):
        return False
    if new.passes > MAX_ASIDE_PASSES or new.first.role > old.first.role:
        return True
    if new.first.role < old.first.role or not old.is_at_end:
        return False
    is_no_evaluation = not new.first.is_bar or (old.first.is_bar and old.passes == 1)
    has_outlasted = is_no_evaluation and later.seconds > min(earlier.seconds, MAX_WAIT_SECONDS)
    return has_outlasted or _is_same_loop(old, new)
