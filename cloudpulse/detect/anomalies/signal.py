"""Unusual stretches of one signal: bursts, shifts of its level, and shapes that it has nowhere else.

Scores such as an IsolationForest's always have a top, even in plain noise. So each stretch must clear a bar
that the rest of the signal sets, and whatever recurs raises that bar.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cloudpulse.detect.anomalies.novelty import WINDOW, novel_stretches
from cloudpulse.model.limits import LARGEST_VALUE
from cloudpulse.model.units import DAY

if TYPE_CHECKING:
    from cloudpulse.model.run import Floats

# Fewer values do not show what is usual.
FEWEST_VALUES = 60
# Longer signals are searched as the means of blocks. The edges of a stretch are then found in the rows.
MOST_BLOCKS = 8192
# Nobody minds a smaller change than this share of the usual level, however steady the signal.
LEAST_CHANGE = 0.05

# A burst is measured from the median of this many blocks around it, at scales this factor apart.
SURROUNDINGS = 21
SCALE_FACTOR = 3
# The signal is cut into sections. What happens in this many of them is a habit, and sets the bar.
SECTIONS = 40
HABIT = 4
# The bar is this many times the habit's height: more, the heavier the signal's tail.
MARGINS = (1.8, 8.0)
TAIL_POWER = 3
# A ramp's ends lie five of its steps from the median of their surroundings.
LEAST_STEPS = 6

# A regression tree on time cuts this many blocks into a few levels.
LEVEL_BLOCKS = 100
FEWEST_IN_A_LEVEL_BLOCK = 5
MOST_LEVELS = 5
SHORTEST_LEVEL = 3
# A cut that explains less than this is one through a flat level.
ROUNDING = 1e-12
# In standard deviations within the levels. Cutting up a ramp or a wave gives about 3.5.
SHIFT_DEVIATIONS = 5.0
# The first level is the usual one if it lasted this share of the time. Otherwise the longest is.
FIRST_LEVEL_SHARE = 0.15

# Second by second, every machine does things that it never did before. Means over minutes repeat themselves.
SLOW_SAMPLING_S = 30

FEWEST_DAYS = 4
SLOTS_A_DAY = 96


class Unusual(NamedTuple):
    """Rows from `first` up to `stop`. `score` is how many times over it cleared its bar."""

    first: int
    stop: int
    score: float


class _Candidate(NamedTuple):
    """The blocks that hold a stretch, with some to spare, the level around it, and its distance from that."""

    first: int
    stop: int
    level: float
    height: float
    score: float


def find_unusual(times: Floats, values: Floats, least_change: float = 0.0) -> list[Unusual]:
    """The stretches of finite `values`, the most unusual first. They do not overlap."""
    if len(values) < FEWEST_VALUES:
        return []
    width = -(-len(values) // MOST_BLOCKS)
    blocks = _means(values, width)
    if np.ptp(blocks) < 1 / LARGEST_VALUE:
        return []
    # The last term keeps rounding errors from counting.
    floor = max(least_change, LEAST_CHANGE * abs(float(np.median(blocks))), 1e-9 * np.abs(blocks).max())
    cycle = _daily_cycle(times[::width], blocks)
    blocks = blocks - cycle
    found: list[Unusual] = []
    # A block dilutes a burst that is shorter than it, so the floor applies in full only to the rows.
    bursts = sorted(_bursts(blocks, floor / width), key=lambda each: -each.score)
    # A shift comes first, so that it is not told as its highest burst.
    for candidate in (*_shifts(blocks, floor), *bursts):
        offset = candidate.first * width
        rows = values[offset : candidate.stop * width]
        rows = rows - np.repeat(cycle[candidate.first : candidate.stop], width)[: len(rows)] - candidate.level
        height = float(rows[slice(*_edges(rows / candidate.height))].mean())
        if abs(height) <= floor:
            continue
        first, stop = (offset + edge for edge in _edges(rows / height))
        is_new = not any(first <= other.stop and other.first <= stop for other in found)
        if is_new and not _is_daily(times, values, first, stop, height):
            found.append(Unusual(first, stop, candidate.score))
    has_habits = times[-1] - times[0] >= FEWEST_DAYS * DAY and np.median(np.diff(times)) >= SLOW_SAMPLING_S
    if width == 1 and has_habits:
        found += [each for each in _novelties(blocks, floor) if _is_apart(each, found)]
    return sorted(found, key=lambda each: -each.score)


def _novelties(values: Floats, floor: float) -> Iterator[Unusual]:
    for first, stop, score in novel_stretches(values):
        if np.ptp(values[max(first - WINDOW, 0) : stop]) > floor:
            yield Unusual(first, stop, score)


def _is_apart(stretch: Unusual, others: list[Unusual]) -> bool:
    return not any(
        stretch.first <= other.stop + WINDOW and other.first <= stretch.stop + WINDOW for other in others
    )


def _means(values: Floats, width: int) -> Floats:
    """The last block may be short. It takes the mean of a whole one, so as to be no noisier."""
    whole = len(values) // width * width
    means: Floats = values[:whole].reshape(-1, width).mean(axis=1)
    return means if whole == len(values) else np.append(means, values[-width:].mean())


def _daily_cycle(times: Floats, blocks: Floats) -> Floats:
    """What the time of day adds to each block. Nothing, unless that is most of what moves within a day."""
    since = times - times[0]
    if since[-1] < FEWEST_DAYS * DAY:
        return np.zeros_like(blocks)
    days, firsts = np.unique(since // DAY, return_index=True)
    within_day = blocks - np.interp(since, (days + 0.5) * DAY, _medians_by(since // DAY, blocks)[firsts])
    cycle = _medians_by(since % DAY * SLOTS_A_DAY // DAY, within_day)
    return cycle if np.var(within_day - cycle) < np.var(within_day) / 2 else np.zeros_like(blocks)


def _is_daily(times: Floats, values: Floats, first: int, stop: int, height: float) -> bool:
    """Whether the day before or after had the same, for a file too short to show its cycle."""
    if times[stop - 1] - times[first] >= DAY:
        return False
    for shift in (-DAY, DAY):
        since = np.searchsorted(times, times[first] + shift)
        then = values[since : np.searchsorted(times, times[stop - 1] + shift, side="right")]
        if len(then) and abs(then.mean() - values[first:stop].mean()) < abs(height) / 4:
            return True
    return False


def _medians_by(groups: Floats, values: Floats) -> Floats:
    """For each value, the median of its group."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    in_order = values[np.lexsort((values, group_of))]
    medians: Floats = in_order[np.cumsum(sizes) - sizes + sizes // 2]
    return medians[group_of]


def _bursts(blocks: Floats, floor: float) -> Iterator[_Candidate]:
    width, finest_bar = 1, 0.0
    while len(blocks) >= width * SECTIONS:
        means = _means(blocks, width)
        around = _running_median(means)
        distances = np.abs(means - around)
        bar = max(_bar(distances), LEAST_STEPS * float(np.median(np.abs(np.diff(means)))), floor)
        finest_bar = finest_bar or bar
        # Two everyday spikes that happen to share a block are no burst.
        bar = max(bar, 2 * finest_bar / max(width, 2))
        above = np.flatnonzero(distances > bar)
        for run in np.split(above, np.flatnonzero(np.diff(above) > 2) + 1) if len(above) else ():
            peak = run[np.argmax(distances[run])]
            yield _Candidate(
                int(max(run[0] - 2, 0) * width),
                int((run[-1] + 3) * width),
                around[peak],
                means[peak] - around[peak],
                float(distances[peak] / bar),
            )
        width *= SCALE_FACTOR


def _running_median(values: Floats) -> Floats:
    half = SURROUNDINGS // 2
    return np.sort(sliding_window_view(np.pad(values, half, mode="reflect"), SURROUNDINGS))[:, half]


def _bar(distances: Floats) -> float:
    starts = np.arange(SECTIONS) * len(distances) // SECTIONS
    peaks = np.sort(np.maximum.reduceat(distances, starts))[::-1]
    habit, typical = float(peaks[HABIT - 1]), float(peaks[SECTIONS // 2])
    # Where most sections are flat, the tail is as heavy as can be.
    tail = habit / typical if typical * MARGINS[1] > habit else MARGINS[1]
    return habit * min(max(tail**TAIL_POWER, MARGINS[0]), MARGINS[1])


def _shifts(blocks: Floats, floor: float) -> Iterator[_Candidate]:
    width = max(len(blocks) // LEVEL_BLOCKS, FEWEST_IN_A_LEVEL_BLOCK)
    means = _means(blocks, width)
    cuts = level_cuts((means - means.mean()) / floor)
    # The blocks at a level's ends may be partly of the next.
    insides = [means[first + 1 : stop - 1] for first, stop in pairwise(cuts)]
    spread = np.sqrt(sum(np.var(inside) * len(inside) for inside in insides) / len(np.concatenate(insides)))
    # A few short levels can be flat by chance, so the noise from block to block counts too.
    bar = max(SHIFT_DEVIATIONS * max(float(spread), float(np.median(np.abs(np.diff(means))))), floor)
    jumps = [
        cut
        for cut, (before, after) in zip(cuts[1:-1], pairwise(insides), strict=True)
        if abs(np.median(after[:SHORTEST_LEVEL]) - np.median(before[-SHORTEST_LEVEL:])) > bar
    ]
    spans = list(pairwise([0, *jumps, len(means)]))
    is_first_usual = spans[0][1] >= FIRST_LEVEL_SHARE * len(means)
    usual_span = spans[0] if is_first_usual else max(spans, key=lambda span: span[1] - span[0])
    usual = float(np.median(means[slice(*usual_span)]))
    for first, stop in spans:
        if abs(height := float(np.median(means[first:stop])) - usual) > bar:
            yield _Candidate(max(first - 1, 0) * width, (stop + 1) * width, usual, height, abs(height) / bar)


def level_cuts(values: Floats) -> list[int]:
    """The edges of a regression tree's leaves: each new cut is the one that explains most.

    scikit-learn's tree gives the same, but its import takes longer than all the rest of an analysis.
    """
    cuts, sums = [0, len(values)], np.append(0.0, np.cumsum(values))
    while len(cuts) <= MOST_LEVELS:
        explained = np.zeros(len(values))
        for first, stop in pairwise(cuts):
            at = np.arange(first + SHORTEST_LEVEL, stop - SHORTEST_LEVEL + 1)
            jumps = (sums[at] - sums[first]) / (at - first) - (sums[stop] - sums[at]) / (stop - at)
            explained[at] = jumps**2 * (at - first) * (stop - at) / (stop - first)
        if explained.max() < ROUNDING:
            break
        insort(cuts, int(explained.argmax()))
    return cuts


def _edges(heights: Floats) -> tuple[int, int]:
    """The run of rows that is most surely nearer to 1 than to 0: the one with the largest sum over a half."""
    sums = np.concatenate(([0.0], np.cumsum(heights - 0.5)))
    stop = int(np.argmax((sums - np.minimum.accumulate(sums))[1:])) + 1
    return int(np.argmin(sums[:stop])), stop
