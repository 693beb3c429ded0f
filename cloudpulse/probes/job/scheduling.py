"""What the kernel weighs against the job when another process wants its CPU.

It shares a CPU between cgroups first, and in the root cgroup between sessions ("autogroup" in sched(7)). A nice
value counts only within such a group.
"""

from __future__ import annotations

from cloudpulse.host.command import command_line
from cloudpulse.host.root import HostRoot
from cloudpulse.host.site import tenant_of
from cloudpulse.host.stat import KTHREADD
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.records import Rival
from cloudpulse.probes.cgroup.folders import locate


class Rivals:
    """For one scan, since processes can be moved."""

    def __init__(self, root: HostRoot, job_pid: int) -> None:
        self._root = root
        self._cgroups: dict[str, str | None] = {}
        self._has_autogroups = root.text("proc/sys/kernel/sched_autogroup_enabled").strip() == "1"
        self._job, self._tenant = self._group(job_pid), tenant_of(root, job_pid)

    def of(self, pid: int, parent: int) -> str:
        if parent == KTHREADD and not command_line(self._root, pid):
            return Rival.KERNEL
        if tenant_of(self._root, pid) not in ("", self._tenant):
            return Rival.SCHEDULED
        rival, group = self._group(pid)
        return Rival.PROCESS if group and (rival, group) == self._job else rival

    def _group(self, pid: int) -> tuple[str, str | None]:
        membership = self._root.text(f"proc/{pid}/cgroup")
        try:
            if membership not in self._cgroups:
                self._cgroups[membership] = self._weighted_cgroup(pid, membership)
        except Unavailable:
            return Rival.CGROUP, None
        if cgroup := self._cgroups[membership]:
            return Rival.CGROUP, cgroup
        session = self._root.text(f"proc/{pid}/autogroup").split() if self._has_autogroups else []
        return (Rival.SESSION, session[0]) if session else (Rival.PROCESS, None)

    def _weighted_cgroup(self, pid: int, membership: str) -> str | None:
        """The innermost that has the CPU controller, or None for the machine's root cgroup."""
        cgroup = locate(self._root, pid, membership, "cpu")
        if cgroup is None:
            return None
        # A container sees its own cgroup as the root. These files tell the real one.
        if cgroup.version == 1:
            return None if self._root.exists(f"{cgroup.folders[0]}/release_agent") else cgroup.folders[0]
        return next((folder for folder in cgroup.folders if self._root.exists(f"{folder}/cpu.weight")), None)
