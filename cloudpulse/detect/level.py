"""The healthy level: the rate that a job has shown it can hold."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable

from cloudpulse.detect.scale import BASELINE_CELLS

# A speed-up becomes the level once it fills half of this many cells.
RECENT_CELLS = 400
# A slower opening of up to this many cells is warm-up, once the faster rate has held half as long.
WARM_UP_CELLS = 90
# Rates are counted in bins 1% apart, which bounds the memory however long the job runs.
BINS_PER_LOG = 100
# A rate that has lost this share of the smallest fall that counts may be a decay, and gets this weight.
SAGGING = 0.4
SAGGING_WEIGHT = 0.25


def weighted_median(weighted: Iterable[tuple[float, float]]) -> float:
    ordered = sorted(weighted)
    remaining = sum(weight for _, weight in ordered) / 2
    for value, weight in ordered:
        remaining -= weight
        if remaining < 0:
            return value
    return 0.0


class HealthyLevel:
    """The median of all healthy time or of the recent healthy time, whichever is higher.

    The first does not follow a slow decay down, the second follows a lasting speed-up, and neither is moved
    by a brief fast stretch.
    """

    def __init__(self, sensitivity: float, baseline_cells: int = BASELINE_CELLS) -> None:
        self._baseline_cells = baseline_cells
        self._floor = 1 - sensitivity
        self._sagging = 1 - SAGGING * sensitivity
        self._bins: defaultdict[int, float] = defaultdict(float)
        self._recent: deque[float] = deque(maxlen=RECENT_CELLS)
        self._fast: list[tuple[float, int]] = []
        self._rate: float | None = None
        self.cells = 0

    @property
    def rate(self) -> float | None:
        """None until enough has been seen."""
        if self._rate is None and self.cells >= self._baseline_cells:
            overall = math.exp(weighted_median(self._bins.items()) / BINS_PER_LOG)
            self._rate = max(overall, sorted(self._recent)[len(self._recent) // 2])
        return self._rate

    def add(self, rate: float, cells: int = 1) -> None:
        if rate <= 0:
            return
        if rate * self._floor > (self.rate or math.inf):
            self._fast.append((rate, cells))
        else:
            self._fast.clear()
        self._count(rate, cells)
        fast_cells = sum(cells for _, cells in self._fast)
        opening = self.cells - fast_cells
        if opening <= WARM_UP_CELLS and fast_cells >= max(BASELINE_CELLS, opening / 2):
            self._end_warm_up()

    def _end_warm_up(self) -> None:
        """Forget all but the fast cells."""
        fast, self._fast = self._fast, []
        self._bins.clear()
        self._recent.clear()
        self.cells = 0
        for stretch in fast:
            self._count(*stretch)

    def _count(self, rate: float, cells: int) -> None:
        sags = self.cells >= 2 * BASELINE_CELLS and rate < self._sagging * (self.rate or 0.0)
        self._bins[round(math.log(rate) * BINS_PER_LOG)] += cells * (SAGGING_WEIGHT if sags else 1)
        self._recent.extend([rate] * min(cells, RECENT_CELLS))
        self.cells += cells
        self._rate = None
