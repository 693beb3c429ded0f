"""One rate for a whole run, and how far chance could move it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cloudpulse.detect.trace import Trace, build_trace
from cloudpulse.model.episode import Episode, Kind
from cloudpulse.model.run import Progress, Span
from cloudpulse.steps.mark import EPOCH

if TYPE_CHECKING:
    from cloudpulse.model.run import Flags, Floats

# Epochs of the same work take the same time, to within this share.
LIKE_EPOCHS = 0.04
# Warm-up lies within this share of the steps, and is slower than this share of the rate that follows.
WARM_UP_STEPS = 0.25
WARM_UP_RATE = 0.8
# With this many cells the first can be spared. It holds prefetched batches, and caches that are still cold.
CELLS_TO_SPARE_ONE = 5
# Neighbouring readings are alike, so the error comes from a few long blocks, which are less so.
BLOCKS = 8
MOST_CORRELATION = 0.5
# Two runs differ by more than either shows within itself, since a machine's speed also drifts between them:
# by a few times the spread of the blocks. In log rate, that is a tenth if it is quiet, and a fifth if shared.
WANDER_PER_SPREAD = 4
LEAST_WANDER = 0.10
MOST_WANDER = 0.20


@dataclass(frozen=True)
class Throughput:
    """Steps over seconds. Unlike a median, it counts a cost that comes only every so many steps."""

    rate: float
    seconds: float
    spans: tuple[Span, ...]
    # The standard deviation of the blocks' log rates; None with a single reading.
    spread: float | None
    # Half the width of the log rate's 95% interval.
    error: float


def throughput(progress: Progress, episodes: Sequence[Episode]) -> Throughput | None:
    """None where no interval tells a speed."""
    trace = build_trace(progress)
    if trace is None:
        return None
    slow = [episode for episode in episodes if episode.kind is not Kind.SLOW_START]
    seconds, steps = np.diff(trace.clock), np.diff(trace.work)
    middles = (trace.starts + trace.ends) / 2
    in_incident = np.zeros(len(trace), dtype=bool)
    for episode in slow:
        in_incident |= (episode.start <= middles) & (middles <= episode.end)
    # A silence at the end is how the job finished, unless it is a stall.
    last = len(trace) - int(steps[-1] == 0 and not in_incident[-1])
    if not last or not trace.steps(0, last):
        return None
    first = _end_of_warm_up(trace, last, in_incident)
    # An incident is a loss and not noise: it counts in the rate, and must not widen the error that hides it.
    usual = first + np.flatnonzero(~in_incident[first:last] & (steps[first:last] > 0))
    spread, error = _scatter(seconds[usual], steps[usual])
    spans = tuple(trace.spans(first, last))
    rate = trace.rate(first, last)
    if progress.unit == EPOCH and not slow:
        rate = _plain_epoch(steps[first:last] / seconds[first:last])
    return Throughput(rate, trace.seconds(first, last), spans, spread, error)


def noise(a: Throughput, b: Throughput, wander: float | None = None) -> float:
    """The fall from one rate to the other, from 0 to 1, that chance explains. `wander` is such a fall too."""
    if wander is not None:
        drift = -math.log1p(-wander)
    elif a.spread is None or b.spread is None:
        drift = MOST_WANDER
    else:
        drift = min(max(WANDER_PER_SPREAD * max(a.spread, b.spread), LEAST_WANDER), MOST_WANDER)
    return -math.expm1(-math.hypot(drift, a.error, b.error))


def _plain_epoch(rates: Floats) -> float:
    """An epoch holds all the periodic costs of training, so those that take longer also held a validation."""
    return float(np.median(rates[rates >= (1 - LIKE_EPOCHS) * np.quantile(rates, 0.75)]))


def _end_of_warm_up(trace: Trace, last: int, in_incident: Flags) -> int:
    rates = (np.diff(trace.work) / np.diff(trace.clock))[:last]
    early = int(np.searchsorted(trace.work, WARM_UP_STEPS * trace.work[last]))
    healthy = int(np.argmax(in_incident)) if in_incident.any() else last
    early = min(early, healthy - 1)
    if early < 1:
        return 0
    slow = np.flatnonzero(rates[:early] < WARM_UP_RATE * np.median(rates[early:healthy]))
    return int(slow[-1]) + 1 if len(slow) else int(last >= CELLS_TO_SPARE_ONE)


def _scatter(seconds: Floats, steps: Floats) -> tuple[float | None, float]:
    """The spread and the error, by the method of batch means."""
    blocks = min(BLOCKS, len(seconds))
    if blocks < 2:
        return None, 0.0
    edges = np.linspace(0, len(seconds), blocks, endpoint=False).astype(int)
    rates = np.log(np.add.reduceat(steps, edges) / np.add.reduceat(seconds, edges))
    rates -= rates.mean()
    squares = float(rates @ rates)
    if not squares:
        return 0.0, 0.0
    correlation = min(max(float(rates[1:] @ rates[:-1]) / squares, 0.0), MOST_CORRELATION)
    independent = blocks * (1 - correlation) / (1 + correlation)
    spread = math.sqrt(squares / (blocks - 1))
    # Close to Student's t, except that it does not soar for two or three blocks.
    quantile = 2 + 2.5 / (blocks - 1)
    return spread, quantile * spread / math.sqrt(independent)
