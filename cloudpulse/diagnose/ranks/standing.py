"""What holds a job of several ranks back throughout: its slowest rank, and what all of them suffer alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.findings import ROWS_FOR_A_FINDING, SURELY_ABOVE, WORTH_A_FINDING
from cloudpulse.diagnose.gain import LEAST_LEFT
from cloudpulse.diagnose.ranks.hang import hang, stuck_throughout
from cloudpulse.diagnose.ranks.lag import (
    MOST_OF_THE_GAP,
    STANDS_OUT_BY,
    Lag,
    by_difference,
    lag_of,
    waits_asleep,
)
from cloudpulse.diagnose.ranks.view import RankView, named, owned, shared
from cloudpulse.diagnose.samples import place_of
from cloudpulse.model import signals
from cloudpulse.model.budget import Phase, Place
from cloudpulse.model.cause import A_HANG, Cause, CauseId, Confidence, Fix, Part
from cloudpulse.model.median import mean, median

# Each rank's own findings.
Found = Mapping[RankView, Sequence[Cause]]

# Of the time. Balanced ranks also wait a little, for their exchange and for each other's jitter.
ALL_WAIT = 0.2
FEWEST_STACKS = 100


def findings_across(found: Found) -> tuple[Cause, ...]:
    """Each cause once, the slowest rank's first."""
    views = [view for view in found if view.change.during.rows >= ROWS_FOR_A_FINDING]
    if (stuck := stuck_throughout(views)) and (incident := hang(stuck)):
        cause = incident.causes[0]
        summary = f"The job seems hung. {cause.summary}"
        return (replace(cause, summary=summary, subject=A_HANG, step_seconds=None),)
    lag = lag_of(views) if len(views) > 1 else None
    own = _of_the_slowest(lag, found) if lag else None
    told = [_with_its_gain(own, lag, found)] if lag and own else []
    seen = [own] if own else []
    # The slowest rank's figures are the job's.
    for view in (*lag.slow, *lag.waiting) if lag else found:
        for cause in found[view]:
            if not any(_is_like(cause, each) for each in seen):
                seen.append(cause)
                told += filter(None, [_beside_the_lag(cause, view, lag, found)])
    turns = None if lag or len(views) < 2 else taking_turns(views)
    return (*told, turns) if turns else tuple(told)


def _is_like(one: Cause, other: Cause) -> bool:
    """Two ranks' stacks may give one line's cost different names."""
    return one.key == other.key or (one.id is other.id and one.where is not None and one.where == other.where)


def _share_on(view: RankView, cause: Cause, found: Found) -> float:
    """Of a rank's time, though it be too little for a finding there."""
    if same := next((each for each in found[view] if _is_like(each, cause)), None):
        return 1.0 if same.share is None else same.share
    if cause.id is CauseId.INPUT_STARVATION:
        return view.change.budget.share(Phase.DATA) if view.change.budget else 0.0
    if cause.id is CauseId.JOB_CODE and (where := cause.where):
        return view.stacks.share(lambda calls: bool(calls) and place_of(calls).name == where.name)
    return 0.0


def _of_the_slowest(lag: Lag, found: Found) -> Cause | None:
    """The first of its findings that the waiting ranks have much less of."""
    for cause in found[lag.slow[0]]:
        more = _share_on(lag.slow[0], cause, found) - median(_share_on(v, cause, found) for v in lag.waiting)
        if more >= MOST_OF_THE_GAP * lag.gap and not cause.at_start:
            return cause
    return by_difference(lag) if 1 - 1 / lag.gain >= WORTH_A_FINDING else None


def _having(cause: Cause, view: RankView, among: Iterable[RankView], found: Found) -> list[RankView]:
    """That rank, and those that lose at least half as much to the cause."""
    half = _share_on(view, cause, found) / 2
    return [view, *(each for each in among if each is not view and _share_on(each, cause, found) >= half)]


def _with_its_gain(cause: Cause, lag: Lag, found: Found) -> Cause:
    mended = lag.of(_having(cause, lag.slow[0], lag.slow, found))
    share, step = min(cause.share or 1.0, lag.gap), lag.slow[0].change.step_seconds_during
    who = "The other rank waits" if len(found) == 2 else "The other ranks wait"
    whom = "it" if len(lag.slow) == 1 else "them" if mended.slow == lag.slow else f"{named(lag.slow)},"
    if (
        cause.id is CauseId.JOB_CODE
        and cause.where
        and lag.waiting[0].stacks
        and not _runs(lag.waiting[0], cause.where)
    ):
        cause = replace(cause, subject=f"`{cause.where.name}`")
    is_proved = lag.is_from_stacks and lag.gap >= STANDS_OUT_BY and cause.id is not CauseId.STRAGGLER
    cause = replace(
        cause,
        summary=f"{cause.summary}. {who} for {whom} {lag.gap:.0%} of the time",
        # The others' waiting proves what its own stacks only suggest.
        confidence=Confidence.HIGH if is_proved else cause.confidence,
        gain=min(cause.gain or mended.gain, mended.gain),
        share=share,
        step_seconds=step and share * step,
    )
    return owned(cause, mended.slow, list(found))


def _runs(view: RankView, function: Place) -> bool:
    return view.stacks.share(lambda calls: any(frame.name == function.name for frame in calls)) > SURELY_ABOVE


def _beside_the_lag(cause: Cause, view: RankView, lag: Lag | None, found: Found) -> Cause | None:
    views = list(found)
    # A rank whose turn to be sampled has not come may have it too.
    seen = [each for each in views if each.stacks] if view.stacks and not cause.id.is_outside else views
    group = _having(cause, view, seen, found)
    if 2 * len(group) > len(seen):
        return shared(cause, len(group), views, len(group) == len(seen) < len(views))
    if lag and view in lag.slow:
        gain = cause.gain and min(cause.gain, lag.gain) if view is lag.slow[0] else None
        return owned(replace(cause, gain=gain), group, views)
    if lag:
        # It waits all the same, so mending it gains nothing. A limit is still worth knowing of.
        return (
            owned(replace(cause, gain=None), group, views) if cause.id.is_outside or cause.at_start else None
        )
    waits = {each: wait for each in views if (wait := waits_asleep(each.change)) is not None}
    if len(waits) < len(views) or view.change.peers.gpus or cause.at_start or cause.share is None:
        return owned(cause, group, views)
    # The waits alone were too uneven to prove a lag.
    slight = Lag(group, sorted((each for each in views if each not in group), key=waits.__getitem__), waits)
    if slight.gap >= MOST_OF_THE_GAP * cause.share:
        return _with_its_gain(cause, slight, found)
    cause = replace(cause, gain=None)
    return owned(cause, group, views) if cause.id.is_outside else shared(cause, len(group), views)


def taking_turns(views: Sequence[RankView]) -> Cause | None:
    """Every rank waits, and for longer than the exchange takes, so the slowest is another one each step."""
    change = views[0].change
    if len(views) < change.peers.world_size or change.has_no_steps:
        return None
    if any(view.stacks.total < FEWEST_STACKS and not change.kind for view in views):
        return None
    waits = [waits_asleep(view.change) or 0.0 for view in views]
    needless = [wait - _exchange(view.change) for view, wait in zip(views, waits, strict=True)]
    if min(needless) < ALL_WAIT:
        return None
    share, step = min(mean(needless), 1 - LEAST_LEFT), change.step_seconds_during
    link = ", or the link between the hosts is slow" * (len({view.rank.host for view in views}) > 1)
    return Cause(
        CauseId.STRAGGLER,
        Confidence.MEDIUM,
        f"Every rank waits for the others, {mean(waits):.0%} of the time, and none is the slowest throughout: "
        f"the slow one changes each step, as with uneven batches{link}",
        Fix(
            "Give the ranks equal work each step: group samples by length, or batch by tokens. Gradient accumulation "
            "under no_sync() also evens it out. If the batches are equal, check the link between the ranks."
        ),
        subject="uneven work across the ranks",
        step_seconds=step and share * step,
        gain=1 / (1 - share),
        share=share,
    )


def _exchange(change: Change) -> float:
    """Gloo's threads are busy while they exchange, and ranks that queue for a CPU take turns for that reason."""
    queued = change.own_queueing
    return change.level(signals.SIBLING_CPU) + queued + change.shares_during.get(Part.STOLEN, 0.0)
