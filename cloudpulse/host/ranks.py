"""Which of a job's processes are ranks, and whose the others are.

A launcher gives each rank its number in a variable, which all that the rank starts inherits. So a rank is the
topmost process with its number. Without variables, as under `mp.spawn`, it is known by its process group's threads.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cloudpulse.host import slurm
from cloudpulse.host.command import (
    WORKER_NAME,
    command_line,
    environment,
    is_bystander,
    is_named_python,
    is_service,
    script_name,
)
from cloudpulse.host.job import Job, RankPlace, RankProcess
from cloudpulse.host.memory_lock import is_stuck
from cloudpulse.host.processes import Process
from cloudpulse.host.ration import Ration


class Scheme(NamedTuple):
    """A launcher's variables."""

    rank: str
    local_rank: str
    world_size: str


# Lightning's own launcher numbers only the ranks of a node.
BY_NODE = Scheme("LOCAL_RANK", "LOCAL_RANK", "WORLD_SIZE")
SCHEMES = (
    # torchrun and DeepSpeed, and accelerate through them.
    Scheme("RANK", "LOCAL_RANK", "WORLD_SIZE"),
    Scheme("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
    Scheme("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"),
    Scheme("PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"),
    Scheme("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"),
    BY_NODE,
)
# Ranks that differ in these belong to different runs, as in a sweep.
RUN_VARIABLES = ("MASTER_PORT", "SLURM_STEP_ID")
_VARIABLES = {"NODE_RANK", *RUN_VARIABLES, *(name for scheme in SCHEMES for name in scheme)}
# A forked worker inherits none of its parent's threads.
GROUP_THREAD = re.compile("pt_gloo_|gloo_tcp_loop|pt_nccl_")
# A new process shows its parent's variables until it has started its own program. A thread is named once it runs.
LOOKS = 2
# Each has some 35 columns, and a recording has room for 4,096.
MOST_RANKS = 64
# For a job that keeps starting processes, and an srun whose tasks are elsewhere or still to come.
RATION_CORES = 0.002
TASK_RATION_CORES, TASK_SAVED_SECONDS = 0.001, 0.2


@dataclass
class _Member:
    """A process. It is looked at anew when it takes another name."""

    identity: tuple[float, str]
    looks: int = 0
    may_be_rank: bool = False
    is_python: bool = False
    script: str = ""
    numbers: dict[str, int] = field(default_factory=dict)
    threads: int = 0
    thread_looks: int = 0
    is_in_group: bool = False


class RankFinder:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._members: Mapping[int, Process] = {}
        self._seen: dict[int, _Member] = {}
        self._owners: dict[int, RankProcess] = {}
        self._grouped: list[int] = []
        self._ration = Ration(RATION_CORES)
        self._task_ration = Ration(TASK_RATION_CORES, most=TASK_SAVED_SECONDS)
        self.left_out = 0

    def update(self, clock: float) -> None:
        """Bring `job.ranks` up to date with the job's processes as last listed. A rank keeps its number for life."""
        if not self._job.ranks:
            self._adopt_tasks(clock)
        job, members = self._job, self._job.members
        self._members = members
        ranks = {number: rank for number, rank in job.ranks.items() if rank.is_among(members)}
        self._seen = {pid: seen for pid, seen in self._seen.items() if pid in members}
        if len(members) > 1 and self._ration.allows(clock):
            with self._ration.spending():
                found = self._find(ranks)
            taken = {rank.pid for rank in ranks.values()}
            new = [
                (pid, place) for pid, place in found.items() if place.rank not in ranks and pid not in taken
            ]
            new.sort(key=lambda pair: pair[1].rank)
            room = MOST_RANKS - len(ranks)
            self.left_out = max(self.left_out, len(new[room:]))
            ranks |= {place.rank: job.as_rank(pid, members[pid], place) for pid, place in new[:room]}
        self._share_out(ranks)
        job.ranks = dict(sorted(ranks.items()))

    def _adopt_tasks(self, clock: float) -> None:
        job = self._job
        sruns = [pid for pid, process in job.members.items() if process.name == slurm.SRUN]
        if sruns and self._task_ration.allows(clock):
            with self._task_ration.spending():
                tasks = slurm.tasks_on_host(job.root)
                job.adopt(task for srun in sruns for task in slurm.tasks_of(job.root, srun, tasks))

    def _find(self, ranks: Mapping[int, RankProcess]) -> dict[int, RankPlace]:
        """Nothing unless there are several, or if no process is new."""
        is_new = [self._look(pid, process) for pid, process in self._members.items()]
        # A dead rank's workers still have its number.
        orphans = {pid for pid, owner in self._owners.items() if not owner.is_among(self._members)}
        pids = [pid for pid, seen in self._seen.items() if seen.may_be_rank and pid not in orphans]
        if len(pids) < 2 or not (any(is_new) or not ranks):
            return {}
        found = max(
            (self._by_variables(scheme, pids) for scheme in SCHEMES),
            # A script may set one launcher's variables from another's, which only its children then show.
            key=lambda found: (len(found), -sum(len([*self._above(pid)]) for pid in found)),
        )
        if len(found) < 2 and not ranks:
            found = self._by_threads(pids)
        return found if len(found) > 1 else {}

    def _look(self, pid: int, process: Process) -> bool:
        """Returns whether it had to."""
        root, seen = self._job.root, self._seen.get(pid)
        if seen is None or seen.identity != (process.birth, process.name):
            seen = self._seen[pid] = _Member((process.birth, process.name))
        if seen.looks == LOOKS or process.name == WORKER_NAME:
            return False
        seen.may_be_rank = not (is_bystander(root, pid) or is_service(root, pid))
        if seen.may_be_rank:
            seen.is_python, seen.script = is_named_python(root, pid), script_name(command_line(root, pid))
            values = ((name, value) for name, value in environment(root, pid).items() if name in _VARIABLES)
            seen.numbers = {
                name: int(value) for name, value in values if value.isdecimal() and len(value) < 10
            }
        seen.looks += not is_stuck(root, pid)
        return True

    def _by_variables(self, scheme: Scheme, pids: list[int]) -> dict[int, RankPlace]:
        seen = self._seen
        numbers = {pid: seen[pid].numbers[scheme.rank] for pid in pids if scheme.rank in seen[pid].numbers}
        # Slurm and Kubernetes give a number to the user's own launcher too.
        launchers = {
            above
            for pid, number in numbers.items()
            for above in self._above(pid)
            if numbers.get(above, number) != number and seen[above].script != seen[pid].script
        }
        runs: dict[tuple[int | None, ...], dict[int, int]] = {}
        # A wrapper's other programs have the number too.
        for pid in sorted(numbers.keys() - launchers, key=self._likeliest_first):
            if not any(numbers.get(up) == numbers[pid] and up not in launchers for up in self._above(pid)):
                run = tuple(map(seen[pid].numbers.get, RUN_VARIABLES))
                runs.setdefault(run, {}).setdefault(numbers[pid], pid)
        # Once there are ranks, theirs is the run.
        known = {rank.pid for rank in self._job.ranks.values()}
        heads = max(runs.values(), key=lambda run: (len(known & {*run.values()}), len(run)), default={})
        if not heads:
            return {}
        any_rank = heads[min(heads)]
        if scheme is BY_NODE and 0 not in heads:
            # The first rank starts the others, and sets its own variables too late to show.
            parent = self._members[any_rank].parent
            if parent in pids and seen[parent].script == seen[any_rank].script:
                heads[0] = parent
        told = seen[any_rank].numbers
        first = told.get("NODE_RANK", 0) * len(heads) if scheme is BY_NODE else 0
        size = told.get(scheme.world_size, len(heads))
        return {
            pid: RankPlace(first + number, size, seen[pid].numbers.get(scheme.local_rank, place), len(heads))
            for place, (number, pid) in enumerate(sorted(heads.items()))
        }

    def _by_threads(self, pids: list[int]) -> dict[int, RankPlace]:
        """They are started in the order of their numbers. Those are given once no more have joined the group."""
        grouped = sorted(filter(self._is_in_group, pids), key=lambda pid: (self._members[pid].birth, pid))
        is_settled, self._grouped = grouped == self._grouped, grouped
        # Ranks have one parent, which may be a rank itself.
        if not is_settled or len({self._members[pid].parent for pid in grouped} - {*grouped}) != 1:
            return {}
        return {pid: RankPlace(place, len(grouped), place, len(grouped)) for place, pid in enumerate(grouped)}

    def _is_in_group(self, pid: int) -> bool:
        root, seen, threads = self._job.root, self._seen[pid], self._members[pid].threads
        if threads != seen.threads:
            seen.threads, seen.thread_looks = threads, 0
        if threads > 1 and seen.thread_looks < LOOKS and not seen.is_in_group:
            seen.thread_looks += 1
            names = (root.text(f"proc/{pid}/task/{tid}/comm") for tid in root.ids(f"proc/{pid}/task"))
            seen.is_in_group = any(map(GROUP_THREAD.match, names))
        return seen.is_in_group

    def _likeliest_first(self, pid: int) -> tuple[bool, float, int]:
        return not self._seen[pid].is_python, self._members[pid].birth, pid

    def _above(self, pid: int) -> Iterator[int]:
        for _ in self._members:  # Bounded, since reused pids can make a loop.
            if (pid := self._members[pid].parent) not in self._members:
                return
            yield pid

    def _share_out(self, ranks: Mapping[int, RankProcess]) -> None:
        """A process is the nearest rank's above it, and stays so when its parent ends."""
        heads = {rank.pid: rank for rank in ranks.values()}
        earlier, self._owners = self._owners, {}
        for pid in self._members if heads or earlier else ():
            above = (heads[up] for up in self._above(pid) if up in heads)
            if owner := heads.get(pid) or next(above, None) or earlier.get(pid):
                self._owners[pid] = owner
        owned: dict[int, dict[int, Process]] = {pid: {pid: self._members[pid]} for pid in heads}
        for pid, owner in self._owners.items():
            owned.get(owner.pid, {})[pid] = self._members[pid]
        for pid, rank in heads.items():
            rank.members = owned[pid]
