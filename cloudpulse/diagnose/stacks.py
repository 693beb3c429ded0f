"""What the sampled Python stacks say: which function gained the time, and where a thread waits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePath

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.samples import IMPORTING, StackCounts, import_or_function, responsible
from cloudpulse.diagnose.samples import Threads as Threads
from cloudpulse.diagnose.samples import main_thread as main_thread
from cloudpulse.diagnose.samples import other_threads as other_threads
from cloudpulse.diagnose.samples import where as where
from cloudpulse.diagnose.samples import workers as workers
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model.cause import Part
from cloudpulse.model.episode import Kind
from cloudpulse.model.frames import WORKHORSES, trains
from cloudpulse.model.frames import Calls as Calls
from cloudpulse.model.records import STANDARD_LIBRARY, Frame
from cloudpulse.model.report import FunctionTime
from cloudpulse.model.text import duration

# A function's share must rise by this much, and by this many standard errors, to count as having gained.
LEAST_GAIN = 0.15
STANDARD_ERRORS = 2.5
# Callers and callees of the same new work gain about alike.
SAME_GAIN = 0.75
MOST_OF_THE_TIME = 0.7
MOST_FUNCTIONS = 5
# Of a start-up. Its phases last long enough to be sure of, however few samples they have.
LEAST_PHASE = 0.02
MOST_PHASES = 4


def lost_in(change: Change, matches: Callable[[Calls], bool], threads: Threads = main_thread) -> float | None:
    """The share of the lost time spent in such stacks, or None if none were sampled."""
    before, during = StackCounts.of(change.before, threads), StackCounts.of(change.during, threads)
    if not during:
        return None
    earlier, share = before.share(matches) if before else None, during.share(matches)
    if earlier is not None and share < min(earlier + LEAST_GAIN, MOST_OF_THE_TIME):
        # It only stretched with everything else.
        return 0.0
    return change.share_of_loss(earlier, share)


def lost_without_stacks(change: Change, *parts: Part) -> float:
    """The share of the lost time in these parts, unless stacks show where it went. With no split, it may be all."""
    if change.samples:
        return 0.0
    return change.lost_to(*parts) if change.shares_during else 1.0


@dataclass(frozen=True)
class Gain:
    """A function's shares of the main thread's time."""

    frame: Frame
    before: float | None
    during: float

    @property
    def rise(self) -> float:
        return self.during - (self.before or 0.0)

    @property
    def is_new(self) -> bool:
        return self.before is not None and self.before < LEAST_GAIN / 2

    def __str__(self) -> str:
        before = "" if self.before is None else f"{self.before:.0%} to "
        return f"{name_of(self.frame)}: {before}{self.during:.0%} of a step"


def gains(change: Change) -> list[Gain]:
    """The functions whose share rose, the one to look at first. With no "before", those that hold the time."""
    before, during = StackCounts.of(change.before), change.samples
    if not during:
        return []
    if change.kind is Kind.SLOW_START:
        return _phases(change.during)
    shares, earlier = during.by_function(), before.by_function()
    every = {
        frame: Gain(frame, earlier.get(frame, 0.0) if before else None, shares[frame]) for frame in shares
    }
    # A new wrapper around the whole training, as a tracker puts there, has all of the time and took none.
    training = during.only(trains)
    around = {frame for frame, share in training.by_function().items() if share >= 0.9 * training.share(bool)}
    found = [
        gain
        for gain in every.values()
        if before and _is_beyond_noise(gain, before.total, during.total)
        if not (gain.is_new and gain.frame in around and before.share(trains))
    ]
    if not found:
        holders = [
            every[frame] for frame, n in during.tally(responsible) if n >= LEAST_GAIN / 2 * during.total
        ]
        return holders if change.has_no_steps or not before else []
    most = max(gain.rise for gain in found)
    alike = {gain.frame for gain in found if gain.rise >= SAME_GAIN * most}
    # Where a new callback runs the model once more, the model gains as much, and is not to blame.
    new = {gain.frame for gain in found if gain.is_new and gain.frame.package not in WORKHORSES} & alike
    gained = new or alike
    first, _ = during.tally(
        lambda calls: responsible(tuple(filter(gained.__contains__, calls))), gained.intersection
    )[0]
    return sorted(found, key=lambda gain: (gain.frame != first, gain.frame.package in WORKHORSES, -gain.rise))


def _phases(start_up: Stretch) -> list[Gain]:
    samples = StackCounts.of_start_up(start_up)
    found = [Gain(frame, None, count / samples.total) for frame, count in samples.tally(import_or_function)]
    return [gain for gain in found if gain.during >= LEAST_PHASE]


def start_up(change: Change) -> str:
    """Such as "about 40 s in `read` in `data.py`, 6 s importing torch". Empty without stacks."""
    seconds = change.step_seconds_during or 0.0
    phases = [
        f"{duration(gain.during * seconds)} {'' if is_import(gain.frame) else 'in '}{name_of(gain.frame)}"
        for gain in gains(change)[:MOST_PHASES]
    ]
    return f"about {', '.join(phases)}" if phases else ""


def is_import(frame: Frame) -> bool:
    return frame.name.startswith(IMPORTING)


def _is_beyond_noise(gain: Gain, samples_before: int, samples_during: int) -> bool:
    before = gain.before or 0.0
    pooled = (before * samples_before + gain.during * samples_during) / (samples_before + samples_during)
    error = math.sqrt(max(pooled * (1 - pooled), 0.0) * (1 / samples_before + 1 / samples_during))
    return gain.rise >= max(LEAST_GAIN, STANDARD_ERRORS * error)


def function_times(change: Change, found: Iterable[Gain]) -> tuple[FunctionTime, ...]:
    before, during = change.step_seconds_before, change.step_seconds_during
    if during is None:
        return ()
    return tuple(
        FunctionTime(
            gain.frame.name,
            gain.frame.file,
            None if gain.frame.package == STANDARD_LIBRARY else gain.frame.package,
            None if gain.before is None or before is None else gain.before * before,
            gain.during * during,
        )
        for gain in found
    )[:MOST_FUNCTIONS]


def name_of(frame: Frame) -> str:
    if is_import(frame):
        return frame.name
    is_packaged = frame.package not in (None, STANDARD_LIBRARY)
    return f"`{frame.name}` in `{frame.package if is_packaged else PurePath(frame.file).name}`"


def hot_function(change: Change, among: Callable[[Calls], bool] = bool) -> str | None:
    """The main thread's function that `place` names."""
    frame = change.samples.hotspot(among)
    return frame.name if frame else None


def place(
    change: Change,
    threads: Threads = main_thread,
    before: str = " in ",
    among: Callable[[Calls], bool] = bool,
) -> str:
    """Such as " in `load` in `data.py`", to end a sentence with. Empty without stacks."""
    frame = StackCounts.of(change.during, threads).hotspot(among)
    named = f"{before}{name_of(frame)}" if frame else ""
    # A start-up has several phases, and one function would hide the others.
    if change.kind is Kind.SLOW_START and (phases := start_up(change)):
        return f"{'' if threads is main_thread else named}. Start-up took {phases}"
    return named
