"""The job's own code takes the time: with chores throughout, or by doing more or resting longer than before."""

from __future__ import annotations

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import SLEEP, Change, NotMeasured
from cloudpulse.diagnose.code.advice import MORE_WORK, advice_on, phase_gained
from cloudpulse.diagnose.code.standing import standing_costs
from cloudpulse.diagnose.code.start_up import SLOW_IMPORTS, start_up_advice
from cloudpulse.diagnose.code.waiting import asleep_on, pool_does_the_work
from cloudpulse.diagnose.cpu.demand import has_thread_pool, is_queueing
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.stacks import lost_without_stacks
from cloudpulse.diagnose.suspect import MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import CauseId, Fix, Part
from cloudpulse.model.episode import Kind
from cloudpulse.model.frames import FRAMEWORKS, awaits_a_program
from cloudpulse.model.text import duration

# Shared caches and hyperthreads can halve a machine's speed unseen, but hardly take more.
BEYOND_A_SLOW_MACHINE = 0.4
COMPUTING = (signals.JOB_CPU, signals.JOB_WAIT)


def _maybe_in_its_code(change: Change) -> float:
    """The code also decides how much work the GPU gets, and no stack shows that."""
    return change.lost_to(Part.GPU_WAIT) + lost_without_stacks(change, *SLEEP)


@rule(CauseId.JOB_CODE, signals.MAIN_CPU, signals.JOB_CPU, unseen=_maybe_in_its_code, often_effect=True)
def job_code(change: Change) -> Suspect | list[Suspect] | None:
    """The job computes, or sleeps of its own accord, for longer each step than it did, or than it needs to."""
    if change.kind is None:
        return standing_costs(change)
    if not change.shares_during:
        raise NotMeasured
    computing = change.lost_to(Part.RUNNING)
    resting = 0.0
    if pool_does_the_work(change):
        computing = change.lost_to(Part.RUNNING, Part.ASLEEP)
    elif _rests_by_choice(change):
        resting = change.lost_to(Part.ASLEEP)
    if computing + resting < MEDIUM_SHARE:
        return None

    found = stacks.gains(change)
    is_measured = change.get(signals.MAIN_CPU) is not None
    is_plain = is_measured and (change.speed_left or 0.0) <= BEYOND_A_SLOW_MACHINE and computing > resting
    is_shown = bool(found) and (found[0].before is not None or change.has_no_steps or resting > computing)
    may_spin = has_thread_pool(change) and is_queueing(change) and not is_shown
    return Suspect(
        min(computing + resting, 1.0),
        _summary(change, found, computing > resting),
        _fix(change, found, computing > resting),
        change.evidence(signals.MAIN_CPU, *(COMPUTING if computing > resting else (signals.MAIN_WAKEUPS,))),
        indirect=may_spin or not (is_shown or (is_plain and change.before is not None)),
        where=stacks.where(change.during, lambda calls: found[0].frame in calls) if found else None,
        subject=_subject(change, found[0], computing > resting) if found else None,
    )


def _subject(change: Change, gain: stacks.Gain, computes: bool) -> str:
    if computes and not change.has_no_steps and phase_gained(change, gain) is Phase.MODEL:
        return "more work in the model"
    return gain.frame.name if stacks.is_import(gain.frame) else f"`{gain.frame.name}`"


def _rests_by_choice(change: Change) -> bool:
    """It sleeps on a timer, or until a program that it started ends."""
    if (stacks.lost_in(change, awaits_a_program) or 0.0) >= MEDIUM_SHARE:
        return True
    kinds = [
        asleep_on(change, name)
        for name in (signals.MAIN_IN_LOCK, signals.MAIN_IN_POLL, signals.MAIN_IN_WRITE)
    ]
    return all(share is not None and share < 0.4 for share in kinds)


def _summary(change: Change, found: list[stacks.Gain], computes: bool) -> str:
    where = f" in {stacks.name_of(found[0].frame)}" if found else ""
    if change.kind is Kind.SLOW_START:
        phases = stacks.start_up(change)
        return (
            f"The job {'computes' if computes else 'sleeps'} before its first step{phases and ': '}{phases}"
        )
    if change.has_no_steps:
        return f"The job is stuck{where}, {'computing' if computes else 'asleep'}"
    what = "does more work" if computes else "sleeps for longer"
    if found and computes and phase_gained(change, found[0]) is Phase.MODEL:
        return f"Each step does more work in the model ({found[0]})"
    if found:
        return f"The job's code {what}, in {found[0]}"
    running = change.time_split().get(Part.RUNNING)
    if running and running.before and computes:
        before, during = duration(running.before), duration(running.during)
        beyond = ", apart from waiting for the GPU," if Part.GPU_WAIT in change.shares_during else ""
        return f"The job's code {what}: a step's CPU time{beyond} went from {before} to {during}"
    return f"The job's code {what} each step"


def _fix(change: Change, found: list[stacks.Gain], computes: bool) -> Fix:
    if not found:
        if computes and not change.has_no_steps and change.samples:
            # The stacks were read, and every function grew alike.
            return Fix(MORE_WORK)
        pid = change.stepper_pid
        ending = ", or install py-spy and profile it:" if pid else "."
        return Fix(
            f"Look at what the code does differently from that step on{ending}",
            f"py-spy top --nonblocking --idle --pid {pid}" if pid else None,
        )
    frame = found[0].frame
    if stacks.is_import(frame):
        return Fix(SLOW_IMPORTS)
    if change.has_no_steps and not computes:
        return Fix(f"See what `{frame.name}` ({frame.file}) waits for.")
    if change.kind is Kind.SLOW_START and frame.package not in FRAMEWORKS:
        return Fix(start_up_advice(frame, change.samples.only(lambda calls: frame in calls)))
    if change.has_no_steps:
        return Fix(f"Look at `{frame.name}` in {frame.file}.")
    return Fix(advice_on(change, found[0], computes))
