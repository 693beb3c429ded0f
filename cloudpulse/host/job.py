"""The watched job: a process and its descendants, told apart from later owners of their pids."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from cloudpulse.host.processes import Process, ProcTable, PsutilTable
from cloudpulse.host.root import Forbidden, Gone, GoneForNow, HostRoot
from cloudpulse.host.stat import Stat
from cloudpulse.model.errors import CloudPulseError, Unavailable

# A process's start is known to a clock tick, and the times in files and their names to a second or so.
START_SLACK_SECONDS = 2


class RankPlace(NamedTuple):
    """A rank's among all of its run, and among those on this host."""

    rank: int
    world_size: int
    local_rank: int
    local_size: int


class Job:
    """Made by `attach`. It may be used from several threads."""

    def __init__(self, pid: int, root: HostRoot, table: ProcTable | PsutilTable, process: Process) -> None:
        self.pid = pid
        self.root = root
        self.started = table.unix_time(process.birth)
        self._table = table
        self._first = process
        # As of the last `pids`. Both are replaced, never changed, so any thread may read them.
        self.members = {pid: process}
        # The live ones by their numbers, in order, as the sampler finds them. Empty for a job of one process.
        self.ranks: Mapping[int, RankProcess] = {}
        # Those that could not be read last time, and so may be children. The table names none twice.
        self._unread: set[int] = set()
        self._adopted: set[int] = set()
        self._stepper = pid
        self._own_pid = root.own_pid()
        self._updating = threading.Lock()

    @classmethod
    def attach(cls, pid: int, root: HostRoot, is_our_child: bool = False) -> Job:
        """The job whose first process has that pid. A thread's id means its process."""
        table = ProcTable(root) if root.is_linux else PsutilTable()
        pid = table.process_of(pid)
        try:
            process = table.get(pid)
        except (Forbidden, GoneForNow) as error:
            raise CloudPulseError(str(error)) from None
        except Gone:
            where = "" if root.directory == "/" else f" in {root.path('proc')}"
            raise CloudPulseError(
                f"There is no process with pid {pid}{where}. Find the job's pid with: pgrep -af python"
            ) from None
        if process.ended and not (is_our_child and root.is_linux):
            raise CloudPulseError(
                f"Process {pid} has already ended (it is a zombie). "
                "Find a running job's pid with: pgrep -af python"
            )
        return cls(pid, root, table, process)

    def alive(self) -> bool:
        return self._still(self.pid, self._first) is not None

    @property
    def stepper(self) -> int:
        """The process that takes the steps: the one that was set while it lasts, or else the first.

        Among ranks it is one of them, whoever prints their steps.
        """
        if ranks := [rank.pid for rank in self.ranks.values()]:
            return self._stepper if self._stepper in ranks else ranks[0]
        if self._stepper in self.members:
            return self._stepper
        return next(iter(self.members), self.pid)

    @stepper.setter
    def stepper(self, pid: int) -> None:
        self._stepper = pid
        if pid not in self.members:
            self.pids()

    def pids(self, just_read: Mapping[int, Stat] | None = None) -> list[int]:
        """The live processes, the root first. A descendant once seen stays, even if its parent ends."""
        # If another thread is stuck in here on a slow /proc, the last answer will do.
        if self._updating.acquire(timeout=0.05):
            try:
                members = {}
                for pid, known in self.members.items():
                    stat = just_read and just_read.get(pid)
                    now = Process.of(stat) if stat else self._still(pid, known)
                    if now and not now.ended and now.birth == known.birth:
                        members[pid] = now
                while self._adopted:
                    with suppress(GoneForNow):
                        if process := self._running(pid := self._adopted.pop()):
                            members.setdefault(pid, process)
                self._add_descendants(members)
                self.members = members
            finally:
                self._updating.release()
        return list(self.members)

    def adopt(self, pids: Iterable[int]) -> None:
        """Processes that a daemon started for the job. They and their descendants are its own from now on."""
        if new := {*pids} - self.members.keys():
            self._adopted |= new
            # The table may have named their children already.
            self._unread |= {*self.root.ids()}
            self.pids()

    def as_rank(self, pid: int, process: Process, place: RankPlace) -> RankProcess:
        rank = RankProcess(pid, self.root, self._table, process)
        rank.rank, rank.world_size, rank.local_rank, rank.local_size = place
        return rank

    def _add_descendants(self, members: dict[int, Process]) -> None:
        strangers: dict[int, Process] = {}
        parents = dict(members)
        again, self._unread = self._unread, set()
        while parents:
            for pid in sorted((self._table.possible_children(parents) | again) - members.keys()):
                try:
                    if pid != self._own_pid and (process := self._running(pid)):
                        strangers[pid] = process
                except GoneForNow:
                    self._unread.add(pid)
            parents = {pid: process for pid, process in strangers.items() if process.parent in members}
            members.update(parents)
            for pid in parents:
                del strangers[pid]

    def _still(self, pid: int, known: Process) -> Process | None:
        """None only if it is seen to have ended."""
        try:
            now = self._running(pid)
        except GoneForNow:
            return known
        return now if now and now.birth == known.birth else None

    def _running(self, pid: int) -> Process | None:
        try:
            process = self._table.get(pid)
        except GoneForNow:
            raise
        except Unavailable:
            return None
        return None if process.ended else process


class RankProcess(Job):
    """One rank, as a job of its own. Its `members` are given to it, since a rank may be the parent of others."""

    rank: int
    world_size: int
    local_rank: int
    local_size: int

    def pids(self, just_read: Mapping[int, Stat] | None = None) -> list[int]:
        return list(self.members)

    def is_among(self, members: Mapping[int, Process]) -> bool:
        return self.pid in members and members[self.pid].birth == self._first.birth
