"""Less of a run: the part between two times, or just enough to tell whose it is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cloudpulse.importers.arrays import measured
from cloudpulse.importers.spans import span_of
from cloudpulse.model.records import GpuError, JobEnded, Neighbours, OfRank, Profile, Record, Records
from cloudpulse.model.run import Progress, Run

# Enough to compare two runs' pace, at a few kB each.
OUTLINE_READINGS = 500
# A time with no step is a stall only beside the pace before it, so this many earlier readings are kept.
BEFORE_A_STALL = 30
# These tell of a moment. Any other record holds until the next of its kind.
PASSING = (Profile, Neighbours, GpuError, JobEnded)


def between(run: Run, start: float, end: float) -> Run:
    rows = (run.times >= start) & (run.times <= end)
    ending = run.ending if run.ending and (run.ending.time or span_of(run)[1]) <= end else None
    records = (
        r for r in run.records if r.time <= end and (r.time >= start or not isinstance(_bare(r), PASSING))
    )
    columns = {name: values[rows] for name, values in run.columns.items()}
    awaited = run.awaited
    if run.progress and run.progress.job_started and run.progress.times[0] > end:
        awaited = run.progress.job_started, end
    return replace(
        run,
        progress=run.progress and _steps_between(run.progress, start, end),
        times=run.times[rows],
        columns=measured(columns),
        records=Records(records),
        awaited=awaited and (awaited[0], min(awaited[1], end)),
        ending=ending,
    )


def _steps_between(progress: Progress, start: float, end: float) -> Progress | None:
    first, stop = np.searchsorted(progress.times, start), np.searchsorted(progress.times, end, side="right")
    if not stop:
        return None
    if stop < len(progress.times):
        is_due = not progress.after_break[stop]
        progress = replace(progress, watched_until=end if is_due else None, job_ended=False, steps_left=None)
    elif progress.watched_until and progress.watched_until > end:
        progress = replace(progress, watched_until=end, job_ended=False)
    if first == stop and (progress.watched_until or start) <= start:
        return None
    kept = slice(first if first < stop else max(int(stop) - BEFORE_A_STALL, 0), stop)
    return replace(
        progress.only(kept),
        after_break=np.append(False, progress.after_break[kept][1:]),
        job_started=None if kept.start else progress.job_started,
    )


def outline(run: Run) -> Run:
    """What grouping and redaction read: its ends, its names and facts, and a few of its steps."""
    progress = run.progress
    if progress and (readings := len(progress.times)) > OUTLINE_READINGS:
        kept = np.r_[0, np.linspace(1, readings - 1, OUTLINE_READINGS, dtype=int)]
        progress = progress.only(kept)
    ends = [0, -1] if len(run.times) else []
    profiles = [each for each in map(_bare, run.records) if isinstance(each, Profile)]
    files = {frame.file: frame for profile in profiles for frame in profile.frames}
    facts = [each for each in run.records if not isinstance(_bare(each), Profile | Neighbours)]
    return replace(
        run,
        progress=progress,
        times=run.times[ends],
        columns={name: values[ends] for name, values in run.columns.items()},
        records=Records([*facts, Profile(0.0, 0.0, tuple(files.values()), ())] if files else facts),
        peers=(),
        whole=None,
    )


def _bare(record: Record) -> Record:
    return record.record if isinstance(record, OfRank) else record
