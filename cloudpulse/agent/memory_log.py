"""The last minute of the job's memory, and who holds it, in case that is what ends it."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping

from cloudpulse.endings.memory import MemoryUse
from cloudpulse.host.command import shown_name
from cloudpulse.host.job import Job
from cloudpulse.host.ration import Ration
from cloudpulse.host.stat import PAGES_A_MB
from cloudpulse.model import signals
from cloudpulse.probes.cgroup.folders import Cgroup

# A launcher may outlive its first dead rank by half a minute.
KEPT_READINGS = 64
RATION_CORES = 0.0005
# Use within this share of the whole above its lowest has not begun to grow.
LEVEL = 0.01


class MemoryLog:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._ration = Ration(RATION_CORES)
        self._main = self._workers = self._resident = 0.0
        self.readings: deque[MemoryUse] = deque(maxlen=KEPT_READINGS)
        self.foreseen_at: float | None = None

    def add(self, time: float, row: Mapping[str, float], workers: Collection[int], afresh: bool) -> None:
        """`afresh` at the first step: what a start-up takes is no growth."""
        available, limit, held = map(
            row.get, (signals.MEM_AVAILABLE, signals.MEMORY_LIMIT, signals.CGROUP_ANON)
        )
        if limit and held is not None and (available is None or limit - held <= available):
            used, size, is_limit = held, limit, True
        elif available is not None and (total := row.get(signals.MEM_TOTAL)):
            used, size, is_limit = total - available, total, False
        else:
            return
        resident = row.get(signals.JOB_RSS, self._resident)
        if self._ration.allows(time):
            with self._ration.spending():
                sizes = {pid: self._own_mb(pid) for pid in self._job.members}
            self._workers = sum(sizes.get(pid, 0.0) for pid in workers)
            self._main = sum(sizes.values()) - self._workers
        elif own := self._main + self._workers:
            # Between two looks at each process, they share the job's growth.
            growth = max(1 + (resident - self._resident) / own, 0.0)
            self._main, self._workers = growth * self._main, growth * self._workers
        self._resident = resident
        last = self.readings[-1] if self.readings and not afresh else None
        low = last.low if last and last.size == size else (time, used)
        low = (time, min(used, low[1])) if used <= low[1] + LEVEL * size else low
        holders = self._main, self._workers, len(workers)
        self.readings.append(
            MemoryUse(time, used, size, is_limit, available, *holders, low, self.foreseen_at)
        )

    def largest_neighbour(self, cgroup: Cgroup | None) -> tuple[str, float] | None:
        root, pids = self._job.root, self._job.root.ids()
        if cgroup and self.readings and self.readings[-1].is_limit:
            pids = [int(pid) for pid in root.text(f"{cgroup.folders[0]}/cgroup.procs").split()]
        sizes = ((self._own_mb(pid), pid) for pid in pids if pid not in self._job.members)
        size, pid = max(sizes, default=(0.0, 0))
        return (f"{shown_name(root, pid)}, pid {pid}", size) if size else None

    def _own_mb(self, pid: int) -> float:
        """Resident, less what files back."""
        pages = self._job.root.text(f"proc/{pid}/statm").split()
        return (int(pages[1]) - int(pages[2])) / PAGES_A_MB if len(pages) > 2 else 0.0
