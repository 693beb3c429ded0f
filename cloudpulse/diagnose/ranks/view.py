"""A rank, and what it shows of a stretch that all the ranks went through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.samples import StackCounts
from cloudpulse.model.cause import Cause
from cloudpulse.model.records import JobFacts
from cloudpulse.model.report import Incident
from cloudpulse.model.text import count, format_cpu_list

FILES_NAMED = 3


@dataclass(frozen=True)
class Rank:
    host: str | None
    number: int | None
    # Its recording, where the ranks are in several.
    file: str | None = None
    pid: int | None = None

    @classmethod
    def of(cls, job: JobFacts | None, host: str | None) -> Rank:
        if job is None:
            return cls(host, None)
        number, task = job.count("RANK"), job.site.slurm_task
        return cls(host, int(task) if number is None and task else number, None, job.pid or None)


@dataclass(frozen=True, eq=False)
class RankView:
    rank: Rank
    change: Change
    # For an incident: how the rules explain it from this rank alone. That is costly, and often not needed.
    explain: Callable[[], Incident] | None = None
    # Its own steps slowed down; None where it prints none.
    slowed: bool | None = None

    @classmethod
    def of(cls, change: Change, explain: Callable[[], Incident] | None = None) -> RankView:
        return cls(Rank.of(change.records.latest(JobFacts), change.host_name), change, explain)

    @cached_property
    def incident(self) -> Incident:
        assert self.explain, "A whole run has findings, and no incident."
        return self.explain()

    @cached_property
    def stacks(self) -> StackCounts:
        return StackCounts.of(self.change.during).whole()


def world_size_of(views: Sequence[RankView]) -> int:
    """The job may have more ranks than were recorded."""
    return max(len(views), *(view.change.peers.world_size for view in views))


def named(group: Sequence[RankView | Rank]) -> str:
    """Such as "rank 1" or "ranks 0-3,8". Without numbers, their files."""
    ranks = [each.rank if isinstance(each, RankView) else each for each in group]
    numbers = frozenset(rank.number for rank in ranks if rank.number is not None)
    if len(numbers) == len(ranks):
        return f"rank{'s' * (len(ranks) > 1)} {format_cpu_list(numbers)}"
    names = [rank.file or rank.host or "a rank" for rank in ranks]
    more = f" and {count(len(names) - FILES_NAMED, 'other')}" if len(names) > FILES_NAMED else ""
    return ", ".join(names[:FILES_NAMED]) + more


def owned(cause: Cause, group: Sequence[RankView], views: Sequence[RankView]) -> Cause:
    """Put down to that group, whose first is the slowest."""
    first, who = group[0].rank, named(group)
    hosts = {view.rank.host for view in group}
    if first.number is None:
        who = f"On {first.host if len(group) == 1 else who}"
    elif len(hosts) == 1 and any(view.rank.host not in hosts for view in views):
        is_whole_host = 1 < len(group) == sum(view.rank.host in hosts for view in views)
        who += f"{', all' * is_whole_host} on {first.host}"
    if len(group) == 1 and first.file not in (None, first.host):
        who += f" ({first.file})"
    is_its_subject = len(group) == 1 and first.number is not None and cause.summary.startswith("It is ")
    told = cause.summary.removeprefix("It") if is_its_subject else f": {cause.summary}"
    return replace(
        cause,
        summary=f"{who[0].upper()}{who[1:]}{told}",
        host=first.host,
        rank=first.number,
        ranks=tuple(sorted(view.rank.number for view in group if view.rank.number is not None)),
    )


def shared(
    cause: Cause, alike: int, views: Sequence[RankView], are_all_that_were_seen: bool = False
) -> Cause:
    """Put down to no rank."""
    who = f"{alike} of {len(views)}" if alike < len(views) else "both" if alike == 2 else f"all {alike}"
    who = "every rank that was sampled" if are_all_that_were_seen else f"{who} ranks"
    return replace(cause, summary=f"On {who}: {cause.summary}", host=None)
