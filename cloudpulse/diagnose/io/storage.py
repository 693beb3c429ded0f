"""The job waits for storage."""

from __future__ import annotations

import math

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.code.advice import BY_PHASE
from cloudpulse.diagnose.code.standing import is_a_chores_wait
from cloudpulse.diagnose.code.waiting import lost_to_unseen_sleep
from cloudpulse.diagnose.ec2.ebs import fixed_limit
from cloudpulse.diagnose.remedies import remedy, setter_of
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.storage_wait import (
    TOTAL_IOPS,
    WAITS_FOR_IO,
    disk_got_slower,
    fell_to_a_baseline,
    lost_to_io,
    saved_by_faster_storage,
    total_iops,
)
from cloudpulse.diagnose.suspect import INFERRED_SHARE, LEAST_SHARE, MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import CauseId, Fix, Need, Part
from cloudpulse.model.frames import Calls, phase_of
from cloudpulse.model.records import Call
from cloudpulse.model.text import number

# A disk that is busy for less of the time is not what the job waits for.
IDLE_DISK_PCT = 10.0


# A wait for a FUSE mount is no iowait, and shows only in what a thread sleeps on.
@rule(CauseId.DISK_THROTTLING, *WAITS_FOR_IO, unseen=lost_to_unseen_sleep, often_effect=True)
def disk_throttling(change: Change) -> Suspect | None:
    """The job is blocked on storage. Slow storage that it does not wait for is no cause."""
    share, latency = lost_to_io(change), change.get(signals.DISK_AWAIT)
    slower = disk_got_slower(change)
    if share is None and latency is None:
        return _held_to_a_baseline(change)
    indirect = not change.get(signals.JOB_BLOCKED) and not (share and (slower or fixed_limit(change)))
    if not share and slower and not change.get(signals.JOB_BLOCKED):
        share = change.lost_to(Part.UNEXPLAINED) if change.shares_during else MEDIUM_SHARE
    if not share or share < LEAST_SHARE:
        return None
    limit = _describe_limit(change)
    if not limit and is_a_chores_wait(change, share, _writes):
        return None
    summary, fix, shown = limit or _describe_wait(change, slower)
    waits = (signals.MAIN_IN_IO,) if change.lost_to(Part.IO_WAIT) >= share / 2 else (signals.JOB_BLOCKED,)
    evidence = change.evidence(
        *waits, *shown, signals.CPU_IOWAIT, signals.DISK_AWAIT, signals.DISK_READ_IOPS, TOTAL_IOPS
    )
    function = (
        stacks.hot_function(change) if not limit and change.lost_to(Part.IO_WAIT) >= MEDIUM_SHARE else None
    )
    # The fix for an EBS limit doubles it. The others take the wait away.
    faster = 2.0 if limit and limit == fixed_limit(change) else math.inf
    return Suspect(
        min(share, 1.0),
        summary,
        fix,
        evidence,
        indirect,
        function,
        where=stacks.where(change.during) if function else None,
        removable=saved_by_faster_storage(change, share, faster),
    )


def _writes(calls: Calls) -> bool:
    return calls[-1].call in (Call.FILE, Call.FLUSH) or phase_of(calls) in (Phase.CHECKPOINT, Phase.LOGGING)


def _held_to_a_baseline(change: Change) -> Suspect:
    """With no measure of waiting, only the shape of the disk's work speaks for it."""
    if not (signal := fell_to_a_baseline(change)):
        raise NotMeasured
    unit = "IOPS" if signal.endswith("_iops") else "MB/s"
    level = number(round(change.during.signals[signal].median))
    return Suspect(
        INFERRED_SHARE,
        f"The disk fell to a flat {level} {unit}, as when a burst balance runs out or a limit sets in",
        Fix(
            "On EBS, see the volume's BurstBalance. Raise its IOPS and throughput: gp3 has no balance to run out."
        ),
        change.evidence(signal),
        indirect=True,
    )


def _describe_limit(change: Change) -> tuple[str, Fix, tuple[str, ...]] | None:
    """What is seen to hold the storage back: a cgroup, other processes or EBS."""
    iops = total_iops(change)
    written = max(change.level(signals.JOB_WRITE), change.level(signals.DISK_WRITE))
    for name, used, what, signal in (
        (signals.READ_LIMIT, change.level(signals.JOB_READ), "MB/s of disk reads", signals.JOB_READ),
        (signals.WRITE_LIMIT, written, "MB/s of disk writes", signals.JOB_WRITE),
        (signals.IOPS_LIMIT, iops, "disk operations a second", signals.DISK_READ_IOPS),
    ):
        if (limit := change.get(name)) and used >= limit.during / 2:
            file = change.limits.io_file
            site = setter_of(file, change.job.site)
            return (
                f"The job's cgroup is limited to {number(limit.during)} {what}",
                remedy(Need.DISK_LIMIT, site, or_in=f", or in {file}" if file else ""),
                (name, signal),
            )
    disk, job = (
        change.total(signals.DISK_READ, signals.DISK_WRITE),
        change.total(signals.JOB_READ, signals.JOB_WRITE),
    )
    if disk and job and disk.rose(5.0, times=1.5) and disk.during > 3 * job.during and not _is_idle(change):
        return (
            f"Other processes keep the disk busy with {number(disk.during - job.during)} MB/s",
            remedy(Need.DISK_ALONE, change.job.site),
            (signals.DISK_READ if change.of(signals.DISK_READ).rise > disk.rise / 2 else signals.DISK_WRITE,),
        )
    return fixed_limit(change)


def _is_idle(change: Change) -> bool:
    """A disk is busy for as long as anyone waits for it."""
    least = max(IDLE_DISK_PCT, change.level(signals.MAIN_IN_IO) / 2)
    return change.get(signals.DISK_BUSY) is not None and change.level(signals.DISK_BUSY) < least


def _describe_wait(change: Change, slower: bool) -> tuple[str, Fix, tuple[str, ...]]:
    iops, disk = total_iops(change), change.total(signals.DISK_READ, signals.DISK_WRITE)
    where = stacks.place(change, before=", in ") if change.lost_to(Part.IO_WAIT) >= MEDIUM_SHARE else ""
    saves = (stacks.lost_in(change, lambda calls: phase_of(calls) is Phase.CHECKPOINT) or 0.0) >= MEDIUM_SHARE
    if saves:
        return (
            f"The job waits for storage while it saves{where}",
            Fix(BY_PHASE[Phase.CHECKPOINT]),
            (signals.JOB_WRITE,),
        )
    if _is_idle(change) and not slower:
        return (
            f"The job waits for storage while the local disks are mostly idle, as with NFS, EFS or FUSE{where}",
            Fix("Copy the data to a local disk, or raise the file system's throughput."),
            (signals.DISK_BUSY, signals.NET_IN),
        )
    rates = [f"{number(round(iops))} IOPS"] * bool(iops) + ([f"{number(disk.during)} MB/s"] if disk else [])
    at = f", at {' and '.join(rates)}" if rates else ""
    return (
        f"The job waits for a disk that is slow or at its limit{at}{where}",
        Fix(
            "Put the data on a faster disk or raise this one's IOPS and throughput; read fewer, larger files."
        ),
        (signals.DISK_AWAIT, signals.JOB_READ),
    )
