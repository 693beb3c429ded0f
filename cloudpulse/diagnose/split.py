"""Where the wall time of the thread that takes the steps went."""

from __future__ import annotations

from collections.abc import Mapping

from cloudpulse.diagnose.job_gpus import busy_shares
from cloudpulse.diagnose.peers import UNKNOWN_JOB, Peers
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model import signals
from cloudpulse.model.cause import Part
from cloudpulse.model.report import StepTime

# Below this, steal is the hypervisor's ordinary bookkeeping, however idle the machine is.
TRACE_OF_STEAL_PCT = 0.5


def stolen_share(stretch: Stretch | None) -> float:
    """Of the CPU time that the machine asked for, the share that it did not get.

    Steal is reported over all CPUs, so one starved thread on a big machine shows as a few percent.
    """
    seen = stretch.signals if stretch else {}
    steal, busy = seen.get(signals.CPU_STEAL), seen.get(signals.CPU_BUSY)
    if steal is None or steal.mean < TRACE_OF_STEAL_PCT:
        return 0.0
    return min(steal.mean / (steal.mean + busy.mean if busy else 100), 0.99)


def wall_shares(
    stretch: Stretch, healthy: Stretch | None = None, peers: Peers | None = None
) -> Mapping[Part, float]:
    """Shares of the wall time that add up to 1, or nothing where the job's CPU use was not measured."""
    means = {name: summary.mean for name, summary in stretch.signals.items()}
    on_cpu = _running_and_waiting(means, healthy)
    if on_cpu is None:
        return {}
    running, waiting = on_cpu
    rest = 1 - running - waiting

    share = stolen_share(stretch)
    stolen = running * share / (1 - share)
    if rest >= stolen / 2:
        # This kernel leaves stolen time out of a thread's run time, so it hides in the rest.
        stolen = min(stolen, rest)
        rest -= stolen
    else:
        stolen = running * share
        running -= stolen

    # Throttled time is also counted as waiting, and is summed over CPUs.
    throttled = min(waiting, means.get(signals.THROTTLED_TIME, 0.0))
    shares = {
        Part.RUNNING: running,
        Part.CPU_WAIT: waiting - throttled,
        Part.THROTTLED: throttled,
        Part.STOLEN: stolen,
    }
    idle = Part.UNEXPLAINED
    if signals.MAIN_IN_IO in means:
        idle, shares[Part.IO_WAIT] = Part.ASLEEP, min(rest, means[signals.MAIN_IN_IO] / 100)
    shares[idle] = rest - shares.get(Part.IO_WAIT, 0.0)
    peers = Peers.of(UNKNOWN_JOB, stretch, healthy) if peers is None else peers
    if use := busy_shares(stretch, peers.gpus):
        # A thread that waits for its GPU mostly spins, so the GPU's busy time comes out of running first.
        spinning = min(running, use.get(peers.own_gpu or "", max(use.values())))
        # Sleep is a wait for it only as far as its own GPU is sure to be busy, and with work.
        busy = use.get(peers.own_gpu or "", min(use.values()))
        on_pipes = sum(means.get(name, 0.0) for name in (signals.MAIN_IN_POLL, signals.MAIN_IN_WRITE)) / 100
        sleeping = max(min(shares[idle] - (on_pipes if peers else 0.0), busy - spinning), 0.0)
        shares[Part.RUNNING] -= spinning
        shares[idle] -= sleeping
        shares[Part.GPU_WAIT] = spinning + sleeping
    return shares


def with_io_wait(split: Mapping[Part, StepTime]) -> Mapping[Part, StepTime]:
    """For a job that waits for storage. Without thread states, that wait shows as more unexplained time."""
    rest = split.get(Part.UNEXPLAINED)
    if rest is None or Part.IO_WAIT in split:
        return split
    usual = min(rest.before or 0.0, rest.during)
    return {
        **split,
        Part.IO_WAIT: StepTime(None if rest.before is None else 0.0, rest.during - usual),
        Part.UNEXPLAINED: StepTime(rest.before, usual),
    }


def _running_and_waiting(means: Mapping[str, float], healthy: Stretch | None) -> tuple[float, float] | None:
    """Without figures for the main thread, it is taken to fare like the average of the job's busy threads."""
    for cpu, wait in ((signals.MAIN_CPU, signals.MAIN_WAIT), (signals.JOB_CPU, signals.JOB_WAIT)):
        if cpu in means and wait in means:
            running, waiting = max(means[cpu], 0.0), max(means[wait], 0.0)
            usual = healthy.signals[cpu].mean if healthy and cpu in healthy.signals else 0.0
            threads = max(running + waiting, usual, 1.0)
            return running / threads, waiting / threads
    return None
