"""How long the steps between a counter's rows took, and the arithmetic that each way of timing them shares."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise, repeat

from cloudpulse.model.median import median
from cloudpulse.model.units import DAY, HOUR
from cloudpulse.steps.sightings import RowGap, Sightings

SURE_GROWTH = 5
# A clock must tick this often in a pass to time it within a tenth.
MIN_TICKS = 10
# A time of up to this many of its last digit changes by a quarter or more when only its rounding does.
FEW_DIGITS = 4


class TimeSource(IntEnum):
    """The best comes first."""

    CLOCK = 0
    ELAPSED = 1
    AVERAGE = 2
    DURATION = 3
    NEARBY_CLOCK = 4
    GUESSED_DURATION = 5
    REMAINING = 6
    THROUGHPUT = 7
    PARTS = 8


@dataclass(frozen=True)
class Intervals:
    evidence: TimeSource
    # For each row, the seconds since the one before. NaN where not known.
    seconds: Sequence[float]
    # The clock's tick, or each row's own doubt, in seconds.
    tick: float = 0.0
    doubts: Sequence[float] | None = None
    label: str = ""
    # The wall clock at the first row.
    start: float | None = None
    # The parts of a step that were added up, or added to its time.
    parts: tuple[str, ...] = ()
    # What the user should know of this reading, to follow the file's name in a warning.
    doubt: str = ""
    # The seconds that the first row's own pass took.
    first_pass: float = math.nan


def typical(values: Iterable[float]) -> float:
    known = [value for value in values if math.isfinite(value)]
    return median(known) if known else math.nan


def tick_of(stamps: Sequence[float]) -> float:
    """From a day down to a second, or 0 for a finer clock."""
    tick = next((size for size in (60.0, 1.0) if not any(stamp % size > 0 for stamp in stamps)), 0.0)
    # Hours and days begin at the zone's offset. Stamps that are evenly spaced may as well be exact.
    spans = {b - a for a, b in pairwise(filter(math.isfinite, stamps))} if tick > 1 else set()
    return next((size for size in (DAY, HOUR) if len(spans) > 1 and not any(s % size for s in spans)), tick)


def levelled(values: Sequence[float], digit: float) -> Sequence[float]:
    """From 1 s to 2 s may be from 1.49 to 1.51, so a stretch within one digit gets its mean throughout."""
    if not typical(values) <= FEW_DIGITS * digit:
        return values
    stretches: list[list[float]] = []
    low = high = math.nan
    for value in values:
        low, high = min(low, value), max(high, value)
        if not (high - low < 1.5 * digit and 0 <= value <= (FEW_DIGITS + 1) * digit):
            stretches.append([])
            low = high = value
        stretches[-1].append(value)
    return [mean for stretch in stretches for mean in repeat(sum(stretch) / len(stretch), len(stretch))]


def _gains(series: Sightings) -> list[float]:
    return [math.nan, *(later - earlier for earlier, later in pairwise(series.steps))]


def from_each(series: Sightings, each: Sequence[float], evidence: TimeSource, label: str) -> Intervals:
    seconds = [value * gain for value, gain in zip(each, _gains(series), strict=True)]
    return Intervals(evidence, seconds, label=label, first_pass=each[0] if series.counts_epochs else math.nan)


def rises_in(series: Sightings, values: Sequence[float]) -> list[float]:
    """From each row to the next of the same pass."""
    pairs = zip(pairwise(values), series.gaps[1:], strict=True)
    return [math.nan, *(math.nan if gap >= RowGap.NEW_PASS else b - a for (a, b), gap in pairs)]


def steps_done(series: Sightings) -> list[float]:
    """The steps in each row's average. Many loops print their first step as 0."""
    first = 1 if 0 in series.counts else 0
    return [count + first for count in series.counts]
