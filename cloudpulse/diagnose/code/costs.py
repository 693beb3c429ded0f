"""The time outside the model, in parts that one change each would take away."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from cloudpulse.diagnose.budget import gpu_waits_in, phases_in, uses_a_gpu
from cloudpulse.diagnose.chores import OTHER, TRANSFERS, Beside, Chore, chore_of, fits
from cloudpulse.diagnose.samples import StackCounts, import_in, place_of
from cloudpulse.diagnose.split import wall_shares
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.weights import totals
from cloudpulse.model import frames
from cloudpulse.model.budget import Phase, Place
from cloudpulse.model.cause import Part
from cloudpulse.model.frames import FRAMEWORKS, WORKHORSES, Calls
from cloudpulse.model.records import Call, Frame

_FORWARD = r"torch/nn/modules/module\.py:_call_impl$|:(\w+_)?forward(_\w+)?$"
# Any function may call these, and they do not make it the model.
_TOOLS = r"^torch/(nn/(functional|modules/module|utils/clip_grad)|autograd/grad_mode)\.py"
# These run the model, and whatever else the job has put there. `inner` calls a module's hooks.
_HOSTS = r":_?(train\w*(step|batch)|fit|_call_\w+_hook|_do_one_batch)$|torch/nn/modules/module\.py:inner$"
_A_CALLBACK = r":_?(on|after|before)_\w+$|:\w*(callback|hook)s?$"
# A loss or an optimizer of the job's own, but not what only looks at one.
_OWN_MATHS = (
    r":(?!_?(log|plot|print|record|report|track|write|dump|send|post|show|check))"
    r"\w*(loss|criterion|objective|sgd|adam|optimi[sz]|apply_grad|update_(weight|param))\w*$"
)
# A function is part of the training loop if the model has this much of its time, or it has this much of the model's.
MODEL_IN_IT, OF_THE_MODEL = 0.25, 0.08
NEARLY_ALL = 0.9
# Shares of the time. With less than the first, a framework is only used in passing.
SOME_WORK = 0.03
REAL_WORK = 0.1
# A line of the loop itself is as likely to be the model's, or to make the batch.
ORDINARY_IN_THE_LOOP = 0.3


@dataclass(frozen=True, eq=False)
class Cost:
    chore: Chore
    samples: StackCounts
    # The function by which the training loop calls it. None for a line of the loop, or a framework's own doing.
    entry: Frame | None = None
    # As the budget counts it.
    phase: Phase = Phase.OTHER

    @cached_property
    def share(self) -> float:
        return self.samples.share(bool)

    @cached_property
    def typical(self) -> Calls:
        """Its commonest stack, at the busiest line of its busiest function."""
        places = [(self._place(calls), calls, count) for calls, count in self.samples.stacks]
        function = totals((place.name, count) for place, _, count in places)[0][0]
        line = totals((place, count) for place, _, count in places if place.name == function)[0][0]
        return max((each for each in places if each[0] == line), key=lambda each: each[2])[1]

    @cached_property
    def where(self) -> Place:
        return self._place(self.typical)

    def _place(self, calls: Calls) -> Place:
        """The model's lines are not the ones to change, though an evaluation spends its time there."""
        runs_the_model = self.chore.encloses and not self.chore.calls_back
        return place_of(calls[: self._begins(calls) + 1] if runs_the_model else calls)

    def _begins(self, calls: Calls, first: int = 0) -> int:
        """The place of the outermost call that shows the chore."""
        places = range(len(calls))
        return bisect_left(places, True, first, key=lambda place: chore_of(calls[: place + 1]) is self.chore)

    @property
    def named_entry(self) -> Frame | None:
        """Not a comprehension or a lambda."""
        return None if self.entry and self.entry.name.startswith("<") else self.entry

    @property
    def caller(self) -> Frame | None:
        """The line of the job's own that calls the entry."""
        above = self.typical[: self.typical.index(self.entry)] if self.entry else ()
        return above[-1] if above and not above[-1].package else None

    @property
    def callee(self) -> Frame | None:
        """The library's function that it is known by."""
        calls = self.typical
        first = self._begins(calls, 0 if self.chore.encloses else frames.last_own(calls) + 1)
        is_entry = self.chore is OTHER or (self.entry and self.entry.package and not self.chore.encloses)
        found = self.entry if is_entry else next(iter(calls[first:]), None)
        return found if found and found.package else None

    @property
    def ordinary(self) -> float:
        return ORDINARY_IN_THE_LOOP if self.chore is OTHER and not self.entry else self.chore.ordinary


class Loop:
    """A job's training loop, as the stacks of one stretch show it."""

    def __init__(self, stretch: Stretch) -> None:
        self._samples = StackCounts.of(stretch).whole()
        self._phase_of, self._has_gpu = phases_in(stretch), uses_a_gpu(stretch)
        self._waits_for_the_gpu = gpu_waits_in(stretch)
        self._parts = wall_shares(stretch)
        self._model = self._samples.only(
            lambda calls: (
                _runs_the_model(calls) and (not (chore := chore_of(calls)) or Call.SLEEP in chore.calls)
            )
        )
        self._framework = self._model.share(lambda calls: calls[-1].package in FRAMEWORKS)
        in_all, in_model = self._samples.by_function(), self._model.by_function()
        self._frames = {
            frame
            for frame, share in in_model.items()
            if share >= min(MODEL_IN_IT * in_all[frame], OF_THE_MODEL * self._model.share(bool))
        } | {frame for frame in in_all if fits(_HOSTS, frame)}

    def costs(self) -> list[Cost]:
        """The largest first. No stack is in two of them."""
        parts: dict[Hashable, list[tuple[Chore, Calls, float]]] = {}
        for calls, count in self._samples.stacks:
            if calls and (chore := self._chore(calls)) and (key := self._part(chore, calls)):
                parts.setdefault(key, []).append((chore, calls, count))
        found = [cost for part in parts.values() if not self._is_its_work(cost := self._cost(part))]
        return sorted(found, key=lambda cost: -cost.share)

    def _chore(self, calls: Calls) -> Chore | None:
        """None for the model, for a library's import, and for the waits that other rules explain."""
        if import_in(calls):
            return None
        chore, phase = chore_of(calls), self._phase_of(calls)
        if chore and chore.encloses:
            return chore
        if phase in (Phase.DATA, Phase.COMMUNICATION) or self._waits_for_the_gpu(calls):
            return None
        if self._has_gpu and frames.waits_for_the_device(calls):
            return chore or TRANSFERS
        if chore and chore.beside < Beside.A_MODEL:
            return chore
        if self._framework < SOME_WORK:
            # Only names tell the model of such a job, so all that they call is the model too.
            return None if phase is Phase.MODEL else chore
        if chore:
            return None if any(not frame.package and fits(_FORWARD, frame) for frame in calls) else chore
        waits = frames.on_a_queue(calls) or frames.in_an_event_loop(calls) or frames.is_asleep(calls)
        is_in_the_step = not calls[-1].package and fits(_HOSTS, calls[-1])
        return None if waits or (_runs_the_model(calls) and not is_in_the_step) else OTHER

    def _part(self, chore: Chore, calls: Calls) -> Hashable:
        """What the stacks that one change would take away have in common. None where no change would."""
        if chore.encloses:
            return chore
        if option := chore.option_for(calls):
            return option
        entry, own = self._entry(calls), frames.last_own(calls)
        if entry is None and not self._frames.isdisjoint(calls[own + 1 : own + 2]):
            # A framework's loop does it of its own accord.
            return None
        if chore is not OTHER:
            return entry if entry and "{n}" in chore.fix else chore
        caller = calls[calls.index(entry) - 1] if entry else calls[own]
        return None if frames.purpose_of(caller, calls) in (Call.COMPUTE, Call.NEXT) else entry or caller

    def _entry(self, calls: Calls) -> Frame | None:
        if self._framework < SOME_WORK:
            return None
        own = frames.last_own(calls)
        outside = [(place, frame) for place, frame in enumerate(calls) if frame not in self._frames]
        libraries = [
            frame
            for place, frame in outside
            if place > own and frame.package not in FRAMEWORKS
            if place == own + 1 or (calls[own + 1] in self._frames and frame.package not in WORKHORSES)
        ]
        # A library that only passes the call on comes after one that has a chore.
        libraries.sort(key=lambda frame: chore_of((frame,)) is None)
        return next(chain((frame for _, frame in outside if not frame.package), libraries), None)

    def _cost(self, part: list[tuple[Chore, Calls, float]]) -> Cost:
        samples = StackCounts([(calls, count) for _, calls, count in part], self._samples.total)
        cost = Cost(totals((chore, count) for chore, _, count in part)[0][0], samples)
        calls, entry = cost.typical, self._entry(cost.typical)
        if self._framework < SOME_WORK and (own := frames.last_own(calls)) and not fits(_HOSTS, calls[own]):
            # A function of the job's that does nothing else is the one to call less often.
            is_all_it_does = NEARLY_ALL * self._samples.share(lambda each: calls[own] in each) <= cost.share
            entry = calls[own] if is_all_it_does and cost.share < NEARLY_ALL else None
        if entry and not entry.package and fits(_A_CALLBACK, entry) and entry != calls[-1]:
            # A callback may have other duties, so where one call takes its time, that is the one to name.
            inner = calls[calls.index(entry) + 1]
            is_named = inner.package not in WORKHORSES and not inner.name.startswith("<")
            if is_named and samples.share(lambda each: inner in each) >= NEARLY_ALL * cost.share:
                entry = inner
        return replace(cost, entry=entry, phase=self._phase_of(calls))

    def _is_its_work(self, cost: Cost) -> bool:
        has_framework = self._framework >= SOME_WORK
        named = self._model.share(lambda calls: not (has_framework and calls[-1].call == Call.SLEEP))
        return not {
            Beside.NOTHING: True,
            Beside.OTHER_WORK: has_framework or 1 - cost.share >= REAL_WORK,
            Beside.A_MODEL: has_framework or named >= REAL_WORK,
            Beside.A_REAL_MODEL: self._less_queueing(named) >= REAL_WORK,
            Beside.A_FRAMEWORK: has_framework and cost.share > self._room_in_the_model,
        }[cost.chore.beside]

    def _less_queueing(self, share: float) -> float:
        """A token piece of work looks like a real one while it queues for a CPU."""
        queued = sum(self._parts.get(part, 0.0) for part in (Part.CPU_WAIT, Part.THROTTLED, Part.STOLEN))
        awake = queued + self._parts.get(Part.RUNNING, 0.0)
        return share - queued * share / max(awake, share) if queued else share

    @cached_property
    def _room_in_the_model(self) -> float:
        """A forward pass that is written out by hand has no frame that shows it for what it is.

        Where none is seen, a function may be that, if it takes about as long as the backward pass or less.
        """
        backward = self._model.share(frames.in_backward)
        forward = self._model.share(lambda calls: any(fits(_FORWARD, frame) for frame in calls))
        return 1.5 * backward if forward < backward / 8 else 0.0


def _runs_the_model(calls: Calls) -> bool:
    """The innermost frame that says so decides: Lightning's `training_step` runs inside the optimizer."""
    for place in reversed(range(len(calls))):
        frame = calls[place]
        if fits(_HOSTS, frame):
            return all(inner.package in FRAMEWORKS for inner in calls[place + 1 :])
        if fits(_FORWARD, frame) or (not frame.package and fits(_OWN_MATHS, frame)):
            return True
        if frames.phase_of_frame(frame) is Phase.MODEL and not fits(_TOOLS, frame):
            return True
    return False
