"""What to do about a function that takes the time. That depends on whether training can do without it."""

from __future__ import annotations

from pathlib import PurePath

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.chores import OTHER, counter_for
from cloudpulse.diagnose.code.costs import Cost, Loop
from cloudpulse.diagnose.samples import place_of
from cloudpulse.model.budget import Phase
from cloudpulse.model.frames import FRAMEWORKS, WORKHORSES, phase_of, phase_of_frame
from cloudpulse.model.records import STANDARD_LIBRARY, Frame

MORE_WORK = (
    "Check whether the batch size, the sequence length, the image size, the unfrozen layers or the trees' depth "
    "grew. If that is meant, nothing is wrong: judge the job by samples or tokens a second."
)
BY_PHASE = {
    Phase.MODEL: MORE_WORK,
    Phase.DATA: "Make each sample cheaper to load, or prepare the data once.",
    Phase.COMMUNICATION: "See whether another rank or the network has become slower.",
    Phase.LOGGING: "Log less often, and turn off the callbacks that you can do without.",
    Phase.CHECKPOINT: "Save checkpoints to a faster disk, or less often if you can afford to lose more work.",
    Phase.EVALUATION: "Evaluate less often, or on fewer samples.",
}
# Round numbers to do something less often by.
TIMES_LESS = (5, 10, 20, 50, 100)
# Of the new step. A fix that leaves less gains no more that could be measured.
SMALL_ENOUGH = 0.02


def fix_for(cost: Cost) -> str:
    template, named = _template(cost), cost.named_entry or cost.callee
    # What is to be done less often is guarded where it is called.
    place = place_of((cost.caller,)) if cost.caller and "{n}" in template else cost.where
    at = f" at {place.spot}" if place.line else f" ({place.spot})"
    guard = ""
    if named and named.package and not cost.caller and cost.entry:
        it = f"{named.package}'s `{named.name}`"
    elif named and not named.package and not cost.caller:
        it = f"the body of `{named.name}` ({PurePath(named.file).name})"
    else:
        it = f"`{named.name}`" if named else f"the work of `{cost.where.name}`"
        it, guard = (it, at) if place.line else (it + at, "")
    return template.format(it=it, at=at, guard=guard, n=times_less(cost), step=counter_for(cost.typical))


def times_less(cost: Cost) -> int | None:
    """How many times less often the fix does it. None where the fix does away with it."""
    if "{n}" not in _template(cost):
        return None
    enough = (times for times in TIMES_LESS if cost.share / times <= SMALL_ENOUGH * (1 - cost.share))
    return min(next(enough, cost.chore.most), cost.chore.most)


def _template(cost: Cost) -> str:
    return cost.chore.option_for(cost.typical) or cost.chore.fix


def place_in_words(cost: Cost) -> str:
    """Such as "in tensorboard's `add_histogram`, called from `log` (train.py:41)"."""
    if not cost.callee:
        return f"in {cost.where.in_words}"
    package = "" if cost.callee.package == STANDARD_LIBRARY else f" ({cost.callee.package})"
    return f"in `{cost.callee.name}`{package}, called from {cost.where.in_words}"


def subject_of(cost: Cost) -> str:
    if cost.named_entry and not cost.chore.encloses:
        return f"`{cost.named_entry.name}`"
    return cost.chore.name[0].lower() + cost.chore.name[1:]


def advice_on(change: Change, gain: stacks.Gain, computes: bool) -> str:
    """For a function that gained time: its chore's fix, if it is one."""
    for cost in Loop(change.during).costs():
        if (
            cost.chore is not OTHER
            and cost.samples.share(lambda calls: gain.frame in calls) > gain.during / 2
        ):
            return fix_for(cost)
    frame, phase = gain.frame, phase_gained(change, gain)
    is_library = frame.package is not None and frame.package not in WORKHORSES
    fewer_calls = (
        f"{frame.package} call `{frame.name}` less often, or turn that feature off ({frame.file})."
        if is_library
        else f"`{frame.name}` ({frame.file}) cheaper, or call it less often than every step."
    )
    if phase is Phase.MODEL and not computes and frame.package is None:
        # A sleep is not the model's work, wherever it is called from.
        is_the_step = phase_of_frame(frame) is Phase.MODEL
        return f"See what `{frame.name}` ({frame.file}) waits for." if is_the_step else f"Make {fewer_calls}"
    if phase:
        return BY_PHASE[phase]
    if is_library or (gain.is_new and frame.package is None):
        return f"If training can do without it, {'have' if is_library else 'make'} {fewer_calls}"
    return f"See why `{frame.name}` ({frame.file}) takes longer, such as larger batches or a list that grows."


def phase_gained(change: Change, gain: stacks.Gain) -> Phase | None:
    """What the function's time went to. None for an addition to the step, even if that runs the model."""
    frame, called_in = gain.frame, _commonest_phase(change, gain.frame)
    if called_in not in (None, Phase.MODEL):
        return called_in
    inside = _commonest_phase(change, frame, with_callees=True)
    if inside not in (None, Phase.MODEL):
        return inside
    if frame.package in FRAMEWORKS or phase_of_frame(frame) is Phase.MODEL:
        return Phase.MODEL
    if gain.is_new:
        return called_in if frame.package is None else None
    return inside


def _commonest_phase(change: Change, frame: Frame, *, with_callees: bool = False) -> Phase | None:
    seen = change.samples.tally(
        lambda calls: phase_of(calls if with_callees else calls[: calls.index(frame) + 1]),
        among=lambda calls: frame in calls,
    )
    return seen[0][0] if seen else None
