"""Processes outside the job that write where it does, so that steps there may be theirs."""

from __future__ import annotations

import math
import os
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress

from cloudpulse.attach.destinations import Destinations, writable_descriptors
from cloudpulse.attach.output import FileId, file_id
from cloudpulse.host.command import (
    command_line,
    is_bystander,
    is_named_python,
    lineage,
    process_name,
    script_name,
    write_calls,
)
from cloudpulse.host.files import read_regular
from cloudpulse.host.job import Job
from cloudpulse.host.pod_log import pod_log
from cloudpulse.host.root import HostRoot
from cloudpulse.steps.reader import StepReader

# New processes are sought this often, which is less than a training job takes to start.
LOOK_SECONDS = 4
# A process's files are looked at again each time that its age has doubled. Those that ran before the first
# look have opened theirs, and count as this old.
SETTLED_SECONDS = 120
# A server that was started beside the job writes its greeting and no more.
GREETING_WRITES = 10
# A step may be printed as a few lines.
LAST_LINES = 3
LAST_LINES_BYTES = 1024
# In place of a descriptor that we may not see.
HIDDEN = -1


def outsiders(job: Job, pids: Iterable[int]) -> list[int]:
    """Those of the pids that could be another job. What started this one, or us, is none."""
    root = job.root
    ours = {*job.pids(), *lineage(root, job.pid), *lineage(root, root.own_pid() or job.pid)}
    return [
        pid
        for pid in pids
        if pid not in ours
        and (process_name(root, pid) == "tee" or not is_bystander(root, pid))
        and not _is_ours(root, pid)
    ]


def _is_ours(root: HostRoot, pid: int) -> bool:
    """The relay of another `run` carries another job's steps."""
    script = script_name(command_line(root, pid))
    return script == "cloudpulse" or (script == "relay.py" and (root.own_pid() or 0) in lineage(root, pid))


class Strangers:
    def __init__(self, job: Job, destinations: Destinations, pattern: str | None) -> None:
        self._job = job
        self._root = job.root
        self._destinations = destinations
        self._reader = StepReader(pattern)
        # For each process, when it was first seen and when it is next looked at.
        self._looks: dict[int, tuple[float, float]] = {}
        self._looked = -math.inf
        # For each that may be an outsider, the descriptors that it writes to. By name, since a stat may hang.
        self._open: dict[int, dict[str, int]] = {}
        # Those that have each name open, as of the last look.
        self._writers: dict[str, list[int]] = {}
        self._writes: dict[tuple[int, FileId], int] = {}

    def printing_to(self, channels: Mapping[str, FileId], now: float) -> int | None:
        """A process outside the job that prints steps to one of these."""
        if now - self._looked >= LOOK_SECONDS:
            self._look(now)
        for name, channel in channels.items():
            if name not in self._writers:
                self._writers[name] = [pid for pid, files in self._open.items() if name in files]
            for pid in filter(self._open.__contains__, self._writers[name]):
                is_new = (pid, channel) not in self._writes
                if is_new and (pid in self._destinations.helpers or not outsiders(self._job, [pid])):
                    del self._open[pid]
                    continue
                with suppress(OSError):  # It has ended, or its file is not ours to read.
                    if self._prints(pid, self._open[pid][name], channel):
                        return pid
        return None

    def _look(self, now: float) -> None:
        new = (now if self._looks else now - SETTLED_SECONDS, now)
        self._looked, self._looks = now, {pid: self._looks.get(pid, new) for pid in self._root.ids()}
        self._open = {pid: files for pid, files in self._open.items() if pid in self._looks}
        self._writes = {key: writes for key, writes in self._writes.items() if key[0] in self._looks}
        self._writers = {}
        for pid, (seen, due) in self._looks.items():
            if due <= now:
                self._looks[pid] = seen, 2 * now - seen
                self._open[pid] = {name: number for number, name in writable_descriptors(self._root, pid)}
                if not self._open[pid] and (log := self._pod_log_of(pid)):
                    self._open[pid] = {log: HIDDEN}

    def _pod_log_of(self, pid: int) -> str | None:
        """Where its descriptors are hidden, any other job in a container may be printing to its log."""
        if not (is_named_python(self._root, pid) and (log := pod_log(self._root, pid))):
            return None
        from cloudpulse.host.candidates import look_at

        process = look_at(self._root, pid)
        return log if process and process.may_be_job and not process.is_helper else None

    def _prints(self, pid: int, descriptor: int, channel: FileId) -> bool:
        """A file shows what came before the stranger's place in it. A pipe or a terminal shows nothing."""
        if descriptor == HIDDEN:
            return self._root.exists(f"proc/{pid}")
        writes = write_calls(self._root, f"proc/{pid}/task/{pid}")
        status = os.stat(link := self._root.path(f"proc/{pid}/fd/{descriptor}"))
        before, self._writes[pid, channel] = self._writes.get((pid, channel), 0), writes
        if file_id(status) != channel or writes == before:
            return False
        if not stat.S_ISREG(status.st_mode):
            return is_named_python(self._root, pid) and writes > GREETING_WRITES
        place = re.match(r"pos:\s*(\d+)", self._root.text(f"proc/{pid}/fdinfo/{descriptor}"))
        if place is None:
            return False
        start = max(int(place[1]) - LAST_LINES_BYTES, 0)
        last_lines = read_regular(link, int(place[1]) - start, start).splitlines()
        # A place that it shares with the job is at the file's end, and says nothing of who wrote there.
        has_own_place = int(place[1]) < status.st_size
        if before or writes > GREETING_WRITES:
            # So a monitor that a batch script started beside the job must not be taken for the printer.
            may_print = has_own_place or is_named_python(self._root, pid)
            return may_print and any(map(self._reader.would_count, last_lines[-LAST_LINES:]))
        return has_own_place and any(map(self._reader.would_count, last_lines[-1:]))
