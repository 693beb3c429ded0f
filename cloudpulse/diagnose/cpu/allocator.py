"""The job spends its time in the kernel, mapping memory that it has just given back."""

from __future__ import annotations

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.suspect import Suspect
from cloudpulse.model import signals
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import CauseId, Fix, Part
from cloudpulse.model.text import number

SETTINGS = {"MALLOC_MMAP_THRESHOLD_": 2**30, "MALLOC_TRIM_THRESHOLD_": 2**31}
# Below this, faults take a few percent of a core at most.
LEAST_FAULTS_PER_S = 20_000
# Many a healthy model spends a tenth of its time or more on them.
ORDINARY_SHARE = 0.2
# A fault and the unmapping of its page take 1 to 3 microseconds. Kernel time far beyond that is something else.
MOST_SECONDS_A_FAULT = 6e-6
PAGES_A_MB = 256
# The share of their CPU time that workers are taken to spend in the kernel, unless they keep starting anew.
WORKERS_IN_KERNEL = 0.5
FORKS_PER_S = 0.3
SECONDS_A_WRITTEN_MB = 0.001
# Fresh pages are also cold in the caches, and a pool's other threads spin while one unmaps.
WITH_USER_TIME = 1.1
MOST_REMOVABLE = 0.8


@rule(CauseId.MEMORY_ALLOCATION, signals.JOB_MINOR_FAULTS)
def memory_allocation(change: Change) -> Suspect | None:
    """glibc hands each large block back to the kernel, which must map and clear its pages again each step."""
    faults, kernel, cpu = map(change.of, (signals.JOB_MINOR_FAULTS, signals.JOB_SYSTEM_CPU, signals.JOB_CPU))
    if change.has_no_steps or SETTINGS.keys() <= change.job.environment.keys():
        return None
    repeated = min(faults.during, change.during.signals[faults.signal].median * 2) - _new_pages_per_s(change)
    if repeated < LEAST_FAULTS_PER_S or not faults.rose(LEAST_FAULTS_PER_S, times=2):
        return None
    in_workers = change.level(signals.WORKER_CPU)
    in_kernel = min(kernel.during - _for_other_work(change), repeated * MOST_SECONDS_A_FAULT)
    of_its_cpu = max(in_kernel, 0.0) / max(cpu.during - in_workers, in_kernel, 0.01)
    now = of_its_cpu * change.shares_during.get(Part.RUNNING, min(cpu.during, 1.0))
    share = change.share_of_loss(kernel.before / cpu.before if kernel.before and cpu.before else None, now)
    if min(share, now) < ORDINARY_SHARE:
        return None
    return Suspect(
        share,
        f"The job spends {of_its_cpu:.0%} of its CPU time in the kernel, mapping and freeing memory "
        f"({number(round(faults.during, -3))} page faults a second)",
        Fix(
            "Have glibc keep freed memory, which can take a third more of it (before glibc 2.35, also set "
            "MALLOC_MMAP_MAX_=0). Before the next start:",
            "export " + " ".join(f"{name}={value}" for name, value in SETTINGS.items()),
        ),
        (faults, kernel, cpu),
        removable=min(now * WITH_USER_TIME, MOST_REMOVABLE),
    )


def _for_other_work(change: Change) -> float:
    """Cores in the kernel that no setting spares: to fork, to hand batches over, and to write files."""
    forks = change.level(signals.WORKER_STARTS) >= FORKS_PER_S
    saving = change.budget.share(Phase.CHECKPOINT) if change.budget else 0.0
    writing = max(saving, change.level(signals.JOB_WRITE) * SECONDS_A_WRITTEN_MB)
    return change.level(signals.WORKER_CPU) * (1.0 if forks else WORKERS_IN_KERNEL) + writing


def _new_pages_per_s(change: Change) -> float:
    """Memory that the job keeps has to be mapped once in any case."""
    memory, seconds = change.during.signals.get(signals.JOB_RSS), change.during.seconds
    return max(memory.last - memory.first, 0.0) * PAGES_A_MB / seconds if memory and seconds else 0.0
