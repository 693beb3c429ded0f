"""A folder of recordings that stays under a size."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import re
import stat
import tempfile
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from cloudpulse.agent.same_job import is_of_process
from cloudpulse.host.job import Job
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Record
from cloudpulse.model.signals import PROGRESS_COLUMNS
from cloudpulse.recording.sidecar import sidecar_path
from cloudpulse.recording.writer import Recorder, note_key

DEFAULT_CAP_BYTES = 2**30
# The running jobs' open parts together take this share of the cap, so that the rest can always be removed.
PARTS_IN_CAP = 4
# Kept free for the next rows and their records.
SPARE_SHARE = 0.05
# The folder is measured again before its jobs could have filled it at this pace, which is far above the usual.
FASTEST_BYTES_A_SECOND = 50_000
LONGEST_UNMEASURED_S = 60.0
# While no file can be made, this many rows wait for one.
MOST_WAITING_ROWS = 600

_OUR_NAME = re.compile(r"job-\d{8}-\d{6}-pid(?P<pid>\d+)(-part(?P<part>\d+))?\.csv")


class _Part(NamedTuple):
    written: float
    number: int
    pid: int
    path: Path


class CappedFolder:
    """The parent removes, and each job's child only writes."""

    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self.path = folder
        self.cap_bytes = cap_bytes
        self._measure_at = 0.0
        # How many jobs there are, in memory that the children share.
        self._jobs = memoryview(mmap.mmap(-1, 4)).cast("I")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                problem = "it is a file" if isinstance(error, FileExistsError) else error.strerror
                raise CloudPulseError(
                    f"Cannot keep recordings in {folder}: {problem}. With --all or --match, give -o a folder."
                ) from None

    @property
    def part_bytes(self) -> int:
        return self.cap_bytes // (PARTS_IN_CAP * max(self._jobs[0], 1))

    def is_due(self, watched: Collection[int]) -> bool:
        return time.monotonic() >= self._measure_at or len(watched) != self._jobs[0]

    def make_room(self, watched: Collection[int]) -> None:
        """The oldest go first, but those with an incident go last, and so does the past that the next one needs."""
        self._jobs[0] = len(watched)
        parts = self.parts()
        room = self.cap_bytes * (1 - SPARE_SHARE) - sum(size_of(part.path) for part in parts)
        latest = {each for pid in watched for each in [part for part in parts if part.pid == pid][-2:]}
        for part in sorted(parts, key=lambda part: part in latest or _mark_of(part.path).exists()):
            if room < 0 and (size := size_of(part.path)) and _remove_unless_open(part.path):
                room += size
        seconds = room / (FASTEST_BYTES_A_SECOND * len(watched)) if watched else LONGEST_UNMEASURED_S
        self._measure_at = time.monotonic() + min(seconds, LONGEST_UNMEASURED_S)

    def parts(self, pid: int | None = None) -> list[_Part]:
        """Ours, by name and by content, the oldest first."""
        found = []
        for path in self.path.glob(f"job-*-pid{pid or ''}*.csv"):
            with suppress(OSError):
                status, name = path.lstat(), _OUR_NAME.fullmatch(path.name)
                if name and stat.S_ISREG(status.st_mode) and _has_our_header(path):
                    found.append(_Part(status.st_mtime, int(name["part"] or 1), int(name["pid"]), path))
        return sorted(part for part in found if pid in (None, part.pid))


class PartsRecorder(Recorder):
    """Goes on in a new file when one is large. Each part has the header and the facts, and opens alone.

    The job is watched even while no file can be made.
    """

    def __init__(self, folder: CappedFolder, job: Job, columns: Sequence[str]) -> None:
        self.last_time = self.last_step = None
        self.has_lost_rows = self.is_kept = False
        self._folder, self._job, self._columns = folder, job, list(columns)
        self._first = folder.path / f"job-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-pid{job.pid}.csv"
        self._paths: list[Path] = []
        self._open: Recorder | None = None
        self._notes: dict[str, Record] = {}
        self._waiting: deque[tuple[float, Mapping[str, float]]] = deque(maxlen=MOST_WAITING_ROWS)
        self._untold: str | None = None
        self._is_eventful = False

    @property
    def path(self) -> Path:
        return self._open.path if self._open else self._first

    def parts(self) -> list[Path]:
        """With those of an earlier watcher of the same process."""
        self.has_lost_rows |= bool(self._waiting) or not all(path.exists() for path in self._paths)
        found = self._folder.parts(self._job.pid)
        earlier = (part.path for part in found if is_of_process(part.path, self._job))
        return [*dict.fromkeys([*earlier, *filter(Path.exists, self._paths), self.path])]

    def keep_longest(self) -> None:
        """Something has happened in this part, or at the end of the one before. Any thread may say so."""
        self._is_eventful = True

    def news(self) -> str | None:
        untold, self._untold = self._untold, None
        return untold or (self._open.news() if self._open else None)

    def write(self, time: float, values: Mapping[str, float]) -> None:
        self._mark()
        if self._open is None or size_of(self.path) >= self._folder.part_bytes:
            self._begin_part()
        if not (self._open or self._waiting):
            self._untold = f"Cannot write in {self._folder.path}. Recording begins when it can."
        self.has_lost_rows |= len(self._waiting) == MOST_WAITING_ROWS
        self._waiting.append((time, values))
        while self._open and self._waiting:
            self._open.write(*self._waiting.popleft())
            self.has_lost_rows |= self._open.has_lost_rows

    def note(self, record: Record) -> None:
        self._notes[note_key(record)] = record
        if self._open:
            self._open.note(record)

    def close(self) -> None:
        self._mark()
        if self._open:
            self._open.close()

    def _mark(self) -> None:
        if self._is_eventful:
            self._is_eventful = False
            for path in filter(Path.exists, self._paths[-2:]):
                with suppress(OSError):
                    os.close(os.open(_mark_of(path), os.O_CREAT | os.O_EXCL, 0o644))

    def _begin_part(self) -> None:
        number = f"-part{len(self._paths) + 1}" if self._paths else ""
        path = self._first.with_stem(self._first.stem + number)
        try:
            self._folder.path.mkdir(parents=True, exist_ok=True)
            fresh = Recorder.create(path, self._columns)
        except (CloudPulseError, OSError):
            return  # The disk is full, and the next row tries again.
        self.close()
        self._open, self.is_kept = fresh, True
        self._paths.append(path)
        for record in self._notes.values():
            fresh.note(record)


def _mark_of(recording: Path) -> Path:
    return recording.with_name(f".{recording.stem}.incident")


def size_of(recording: Path) -> int:
    size = 0
    for path in (recording, sidecar_path(recording)):
        with suppress(OSError):
            size += path.lstat().st_size
    return size


def _has_our_header(path: Path) -> bool:
    header = ",".join(PROGRESS_COLUMNS).encode()
    with path.open("rb") as file:
        return file.read(len(header)) == header


def _remove_unless_open(path: Path) -> bool:
    """Another watcher may share the folder, and holds a lock on the recording that it writes."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Lustre and some NFS mounts have no locks.
            if isinstance(error, BlockingIOError):
                return False
        path.unlink()
        sidecar_path(path).unlink(missing_ok=True)
        _mark_of(path).unlink(missing_ok=True)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True
