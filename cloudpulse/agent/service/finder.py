"""Which jobs have begun. It looks once a second for weeks, so it reads again only what may have changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cloudpulse.export.listener import Say
from cloudpulse.host.candidates import (
    LIKELY_SCORE,
    NOTEBOOK,
    OBVIOUS_SCORE,
    VIEWERS,
    ProcessLook,
    judge,
    look_at,
    trees_of,
)
from cloudpulse.host.command import MAX_ANCESTORS, SHELL, command_line, lineage
from cloudpulse.host.memory_lock import is_stuck
from cloudpulse.host.own_command_line import ALERTING_RUN
from cloudpulse.host.root import HostRoot
from cloudpulse.host.stat import stat_of
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.steps.text.timed_search import SlowPattern, TimedSearch

# A process's command line changes when it execs: usually at once, and now and then at a script's last line.
# So new processes are read at each of their first looks, and each of the others once in this many.
FIRST_LOOKS, LOOKS_BETWEEN_READS = 3, 10
# The same for Python, which may begin to train at any time.
FIRST_PYTHON_LOOKS, LOOKS_BETWEEN_PYTHON_READS = 30, 3
# A script that starts jobs is at work for a moment between two. One that is at work for this many looks is a job.
WORKING_LOOKS = 5
# A job whose watcher failed gets a new one after a rest that doubles. So does a process that showed no steps.
FIRST_REST_LOOKS, LONGEST_REST_LOOKS, LONGEST_DOUBT_LOOKS = 4, 60, 600

# Programs that name a job without being one: they start it, show it, look for it or edit it.
_BYSTANDERS = re.compile(
    r"(cloudpulse(\..*)?|relay\.py|sudo|su|doas|runuser|sshd?|sshd-session|scp|rsync|tmux|screen|script|watch"
    r"|xargs|docker|podman|kubectl|systemctl|systemd-run|journalctl|[pe]?grep|rg|pidwait|tail|tee|less"
    r"|more|cat|man|git|n?vim?(\.\w+)?|nano|emacs|py-spy|strace):?$",
    re.IGNORECASE,
)


class Found(NamedTuple):
    pid: int
    name: str
    # If not, it is a job only once it is seen to take steps.
    is_sure: bool
    # The `cloudpulse run` that started it sends them.
    has_alerts: bool


@dataclass
class _Tracked:
    process: ProcessLook | None = None
    matches: bool = False
    # Since it took its present command line.
    looks: int = 0
    working_looks: int = 0
    # The watched job that it is part of.
    owner: int | None = None
    has_started_jobs: bool = False
    was_stuck: bool = False
    failures: int = 0
    rests_until: float = 0.0


class JobFinder:
    def __init__(self, pattern: str | None, root: HostRoot, say: Say) -> None:
        if pattern is not None and not pattern.strip():
            raise CloudPulseError("--match is empty, and so fits every process. Give one like 'train\\.py'.")
        self._pattern = TimedSearch(pattern, "--match", r"Give one like 'train\.py'.") if pattern else None
        if not root.is_linux:
            raise CloudPulseError("--all and --match need Linux's /proc. Give the job's --pid instead.")
        self._root = root
        self._say = say
        self._ours = set(lineage(root, root.own_pid() or 0))
        self._seen: dict[int, _Tracked] = {}
        self._looks = 0
        self._has_complained = False

    def look(self, watched: Mapping[int, Found]) -> list[Found]:
        """The jobs that are not among `watched`, and no part of one."""
        self._looks += 1
        pids = set(self._root.ids())
        self._ours &= pids
        self._seen = {pid: self._seen.get(pid) or _Tracked() for pid in pids - self._ours}
        for up in (up for job in watched.values() if job.is_sure for up in self._above(job.pid)):
            self._seen[up].has_started_jobs, self._seen[up].working_looks = True, 0
        news = {pid for pid, seen in self._seen.items() if self._has_news(pid, seen, pid in watched)}
        if not news or (self._pattern and not any(seen.matches for seen in self._seen.values())):
            return []
        processes = {pid: seen.process for pid, seen in self._seen.items() if seen.process}
        trees = trees_of(self._root, processes)
        in_trees = {pid for members in trees.values() for pid in members}
        for pid in news - in_trees:
            if self._seen[pid].matches and not any(self._seen[up].matches for up in self._above(pid)):
                trees.setdefault(pid, [pid])
        found = {}
        for head, members in trees.items():
            if owner := self._owner(head, members, watched):
                for pid in {*members} - {owner}:
                    self._seen[pid].owner = owner
            elif not news.isdisjoint(members) and (job := self._judge(head, members, processes)):
                found[job.pid] = job
        # One that may only be starting a job waits until that has been tried.
        above = {up for pid in (*found, *watched) for up in self._above(pid) if not processes[up].is_working}
        return [job for pid, job in found.items() if pid not in above]

    def only_starts_jobs(self, pid: int) -> bool:
        seen = self._seen.get(pid)
        return seen is not None and seen.has_started_jobs and seen.working_looks < WORKING_LOOKS

    def release(self, job: Found, has_ended: bool) -> None:
        """Its watcher has gone. If it runs on, it is offered again after a rest."""
        for member in self._seen.values():
            # Workers that outlive their job are no new job. What a launcher left running in the background is.
            is_worker = has_ended and member.process and member.process.name == job.name
            if member.owner == job.pid and not is_worker:
                member.owner = None
        if seen := self._seen.get(job.pid):
            longest = LONGEST_REST_LOOKS if job.is_sure else LONGEST_DOUBT_LOOKS
            seen.rests_until = self._looks + min(FIRST_REST_LOOKS << seen.failures, longest)
            # A notebook's next cell owes nothing to the last.
            seen.failures += not NOTEBOOK.match(job.name)

    def _has_news(self, pid: int, seen: _Tracked, is_watched: bool) -> bool:
        """Reads it, if that is due."""
        before, seen.looks = seen.process, seen.looks + 1
        if seen.owner or (is_watched and seen.working_looks >= WORKING_LOOKS):
            return False
        is_python = before is not None and before.may_be_job
        first, every = (
            (FIRST_PYTHON_LOOKS, LOOKS_BETWEEN_PYTHON_READS)
            if is_python
            else (FIRST_LOOKS, LOOKS_BETWEEN_READS)
        )
        if seen.looks > first and (self._looks + pid) % every:
            return False
        if before and not (is_python or seen.matches) and stat_of(self._root, pid) == before.stat:
            return False
        seen.process = now = look_at(self._root, pid, before)
        if now is None:
            return False
        if is_stuck(self._root, pid) and not (seen.was_stuck or is_watched):
            seen.was_stuck = True
            self._say(f"Pid {pid} ({now.name}) is stuck in the kernel, and its command line cannot be read.")
        # A process that shows its progress in its title is no new one for that.
        if before is None or now.command != before.command:
            seen.looks = seen.looks if before and now.name == before.name else 1
            seen.matches = self._matches(pid, now)
        seen.working_looks += now.is_working and now.may_be_job
        seen.process = now._replace(is_working=seen.working_looks >= WORKING_LOOKS)
        is_due = seen.looks <= first or now.cpu_cores > 0 or now.has_written or seen.failures > 0
        is_due &= now.may_be_job or now.is_working
        is_resting = is_watched or self._looks < seen.rests_until
        return seen.looks > 1 and not is_resting and (seen.matches or is_due)

    def _owner(self, head: int, members: list[int], watched: Collection[int]) -> int | None:
        """A watched job's descendants are its own, once it has shown that it does more than start them."""
        above = (up for up in self._above(head) if self._seen[up].working_looks >= WORKING_LOOKS)
        return next((pid for pid in (head, *members, *above) if pid in watched), self._seen[head].owner)

    def _judge(self, head: int, members: list[int], processes: Mapping[int, ProcessLook]) -> Found | None:
        above = list(self._above(head))
        if self._looks < self._seen[head].rests_until or self.only_starts_jobs(head):
            return None
        is_idle = not any(processes[pid].cpu_cores or processes[pid].has_written for pid in members)
        if is_idle and any(processes[up].may_be_job and processes[up].has_written for up in above):
            return None  # It only shares the output of the job that started it.
        if matching := [pid for pid in members if self._seen[pid].matches]:
            # A wrapper waits a little, since its job is most likely about to show.
            if not processes[head].may_be_job and self._seen[head].looks <= FIRST_LOOKS:
                return None
            if not (processes[head].is_launcher or head in matching) and processes[head].may_be_job:
                head = min(matching, key=lambda pid: len([*self._above(pid)]))
            is_sure = True
        elif self._pattern and not any(self._seen[up].matches for up in above):
            return None
        else:
            job = judge(self._root, head, members, processes)
            if not job.is_sure and job.score < (OBVIOUS_SCORE if is_idle else LIKELY_SCORE):
                return None
            is_sure = job.is_sure
        runs = (command_line(self._root, up)[:3] for up in above if processes[up].name == ALERTING_RUN[0])
        return Found(head, processes[head].name, is_sure, [*ALERTING_RUN] in runs)

    def _above(self, pid: int) -> Iterator[int]:
        for _ in range(MAX_ANCESTORS):
            if not ((seen := self._seen.get(pid)) and seen.process):
                return
            pid = seen.process.stat.parent
            if pid in self._seen and self._seen[pid].process:
                yield pid

    def _matches(self, pid: int, process: ProcessLook) -> bool:
        if self._pattern is None or _is_bystander(process):
            return False
        try:
            # TensorBoard is given the job's folder, and is not meant unless it is named itself.
            return bool(
                self._pattern.search(process.name if VIEWERS.match(process.name) else process.command)
            )
        except SlowPattern as error:
            # Any user can start a process with such a line, and that must not end the service.
            if not self._has_complained:
                self._has_complained = True
                self._say(f"Pid {pid} is passed over. {error}")
            return False


def _is_bystander(process: ProcessLook) -> bool:
    # `sh -c "python train.py; bash"` outlives the job, whose own process matches by itself.
    is_inline_shell = SHELL.match(process.name.lstrip("-")) and re.search(
        r" -[a-z]*c[a-z]* ", process.command
    )
    return bool(_BYSTANDERS.match(process.name) or is_inline_shell)
