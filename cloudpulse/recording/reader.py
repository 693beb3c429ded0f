"""Reading a recording, finished or still growing, into a Run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from cloudpulse.model import rest, signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import JobEnded, JobFacts, LossLost, Records, StepSource
from cloudpulse.model.run import Progress, Run, Span
from cloudpulse.model.text import count
from cloudpulse.recording import lines
from cloudpulse.recording.clock_steps import (
    moved_with_rows,
    set_back_warnings,
    undo_clock_steps,
    was_reordered,
)
from cloudpulse.recording.lines import is_recording
from cloudpulse.recording.sidecar_reader import read_sidecar
from cloudpulse.recording.steps import (
    OLDEST_STEP_S,
    filled_back,
    find_holes,
    progress_from_columns,
    saw_first_steps,
)
from cloudpulse.recording.table import read_rows
from cloudpulse.steps.dates import EARLIEST_DATED

if TYPE_CHECKING:
    from cloudpulse.model.run import Flags, Floats

__all__ = ["is_recording", "read_recording", "read_table"]

# A watcher that came this soon after the job's start missed no steps that it could mistake for a wait.
ATTACHED_AT_START_S = 60
# An evaluation may print nothing for a while. After this long, as anywhere, silence is a stall.
HANG_S = 60


def read_recording(path: Path, open_rows: Callable[[], BinaryIO] | None = None) -> Run:
    """Where the rows were gzipped or piped in, `open_rows` opens the file that has them now."""
    written, warnings = read_sidecar(path)
    names, table, damaged = read_table(path, open_rows)
    undated = table[0] < EARLIEST_DATED
    if 0 < undated.mean() <= 1 / 2:
        # Among dates, a bare number is the end of a row that lost its beginning.
        table, damaged = table[:, ~undated], damaged + int(undated.sum())
    if damaged:
        warnings.append(f"Skipped {count(damaged, 'damaged row')} of {path}.")
    if was_reordered(table[0], table[names.index(signals.STEP)] if signals.STEP in names else None):
        table = table[:, np.argsort(table[0], kind="stable")]
    times, set_back = undo_clock_steps(table[0])
    records = Records(moved_with_rows(written, table[0], times, set_back))
    warnings += set_back_warnings(str(path), table[0], times)
    columns: dict[str, Floats] = {}
    for name, values in zip(names[1:], table[1:], strict=True):
        if name and name != signals.TIME and not np.isnan(values).all():
            columns.setdefault(name, values)
    if not columns:
        raise CloudPulseError(f"{path} has times but no measurements. Record again with `cloudpulse watch`.")

    _fill_rests(columns)
    _fill_printed(times, columns)
    steps, rates, ages = (columns.pop(name, None) for name in (signals.STEP, signals.RATE, signals.STEP_AGE))
    aside, left = columns.pop(signals.ASIDE, None), columns.pop(signals.STEPS_LEFT, None)
    sampled = np.zeros(len(times), dtype=bool)
    for name in columns.keys() - signals.PRINTED:
        sampled |= ~np.isnan(columns[name])
    holes = np.maximum(find_holes(times, sampled), np.diff(times, prepend=times[0]) * set_back)
    progress = progress_from_columns(times, steps, rates, ages, holes)
    awaited = _awaited(times, steps, ages)
    if progress and ages is not None:
        # A count with no age is that of a job which is idle, or whose next steps may be in a buffer.
        excused = np.isnan(ages) & (times > progress.times[0])
        progress = _with_hangs(
            progress, times, rates, excused if aside is None else excused | (aside > 0), holes
        )
    if progress and left is not None and steps is not None:
        progress = replace(progress, steps_left=_steps_left(steps, left))
    if progress and (source := records.latest(StepSource)) and source.counts_from:
        progress = _since(progress, source.counts_from)
    loss = records.of_last_watcher(LossLost)
    return Run(
        name=path.name,
        progress=_with_facts(progress, records, float(times[0]), awaited) if progress else None,
        times=times,
        columns=columns,
        has_clock=bool(times[-1] >= EARLIEST_DATED),
        records=records,
        warnings=tuple(warnings),
        awaited=None if progress else awaited,
        notes=(loss.note,) if loss and loss.note else (),
    )


def _fill_rests(columns: dict[str, Floats]) -> None:
    if rest.IN_EVERY_ROW not in columns or rest.IN_FULL_ROWS not in columns:
        return
    rows = np.arange(len(columns[rest.IN_FULL_ROWS]))
    last_full = np.maximum.accumulate(np.where(np.isnan(columns[rest.IN_FULL_ROWS]), 0, rows))
    is_near = (last_full < rows) & (rows <= last_full + rest.MOST_RESTING_ROWS)
    resting = np.flatnonzero(is_near & ~np.isnan(columns[rest.IN_EVERY_ROW]))
    for name in filter(rest.holds, columns):
        empty = resting[np.isnan(columns[name][resting])]
        columns[name][empty] = columns[name][last_full[empty]]


def _fill_printed(times: Floats, columns: dict[str, Floats]) -> None:
    for name in columns.keys() & signals.PRINTED:
        if np.isnan(columns[name]).any():
            columns[name][:] = filled_back(times, columns[name], times)


def _steps_left(steps: Floats, left: Floats) -> float | None:
    """Only as of the last count: a total may have turned out to be one epoch's."""
    latest = left[steps == np.fmax.reduce(steps)]
    return next((float(each) for each in latest[::-1] if each > 0), None)


def _since(progress: Progress, start: float) -> Progress:
    first = min(int(np.searchsorted(progress.times, start - 0.01)), len(progress.times) - 1)
    breaks = np.append(False, progress.after_break[first + 1 :])
    # The count goes on from the other work's, which were no steps.
    other = float(progress.steps[first - 1]) if first else progress.first_step
    times, steps = progress.times[first:], progress.steps[first:]
    return replace(progress, times=times, steps=steps, after_break=breaks, first_step=other)


def read_table(path: Path, open_rows: Callable[[], BinaryIO] | None = None) -> tuple[list[str], Floats, int]:
    """The names, an array for each, and a count of damaged rows."""
    try:
        with open_rows() if open_rows else path.open("rb") as file:
            header = file.readline(lines.MAX_LINE_BYTES)
            names = lines.column_names(header)
            _check_header(path, header, names)
            table, damaged = read_rows(file, names, str(path))
    except OSError as error:
        raise CloudPulseError(f"Cannot read {path}: {error.strerror}.") from error
    if not table.size and damaged:
        raise CloudPulseError(
            f"No row of {path} can be read. Each starts with a time like 2026-01-05T14:02:11Z."
        )
    if not table.size:
        raise CloudPulseError(
            f"{path} has a header but no samples. If it is being recorded, try again shortly."
        )
    return names, table, damaged


def _check_header(path: Path, header: bytes, names: list[str]) -> None:
    if not header:
        raise CloudPulseError(f"{path} is empty. Record a job with `cloudpulse watch --pid PID -o FILE`.")
    if names[:1] != [signals.TIME] or len(names) < 2:
        raise CloudPulseError(f"{path} is not a recording: that is a CSV file whose first column is `time`.")
    if len(names) > lines.MAX_COLUMNS or len(header) >= lines.MAX_LINE_BYTES:
        raise CloudPulseError(
            f"{path} is too wide: the limit for a recording is {lines.MAX_COLUMNS:,} columns."
        )


def _awaited(times: Floats, steps: Floats | None, ages: Floats | None) -> Span | None:
    """An age without a step is that of a job whose output, read from its start, has shown none yet."""
    if ages is None:
        return None
    stepped = np.zeros(len(times), dtype=bool) if steps is None else np.cumsum(~np.isnan(steps)) > 0
    rows = np.flatnonzero(~stepped & (ages >= 0) & (ages < OLDEST_STEP_S))
    return (float(times[rows[-1]] - ages[rows[-1]]), float(times[rows[-1]])) if len(rows) else None


def _with_hangs(
    progress: Progress, times: Floats, rates: Floats | None, excused: Flags, holes: Floats
) -> Progress:
    """A break says nothing of speed, unless the job was seen to stand still in it for long.

    Such a silence gets readings of its own, where the rows that excuse the wait end and begin again.
    """
    silent = times[:0] if rates is None else times[rates == 0]
    unwatched, excuses = times[holes > 0], times[excused]
    reached, steps, breaks = progress.times, progress.steps, progress.after_break.copy()
    watched_until = progress.watched_until
    added: list[tuple[int, float, float, bool]] = []
    for index in [*np.flatnonzero(breaks).tolist(), len(reached)]:
        is_last = index == len(reached)
        start, end, step = reached[index - 1], times[-1] if is_last else reached[index], steps[index - 1]
        within = excuses[slice(*np.searchsorted(excuses, [start, end], side="right"))]
        edges = np.r_[start, within, end]
        longest = int(np.argmax(np.diff(edges)))
        since, until = edges[longest : longest + 2]
        hung = (
            until - since >= HANG_S and _any_in(silent, since, until) and not _any_in(unwatched, since, until)
        )
        goes_on = hung and longest == len(within)
        if hung and since > start:
            added.append((index, since, step, True))
        if hung and not goes_on:  # As when a cell is interrupted. The step that hung ends there.
            added.append((index, until, step + 1 if is_last else min(step + 1, steps[index]), False))
        if goes_on and not is_last:
            breaks[index] = False
        if is_last and len(within) and not goes_on:
            watched_until = None
    places = np.array([index for index, *_ in added], dtype=np.intp)
    return replace(
        progress,
        times=np.insert(reached, places, [each[1] for each in added]),
        steps=np.insert(steps, places, [each[2] for each in added]),
        after_break=np.insert(breaks, places, [each[3] for each in added]),
        watched_until=watched_until,
    )


def _any_in(moments: Floats, start: float, end: float) -> bool:
    return bool(np.searchsorted(moments, start, side="right") < np.searchsorted(moments, end, side="right"))


def _with_facts(progress: Progress, records: Records, first_row: float, awaited: Span | None) -> Progress:
    source, job = records.latest(StepSource), next(iter(records.all(JobFacts)), None)
    started = progress.job_started
    if awaited:
        started = awaited[0]
    elif job and job.started is not None:
        counted = progress.has_counter and (source is None or source.has_counter)
        from_start = counted and saw_first_steps(progress) and first_row - job.started <= ATTACHED_AT_START_S
        started = job.started if from_start else None
    if started is not None and started > progress.times[0]:
        started = None
    ended = any(end.time >= progress.times[-1] - 1 for end in records.all(JobEnded))
    unit = source.unit if source else progress.unit
    return replace(progress, unit=unit, job_started=started, job_ended=ended)
