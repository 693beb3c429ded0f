"""Where each rank stands while no step comes. Those that wait in a collective are the victims."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cloudpulse.diagnose.budget import uses_a_gpu
from cloudpulse.diagnose.ranks.view import RankView, named, owned, world_size_of
from cloudpulse.diagnose.samples import place_of
from cloudpulse.diagnose.unknown import held_from_outside
from cloudpulse.diagnose.verdict import judge
from cloudpulse.model import frames
from cloudpulse.model.budget import Phase, Place
from cloudpulse.model.cause import Cause, CauseId, Confidence, Fix, Part
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import Incident

STOPPED = "stopped"
IN_BACKWARD = "waiting in `backward`"
MOST_GROUPS_TOLD = 4
# A rank that takes steps, however long it waits in each, has more than a hundredth of its stacks elsewhere.
STILL, FEWEST_STILL = 0.99, 50
SAME_COLLECTIVES = Fix(
    "Every rank must make the same collective calls in the same order. Look for one under an `if`, and for a rank "
    "with fewer batches than the others. To have PyTorch name the calls that differ:",
    "export TORCH_DISTRIBUTED_DEBUG=DETAIL",
)


class Stand(NamedTuple):
    where: Place | None
    state: str
    # For the other ranks.
    waits: bool = False

    def __str__(self) -> str:
        return f"{self.state}, at {self.where.in_words}" if self.where else self.state

    def is_like(self, other: Stand) -> bool:
        """By what is told of them, since paths differ from host to host."""
        return str(self) == str(other)


def stand_of(view: RankView) -> Stand | None:
    """None where nothing shows."""
    change = view.change
    places = view.stacks.tally(place_of) if view.stacks else []
    where = places[0][0] if places else None
    if held_from_outside(change):
        return Stand(where, STOPPED)
    if where is None:
        return None
    calls = view.stacks.tally(tuple, lambda calls: place_of(calls) == where)[0][0]
    if call := frames.collective_in(calls):
        return Stand(where, f"waiting in `{call}`", True)
    # NCCL returns at once, so its wait falls on whichever later call needs the GPU.
    if uses_a_gpu(change.during) and (
        frames.waits_for_the_device(calls) or (calls[-1].package and frames.phase_of(calls) is Phase.MODEL)
    ):
        return Stand(where, "waiting for its GPU", True)
    if frames.in_a_torch_loader(calls) and frames.on_a_queue(calls):
        return Stand(where, "waiting for its loader")
    busy = change.lost_to(Part.RUNNING, Part.CPU_WAIT, Part.THROTTLED, Part.GPU_WAIT) >= 0.5
    return Stand(
        where, "computing" if busy else "blocked on I/O" if change.lost_to(Part.IO_WAIT) >= 0.5 else "asleep"
    )


def stuck_throughout(views: Sequence[RankView]) -> list[RankView]:
    """As in a stall, if the job hung before it was watched: it shows no step, and a rank only waits."""
    sampled = [view.stacks for view in views if view.stacks]
    if len(sampled) < 2 or any(view.change.rate_during for view in views):
        return []
    waits = (stacks.share(lambda calls: bool(calls and frames.collective_in(calls))) for stacks in sampled)
    if max(waits) < STILL or any(stacks.total < FEWEST_STILL for stacks in sampled):
        return []
    stalls = (replace(view.change, kind=Kind.STALL, rate_during=0.0) for view in views)
    return [
        RankView(view.rank, stall, partial(judge, stall)) for view, stall in zip(views, stalls, strict=True)
    ]


def hang(views: Sequence[RankView]) -> Incident | None:
    """None where nothing shows that any rank waits for another."""
    world_size = world_size_of(views)
    groups: dict[Stand, list[RankView]] = {}
    for view in views:
        if stand := stand_of(view):
            groups.setdefault(next((each for each in groups if each.is_like(stand)), stand), []).append(view)
    # The odd one first. Backward is where a rank waits that has done nothing unusual.
    ranked = sorted(
        groups, key=lambda s: (s.state != STOPPED, s.waits, len(groups[s]), s.state == IN_BACKWARD)
    )
    stopped = groups[ranked[0]] if ranked and ranked[0].state == STOPPED else []
    if not any(each.waits for each in ranked) and not 0 < len(stopped) < len(views):
        return None
    odd, usual, group = ranked[0], ranked[-1], groups[ranked[0]]
    unseen = [view for view in views if all(view not in each for each in groups.values())]
    if not odd.waits:
        cause = _own_cause(group[0], odd)
    elif len(unseen) == 1 and len(views) == world_size:
        fix = Fix("See whether it is still there, and what its output says last.")
        cause = Cause(
            CauseId.STRAGGLER, Confidence.MEDIUM, "Its stacks could not be read", fix, subject="a silent rank"
        )
        group = unseen
    elif len(ranked) > 1:
        cause = Cause(
            CauseId.STRAGGLER,
            Confidence.MEDIUM,
            f"It is {odd}, which is not where the others wait",
            SAME_COLLECTIVES,
            where=odd.where,
            subject="mismatched collectives",
        )
        if len(group) == len(groups[usual]) and usual.state != IN_BACKWARD:
            summary = f"The ranks wait in different calls: {_told(groups)}"
            return _only(group[0].incident, replace(cause, summary=summary, where=None))
    else:
        return _only(group[0].incident, _all_wait(odd, group, world_size))
    if others := {stand: groups[stand] for stand in ranked if groups[stand] is not group}:
        cause = replace(cause, summary=f"{cause.summary}. Meanwhile {_told(others)}")
    return _only(group[0].incident, owned(cause, group, views))


def _only(incident: Incident, cause: Cause) -> Incident:
    return replace(incident.led_by(cause), causes=(cause,))


def _told(groups: Mapping[Stand, Sequence[RankView]]) -> str:
    told = [f"{named(group)} {'is' if len(group) == 1 else 'are'} {stand}" for stand, group in groups.items()]
    return "; ".join(told[:MOST_GROUPS_TOLD]) + "; and others are elsewhere" * (len(told) > MOST_GROUPS_TOLD)


def _own_cause(view: RankView, stand: Stand) -> Cause:
    cause = next((each for each in view.incident.causes if each.id is not CauseId.STRAGGLER), None)
    if cause and stand.state == STOPPED:
        return replace(
            cause,
            id=CauseId.STRAGGLER,
            confidence=Confidence.HIGH,
            where=stand.where,
            subject="a stopped rank",
        )
    assert stand.where, "Only a stopped rank stands nowhere."
    if cause is None or cause.id is CauseId.UNKNOWN or cause.confidence is Confidence.LOW:
        fix = Fix(f"See what keeps it in {stand.where.in_words}.")
        subject = f"`{stand.where.name}`"
        return Cause(
            CauseId.JOB_CODE, Confidence.HIGH, f"It is {stand}", fix, where=stand.where, subject=subject
        )
    return replace(cause, where=cause.where or stand.where)


def _all_wait(stand: Stand, group: Sequence[RankView], world_size: int) -> Cause:
    if len(group) < world_size:
        summary = f"Every rank that was seen ({named(group)}) is {stand}, so they wait for one that was not"
        fix = Fix(
            "Watch the launcher on each host, and analyze the recordings together:",
            "cloudpulse analyze *.csv",
        )
        return Cause(CauseId.STRAGGLER, Confidence.MEDIUM, summary, fix, where=stand.where)
    fix = Fix(
        "Check the links between them, and that they pass the same shapes and use the same parameters. "
        "To have PyTorch check the calls:",
        SAME_COLLECTIVES.command,
    )
    summary = f"Every rank is {stand}, so none keeps the others waiting"
    return Cause(
        CauseId.STRAGGLER,
        Confidence.MEDIUM,
        summary,
        fix,
        where=stand.where,
        subject="a collective that does not end",
    )
