"""A run, going in. Times are Unix seconds, or seconds from an arbitrary zero where it has no wall clock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from cloudpulse.model.ending import Ending
from cloudpulse.model.records import Record, Records

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Quoted, so that they can be imported without numpy.
Floats: TypeAlias = "NDArray[np.float64]"
Flags: TypeAlias = "NDArray[np.bool_]"
Rows: TypeAlias = "NDArray[np.intp]"
Span = tuple[float, float]


class Reading(NamedTuple):
    """By `time` the job had done `step` steps. Both only ever rise from one reading to the next."""

    time: float
    step: float
    # The time since the previous reading says nothing about speed: a restart, an evaluation, a gap.
    after_break: bool = False
    # Signals from what the job printed beside its steps, since the last reading that had any.
    printed: Mapping[str, float] | None = None


class TimeDoubt(NamedTuple):
    """A file's stamps can be read in other ways. Another file of the run may show which is right."""

    warning: str
    # How many seconds later each other way puts the run. None where any day would do.
    shifts: tuple[float, ...] | None


@dataclass(frozen=True)
class Sample:
    """What the probes measured at one moment. A signal that was not measured is absent."""

    values: Mapping[str, float]
    records: Sequence[Record] = ()
    # Most probes were left out, and their last readings hold.
    is_resting: bool = False


@dataclass(frozen=True, eq=False)
class Progress:
    """A whole run's readings, as arrays of equal length."""

    times: Floats
    steps: Floats
    after_break: Flags
    unit: str = "it"
    # False where the steps were made up from rates or durations, and so mean nothing to the user.
    has_counter: bool = True
    # The job is known to have been alive, without a further step, until then.
    watched_until: float | None = None
    # When the job started, where that is known and all its steps since then were seen.
    job_started: float | None = None
    # The job exited at `watched_until`, so a short silence before that is how it finished.
    job_ended: bool = False
    # The count at `job_started`, where the job is known to have resumed.
    first_step: float = 0.0
    # The first count after each time that the job was started again.
    restarts: tuple[float, ...] = ()
    # At the last reading, where the job prints a total for the whole run.
    steps_left: float | None = None

    @property
    def last_step(self) -> int | None:
        """Where the count is one of steps that the user would know."""
        return int(self.steps[-1]) if self.has_counter and self.unit == "it" else None

    def only(self, kept: slice | Rows) -> Progress:
        return replace(
            self, times=self.times[kept], steps=self.steps[kept], after_break=self.after_break[kept]
        )


@dataclass(frozen=True)
class ColumnReading:
    """How a column that somebody else named was read."""

    file: str
    column: str
    # None where no rule reads it.
    signal: str | None
    # What was done to its values, or why they were not taken.
    how: str = ""
    # False where nothing is known of it, so that it may be a cause that went unseen.
    is_understood: bool = True


@dataclass(frozen=True)
class JobGpus:
    """Whose the machine's GPUs are, by their indexes. One that is free is in none of these."""

    # Those that it only holds memory on included.
    own: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    # Those of either kind that are only a guess.
    unclear: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    """One job on one host. Each column has a value for each of `times`, NaN where not measured.

    A value describes the interval that ends at its time.
    """

    name: str
    progress: Progress | None
    times: Floats
    columns: Mapping[str, Floats]
    has_clock: bool = True
    # False where the file's times named no zone, and were read as this machine's local time.
    has_zone: bool = True
    records: Records = field(default_factory=Records)
    warnings: tuple[str, ...] = ()
    # Without progress: from the job's start to the last time that its output was seen to hold no step.
    awaited: Span | None = None
    time_doubts: tuple[TimeDoubt, ...] = ()
    # The names of the files that were joined to make it, those that were left out included.
    joined: tuple[str, ...] = ()
    columns_read: tuple[ColumnReading, ...] = ()
    # The other ranks or hosts whose rows are in the same file.
    peers: tuple[Run, ...] = ()
    # A file that was joined to it may be in another time zone, so its calm signals rule nothing out.
    may_be_misaligned: bool = False
    # Of a rank from a recording of several: all the job's processes on its host, taken together.
    whole: Run | None = None
    ending: Ending | None = None
    # Worked out as its analysis begins, which drops the columns of other jobs' GPUs.
    gpus: JobGpus = JobGpus()
    # For the report, of what only its file shows.
    notes: tuple[str, ...] = ()
    # What a tracker calls the run. Parts with the same are one run, and those with different ones never are.
    id: str | None = None
    # Of a log that ends in its training's bar: the last step's wall clock, by when the file was last written.
    last_drawn: float | None = None
