"""How much of a stretch's time each sampled stack stands for.

Stacks come in bursts: without a break at first, then rarely, and at once when the steps pause. So the steps'
timeline says how long the pauses took, and the stacks only what they were.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from cloudpulse.diagnose.pauses import Pause, seconds_paused
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model.budget import Phase
from cloudpulse.model.frames import Calls, phase_of
from cloudpulse.model.records import Profile, Stack

# Fewer samples than this cannot tell a half from nothing.
FEWEST_SAMPLES = 5
# A profile that lies less inside than this mixes two states, and counts only where the others are too few.
WHOLLY_INSIDE = 0.85
ENOUGH_WITHOUT_MIXED = 20
# Profiles that follow within this many seconds are one look at the job.
ONE_LOOK_SECONDS = 5
# Looks count by their samples alone until they differ by this many times the variance that chance gives.
BEYOND_CHANCE = 4
# Pauses whose lengths are within this factor are taken to be of one kind.
SAME_LENGTH = 2.5
# A shorter pause that no stack saw may be the ordinary unevenness of steps.
SURE_PAUSE_SECONDS = 2
# A burst that leaves less than this share to the steps cannot have missed its pause.
MOSTLY_A_PAUSE = 0.4
HARDLY_PAUSED = 0.95
# It takes this many samples of steps alone to tell a pause's stacks from theirs.
ENOUGH_OF_THE_STEPS = 150

Key = TypeVar("Key")
Threads = Callable[[Profile], Sequence[Stack]]
Weighted = list[tuple[Calls, float]]
Shares = dict[Phase | None, float]


class _Burst(NamedTuple):
    start: float
    end: float
    stacks: Weighted

    @property
    def samples(self) -> float:
        return _total(self.stacks)


class _Split(NamedTuple):
    calm: list[_Burst]
    # The stacks of each kind of pause.
    kinds: dict[int, Weighted]
    # The kinds that were sampled and looked like any step, as when all of it runs slower.
    unchanged: set[int]


def weigh(stretch: Stretch, threads: Threads) -> tuple[Weighted, int]:
    """Each stack's share of the time, and the samples in all. Pauses that no stack saw are left unclaimed."""
    bursts = _bursts(stretch, threads)
    samples = round(sum(burst.samples for burst in bursts))
    wall = stretch.seconds
    if not samples or wall <= 0:
        return [], 0
    pauses = _apart_from_the_steps(bursts, stretch.pauses)
    calm, kinds, unchanged = _split(bursts, pauses)
    lengths: dict[int, float] = defaultdict(float)
    for pause in pauses:
        lengths[_kind(pause)] += pause.seconds
    found: Weighted = []
    left = 1.0
    for kind, seconds in lengths.items():
        alike = [
            kinds.get(each, []) for each in ((kind,) if kind in unchanged else (kind, kind - 1, kind + 1))
        ]
        seen = next((stacks for stacks in alike if _total(stacks) >= FEWEST_SAMPLES), [])
        if seen or (kind not in unchanged and SAME_LENGTH**kind >= SURE_PAUSE_SECONDS):
            found += _scaled(seen, seconds / wall)
            left -= seconds / wall
    return [*found, *_scaled(_by_time(calm, stretch), max(left, 0.0))], samples


def _bursts(stretch: Stretch, threads: Threads) -> list[_Burst]:
    inside: list[_Burst] = []
    mixed: list[_Burst] = []
    for profile, seconds in stretch.overlapping(Profile):
        if threads(profile) and seconds >= profile.seconds / 2:
            stacks: Weighted = [
                (calls_of(profile, stack), stack.count) for stack in threads(profile) if stack.count > 0
            ]
            burst = _Burst(profile.time - profile.seconds, profile.time, stacks)
            (inside if seconds >= WHOLLY_INSIDE * profile.seconds else mixed).append(burst)
    is_enough = sum(burst.samples for burst in inside) >= ENOUGH_WITHOUT_MIXED
    return sorted(
        (burst for burst in (inside if is_enough else inside + mixed) if burst.stacks),
        key=lambda burst: burst.end,
    )


def calls_of(profile: Profile, stack: Stack) -> Calls:
    return tuple([profile.frames[index] for index in stack.frames if 0 <= index < len(profile.frames)])


def _apart_from_the_steps(bursts: list[_Burst], pauses: Sequence[Pause]) -> Sequence[Pause]:
    """Pauses so common that hardly a burst misses them are sampled fairly, and count as part of the steps."""
    enough = min(ENOUGH_OF_THE_STEPS, sum(burst.samples for burst in bursts) / 4)
    while pauses and sum(burst.samples for burst in _without_a_pause(bursts, pauses)) < enough:
        shortest = min(map(_kind, pauses))
        pauses = [pause for pause in pauses if _kind(pause) > shortest]
    return pauses


def _without_a_pause(bursts: list[_Burst], pauses: Sequence[Pause]) -> list[_Burst]:
    return [burst for burst in bursts if _stepping(burst, pauses) >= HARDLY_PAUSED]


def _stepping(burst: _Burst, pauses: Sequence[Pause]) -> float:
    paused = sum(seconds_paused(pauses, burst.start, burst.end).values())
    return max(1 - paused / max(burst.end - burst.start, 1e-3), 0.0)


def _split(bursts: list[_Burst], pauses: Sequence[Pause]) -> _Split:
    """Of a burst that holds a pause, the steps get what they usually take, and that kind of pause the rest."""
    if not pauses:
        return _Split(bursts, {}, set())
    usual = _phases(stack for burst in _without_a_pause(bursts, pauses) for stack in burst.stacks)
    calm, kinds, unchanged = _Split([], defaultdict(list), set())
    for burst in bursts:
        seconds = seconds_paused(pauses, burst.start, burst.end)
        share = _stepping(burst, pauses)
        seen = _phases(burst.stacks) if seconds else usual
        if share >= MOSTLY_A_PAUSE:
            # The pause lies somewhere between two readings, and the burst may have missed it.
            alike = sum(min(each, usual.get(phase, 0.0)) for phase, each in seen.items())
            if 1 - alike < 1 / math.sqrt(burst.samples):
                unchanged.update(map(_kind, seconds))
                calm.append(burst)
                continue
            share = max(share, alike)
        kept = {phase: min(share * usual.get(phase, 0.0) / each, 1.0) for phase, each in seen.items()}
        parts = [(calls, count, kept[phase_of(calls)]) for calls, count in burst.stacks]
        # What is left of a burst that is mostly a pause says little of the steps.
        if share >= MOSTLY_A_PAUSE:
            calm.append(
                burst._replace(stacks=[(calls, count * part) for calls, count, part in parts if part])
            )
        for pause, length in seconds.items():
            its = length / sum(seconds.values())
            kinds[_kind(pause)] += [
                (calls, its * count * (1 - part)) for calls, count, part in parts if part < 1
            ]
    return _Split([burst for burst in calm if burst.samples], kinds, unchanged)


def _kind(pause: Pause) -> int:
    return round(math.log(pause.seconds, SAME_LENGTH))


def _by_time(bursts: list[_Burst], stretch: Stretch) -> Weighted:
    """Each look stands for the time that is nearest to it, as far as the looks differ.

    In a steady job, a look of 40 samples that stood for minutes would only drown the opening's thousand in noise.
    """
    looks: list[_Burst] = []
    for burst in bursts:
        if looks and burst.start - looks[-1].end < min(ONE_LOOK_SECONDS, 2 * (burst.end - burst.start)):
            looks[-1].stacks.extend(burst.stacks)
            looks[-1] = looks[-1]._replace(end=burst.end)
        else:
            looks.append(burst._replace(stacks=list(burst.stacks)))
    if len(looks) < 2:
        return looks[0].stacks if looks else []
    middles = ((earlier.end + later.start) / 2 for earlier, later in pairwise(looks))
    edges = [_seconds_until(stretch, moment) for moment in (-math.inf, *middles, math.inf)]
    counts = [look.samples for look in looks]
    by_time = [(last - first) / edges[-1] for first, last in pairwise(edges)]
    by_count = [count / sum(counts) for count in counts]
    trust = _beyond_chance(looks, by_time, by_count)
    return [
        stack
        for look, timed, counted in zip(looks, by_time, by_count, strict=True)
        for stack in _scaled(look.stacks, trust * timed + (1 - trust) * counted)
    ]


def _beyond_chance(looks: list[_Burst], by_time: list[float], by_count: list[float]) -> float:
    """How much of the gap between the two weightings is real, from 0 to 1: James and Stein's shrinkage."""
    gaps: dict[object, float] = defaultdict(float)
    pooled: dict[object, float] = defaultdict(float)
    spread = 0.0
    for look, timed, counted in zip(looks, by_time, by_count, strict=True):
        samples = look.samples
        spread += (timed - counted) ** 2 / samples
        for calls, count in look.stacks:
            key = phase_of(calls), next((frame for frame in reversed(calls) if frame.package is None), None)
            gaps[key] += (timed - counted) * count / samples
            pooled[key] += counted * count / samples
    chance = spread * sum(share * (1 - share) for share in pooled.values())
    gap = sum(each**2 for each in gaps.values())
    return max(1 - (BEYOND_CHANCE * chance / gap) ** 2, 0.0) if gap > 1e-12 else 0.0


def _seconds_until(stretch: Stretch, moment: float) -> float:
    return sum(max(min(moment, end) - start, 0.0) for start, end in stretch.spans)


def _phases(stacks: Iterable[tuple[Calls, float]]) -> Shares:
    seen = totals((phase_of(calls), count) for calls, count in stacks)
    total = sum(count for _, count in seen)
    return {phase: count / total for phase, count in seen if count}


def totals(weighted: Iterable[tuple[Key, float]]) -> list[tuple[Key, float]]:
    """Of each key, the largest first."""
    seen: dict[Key, float] = defaultdict(float)
    for key, weight in weighted:
        seen[key] += weight
    return sorted(seen.items(), key=lambda item: -item[1])


def _total(stacks: Weighted) -> float:
    return sum(count for _, count in stacks)


def _scaled(stacks: Weighted, share: float) -> Weighted:
    total = _total(stacks)
    return [(calls, count * share / total) for calls, count in stacks if count * share]
