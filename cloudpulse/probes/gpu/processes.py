"""Whose processes are on each GPU. The driver's pids are often the host's, which a container cannot see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from cloudpulse.diagnose.job_gpus import CONTEXT_MB, IDLE_PCT
from cloudpulse.host.command import shown_name
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.model import signals
from cloudpulse.model.records import GpuProcess, GpuProcesses
from cloudpulse.probes.probe import Draft

if TYPE_CHECKING:
    from cloudpulse.probes.gpu.nvml import GpuReading

# It runs its clients' kernels as its own, the job's among them.
MPS_SERVER = "nvidia-cuda-mps"


class Owners:
    def __init__(self, root: HostRoot, job: Job | None) -> None:
        self.own_pids: frozenset[int] = frozenset()
        self._root = root
        self._job = job
        # Kernel threads show only in the host's own pid namespace.
        self._sees_host = "(kthreadd)" in root.text("proc/2/stat")
        self._pids_match = False
        # Their names, which are empty for a pid that /proc does not have.
        self._strangers: dict[int, str] = {}
        self._recorded: set[tuple[int, int, bool]] = set()

    def read(self, gpus: Sequence[GpuReading], draft: Draft) -> list[dict[str, float | None]]:
        """Each GPU's signals about processes. Empty where the job might be taken for its own neighbour."""
        self._sort({pid for gpu in gpus for pid in gpu.processes or ()})
        if not self._pids_match and any(map(self._is_taken, gpus)):
            draft.notice(
                "gpu pids",
                "The GPU's processes cannot be matched to the job, since the driver gives the host's pids. "
                "To see who shares it, run CloudPulse on the host, or start the container with --pid=host.",
            )
            return [{} for _ in gpus]
        values: list[dict[str, float | None]] = []
        neighbours: list[GpuProcess] = []
        for index, gpu in enumerate(gpus):
            others = self._others(index, gpu)
            if any(other.name.startswith(MPS_SERVER) for other in others):
                draft.notice(
                    "gpu pids", f"GPU {index} is shared through MPS, which hides whose work it does."
                )
                values.append({})
                continue
            values.append({} if gpu.processes is None else self._signals(gpu.processes, others))
            neighbours += others
            if gpu.processes is not None:
                draft.gpu_memory[index] = gpu.processes
        state = {(other.gpu, other.pid, (other.util_pct or 0) >= IDLE_PCT) for other in neighbours}
        if state != self._recorded:
            self._recorded = state
            draft.records.append(GpuProcesses(draft.time, tuple(neighbours)))
        return values

    def _sort(self, listed: set[int]) -> None:
        """A pid keeps its side while it is listed, since the driver lists a process until after its end."""
        new = listed - self.own_pids - self._strangers.keys()
        members = self._job.pids() if new and self._job else ()
        self.own_pids = self.own_pids.union(members) & listed
        self._strangers = {
            pid: shown_name(self._root, pid) if pid in new else self._strangers[pid]
            for pid in listed - self.own_pids
        }
        # In a container, a host pid may by chance be that of some other process.
        self._pids_match |= bool(self.own_pids) or (self._sees_host and any(self._strangers.values()))

    def _others(self, index: int, gpu: GpuReading) -> list[GpuProcess]:
        listed, use = gpu.processes or {}, gpu.process_use
        # Some drivers number processes one way in the list, and another way in the samples of their use.
        if use and use.keys().isdisjoint(listed):
            use = None
        return [
            GpuProcess(
                index, pid, self._strangers[pid] or "?", memory, None if use is None else use.get(pid, 0.0)
            )
            for pid, memory in listed.items()
            if pid in self._strangers
        ]

    def _signals(self, listed: Mapping[int, object], others: Sequence[GpuProcess]) -> dict[str, float | None]:
        shares = [other.util_pct for other in others if other.util_pct is not None]
        return {
            signals.GPU_HAS_JOB: int(len(others) < len(listed)) if self._job else None,
            signals.GPU_OTHER_PROCESSES: len(others),
            signals.GPU_OTHERS_UTIL: min(sum(shares), 100) if len(shares) == len(others) else None,
        }

    def _is_taken(self, gpu: GpuReading) -> bool:
        """Some drivers list no process at all to a container, and then only the memory shows one."""
        if gpu.processes is None or gpu.processes or self._sees_host:
            return bool(gpu.processes)
        return (gpu.values.get(signals.GPU_MEM_USED) or 0) >= CONTEXT_MB
