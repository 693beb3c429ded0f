"""The job waits for the network."""

from __future__ import annotations

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import SLEEP, Change
from cloudpulse.diagnose.code.waiting import SLEEP_SHARE, asleep_on, sleeps_in_poll, spinning_gpu
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.stacks import lost_without_stacks
from cloudpulse.diagnose.storage_wait import lost_to_io
from cloudpulse.diagnose.suspect import MEDIUM_SHARE, Suspect
from cloudpulse.diagnose.workers import workers_are_idle
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Fix, Part
from cloudpulse.model.frames import on_a_socket
from cloudpulse.model.text import number

# TCP halves its speed at each loss, so a percent or two already hurts.
RETRANSMIT_PCT = 2.0
DROPS_PER_S = 5.0
LOSSES = {
    signals.NET_OVER_ALLOWANCE: DROPS_PER_S,
    signals.NET_RETRANSMITS: RETRANSMIT_PCT,
    signals.NET_DROPS: DROPS_PER_S,
}
# Less traffic than this is logging and SSH, whatever happens to it.
JOB_TRAFFIC_MB_PER_S = 0.2


def _maybe_on_the_network(change: Change) -> float:
    """A slow server loses no packets. It shows only in what the job waits on."""
    if not change.shares_during:
        return 1.0
    polling = asleep_on(change, signals.MAIN_IN_POLL)
    on_a_socket = lost_without_stacks(change, *SLEEP) * (1.0 if polling is None else polling)
    # Storage that keeps no local disk busy is at the other end of the network.
    remote = (lost_to_io(change) or 0.0) * (1 - change.level(signals.DISK_BUSY) / 100)
    if not change.has_workers:
        return max(on_a_socket, remote)
    # It may wait for workers that wait too, with no stack of theirs to say for what.
    is_unseen = workers_are_idle(change) and not change.worker_samples
    return max(change.lost_to(*SLEEP) * is_unseen, remote)


@rule(
    CauseId.NETWORK, signals.NET_IN, signals.NET_DROPS, signals.NET_RETRANSMITS, unseen=_maybe_on_the_network
)
def network(change: Change) -> Suspect | None:
    """Traffic falls in every slowdown, so it takes lost packets or a wait on a socket to blame the network."""
    asleep = min(change.lost_waiting + change.lost_to(Part.IO_WAIT), 1.0) if change.shares_during else None
    if asleep is not None and asleep < SLEEP_SHARE:
        return None
    for_peers = change.lost_to_peers >= SLEEP_SHARE
    if (for_peers or change.lost_to(Part.IO_WAIT) >= SLEEP_SHARE) and (faulty := _faulty_fabric(change)):
        return faulty
    on_socket = stacks.lost_in(change, on_a_socket) or 0.0
    workers_on_socket = stacks.lost_in(change, on_a_socket, stacks.workers) or 0.0
    waiting = max(on_socket, workers_on_socket * (asleep or 0.0))
    losses = [name for name, by in LOSSES.items() if change.rose(name, by, times=3)]
    traffic = change.total(signals.NET_IN, signals.NET_OUT)
    uses_it = traffic is None or max(traffic.before or 0.0, traffic.during) >= JOB_TRAFFIC_MB_PER_S
    evidence = change.evidence(*losses, signals.NET_IN, signals.NET_OUT, signals.MAIN_IN_POLL)
    if losses and (waiting >= SLEEP_SHARE or (uses_it and (for_peers or _may_wait_on_a_socket(change)))):
        summary, fix = _describe_losses(losses)
        return Suspect(
            max(waiting, MEDIUM_SHARE if asleep is None else asleep),
            summary,
            fix,
            evidence,
            indirect=asleep is None or (for_peers and not spinning_gpu(change)),
        )
    # A socket with no worker behind it can only be another program's.
    is_alone = change.level(signals.WORKERS, 1.0) < 0.5 and sleeps_in_poll(change)
    if waiting < SLEEP_SHARE and (for_peers or not (is_alone and traffic and uses_it)):
        return None
    if change.kind is None and waiting:
        # No limit shows, only a loader or a line that waits for a server, and their own rules have the fix.
        return None
    rate = f", at {number(round(traffic.during, 2))} MB/s" if traffic and uses_it else ""
    threads = stacks.main_thread if on_socket >= waiting else stacks.workers
    return Suspect(
        waiting if waiting >= SLEEP_SHARE else asleep or 0.0,
        f"The job waits for the network or the server behind it{rate}{stacks.place(change, threads, ', in ')}",
        Fix("Keep the data on a local disk, or fetch ahead in more workers. To see which peer:", "ss -tinp"),
        evidence,
        indirect=True,
        function=stacks.hot_function(change) if threads is stacks.main_thread else None,
        where=stacks.where(change.during, on_a_socket, threads),
        removable=waiting or None,
    )


def _faulty_fabric(change: Change) -> Suspect | None:
    """RDMA carries the ranks' collectives, and on many clusters the file system too."""
    errors = change.get(signals.RDMA_ERRORS)
    if errors is None or not errors.rose(DROPS_PER_S, times=3):
        return None
    return Suspect(
        change.lost_to_peers + change.lost_to(Part.IO_WAIT),
        "The InfiniBand, RoCE or EFA link loses packets while the job waits for it",
        Fix(
            "Have the link checked, or in a cloud replace the machine. To see which port:",
            "grep -r . /sys/class/infiniband/*/ports/*/*counters",
        ),
        change.evidence(signals.RDMA_ERRORS, signals.RDMA_TRAFFIC),
        indirect=errors.before is None or not spinning_gpu(change),
    )


def _describe_losses(losses: list[str]) -> tuple[str, Fix]:
    if signals.NET_OVER_ALLOWANCE in losses:
        return (
            "The instance is over its network allowance, so AWS queues or drops its packets",
            Fix(
                "Keep the data on a local disk, or use a larger type or one with more bandwidth (such as c6in)."
            ),
        )
    return (
        "The network loses packets while the job waits for it",
        Fix(
            "Check the link and the far end, and keep the data on a local disk. To see which peer:",
            "ss -tinp",
        ),
    )


def _may_wait_on_a_socket(change: Change) -> bool:
    polling = asleep_on(change, signals.MAIN_IN_POLL)
    return polling is None or polling >= 0.5 or change.lost_to(Part.IO_WAIT) >= SLEEP_SHARE
