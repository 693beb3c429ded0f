"""The signals of a set of processes, the whole job's or one rank's, from a reading of the job's tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.host.stat import PAGES_A_MB, TICKS_PER_SECOND, Stat
from cloudpulse.model import signals
from cloudpulse.model.text import format_cpu_list
from cloudpulse.model.units import MB
from cloudpulse.probes.job.threads import Thread
from cloudpulse.probes.job.usage import TreeUsage, Usage
from cloudpulse.probes.parse import ratio, total
from cloudpulse.probes.probe import Draft, JobProbe, Values

# A thread is busy if it wants this share of the CPU time that the busiest one wants.
BUSY_SHARE = 0.1
# User and system time are each cut to whole ticks.
TICK_ERROR = 2 / TICKS_PER_SECOND

# By pid, and then by the thread's id.
Threads = Mapping[int, Mapping[int, Thread]]


class Tree(NamedTuple):
    """One reading of the job's processes, each by its pid."""

    clock: float
    stats: Mapping[int, Stat]
    usage: Mapping[int, Usage]
    # Those whose disk I/O can be read.
    io: Mapping[int, object]
    swap_kb: Mapping[int, int | None]
    # Empty where they were not read this time. Their amounts cover `thread_seconds`.
    threads: Threads
    thread_seconds: float
    has_waits: bool


class TreeTotals(JobProbe):
    def __init__(self, root: HostRoot, job: Job) -> None:
        super().__init__(root, job)
        self._usage = TreeUsage(unreaped=lambda pid: root.exists(f"proc/{pid}"))
        self._clock: float | None = None
        self._cpu_seconds = 0.0
        self._cpus: frozenset[int] = frozenset()

    def read(self, draft: Draft) -> Values:
        if (tree := draft.tree) is None:
            return {}
        stats = {pid: tree.stats[pid] for pid in self.job.members if pid in tree.stats}
        if not stats:
            return {}
        threads = {pid: tree.threads[pid] for pid in stats if pid in tree.threads}
        values = {
            signals.JOB_THREADS: sum(stat.threads for stat in stats.values()),
            signals.JOB_RSS: sum(stat.resident_pages for stat in stats.values()) / PAGES_A_MB,
            signals.JOB_SWAP: ratio(total(map(tree.swap_kb.get, stats)), 1024),
            **self._of_threads(threads, tree, draft),
            **self._rates(stats, threads, tree, draft),
        }
        draft.job_pids, draft.job_cpus, draft.job_cpu_seconds = list(stats), self._cpus, self._cpu_seconds
        if self._cpus:
            values[signals.JOB_CPUS] = len(self._cpus)
            draft.limits["cpus_allowed"] = format_cpu_list(self._cpus)
        return values

    def _rates(self, stats: Mapping[int, Stat], threads: Threads, tree: Tree, draft: Draft) -> Values:
        stepper = self.job.stepper
        used = self._usage.advance({pid: tree.usage[pid] for pid in stats})
        own = self.counters.advance(tree.clock, {pid: stat.user + stat.system for pid, stat in stats.items()})
        seconds = 0.0 if self._clock is None else tree.clock - self._clock
        self._clock = tree.clock
        if seconds <= 0:
            return {}
        stepper_cpu = own.of(stepper) or 0.0
        workers_cpu = max(0.0, used.cpu - stepper_cpu)
        main_cores = draft.values.get(signals.MAIN_CPU)
        if threads and tree.thread_seconds == seconds:
            # The threads' own counts are exact, but miss the threads that have ended.
            exact = {pid: sum(thread.cpu for thread in its.values()) for pid, its in threads.items()}
            stepper_cpu = _best(exact.pop(stepper, 0.0), stepper_cpu, processes=1)
            workers_cpu = _best(sum(exact.values()), workers_cpu, processes=len(stats) - 1)
            main = threads.get(stepper, {}).get(stepper)
            main_cores = main.cpu / seconds if main else 0.0
        cpu = stepper_cpu + workers_cpu
        self._cpu_seconds += cpu
        return {
            signals.JOB_CPU: cpu / seconds,
            signals.JOB_SYSTEM_CPU: min(used.system, cpu) / seconds,
            signals.SIBLING_CPU: None if main_cores is None else max(0.0, stepper_cpu / seconds - main_cores),
            signals.WORKER_CPU: workers_cpu / seconds,
            signals.JOB_MINOR_FAULTS: used.minor_faults / seconds,
            signals.JOB_MAJOR_FAULTS: used.major_faults / seconds,
            signals.JOB_READ: used.read_bytes / MB / seconds if stepper in tree.io else None,
            signals.JOB_WRITE: used.written_bytes / MB / seconds if stepper in tree.io else None,
        }

    def _of_threads(self, by_pid: Threads, tree: Tree, draft: Draft) -> Values:
        threads, seconds = [thread for its in by_pid.values() for thread in its.values()], tree.thread_seconds
        if not threads:
            return {}
        # An idle helper thread that may run anywhere does not unpin the job.
        most = max(thread.cpu + thread.wait for thread in threads)
        busy = {thread.cpus for thread in threads if thread.cpu + thread.wait >= BUSY_SHARE * most}
        allowed = frozenset[int]().union(*busy)
        self._cpus = allowed.intersection(draft.cpu_times) or allowed
        states = [thread.state for thread in threads]
        values: dict[str, float | None] = {
            signals.JOB_RUNNABLE: states.count("R"),
            signals.JOB_BLOCKED: states.count("D"),
            signals.JOB_VOLUNTARY_SWITCHES: ratio(sum(thread.voluntary for thread in threads), seconds),
            signals.JOB_FORCED_SWITCHES: ratio(sum(thread.forced for thread in threads), seconds),
        }
        if tree.has_waits:
            stepper = self.job.stepper
            workers = (
                thread.wait for pid, its in by_pid.items() if pid != stepper for thread in its.values()
            )
            values[signals.WORKER_WAIT] = ratio(sum(workers), seconds)
            values[signals.JOB_WAIT] = ratio(sum(thread.wait for thread in threads), seconds)
        return values


def _best(by_threads: float, by_processes: float, processes: int) -> float:
    """The exact count, unless the coarse one shows work by threads or children that have ended."""
    return by_processes if by_processes > by_threads + TICK_ERROR * max(1, processes) ** 0.5 else by_threads
