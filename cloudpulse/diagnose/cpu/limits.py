"""Limits that were put on the job's CPU use."""

from __future__ import annotations

import math
import shlex

from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.cpu.demand import (
    busy_threads,
    cpus_are_full,
    is_queueing,
    lost_for_want_of_cpu,
    queued_time,
    swamps_the_machine,
    with_pool_advice,
)
from cloudpulse.diagnose.remedies import remedy, setter_of
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.suspect import SECOND_PLACE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Evidence, Fix, Need, Part
from cloudpulse.model.records import JobFacts, Limit
from cloudpulse.model.text import count, number

# A job that fits its quota still hits it in the odd period.
THROTTLED_PCT = 20.0
THROTTLED_CORES = 0.1
# Busy threads for each CPU allowed, from which they plainly need more CPUs.
CRAMPED = 1.3


@rule(CauseId.CPU_QUOTA, signals.THROTTLED_PERIODS, signals.THROTTLED_TIME, signals.JOB_WAIT)
def cpu_quota(change: Change) -> Suspect | None:
    """The kernel paused the job because its cgroup had used up its CPU quota."""
    periods, paused = change.get(signals.THROTTLED_PERIODS), change.get(signals.THROTTLED_TIME)
    if not periods and not paused:
        return _quota_by_elimination(change)
    if periods and periods.during < THROTTLED_PCT:
        return None
    limit = change.get(signals.CPU_LIMIT)
    was_cut = limit is not None and (limit.before is None or limit.fell(to=0.9))
    more_often = change.rose(signals.THROTTLED_PERIODS, THROTTLED_PCT)
    for_longer = change.rose(signals.THROTTLED_TIME, THROTTLED_CORES, times=1.3)
    if not (was_cut or more_often or for_longer):
        return None

    if change.shares_during:
        # Threads also queue behind each other in the short time that the quota lets them run.
        parts = (Part.THROTTLED,) if paused and cpus_are_full(change) else (Part.THROTTLED, Part.CPU_WAIT)
        share = lost_for_want_of_cpu(change, *parts)
    else:
        share = periods.during / 100 if periods else min(change.level(signals.THROTTLED_TIME), 1.0)
    if limit is None:
        summary = "The job's cgroup used up its CPU quota, so the kernel keeps pausing it"
    elif limit.before is not None and was_cut:
        summary = f"The job's CPU quota was cut from {number(limit.before)} to {count(limit.during, 'core')}"
    else:
        summary = f"The job is held to a CPU quota of {count(limit.during, 'core')}"
    return Suspect(
        share * (_weight(change, limit, was_cut) if limit else 1.0),
        summary,
        with_pool_advice(change, raise_quota(change)),
        change.evidence(
            signals.THROTTLED_PERIODS, signals.CPU_LIMIT, signals.JOB_CPU, signals.THROTTLED_TIME
        ),
        # A quota pauses all threads at once, so they spin only if they also outnumber the CPUs.
        removable=share if change.shares_during and not swamps_the_machine(change) else None,
        cores=min(_quota_wanted(change), change.level(signals.JOB_CPUS, math.inf)),
    )


def _weight(change: Change, limit: Evidence, was_cut: bool) -> float:
    """Where the limit stood still, whatever made the job want more CPU is the better answer."""
    if change.before is None and change.kind and limit.during >= 1 and swamps_the_machine(change):
        return SECOND_PLACE
    return 1.0 if was_cut else SECOND_PLACE


@rule(CauseId.CPU_AFFINITY, signals.JOB_WAIT)
def cpu_affinity(change: Change) -> Suspect | None:
    """The job's threads queue on the few CPUs that they are pinned to, beside idle ones."""
    if not is_queueing(change):
        return None
    allowed, threads = change.of(signals.JOB_CPUS), busy_threads(change)
    cpus = change.level(signals.CPU_COUNT, allowed.before or 0.0)
    was_cut = allowed.fell(to=0.8)
    is_cramped = threads is not None and threads.during >= CRAMPED * allowed.during
    if allowed.during > 0.8 * cpus or not (was_cut or is_cramped) or cpus_are_full(change) is False:
        return None
    which = f" ({change.limits.cpus_allowed})" if change.limits.cpus_allowed else ""
    share = lost_for_want_of_cpu(change, Part.CPU_WAIT)
    return Suspect(
        share * _weight(change, allowed, was_cut or allowed.before is None),
        f"The job is pinned to {number(round(allowed.during))} of {count(round(cpus), 'CPU')}{which}",
        with_pool_advice(change, _unpin(change)),
        change.evidence(signals.JOB_CPUS, signals.JOB_WAIT, signals.JOB_CPU),
        removable=queued_time(change, share),
        cores=min(cpus, change.level(signals.CPU_LIMIT, math.inf)),
    )


def _unpin(change: Change) -> Fix:
    site, limits, threads = change.job.site, change.limits, busy_threads(change)
    # Slurm may pin with no cpuset, and the other CPUs are then other jobs'.
    if site.slurm_job or (limits.cpuset and limits.cpuset == limits.cpus_allowed):
        wanted = min(threads.during if threads else 0.0, change.level(signals.CPU_COUNT, math.inf))
        return remedy(Need.CPUS, site, cores=max(round(wanted), round(change.level(signals.JOB_CPUS)) + 1))
    text = "Let it use more CPUs: look for taskset, numactl, a cpuset, OMP_PROC_BIND or KMP_AFFINITY."
    job = change.record(JobFacts)
    if not (limits.cpus_online and job):
        return Fix(text)
    unpin, pid = (
        f"taskset -a -cp {shlex.quote(limits.cpuset or limits.cpus_online)}",
        change.stepper_pid or job.pid,
    )
    with_workers = f"for pid in {pid} $(pgrep -P {pid}); do {unpin} $pid; done"
    return Fix(f"{text} For now:", with_workers if change.level(signals.WORKERS) else f"{unpin} {pid}")


def _quota_by_elimination(change: Change) -> Suspect | None:
    """With no cgroup figures: only a limit makes a job queue for CPUs that stand idle."""
    if not is_queueing(change):
        return None
    full = cpus_are_full(change)
    if full is None:
        raise NotMeasured
    cpu = change.of(signals.JOB_CPU)
    if full or (cpu.before is not None and not cpu.fell(to=0.85)):
        return None
    return Suspect(
        lost_for_want_of_cpu(change, Part.CPU_WAIT),
        f"The job gets {count(cpu.during, 'core')} and queues while CPUs stand idle, as under a CPU quota",
        raise_quota(change),
        change.evidence(signals.JOB_WAIT, signals.JOB_CPU, signals.CPU_BUSY),
        indirect=True,
    )


def _quotas(change: Change) -> tuple[Limit, ...]:
    limits = change.limits
    return limits.cpu_quotas or (
        Limit(limits.cpu_file or "", change.level(signals.CPU_LIMIT), limits.cpu_period_us),
    )


def _quota_wanted(change: Change, beside: float = 0.0) -> int:
    """What the job's threads asked for while healthy, and in any case more than they have."""
    file, threads = change.limits.cpu_file, busy_threads(change)
    binding = max(
        [change.level(signals.CPU_LIMIT), *(each.value for each in _quotas(change) if each.file == file)]
    )
    wanted = beside + ((threads.before or threads.during) if threads else 1.0)
    return max(
        math.ceil(min(wanted, change.level(signals.CPU_COUNT, math.inf)) - 0.1), math.floor(binding) + 1
    )


def raise_quota(change: Change, beside: float = 0.0) -> Fix:
    """`beside` is the cores that other processes use of the same quota."""
    cores = _quota_wanted(change, beside)
    writes = [
        f"echo {_quota_value(quota.file, cores, quota.period_us)} | sudo tee {shlex.quote(quota.file)}"
        for quota in _quotas(change)
        if quota.file and quota.period_us and quota.value < cores
    ]
    site = setter_of(change.limits.cpu_file, change.job.site)
    return remedy(Need.CPU_QUOTA, site, " && ".join(writes), cores=cores)


def _quota_value(file: str, cores: int, period_us: int) -> str:
    return f"'{cores * period_us} {period_us}'" if file.endswith("cpu.max") else str(cores * period_us)
