"""The counters of a finished text log, and what the lines around them say: its start, its length and its end."""

from __future__ import annotations

import re

from cloudpulse.model.units import DAY
from cloudpulse.steps.counter import Counter
from cloudpulse.steps.counters import CounterSet
from cloudpulse.steps.finished import Training
from cloudpulse.steps.intervals import typical
from cloudpulse.steps.mark import Mark, Measure
from cloudpulse.steps.sightings import RowGap
from cloudpulse.steps.text.start_up import LONGEST_SILENCE, StartUp

# A log whose first count is within this many of its strides of zero holds the job's start.
FIRST_STRIDES = 2
_RESUMES = re.compile(r"(?i)(?:resum|restor)(?:ing|ed|e from)|load(?:ing|ed) .{0,30}(?:checkpoint|ckpt)")
_GAVE_UP = re.compile(
    r"(?i)watchdog|timed? ?out\b|deadlock|\bh[au]ng\b"
    r"|heartbeat.{0,20}(?:miss|lost|fail)|\b(?:no |miss|lost|fail).{0,30}heartbeat"
)
_DONE = re.compile(r"(?i)finish|complet|\bdone\b|early.?stop|stopping|exiting")
# Stamps after this may be those of the next attempt.
_FAILED = re.compile(r"Traceback|Error: |Killed|CANCELLED|Interrupt")
_NO_LETTER = re.compile(r"[\W\d]+")


class WholeLog(CounterSet):
    def __init__(self) -> None:
        super().__init__()
        # Dropped once a counter that is no bar and no evaluation has got going.
        self._start_up: StartUp | None = StartUp()
        self._is_resumed = False
        # For each counter, at its first row: when the job started, whether it resumed, and the last stamp.
        self._openings: dict[Counter, tuple[float | None, bool, float | None]] = {}
        self._stamp_place, self._time = 0, 0.0
        self._totals = self._total_place = 0
        self._total = 0.0
        # The lines since the last count, which is that of `_silent`.
        self._silent: Counter | None = None
        self._waited_until: float | None = None
        self._is_busy = self._has_ended = False
        # The words with which it gave up, and the stamps from its last announcement to its last sign of life.
        self._gave_up = ""
        self._overrun: tuple[float, float] | None = None
        self._is_over = False

    def see(self, line: str, mark: Mark | None, after_leap: bool = False) -> Counter | None:
        stamp = mark.stamp if mark else None
        if self._start_up:
            self._start_up.see(line, stamp)
            self._is_resumed = self._is_resumed or _RESUMES.search(line) is not None
        other_work = self.other_work
        counter = super().see(line, mark, after_leap)
        if self.other_work > other_work and _RESUMES.search(line):
            self._proven_place = self.place
        if counter and counter.rows == 1:
            self._openings = {each: self._openings[each] for each in self if each in self._openings}
            self._openings[counter] = (
                self._start_up.began if self._start_up else None,
                self._is_resumed,
                self._time,
            )
        if counter and counter.rows > 2 and not counter.is_aside:
            self._silent, self._waited_until, self._gave_up, self._overrun = counter, None, "", None
            self._is_busy = self._has_ended = self._is_over = False
            self._start_up = self._start_up if counter.first.is_bar else None
        else:
            self._see_between(line, mark, self.other_work > other_work)
        if stamp is not None:
            self._stamp_place, self._time = self.place, stamp
        return counter

    def span_of(self, counter: Counter) -> float | None:
        """How long its rows took, by a total that follows them or by the dated stamps around them."""
        if self._totals == 1 and self._total_place > counter.last_place:
            return None if max(counter.series.gaps, default=0) >= RowGap.NEW_RUN else self._total
        before = self._openings.get(counter, (None, False, None))[2]
        is_enclosed = before and DAY < before < self._time and self._stamp_place > counter.last_place
        return self._time - before if before and is_enclosed else None

    def job_started(self, training: Training) -> tuple[float | None, float]:
        """When, and at which count. What comes before the first count of a rotated log is no start-up."""
        counter, first = training.counter, training.counter.first
        if first.stamp is None or not training.has_counter or training.readings[0].step != first.value:
            return None, 0.0
        began, is_resumed, _ = self._openings[counter]
        stride = typical(counter.series.strides)
        if first.value <= FIRST_STRIDES * stride:
            return began if is_resumed or (first.epoch or 0) <= 1 else None, 0.0
        return (began, first.value - stride) if is_resumed else (None, 0.0)

    def silent_seconds(self, training: Training) -> float:
        """How long later stamps show the job alive, owing a step. An ordinary ending owes none."""
        counter, stamp = training.counter, training.counter.mark.stamp
        until = self._waited_until
        if until is None and self._overrun and self._overrun[1] - self._overrun[0] > training.longest_pause:
            until = self._overrun[1]
        if counter is not self._silent or until is None or stamp is None:
            return 0.0
        is_last_run = training.readings[-1].step > max(counter.run_ends, default=-1)
        is_owed = (self._gave_up or not counter.is_at_end) and is_last_run
        return seconds if is_owed and 0 < (seconds := until - stamp) < LONGEST_SILENCE else 0.0

    def _see_between(self, line: str, mark: Mark | None, is_other_work: bool) -> None:
        for (measure, label), seconds, _ in mark.timings if mark and not is_other_work else ():
            if measure is Measure.INTERVAL and "total" in label:
                self._totals, self._total_place, self._total = self._totals + 1, self.place, seconds
        if self._silent is None or self._silent.mark.stamp is None:
            return
        stamp = mark.stamp if mark else None
        if stamp is not None and _GAVE_UP.search(line) and not self._has_ended:
            # A job that says so again and again is still waiting.
            if self._gave_up in ("", words := _NO_LETTER.sub("", line)):
                self._waited_until, self._gave_up = stamp, words
        elif not (self._gave_up or self._has_ended or self._is_busy):
            self._is_busy, is_done = is_other_work, _DONE.search(line) is not None
            # An evaluation, like the end of the training, may be told of only once it is over.
            self._waited_until = None if is_other_work or is_done else stamp or self._waited_until
            self._has_ended = is_done or _FAILED.search(line) is not None
        if self._is_busy and not self._is_over:
            self._is_over = bool(_DONE.search(line) or _FAILED.search(line))
            now = stamp or self._time
            began = self._overrun[0] if self._overrun and not is_other_work else now
            self._overrun = self._overrun if self._is_over else (began, now)
