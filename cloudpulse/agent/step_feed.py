"""What the job's output has shown at each sample, and what to say of where it is read from."""

from __future__ import annotations

from cloudpulse.agent.judge import StepNews
from cloudpulse.agent.output_thread import OutputThread
from cloudpulse.agent.pace import Tick
from cloudpulse.attach.output import TextOutput
from cloudpulse.detect.scale import SLOW_START
from cloudpulse.host.job import Job
from cloudpulse.model.records import LoopBegan, LossLost, Notice, Record, StepSource

# Long enough for a job that prints every few seconds to show its counter moving.
NO_RATE_NOTICE_S = 10.0
# A loop variable takes several looks to choose, and advice to restart the job would be wrong meanwhile.
LEAD_NOTICE_S = 25.0
# A job whose steps cannot be read awaits its first one for ever, and is not worth dense stacks for as long.
URGENT_START_S = 600.0
# Until a read of the output has taken this long, the silence is put down to the read, and not to the job.
HUNG_S = 10.0
HANGS = "Reading the job's output hangs, as on a dead mount. Its steps are unseen until that answers."


class StepFeed:
    def __init__(self, job: Job, output: OutputThread) -> None:
        self.source: StepSource | None = None
        # As of the last `read`: for how long, whether the job is starting up, and what is new to record and to say.
        self.watched = 0.0
        self.is_starting = False
        self.records: list[Record] = []
        self.remarks: list[str] = []
        self._job = job
        self._output, self._follower = output, output.follower
        self._began: float | None = None
        # Each output's lines with a lost loss, as of the last steps, and the output that was told of.
        self._lost_lines: dict[TextOutput, int] = {}
        self._lost_in: TextOutput | None = None
        self._stepped = self._said_no_rate = self._said_failure = self._said_hang = False

    def read(self, tick: Tick) -> StepNews:
        now, follower = tick.time, self._follower
        self.records, self.remarks = [], []
        self._began = now if self._began is None else self._began
        self.watched = now - self._began
        was_late = self._output.late_since is not None
        if (readings := self._output.poll(tick)) is None:
            return self._while_unread(tick)
        afresh = any([self._note_source(now), self._note_loop()])
        if readings:
            self._note_loss(now)
        aside = follower.evaluation_advanced()
        self._stepped |= any(reading.step > 0 for reading in readings)
        awaiting = not self._stepped and follower.would_see_first_step(SLOW_START.seconds)
        self.is_starting = awaiting and self.watched < URGENT_START_S
        # Until every way of reading steps has been tried, the job may well be under way.
        awaited_since = self._job.started if awaiting and self.watched >= NO_RATE_NOTICE_S else None
        return StepNews(
            now,
            readings,
            aside,
            follower.loops.is_idle,
            follower.is_held_back or was_late,
            awaited_since,
            tick.after_gap,
            afresh,
            follower.stride,
            follower.steps_left,
        )

    def why_no_steps(self) -> str:
        if self._output.late_since is not None:
            return HANGS
        if self._job.alive():
            return self._follower.why_none()
        # With one look at its output, or none, any reason would be a guess.
        reason = f" {self._follower.why_none()}" if self.watched > 0 else ""
        return f"The job ended before any step was seen.{reason}"

    def _while_unread(self, tick: Tick) -> StepNews:
        hangs = tick.time - (self._output.late_since or tick.time) >= HUNG_S
        if hangs and not self._said_hang:
            self._said_hang = True
            self.records.append(Notice(tick.time, "output", HANGS))
        idle = self._follower.loops.is_idle
        return StepNews(tick.time, idle=idle, held_back=not hangs, after_gap=tick.after_gap)

    def _note_source(self, now: float) -> bool:
        """Returns whether the counter so far has proved to be the wrong one."""
        follower, source = self._follower, self._follower.source
        if source is not None and source != self.source:
            earlier, self.source = self.source, source
            self.records.append(source)
            self._job.stepper = source.pid or self._job.pid
            if earlier is None or source.description != earlier.description:
                self.remarks.append(f"Reading steps from {source.description}.")
            if earlier and source.counts_from != earlier.counts_from:
                self.remarks.append("The counter so far was other work than training. Its rate is forgotten.")
                return True
        elif follower.failure and not self._said_failure:
            self._said_failure = self._said_no_rate = True
            self.records.append(Notice(now, "progress", follower.failure))
        elif source is None and not self._said_no_rate and not follower.is_behind:
            self._said_no_rate = self.watched >= (LEAD_NOTICE_S if follower.has_lead else NO_RATE_NOTICE_S)
            if self._said_no_rate:
                self.remarks.append(follower.why_none())
        return False

    def _note_loss(self, now: float) -> None:
        """Only a loss that is still being printed counts: a log may begin with an earlier run's."""
        texts = (each for each in self._follower.outputs if isinstance(each, TextOutput))
        before, self._lost_lines = self._lost_lines, {each: each.loss.lost_lines for each in texts}
        if self._lost_in and not self._lost_in.loss.watch.note:
            self._lost_in = None
            self.records.append(LossLost(now))
        for text, lines in self._lost_lines.items():
            if not self._lost_in and lines > before.get(text, lines) and (note := text.loss.watch.note):
                self._lost_in = text
                self.records.append(LossLost(now, note))

    def _note_loop(self) -> bool:
        """Returns whether a new loop has begun."""
        self.records += (news := self._follower.loops.news)
        if not any(isinstance(record, LoopBegan) for record in news):
            return False
        self.remarks.append("A new loop has begun. It is judged by its own rate.")
        return True
