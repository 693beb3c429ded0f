"""What a fix would gain. Every time here is a share of the step as it is now.

Amdahl's law alone overpromises: once the part that goes is gone, the loader, the cores or the GPU set the pace.
"""

from __future__ import annotations

from dataclasses import dataclass

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.cpu.demand import QUEUEING_CORES, has_thread_pool, usable_cores
from cloudpulse.diagnose.job_gpus import mean
from cloudpulse.diagnose.suspect import Suspect
from cloudpulse.diagnose.workers import busy_share
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId

# Their fix leaves the loader's workers as fast as they are.
BESIDE_THE_LOADER = (CauseId.JOB_CODE, CauseId.LOCK_CONTENTION)
ON_THE_GPU = (CauseId.GPU_FAULT, CauseId.GPU_THROTTLING, CauseId.GPU_CONTENTION)
# What is left of a step cannot be measured below this, unless the job was seen to run that fast.
LEAST_LEFT = 0.02
# Threads that queue for this much CPU time are one too many for most of the time.
CROWDED_CORES = 0.7


@dataclass(frozen=True)
class NewStep:
    """The step after a fix: the longest of these."""

    rest: float
    loader: float = 0.0
    cores: float = 0.0
    gpu: float = 0.0

    @property
    def share(self) -> float:
        return min(max(self.rest, self.loader, self.cores, self.gpu), 1.0)

    @property
    def gain(self) -> float:
        return 1 / self.share

    @property
    def is_held_by_the_loader(self) -> bool:
        return self.loader > max(self.rest + 0.1, self.gpu)


def explained(change: Change, suspect: Suspect) -> float:
    """The share of the wall time that it accounts for."""
    return min(suspect.share, 1.0) * (1 - (change.speed_left or 0.0))


def new_step(change: Change, cause: CauseId, suspect: Suspect) -> NewStep | None:
    """None where that cannot be judged."""
    if change.has_no_steps or not suspect.has_gain or cause is CauseId.UNKNOWN:
        return None
    if cause.is_outside and change.speed_left:
        # The job was seen without it, which says more than any bound: CPU time now includes spinning.
        return NewStep(1 - explained(change, suspect))
    if cause.is_outside and suspect.removable is None:
        return None
    gone = explained(change, suspect) if suspect.removable is None else suspect.removable
    if cause is CauseId.GPU_UNUSED and change.kind is None:
        # Its rule has counted the GPUs' work, and whatever else the job does may move to them.
        return NewStep(1 - gone) if 1 - gone >= LEAST_LEFT else None
    step = NewStep(
        1 - gone,
        busy_share(change) if cause in BESIDE_THE_LOADER else 0.0,
        _on_the_cores(change, cause, suspect, gone),
        0.0 if cause in ON_THE_GPU else gpu_work(change),
    )
    return step if step.share >= min(LEAST_LEFT, change.speed_left or 1.0) else None


def gain_of(change: Change, cause: CauseId, step: NewStep | None) -> float | None:
    """Work that crowds a spinning pool, as a logger's own threads do, costs far more than the time in it."""
    crowds_itself = change.own_queueing >= CROWDED_CORES
    if cause is CauseId.JOB_CODE and change.kind is None and crowds_itself and has_thread_pool(change):
        is_held_from_outside = (
            change.level(signals.OTHERS_CPU) + change.level(signals.THROTTLED_TIME) >= QUEUEING_CORES
        )
        return step.gain if step and is_held_from_outside else None
    return step.gain if step else None


def _on_the_cores(change: Change, cause: CauseId, suspect: Suspect, gone: float) -> float:
    """The job's CPU time over the cores that it may use."""
    cores, used = suspect.cores or usable_cores(change), change.level(signals.JOB_CPU)
    # A thread that waits for the GPU spins, for as long as the GPU takes.
    if not cores or cause in ON_THE_GPU:
        return 0.0
    if not cause.is_outside:
        # Work that goes takes its CPU time with it, and that of the threads that spin beside it.
        in_workers = change.level(signals.WORKER_CPU) if cause in BESIDE_THE_LOADER else 0.0
        used = in_workers * bool(busy_share(change)) + (used - in_workers) * (1 - gone)
    return used / cores


def gpu_work(change: Change) -> float:
    """The share of the time that the job's GPU works. With several ranks, the least busy has waited least."""
    use = {
        gpu: share - max(mean(change.during, signals.GPU_OTHERS_UTIL, gpu), 0.0) / 100
        for gpu, share in change.gpu_use.items()
    }
    now = min(use.values(), default=0.0)
    # A GPU that waits for another rank reads busy, but the same steps once took it less time.
    return min(now, change.speed_left or 1.0)
