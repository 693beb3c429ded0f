"""What led to running out of memory: the growth, who held it, and when it was foreseen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cloudpulse.diagnose.io.memory import raise_memory_limit
from cloudpulse.diagnose.remedies import remedy
from cloudpulse.model.cause import Fix, Need
from cloudpulse.model.ending import Ending
from cloudpulse.model.records import Limits
from cloudpulse.model.site import Site
from cloudpulse.model.text import count, duration, number

NEARLY_FULL = 0.8
# Memory is freed before a process is seen to end, which takes seconds for a large one.
FREEING_S = 10.0
# A smaller share of what there is explains nothing.
WORTH_TELLING = 0.1


class MemoryUse(NamedTuple):
    """In MB: of the job's cgroup where its limit comes first, and else of the machine."""

    time: float
    used: float
    size: float
    is_limit: bool
    machine_available: float | None
    # Held by the job's main processes, and by its workers, which share pages with those.
    main: float
    workers: float
    worker_count: int
    # When the use was last at its lowest since the first step, and what it was.
    low: tuple[float, float]
    foreseen_at: float | None = None

    @property
    def is_nearly_full(self) -> bool:
        return self.used >= NEARLY_FULL * self.size

    @property
    def is_mostly_the_jobs(self) -> bool:
        return min(self.main + self.workers, self.used) > self.size / 2

    @property
    def is_mostly_others(self) -> bool:
        return self.used - self.main - self.workers > self.size / 2


def peak_before(readings: Sequence[MemoryUse], time: float) -> MemoryUse | None:
    before = [each for each in readings if each.time <= time]
    recent = [each for each in reversed(before) if each.time >= before[-1].time - FREEING_S]
    # A process that dies within a sample still counts in the use, and no longer among the holders.
    most = max((each.main + each.workers for each in recent), default=0.0)
    whole = (each for each in recent if each.main + each.workers >= most / 2)
    return max(whole, key=lambda each: each.used / each.size, default=None)


def out_of_memory(
    found: Ending,
    memory: MemoryUse | None,
    neighbour: tuple[str, float] | None,
    limits: Limits | None,
    site: Site,
) -> Ending:
    if memory is None:
        return found
    since, was = memory.low
    whole = ("a limit of " if memory.is_limit else "the machine's ") + f"{number(memory.size)} MB"
    if memory.used - was >= WORTH_TELLING * memory.size:
        use = f"Use grew from {number(was)} to {number(memory.used)} MB in {duration(memory.time - since)}, of {whole}"
    else:
        use = f"At the last sample {number(memory.used)} MB were in use, of {whole}"
    if memory.used < memory.size / 2:
        return replace(found, summary=f"{found.summary} {use}, so the rest was asked for all at once.")
    main = min(memory.main, memory.used)
    workers = min(memory.workers, memory.used - main)
    others = memory.used - main - workers
    largest = f" (most of it {neighbour[0]})" if neighbour and neighbour[1] >= others / 2 else ""
    holders = (
        (main, "the training process" if found.rank is None else "the ranks"),
        (workers, f"its {count(memory.worker_count, 'worker')}"),
        (others, f"others{largest}"),
    )
    held = ", ".join(
        f"{number(size)} MB by {who}"
        for size, who in sorted(holders, reverse=True)
        if size >= max(WORTH_TELLING * memory.used, 1)
    )
    told = [found.summary, f"{use}: {held}." if held else f"{use}."]
    if memory.foreseen_at is not None:
        told.append(f"The forecast first saw it coming {duration(memory.time - memory.foreseen_at)} before.")
    less = (
        "fewer workers, a lower prefetch_factor, and arrays in place of lists in the data set"
        if workers > main
        else "look for a list of tensors or losses that is never cleared"
    )
    fix = found.fix
    if memory.is_mostly_others:
        alone = remedy(Need.MEMORY_ALONE, site)
        fix = Fix(f"The job held the smaller part. {alone.text}", alone.command)
    elif memory.is_limit:
        fix = raise_memory_limit(limits, site, memory.size, memory.machine_available, less)
    elif workers > main and not site.is_scheduled:
        fix = Fix(f"Use less memory ({less}), or a larger machine.")
    return replace(found, summary=" ".join(told), fix=fix)
