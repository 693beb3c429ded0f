"""Other processes take the job's CPUs."""

from __future__ import annotations

from dataclasses import replace

from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.cpu.demand import (
    KEPT_ITS_CPU,
    THREADS_A_CORE,
    busy_threads,
    cpus_are_full,
    is_queueing,
    lost_for_want_of_cpu,
    multiplied_its_threads,
    queued_time,
    with_pool_advice,
)
from cloudpulse.diagnose.cpu.limits import raise_quota
from cloudpulse.diagnose.cpu.neighbour_advice import make_room
from cloudpulse.diagnose.cpu.neighbours import (
    MINOR_NEIGHBOUR,
    MOST_NAMED,
    by_program,
    describe_neighbours,
    newcomers,
)
from cloudpulse.diagnose.remedies import remedy
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.suspect import MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Evidence, Fix, Need, Part
from cloudpulse.model.records import Neighbour

# Daemons and shells come and go below this.
NEIGHBOUR_CORES = 0.2
# Of a whole run. A build or a backup that passes by takes less, and is gone before anyone could stop it.
PASSING_SHARE = 0.25


# Idle CPUs elsewhere on the machine rule nothing out: a scheduler may keep the job and its neighbours to a few.
@rule(CauseId.CPU_CONTENTION, signals.JOB_WAIT, signals.JOB_CPUS_IDLE, signals.JOB_CPU)
def cpu_contention(change: Change) -> Suspect | None:
    """Other processes use the CPU time that the job is queueing for."""
    if not change.get(signals.JOB_WAIT):
        return _contention_without_queue_times(change)
    if not is_queueing(change):
        return None
    cpu = change.of(signals.JOB_CPU)
    if _shares_its_quota(change):
        # A quota is spent by whoever runs, whatever its priority.
        more = raise_quota(change, beside=change.level(signals.CGROUP_CPU) - cpu.during)
        return replace(
            _name_neighbours(change, lost_for_want_of_cpu(change, Part.CPU_WAIT, Part.THROTTLED)),
            fix=Fix(f"They spend the job's CPU quota, so stop them if you can. {more.text}", more.command),
        )
    others = _others_cpu(change)
    if others is None:
        if cpus_are_full(change) is None:
            raise NotMeasured
        if not cpus_are_full(change) or not cpu.fell(to=KEPT_ITS_CPU):
            return None
    elif not _others_took_it(cpu, others) or not _others_crowd_it(change, others):
        return None
    share = lost_for_want_of_cpu(change, Part.CPU_WAIT)
    if change.kind is None and (share < PASSING_SHARE or (others and others.during < 2 * NEIGHBOUR_CORES)):
        return None
    threads = busy_threads(change)
    crowds_itself = others and threads and threads.during > THREADS_A_CORE * (cpu.during + others.during)
    if others and crowds_itself and (not cpu.fell(to=KEPT_ITS_CPU) or multiplied_its_threads(change)):
        # Its threads would queue even with the others gone, so these answer only for what they take.
        share = min(share, change.explained_by(1 + others.rise / max(cpu.during, 0.01)))
    return _name_neighbours(change, share)


def _others_took_it(cpu: Evidence, others: Evidence) -> bool:
    """On CPUs that were full already, more or stronger neighbours gain only the little that the job loses."""
    if others.rose(max(NEIGHBOUR_CORES, -cpu.rise / 3)):
        return True
    return (
        cpu.fell(to=KEPT_ITS_CPU)
        and others.during >= max(cpu.during, 2 * NEIGHBOUR_CORES)
        and others.rise >= cpu.rise
    )


def _others_crowd_it(change: Change, others: Evidence) -> bool:
    """Whether there is too little room for both, and it is the others who take it."""
    cpu = change.of(signals.JOB_CPU)
    if cpu.before is not None and not cpu.fell(to=KEPT_ITS_CPU) and cpu.rise > others.rise:
        return False
    threads = busy_threads(change)
    cpus = change.level(signals.JOB_CPUS, change.level(signals.CPU_COUNT))
    return bool(cpus_are_full(change)) or (threads is not None and threads.during + others.during > cpus)


def _contention_without_queue_times(change: Change) -> Suspect | None:
    busy = change.of(signals.CPU_BUSY)
    cpu = change.get(signals.JOB_CPU)
    if not cpus_are_full(change) or busy.during < 2 * change.level(signals.CPU_STEAL):
        return None
    if cpu:
        if not cpu.fell(to=KEPT_ITS_CPU):
            return None
        return _name_neighbours(change, lost_for_want_of_cpu(change), indirect=True)
    # It is all that moves on a machine that was full already.
    if busy.before is None or not (busy.rose(20) or change.rose(signals.TASKS_RUNNABLE, 1.0, times=1.5)):
        raise NotMeasured
    return Suspect(
        MEDIUM_SHARE,
        "More work competes for the CPUs: other processes, or new threads of the job's own",
        Fix("See whose it is, then stop it or move it to other CPUs:", "top -o %CPU"),
        change.evidence(signals.CPU_BUSY, signals.TASKS_RUNNABLE),
        indirect=True,
    )


def _others_cpu(change: Change) -> Evidence | None:
    if others := change.get(signals.OTHERS_CPU):
        return others
    busy, cpus, job = map(change.get, (signals.CPU_BUSY, signals.CPU_COUNT, signals.JOB_CPU))
    if not busy or not cpus or not job:
        return None
    before = (
        None if busy.before is None or job.before is None else busy.before / 100 * cpus.during - job.before
    )
    return Evidence(signals.OTHERS_CPU, before, busy.during / 100 * cpus.during - job.during)


def _shares_its_quota(change: Change) -> bool:
    """Whether newcomers in the job's own cgroup use up a quota that used to be enough."""
    limit, cgroup, job = map(change.get, (signals.CPU_LIMIT, signals.CGROUP_CPU, signals.JOB_CPU))
    if not limit or not cgroup or not job or limit.fell(to=0.9):
        return False
    if limit.before is None and job.before is not None:
        return False
    return cgroup.during >= 0.85 * limit.during and cgroup.rise - job.rise >= 0.3 * limit.during


def _name_neighbours(change: Change, share: float, indirect: bool = False) -> Suspect:
    found, others = newcomers(change), _others_cpu(change)
    evidence = change.evidence(signals.OTHERS_CPU, signals.JOB_WAIT, signals.JOB_CPU, signals.CPU_BUSY)
    # From inside a container the culprits are unseen, and the busiest that can be seen is a bystander.
    least = min(NEIGHBOUR_CORES, MINOR_NEIGHBOUR * others.rise) if others else 0.0
    if not found or sum(process.cpu_cores for process in found) < least:
        summary = "Other processes took the CPUs"
        fix = Fix("Find them, then stop them or move them to other CPUs:", "top -o %CPU")
        fix = remedy(Need.CPUS_ALONE, change.job.site) if change.job.site.is_scheduled else fix
    elif all(_is_another_rank(change, process) for process in found):
        summary = f"The job's other ranks share its CPUs: {describe_neighbours(found)}"
        fix = Fix("Run fewer ranks on this machine, or give each fewer threads and loader workers.")
    else:
        summary = f"Other processes took the CPUs: {describe_neighbours(found)}"
        named = [process for group in by_program(found)[:MOST_NAMED] for process in group]
        fix = make_room(change, [process for process in named if not _is_another_rank(change, process)])
    removable = None if indirect else queued_time(change, share)
    return Suspect(share, summary, with_pool_advice(change, fix), evidence, indirect, removable=removable)


def _is_another_rank(change: Change, process: Neighbour) -> bool:
    return "RANK" in change.job.environment and process.name == change.job.name
