"""Keeps, while a job runs, what will be needed to say how it ended."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from cloudpulse.agent.exits import Exits
from cloudpulse.agent.loop import Observation
from cloudpulse.agent.memory_log import MemoryLog
from cloudpulse.agent.output_thread import OutputThread
from cloudpulse.endings.remains import Remains
from cloudpulse.host import slurm
from cloudpulse.host.command import environment
from cloudpulse.host.job import Job
from cloudpulse.host.site import site_of
from cloudpulse.model import steady_clock
from cloudpulse.model.cause import CauseId
from cloudpulse.model.ending import Ending
from cloudpulse.model.records import GpuError, JobFacts, Limits, Notice, Record, Records
from cloudpulse.model.run import Reading

KEPT_RECORDS = 100

# The job's parent knows more: it is given what any watcher knows, and adds to it.
ParentsView = Callable[[Callable[[], Remains]], Remains]
# The last signal to stop that it was sent, and when.
LastStop = Callable[[], tuple[str, float] | None]


class Vigil:
    def __init__(
        self,
        job: Job,
        output: OutputThread,
        parents_view: ParentsView | None = None,
        last_stop: LastStop = lambda: None,
    ) -> None:
        self._exits = Exits(job)
        self._memory = MemoryLog(job)
        self._parents_view = parents_view
        self._records: deque[Record] = deque(maxlen=KEPT_RECORDS)
        self._facts: list[JobFacts] = []
        self._last: Reading | None = None
        self._output = output
        self._last_stop = last_stop
        self._asked_about: tuple[str, float] | None = None
        self._scheduled: Ending | None = None
        self._site = site_of(job.root, job.pid)
        limit = environment(job.root, job.pid).get("SLURM_JOB_END_TIME", "")
        self._time_limit_at = float(limit) if limit.isdecimal() else None

    def see(self, seen: Observation) -> None:
        steps, sample, status, _ = seen
        is_first_step = bool(steps.readings) and self._last is None
        if steps.readings:
            self._last = steps.readings[-1]
        if any(cause.id is CauseId.MEMORY_PRESSURE for cause in status.findings):
            self._memory.foreseen_at = self._memory.foreseen_at or steps.time
        if sample.is_resting:
            self._exits.rested()
        else:
            self._memory.add(steps.time, sample.values, self._exits.workers, is_first_step)
            self._exits.sampled()
        self._records.extend(each for each in sample.records if isinstance(each, GpuError | Limits | Notice))
        self._facts = [each for each in sample.records if isinstance(each, JobFacts)] or self._facts

    def job_runs(self) -> bool:
        return self._exits.job_runs()

    def foregone_ending(self) -> Ending | None:
        """Once for each SIGTERM from Slurm. The SIGKILL that follows takes us too, if the job holds out."""
        stop = self._last_stop()
        if stop is None or stop == self._asked_about or stop[0] != "SIGTERM":
            return None
        self._asked_about, self._scheduled = stop, self._ask_slurm()
        step = round(self._last.step) if self._last else None
        return self._scheduled and replace(self._scheduled, time=stop[1], step=step)

    def ending(self) -> Ending:
        """Once the job has ended, which leaves room for the table of endings."""
        from cloudpulse.endings.watched import ending_of

        return ending_of(self._parents_view(self._remains) if self._parents_view else self._remains())

    def close(self) -> None:
        self._exits.close()

    def _ask_slurm(self) -> Ending | None:
        """It writes why it ends a job to the job's output file, which no task can see."""
        if self._site.slurm_job is None:
            return None
        from cloudpulse.endings.watched import ending_in_slurm

        return ending_in_slurm(slurm.state_of(self._site.slurm_job), int(self._site.slurm_restart or 0))

    def _remains(self) -> Remains:
        own, failed = self._exits.finish()
        self.foregone_ending()
        outputs, last_steps = self._output.last_words()
        remains = Remains(
            own,
            failed,
            outputs,
            time_limit_at=self._time_limit_at and steady_clock.from_wall(self._time_limit_at),
            scheduled=self._scheduled or (self._ask_slurm() if own.signal == "SIGTERM" else None),
            memory=tuple(self._memory.readings),
            records=Records([*self._facts, *self._records]),
        )
        if own.status != 0:
            remains = replace(remains, neighbour=self._memory.largest_neighbour(self._exits.kills.cgroup))
        last = last_steps[-1] if last_steps else self._last
        if last is None or (source := self._output.follower.source) is None:
            return remains
        return replace(remains, stepped_at=last.time, step=round(last.step) if source.has_counter else None)
