"""Which of a job's costs could go, and how much of each."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.chores import OTHER, chore_of
from cloudpulse.diagnose.code.advice import fix_for, place_in_words, subject_of, times_less
from cloudpulse.diagnose.code.costs import Cost, Loop
from cloudpulse.diagnose.code.garbage import automatic_collection
from cloudpulse.diagnose.code.modes import modes_left_on, switched_at
from cloudpulse.diagnose.code.start_up import start_up_advice
from cloudpulse.diagnose.suspect import Suspect
from cloudpulse.diagnose.weights import calls_of
from cloudpulse.model import signals
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import Fix
from cloudpulse.model.frames import Calls, in_backward
from cloudpulse.model.median import median
from cloudpulse.model.records import Frame, Profile
from cloudpulse.model.text import duration, number

# Of the time. A smaller cost is too near the error of the samples to be worth wording.
LEAST_COST = 0.1
# What was last seen in this first part of the profiles was warming up.
WARM_UP = 0.6
FEWEST_STEPS = 3
# Two times are about the same within this factor.
ABOUT = 1.4
FEWEST_SIGHTINGS = 3


def standing_costs(change: Change) -> list[Suspect]:
    costs = Loop(change.during).costs() if change.samples else []
    found = [
        _suspect(change, cost)
        for cost in costs
        if _own_share(change, cost) >= max(LEAST_COST, cost.ordinary)
        and (not cost.chore.must_recur or _recurs(change, cost))
    ]
    if garbage := automatic_collection(change):
        # A function whose time is mostly the collections that it starts is no finding of its own.
        found = [
            garbage,
            *(each for each in found if each.where != garbage.where or each.share > 2 * garbage.share),
        ]
    return [*found, *modes_left_on(change)]


def is_a_chores_wait(change: Change, share: float, waits: Callable[[Calls], bool]) -> bool:
    """Whether a steady job's wait for a disk or a server, which nothing limits, is one that it need not make."""
    if change.kind or not change.samples:
        return False
    return sum(cost.samples.share(waits) for cost in Loop(change.during).costs()) >= share / ABOUT


def _suspect(change: Change, cost: Cost) -> Suspect:
    share, text = _own_share(change, cost), fix_for(cost)
    summary = f"{cost.chore.name} takes {cost.share:.0%} of the time"
    if seconds := change.step_seconds_during:
        summary += f" ({duration(cost.share * seconds)} a step)"
    summary += f", {place_in_words(cost)}"
    if (every := _steps_between(change, cost)) and (n := times_less(cost)):
        text += f" That is about every {number(_round(every * n))} steps, in place of every {number(_round(every))}."
    if share > cost.share:
        summary += ". Its checks in the backward pass, which no stack shows, take more"
    if switch := switched_at(cost.samples, cost.chore.switch):
        text += f" See {switch.spot}."
    removable = share * (1 - 1 / n) if (n := times_less(cost)) else share
    if cost.named_entry and _came_first(change, cost.named_entry):
        summary = f"Before the model first runs, {cost.share:.0%} of the time goes by {place_in_words(cost)}"
        text, removable = start_up_advice(cost.named_entry, cost.samples), share
    return Suspect(
        share,
        summary,
        Fix(text),
        change.evidence(signals.MAIN_CPU),
        indirect=cost.chore is OTHER,
        where=switch or cost.where,
        removable=removable,
        subject=subject_of(cost),
        samples=cost.samples.total,
    )


def _came_first(change: Change, function: Frame) -> bool:
    """Whether it was over when the training began: a loop of the start-up can pass for the steps."""
    profiles = [profile for profile, _ in change.during.overlapping(Profile) if profile.main]
    began = next((profile.time for profile in profiles if in_backward(profile.frames)), None)
    later = [profile for profile in profiles if began and profile.time > began]
    is_earlier = any(function in profile.frames for profile in profiles if began and profile.time < began)
    return is_earlier and bool(later) and not any(function in profile.frames for profile in later)


def _steps_between(change: Change, cost: Cost) -> float | None:
    """Where the steps' regular pauses are this chore: they take about as long as it does."""
    pauses, wall = change.during.pauses, change.during.seconds
    gaps = [later.start - earlier.start for earlier, later in pairwise(pauses)]
    if len(gaps) < 2 or not change.rate_during or max(gaps) > ABOUT * min(gaps):
        return None
    is_this = 1 / ABOUT < sum(pause.seconds for pause in pauses) / wall / cost.share < ABOUT
    return median(gaps) * change.rate_during if is_this and cost.chore.must_recur else None


def _round(steps: float) -> int:
    return round(float(f"{steps:.2g}"))


def _own_share(change: Change, cost: Cost) -> float:
    """Less the GPU's work that the model's stacks leave over. Any line that reads a tensor may wait for that."""
    if cost.chore.of_backward and cost.share * cost.samples.total >= FEWEST_SIGHTINGS:
        return cost.share + cost.chore.of_backward * change.samples.share(in_backward)
    if cost.chore.encloses or not change.budget:
        return cost.share
    busy = max(change.gpu_use.values(), default=0.0)
    in_model = change.budget.share(Phase.MODEL) + change.budget.share(Phase.EVALUATION)
    if cost.phase is Phase.MODEL:
        in_model -= cost.share
    return cost.share - max(busy - in_model, 0.0)


def _recurs(change: Change, cost: Cost) -> bool:
    """Whether one long bout of it could not have given these profiles: a first compile, or an hourly checkpoint."""
    seen = []
    for profile, seconds in change.during.overlapping(Profile):
        if profile.main and seconds >= profile.seconds / 2:
            sampled = (calls_of(profile, stack) for stack in profile.main)
            found = [chore_of(calls) is cost.chore for calls in sampled if calls]
            seen.append((any(found), all(found)))
    bouts, goes_on = 0, False
    for has_it, is_all_it in seen:
        bouts += has_it and not goes_on
        # A bout can begin in one profile and end in another, but must fill those between.
        goes_on = is_all_it or (has_it and not goes_on)
    steps = change.during.seconds * (change.rate_during or 0.0)
    # An evaluation counts steps of its own.
    is_in_every_step = (
        all(has_it for has_it, _ in seen)
        and steps >= FEWEST_STEPS
        and cost.chore.phase is not Phase.EVALUATION
    )
    return (bouts > 1 or is_in_every_step) and any(has_it for has_it, _ in seen[int(WARM_UP * len(seen)) :])
