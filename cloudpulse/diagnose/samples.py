"""The stacks that were sampled in a stretch, and the function and line that each is put down to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import attrgetter

from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.weights import FEWEST_SAMPLES, Key, totals, weigh
from cloudpulse.diagnose.weights import Threads as Threads
from cloudpulse.model.budget import Place
from cloudpulse.model.frames import WORKHORSES, Calls, is_importing
from cloudpulse.model.records import STANDARD_LIBRARY, Frame, Profile

# Stacks that begin within this many seconds of a job's start also speak for those.
FIRST_LOOK_SECONDS = 5
# A thread has one outermost call. Where none is this common, several processes have taken the steps.
MOSTLY_ONE_ROOT = 0.8
IMPORTING = "importing "

main_thread: Threads = attrgetter("main")
other_threads: Threads = attrgetter("threads")
workers: Threads = attrgetter("workers")


@dataclass(frozen=True)
class StackCounts:
    """How often each stack was seen, the outermost call first."""

    # With their lines. Each count is the stack's share of the time, times `total`.
    stacks: Sequence[tuple[Calls, float]]
    # The samples that it rests on. The counts fall short of it by the time that no stack saw.
    total: int

    @staticmethod
    def of(stretch: Stretch | None, threads: Threads = main_thread) -> StackCounts:
        return StackCounts._of(stretch, threads)  # A cache would tell a default from the same value given.

    @staticmethod
    @lru_cache(maxsize=8)  # Rule after rule asks for those of the same two stretches.
    def _of(stretch: Stretch | None, threads: Threads) -> StackCounts:
        shares, total = weigh(stretch, threads) if stretch else ([], 0)
        merged: dict[object, tuple[Calls, float]] = {}
        for calls, share in shares:
            key = calls, tuple([frame.line for frame in calls])
            merged[key] = calls, merged.get(key, (calls, 0.0))[1] + share * total
        return StackCounts(list(merged.values()), total)

    @staticmethod
    def of_start_up(stretch: Stretch) -> StackCounts:
        """Stacks say nothing of what a job did before it was watched."""
        start, end = stretch.spans[0][0], stretch.spans[-1][1]
        first = min((each.time - each.seconds for each, _ in stretch.overlapping(Profile)), default=start)
        if first - start < FIRST_LOOK_SECONDS:
            return StackCounts.of(stretch)
        seen, part = StackCounts.of(replace(stretch, spans=((first, end),))), (end - first) / (end - start)
        return StackCounts([(calls, count * part) for calls, count in seen.stacks], seen.total)

    def only(self, matches: Callable[[Calls], object]) -> StackCounts:
        return StackCounts([stack for stack in self.stacks if matches(stack[0])], self.total)

    def whole(self) -> StackCounts:
        """Less the stacks that lost their outer calls as they were read. The others stand in for those."""
        roots = self.tally(lambda calls: calls[0])
        if not roots or roots[0][1] < MOSTLY_ONE_ROOT * self.total:
            return self
        seen = sum(count for _, count in roots)
        kept = self.only(lambda calls: calls[:1] == (roots[0][0],))
        return StackCounts([(calls, count * seen / roots[0][1]) for calls, count in kept.stacks], self.total)

    @cached_property
    def counts(self) -> Counter[Calls]:
        """Of each chain of functions, whatever their lines."""
        return Counter(dict(self.tally(tuple)))

    def __bool__(self) -> bool:
        return self.total >= FEWEST_SAMPLES

    def share(self, matches: Callable[[Calls], bool]) -> float:
        return sum(count for calls, count in self.stacks if matches(calls)) / max(self.total, 1)

    def by_function(self) -> dict[Frame, float]:
        """Each function's share, with what it calls."""
        seen: Counter[Frame] = Counter()
        for calls, count in self.counts.items():
            seen.update(dict.fromkeys(calls, count))
        return {frame: count / max(self.total, 1) for frame, count in seen.items()}

    def tally(
        self, key: Callable[[Calls], Key], among: Callable[[Calls], object] = bool
    ) -> list[tuple[Key, float]]:
        """The samples of such stacks under each key, the commonest first."""
        return totals((key(calls), count) for calls, count in self.stacks if calls and among(calls))

    def hotspot(self, among: Callable[[Calls], bool] = bool) -> Frame | None:
        """The function that most samples are in, or call a workhorse from."""
        seen = self.tally(responsible, among)
        return seen[0][0] if self and seen else None


def responsible(calls: Calls) -> Frame:
    """The innermost call that the job's owner can do something about."""
    own = [frame for frame in calls if frame.package not in WORKHORSES]
    named = [frame for frame in own if not frame.name.startswith("<")]
    return (named if own and own[-1].name != "<module>" and named else own or calls)[-1]


def place_of(calls: Calls) -> Place:
    """The nearest line that the user can change: the innermost of the job's own, or else the responsible call."""
    own = [frame for frame in calls if frame.package is None]
    frame = responsible(tuple(own) or calls)
    return Place(frame.name, frame.file, line_in(frame, calls))


def line_in(function: Frame, calls: Calls) -> int | None:
    """A comprehension's line counts for the function that has it."""
    if function not in calls:
        return None
    inner = calls[len(calls) - calls[::-1].index(function) - 1 :]
    return [
        frame.line
        for frame in inner
        if frame is inner[0] or (frame.file == function.file and frame.name[0] == "<")
    ][-1]


def where(
    stretch: Stretch | None, among: Callable[[Calls], object] = bool, threads: Threads = main_thread
) -> Place | None:
    """The busiest line of the function that most such stacks lead to."""
    samples = StackCounts.of(stretch, threads)
    lines = samples.tally(place_of, among)
    functions = samples.tally(lambda calls: replace(place_of(calls), line=None), among)
    return next((line for line, _ in lines if replace(line, line=None) == functions[0][0]), None)


def import_or_function(calls: Calls) -> Frame:
    return import_in(calls) or responsible(calls)


def import_in(calls: Calls) -> Frame | None:
    """A frame that stands for the whole import of a library. What the job's own modules run keeps its name."""
    if not is_importing(calls):
        return None
    # The first module is the script.
    for frame in [frame for frame in calls if frame.name == "<module>"][1:]:
        if frame.package and frame.package != STANDARD_LIBRARY:
            return Frame(IMPORTING + frame.package, frame.package, frame.package)
    if calls[-1].package == STANDARD_LIBRARY and responsible(calls).name == "<module>":
        return Frame(IMPORTING + "modules", "importlib", STANDARD_LIBRARY)
    return None
