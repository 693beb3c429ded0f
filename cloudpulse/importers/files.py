"""Open what the user names, and work out what it is."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloudpulse.importers.dated import read_dated
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.join import join
from cloudpulse.importers.ranks import ranks_in
from cloudpulse.importers.signal_columns import corrected, with_signals
from cloudpulse.importers.signal_names import signal_of
from cloudpulse.importers.source import Source, open_source
from cloudpulse.importers.tables.columns import MOST_LISTED
from cloudpulse.importers.wandb.folder import run_file
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Run
from cloudpulse.model.text import quoted
from cloudpulse.recording.lines import MAX_COLUMNS, column_names
from cloudpulse.recording.reader import is_recording, read_recording
from cloudpulse.recording.sidecar import sidecar_path

# A header, and then nothing yet or a row of a UTC time and plain numbers.
AS_RECORDED = re.compile(rb"[^\n]*\n?(\Z|\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00:00),[-+\d.eE,]*\r?(\n|\Z))")


def read_run(paths: Sequence[Path], hints: Hints) -> Run:
    """The files of one run, joined on time."""
    runs = _read_each(paths, hints)
    run, *others = ranks_in(runs[0] if len(runs) == 1 else join(runs))
    left_out = [f"Of several ranks or hosts, only {each.name} was read." for each in runs if each.peers]
    left_out += [f"Of the ranks in {run.name}, only the first was read."] if others else []
    return replace(run, warnings=(*run.warnings, *left_out))


def read_files(paths: Sequence[Path], hints: Hints) -> list[Run]:
    """A run for each file, and for each rank or host of a table that has several."""
    runs = _read_each(paths, hints)
    return [*runs, *(replace(peer, has_zone=run.has_zone) for run in runs for peer in run.peers)]


def _read_each(paths: Sequence[Path], hints: Hints) -> list[Run]:
    """A glob may bring a file twice, and each recording's sidecar with it."""
    sidecars = {sidecar_path(path) for path in paths if path.suffix.lower() == ".csv"}
    named = [path for path in dict.fromkeys(paths) if path not in sidecars]
    runs, unread = [], {}
    for file in named:
        try:
            runs.append(_read_folder(file, hints) if file.is_dir() else read_file(file, hints))
        except CloudPulseError as error:
            # A name that is mistyped is mended sooner than a report without that file is read.
            if str(file) != "-" and not file.exists():
                raise
            unread[str(file)] = error
    if unread and not runs:
        raise next(iter(unread.values()))
    if unread:
        left_out = (f"{name} was left out. {error}" for name, error in unread.items())
        runs[0] = replace(runs[0], warnings=(*left_out, *runs[0].warnings), joined=(*runs[0].joined, *unread))
    return runs


def check_corrections(runs: Sequence[Run], hints: Hints) -> None:
    found = [each.column for run in runs for each in run.columns_read]
    for name, signal in hints.columns.items():
        corrected(name.strip(), {name: signal})
        if name.strip().lower() not in map(str.lower, found):
            raise CloudPulseError(
                f"--column: no table has a column {quoted(name)} beside its steps and times "
                f"(found: {quoted(', '.join(found), MOST_LISTED)})."
            )


def _read_folder(path: Path, hints: Hints) -> Run:
    from cloudpulse.importers.other_kinds import read_tensorboard_folder

    if file := run_file(path):
        return replace(read_file(file, hints), name=str(path))
    return read_tensorboard_folder(path, hints)


def read_file(path: Path, hints: Hints) -> Run:
    try:
        with open_source(path) as source:
            unpacked = path.with_suffix("") if source.packed_bytes and path.suffix == ".gz" else path
            if _is_as_recorded(source, hints):
                run = read_dated(source, hints, lambda: _read_recording(source, hints, unpacked))
            else:
                from cloudpulse.importers.other_kinds import read_other_kind

                run = read_other_kind(source, hints, unpacked)
    except MemoryError as error:
        raise CloudPulseError(f"{path} does not fit in the memory here. Give a part of it.") from error
    return replace(
        run, name=run.name if run.peers else source.name, warnings=(*source.warnings, *run.warnings)
    )


def _read_recording(source: Source, hints: Hints, path: Path) -> Run:
    source.check_fits_in_arrays(min(source.head.partition(b"\n")[0].count(b",") + 1, MAX_COLUMNS))
    recording = read_recording(path, source.open)
    # Only CloudPulse writes the age of a step, or a sidecar. Any other recording is somebody's own table.
    is_ours = any(recording.records) or signals.STEP_AGE.encode() in source.head.partition(b"\n")[0]
    return recording if is_ours and not hints.columns else with_signals(recording, hints.columns, {})


def _is_as_recorded(source: Source, hints: Hints) -> bool:
    """A table that only has our column names may spell its cells in any way, and needs the general reader."""
    if hints.time_column or hints.step_column or hints.rate_column or not is_recording(source.head):
        return False
    names = column_names(source.head.partition(b"\n")[0])[:MAX_COLUMNS]
    others = [name for name in names if not signals.describe(name).meaning]
    # Beside our steps and rates, other columns matter only where they are signals under other names.
    adds_plain_columns = {signals.STEP, signals.RATE} <= set(names) and not any(map(signal_of, others))
    is_ours = signals.STEP_AGE in names or not others or adds_plain_columns
    is_plain = b'"' not in source.head and b"\r" not in source.head.replace(b"\r\n", b"").rstrip(b"\r")
    return is_ours and is_plain and AS_RECORDED.match(source.head) is not None
