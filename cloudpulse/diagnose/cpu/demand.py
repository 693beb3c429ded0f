"""What the job asked of the CPUs and what it got: the arithmetic that the CPU rules share."""

from __future__ import annotations

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.cpu.thread_advice import setting_in_code, whole
from cloudpulse.diagnose.split import stolen_share
from cloudpulse.model import signals
from cloudpulse.model.cause import Evidence, Fix, Part

# Healthy jobs wait a few percent of a core; from here on threads are really queueing.
QUEUEING_CORES = 0.2
# Other threads that use this much CPU beside the main one are a compute pool, not housekeeping.
POOL_CORES = 0.4
# Of a machine's CPU time: above this nothing is left for a thread that wakes up.
SATURATED_PCT = 85.0
# Up to here, extra threads mostly fill the gaps that others leave.
THREADS_A_CORE = 1.75
# Spinning shows as more CPU time a step. Below this factor, the job only lost what was taken from it.
MULTIPLIED = 1.2
# A job that still gets this share of the CPU time that it had has not lost it to anyone.
KEPT_ITS_CPU = 0.85


def busy_threads(change: Change) -> Evidence | None:
    """Threads that want a CPU. Run time plus queue time is their exact mean; the count is only sampled."""
    return change.total(signals.JOB_CPU, signals.JOB_WAIT) or change.get(signals.JOB_RUNNABLE)


def usable_cores(change: Change) -> float | None:
    """The least of the machine's CPUs, the job's affinity and its quota."""
    limits = change.evidence(signals.CPU_COUNT, signals.JOB_CPUS, signals.CPU_LIMIT)
    return min((limit.during for limit in limits), default=None)


def swamps_the_machine(change: Change) -> bool:
    """Whether the job's busy threads would be far too many even with no limit on it."""
    threads, cpus = busy_threads(change), change.get(signals.CPU_COUNT)
    return threads is not None and cpus is not None and threads.during > 2 * THREADS_A_CORE * cpus.during


def multiplied_its_threads(change: Change) -> bool:
    threads = busy_threads(change)
    return threads is not None and threads.rose(2.0, times=4.0) and swamps_the_machine(change)


def is_queueing(change: Change) -> bool:
    return change.of(signals.JOB_WAIT).rose(QUEUEING_CORES, times=1.3)


def cpus_are_full(change: Change) -> bool | None:
    """Whether the CPUs that the job may use have no idle time to speak of."""
    idle, allowed = change.get(signals.JOB_CPUS_IDLE), change.get(signals.JOB_CPUS)
    if idle and allowed:
        return idle.during <= allowed.during * (1 - SATURATED_PCT / 100)
    if busy := change.get(signals.CPU_BUSY):
        return busy.during + change.level(signals.CPU_STEAL) >= SATURATED_PCT
    return None


def has_thread_pool(change: Change) -> bool:
    """Whether several threads share each step's work, so that one held back holds back all."""
    if siblings := change.get(signals.SIBLING_CPU):
        # Beside workers that do all the work, the main thread's helpers outdo it too.
        others = max(change.level(signals.MAIN_CPU), change.level(signals.WORKER_CPU) / 4, 0.01)
        beside_main = siblings.during / others
        return (beside_main if siblings.before is None else siblings.before) >= POOL_CORES
    threads = busy_threads(change)
    return threads is not None and (threads.before or threads.during) >= 1 + POOL_CORES


def lost_for_want_of_cpu(change: Change, *parts: Part) -> float:
    """The share of the lost time that follows from being kept off the CPUs in these ways."""
    if not change.shares_during:
        cpu = change.get(signals.JOB_CPU)
        return change.explained_by(cpu.before / max(cpu.during, 0.01)) if cpu and cpu.before else 0.0
    direct = change.lost_to(*parts)
    others = change.lost_to(*{Part.CPU_WAIT, Part.THROTTLED}.difference(parts))
    return min(direct + _knock_on(change) * (1 - others / max(direct + others, 0.1)), 1.0)


def queued_time(change: Change, share: float) -> float | None:
    """The share of the wall time that more CPU would give back. None for a pool, whose spinning multiplies it."""
    return None if has_thread_pool(change) else share


def _knock_on(change: Change) -> float:
    """Time that the main thread spent spinning or asleep because other threads were kept off the CPUs."""
    if not change.get(signals.JOB_WAIT) or not is_queueing(change):
        return 0.0
    asleep = change.lost_waiting
    for_helpers = asleep * change.explained_by(_helpers_slowed_by(change))
    pool_waiting = change.own_queueing
    if change.kind is None or not has_thread_pool(change) or pool_waiting < QUEUEING_CORES:
        return for_helpers
    # A pool that spins for its slowest thread is runnable most of the time.
    return change.lost_to(Part.RUNNING) + (asleep if asleep < 0.5 else for_helpers)


def _helpers_slowed_by(change: Change) -> float:
    """How many times longer the other threads and the workers take over the same work, for queueing."""
    job, main = (change.get(name) for name in (signals.JOB_CPU, signals.MAIN_CPU))
    job_wait, main_wait = (change.get(name) for name in (signals.JOB_WAIT, signals.MAIN_WAIT))
    if not (job and main and job_wait and main_wait):
        return 1.0
    got, queued = job.during - main.during, job_wait.during - main_wait.during
    # With no faster time to compare with, only helpers that are busy all through its sleep explain that sleep.
    if got + queued < max(2 * QUEUEING_CORES, 0.0 if change.kind else change.lost_waiting):
        return 1.0
    got_before, queued_before = got - job.rise + main.rise, queued - job_wait.rise + main_wait.rise
    stretched_before = 1 + max(queued_before, 0.0) / got_before if got_before > 0.01 else 1.0
    return (1 + queued / max(got, 0.01)) / stretched_before


def with_pool_advice(change: Change, fix: Fix) -> Fix:
    """Add the thread settings where spinning threads multiply the loss."""
    cpu = change.get(signals.JOB_CPU)
    if not cpu or not has_thread_pool(change):
        return fix
    cores = cpu.during
    if cpu.before and change.shares_during.get(Part.STOLEN):
        # Some kernels count stolen time as the job's own.
        cores = min(cores, cpu.before * (1 - stolen_share(change.during)) / (1 - stolen_share(change.before)))
    if cpu.before and change.speed_left:
        # Throttling that the guest cannot see also looks like more CPU time a step.
        is_hidden = cores >= KEPT_ITS_CPU * cpu.before and change.level(signals.JOB_WAIT) < QUEUEING_CORES
        if is_hidden or cores / cpu.before < MULTIPLIED * change.speed_left:
            return fix
    advice = (
        "Its threads spin while they wait for each other, which multiplies the loss. If it must make do with "
        f"this much CPU, start it with OMP_WAIT_POLICY=PASSIVE, or with OMP_NUM_THREADS={whole(cores)} (where "
        f"the code sets a count, {setting_in_code(change, whole(cores))})."
    )
    if fix.command is None:
        return Fix(f"{fix.text} {advice}")
    # The text leads to the command, so nothing may come between them.
    return Fix(f"{advice} To end the cause, {fix.text[0].lower()}{fix.text[1:]}", fix.command)
