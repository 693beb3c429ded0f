"""Whom the stepping process trains with.

A rank that waits in NCCL keeps a kernel running and its main thread spinning. So with peers, a busy GPU may be
working or waiting for whatever holds back another rank, and its use does not say which.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cloudpulse.diagnose.job_gpus import IDLE_PCT, job_gpus, reaching
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model import signals
from cloudpulse.model.records import JobFacts

# How torchrun, srun and mpirun tell a rank the size of its job.
WORLD_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
# For a recording that says nothing of its job.
UNKNOWN_JOB = JobFacts(0.0, 0, "")


@dataclass(frozen=True)
class Peers:
    # Ranks in all, and on this machine, by the launcher's word. 0 where it gave none.
    world_size: int
    local_size: int
    # The job's GPUs that do work, and the stepping process's own if that is known.
    gpus: tuple[str, ...]
    own_gpu: str | None

    @classmethod
    def of(cls, job: JobFacts, during: Stretch, before: Stretch | None) -> Peers:
        world_size = next(filter(None, map(job.count, WORLD_SIZES)), 0)
        gpus = job_gpus(during, before)
        if len(gpus) > world_size:
            # TensorFlow and JAX open every GPU, though they may use only one.
            gpus = reaching(gpus, signals.GPU_UTIL, IDLE_PCT, during, before) or gpus
        own = _own_gpu(job.environment)
        return cls(world_size, job.count("LOCAL_WORLD_SIZE") or 0, tuple(gpus), own if own in gpus else None)

    def __bool__(self) -> bool:
        return self.count > 1

    @property
    def count(self) -> int:
        return max(self.world_size, len(self.gpus), 1)

    @property
    def are_all_here(self) -> bool:
        return max(len(self.gpus), self.local_size) == self.count


def _own_gpu(environment: Mapping[str, str]) -> str | None:
    """By convention, a rank takes the visible GPU whose place is its local rank."""
    rank, visible = environment.get("LOCAL_RANK"), environment.get("CUDA_VISIBLE_DEVICES")
    if not visible:
        return rank
    return {str(place): gpu.strip() for place, gpu in enumerate(visible.split(","))}.get(rank or "")
