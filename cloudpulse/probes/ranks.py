"""The job's ranks, each measured as the whole job is, from the same reading of its processes and threads."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace

from cloudpulse.diagnose.job_gpus import CONTEXT_MB
from cloudpulse.host.command import environment, job_name
from cloudpulse.host.job import Job, RankProcess
from cloudpulse.host.ranks import MOST_RANKS, RankFinder
from cloudpulse.host.root import HostRoot
from cloudpulse.model import signals
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.ranks import rank_column
from cloudpulse.model.records import Notice, OfRank, RankFacts
from cloudpulse.probes.cgroup.cpu import CgroupCpu
from cloudpulse.probes.cgroup.freezer import CgroupFreezer
from cloudpulse.probes.cgroup.io import CgroupIo
from cloudpulse.probes.cgroup.limits import LimitChanges
from cloudpulse.probes.cgroup.memory import CgroupMemory
from cloudpulse.probes.facts import allowed
from cloudpulse.probes.files import OpenFiles
from cloudpulse.probes.job.main_thread import MainThread
from cloudpulse.probes.job.totals import TreeTotals
from cloudpulse.probes.job.workers import Workers
from cloudpulse.probes.machine.others import Others
from cloudpulse.probes.probe import Draft, JobProbe, Probe, Values

# In the order of their needs.
OF_EVERY_RANK: tuple[type[Probe], ...] = (TreeTotals, Workers, Others, LimitChanges)
OF_A_CGROUP: tuple[type[Probe], ...] = (CgroupCpu, CgroupMemory, CgroupIo, CgroupFreezer)
WITH_A_CGROUP = (*OF_EVERY_RANK[:-1], *OF_A_CGROUP, OF_EVERY_RANK[-1])
# Slurm gives each task a cgroup, and sets its limits further up.
SLURM_TASK = re.compile(r"/task_\d+$", re.MULTILINE)
# For all ranks together, in each of the two probes.
MAX_OPEN_FILES = 96


class MainThreads(JobProbe):
    """Ranks wait for each other, so one main thread does not speak for all. Any of them can end a rest."""

    leaves = ("main_threads",)
    rests = False

    def __init__(self, root: HostRoot, job: Job) -> None:
        super().__init__(root, job)
        self.files = OpenFiles(root, MAX_OPEN_FILES)
        self._probes: dict[RankProcess, MainThread] = {}
        self._values: dict[RankProcess, dict[str, float]] = {}

    def read(self, draft: Draft) -> Values:
        ranks = self.job.ranks.values()
        self._probes = {rank: self._probes[rank] for rank in ranks if rank in self._probes}
        self._values, draft.main_threads = {}, self
        return {
            rank_column(rank.rank, name): value
            for rank in ranks
            for name, value in self.of(rank, draft).items()
        }

    def of(self, rank: RankProcess, draft: Draft) -> dict[str, float]:
        """In this sample. A rank that has only just been found is read now."""
        if rank not in self._probes:
            self._probes[rank] = MainThread(self.root, rank)
            self._probes[rank].files = self.files
        if rank not in self._values:
            self._values[rank] = _measured(self._probes[rank], draft)
        return self._values[rank]


class Ranks(JobProbe):
    needs = ("main_threads", "tree", "cpu_times", "limits", "gpu_memory", signals.OTHERS_CPU)

    def __init__(self, root: HostRoot, job: Job) -> None:
        super().__init__(root, job)
        self.files = OpenFiles(root, MAX_OPEN_FILES)
        self._finder = RankFinder(job)
        self._probes: dict[RankProcess, dict[type[Probe], Probe]] = {}
        self._cgroups_differ = False

    def read(self, draft: Draft) -> Values:
        self._finder.update(draft.clock)
        ranks = self.job.ranks
        self._probes = {rank: probes for rank, probes in self._probes.items() if ranks.get(rank.rank) is rank}
        if self._finder.left_out:
            draft.notice("ranks", f"Only the first {MOST_RANKS} ranks on this host are recorded one by one.")
        cgroups = {SLURM_TASK.sub("", self.files.text(f"proc/{rank.pid}/cgroup")) for rank in ranks.values()}
        self._cgroups_differ |= len(cgroups - {""}) > 1
        drafts = {number: self._measure(rank, draft) for number, rank in ranks.items()}
        values: dict[str, float | None] = {}
        for number, own in drafts.items():
            _leave_out_peers(own, draft, [each for each in drafts.values() if each is not own])
            own.values.update(_gpus_of(ranks[number], draft.gpu_memory))
            values |= {rank_column(number, name): value for name, value in own.values.items()}
            draft.records.extend(
                each if isinstance(each, Notice) else OfRank(each.time, number, each) for each in own.records
            )
        return values

    def _measure(self, rank: RankProcess, whole: Draft) -> Draft:
        if rank not in self._probes:
            self._probes[rank] = {}
            whole.records.append(self._facts(rank, whole.time))
        limits = {} if self._cgroups_differ else dict(whole.limits)
        main = dict(whole.main_threads.of(rank, whole)) if whole.main_threads else {}
        draft = replace(whole, records=deque(), values=main, limits=limits)
        draft.job_pids, draft.job_cpus, draft.job_cpu_seconds = (), frozenset(), None
        probes = self._probes[rank]
        for kind in WITH_A_CGROUP if self._cgroups_differ else OF_EVERY_RANK:
            if kind not in probes:
                probes[kind] = kind(self.root, rank)
                probes[kind].files = self.files
            draft.values |= _measured(probes[kind], draft)
        return draft

    def _facts(self, rank: RankProcess, time: float) -> RankFacts:
        # The rules read torchrun's variables, whichever launcher it was.
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        numbers = (rank.rank, rank.world_size, rank.local_rank, rank.local_size)
        told = allowed(environment(self.root, rank.pid))
        variables = told | dict(zip(names, map(str, numbers), strict=True))
        # The others may still be starting.
        variables[names[3]] = told.get(names[3]) or variables[names[3]]
        name = job_name(self.root, rank.pid)
        return RankFacts(time, rank.rank, rank.pid, *numbers[1:], name, rank.started, variables)


def _measured(probe: Probe, draft: Draft) -> dict[str, float]:
    try:
        return {name: value for name, value in probe.read(draft).items() if value is not None}
    except Unavailable:
        return {}  # The whole job's probe of that kind says why.


def _leave_out_peers(own: Draft, whole: Draft, peers: list[Draft]) -> None:
    """They are no neighbours. The scheduler moves them to the CPUs that they have to themselves first."""
    if (others := own.values.get(signals.OTHERS_CPU)) is not None:
        sharing = [peer for peer in peers if peer.job_cpus & own.job_cpus]
        elsewhere = frozenset().union(*(peer.job_cpus for peer in sharing)) - own.job_cpus
        others -= max(sum(peer.values.get(signals.JOB_CPU, 0.0) for peer in sharing) - len(elsewhere), 0.0)
        own.values[signals.OTHERS_CPU] = max(0.0, min(others, whole.values.get(signals.OTHERS_CPU, others)))


def _gpus_of(
    rank: RankProcess, memory: Mapping[int, Mapping[int, float | None]]
) -> Iterator[tuple[str, float]]:
    """Ranks often leave a bare context on the first GPU, which does not make it theirs."""
    held = {gpu: [mb or 0.0 for pid, mb in its.items() if pid in rank.members] for gpu, its in memory.items()}
    most = max(map(sum, held.values()), default=0.0)
    for gpu, amounts in held.items():
        is_its = bool(amounts) and sum(amounts) >= min(CONTEXT_MB, most)
        yield signals.for_device(signals.GPU_HAS_JOB, gpu), float(is_its)
