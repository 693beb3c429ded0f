"""Sees the job's processes end, in their order and with their statuses.

A thread waits for them, since a status may be gone from /proc, and a cgroup with it, within milliseconds.
"""

from __future__ import annotations

import os
import select
from collections import deque
from contextlib import suppress
from dataclasses import replace

from cloudpulse.endings.remains import Exit, Role
from cloudpulse.host.command import is_bystander, is_service
from cloudpulse.host.exit_status import Handle
from cloudpulse.host.job import Job
from cloudpulse.host.poller import Poller
from cloudpulse.model import steady_clock
from cloudpulse.model.rest import MOST_RESTING_ROWS
from cloudpulse.probes.cgroup.oom_kills import OomKills
from cloudpulse.probes.job.workers import loader_workers

# It looks after each sample, and this often where those are rarer.
LOOK_S = 1.2
# While the probes rest, the job's memory has room and no new process is found.
RESTING_LOOK_S = LOOK_S + MOST_RESTING_ROWS
# A job that has just started may move to its cgroup, start its workers and die between two samples.
YOUNG_S, YOUNG_LOOK_S = 3.0, 0.1
# Each costs a descriptor.
MOST_HELD = 200
KEPT_EXITS = 256
# A shell ends this soon after a child that was killed before it was seen.
DYING_S = 0.25


class Exits:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.kills = OomKills(job.root)
        self._first = Handle(job.root, job.pid)
        self._held = {job.pid: (self._first, Exit(0.0, None, Role.OTHER))}
        self._seen = {job.pid}
        self._failed: deque[Exit] = deque(maxlen=KEPT_EXITS)
        self._own: Exit | None = None
        # Replaced and never changed, for the sampling thread to read.
        self.workers: frozenset[int] = frozenset()
        # The kernel counts a kill when it sends it. For those that were then dying, the time of the look before.
        self._killed_since: dict[int, float] = {}
        self._look_s = LOOK_S
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._poller: Poller[None] = Poller("exits", self._work)

    def sampled(self) -> None:
        """The sample may have found new processes and ranks."""
        with suppress(BlockingIOError):
            os.write(self._wake, b".")

    def rested(self) -> None:
        self._look_s = RESTING_LOOK_S

    def job_runs(self) -> bool:
        """By its pidfd, which costs less than /proc and cannot hang, as the thread's reads may."""
        return self._job.alive() if self._first.descriptor is None else not self._first.has_ended()

    def finish(self) -> tuple[Exit, list[Exit]]:
        """Once the job has ended: its first process's exit, and the failures of the others before that."""
        self.sampled()
        self._poller.wait(2 * LOOK_S)
        own = self._own or Exit(steady_clock.now(), None, Role.OTHER)
        if own.status is None:
            own = replace(own, status=self._first.status())  # Its parent may have reaped it by now.
        return own, list(self._failed)

    def close(self) -> None:
        self._poller.close()
        os.close(self._wake)
        if self._poller.wait(LOOK_S):
            os.close(self._woken)
            for handle in {self._first, *(handle for handle, _ in self._held.values())}:
                handle.close()

    def _work(self, poller: Poller[None]) -> None:
        job = self._job
        while not poller.is_closed and self._own is None:
            now = steady_clock.now()
            is_young = 0 <= now - job.started < YOUNG_S
            self._look(now, job.pids() if is_young else list(job.members))
            self._wait(YOUNG_LOOK_S if is_young else self._look_s)

    def _wait(self, seconds: float) -> None:
        """Note those that end within that time, or until the next sample."""
        until, ready = steady_clock.now() + seconds, list[int]()
        while self._own is None and self._woken not in ready and (left := until - steady_clock.now()) > 0:
            # Of those that end together, the job's first process comes last.
            pids = {handle.descriptor: pid for pid, (handle, _) in reversed(self._held.items())}
            waiting = select.poll()
            for descriptor in (self._woken, *pids):
                if descriptor is not None:
                    waiting.register(descriptor, select.POLLIN)
            ready = [descriptor for descriptor, _ in waiting.poll(1000 * left)]
            for descriptor, pid in pids.items():
                if descriptor in ready or (descriptor is None and not self._job.alive()):
                    self._note(pid)
        if self._woken in ready:
            os.read(self._woken, 1 << 16)

    def _look(self, now: float, pids: list[int]) -> None:
        job, held = self._job, self._held
        members, stepper = job.members, job.stepper
        if before := self.kills.look(now, stepper):
            dying = (pid for pid, (handle, _) in held.items() if handle.is_being_killed())
            self._killed_since = dict.fromkeys(dying, before) | self._killed_since
        for pid in pids if self._first.descriptor is not None else ():
            if pid not in self._seen and pid in members and len(held) < MOST_HELD:
                self._hold(pid, members[pid].parent)
        self._seen = {*pids}
        mains = {stepper: None} | {rank.pid: number for number, rank in job.ranks.items()}
        for pid, (handle, known) in held.items():
            if pid in mains and (known.role is not Role.MAIN or mains[pid] is not None):
                held[pid] = handle, replace(known, role=Role.MAIN, rank=mains[pid])
            elif known.role is Role.WORKER and pid in members:
                held[pid] = handle, replace(known, rank=mains.get(members[pid].parent, known.rank))
        self.workers = frozenset(pid for pid, (_, known) in held.items() if known.role is Role.WORKER)

    def _hold(self, pid: int, parent: int) -> None:
        root = self._job.root
        is_worker = not is_bystander(root, parent) and bool(loader_workers(root, parent, [pid]))
        if not is_worker and (is_bystander(root, pid) or is_service(root, pid)):
            return
        handle = Handle(root, pid)
        if handle.descriptor is None:
            return
        self._held[pid] = handle, Exit(0.0, None, Role.WORKER if is_worker else Role.OTHER)
        # A pool that replaces its worker, or a launcher that starts again, has got over the failure.
        kept = [each for each in self._failed if is_worker and each.role is not Role.WORKER]
        self._failed = deque(kept, maxlen=KEPT_EXITS)

    def _note(self, pid: int) -> None:
        handle, known = self._held.pop(pid)
        ended = replace(known, time=steady_clock.now(), status=handle.status())
        since = min(ended.time - DYING_S, self._killed_since.pop(pid, ended.time))
        if ended.status != 0:
            own, wider = self.kills.since(since)
            ended = replace(ended, own_oom_kills=own, wider_oom_kills=wider)
        if handle is self._first:
            self._own = ended
            return
        handle.close()
        if ended.status and ended.role is not Role.OTHER:
            self._failed.append(ended)
