"""The job is short of memory."""

from __future__ import annotations

import math
import shlex

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.remedies import remedy, setter_of
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.storage_wait import lost_to_io
from cloudpulse.diagnose.suspect import LEAST_SHARE, MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Fix, Need, Part
from cloudpulse.model.records import Limits
from cloudpulse.model.site import Site
from cloudpulse.model.text import number

# Each is well above what a healthy job does now and then.
MAJOR_FAULTS_PER_S = 20.0
SIGNS = {
    signals.CGROUP_REFAULTS: 200.0,
    signals.SWAP_IN: 0.5,
    signals.MEMORY_PRESSURE: 10.0,
    signals.REFAULTS: 200.0,
}
SWAP_GROWTH_MB = 100.0
# A resource is used up from this share of its limit.
AT_LIMIT = 0.9
SHM_FULL_PCT = 98.0
# The kernel starts to evict what is in use at about this much, or this share of memory.
LITTLE_MEMORY_MB = 300.0
LITTLE_MEMORY_SHARE = 0.03
# A slower job reads less, unless it has lost its cache. This is the factor for both the loss and the reads.
CACHE_LOST = 4.0
# A limit that cannot grow by this factor only puts off the shortage.
WORTH_RAISING = 1.25


def memory_strain(change: Change) -> list[str]:
    """Each has innocent causes too, such as a mapped data set. One leaves memory in doubt, and both prove it short."""
    rises = {signals.JOB_MAJOR_FAULTS: MAJOR_FAULTS_PER_S, signals.SWAP_USED: SWAP_GROWTH_MB}
    return [name for name, by in rises.items() if change.before and change.rose(name, by, times=2)]


def _in_doubt(change: Change) -> float:
    return float(bool(memory_strain(change)) or change.fell(signals.MEM_AVAILABLE, to=1 / CACHE_LOST))


@rule(
    CauseId.MEMORY_PRESSURE,
    # Not free memory alone: a job can thrash at its cgroup's limit while the machine has plenty.
    signals.MEMORY_PRESSURE,
    signals.SWAP_IN,
    signals.JOB_MAJOR_FAULTS,
    unseen=_in_doubt,
)
def memory_pressure(change: Change) -> Suspect | None:
    """The job keeps fetching again what was evicted, or has run out of memory outright."""
    if exhausted := _exhausted(change):
        return exhausted
    signs = [name for name, by in SIGNS.items() if change.rose(name, by, times=2)]
    at_limit = _at_its_limit(change)
    swaps = len(memory_strain(change)) > 1
    is_short = swaps or _machine_is_short(change) or (not signs and _lost_its_cache(change))
    if not signs and not is_short:
        return None
    # Pages are also read again long after they were evicted, with memory to spare.
    if not (at_limit or is_short or {signals.SWAP_IN, signals.MEMORY_PRESSURE} & set(signs)):
        return None
    faults = change.get(signals.JOB_MAJOR_FAULTS)
    refetches = (faults and faults.rose(MAJOR_FAULTS_PER_S, times=2)) or change.rose(signals.JOB_READ, 1.0, 2)
    held_back = at_limit and signals.MEMORY_PRESSURE in signs
    if refetches or held_back or faults is None:
        share = 1 - change.lost_to(Part.CPU_WAIT, Part.THROTTLED, Part.STOLEN)
    else:
        share = change.level(signals.MEMORY_PRESSURE) / 100 * change.lost_to(Part.IO_WAIT, Part.RUNNING)
    if change.kind is None:
        # A data set larger than memory is read again each epoch, which is fine while nothing waits for it.
        share = min(share, (lost_to_io(change) or 0.0) + change.level(signals.MEMORY_PRESSURE) / 100)
    if share < LEAST_SHARE:
        return None
    summary, fix = _describe_shortage(change, at_limit, rereads=bool(signs or refetches))
    level = signals.MEMORY_LIMIT if at_limit else signals.MEM_AVAILABLE
    evidence = change.evidence(
        *([signals.JOB_MAJOR_FAULTS] if faults and faults.rise > 1 else []),
        *signs[:1],
        level,
        *([signals.SWAP_USED] if swaps else []),
        *signs,
        *([signals.CPU_IOWAIT, signals.DISK_READ_IOPS] if not signs and lost_to_io(change) else []),
    )
    is_shown = signs or (lost_to_io(change) and _machine_is_short(change))
    return Suspect(
        share, summary, fix, evidence, indirect=not is_shown, removable=share if change.kind is None else None
    )


def _at_its_limit(change: Change) -> bool:
    limit = change.get(signals.MEMORY_LIMIT)
    if limit is None:
        return False
    return (
        change.level(signals.MEMORY_LIMIT_HITS) >= 1
        or change.level(signals.CGROUP_MEMORY) >= AT_LIMIT * limit.during
    )


def _machine_is_short(change: Change) -> bool:
    available = change.get(signals.MEM_AVAILABLE)
    if available is None or (available.before is not None and not available.fell(to=0.5)):
        return False
    # A machine has at least as much as was once available.
    earlier = change.before.signals.get(signals.MEM_AVAILABLE) if change.before else None
    total = change.level(signals.MEM_TOTAL, earlier.high if earlier else 0.0)
    return available.during < max(LITTLE_MEMORY_MB, LITTLE_MEMORY_SHARE * total)


def _lost_its_cache(change: Change) -> bool:
    """For a file that says neither how big the machine is nor what was evicted."""
    reads = change.get(signals.DISK_READ_IOPS) or change.get(signals.DISK_READ)
    if not reads or change.get(signals.REFAULTS) or not lost_to_io(change):
        return False
    return change.fell(signals.MEM_AVAILABLE, to=1 / CACHE_LOST) and reads.rose(1.0, times=CACHE_LOST)


def _describe_shortage(change: Change, at_limit: bool, *, rereads: bool) -> tuple[str, Fix]:
    swaps = change.level(signals.SWAP_IN) >= SIGNS[signals.SWAP_IN]
    if swaps or rereads:
        effect = "swaps" if swaps else "keeps reading the same pages from disk"
    else:
        effect = "waits for the disk" if lost_to_io(change) else "may be swapping"
    less = "fewer loader workers" if change.level(signals.WORKERS) > 1 else "a smaller cache or batch"
    if not at_limit:
        alone = remedy(Need.MEMORY_ALONE, change.job.site)
        return (
            f"The machine is short of memory, and the job {effect}",
            Fix(f"Use less memory: {less}. Or {alone.text[0].lower()}{alone.text[1:]}", alone.command),
        )
    limit, used = change.of(signals.MEMORY_LIMIT).during, change.get(signals.CGROUP_MEMORY)
    return (
        f"The job is at its memory limit of {number(limit)} MB, and {effect}",
        _more_memory(change, less, 1.25 * ((used and used.before) or 0.0)),
    )


def _more_memory(change: Change, less: str, needed: float = 0.0) -> Fix:
    limit, available = change.level(signals.MEMORY_LIMIT), change.get(signals.MEM_AVAILABLE)
    return raise_memory_limit(
        change.record(Limits), change.job.site, limit, available.during if available else None, less, needed
    )


def raise_memory_limit(
    limits: Limits | None, site: Site, limit: float, available: float | None, less: str, needed: float = 0.0
) -> Fix:
    """In MB. A limit that the machine cannot back would have the kernel kill the job, or its neighbours."""
    file = limits.memory_file if limits else None
    site = setter_of(file, site)
    megabytes = math.ceil(
        min(max(2 * limit, needed), math.inf if available is None else limit + available / 2)
    )
    if megabytes < WORTH_RAISING * limit:
        if not site.is_scheduled:
            return Fix(f"Use less memory ({less}). The machine has too little left to raise the limit.")
        # A scheduler finds a machine that has it.
        megabytes = math.ceil(2 * limit)
    directly = None
    if limits and file:
        files = [each.file for each in limits.memory_limits if each.value < megabytes] or [file]
        directly = f"echo {megabytes}M | sudo tee {shlex.join(files)}"
    return remedy(Need.MEMORY, site, directly, less=less, megabytes=f"{megabytes}M")


def _exhausted(change: Change) -> Suspect | None:
    """A killed worker or a full /dev/shm leaves the main thread waiting for a batch that never comes."""
    asleep = change.lost_to(Part.ASLEEP) + change.lost_to_peers
    shm = change.get(signals.SHM_USED)
    if shm and shm.during >= SHM_FULL_PCT and change.level(signals.WORKERS) and asleep >= MEDIUM_SHARE:
        return Suspect(
            asleep,
            "/dev/shm is full, so loader workers cannot hand over their batches",
            remedy(Need.SHARED_MEMORY, change.job.site),
            change.evidence(signals.SHM_USED, signals.WORKERS),
        )
    if change.level(signals.OOM_KILLS) > 0 and change.get(signals.MEMORY_LIMIT):
        limit = change.level(signals.MEMORY_LIMIT)
        return Suspect(
            max(asleep, MEDIUM_SHARE),
            f"The kernel killed a process of the job's cgroup at its memory limit of {number(limit)} MB",
            _more_memory(change, "fewer loader workers"),
            change.evidence(signals.OOM_KILLS, signals.WORKERS, signals.MEMORY_LIMIT),
        )
    return None
