"""Debugging modes that slow every line alike, so that no stack shows what they cost. A new one is a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cloudpulse.diagnose.budget import uses_a_gpu
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.chores import fits
from cloudpulse.diagnose.samples import StackCounts
from cloudpulse.diagnose.suspect import MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.budget import Place
from cloudpulse.model.cause import Fix
from cloudpulse.model.frames import Calls
from cloudpulse.model.records import Profile, Switch

# A GPU that works this much of the time is not held back by the host, in whatever mode.
BUSY_GPU = 0.85
MOST_OF_THE_TIME = 0.5
# torch.profiler keeps every operation. With fewer than this takes, it slows nothing.
PROFILERS_MB_PER_S = 2.0


def _traces_memory(change: Change, may_be_on: bool) -> bool:
    seen = [profile.traces_memory for profile, _ in change.during.overlapping(Profile) if profile.main]
    return bool(seen) and seen[-1] and sum(seen) >= MOST_OF_THE_TIME * len(seen)


def _fills_memory(change: Change, may_be_on: bool) -> bool:
    """At an even pace, which puts the median halfway. A job that warms up, or loads one file, levels off."""
    memory = change.during.signals.get(signals.JOB_RSS)
    if not may_be_on or memory is None:
        return False
    growth, seconds = memory.last - memory.first, change.during.seconds
    return (
        growth >= PROFILERS_MB_PER_S * seconds > 0 and 1 / 3 < (memory.median - memory.first) / growth < 2 / 3
    )


@dataclass(frozen=True)
class Mode:
    name: str
    fix: str
    # It shows by any of: a variable that is not 0, a frame that the job runs under, a line of the job's source.
    variable: str = ""
    under: str = ""
    switch: Switch | None = None
    # Or by a sign of its own, which is told whether the source has a line that `may_switch` it on.
    sign: Callable[[Change, bool], bool] = lambda change, may_be_on: False
    may_switch: Switch | None = None
    # What that sign is, if other things give it too.
    doubt: str = ""
    needs_a_gpu: bool = False

    def shows_in(self, calls: Calls) -> bool:
        return any(
            (self.switch and frame.switch == self.switch) or (self.under and fits(self.under, frame))
            for frame in calls
        )


MODES = (
    Mode(
        "CUDA_LAUNCH_BLOCKING",
        "Unset CUDA_LAUNCH_BLOCKING: it makes the job wait for each kernel before it queues the next.",
        variable="CUDA_LAUNCH_BLOCKING",
        needs_a_gpu=True,
    ),
    Mode(
        "tracemalloc",
        "Take out tracemalloc.start(), and unset PYTHONTRACEMALLOC.",
        variable="PYTHONTRACEMALLOC",
        switch=Switch.TRACEMALLOC,
        sign=_traces_memory,
        may_switch=Switch.MAYBE_TRACEMALLOC,
    ),
    Mode(
        "torch.profiler",
        "Turn it off, or give it a few steps only: schedule(wait=1, warmup=1, active=3, repeat=1).",
        switch=Switch.PROFILER,
        sign=_fills_memory,
        may_switch=Switch.MAYBE_PROFILER,
        doubt="its code can start it, and its memory grows steadily",
    ),
    # One that is started by `Profile().enable()` has no frame, and is not seen.
    Mode("cProfile", "Run the job without it. py-spy profiles from outside.", under=r"^c?[pP]rofile\.py:run"),
    Mode(
        "a debugger or tracer",
        "Run the job with plain python, and no sys.settrace.",
        under=r"^(bdb|trace)\.py:run|(^|/)pydevd\.py:run$|^coverage/execfile|^(kernprof|viztracer/main)\.py",
        switch=Switch.TRACER,
    ),
)


def switched_at(samples: StackCounts, *switches: Switch | None) -> Place | None:
    """The line is put down to the sampled function that is nearest to it."""
    found = [each for calls, _ in samples.stacks for each in calls if each.switch and each.switch in switches]
    frame = min(found, key=lambda each: abs((each.line or 0) - (each.switch_line or 0)), default=None)
    return Place(frame.name, frame.file, frame.switch_line) if frame else None


def modes_left_on(change: Change) -> Iterator[Suspect]:
    if min(change.gpu_use.values(), default=0.0) >= BUSY_GPU:
        return
    samples = change.samples
    for mode in MODES:
        is_on = change.job.count(mode.variable) or (
            samples and samples.share(mode.shows_in) >= MOST_OF_THE_TIME
        )
        place = switched_at(samples, mode.switch, mode.may_switch)
        if (is_on or mode.sign(change, place is not None)) and (
            uses_a_gpu(change.during) or not mode.needs_a_gpu
        ):
            how = (
                f"runs with {mode.name} on"
                if is_on or not mode.doubt
                else f"seems to run with {mode.name} on: {mode.doubt}"
            )
            yield Suspect(
                MEDIUM_SHARE,
                f"The job {how}. What that costs shows only in a run without it",
                Fix(mode.fix),
                change.evidence(signals.MAIN_CPU),
                indirect=True,
                where=place,
                subject=mode.name,
                has_gain=False,
            )
