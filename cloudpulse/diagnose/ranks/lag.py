"""Which ranks the others wait for, and what they do meanwhile.

Every rank's step takes equally long, so the slowest is the one that waits least, and the gap to the next is all
that mending it can gain.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

from cloudpulse.diagnose.budget import phases_in
from cloudpulse.diagnose.change import SLEEP, Change
from cloudpulse.diagnose.code.waiting import asleep_on
from cloudpulse.diagnose.findings import SURELY_ABOVE, WORTH_A_FINDING, WORTH_A_MENTION
from cloudpulse.diagnose.gain import LEAST_LEFT, gpu_work
from cloudpulse.diagnose.ranks.view import RankView
from cloudpulse.diagnose.samples import place_of
from cloudpulse.diagnose.weights import FEWEST_SAMPLES, calls_of
from cloudpulse.model import frames, signals
from cloudpulse.model.budget import Phase, Place
from cloudpulse.model.cause import Cause, CauseId, Confidence, Fix, Part
from cloudpulse.model.frames import Calls
from cloudpulse.model.median import mean, median
from cloudpulse.model.records import Profile

# A gap this wide is plain, even without stacks.
STANDS_OUT_BY = WORTH_A_MENTION
# Of the gap: what accounts for this much is the reason for it.
MOST_OF_THE_GAP = 0.5
# A larger batch slows all of the model. It is one function's doing if this much of its extra time is in its
# own lines, or of its time is spent on this rank alone.
NEARLY_ALL = 0.9

IN_STEP = (Phase.COMMUNICATION, Phase.MODEL)

# The share of a rank's time, or of an incident's lost time, that may be waiting. None where it was not measured.
Measure = Callable[[Change], float | None]


@dataclass(frozen=True)
class Lag:
    # Both with the slowest first.
    slow: Sequence[RankView]
    waiting: Sequence[RankView]
    waits: Mapping[RankView, float]
    is_from_stacks: bool = False

    @property
    def gap(self) -> float:
        """How much longer the next slowest waits."""
        return self.waits[self.waiting[0]] - self.waits[self.slow[0]]

    @property
    def gain(self) -> float:
        """A GPU hides as much of its host's lateness as it has work queued."""
        return 1 / max(1 - self.gap, gpu_work(self.slow[0].change), LEAST_LEFT)

    def of(self, group: Sequence[RankView]) -> Lag:
        """If only these were mended."""
        rest = [view for view in self.slow if view not in group]
        return replace(self, slow=group, waiting=[*rest, *self.waiting])


def _in_phases(phases: Sequence[Phase], change: Change) -> float | None:
    """Of the wall time even in an incident, since a rank may have few stacks from before it, or none."""
    budget = change.budget
    return sum(map(budget.share, phases)) if budget and budget.samples else None


def _in_parts(parts: Sequence[Part], change: Change) -> float | None:
    return change.lost_to(*parts) if change.shares_during.keys() & parts else None


def _on_a_lock(change: Change) -> float | None:
    share = asleep_on(change, signals.MAIN_IN_LOCK)
    return None if share is None else share * change.lost_to(*SLEEP)


waits_asleep: Measure = partial(_in_phases, (Phase.COMMUNICATION,))
# Where a rank's wait shows, the surest first, each with the stacks that it rests on. Under NCCL a rank spins
# anywhere in the model, and keeps its GPU busy.
BY_STACKS: tuple[tuple[Measure, Callable[[Calls], bool]], ...] = (
    (waits_asleep, frames.is_asleep),
    (partial(_in_phases, IN_STEP), lambda calls: frames.phase_of(calls) in IN_STEP),
)
BY_THE_KERNEL: tuple[Measure, ...] = (
    partial(_in_parts, (Part.GPU_WAIT,)),
    partial(_in_parts, (*SLEEP, Part.GPU_WAIT)),
)


def lag_of(views: Sequence[RankView]) -> Lag | None:
    """None where the ranks are balanced, or most of them are slow alike."""
    return next(filter(None, _lags(views)), None)


def _lags(views: Sequence[RankView]) -> Iterator[Lag | None]:
    is_incident = views[0].change.kind is not None
    if sampled := [view for view in views if view.stacks]:
        for measure, seen_in in BY_STACKS:
            error = _error_of(median(view.stacks.total for view in sampled))
            error = error if is_incident else max(error, _error_of_turns(sampled, seen_in))
            lag = _split(sampled, measure, max(WORTH_A_FINDING, SURELY_ABOVE + 2 * error))
            yield lag and replace(lag, is_from_stacks=True)
    if len(sampled) < len(views):
        yield from (_split(views, measure, STANDS_OUT_BY) for measure in BY_THE_KERNEL)
        # What a thread sleeps on is read once a row.
        error = _error_of(median(view.change.during.rows for view in views))
        yield _split(views, _on_a_lock, max(STANDS_OUT_BY, SURELY_ABOVE + 2 * error))
        if is_incident and len(views) > 2:
            # Where all the others spin, the one that stops running has something else to wait for.
            yield _split(views, partial(_in_parts, (Part.RUNNING,)), STANDS_OUT_BY)


def _error_of(samples: float) -> float:
    """Of the difference of two shares, at its worst."""
    return math.sqrt(0.5 / max(samples, 1))


def _error_of_turns(views: Sequence[RankView], seen_in: Callable[[Calls], bool]) -> float:
    """Ranks that are well are sampled in turn, so an evaluation that all of them run may be seen on only one."""
    turns = [
        [
            sum(stack.count for stack in profile.main if seen_in(calls_of(profile, stack))) / samples
            for profile, seconds in view.change.during.overlapping(Profile)
            if seconds and (samples := sum(stack.count for stack in profile.main)) >= FEWEST_SAMPLES
        ]
        for view in views
    ]
    errors = [
        mean([(share - mean(shares)) ** 2 for share in shares]) / (len(shares) - 1)
        for shares in turns
        if len(shares) > 1
    ]
    return math.sqrt(2 * mean(errors)) if errors else 0.0


def _split(views: Sequence[RankView], measure: Measure, least: float) -> Lag | None:
    waits = {view: wait for view in views if (wait := measure(view.change)) is not None}
    ranked = sorted(waits, key=waits.__getitem__)
    # At the first clear step between two neighbours, or else the widest, that leaves half of the ranks waiting.
    cuts = [cut for cut in range(1, len(ranked) // 2 + 1) if waits[ranked[cut]] - waits[ranked[0]] >= least]
    if not cuts:
        return None
    cut = max(cuts, key=lambda cut: min(waits[ranked[cut]] - waits[ranked[cut - 1]], least))
    return Lag(ranked[:cut], ranked[cut:], waits)


def by_difference(lag: Lag) -> Cause:
    """Where no rule says why the slowest rank is slow: the function that takes longer there than on the next."""
    view = lag.slow[0]
    own, usual = _by_function(view), _by_function(lag.waiting[0])
    more = {key: share - usual.get(key, 0.0) for key, share in own.items() if lag.waiting[0].stacks}
    key = max(more, key=more.__getitem__, default=None)
    if key and more[key] >= MOST_OF_THE_GAP * lag.gap:
        (function, phase), phase_of = key, phases_in(view.change.during)
        mine = view.stacks.only(lambda calls: _is_work(calls) and (_function(calls), phase_of(calls)) == key)
        in_its_lines = mine.share(lambda calls: not calls[-1].package)
        is_its_alone = more[key] >= NEARLY_ALL * own[key]
        if phase is not Phase.MODEL or in_its_lines >= NEARLY_ALL * more[key] or is_its_alone:
            where = mine.tally(place_of)[0][0]
            return Cause(
                CauseId.INPUT_STARVATION if phase is Phase.DATA else CauseId.JOB_CODE,
                Confidence.HIGH if more[key] >= STANDS_OUT_BY else Confidence.MEDIUM,
                f"{where.in_words} takes {own[key]:.0%} of its time, and {usual.get(key, 0.0):.0%} of the next rank's",
                Fix("Make that faster, or share that work evenly among the ranks."),
                where=where,
                subject=None if phase is Phase.DATA else f"`{function.name}`",
            )
    return _unexplained(lag)


def _unexplained(lag: Lag) -> Cause:
    view, is_group = lag.slow[0], len(lag.slow) > 1
    what = f"{'They lag' if is_group else 'It lags'} behind the other ranks"
    if (_in_phases((Phase.MODEL,), view.change) or 0.0) >= lag.gap:
        what = f"The model takes longer {'on them' if is_group else 'on it'} than on the other ranks"
    fix = Fix(
        "Look for what these share and the others do not: a host, a disk, a switch, or larger batches."
        if is_group
        else "Check that its batches are no larger than the others'. If they are not, move it to another device "
        "or host, and see whether the lag moves with it."
    )
    if not view.stacks and (pid := view.rank.pid):
        fix = Fix(
            f"{fix.text} No stacks were read there. To see the function:",
            f"cloudpulse check --pid {pid}",
        )
    return Cause(
        CauseId.STRAGGLER,
        Confidence.MEDIUM,
        f"{what}, for no reason that was measured",
        fix,
        view.change.evidence(signals.MAIN_CPU, signals.JOB_CPU),
        subject="a slow group" if is_group else "a slow rank",
    )


def _function(calls: Calls) -> Place:
    """By its file's name, since paths differ from host to host."""
    place = place_of(calls)
    return Place(place.name, PurePath(place.file).name)


def _is_work(calls: Calls) -> bool:
    """A rank's wait would hide the work that another does in the same function."""
    return bool(calls) and not frames.collective_in(calls) and not frames.waits_for_the_device(calls)


def _by_function(view: RankView) -> Mapping[tuple[Place, Phase], float]:
    phase_of = phases_in(view.change.during)
    seen = view.stacks.tally(lambda calls: (_function(calls), phase_of(calls)), _is_work)
    return {key: count / view.stacks.total for key, count in seen if view.stacks}
