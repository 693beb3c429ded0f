"""One counter: how it counts on over epochs, restarts and ranks that lag, and the rows that it leaves."""

from __future__ import annotations

from cloudpulse.steps.mark import EPOCH, PERCENT, UNCOUNTED, WHOLE_PASS, Mark, Measure, Purpose, Timing
from cloudpulse.steps.printed import Printed
from cloudpulse.steps.sightings import RowGap, Sightings

# Bars are drawn, and ranks print, up to this many strides behind the true count.
LAG_STRIDES = 2
# No counter leaps this many times its stride from one line to the next.
SUDDEN = 4
# One look at the stack may come just after a step, as an evaluation begins.
LOOKS_AT_AN_EVALUATION = 2
_SPEEDS = (Measure.RATE, Measure.THROUGHPUT, Measure.STEP)


class Counter:
    """One bar, one kind of line or one column, over all its passes. A place is a line's or a row's number."""

    def __init__(self, mark: Mark, place: int, most_rows: int, counts_redone: bool) -> None:
        self.first = mark
        self.mark = mark._replace(value=0.0)
        self.series = Sightings(most_rows)
        self.printed = Printed(mark.name not in (EPOCH, PERCENT, WHOLE_PASS), most_rows)
        self.rows = 0
        self.passes = 1
        self.stride = 0.0
        # The places of its first sighting, its last row and its last sighting.
        self.first_place = self.last_place = self.seen_place = place
        # Where this pass began.
        self.pass_place = place
        # It has begun again within one run, or an epoch has ended while it went on.
        self.has_gone_round = self.spans_epochs = False
        # Rows with no other counter's between. An outer epoch bar never gets past one.
        self.streak = self.longest_streak = 0
        # The steps after which another run began.
        self.run_ends: list[float] = []
        # Another counter is of epochs.
        self.has_epochs = False
        # Another writer prints the same lines, with a count of its own.
        self.is_shared = False
        # How long its bar was drawn on after the last row.
        self.idle_seconds = 0
        # What has happened since its last row.
        self.gap = RowGap.NONE
        # Looks at the job's stack, as it advanced, have settled what it counts.
        self.is_known = self.is_evaluation = False
        self._looks = 0
        self._counts_redone = counts_redone
        self._earlier_steps = 0.0
        self._row_steps = -1.0
        self._gain = 0.0
        # The count and the steps at which the pass before ended.
        self._previous_end = self._previous_steps = 0.0
        self._rounded = _Rounded()

    @property
    def steps(self) -> float:
        return self._earlier_steps + self.mark.value

    @property
    def is_counted(self) -> bool:
        """False where the lines have only durations or speeds, from which the steps are made up."""
        return self.first.name != UNCOUNTED and not self.first.is_rate

    @property
    def is_aside(self) -> bool:
        return self.first.role is Purpose.ASIDE

    @property
    def is_outer(self) -> bool:
        """It counts epochs, by its name or by never advancing twice in a row."""
        is_loop = self.first.is_bar and not self.is_aside and self.first.name != WHOLE_PASS
        return self.first.name == EPOCH or (is_loop and self.longest_streak < 2)

    @property
    def is_at_end(self) -> bool:
        """A bar that is not left on the screen ends without drawing its total."""
        total = self.mark.total
        return total is None or total - self.mark.value <= LAG_STRIDES * self.stride

    def seen_within(self, an_evaluation: bool) -> None:
        self._looks += 1
        self.is_evaluation = an_evaluation and self._looks >= LOOKS_AT_AN_EVALUATION
        self.is_known = self.is_evaluation or not an_evaluation

    def goes_on_to(self, mark: Mark) -> bool:
        return 0 < mark.value - self.mark.value <= LAG_STRIDES * self.stride

    def goes_on_within(self, mark: Mark) -> bool:
        """From the middle of a pass."""
        return self.goes_on_to(mark) and self.mark.value > self.stride and not self.is_at_end

    def see(self, mark: Mark, place: int, may_be_epoch: bool, after_leap: bool = False) -> bool:
        """Whether the mark made a row. Unless a count that starts again `may_be_epoch`, it is another run's."""
        self.seen_place = place
        mark = self._counted(mark, after_leap)
        last, passes = self.mark, self.passes
        if self._is_next_pass(mark):
            self._restart(mark, may_be_epoch, may_resume=False)
        elif mark.value < last.value:
            if not self._is_restart(mark):
                return False
            self._restart(mark, may_be_epoch, may_resume=True)
        elif passes > 1 and self._leaps_to_checkpoint(mark):
            self._earlier_steps = self._previous_steps - self._previous_end
            self.mark, self.passes = last._replace(value=self._previous_end), passes - 1
            self._restart(mark, may_be_epoch, may_resume=True)
            self.mark = last._replace(value=mark.value - self.stride)
        elif passes > 1 and not after_leap and self._is_first_writers(mark):
            self._undo_restart()
        elif passes > 1 and self._is_from_previous_pass(mark):
            return False
        elif mark.epoch != last.epoch:
            self.gap |= RowGap.OTHER_WORK
            self.spans_epochs |= (
                self.rows > 1 and None not in (mark.epoch, last.epoch) and self.goes_on_within(mark)
            )
        gain = mark.value - self.mark.value
        if 0 < gain < self._gain and _is_drawn_late(last, mark):
            # Should the bar go on after all, its next draw has these steps too.
            self._gain = 0.0
            return False
        if gain and (self.mark.value or not self.stride or mark.is_bar):
            # The first count seen may be from the middle of a run, and so no stride at all.
            self.stride = max(gain, self.stride / 2) if self.rows > 1 else gain
        self._gain = gain if self.mark.value else 0.0
        self.mark = mark
        # A bar is drawn at 0 before its first, slow step; a line that says 0 is printed after it.
        opens = not (mark.value or mark.is_bar or mark.grain > 1) and (not self.rows or self.passes > passes)
        if not (opens or (gain and self.steps > self._row_steps)):
            if mark.value == last.value and (mark.value or not mark.is_bar):
                self.series.complete(mark.timings)
                self.idle_seconds += (mark.elapsed or 0) - (last.elapsed or 0)
            return False
        self.series.add(mark, self.steps, place, self.gap, after_leap)
        self.rows, self.last_place, self._row_steps, self.gap = self.rows + 1, place, self.steps, RowGap.NONE
        self.idle_seconds = 0
        return True

    def pass_over(self, rows: int, mark: Mark) -> None:
        """Go on to `mark`, by that many rows that plainly rose, one after the other."""
        self.mark, self.rows, self.streak = mark, self.rows + rows, self.streak + rows
        self.longest_streak = max(self.longest_streak, self.streak)

    def _counted(self, mark: Mark, after_leap: bool) -> Mark:
        """The mark with its true count."""
        if self.is_counted:
            if after_leap:
                self._rounded = _Rounded()
            elif mark.grain > 1 and not mark.is_bar:
                return mark._replace(value=self._rounded.count(mark, self.mark.value, self._gain))
            return mark
        # A line with no counter counts once, or, beside a clock, as much as its speed makes of the time.
        last, speed = self.mark, speed_of(mark)
        if speed is None or mark.stamp is None or last.stamp is None:
            return mark._replace(value=last.value + 1)
        return mark._replace(value=last.value + speed[1] * max(mark.stamp - last.stamp, 0))

    def _is_next_pass(self, mark: Mark) -> bool:
        """A log may hold one line an epoch, always with the same count."""
        last = self.mark
        if not last.value or mark.value > last.value:
            return False
        if mark.epoch is not None and last.epoch is not None and mark.epoch != last.epoch:
            return mark.epoch > last.epoch and (mark.value < last.value or self.stride >= last.value / 2)
        shows_only_ends = mark.is_bar and mark.value == mark.total == self.stride
        return shows_only_ends and (mark.timings != last.timings or mark.name == WHOLE_PASS)

    def _is_restart(self, mark: Mark) -> bool:
        """A lower count may also be a rank that lags, or an outer bar with the same total."""
        last = self.mark
        if mark.elapsed is not None and last.elapsed and mark.value and mark.elapsed >= last.elapsed:
            return False
        return mark.value <= last.value / 2 or last.value - mark.value > LAG_STRIDES * self.stride

    def _restart(self, mark: Mark, may_be_epoch: bool, may_resume: bool) -> None:
        last = self.mark
        self._previous_end, self._previous_steps = last.value, self.steps
        done = max(last.total or 0, last.value) if self.is_at_end else last.value
        self.gap |= RowGap.NEW_PASS
        if may_resume and mark.value > max(last.value / 2, self.stride):
            # Resumed from a checkpoint: the steps up to it were counted already.
            done = done - (mark.value - self.stride) if self._counts_redone else 0.0
            self.gap |= RowGap.NEW_RUN
        elif _is_new_run(last, mark, may_be_epoch):
            self.gap |= RowGap.NEW_RUN
            self.run_ends.append(self._row_steps)
        self.has_gone_round |= not self.gap & RowGap.NEW_RUN
        self.pass_place, self.spans_epochs = self.seen_place, False
        self._earlier_steps += done
        self.mark = last._replace(value=0.0)
        self.passes += 1

    def _leaps_to_checkpoint(self, mark: Mark) -> bool:
        """A resumed bar is drawn at 0, and then at once where the checkpoint was."""
        is_leap = (
            max(self._previous_end / 2, SUDDEN * self.stride) < mark.value <= self._previous_end + SUDDEN
        )
        was_cut_short = self._previous_end + LAG_STRIDES * self.stride < (mark.total or 0)
        return mark.is_bar and not self.mark.value and is_leap and was_cut_short

    def _is_from_previous_pass(self, mark: Mark) -> bool:
        """One rank may still be ending the epoch that another has left."""
        is_near_end = abs(mark.value - self._previous_end) <= LAG_STRIDES * self.stride
        is_sudden = mark.value - self.mark.value > max(self._previous_end / 2, SUDDEN * self.stride)
        return is_near_end and is_sudden and not (mark.is_bar and self.mark.value <= 1)

    def _is_first_writers(self, mark: Mark) -> bool:
        """The count before the restart goes on, so the lower counts since were another writer's."""
        gain, leap = mark.value - self._previous_end, mark.value - self.mark.value
        return gain > 0 and leap > SUDDEN * max(gain, self._gain) and not mark.is_bar and mark.epoch is None

    def _undo_restart(self) -> None:
        self.series.drop_after(self._previous_steps)
        self.run_ends = [end for end in self.run_ends if end < self._previous_steps]
        self._row_steps = self.steps if self._counts_redone else self._previous_steps
        self._earlier_steps = self._row_steps - self._previous_end
        self.mark = self.mark._replace(value=self._previous_end)
        self.passes, self.is_shared, self.gap = 1, True, RowGap.NEW_PASS


class _Rounded:
    """The counts behind "step:5K". Lines come a fixed number of steps apart, which the changes of digit show."""

    def __init__(self) -> None:
        self._shown: float | None = None
        # The first value that was seen to begin, and the lines since.
        self._since, self._lines = 0.0, 0
        self._stride = 0.0
        self._is_exact = False

    def count(self, mark: Mark, last: float, gain: float) -> float:
        """`gain` is the stride of the counts before, which were exact if this is the first to be rounded."""
        # The digits may have been rounded, or cut off.
        low, high = mark.value - mark.grain / 2, mark.value + mark.grain
        shown, self._shown, stride = self._shown, mark.value, self._stride
        self._lines += 1
        if shown is None:
            self._stride = stride = gain
            self._is_exact = gain > 0
        elif mark.value < shown:
            self._since = 0.0
            return mark.value
        elif mark.value > shown:
            self._is_exact &= low <= last + stride < high
            if not self._since:
                self._since, self._lines = mark.value, 0
            elif not self._is_exact:
                self._stride = (mark.value - self._since) / self._lines
        if not stride:
            return mark.value if self._since else last
        return min(max(last + self._stride, low), high)


def speed_of(mark: Mark) -> tuple[Timing, float] | None:
    """The steps or samples a second that a line gives, unless it times an epoch."""
    for timing, value, _ in mark.timings:
        if timing.measure in _SPEEDS and value:
            return timing, 1 / value if timing.measure is Measure.STEP else value
        if mark.label == EPOCH:
            break
    return None


def _is_drawn_late(last: Mark, mark: Mark) -> bool:
    """A bar draws its last few steps late: as the job exits, with the mean for a rate, or in a pause, with the old."""
    if not (mark.is_bar and mark.elapsed and last.elapsed is not None and (speed := speed_of(mark))):
        return False
    is_the_mean = mark.value / (mark.elapsed + 1) - 0.01 <= speed[1] <= mark.value / mark.elapsed + 0.01
    return (is_the_mean or speed == speed_of(last)) and mark.elapsed - last.elapsed > 1


def _is_new_run(last: Mark, mark: Mark, may_be_epoch: bool) -> bool:
    if mark.epoch is not None and last.epoch is not None:
        return mark.epoch < last.epoch
    return mark.name == EPOCH or not (may_be_epoch or mark.is_bar or mark.total)
