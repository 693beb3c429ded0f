"""What a probe is. To add a source, subclass `Probe` in a new file and add a row to `table.py`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from cloudpulse.host.job import Job
from cloudpulse.host.rights import sudo_command
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.records import Notice, Record
from cloudpulse.model.text import printable, printable_lines
from cloudpulse.probes.counters import Counters
from cloudpulse.probes.files import OpenFiles

if TYPE_CHECKING:
    from cloudpulse.probes.job.totals import Tree
    from cloudpulse.probes.ranks import MainThreads

# A column's value, or None where it was not measured.
Values = Mapping[str, float | None]


class CpuTime(NamedTuple):
    """One CPU's time since boot, in clock ticks."""

    busy: int
    idle: int
    iowait: int
    steal: int


@dataclass
class Draft:
    """One sample in the making. Probes pass things on through it, as their `leaves` and `needs` say.

    A field stays empty if its probe failed or skipped this sample.
    """

    time: float
    # Monotonic seconds, read just before the present probe began.
    clock: float
    records: deque[Record]
    # The job seems to be slow, so detail is worth its cost.
    urgent: bool = False
    # Stacks a second, for as long as they are wanted without a break. At 0 they come in rare rounds.
    stack_rate: int = 0
    # Only the probes that never rest are read, unless a main thread's finds cause to wake the others.
    is_resting: bool = False
    values: dict[str, float] = field(default_factory=dict)
    main_threads: MainThreads | None = None
    cpu_times: Mapping[int, CpuTime] = field(default_factory=dict)
    # Processes and threads started on the machine since boot.
    forks: int | None = None
    tree: Tree | None = None
    job_pids: Sequence[int] = ()
    job_cpus: frozenset[int] = frozenset()
    # All the CPU time that the job has used since the first sample.
    job_cpu_seconds: float | None = None
    # For each GPU whose pids can be matched, the MB that each process holds on it.
    gpu_memory: dict[int, Mapping[int, float | None]] = field(default_factory=dict)
    # Fields of the Limits record.
    limits: dict[str, Any] = field(default_factory=dict)

    def notice(self, source: str, message: str) -> None:
        """Say what is off and how to enable it. The sampler passes on only a source's first notice."""
        self.records.append(Notice(self.time, source, message))

    def notice_foreign_job(self) -> None:
        self.notice(
            "permissions",
            "The job's disk I/O, what it waits on, its /dev/shm and its thread settings are closed to "
            f"this user. To record them, run as the job's user, or run:\n{sudo_command()}",
        )


class Probe(ABC):
    """One source. Its constructor must be quick, and must leave the job's files alone."""

    columns: Sequence[str] = ()
    # The fields of the Draft that it fills.
    leaves: Sequence[str] = ()
    # The fields and columns of other probes that it reads from the Draft. It runs after those probes.
    needs: Sequence[str] = ()
    # False where a reading is of one moment, and so cannot make up for those that were left out.
    rests = True

    def __init__(self, root: HostRoot, job: Job | None) -> None:
        self.root = root
        self.job = job
        self.files = OpenFiles(root)
        self.counters = Counters()

    @abstractmethod
    def read(self, draft: Draft) -> Values:
        """The values now. Raises Unavailable, with how to enable it, if the source is off."""

    def close(self) -> None:
        self.files.close()


class JobProbe(Probe):
    """A source that is left out when there is no job."""

    job: Job


def why_it_failed(name: str, error: Exception) -> str:
    if isinstance(error, Unavailable):
        return printable_lines(str(error))
    return printable(f"The {name} source failed ({type(error).__name__}: {error}). The others go on.")
