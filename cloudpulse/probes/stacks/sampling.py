"""Python stacks. One py-spy at a time samples them, from a thread that the samples never wait for."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, repeat

from cloudpulse.host import pyspy, yama
from cloudpulse.host.command import is_bystander, is_named_python, lineage
from cloudpulse.host.job import Job, RankProcess
from cloudpulse.host.poller import Poller
from cloudpulse.host.rights import sudo_command
from cloudpulse.host.root import Forbidden, Gone, HostRoot
from cloudpulse.host.source import Sources
from cloudpulse.model import signals, steady_clock
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.frames import in_a_loader
from cloudpulse.model.ranks import rank_column
from cloudpulse.model.records import OfRank, Profile, Record
from cloudpulse.probes.job.workers import loader_workers
from cloudpulse.probes.probe import Draft, JobProbe, Values
from cloudpulse.probes.stacks.activity import ThreadActivity
from cloudpulse.probes.stacks.burst import Burst, Calls, record
from cloudpulse.probes.stacks.frames import Role, profile_of
from cloudpulse.probes.stacks.interpreter import Interpreter, Seen
from cloudpulse.probes.stacks.schedule import StackSchedule

ON_THREADS = Burst(16, 1, idle=False)
ON_A_WORKER = Burst(20, 1)
# Without a break: the seconds of each burst on the main thread, between two looks at the other threads and a worker.
UNBROKEN = (3, 3, 3, 3)
# The first answers cannot wait for as long.
FIRST_UNBROKEN = ((1,), (2, 2, 2))
# Loader workers are alike, so a few stand for all. Each round takes the next.
MAX_WORKERS = 2
# Threads that use less than this take nothing from the main one.
BUSY_THREAD_CORES = 0.05
# A process that is just starting cannot be read, so a failure is news only once it has lasted.
FAILURES_TO_TELL = 4
# When the job seems slow its ranks are sampled at the same time, this many at once, and share the rate down to this.
RANKS_AT_ONCE = 8
LEAST_RATE_A_RANK = 10
# A rank that spends this share of its time in its loader waits for it.
STARVED = 0.15


class Stacks(JobProbe):
    needs = (signals.SIBLING_CPU,)
    rests = False

    def __init__(self, root: HostRoot, job: Job) -> None:
        super().__init__(root, job)
        self._schedule = StackSchedule()
        self._state: tuple[list[int], bool] | None = None
        # The latest round, closed once it has been accounted for or cancelled.
        self._round: Poller[Record] | None = None
        self._has_stacks = False
        # A cancelled round takes a moment to end.
        self._one_at_a_time = threading.Lock()
        # By the column of the job or of a rank.
        self._sibling_cores: dict[str, float] = {}
        # The share of each rank's latest stacks that were in its loader.
        self._loading: dict[int, float] = {}
        self._rounds = self._turn = self._failures = self._rate = 0
        self._is_urgent = False
        # The job's state has changed, so the burst that is under way should end with what it has.
        self._is_outdated = False
        self._sources = Sources(job.started)
        self._interpreter = lru_cache(maxsize=64)(partial(Interpreter, root))

    def read(self, draft: Draft) -> Values:
        latest = self._round
        # Read first: a round that ends in between would be accounted for without its last profile.
        has_ended = latest is not None and latest.has_ended
        for profile in latest.take() if latest else ():
            self._has_stacks = True
            draft.records.append(profile)
        ranks = self.job.ranks
        for column in [rank_column(rank, signals.SIBLING_CPU) for rank in ranks] or [signals.SIBLING_CPU]:
            self._sibling_cores[column] = draft.values.get(column, self._sibling_cores.get(column, 0.0))
        was_unbroken, self._rate, self._is_urgent = self._rate, draft.stack_rate, draft.urgent
        pids = [rank.pid for rank in ranks.values()] or [self.job.stepper]
        if (state := (pids, draft.urgent)) != self._state:
            is_same_process = self._state is not None and self._state[0] == pids
            self._state = state
            self._schedule.restart(draft.clock, draft.urgent)
            # What is being sampled is a mix of the two states.
            if was_unbroken and self._rate and is_same_process:
                self._is_outdated = True
            elif latest:
                latest.close()
        if self._rate:
            self._schedule.postpone(draft.clock)
        if latest and not latest.is_closed:
            if not has_ended:
                return {}
            latest.close()
            self._account_for(latest.error, draft)
        if self._rate:
            if self._schedule.may_try(draft.clock):
                self._begin(self._unbroken())
        elif bursts := self._schedule.take(draft.clock):
            self._begin([bursts])
        return {}

    def close(self) -> None:
        super().close()
        if self._round:
            self._round.close(2 * pyspy.POLL_SECONDS)

    def _begin(self, rounds: Iterable[Iterable[Burst]]) -> None:
        self._has_stacks = False
        self._round = Poller("stacks", partial(self._sample, rounds))

    def _unbroken(self) -> Iterator[Iterable[Burst]]:
        for lengths in chain(FIRST_UNBROKEN, repeat(UNBROKEN)):
            if not self._rate:
                return
            yield (Burst(rate, 1 if self._is_outdated else each) for each in lengths if (rate := self._rate))

    def _account_for(self, error: Exception | None, draft: Draft) -> None:
        if self._has_stacks:
            self._schedule.succeeded()
        else:
            self._schedule.failed(draft.clock)
        self._failures = self._failures + 1 if error else 0
        if isinstance(error, Forbidden):
            raise Forbidden(
                "Python stacks are not sampled, since that needs ptrace rights (in a container, --cap-add "
                f"SYS_PTRACE). To see which function takes the time, run:\n{sudo_command()}"
                + (yama.advice_for_ranks(self.root) if self.job.ranks else "")
            )
        if error and not isinstance(error, Gone) and self._failures >= FAILURES_TO_TELL:
            raise error

    def _sample(self, rounds: Iterable[Iterable[Burst]], poller: Poller[Record]) -> Iterator[Record]:
        with self._one_at_a_time:
            for place, bursts in enumerate(rounds):
                if poller.is_closed:
                    return
                self._rounds += 1
                if ranks := [rank for rank in self.job.ranks.values() if is_python(self.root, rank.pid)]:
                    is_first = bool(self._rate) and place < len(FIRST_UNBROKEN)
                    yield from self._sample_ranks(ranks, bursts, is_first, poller)
                elif pid := self._python_process():
                    has_threads = False
                    for burst in bursts:
                        self._is_outdated, pid = False, self._python_process() or pid
                        has_threads |= yield from self._burst(pid, "main", burst, poller)
                    column = signals.SIBLING_CPU if has_threads else ""
                    yield from self._helpers(pid, self.job.pids(), column, poller)
                else:
                    return

    def _sample_ranks(
        self, ranks: list[RankProcess], bursts: Iterable[Burst], is_first: bool, poller: Poller[Record]
    ) -> Iterator[Record]:
        """After the first look, the ranks of a healthy job take turns in the time that one process would have."""

        def main(burst: Burst, rank: RankProcess) -> Iterator[Profile]:
            for profile in self._burst(rank.pid, "main", burst, poller):
                self._loading[rank.rank] = _share_in_a_loader(profile)
                yield profile

        def helpers(rank: RankProcess) -> Iterator[Profile]:
            return self._helpers(rank.pid, rank.pids(), rank_column(rank.rank, signals.SIBLING_CPU), poller)

        for burst in bursts:
            self._is_outdated = False
            if self._is_urgent or is_first:
                # Two ranks keep the rate of one process, so that a short look tells as much of each.
                rate = max(2 * burst.per_second // max(len(ranks), 2), LEAST_RATE_A_RANK)
                yield from _at_once(partial(main, burst._replace(per_second=rate)), ranks)
                continue
            turns = 1 if self._rate else min(len(ranks), burst.seconds)
            for _ in range(turns):
                self._turn += 1
                short = burst._replace(seconds=burst.seconds // turns)
                yield from _at_once(partial(main, short), [ranks[self._turn % len(ranks)]])
        # The workers worth seeing are those that a rank waits for.
        starved = [rank for rank in ranks if self._loading.get(rank.rank, 0.0) >= STARVED] or ranks
        yield from _at_once(helpers, ranks if self._is_urgent else [starved[self._rounds % len(starved)]])

    def _helpers(self, pid: int, pids: list[int], siblings: str, poller: Poller[Record]) -> Iterator[Profile]:
        """Its other threads, if that column shows them busy, and one of its workers."""
        if self._sibling_cores.get(siblings, 0.0) >= BUSY_THREAD_CORES:
            yield from self._burst(pid, "threads", ON_THREADS, poller)
        if workers := loader_workers(self.root, pid, pids)[:MAX_WORKERS]:
            with suppress(Unavailable):  # Workers end with each epoch.
                yield from self._burst(workers[self._rounds % len(workers)], "workers", ON_A_WORKER, poller)

    def _burst(
        self, pid: int, role: Role, burst: Burst, poller: Poller[Record]
    ) -> Generator[Profile, None, bool]:
        """Yields the profile, and returns whether the process has other Python threads."""
        began = time.monotonic()
        activity = ThreadActivity(self.root, pid) if role == "threads" else None
        if poller.is_closed:
            return False
        with (
            self._interpreter(pid).watched(burst.per_second)
            if role == "main"
            else nullcontext(Seen()) as inside
        ):
            recorded = record(pid, self.root, burst, lambda: poller.is_closed, lambda: self._is_outdated)
        if recorded is None:
            return False
        seen = _while_running(recorded.others, activity, burst) if activity else recorded.main
        ended, seconds, home = steady_clock.now(), time.monotonic() - began, self.root.path(f"proc/{pid}")
        if profile := profile_of(
            ended, seconds, role, seen, f"{home}/root", partial(self._sources.tags, home)
        ):
            collecting = round(inside.collecting / max(inside.looks, 1), 3)
            yield replace(profile, collecting=collecting, traces_memory=inside.traces_memory)
        return bool(recorded.others)

    def _python_process(self) -> int | None:
        """The process that takes the steps or, if that is a shell script or a launcher, the first Python under it."""
        stepper = self.job.stepper
        if (is_own := is_python(self.root, stepper)) and not is_bystander(self.root, stepper):
            return stepper
        under = (pid for pid in self.job.pids() if pid != stepper and stepper in lineage(self.root, pid))
        scripts = (pid for pid in under if is_python(self.root, pid) and not is_bystander(self.root, pid))
        return next(scripts, stepper if is_own else None)


def _at_once(
    sample: Callable[[RankProcess], Iterator[Profile]], ranks: list[RankProcess]
) -> Iterator[OfRank]:
    """A rank that cannot be read, or has died, must not hide the others."""
    errors = []
    for first in range(0, len(ranks), RANKS_AT_ONCE):
        batch = ranks[first : first + RANKS_AT_ONCE]
        pollers = [Poller[Profile]("rank", partial(lambda rank, _: sample(rank), rank)) for rank in batch]
        for rank, poller in zip(batch, pollers, strict=True):
            poller.wait(None)
            yield from (OfRank(profile.time, rank.rank, profile) for profile in poller.take())
            errors += [poller.error] if poller.error else []
    if refused := [error for error in errors if isinstance(error, Forbidden)]:
        raise refused[0]
    if len(errors) == len(ranks):
        raise errors[0]


def _share_in_a_loader(profile: Profile) -> float:
    loading = (each for each in profile.main if in_a_loader(tuple(profile.frames[n] for n in each.frames)))
    return sum(each.count for each in loading) / max(sum(each.count for each in profile.main), 1)


def _while_running(
    threads: dict[int, Counter[Calls]], activity: ThreadActivity, burst: Burst
) -> Counter[Calls]:
    """No thread keeps more samples than it can have run for."""
    shares = activity.shares(threads)
    seen: Counter[Calls] = Counter()
    for thread, stacks in threads.items():
        most = shares.get(thread, 1.0) * burst.per_second * burst.seconds
        kept = min(most / max(stacks.total(), 1), 1.0)
        seen += Counter({calls: round(kept * count) for calls, count in stacks.items()})
    return seen


def is_python(root: HostRoot, pid: int) -> bool:
    try:
        return pyspy.runs_python(root, pid)
    except Forbidden:
        return is_named_python(root, pid)
    except Gone:
        return False
