"""Where a stretch's wall time went: by the stacks, or else by the job's log, or else by the kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial

from cloudpulse.diagnose.chores import chore_of
from cloudpulse.diagnose.job_gpus import IDLE_PCT, busy_shares, job_gpus, reaching
from cloudpulse.diagnose.peers import Peers
from cloudpulse.diagnose.samples import StackCounts, import_or_function, line_in, responsible
from cloudpulse.diagnose.split import wall_shares
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model import frames, signals
from cloudpulse.model.budget import Budget, FunctionShare, Phase
from cloudpulse.model.cause import Part
from cloudpulse.model.frames import Calls
from cloudpulse.model.records import STANDARD_LIBRARY, Call, Frame

MOST_FUNCTIONS = 8
LEAST_FUNCTION = 0.02
# An answer is clear when each phase is this near, at this many standard errors.
CLEAR_WITHIN = 0.06
STANDARD_ERRORS = 2.5
LEAST_CLEAR_SAMPLES = 200
# Samples of a few long steps depend on where in a step they began.
LEAST_CLEAR_STEPS = 10
IDLE_CORES = 0.005

PhaseOf = Callable[[Calls], Phase]


def budget_of(stretch: Stretch, step_seconds: float | None, peers: Peers) -> Budget | None:
    samples = StackCounts.of(stretch).whole()
    if not samples:
        return _without_stacks(stretch, step_seconds)
    phase_of, has_gpu = phases_in(stretch), uses_a_gpu(stretch)
    phases = {phase: count / samples.total for phase, count in samples.tally(phase_of)}
    if not has_gpu and (peers.world_size > 1 or samples.share(frames.in_data_parallel)):
        waits = min(_asleep_in_backward(stretch, samples, peers), phases.get(Phase.MODEL, 0.0))
        phases[Phase.MODEL] = phases.get(Phase.MODEL, 0.0) - waits
        phases[Phase.COMMUNICATION] = phases.get(Phase.COMMUNICATION, 0.0) + waits
    # The job's own timer knows a loader that no frame gives away.
    unnamed = min(_printed_wait(stretch) - phases.get(Phase.DATA, 0.0), phases.get(Phase.OTHER, 0.0))
    if unnamed >= CLEAR_WITHIN:
        phases[Phase.DATA] = phases.get(Phase.DATA, 0.0) + unnamed
    waits_for_the_gpu = gpu_waits_in(stretch)
    to_blame = samples.only(lambda calls: not waits_for_the_gpu(calls))
    return Budget(
        _completed(phases),
        step_seconds,
        None,
        samples.total,
        _costliest(to_blame, import_or_function, phase_of),
    )


def phases_in(stretch: Stretch) -> PhaseOf:
    """What gives a stack of this stretch its phase."""
    samples = StackCounts.of(stretch)
    loops = {
        frame for calls, _ in samples.stacks if frames.trains(calls) for frame in calls if not frame.package
    }
    return partial(_phase, loops, uses_a_gpu(stretch), gpu_waits_in(stretch))


@lru_cache(maxsize=2)  # The phases, the functions and the costs of one stretch all ask.
def gpu_waits_in(stretch: Stretch) -> Callable[[Calls], bool]:
    """A line that reads a tensor waits for the work queued before it, but for no longer than the GPU works."""
    if not uses_a_gpu(stretch):
        return lambda calls: False
    samples, busy = StackCounts.of(stretch), _busiest_gpu(stretch)
    own_work = {
        function
        for function, count in samples.tally(responsible, frames.waits_for_the_device)
        if count / samples.total > busy + CLEAR_WITHIN
    }
    return lambda calls: frames.waits_for_the_device(calls) and responsible(calls) not in own_work


def _busiest_gpu(stretch: Stretch) -> float:
    """One whose use was not measured may be busy all the time."""
    return max(busy_shares(stretch, job_gpus(stretch)).values(), default=1.0)


def _phase(
    loops: set[Frame], has_gpu: bool, waits_for_the_gpu: Callable[[Calls], bool], calls: Calls
) -> Phase:
    phase = frames.phase_of(calls)
    if phase in frames.ENCLOSING:
        return phase
    if waits_for_the_gpu(calls):
        return Phase.MODEL
    # What the training loop itself iterates over, or takes its batch from, gives it data by any name.
    inner = next((frame for frame in reversed(calls) if frame in loops), None)
    takes_a_batch = inner is not None and frames.purpose_of(inner, calls) == Call.NEXT
    if phase in (None, Phase.MODEL) and takes_a_batch and not frames.trains(calls):
        return Phase.DATA
    # Any line of a framework's loop can be the one that waits for the GPU, unless it is a known chore's.
    if phase is None and has_gpu and calls and calls[-1].package in frames.FRAMEWORKS and not chore_of(calls):
        return Phase.MODEL
    return phase or Phase.OTHER


def uses_a_gpu(stretch: Stretch) -> bool:
    gpus = job_gpus(stretch)
    return bool(
        reaching(gpus, signals.GPU_HAS_JOB, 0.3, stretch)
        or reaching(gpus, signals.GPU_UTIL, IDLE_PCT, stretch)
    )


def _asleep_in_backward(stretch: Stretch, samples: StackCounts, peers: Peers) -> float:
    """DDP waits for the other ranks inside `backward`, in C++. On a CPU nothing else there sleeps."""
    shares = wall_shares(stretch, None, peers)
    asleep = shares.get(Part.ASLEEP, 0.0) + shares.get(Part.UNEXPLAINED, 0.0)
    return min(max(asleep - samples.share(frames.is_asleep), 0.0), samples.share(frames.may_meet_other_ranks))


def _without_stacks(stretch: Stretch, step_seconds: float | None) -> Budget | None:
    seen = stretch.signals
    if signals.DATA_WAIT in seen:
        data = _printed_wait(stretch)
    elif step_seconds is None and _only_waits(stretch):
        return None
    elif signals.MAIN_IN_POLL in seen and signals.WORKERS in seen and seen[signals.WORKERS].mean >= 0.5:
        data = seen[signals.MAIN_IN_POLL].mean / 100 + wait_for_pinned_batches(stretch)
    else:
        return None
    return Budget(_completed({Phase.DATA: min(max(data, 0.0), 1.0)}), step_seconds)


def wait_for_pinned_batches(stretch: Stretch) -> float:
    """With pin_memory a thread reads the workers' pipes, and the main one waits for it on a lock.

    It also waits on one while the backward pass runs in its own thread, and may while the GPU works.
    """
    locked, threads = (stretch.signals.get(name) for name in (signals.MAIN_IN_LOCK, signals.SIBLING_CPU))
    if not (locked and threads and uses_a_gpu(stretch)):
        return 0.0
    return max(min(locked.mean / 100 - threads.mean, 1 - _busiest_gpu(stretch)), 0.0)


def _only_waits(stretch: Stretch) -> bool:
    """As a shell or a launcher does for its children. A starved training loop still runs between batches."""
    used = stretch.signals.get(signals.MAIN_CPU)
    return used is not None and used.mean < IDLE_CORES


def _printed_wait(stretch: Stretch) -> float:
    """As a share of the wall time. The log gives it as one of the steps' time."""
    printed, wall = stretch.signals.get(signals.DATA_WAIT), stretch.seconds
    paused = sum(pause.seconds for pause in stretch.pauses)
    away = paused if stretch.break_seconds is None else stretch.break_seconds
    stepping = 1 - away / wall if wall > 0 else 1.0
    return printed.mean / 100 * stepping if printed else 0.0


def _completed(phases: Mapping[Phase, float]) -> dict[Phase, float]:
    """In the phases' own order, with all that is not known as other."""
    known = {phase: phases.get(phase, 0.0) for phase in Phase if phase is not Phase.OTHER}
    scale = max(sum(known.values()), 1.0)
    shares: dict[Phase, float] = {phase: share / scale for phase, share in known.items()}
    shares[Phase.OTHER] = 1 - sum(shares.values())
    return {phase: share for phase, share in shares.items() if share > 1e-6}


def _costliest(
    samples: StackCounts, function_of: Callable[[Calls], Frame], phase_of: PhaseOf
) -> tuple[FunctionShare, ...]:
    """A function that works in several phases, as a script's one loop does, has an entry for each."""

    def key(calls: Calls) -> tuple[Frame, Phase, int | None]:
        frame = function_of(calls)
        return frame, phase_of(calls), line_in(frame, calls)

    found: dict[tuple[Frame, Phase], FunctionShare] = {}
    for (frame, phase, line), count in samples.tally(key):
        package = None if frame.package == STANDARD_LIBRARY else frame.package
        busiest = found.get((frame, phase), FunctionShare(frame.name, frame.file, line, package, phase, 0.0))
        found[frame, phase] = replace(busiest, share=busiest.share + count / samples.total)
    return _first_few(found.values())


def _first_few(functions: Iterable[FunctionShare]) -> tuple[FunctionShare, ...]:
    costly = (function for function in functions if function.share >= LEAST_FUNCTION)
    return tuple(sorted(costly, key=lambda function: -function.share))[:MOST_FUNCTIONS]


def start_up_functions(start_up: Stretch) -> tuple[FunctionShare, ...]:
    """The phases are those of steps, so these have none."""
    samples = StackCounts.of_start_up(start_up)
    return _costliest(samples, import_or_function, lambda calls: Phase.OTHER) if samples else ()


def is_clear(budget: Budget | None, seconds: float) -> bool:
    """Whether a look of that many seconds has seen enough to stop."""
    if budget is None or budget.samples < LEAST_CLEAR_SAMPLES:
        return False
    # These come now and then, so their share needs all the time that there is.
    if any(budget.share(phase) >= LEAST_FUNCTION for phase in frames.ENCLOSING):
        return False
    variance = max(share * (1 - share) for share in budget.phases.values()) / budget.samples
    has_steps = seconds >= LEAST_CLEAR_STEPS * (budget.step_seconds or 0.0)
    return has_steps and STANDARD_ERRORS * math.sqrt(max(variance, 0.0)) <= CLEAR_WITHIN
