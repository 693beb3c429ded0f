"""Records what the sampling loop sees, and tells the listeners as it happens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from cloudpulse.agent.listeners import Audience
from cloudpulse.agent.loop import Observation, observe
from cloudpulse.agent.output_thread import OutputThread
from cloudpulse.agent.pace import Pace, Tick
from cloudpulse.agent.step_cells import Row, StepCells
from cloudpulse.agent.step_feed import StepFeed
from cloudpulse.agent.vigil import LastStop, ParentsView, Vigil
from cloudpulse.attach.follower import Follower
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.export.label import Label
from cloudpulse.export.listener import Listener
from cloudpulse.host.job import Job
from cloudpulse.model import steady_clock
from cloudpulse.model.records import JobEnded, LossLost, Notice, RunName
from cloudpulse.model.savings import priced_status
from cloudpulse.model.signals import ASIDE, STEPS_LEFT
from cloudpulse.probes.sampler import Sampler
from cloudpulse.recording.writer import Recorder

# Rows wait for a log's history, which is older than they are. On a starved machine they matter more than order.
LONGEST_HOLD_S = 10.0


class Watcher:
    def __init__(
        self,
        job: Job,
        sampler: Sampler,
        follower: Follower,
        recorder: Recorder,
        listeners: Sequence[Listener],
        sensitivity: float = SENSITIVITY,
        name: str | None = None,
        hourly_cost: float | None = None,
    ) -> None:
        self._job = job
        self._sampler = sampler
        self._follower = follower
        self._recorder = recorder
        self._audience = Audience(listeners)
        self._given_name = name
        self._label = Label(name)
        self._sensitivity = sensitivity
        self._hourly_cost = hourly_cost
        self._steps_left: float | None = None
        self._output = OutputThread(job, follower)
        self._feed = StepFeed(job, self._output)
        self._cells = StepCells(recorder.last_time, recorder.last_step)
        self._unwritten: list[Row] = []

    @steady_clock.held_steady()
    def run(
        self, pace: Pace, parents_view: ParentsView | None = None, last_stop: LastStop = lambda: None
    ) -> None:
        with ExitStack() as last, closing(self._recorder), closing(self._sampler), closing(self._output):
            vigil = last.enter_context(closing(Vigil(self._job, self._output, parents_view, last_stop)))
            self._audience.started(self._label)
            last.callback(self._audience.ended)
            for number, seen in enumerate(
                observe(self._ticks(pace, vigil), self._sampler, self._feed, self._sensitivity)
            ):
                now = seen.steps.time
                if self._given_name and number == 0:
                    self._recorder.note(RunName(now, self._given_name))
                self._tell(seen, self._row_of(seen))
                vigil.see(seen)
                # Last, so that the thread which writes does not wake to compete with this one.
                self._record(seen)
                if foregone := vigil.foregone_ending():
                    self._recorder.note(JobEnded(now, foregone))
            if not vigil.job_runs():
                ending = vigil.ending()
                self._recorder.note(JobEnded(steady_clock.now(), ending))
                self._audience.job_ended(ending)
            if self._feed.source is None:
                self._recorder.note(Notice(now, "progress", self._feed.why_no_steps()))

    def _ticks(self, pace: Pace, vigil: Vigil) -> Iterator[Tick]:
        yield from pace.ticks(vigil.job_runs)
        if self._follower.is_behind:  # The report needs the log's history, however short the watch.
            yield Tick(steady_clock.now(), after_gap=False)

    def _row_of(self, seen: Observation) -> dict[str, float]:
        """Returns the row of this sample. Steps from before it may get rows of their own."""
        steps, sample, status, measured = seen
        *earlier, (_, cells) = self._cells.rows(
            steps.time,
            steps.readings,
            status.silent,
            steps.awaited_since,
            not (steps.idle or steps.held_back),
        )
        row = {**measured, **cells}
        if self._feed.source:
            row[ASIDE] = steps.aside
        self._unwritten += [*earlier, (steps.time, row)]
        return {**sample.values, **row}

    def _record(self, seen: Observation) -> None:
        if not self._follower.is_behind or self._feed.watched >= LONGEST_HOLD_S:
            for moment, values in sorted(self._unwritten, key=lambda each: each[0]):
                self._recorder.write(moment, values)
            self._unwritten = []
        for record in seen.sample.records:
            self._recorder.note(record)

    def _tell(self, seen: Observation, row: dict[str, float]) -> None:
        notices = (record.message for record in seen.sample.records if isinstance(record, Notice))
        for message in filter(None, (*self._feed.remarks, *notices, self._recorder.news())):
            self._audience.noticed(message)
        self._label.learn(seen.sample.records)
        self._label.recording = self._recorder.path if self._recorder.is_kept else None
        for record in seen.sample.records:
            if isinstance(record, LossLost) and record.note:
                self._audience.lost_its_loss(record.note)
        self._audience.sampled(seen.steps.time, row, self._feed.source.unit if self._feed.source else "it")
        self._steps_left = row.get(STEPS_LEFT) if seen.steps.readings else self._steps_left
        self._audience.judged(priced_status(seen.status, self._steps_left, self._hourly_cost))
