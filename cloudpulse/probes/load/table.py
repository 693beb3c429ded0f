"""Every load, in the order in which they run. Its figures are rows of `diagnose/checks/figures.py`."""

from __future__ import annotations

import os
import sys

from cloudpulse.diagnose.checks.host import free_memory
from cloudpulse.model.cause import CauseId
from cloudpulse.model.errors import Unavailable
from cloudpulse.probes.load import gpu
from cloudpulse.probes.load.load import Load, LoadPlan, program

# Of the memory that is free, the most that a load may take.
MEMORY_SHARE = 0.5
# What Python and NumPy hold before any array, and what each forked worker adds.
INTERPRETER_MB, WORKER_MB = 30, 8
# PyTorch, and what each CUDA context adds.
TORCH_MB, CONTEXT_MB = 500, 700
# Two arrays of half this much are beyond the cache that one core can use. Less than the least is within it.
COPY_MB, LEAST_COPY_MB = 512, 128
OF_THE_CPU = (
    CauseId.CPU_CREDITS,
    CauseId.CPU_STEAL,
    CauseId.CPU_QUOTA,
    CauseId.CPU_CONTENTION,
    CauseId.CPU_FREQUENCY,
)
OF_A_GPU = (CauseId.GPU_FAULT, CauseId.GPU_THROTTLING, CauseId.GPU_CONTENTION)
OF_THE_DISK = (CauseId.EBS_BURST, CauseId.DISK_THROTTLING)


def _spare_mb(plan: LoadPlan, needed: float) -> float:
    spare = MEMORY_SHARE * free_memory(plan.machine) - INTERPRETER_MB
    if spare < needed:
        raise Unavailable(f"It needs {(needed + INTERPRETER_MB) / MEMORY_SHARE:.0f} MB of free memory")
    return spare


def _compute(what: str, *arguments: object) -> list[str]:
    return [sys.executable, program("compute"), what, *map(str, arguments)]


def _each_core(plan: LoadPlan) -> list[str]:
    _spare_mb(plan, WORKER_MB)
    return _compute("each_core")


def _all_cores(plan: LoadPlan) -> list[str]:
    _spare_mb(plan, WORKER_MB * (os.cpu_count() or 1))
    return _compute("all_cores")


def _memory(plan: LoadPlan) -> list[str]:
    return _compute("memory", min(_spare_mb(plan, LEAST_COPY_MB), COPY_MB))


def _reads(plan: LoadPlan, what: str) -> list[str]:
    if plan.data is None:
        raise Unavailable("Give --data DIR to read from the storage that holds it")
    _spare_mb(plan, WORKER_MB)
    return [sys.executable, program("reads"), what, plan.data]


def _gpus(plan: LoadPlan) -> list[str]:
    gpus = gpu.find_gpus(plan.force)
    _spare_mb(plan, TORCH_MB + CONTEXT_MB * len(gpus))
    return gpu.command(plan, gpus)


LOADS = (
    Load("all cores", _all_cores, 8.0, OF_THE_CPU),
    Load("each core", _each_core, 2.0, ()),
    Load("memory", _memory, 1.5, (CauseId.MEMORY_PRESSURE,)),
    Load("large reads", lambda plan: _reads(plan, "throughput"), 4.0, OF_THE_DISK),
    Load("small reads", lambda plan: _reads(plan, "latency"), 2.0, OF_THE_DISK),
    # The first import of PyTorch from a new instance's volume can take minutes.
    Load("GPUs", _gpus, 20.0, OF_A_GPU, grace=180.0),
)
