"""Whether the kernel killed for memory just as a process ended. A kill at another time was another's."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import NamedTuple

from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import Unavailable
from cloudpulse.probes.cgroup.folders import Cgroup, locate
from cloudpulse.probes.parse import number_after

MACHINE = "proc/vmstat"
KEPT_READINGS = 128


class _Reading(NamedTuple):
    time: float
    # By file, from the job's own cgroup out to the machine.
    counts: dict[str, int]
    own_file: str | None


class OomKills:
    def __init__(self, root: HostRoot) -> None:
        self._root = root
        self._membership = ""
        self._readings: deque[_Reading] = deque(maxlen=KEPT_READINGS)
        self.cgroup: Cgroup | None = None

    def look(self, now: float, pid: int) -> float | None:
        """If there have been kills since the last look, that look's time."""
        membership = self._root.text(f"proc/{pid}/cgroup")
        if membership and membership != self._membership:
            self._membership = membership
            with suppress(Unavailable):
                self.cgroup = locate(self._root, pid, membership, "memory")
        files = []
        if cgroup := self.cgroup:
            # v1 counts a kill only in the victim's own cgroup.
            name, depth = ("memory.events", 2) if cgroup.version == 2 else ("memory.oom_control", 1)
            files = [f"{folder}/{name}" for folder in cgroup.folders[:depth]]
        counts = {file: count for file in (*files, MACHINE) if (count := self._count(file)) is not None}
        last = self._readings[-1] if self._readings else None
        self._readings.append(_Reading(now, counts, files[0] if files else None))
        return last.time if last and any(counts.get(file, n) > n for file, n in last.counts.items()) else None

    def since(self, time: float) -> tuple[int | None, int]:
        """The kills in the job's cgroup, or None if that cannot be read, and those in the next wider count."""
        readings = list(self._readings)
        first = max(sum(reading.time <= time for reading in readings) - 1, 0)
        before = {file: n for reading in reversed(readings[first:]) for file, n in reading.counts.items()}
        kills = {file: now - n for file, n in before.items() if (now := self._count(file)) is not None}
        own_files = {reading.own_file for reading in readings[first:]}
        own = [n for file, n in kills.items() if file in own_files]
        return max(own, default=None), next((n for file, n in kills.items() if file not in own_files), 0)

    def _count(self, file: str) -> int | None:
        return number_after(self._root.text(file), "oom_kill ")
