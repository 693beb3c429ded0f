"""A report, coming out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cloudpulse.model.budget import Budget, Place
from cloudpulse.model.cause import Cause, CauseId, Evidence, Part
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Kind
from cloudpulse.model.options import options_text
from cloudpulse.model.records import JobFacts, RankFacts, Records
from cloudpulse.model.run import ColumnReading, Run, Span
from cloudpulse.model.site import Site
from cloudpulse.model.units import HOUR


@dataclass(frozen=True)
class StepTime:
    """Seconds a step."""

    before: float | None
    during: float


@dataclass(frozen=True)
class FunctionTime:
    """Seconds a step in one function."""

    name: str
    file: str
    package: str | None
    before: float | None
    during: float


@dataclass(frozen=True)
class Incident:
    id: int
    kind: Kind
    start: float | None
    end: float | None
    ongoing: bool
    start_step: int | None
    end_step: int | None
    rate_before: float | None
    rate_during: float
    lost_seconds: float
    causes: tuple[Cause, ...]
    time_split: Mapping[Part, StepTime] = field(default_factory=dict)
    functions: tuple[FunctionTime, ...] = ()
    ruled_out: tuple[CauseId, ...] = ()
    not_measured: tuple[CauseId, ...] = ()
    # What the machine has no parts for, such as a GPU's causes where there is none.
    absent: frozenset[CauseId] = frozenset()
    # Columns that no rule reads, and that moved with it.
    also_moved: tuple[Evidence, ...] = ()
    provisional: bool = False
    # It never recovered: its loop, such as a notebook's cell, ended.
    ended_with_loop: bool = False
    # Or the job did.
    ended_with_job: bool = False
    # The lost time in dollars, where the machine's price was given.
    lost_cost: float | None = None
    budget_before: Budget | None = None
    budget_during: Budget | None = None
    # Where it lies among the run's own times, with or without a wall clock.
    span: Span | None = field(default=None, repr=False, compare=False)

    @property
    def unmeasured(self) -> list[CauseId]:
        """What was not measured, and could be the cause on this machine."""
        return [each for each in self.not_measured if each not in self.absent]

    def led_by(self, first: Cause) -> Incident:
        """With a cause that only a second run or rank could show, ahead of those that its own signals gave."""
        others = (cause.in_doubt() for cause in self.causes if cause.id not in (first.id, CauseId.UNKNOWN))
        return replace(
            self,
            causes=(first, *others),
            ruled_out=tuple(each for each in self.ruled_out if each is not first.id),
            not_measured=tuple(each for each in self.not_measured if each is not first.id),
        )


@dataclass(frozen=True)
class LevelShift:
    """A lasting change of level, up or down, that is no part of an incident."""

    start: float | None
    start_step: int | None
    rate_before: float
    rate_after: float

    @property
    def change(self) -> float:
        """As a share of the rate before. Below zero for a fall."""
        return self.rate_after / self.rate_before - 1


@dataclass(frozen=True)
class ProgressSummary:
    unit: str
    readings: int
    # While it takes steps.
    median_rate: float
    seconds: float
    # The steps over the wall time from the first to the last, pauses included.
    overall_rate: float | None = None
    # Where the job prints them.
    tokens_per_second: float | None = None
    samples_per_second: float | None = None
    # Where it prints a total, and has not reached it.
    steps_left: float | None = None
    # The wait for a step that was under way at the end, if it is far longer than any before.
    silent_seconds: float | None = None

    @property
    def rate(self) -> float:
        """The one to tell, where there is room for one only."""
        return self.overall_rate or self.median_rate

    @property
    def seconds_left(self) -> float | None:
        return self.steps_left / self.overall_rate if self.steps_left and self.overall_rate else None


@dataclass(frozen=True)
class JobSummary:
    """Which job it was. A bare log tells none of this."""

    script: str | None = None
    pid: int | None = None
    host: str | None = None
    options: Mapping[str, str | None] = field(default_factory=dict)
    site: Site = field(default_factory=Site)

    @classmethod
    def of(cls, records: Records, *, has_ranks: bool = False) -> JobSummary:
        """`has_ranks` where the job has others than these records show."""
        job, host = records.latest(JobFacts), records.host_name()
        if job is None:
            return cls(host=host)
        # A job of several ranks is no one task.
        is_whole = has_ranks or len({each.rank for each in records.all(RankFacts)}) > 1
        site = replace(job.site, slurm_task=None) if is_whole else job.site
        return cls(job.name, job.pid or None, host, job.options or {}, site)

    def __str__(self) -> str:
        """Such as "train.py --batch-size 64, pid 4121 on gpu7, Slurm job 812"."""
        what = f"{self.script or ''} {options_text(self.options)}".strip()
        where = (f"pid {self.pid}" if self.pid else "") + (f" on {self.host}" if self.host else "")
        return ", ".join(filter(None, (what, where.strip(), str(self.site))))

    @property
    def line(self) -> str:
        """For a report, where there is more to it than the script's name."""
        return str(self) if self.options or str(self.site) else ""


@dataclass(frozen=True)
class RankSummary:
    """One row of the table of ranks."""

    rank: int | None
    pid: int | None
    host: str | None
    budget: Budget | None = None
    # The share of the time in which it waits for the others, where stacks show that.
    waiting: float | None = None
    # The worst incident, or else a finding, is put down to it.
    blamed: bool = False
    # In a hang: its line, and what it does there, such as "waits in backward", "asleep" or "stopped".
    stands: Place | None = None
    state: str | None = None


@dataclass(frozen=True)
class GpuUse:
    """One of the job's GPUs, for as long as the job held it. Memory is at its peak, and the rest are means."""

    host: str | None
    index: str
    model: str | None
    seconds: float
    util_pct: float
    memory_mb: float | None = None
    memory_pct: float | None = None
    power_w: float | None = None
    power_cap_w: float | None = None

    @property
    def hours(self) -> float:
        return self.seconds / HOUR

    @property
    def idle_hours(self) -> float:
        return self.hours * (1 - self.util_pct / 100)


@dataclass(frozen=True)
class Anomaly:
    signal: str
    start: float | None
    end: float | None
    # As an incident's.
    span: Span | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Timeline:
    """The rate in equal slices of the run, for charts. A slice with no reading is None."""

    start: float
    end: float
    has_clock: bool
    rates: tuple[float | None, ...]
    slow: tuple[bool, ...]


@dataclass(frozen=True)
class Report:
    progress: ProgressSummary | None
    signals: tuple[str, ...]
    incidents: tuple[Incident, ...] = ()
    findings: tuple[Cause, ...] = ()
    anomalies: tuple[Anomaly, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    timeline: Timeline | None = None
    shifts: tuple[LevelShift, ...] = ()
    columns: tuple[ColumnReading, ...] = ()
    budget: Budget | None = None
    job: JobSummary = field(default_factory=JobSummary)
    # Empty for a job of one process.
    ranks: tuple[RankSummary, ...] = ()
    # None while the job runs, or where its end was not seen.
    ending: Ending | None = None
    gpus: tuple[GpuUse, ...] = ()
    # What was analyzed, for charts and redaction. The first gives the rate.
    runs: tuple[Run, ...] = field(default=(), repr=False, compare=False)

    @property
    def unit(self) -> str:
        return self.progress.unit if self.progress else "it"

    @property
    def worst_first(self) -> list[Incident]:
        return sorted(self.incidents, key=lambda incident: -incident.lost_seconds)
