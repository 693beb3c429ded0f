"""The job's CPUs are taken: by other processes, or by too many threads of its own."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.cpu.demand import (
    KEPT_ITS_CPU,
    QUEUEING_CORES,
    THREADS_A_CORE,
    busy_threads,
    cpus_are_full,
    is_queueing,
    lost_for_want_of_cpu,
    queued_time,
    swamps_the_machine,
    usable_cores,
    with_pool_advice,
)
from cloudpulse.diagnose.cpu.limits import raise_quota
from cloudpulse.diagnose.cpu.neighbour_advice import make_room
from cloudpulse.diagnose.cpu.thread_advice import fewer_threads
from cloudpulse.diagnose.remedies import (
    remedy,
)
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.samples import StackCounts
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.suspect import INFERRED_SHARE, MEDIUM_SHARE, SECOND_PLACE, Suspect
from cloudpulse.diagnose.weights import totals
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Evidence, Fix, Need, Part
from cloudpulse.model.records import Neighbour, Neighbours
from cloudpulse.model.text import count, number

# Daemons and shells come and go below this.
NEIGHBOUR_CORES = 0.2
# Of a whole run. A build or a backup that passes by takes less, and is gone before anyone could stop it.
PASSING_SHARE = 0.25
# A program with less than this share of the busiest newcomer's CPU is not worth naming beside it.
MINOR_NEIGHBOUR = 0.25
# Programs that a summary names. A command touches no others.
MOST_NAMED = 2
FEWER_OF_ITS_OWN = (
    "Start fewer of those threads (a pool's max_workers or n_jobs), no more than the job has cores. "
    "OMP_NUM_THREADS does not govern them."
)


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
    if others and crowds_itself and (not cpu.fell(to=KEPT_ITS_CPU) or _multiplied_its_threads(change)):
        # Its threads would queue even with the others gone, so these answer only for what they take.
        share = min(share, change.explained_by(1 + others.rise / max(cpu.during, 0.01)))
    return _name_neighbours(change, share)


def _multiplied_its_threads(change: Change) -> bool:
    threads = busy_threads(change)
    return threads is not None and threads.rose(2.0, times=4.0) and swamps_the_machine(change)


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
        named = [process for group in _by_program(found)[:MOST_NAMED] for process in group]
        fix = make_room(change, [process for process in named if not _is_another_rank(change, process)])
    removable = None if indirect else queued_time(change, share)
    return Suspect(share, summary, with_pool_advice(change, fix), evidence, indirect, removable=removable)


def _is_another_rank(change: Change, process: Neighbour) -> bool:
    return "RANK" in change.job.environment and process.name == change.job.name


def newcomers(change: Change) -> list[Neighbour]:
    """The processes that gained the most CPU, the busiest first."""
    before = _mean_use(change.before) if change.before else {}
    during = _mean_use(change.during)
    gains = {process: cores - before.get(process, 0.0) for process, cores in during.items()}
    by_name = dict(totals((name, max(gain, 0.0)) for (_, name), gain in gains.items()))
    floor = MINOR_NEIGHBOUR * max(by_name.values(), default=0.0)
    latest = {
        (process.pid, process.name): process
        for scan, _ in change.during.overlapping(Neighbours)
        for process in scan.processes
    }
    found = [
        replace(latest[pid, name], cpu_cores=during[pid, name])
        for (pid, name), gain in gains.items()
        if gain > 0 and by_name[name] >= floor
    ]
    return sorted(found, key=lambda process: -process.cpu_cores)


def _mean_use(stretch: Stretch) -> dict[tuple[int, str], float]:
    scans = list(stretch.overlapping(Neighbours))
    scanned = sum(seconds for _, seconds in scans) or 1.0
    use: dict[tuple[int, str], float] = defaultdict(float)
    for scan, seconds in scans:
        for process in scan.processes:
            use[process.pid, process.name] += process.cpu_cores * seconds / scanned
    return dict(use)


def _by_program(processes: list[Neighbour]) -> list[list[Neighbour]]:
    by_name: dict[str, list[Neighbour]] = defaultdict(list)
    for process in processes:
        by_name[process.name].append(process)
    return sorted(by_name.values(), key=lambda group: -sum(process.cpu_cores for process in group))


def describe_neighbours(processes: list[Neighbour]) -> str:
    groups, parts = _by_program(processes), []
    for group in groups[:MOST_NAMED]:
        more = f" and {len(group) - 1} more" if len(group) > 1 else ""
        cores = count(round(sum(process.cpu_cores for process in group), 2), "core")
        parts.append(f"{group[0].name} (pid {group[0].pid}{more}, {cores})")
    return ", ".join(parts) + (" and others" if len(groups) > len(parts) else "")


@rule(CauseId.THREAD_OVERSUBSCRIPTION, signals.JOB_WAIT, signals.JOB_RUNNABLE, signals.JOB_THREADS)
def thread_oversubscription(change: Change) -> Suspect | None:
    """The job fills its CPUs itself, with far more busy threads than they can run."""
    threads = busy_threads(change)
    if threads is None:
        return _more_threads_without_states(change)
    cpu = change.get(signals.JOB_CPU)
    # What a job with too many threads gets is a little under its count of cores.
    cores = usable_cores(change) or (max(round(cpu.during), cpu.during) if cpu else None)
    if not threads.rose(1.0, times=1.5) or (cores and threads.during < THREADS_A_CORE * max(cores, 1.0)):
        return None
    if cores is None and threads.before is None:
        # Any number of them may be one for each core.
        raise NotMeasured
    # Threads also pile up when CPU time is taken away, but then the job gets less of it.
    has_more = _started_threads(change, threads) or _multiplied_its_threads(change)
    if cpu and cpu.fell(to=KEPT_ITS_CPU) and not has_more:
        return None

    workers = change.total(signals.WORKER_CPU, signals.WORKER_WAIT)
    # One busy thread in each loader worker is what workers are for.
    own_threads = threads.during - (min(workers.during, change.level(signals.WORKERS)) if workers else 0.0)
    if cores is None or own_threads >= THREADS_A_CORE * max(cores, 1.0) + QUEUEING_CORES:
        share = 1 - change.lost_to(Part.IO_WAIT, Part.STOLEN)
    else:
        share = change.lost_to(Part.CPU_WAIT, Part.THROTTLED)
    if (
        change.before is None
        and cores
        and cores < change.level(signals.CPU_COUNT)
        and not swamps_the_machine(change)
    ):
        # They would fit the machine, so the limit is the root of it.
        share *= SECOND_PLACE
    on = f" on {count(round(cores, 1), 'core')}" if cores else ""
    where = _where_its_own_threads_are(change, threads.during)
    return Suspect(
        share,
        f"The job runs {number(round(threads.during))} busy threads{on}, which queue behind each other{where}",
        Fix(FEWER_OF_ITS_OWN) if where else fewer_threads(change, cores, threads.during),
        change.evidence(signals.JOB_RUNNABLE, signals.JOB_WAIT, signals.JOB_THREADS, signals.JOB_CPU),
        indirect=cores is None and not cpus_are_full(change),
    )


def _where_its_own_threads_are(change: Change, busy: float) -> str:
    """Empty unless many of the busy threads are Python's. A library's pool has no Python stacks."""
    main, others = (
        StackCounts.of(change.during, kind) for kind in (stacks.main_thread, stacks.other_threads)
    )
    are_many = main and others.total > main.total * max(busy / 3, 2)
    return stacks.place(change, stacks.other_threads, ". They are Python threads, in ") if are_many else ""


def _started_threads(change: Change, busy: Evidence) -> bool:
    """Whether new threads account for the rise in busy ones, and multiply them."""
    threads = change.get(signals.JOB_THREADS)
    return threads is not None and threads.rise >= busy.rise / 2 and busy.rose(2.0, times=3.0)


def _more_threads_without_states(change: Change) -> Suspect | None:
    threads = change.of(signals.JOB_THREADS)
    if threads.before is None:
        raise NotMeasured
    if not threads.rose(4, times=2) or cpus_are_full(change) is False:
        return None
    return Suspect(
        INFERRED_SHARE,
        f"The job went from {number(round(threads.before))} to {number(round(threads.during))} threads",
        fewer_threads(change, usable_cores(change), None),
        change.evidence(signals.JOB_THREADS, signals.CPU_BUSY),
        indirect=True,
    )
