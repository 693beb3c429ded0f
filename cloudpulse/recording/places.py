"""Where a recording's two files go. By default never in the job's folder, whose `*.csv` it may train on."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.recording.append_file import AppendFile
from cloudpulse.recording.sidecar import sidecar_path
from cloudpulse.recording.sudo import hand_over, make_folder, sudo_user

# More than the tasks of any one step, or the requeues of any one job.
_MOST_NUMBERED = 10_000


class Files(NamedTuple):
    rows: AppendFile
    notes: AppendFile


def files_at(path: Path, may_exist: bool) -> Files:
    rows, notes = AppendFile(path, may_exist), sidecar_path(path)
    try:
        if not may_exist and os.path.lexists(notes):
            raise CloudPulseError(
                f"{notes} is left from an earlier recording. Remove it, or name another file."
            )
        return Files(rows, AppendFile(notes, may_exist))
    except CloudPulseError:
        rows.discard()
        raise


def numbered(path: Path) -> Iterator[Path]:
    """`log.csv`, `log.2.csv`, `log.3.csv`..."""
    yield path
    yield from (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in range(2, _MOST_NUMBERED))


def new_files(path: Path) -> Files:
    """Under that name or, where it is taken, the next free one."""
    for free in numbered(path):
        try:
            return files_at(free, may_exist=False)
        except CloudPulseError:
            if not (os.path.lexists(free) or os.path.lexists(sidecar_path(free))):
                raise
    raise CloudPulseError(f"{path} and every numbered name after it are taken. Name another file with -o.")


def default_files(who: str = "") -> Files:
    """New and dated, in the state folder or, where that cannot be written, in a temporary one."""
    try:
        return new_files(state_folder() / _dated_name(who))
    except CloudPulseError:
        return temporary_files(who)


def temporary_files(who: str = "") -> Files:
    return new_files(_temporary_folder() / _dated_name(who))


def state_folder() -> Path:
    """`$XDG_STATE_HOME/cloudpulse`, made if need be. Under sudo it is the caller's."""
    state = os.environ.get("XDG_STATE_HOME", "")
    # The standard says to pass over a relative one.
    return made(Path(state if os.path.isabs(state) else f"{_home()}/.local/state", "cloudpulse"))


def made(folder: Path) -> Path:
    try:
        make_folder(folder)
    except OSError as error:
        raise CloudPulseError(f"Cannot make {folder}: {error.strerror}. Name a place with -o.") from None
    return folder


def _dated_name(who: str) -> str:
    return f"cloudpulse-{datetime.now():%Y%m%d-%H%M%S}{'-' * bool(who)}{who}.csv"


def _temporary_folder() -> Path:
    import tempfile  # With its own imports it takes a megabyte, and most watches never get here.

    try:
        # Left to itself, tempfile would try the current folder last.
        folder = tempfile.mkdtemp(prefix="cloudpulse-", dir=os.environ.get("TMPDIR") or "/tmp")
    except OSError as error:
        raise CloudPulseError(f"Cannot make a temporary folder: {error.strerror}.") from None
    hand_over(folder)
    return Path(folder)


def _home() -> str:
    if caller := sudo_user():
        with suppress(KeyError):
            return pwd.getpwuid(caller[0]).pw_dir
    home = os.path.expanduser("~")
    return home if os.path.isabs(home) else "/"
