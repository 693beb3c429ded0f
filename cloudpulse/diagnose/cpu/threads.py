"""The job runs more busy threads than it has CPUs for."""

from __future__ import annotations

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.cpu.demand import (
    KEPT_ITS_CPU,
    QUEUEING_CORES,
    THREADS_A_CORE,
    busy_threads,
    cpus_are_full,
    multiplied_its_threads,
    swamps_the_machine,
    usable_cores,
)
from cloudpulse.diagnose.cpu.thread_advice import fewer_threads
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.samples import StackCounts
from cloudpulse.diagnose.suspect import INFERRED_SHARE, SECOND_PLACE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Evidence, Fix, Part
from cloudpulse.model.text import count, number

FEWER_OF_ITS_OWN = (
    "Start fewer of those threads (a pool's max_workers or n_jobs), no more than the job has cores. "
    "OMP_NUM_THREADS does not govern them."
)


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
    has_more = _started_threads(change, threads) or multiplied_its_threads(change)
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
