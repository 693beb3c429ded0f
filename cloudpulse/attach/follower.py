"""Finds where a job prints its progress, and gives one rising series of readings from there.

`routes` lists the ways of reaching output. Of what they find, the cheapest source that advances is read.
While it is silent the others are asked too: one may take over, or show that the job is at other work.
"""

from __future__ import annotations

import math
import time
from dataclasses import replace

from cloudpulse.attach.announced import AnnouncedPause
from cloudpulse.attach.earlier_runs import EarlierRuns
from cloudpulse.attach.files.tail import Tail
from cloudpulse.attach.found_output import BUFFERED_SECONDS, QUIET_SECONDS, FoundOutput
from cloudpulse.attach.held_back import HeldBack
from cloudpulse.attach.joined import JoinedReadings
from cloudpulse.attach.loops import Loops
from cloudpulse.attach.output import Output, TextOutput
from cloudpulse.attach.routes import Routes, Tier
from cloudpulse.attach.stack import MainStack, is_evaluation
from cloudpulse.attach.stepper import StepperGuess
from cloudpulse.attach.unlabelled import UnlabelledBars
from cloudpulse.host.job import Job
from cloudpulse.model.records import StepSource
from cloudpulse.model.run import Reading
from cloudpulse.steps.reader import StepReader
from cloudpulse.steps.text.timed_search import SlowPattern

# While no steps come, the job's processes are searched this often, and at every poll at first.
SEARCH_SECONDS = 3
EAGER_SECONDS = 30
# The last resorts are searched once the cheaper routes have given nothing for this long: just under two
# samples, so that jitter does not make it three.
LAST_RESORT_SECONDS = 1.9
# Who prints shows best in the writes between two moments, so the first guess is checked soon after.
FIRST_RECHECK_SECONDS = 2
RECHECK_SECONDS = 30


class Follower:
    def __init__(
        self, job: Job, log: str | None = None, pattern: str | None = None, output_fd: int | None = None
    ) -> None:
        StepReader(pattern)  # A bad pattern is refused now, and not when output is first found.
        self._job = job
        self.has_named_log = log is not None
        self._routes = Routes(job, log, pattern, output_fd)
        self._candidates: list[FoundOutput] = []
        self._chosen: FoundOutput | None = None
        self._earlier_runs = EarlierRuns(job)
        self._stepper = StepperGuess(job)
        self._began: float | None = None
        self._next_search = self._next_recheck = -math.inf
        self._joined = JoinedReadings()
        self._held_back = HeldBack(job)
        self._stack = MainStack(job)
        self._announced = AnnouncedPause(job, self._stack)
        self._unlabelled = UnlabelledBars(self._stack)
        self._other_work_advanced = False
        # How much text each output had before the poll that brought the last step.
        self._lengths: dict[TextOutput, int] = {}
        self._counts_from: float | None = None
        # A variable that another source has displaced, and that source's first step.
        self._displaced: tuple[Output, float] | None = None
        self.loops = Loops(job)
        self.source: StepSource | None = None
        # Other work has advanced since the last step.
        self.evaluating = False
        # The job may have stepped since the last poll, though its output does not show that yet.
        self.is_held_back = False
        # The last poll ran out of time within a log's backlog.
        self.is_behind = False
        # Why steps are no longer read.
        self.failure: str | None = None

    @property
    def has_lead(self) -> bool:
        """A loop variable is about to give steps."""
        return any(candidate.output.has_lead for candidate in self._candidates)

    @property
    def stride(self) -> float:
        """How many steps the job takes between two that its output shows."""
        return self._chosen.output.stride if self._chosen else 1.0

    @property
    def steps_left(self) -> float | None:
        return self._chosen.output.steps_left if self._chosen else None

    @property
    def outputs(self) -> list[Output]:
        """Those that the job's text is written to, with steps or without."""
        return [each.output for each in self._candidates if each.tier is Tier.WRITTEN]

    def gap(self, now: float) -> None:
        """Nobody watched just before `now`, so no span that reaches into that time says anything of speed."""
        self._joined.gap(now)
        self._next_search = self._next_recheck = -math.inf

    def poll(self, now: float, seconds: float = math.inf) -> list[Reading]:
        """The new readings, none of them after `now`. The first may be from before the attach.

        A log's backlog gets `seconds` of each poll, and its readings come once all of it has been read.
        """
        self._began = self._began or now
        self._other_work_advanced = self.is_held_back = False
        if self.failure:
            return []
        try:
            self._take(now, time.monotonic() + seconds)
        except SlowPattern as error:
            self.failure = f"{error}\nSteps are no longer read. The other signals are still recorded."
            self.is_behind, self.loops.news = False, []
            self.close()
        if self._chosen and self._joined.has_due:
            self._describe(now, self._chosen.output)
        readings = self._joined.take(now)
        if self._chosen and self.source:
            if self.loops.is_idle or self.loops.is_between_jobs:
                self._joined.interrupt()
            if self.loops.is_between_jobs:
                self._next_recheck = -math.inf
            if self._chosen.tier is Tier.WRITTEN:
                stepper = self.source.pid or self._job.pid
                self.is_held_back = self._held_back.see(now, readings, stepper, self._chosen.output)
        return readings

    def evaluation_advanced(self) -> bool:
        """At the last poll. An evaluation that no longer advances is silence like any other.

        Steps that could not be read count as such work: nothing is known of them, least of all a stall.
        """
        if self._chosen is None:
            return bool(self.failure or self._joined.last)
        return self._other_work_advanced or self._chosen.output.may_have_missed_steps

    def would_see_first_step(self, young_seconds: float) -> bool:
        """Whether all that the job prints can be read, from its beginning."""
        if self.failure or self.is_behind:
            return False
        # A log with no times gives one reading for all its steps, and no more if the job has hung since.
        # But a lone line in memory may never have been printed, like the bar in tqdm's docstring.
        counts = (each for each in self._candidates if each.tier is not Tier.MEMORY or len(each.readings) > 1)
        if any(reading.step > 1 for each in counts for reading in each.readings):
            return False
        if self._routes.is_relayed:
            return True
        outputs = self.outputs
        if not outputs or not all(output.from_start for output in outputs) or self._routes.hides_output():
            return False
        # A job that had run for long without a word just does not print.
        was_young = (self._began or 0.0) - self._job.started < young_seconds
        return was_young or any(output.has_text for output in outputs)

    def why_none(self) -> str:
        """Why there is no rate, and what to do."""
        return self.failure or self._routes.why_none()

    def close(self) -> None:
        for candidate in self._candidates:
            candidate.output.close()
        self._candidates, self._chosen = [], None

    def _take(self, now: float, deadline: float) -> None:
        was_behind, self.is_behind = self.is_behind, False
        texts = {
            each.output: each.output.length
            for each in self._candidates
            if isinstance(each.output, TextOutput)
        }
        if self.loops.next_cell_began(now) and self._chosen:
            for text in texts:
                text.forget()
            self._joined.interrupt(from_zero=isinstance(self._chosen.output, TextOutput))
        if readings := self._take_from_chosen(now):
            self._lengths = texts
        elif self._chosen or not was_behind:  # The last resorts wait for what the backlog holds.
            self._search(now)
        self._take_from_rivals(now, deadline, has_stepped=bool(readings))
        self._judge_displaced(now)
        if (chosen := self._chosen) is None or (last := self._joined.last) is None:
            return
        self.loops.see(now, readings, chosen.output)
        may_pause = chosen.tier is not Tier.VARIABLE and not (self.loops.is_idle or self._other_work_advanced)
        if may_pause and not readings and self._joined.is_overdue(now):
            printed = [text for text in texts if text.length > self._lengths.get(text, 0)]
            if self._announced.advances(now, last.time, printed):
                self._note_other_work()

    def _is_the_jobs(self, candidate: FoundOutput, now: float) -> bool:
        """If not, it is given up for good."""
        if not self._routes.is_shared(candidate.output, now):
            return True
        candidate.output.close()
        self._candidates.remove(candidate)
        if candidate is self._chosen:
            self._chosen = self.source = None
        return False

    def _take_from_chosen(self, now: float) -> list[Reading]:
        if self._chosen is None or not self._is_the_jobs(self._chosen, now):
            return []
        output = self._chosen.output
        marks, corrections = output.aside_marks, output.corrections
        if readings := output.poll(now):
            if output.corrections > corrections:
                # An unlabelled bar that prepares the data passes for the training until that displaces it.
                self._counts_from, self._next_recheck = readings[0].time, -math.inf
            self._joined.add(readings)
            self._next_search, self.evaluating = now + SEARCH_SECONDS, False
        self._unlabelled.see(now, output)
        self._other_work_advanced = output.evaluating and output.aside_marks > marks
        self.evaluating |= output.evaluating
        return readings

    def _note_other_work(self) -> None:
        self.evaluating = self._other_work_advanced = True
        self._joined.interrupt()

    def _search(self, now: float) -> None:
        if now < self._next_search:
            return
        chosen, watched = self._chosen, now - (self._began or now)
        self._next_search = now if chosen is None and watched < EAGER_SECONDS else now + SEARCH_SECONDS
        is_wanting = self._joined.silence(now) > BUFFERED_SECONDS
        if chosen is None:
            dearest = Tier.VARIABLE if watched >= LAST_RESORT_SECONDS else Tier.WRITTEN
        else:
            # A metrics file has no text to show an evaluation in.
            may_be_unseen = is_wanting or (self._joined.is_overdue(now) and not chosen.output.has_text)
            dearest = max(chosen.tier, Tier.MEMORY) if may_be_unseen and not self.evaluating else chosen.tier
        found = self._routes.find(dearest, in_folders=is_wanting or dearest is not Tier.WRITTEN)
        self._candidates += [FoundOutput(tier, output) for tier, output in found]
        self._candidates.sort(key=lambda candidate: candidate.tier)

    def _take_from_rivals(self, now: float, deadline: float, has_stepped: bool) -> None:
        chosen, silence = self._chosen, self._joined.silence(now)
        for rival in [each for each in self._candidates if each is not chosen]:
            output, marks, rival.aside_marks = rival.output, rival.aside_marks, None
            # What a rival counts while other work advances is that work.
            if (has_stepped or self._other_work_advanced) and chosen and rival.tier >= chosen.tier:
                rival.readings, rival.advances = [], 0
            if not rival.is_worth_asking(chosen, silence) or not self._is_the_jobs(rival, now):
                continue
            if isinstance(output, Tail) and not output.catch_up(deadline):
                self.is_behind = True
                if chosen is None:
                    return  # The likeliest comes first, however long its backlog.
                continue
            readings = self._earlier_runs.left_out(output.poll(now), output, self._began or now)
            rival.aside_marks = output.aside_marks
            if marks is not None and output.aside_marks > marks and chosen and not has_stepped:
                self._note_other_work()
            if readings and chosen and self._counts_an_evaluation(rival, chosen, now):
                rival.readings, rival.advances = [], 0
                if not has_stepped:
                    self._note_other_work()
            elif readings:
                rival.advance(readings, chosen)
                if rival.takes_over(chosen, silence, self.evaluating, self._routes.is_relayed):
                    self._choose(rival, now)
                    return

    def _counts_an_evaluation(self, rival: FoundOutput, chosen: FoundOutput, now: float) -> bool:
        """Its bar may be all that a log shows, while the steps wait in a buffer or are not drawn."""
        if chosen.tier is Tier.VARIABLE and chosen.output.evaluating:
            return True
        silence = self._joined.silence(now)
        if rival.tier < chosen.tier:  # It would take over before a step is overdue.
            self._stack.ask(now, waited=silence)
        return is_evaluation(self._stack.frames(since=now - max(silence, QUIET_SECONDS)))

    def _judge_displaced(self, now: float) -> None:
        """Any loop that prepares the data has a variable that counts. One more look tells whether it was that."""
        if self._displaced is None:
            return
        variable, since = self._displaced
        if variable.was_start_up:
            self._counts_from, self._next_recheck = since, -math.inf
        elif variable.looked < since and not (self._chosen and self._chosen.output is variable):
            variable.poll(now)
            return
        self._displaced = None

    def _choose(self, rival: FoundOutput, now: float) -> None:
        if self._chosen and self._chosen.tier is Tier.VARIABLE:
            self._displaced = self._chosen.output, rival.readings[0].time
        elif self._chosen and self._chosen.output.counts_evaluation:
            self._counts_from = rival.readings[0].time
        self._joined.add_from_new_source(rival.readings)
        rival.readings, rival.advances, rival.aside_marks = [], 0, None
        self._chosen, self.source, self._held_back = rival, None, HeldBack(self._job)
        self.evaluating = self._other_work_advanced = rival.output.evaluating

    def _describe(self, now: float, output: Output) -> None:
        if self.source and now < self._next_recheck:
            return
        if self.source:
            self._next_search = now
            self._search(now)  # The writers change when a script starts its next command.
        self._next_recheck = now + (RECHECK_SECONDS if self.source else FIRST_RECHECK_SECONDS)
        stepper = self._stepper.among(output.writers)
        source = StepSource(
            now, output.description, stepper, output.unit, output.has_counter, self._counts_from
        )
        if self.source is None or replace(self.source, time=now) != source:
            self.source = source
