"""Finds the folders of the job's cgroup and its parents: v1, v2 or both, inside a container or outside."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot, unescaped
from cloudpulse.model.errors import Unavailable
from cloudpulse.probes.probe import JobProbe

USUAL_MOUNT = "sys/fs/cgroup"
# So that a job of hundreds of processes costs no more to watch than one of a few.
LOOKUPS_A_SAMPLE = 4


class Cgroup(NamedTuple):
    version: int
    # The job's own folder, and then its parents' as far up as is mounted.
    folders: tuple[str, ...]


class Mount(NamedTuple):
    point: str
    # The cgroup that shows at that point.
    top: str


class CgroupProbe(JobProbe):
    """Looks the job's cgroup up at each sample, since a job can be moved."""

    def __init__(self, root: HostRoot, job: Job) -> None:
        super().__init__(root, job)
        self._membership = ""
        self._found: dict[str, Cgroup | None] = {}
        # The other processes that are not in the stepper's cgroups: their membership, and where that is.
        self._strays: dict[int, tuple[str, Cgroup | None]] = {}
        self._turn = 0

    def cgroup(self, controller: str) -> Cgroup | None:
        """None if the job has ended or has no such controller. Raises Unavailable if it is not mounted."""
        pid = self.job.stepper
        membership = self.files.text(f"proc/{pid}/cgroup")
        if membership != self._membership:
            self._membership, self._found = membership, {}
        if controller not in self._found:
            self._found[controller] = locate(self.root, pid, membership, controller)
        return self._found[controller]

    def other_cgroups(self, controller: str, pids: Sequence[int]) -> list[Cgroup]:
        """Where the job's other processes are, such as a launcher's ranks. A few are looked up at each call."""
        others = [pid for pid in pids if pid != self.job.stepper]
        self._strays = {pid: self._strays[pid] for pid in others if pid in self._strays}
        for _ in range(min(len(others), LOOKUPS_A_SAMPLE)):
            self._turn = (self._turn + 1) % len(others)
            pid = others[self._turn]
            membership = self.files.text(f"proc/{pid}/cgroup")
            if not membership or membership == self._membership:
                self._strays.pop(pid, None)
            elif pid not in self._strays or self._strays[pid][0] != membership:
                self._strays[pid] = membership, None
                with suppress(Unavailable):
                    self._strays[pid] = membership, locate(self.root, pid, membership, controller)
        return list(dict.fromkeys(cgroup for _, cgroup in self._strays.values() if cgroup))


def locate(root: HostRoot, pid: int, membership: str, controller: str) -> Cgroup | None:
    rows = [line.split(":", 2) for line in membership.splitlines() if line.count(":") >= 2]
    # A controller that a v1 hierarchy has taken is not in v2.
    row = next((row for row in rows if controller in row[1].split(",")), None)
    row = row or next((row for row in rows if not row[1]), None)
    if row is None:
        return None
    _, controllers, path = row
    for mount in _mounts(root, controllers):
        if (names := _below(root, mount, path, pid)) is not None:
            folders = ("/".join([mount.point, *names[:depth]]) for depth in range(len(names), -1, -1))
            return Cgroup(1 if controllers else 2, tuple(folders))
    if not controllers and len(rows) > 1:
        return None  # A v1 machine without this controller.
    raise Unavailable(
        f"The job's cgroup is not under {root.path(USUAL_MOUNT)}, so its limits are not recorded. In a "
        "container, mount the host's /proc and /sys in one folder and name it with --host-root."
    )


def _mounts(root: HostRoot, controllers: str) -> list[Mount]:
    """Where the hierarchy with these controllers (none: v2) may be, the widest view first."""
    found = []
    for line in root.text("proc/self/mountinfo").splitlines():
        left, _, right = line.partition(" - ")
        if not right.startswith("cgroup " if controllers else "cgroup2 "):
            continue
        if not controllers or set(controllers.split(",")) <= set(right.split()[-1].split(",")):
            top, point = map(unescaped, left.split()[3:5])
            found.append(Mount(point, top))
    prefix = root.path("")
    inside = [Mount(point[len(prefix) :], top) for point, top in found if point.startswith(prefix)]
    if inside:
        return sorted(inside, key=lambda mount: len(mount.top.replace("/..", "")))
    # A copy of another machine's files: its mount table knows nothing of the folder it is in.
    names = [controllers, *controllers.split(",")] if controllers else ["unified", ""]
    usual = [Mount(f"{USUAL_MOUNT}/{name}".rstrip("/"), "/") for name in names]
    return [Mount(point.lstrip("/"), top) for point, top in found] + usual


def _below(root: HostRoot, mount: Mount, path: str, pid: int) -> list[str] | None:
    """The folder names that lead from the mount to the cgroup at `path`, if it shows there."""
    top = [name for name in mount.top.split("/") if name]
    names = [name for name in path.split("/") if name]
    hidden = top.count("..") - names.count("..")
    if hidden > 0:
        # From inside a cgroup namespace the names of the folders above it are hidden, so look for the job.
        base = root.path(mount.point)
        known = [glob.escape(name) for name in names if name != ".."]
        pattern = os.path.join(glob.escape(base), *["*"] * hidden, *known, "cgroup.procs")
        matches = [os.path.relpath(match, base) for match in glob.glob(pattern)]
        for match in matches:
            if len(matches) == 1 or str(pid) in root.text(f"{mount.point}/{match}").split():
                return match.split("/")[:-1]
        return None
    below = names[len(top) :]
    if names[: len(top)] != top or ".." in below or not root.exists("/".join([mount.point, *below])):
        return None
    return below
