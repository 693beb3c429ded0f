"""The metrics files of a job that prints no progress: TensorBoard events, CSV or JSON lines.

Some writers keep their file open. Others, PyTorch's SummaryWriter among them, open it for each record, so
the folders that the job works in are searched too. A file found there may be another job's.
"""

from __future__ import annotations

import heapq
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cloudpulse.attach.destinations import writable_descriptors
from cloudpulse.attach.files.metrics_tail import MetricsTail, has_metrics_name
from cloudpulse.attach.output import FileId, Finder, Output, file_id
from cloudpulse.attach.strangers import outsiders
from cloudpulse.host.command import bytes_written, command_line, inner_id, is_named_python
from cloudpulse.host.files import open_regular
from cloudpulse.host.job import START_SLACK_SECONDS, Job
from cloudpulse.host.poller import Poller
from cloudpulse.host.ration import Ration
from cloudpulse.model import steady_clock
from cloudpulse.model.text import printable
from cloudpulse.recording.sidecar import sidecar_path

MAX_FILES = 16
MAX_PROCESSES = 32
# Hydra and Lightning together put a file six folders down.
MAX_DEPTH = 7
# A folder with more entries than this is a data set.
MAX_ENTRIES_A_FOLDER = 1000
MAX_ENTRIES = 4000
# The share of a core for searches, each of which is paid for before the next.
RATION_CORES = 0.002
MAX_REST_SECONDS = 30
# A folder may be on a dead mount that the job does not need, so a longer search goes on beside the polls.
WAIT_SECONDS = 1.0
SKIPPED_FOLDERS = frozenset(
    {"node_modules", "site-packages", "__pycache__", "venv", "proc", "sys", "dev", "usr"}
)

# events.out.tfevents.TIME.HOST.PID.NUMBER
_EVENT_NAME = re.compile(r"tfevents\.(\d+)\.(?:.*\.(\d+)\.\d+(?:\.v2)?$)?")


class MetricsFiles(Finder):
    def __init__(self, job: Job) -> None:
        self._job = job
        self._root = job.root
        self._seen: set[FileId] = set()
        self._authors: list[_Authorship] = []
        self._ration = Ration(RATION_CORES, most=0, longest_rest=MAX_REST_SECONDS)
        self._searching: Poller[Output] | None = None

    def find(self) -> list[Output]:
        if self._searching is None:
            if not self._root.is_linux or not self._ration.allows(time.monotonic()):
                return []
            self._searching = Poller("metrics", lambda _: self._search())
            self._searching.wait(WAIT_SECONDS)
        search = self._searching
        self._searching = None if search.has_ended else search
        return [*search.take()]

    def obstacle(self) -> str | None:
        return next(filter(None, (author.doubt for author in self._authors)), None)

    def _search(self) -> Iterator[Output]:
        with self._ration.spending():
            pids = self._job.pids()[:MAX_PROCESSES]
            yield from self._held_open(pids)
            yield from self._nearby(pids)

    def _held_open(self, pids: list[int]) -> Iterator[Output]:
        for pid in pids:
            for descriptor, name in writable_descriptors(self._root, pid):
                link = self._root.path(f"proc/{pid}/fd/{descriptor}")
                if has_metrics_name(name) and (tail := self._follow(link, name, pid)):
                    yield tail

    def _nearby(self, pids: list[int]) -> Iterator[Output]:
        since = steady_clock.to_wall(self._job.started) - START_SLACK_SECONDS
        for path, name in _written_since(since, self._folders(pids)):
            event_name = _EVENT_NAME.search(os.path.basename(name))
            writer = self._with_inner_pid(int(event_name[2]), pids) if event_name and event_name[2] else None
            if event_name and (int(event_name[1]) < since or (event_name[2] and writer is None)):
                continue
            if tail := self._follow(path, name, writer):
                yield tail

    def _folders(self, pids: list[int]) -> dict[str, str]:
        """Where to search, by the name that the job knows it under. In a container, our path differs."""
        folders: dict[str, str] = {}
        for pid in pids:
            process = self._root.path(f"proc/{pid}")
            if not (cwd := self._root.link(f"proc/{pid}/cwd")):
                continue
            folders.setdefault(cwd, f"{process}/cwd")
            for argument in command_line(self._root, pid)[1:]:
                value = argument.rpartition("=")[2]
                named = os.path.normpath(os.path.join(cwd, value))
                folder = os.path.dirname(named) if has_metrics_name(named) else named
                if folder not in folders and os.path.isdir(f"{process}/root{folder}"):
                    folders[folder] = f"{process}/root{folder}"
        return folders

    def _with_inner_pid(self, inner: int, pids: list[int]) -> int | None:
        """The process that knows itself by that pid."""
        return next((pid for pid in pids if inner_id(self._root, pid) == inner), None)

    def _follow(self, path: str, name: str, writer: int | None) -> MetricsTail | None:
        try:
            found = file_id(os.stat(path))
            if found in self._seen or len(self._seen) >= MAX_FILES:
                return None
            self._seen.add(found)
            if (descriptor := open_regular(path)) is None:
                return None
        except OSError:
            return None
        if writer is None:
            self._authors.append(_Authorship(self._job, printable(name), self._working_beside(name)))
        tail = MetricsTail(descriptor, printable(name), None if writer else self._authors[-1].is_the_jobs)
        tail.writers = [writer] if writer else []
        return tail

    def _working_beside(self, name: str) -> list[int]:
        """The other jobs whose own search would find that file, or that have it open."""
        return [
            pid
            for pid in outsiders(self._job, self._root.ids())
            if is_named_python(self._job.root, pid)
            and (
                any(name.startswith(f"{folder}/") for folder in self._folders([pid]))
                or any(held == name for _, held in writable_descriptors(self._root, pid))
            )
        ]


class _Authorship:
    """Who writes a file that nobody keeps open. A process that wrote less than the file grew by does not."""

    def __init__(self, job: Job, name: str, strangers: list[int]) -> None:
        self._job = job
        self._name = name
        self._strangers = strangers
        self._may_be_the_jobs = True
        # What each had written by the last two polls. A write is counted a moment after it shows in the file.
        self._written: deque[dict[int, float]] = deque([self._counts()], maxlen=2)
        self.doubt: str | None = None

    def is_the_jobs(self, growth: int) -> bool:
        if not self._may_be_the_jobs:
            return False
        before, now = self._written[0], self._counts()
        self._written.append(now)
        if growth <= 0:
            return False
        wrote = {pid: count - before.get(pid, 0) for pid, count in now.items()}
        self._may_be_the_jobs = not sum(wrote[pid] for pid in wrote.keys() - self._strangers) < growth
        self._strangers = [pid for pid in self._strangers if not wrote[pid] < growth]
        self.doubt = None
        if self._may_be_the_jobs and self._strangers:
            self.doubt = (
                f"{self._name} is not read, since process {self._strangers[0]} may be the one that writes it.\n"
                "If it is this job's, name it with --log FILE."
            )
        return self._may_be_the_jobs and not self._strangers

    def _counts(self) -> dict[int, float]:
        return {pid: bytes_written(self._job.root, pid) for pid in (*self._job.pids(), *self._strangers)}


def _written_since(since: float, folders: dict[str, str]) -> list[tuple[str, str]]:
    """Our path and the job's name for each metrics file, the latest first. Changed folders go first."""
    queue = [(False, 0, path, name) for name, path in folders.items()]
    heapq.heapify(queue)
    files, visited, budget = [], set(), MAX_ENTRIES
    while queue and budget > 0:
        _, depth, path, name = heapq.heappop(queue)
        entries = _entries(path)
        budget -= len(entries) + 1
        for entry in entries:
            with suppress(OSError):  # It has just been removed.
                if entry.is_dir():
                    if depth >= MAX_DEPTH or entry.name.startswith(".") or entry.name in SKIPPED_FOLDERS:
                        continue
                    if (found := file_id(status := entry.stat())) not in visited:
                        visited.add(found)
                        inner = os.path.join(name, entry.name)
                        heapq.heappush(queue, (status.st_mtime < since, depth + 1, entry.path, inner))
                elif has_metrics_name(entry.name) and (written := entry.stat().st_mtime) >= since:
                    files.append((written, entry.path, os.path.join(name, entry.name)))
    return [(path, name) for _, path, name in sorted(files, reverse=True) if not _is_a_recording(Path(path))]


def _is_a_recording(path: Path) -> bool:
    """Ours, of this job or of the one beside it."""
    return path.name.endswith(".meta.jsonl") or os.path.exists(sidecar_path(path))


def _entries(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return list(islice(entries, MAX_ENTRIES_A_FOLDER))
    except OSError:
        return []
