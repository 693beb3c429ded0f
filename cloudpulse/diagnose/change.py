"""What a rule is asked about: a slow stretch, and the healthy one before it if that was recorded."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from cloudpulse.diagnose.budget import budget_of
from cloudpulse.diagnose.job_gpus import busy_shares
from cloudpulse.diagnose.peers import UNKNOWN_JOB, Peers
from cloudpulse.diagnose.samples import StackCounts, workers
from cloudpulse.diagnose.split import wall_shares
from cloudpulse.diagnose.stepping import Stepping
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model.budget import Budget
from cloudpulse.model.cause import Evidence, Part
from cloudpulse.model.episode import Kind
from cloudpulse.model.records import AnyRecord, JobFacts, Limits, Records, StepSource
from cloudpulse.model.report import StepTime
from cloudpulse.model.signals import JOB_WAIT, WORKER_WAIT, WORKERS

# A GPU that is busy for this share of the time that the others are, and that it was, is short of work.
LAGS_AT = 0.75
# Without the kernel's own figures, sleep shows only as time that nothing else accounts for.
SLEEP = (Part.ASLEEP, Part.UNEXPLAINED)


class NotMeasured(Exception):
    """A rule lacks the signals to say yes or no."""


class Signals(ABC):
    """The questions that rules ask, of a whole machine or of one GPU. What was not measured did not move."""

    @abstractmethod
    def get(self, signal: str) -> Evidence | None: ...

    def level(self, signal: str, default: float = 0.0) -> float:
        found = self.get(signal)
        return found.during if found else default

    def rose(self, signal: str, by: float, times: float = 1.0) -> bool:
        return (found := self.get(signal)) is not None and found.rose(by, times)

    def fell(self, signal: str, to: float) -> bool:
        return (found := self.get(signal)) is not None and found.fell(to)

    def evidence(self, *signals: str) -> tuple[Evidence, ...]:
        return tuple(filter(None, map(self.get, dict.fromkeys(signals))))


@dataclass(frozen=True)
class Change(Signals):
    before: Stretch | None
    during: Stretch
    rate_before: float | None = None
    rate_during: float | None = None
    # None when a whole run is judged for standing findings.
    kind: Kind | None = None
    records: Records = field(default_factory=Records)
    # Of a job with GPUs, when it is judged for standing findings.
    stepping: Stepping | None = None
    # `before` is of another run.
    is_across_runs: bool = False

    def get(self, signal: str) -> Evidence | None:
        if signal not in self.during.signals:
            return None
        before = self.before.signals.get(signal) if self.before else None
        return Evidence(signal, before.mean if before else None, self.during.signals[signal].mean)

    def of(self, signal: str) -> Evidence:
        """A signal that the rule cannot do without."""
        if found := self.get(signal):
            return found
        raise NotMeasured

    def total(self, *signals: str) -> Evidence | None:
        """The sum of these signals, under the first one's name, if all were measured."""
        shifts = self.evidence(*signals)
        if len(shifts) < len(signals):
            return None
        befores = [shift.before for shift in shifts if shift.before is not None]
        before = sum(befores) if len(befores) == len(shifts) else None
        return Evidence(signals[0], before, sum(shift.during for shift in shifts))

    def record(self, kind: type[AnyRecord]) -> AnyRecord | None:
        """The record that was in force while the job was slow."""
        return self.records.latest(kind, self._midway)

    @property
    def host_name(self) -> str | None:
        return self.records.host_name(self._midway)

    @property
    def _midway(self) -> float:
        return sum(self.during.spans[-1]) / 2 if self.during.spans else math.inf

    @property
    def job(self) -> JobFacts:
        return self.record(JobFacts) or UNKNOWN_JOB

    @property
    def limits(self) -> Limits:
        return self.record(Limits) or Limits(0.0)

    @property
    def stepper_pid(self) -> int | None:
        source = self.record(StepSource)
        return source.pid if source else None

    @property
    def has_workers(self) -> bool:
        """For most of the time. They are gone for a moment between epochs."""
        return self.level(WORKERS) >= 0.5

    @property
    def own_queueing(self) -> float:
        """The cores that the job's threads queue for, less those of its workers."""
        return self.level(JOB_WAIT) - self.level(WORKER_WAIT)

    @property
    def samples(self) -> StackCounts:
        """Of the main thread, while it was slow."""
        return StackCounts.of(self.during)

    @property
    def worker_samples(self) -> StackCounts:
        return StackCounts.of(self.during, workers)

    @property
    def has_no_steps(self) -> bool:
        return self.kind in (Kind.STALL, Kind.SLOW_START) or self.rate_during == 0

    @property
    def step_seconds_before(self) -> float | None:
        return 1 / self.rate_before if self.rate_before else None

    @property
    def step_seconds_during(self) -> float | None:
        """In a stall or a slow start, the one step that is waited for has lasted all that time."""
        if self.has_no_steps:
            return self.during.seconds
        return 1 / self.rate_during if self.rate_during else None

    @property
    def speed_left(self) -> float | None:
        """The slow rate over the healthy one."""
        if not self.rate_before or self.rate_during is None:
            return None
        return min(self.rate_during / self.rate_before, 0.99)

    def explained_by(self, factor: float) -> float:
        """How much of the slowdown a resource explains that became `factor` times scarcer, from 0 to 1."""
        if factor <= 1:
            return 0.0
        if self.speed_left is None or self.speed_left == 0:
            return 1 - 1 / factor
        return min(math.log(factor) / -math.log(self.speed_left), 1.0)

    @cached_property
    def peers(self) -> Peers:
        return Peers.of(self.job, self.during, self.before)

    @cached_property
    def gpu_use(self) -> Mapping[str, float]:
        return busy_shares(self.during, self.peers.gpus)

    @cached_property
    def budget(self) -> Budget | None:
        return budget_of(self.during, None if self.has_no_steps else self.step_seconds_during, self.peers)

    @cached_property
    def budget_before(self) -> Budget | None:
        return budget_of(self.before, self.step_seconds_before, self.peers) if self.before else None

    @cached_property
    def lagging_gpu(self) -> str | None:
        """The one that ran short of work while the job's others stayed busy."""
        before, during = busy_shares(self.before, self.peers.gpus), self.gpu_use
        most = max(during.values(), default=0.0)
        lagging = [gpu for gpu, use in during.items() if use < LAGS_AT * min(most, before.get(gpu, most))]
        return min(lagging, key=during.__getitem__, default=None)

    @cached_property
    def shares_during(self) -> Mapping[Part, float]:
        return wall_shares(self.during, self.before, self.peers)

    @cached_property
    def shares_before(self) -> Mapping[Part, float]:
        return wall_shares(self.before, None, self.peers) if self.before else {}

    def lost_to(self, *parts: Part) -> float:
        """The share of the lost time that went to these parts, from 0 to 1."""
        during = sum(self.shares_during.get(part, 0.0) for part in parts)
        before = sum(self.shares_before.get(part, 0.0) for part in parts)
        return self.share_of_loss(before if self.shares_before else None, during)

    @property
    def lost_to_peers(self) -> float:
        """The share of the lost time in which its GPU may have been waiting for another rank, not working."""
        if self.kind is None:
            # A whole run has no lost time to account for, so only what an idle GPU proves counts.
            least = min(self.gpu_use.values(), default=1.0)
            return max(self.lost_to(Part.GPU_WAIT) - least, 0.0)
        return self.lost_to(Part.GPU_WAIT) if self.peers else 0.0

    @property
    def lost_waiting(self) -> float:
        """The share of the lost time spent asleep, or waiting for a rank that may be."""
        return min(self.lost_to(*SLEEP) + self.lost_to_peers, 1.0)

    def share_of_loss(self, before: float | None, during: float) -> float:
        """The share of the lost time that went to something, from its shares of the wall time."""
        if before is None or self.speed_left is None:
            return during
        return min(max((during - before * self.speed_left) / (1 - self.speed_left), 0.0), 1.0)

    def time_split(self) -> Mapping[Part, StepTime]:
        before, during = self.step_seconds_before, self.step_seconds_during
        if during is None:
            return {}
        return {
            part: StepTime(
                self.shares_before.get(part, 0.0) * before if self.shares_before and before else None,
                share * during,
            )
            for part, share in self.shares_during.items()
        }
