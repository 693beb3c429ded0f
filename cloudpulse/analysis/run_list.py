"""Files and folders in: the report of one run out, or a list of runs.

Of many files only outlines are kept, to group them by. Most are a run each, and are judged while they are in hand.
The parts of any other run are read again, so that memory holds one run at a time.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from cloudpulse.analysis.analyze import analyze_parts
from cloudpulse.analysis.own_log import runs_with_their_logs
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.importers.excerpt import between, outline
from cloudpulse.importers.files import check_corrections, read_files
from cloudpulse.importers.folder import FoundRun, is_one_run, runs_in
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.spans import span_of
from cloudpulse.importers.stores.window import moment_of
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import JobFacts
from cloudpulse.model.report import Report
from cloudpulse.model.run import Run, Span
from cloudpulse.model.run_list import ListedRun, RunList, Unread
from cloudpulse.model.savings import cost
from cloudpulse.model.text import iso_time
from cloudpulse.recording.places import state_folder
from cloudpulse.recording.sidecar import sidecar_path

# Up to this many files are read once, and kept.
FEW_FILES = 8
ALWAYS = (-math.inf, math.inf)

# Like `map`, after a word for what is being done. It may use other processes, and show how far it is.
Each = Callable[[str, Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Inquiry:
    hints: Hints = field(default_factory=Hints)
    sensitivity: float = SENSITIVITY
    instance_id: str | None = None
    hourly_cost: float | None = None
    window: Span = ALWAYS
    one_run: bool = False


@dataclass(frozen=True)
class _File:
    found: FoundRun
    # Several where it has several hosts' rows, and none if it cannot be read.
    runs: Sequence[Run] = ()
    is_outline: bool = False
    error: str = ""
    # Its row, should it be a run by itself.
    alone: ListedRun | Unread | None = None

    @property
    def name(self) -> str:
        return str(self.found.path)


def window_of(since: str | None, until: str | None) -> Span:
    now = time.time()
    start = -math.inf if since is None else moment_of(since, "--since", now)
    end = math.inf if until is None else moment_of(until, "--until", now)
    if start >= end:
        raise CloudPulseError(f"--since ({iso_time(round(start))}) must be earlier than --until.")
    return start, end


def _in_turn(doing: str, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    return map(work, items)


def analyze_paths(paths: Sequence[Path], inquiry: Inquiry, each: Each = _in_turn) -> Report | RunList:
    """A folder gives a list, unless it is one run's own. Files give one if they are of separate runs."""
    files, groups = _grouped(paths, inquiry.hints, partial(_outlined, inquiry), each)
    if inquiry.one_run or not groups:
        return _report_of_all(inquiry, files)
    read = [file for file in files if file.runs]
    each = each if read[0].is_outline else _in_turn
    timely = [group for group in groups if any(_is_in(inquiry.window, file.runs[0]) for file in group)]
    if not timely:
        raise _nothing_then([file.runs[0] for file in read])
    rows = [first.alone for first, *others in timely if first.alone and not others]
    rows += each(
        "Analysing", partial(_row, inquiry), [group for group in timely if group[1:] or not group[0].alone]
    )
    rows += _unread(files)
    runs = sorted(
        (row for row in rows if isinstance(row, ListedRun)), key=lambda row: (row.start or math.inf, row.file)
    )
    unread = tuple(row for row in rows if isinstance(row, Unread))
    if not runs:
        raise CloudPulseError(unread[0].error)
    others = tuple(file.name for file in files if not (file.runs or file.found.is_sure))
    undated = tuple(file.name for file in read if inquiry.window != ALWAYS and not file.runs[0].has_clock)
    return RunList(tuple(runs), unread, others, undated)


def each_report(paths: Sequence[Path], inquiry: Inquiry) -> Iterator[Report | Unread]:
    """The whole report of each run, the earliest first. Each is made only once it is asked for."""
    # Outlines alone: no run is judged before its turn.
    files, groups = _grouped(
        paths, inquiry.hints, partial(_outlined, replace(inquiry, one_run=True)), _in_turn
    )
    if inquiry.one_run or not groups:
        yield _report_of_all(inquiry, files)
        return
    yield from _unread(files)
    for group in sorted(map(_lead_first, groups), key=lambda group: span_of(group[0].runs[0])):
        try:
            yield _report(inquiry, _parts(inquiry, group))
        except CloudPulseError as error:
            yield Unread(group[0].name, str(error))


def _grouped(
    paths: Sequence[Path], hints: Hints, outlined: Callable[[FoundRun], _File], each: Each
) -> tuple[list[_File], list[list[_File]]]:
    """All the files, and those of each run if they make a list."""
    paths = paths or [state_folder()]
    found, is_list = _find(paths)
    if len(found) > FEW_FILES and all(one.path.is_file() or one.path.is_dir() for one in found):
        files = [*each("Reading", outlined, found)]
    else:
        files = [_read(hints, one) for one in found]
    read = [file for file in files if file.runs]
    if not read:
        none = f"{paths[0]} holds no run. Name a recording or a log, or record a job with `cloudpulse watch`."
        raise CloudPulseError(next((file.error for file in files if file.found.is_sure), none))
    check_corrections([run for file in read for run in file.runs], hints)
    places = runs_with_their_logs([file.runs[0] for file in read])
    groups = [[read[place] for place in group] for group in places]
    return files, groups if is_list or _are_several(groups) else []


def _unread(files: Sequence[_File]) -> list[Unread]:
    return [Unread(file.name, file.error) for file in files if file.found.is_sure and not file.runs]


def _find(paths: Sequence[Path]) -> tuple[list[FoundRun], bool]:
    """And whether there is a folder of runs among them. A glob may bring a file twice, and sidecars."""
    sidecars = {sidecar_path(path) for path in paths if path.suffix.lower() == ".csv"}
    found: list[FoundRun] = []
    is_list = False
    for path in paths:
        if str(path) != "-" and not os.path.exists(path):
            # This raises. A name that is mistyped is mended sooner than a report without that file is read.
            read_files([path], Hints())
        try:
            inside = [*runs_in(path)] if path.is_dir() else None
        except OSError as error:
            raise CloudPulseError(f"Cannot read {path}: {error.strerror}.") from None
        if inside is not None:
            found += inside
            is_list |= not is_one_run(path, inside)
        elif path not in sidecars:
            found.append(FoundRun(path, True))
    return [*{os.path.realpath(one.path): one for one in reversed(found)}.values()][::-1], is_list


def _read(hints: Hints, found: FoundRun) -> _File:
    try:
        return _File(found, read_files([found.path], hints))
    except CloudPulseError as error:
        return _File(found, error=str(error))


def _outlined(inquiry: Inquiry, found: FoundRun) -> _File:
    file = _read(inquiry.hints, found)
    # An instance's metrics cost a call to AWS, which is not made on a guess.
    is_likely = not (inquiry.one_run or inquiry.instance_id) and any(
        run.progress and _is_in(inquiry.window, run) for run in file.runs
    )
    return replace(
        file,
        runs=[*map(outline, file.runs)],
        is_outline=True,
        alone=_row(inquiry, [file]) if is_likely else None,
    )


def _are_several(groups: Sequence[Sequence[_File]]) -> bool:
    """Whoever names one job's file beside others means them all, and is told why any does not line up."""
    leads = [[file.runs[0] for file in group] for group in groups]
    stepping = sum(any(run.progress for run in runs) for runs in leads)
    watched = sum(any(run.records.all(JobFacts) for run in runs) for runs in leads)
    return max(stepping, watched) > 1


def _parts(inquiry: Inquiry, files: Sequence[_File]) -> list[Run]:
    files = [_read(inquiry.hints, file.found) if file.is_outline and file.runs else file for file in files]
    runs, unread = [run for file in files for run in file.runs], [file for file in files if not file.runs]
    if not runs:
        raise CloudPulseError(unread[0].error)
    if inquiry.window != ALWAYS:
        runs = _within(inquiry.window, runs)
    left_out = (f"{file.name} was left out. {file.error}" for file in unread)
    joined = (*runs[0].joined, *(file.name for file in unread))
    runs[0] = replace(runs[0], warnings=(*left_out, *runs[0].warnings), joined=joined)
    return runs


def _report(inquiry: Inquiry, parts: Sequence[Run]) -> Report:
    return analyze_parts(
        parts, inquiry.sensitivity, instance_id=inquiry.instance_id, hourly_cost=inquiry.hourly_cost
    )


def _report_of_all(inquiry: Inquiry, files: Sequence[_File]) -> Report:
    return _report(inquiry, _parts(inquiry, [file for file in files if file.runs or file.found.is_sure]))


def _lead_first(files: Sequence[_File]) -> list[_File]:
    return sorted(files, key=lambda file: (file.runs[0].progress is None, span_of(file.runs[0])))


def _row(inquiry: Inquiry, files: Sequence[_File]) -> ListedRun | Unread:
    files = _lead_first(files)
    try:
        parts = _parts(inquiry, files)
        report = _report(inquiry, parts)
    except CloudPulseError as error:
        return Unread(files[0].name, str(error))
    except Exception as error:  # noqa: BLE001
        return Unread(
            files[0].name, f"CloudPulse failed on it ({type(error).__name__}). Analyze it alone to see where."
        )
    return listed([file.name for file in files], parts, report, inquiry)


def listed(names: Sequence[str], parts: Sequence[Run], report: Report, inquiry: Inquiry) -> ListedRun:
    # A host's log may be far longer than the run.
    jobs = [run for run in parts if run.progress or run.records.all(JobFacts)] or parts
    # Elapsed times cannot be set beside a clock.
    jobs = [run for run in jobs if run.has_clock] or jobs
    starts, ends = zip(*map(span_of, jobs), strict=True)
    start, seconds = min(starts), max(ends) - min(starts)
    return ListedRun(
        tuple(names),
        start if jobs[0].has_clock and start else None,
        seconds,
        replace(report, runs=tuple(map(outline, report.runs))),
        cost(seconds, inquiry.hourly_cost),
    )


def _within(window: Span, runs: Sequence[Run]) -> list[Run]:
    # The day of a host's log may not be settled until it is joined.
    unsettled = [run for run in runs if run.time_doubts and not run.progress and not _is_in(window, run)]
    parts = [between(run, *window) for run in runs if _is_in(window, run)]
    if not (parts := [run for run in parts if run.progress or len(run.times)]):
        raise _nothing_then(runs)
    return parts + unsettled


def _is_in(window: Span, run: Run) -> bool:
    start, end = span_of(run)
    return window == ALWAYS or (run.has_clock and start <= window[1] and end >= window[0])


def _nothing_then(runs: Sequence[Run]) -> CloudPulseError:
    moments = [moment for run in runs if run.has_clock for moment in span_of(run)]
    if not moments:
        return CloudPulseError(
            f"--since and --until need a clock, and {runs[0].name} has elapsed times only."
        )
    first, last = (iso_time(round(end(moments))) for end in (min, max))
    return CloudPulseError(
        f"Nothing was recorded between --since and --until. The times run from {first} to {last}."
    )
