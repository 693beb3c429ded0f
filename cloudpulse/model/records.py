"""What is known of a run besides its numbers. Each record is one line of the sidecar.

A new kind of record is one dataclass here: the sidecar stores it under its `kind`. Fields that are added
to an existing kind need a default, so that older recordings still open.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from cloudpulse.model.ending import Ending
from cloudpulse.model.name import Name
from cloudpulse.model.site import Site


@dataclass(frozen=True)
class Record:
    kind: ClassVar[str]
    time: float


@dataclass(frozen=True)
class HostFacts(Record):
    kind = "host"
    name: str
    system: str
    cpu_model: str | None = None
    cpu_count: int | None = None
    cpu_governor: str | None = None


@dataclass(frozen=True)
class JobFacts(Record):
    """The command's arguments can hold secrets, so only the script's name and `options` are kept."""

    kind = "job"
    pid: int
    name: str
    started: float | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    # Each installed distribution's version, and the interpreter's under "python".
    packages: Mapping[str, str] = field(default_factory=dict)
    # The import names of the distributions that are not imported under their own.
    import_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # As `options_in` gives them. None where they were not recorded.
    options: Mapping[str, str | None] | None = None
    site: Site = field(default_factory=Site)

    def __post_init__(self) -> None:
        # Older recordings have only the variables, and each rank has its own.
        object.__setattr__(self, "site", self.site.with_slurm(self.environment))

    def count(self, variable: str) -> int | None:
        """A variable of its environment that is a count, such as of ranks or threads."""
        value = self.environment.get(variable, "")
        return int(value) if value.isdecimal() and len(value) < 10 else None


@dataclass(frozen=True)
class RankFacts(Record):
    """The process that is this rank from now on. Written again when an elastic launcher starts it anew."""

    kind = "rank"
    rank: int
    pid: int
    world_size: int | None = None
    local_rank: int | None = None
    local_size: int | None = None
    # As in JobFacts.
    name: str = ""
    started: float | None = None
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OfRank(Record):
    """A record that is one rank's own, such as a profile."""

    kind = "of_rank"
    rank: int
    record: Record


@dataclass(frozen=True)
class Launch(Record):
    """The script that `run` was given, which may have become another before it was first sampled."""

    kind = "launch"
    name: str


@dataclass(frozen=True)
class RunName(Record):
    """The name that the user gave the run."""

    kind = "name"
    name: str


@dataclass(frozen=True)
class Limit:
    file: str
    # In cores or MB.
    value: float
    period_us: int | None = None


@dataclass(frozen=True)
class Limits(Record):
    """Where the job's limits are set: the files to change. Written again when one of them changes."""

    kind = "limits"
    cpu_file: str | None = None
    cpu_period_us: int | None = None
    memory_file: str | None = None
    io_file: str | None = None
    cpus_allowed: str | None = None
    cpus_online: str | None = None
    # The CPUs that its cgroup may use, where the job may not use all.
    cpuset: str | None = None
    # The files above are those that bind. These are all, parents first: a pod has limits beside its container's.
    cpu_quotas: tuple[Limit, ...] = ()
    memory_limits: tuple[Limit, ...] = ()


class Rival:
    """What the scheduler weighs against the job: a neighbour itself, or the group that it is in."""

    PROCESS = "process"
    SESSION = "session"
    CGROUP = "cgroup"
    KERNEL = "kernel"
    # Another Slurm job or pod.
    SCHEDULED = "scheduled"


@dataclass(frozen=True, slots=True)
class Neighbour:
    pid: int
    name: str
    cpu_cores: float
    # One of `Rival`'s.
    rival: str | None = None
    # Whether the job's user needs sudo to change it.
    foreign: bool = False


@dataclass(frozen=True)
class Neighbours(Record):
    """The busiest processes outside the job, over the `seconds` before `time`."""

    kind = "neighbours"
    seconds: float
    processes: tuple[Neighbour, ...]


@dataclass(frozen=True)
class Volume:
    """An EBS volume. `device` is the disk's name in the recording's columns, and the limits are its baseline."""

    id: str
    device: str | None = None
    type: str | None = None
    size_gib: int | None = None
    iops: float | None = None
    mb_per_s: float | None = None


@dataclass(frozen=True)
class Instance(Record):
    """The EC2 instance. Written again as more becomes known of it, and when its credit mode changes."""

    kind = "instance"
    id: str
    type: str
    region: str | None = None
    life_cycle: str | None = None
    # "standard" or "unlimited"; None where it is unknown, or the type does not burst.
    credit_mode: str | None = None
    volumes: tuple[Volume, ...] = ()
    ebs_baseline_iops: float | None = None
    ebs_baseline_mb_per_s: float | None = None
    ebs_top_mb_per_s: float | None = None

    def completed_by(self, other: Instance) -> Instance:
        """With what another description of it knows, and this one does not."""
        unknown = (name for name, value in vars(self).items() if value is None)
        return replace(self, **{name: getattr(other, name) for name in unknown})


@dataclass(frozen=True)
class Gpus(Record):
    """The machine's GPUs, in the order of their columns."""

    kind = "gpus"
    names: tuple[str, ...]
    driver: str | None = None


@dataclass(frozen=True)
class GpuProcess:
    gpu: int
    pid: int
    name: str
    memory_mb: float | None = None
    util_pct: float | None = None


@dataclass(frozen=True)
class GpuProcesses(Record):
    """The compute processes that are not the job's. Written when one comes, goes, or starts or stops working."""

    kind = "gpu_processes"
    processes: tuple[GpuProcess, ...]


@dataclass(frozen=True)
class GpuError(Record):
    kind = "gpu_error"
    gpu: int
    xid: int


STANDARD_LIBRARY = "<stdlib>"


class Call(Name):
    """What a line calls that may leave no frame of its own."""

    SLEEP = "sleep"
    COLLECT = "gc"
    EMPTY_CACHE = "empty_cache"
    PROGRAM = "program"
    FLUSH = "flush"
    SAVE = "save"
    # `.item()`, `.cpu()`, `.to()`: with a GPU, these wait for all the work before them.
    DEVICE = "device"
    SOCKET = "socket"
    PRINT = "print"
    FILE = "file"
    # The head of a `for` loop, `next`, or a line that assigns a batch.
    NEXT = "next"
    # It assigns a loss or the model's output.
    COMPUTE = "compute"


class Switch(Name):
    """A debugging mode that the source turns on."""

    TRACEMALLOC = "tracemalloc"
    PROFILER = "profiler"
    TRACER = "tracer"
    # Somewhere in the file, as under an `if`. Other evidence must say whether it is on.
    MAYBE_TRACEMALLOC = "tracemalloc?"
    MAYBE_PROFILER = "profiler?"
    MAYBE_ANOMALY = "anomaly?"


@dataclass(frozen=True, slots=True)
class Frame:
    """A Python function. `package` is the installed package that has it, and None for the job's own files."""

    name: str
    file: str
    package: str | None = None
    # Where one sample found it, which is no part of its identity. The frameworks' frames have none of these.
    line: int | None = field(default=None, compare=False)
    # One of `Call`'s. The time is that call's only where this frame is the innermost.
    call: str | None = field(default=None, compare=False)
    # The phase of the block that the line is in, where the source shows one.
    block: str | None = field(default=None, compare=False)
    # One of `Switch`'s that its function has turned on before this line, or its file may have, and where.
    switch: str | None = field(default=None, compare=False)
    switch_line: int | None = field(default=None, compare=False)
    # `Call.NEXT` or `Call.COMPUTE`, where the line is that as well as its `call`: `x = make(n).to(device)`.
    also: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Stack:
    """Places in a profile's `frames`, the outermost call first, and how many samples had them."""

    frames: tuple[int, ...]
    count: int


@dataclass(frozen=True)
class Profile(Record):
    """Python stacks, sampled over the `seconds` before `time`."""

    kind = "profile"
    seconds: float
    frames: tuple[Frame, ...]
    # The thread that takes the steps, running or not.
    main: tuple[Stack, ...]
    # The other threads of its process, where they ran.
    threads: tuple[Stack, ...] = ()
    # The main threads of its worker processes, running or not.
    workers: tuple[Stack, ...] = ()
    # Beside `main`: the share of the time in Python's garbage collector, and whether tracemalloc was on.
    collecting: float = 0.0
    traces_memory: bool = False


@dataclass(frozen=True)
class StepSource(Record):
    """Where the steps come from, and the process that takes them."""

    kind = "source"
    description: str
    pid: int | None = None
    unit: str = "it"
    # False where the steps are made up from printed rates.
    has_counter: bool = True
    # Steps before this time turned out to be other work, such as preparing the data.
    counts_from: float | None = None


@dataclass(frozen=True)
class LoopBegan(Record):
    """The steps from here on are another loop's, such as a notebook's next cell, with a rate of its own."""

    kind = "loop"


@dataclass(frozen=True)
class LoopEnded(Record):
    """The step at this time was its loop's last: the notebook or REPL went on to other things."""

    kind = "loop_ended"


@dataclass(frozen=True)
class JobEnded(Record):
    kind = "ended"
    # None in an older recording.
    ending: Ending | None = None


@dataclass(frozen=True)
class LossLost(Record):
    """The loss turned to nan and stayed so. With no note, it is finite again."""

    kind = "loss"
    note: str | None = None


@dataclass(frozen=True)
class Notice(Record):
    """A source that is off or failing, and how to enable it."""

    kind = "notice"
    source: str
    message: str


AnyRecord = TypeVar("AnyRecord", bound=Record)


def moved(record: Record, seconds: float) -> Record:
    """With each of its times that much later."""
    if isinstance(record, OfRank):
        record = replace(record, record=moved(record.record, seconds))
    elif isinstance(record, JobFacts | RankFacts) and record.started is not None:
        record = replace(record, started=record.started + seconds)
    elif isinstance(record, StepSource) and record.counts_from is not None:
        record = replace(record, counts_from=record.counts_from + seconds)
    elif isinstance(record, JobEnded) and record.ending and record.ending.time is not None:
        record = replace(record, ending=replace(record.ending, time=record.ending.time + seconds))
    return replace(record, time=record.time + seconds)


class Records:
    """A run's records, in time order, looked up by kind and time."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = sorted(records, key=lambda record: record.time)
        self._of_kind: dict[type, list[Any]] = {}

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def all(self, kind: type[AnyRecord]) -> Sequence[AnyRecord]:
        if kind not in self._of_kind:
            self._of_kind[kind] = [record for record in self._records if isinstance(record, kind)]
        return self._of_kind[kind]

    def latest(self, kind: type[AnyRecord], at: float = float("inf")) -> AnyRecord | None:
        """The record in force at that time, or else the first that came after it."""
        found = self.all(kind)
        return found[max(bisect_right(found, at, key=lambda record: record.time) - 1, 0)] if found else None

    def host_name(self, at: float = float("inf")) -> str | None:
        """The instance's id, or else the host's name."""
        instance, host = self.latest(Instance, at), self.latest(HostFacts, at)
        return instance.id if instance else host.name if host else None

    def site(self) -> Site:
        job = self.latest(JobFacts)
        return job.site if job else Site()

    def ending(self) -> Ending | None:
        ended = self.of_last_watcher(JobEnded)
        return ended.ending if ended else None

    def of_last_watcher(self, kind: type[AnyRecord]) -> AnyRecord | None:
        """The latest, unless the recording was continued after it. Each watcher begins with the host's facts."""
        record, watcher = self.latest(kind), self.latest(HostFacts)
        return record if record and not (watcher and watcher.time > record.time) else None

    def between(self, start: float, end: float) -> list[Record]:
        first, stop = (bisect_right(self._records, at, key=lambda record: record.time) for at in (start, end))
        return self._records[first:stop]
