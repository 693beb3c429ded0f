"""In synchronous training every rank slows down together, so the question is which one has the cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cloudpulse.diagnose.code.waiting import WATCH_EACH_RANK
from cloudpulse.diagnose.ranks.hang import hang
from cloudpulse.diagnose.ranks.lag import Lag, by_difference, lag_of
from cloudpulse.diagnose.ranks.standing import taking_turns
from cloudpulse.diagnose.ranks.view import RankView, owned, shared, world_size_of
from cloudpulse.model import signals
from cloudpulse.model.cause import Cause, CauseId, Confidence, Fix, Part
from cloudpulse.model.report import Incident

# How a rank that only waits for its peers can look: asleep on a lock or a socket, spinning, its GPU idle.
LOOKS_OF_WAITING = frozenset(
    {
        CauseId.STRAGGLER,
        CauseId.LOCK_CONTENTION,
        CauseId.INPUT_STARVATION,
        CauseId.GPU_UNUSED,
        CauseId.JOB_CODE,
        CauseId.NETWORK,
        CauseId.UNKNOWN,
    }
)
# What a rank says when the cause is on another.
UNTOLD = (CauseId.STRAGGLER, CauseId.UNKNOWN)
NO_RANK_IS_SLOW = Fix(
    "No rank keeps the others waiting. Check the links between them, and whether their batches or what they "
    "exchange grew at that step."
)
KEPT_FROM_THE_CPU = frozenset({CauseId.CPU_QUOTA, CauseId.CPU_AFFINITY, CauseId.CPU_CONTENTION})
# What holds a rank back is news if it grew by this factor. A steady signal's mean wanders by less.
GREW = 1.25


def blame(views: Sequence[RankView]) -> Incident:
    """The incident as the rank that has its cause saw it."""
    if len(views) == 1:
        return views[0].incident
    if views[0].change.has_no_steps and (stuck := hang(views)):
        return stuck
    slowed = [view for view in views if view.slowed is not False] or views
    lag = _fell_behind(views) or lag_of(slowed)
    if lag and (group := _with_a_cause(lag.slow, views)):
        return _put_down_to(group, views)
    if not (lag and lag.is_from_stacks) and (group := _unlike_the_rest(slowed, views, lag)):
        return _put_down_to(group, views)
    if lag is None:
        return _shared(views)
    view = lag.slow[0]
    cause = replace(by_difference(lag), gain=1 / left if (left := view.change.speed_left) else None)
    return _owned(view.incident.led_by(cause), lag.slow, views)


def _unlike_the_rest(
    suspects: Sequence[RankView], views: Sequence[RankView], lag: Lag | None
) -> list[RankView]:
    """Where no wait shows, as when the others spin: those with a cause that is no look of waiting, or is rare."""
    own, alike = _with_a_cause(suspects, views), Counter(_cause(view).id for view in views)
    local = [view for view in own if _cause(view).id not in LOOKS_OF_WAITING]
    shown = [view for view in own if _cause(view).confidence is Confidence.HIGH]
    rare = [view for view in shown if 2 * alike[_cause(view).id] <= len(views)]
    group = [view for view in local if _is_new(view)] or ([] if lag else local or rare)
    # What most ranks of one machine have is the machine's.
    most = len(views) // 2 if len({view.rank.host for view in views}) == 1 else len(views) - 1
    return group if len(group) <= most else []


def _fell_behind(views: Sequence[RankView]) -> Lag | None:
    """The one rank whose steps slowed down, where the others do not wait for it."""
    slow, rest = [view for view in views if view.slowed], [view for view in views if view.slowed is False]
    return Lag(slow, rest, {slow[0]: 0.0, rest[0]: 1.0}) if len(slow) == 1 and rest else None


def _cause(view: RankView) -> Cause:
    return view.incident.causes[0]


def _is_new(view: RankView) -> bool:
    """What a rank had when it was first watched, it may have had all along."""
    return any(evidence.before is not None for evidence in _cause(view).evidence)


def _with_a_cause(suspects: Sequence[RankView], views: Sequence[RankView]) -> list[RankView]:
    """Those whose own account says why. The whole job's CPU use shows too little to blame its code."""
    return [
        view
        for view in suspects
        if (cause := _cause(view)).id not in UNTOLD
        and cause.confidence is not Confidence.LOW
        and (
            cause.id not in LOOKS_OF_WAITING
            or cause.confidence is Confidence.HIGH
            or view.change.get(signals.MAIN_CPU)
        )
        and not _is_bystander(view, views)
    ]


def _put_down_to(suspects: Sequence[RankView], views: Sequence[RankView]) -> Incident:
    alike = Counter(_cause(view).id for view in suspects)
    view = min(
        suspects, key=lambda view: (_cause(view).confidence is not Confidence.HIGH, alike[_cause(view).id])
    )
    group = [
        view,
        *(other for other in suspects if other is not view and _cause(other).id is _cause(view).id),
    ]
    return _owned(view.incident, group, views)


def _owned(incident: Incident, group: Sequence[RankView], views: Sequence[RankView]) -> Incident:
    first, *rest = incident.causes
    others = (owned(cause, group[:1], views) for cause in rest if cause.id is not CauseId.STRAGGLER)
    return replace(incident, causes=(owned(first, group, views), *others))


def _is_bystander(view: RankView, views: Sequence[RankView]) -> bool:
    """It was held back as much while the run was healthy. A rank that spins loses time to that too.

    Or else the neighbours that crowd it are the run's other ranks, and the cause lies with them.
    """
    cause, change = _cause(view), view.change
    if cause.id is CauseId.CPU_CONTENTION and (others := change.get(signals.OTHERS_CPU)):
        beside = (
            v.change.get(signals.JOB_CPU) for v in views if v is not view and v.rank.host == view.rank.host
        )
        if sum(cpu.rise for cpu in beside if cpu and cpu.before is not None) >= others.rise / 2 > 0:
            return True
    if cause.id is CauseId.CPU_STEAL:
        steal = change.get(signals.CPU_STEAL)
        return steal is not None and steal.before is not None and steal.during < GREW * steal.before
    if cause.id not in KEPT_FROM_THE_CPU or not change.shares_before:
        return False
    before, during = (
        shares.get(Part.CPU_WAIT, 0.0) + shares.get(Part.THROTTLED, 0.0)
        for shares in (change.shares_before, change.shares_during)
    )
    # As odds, so that a share near 1 can still grow.
    return during * (1 - before) < GREW * before * (1 - during)


def _shared(views: Sequence[RankView]) -> Incident:
    """No rank stands out, so none is named."""
    candidates = [v for v in views if v.slowed is not False and not _is_bystander(v, views)] or views
    alike = Counter(_cause(view).id for view in candidates)
    view = max(candidates, key=lambda v: (alike[_cause(v).id], _cause(v).id not in UNTOLD, _is_new(v)))
    first, *rest = (replace(cause, host=None) for cause in view.incident.causes)
    if len(views) == world_size_of(views):
        rest = [cause for cause in rest if cause.id is not CauseId.STRAGGLER]
        is_unseen = view.change.has_no_steps and not all(each.stacks for each in views)
        if first.id is CauseId.STRAGGLER and is_unseen:
            summary = "They wait, and without their stacks nothing shows for which of them"
            first = replace(first, summary=summary, fix=_dump_stacks(views), subject="a hung rank")
        elif first.id is CauseId.STRAGGLER:
            summary = "The exchange between the ranks takes longer"
            first = replace(first, confidence=Confidence.LOW, summary=summary, subject="communication")
        if first.fix.command == WATCH_EACH_RANK.command:
            first = replace(first, fix=NO_RANK_IS_SLOW)
    if first.id is CauseId.JOB_CODE and not view.incident.functions:
        # Without stacks, ranks that spin for a peer look like ranks that work.
        first = first.in_doubt()
    causes = [shared(first, alike[first.id], views), *rest]
    if turns := taking_turns(views):
        causes = [turns, *rest] if first.id in UNTOLD else [*causes, turns]
    return replace(view.incident, causes=tuple(causes))


def _dump_stacks(views: Sequence[RankView]) -> Fix:
    text = "See where each stands. The one that is in no collective keeps the others waiting"
    pids = [str(view.rank.pid) for view in views if view.rank.pid]
    if not pids or len({view.rank.host for view in views}) > 1:
        return Fix(f"{text}.")
    dump = 'sudo "$(which py-spy)" dump --nonblocking --pid $pid'
    return Fix(f"{text}:", f"for pid in {' '.join(pids)}; do {dump}; done")
