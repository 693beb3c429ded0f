"""Keeps work whose cost grows with the machine or the job to a steady share: a token bucket."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Unspent time is saved up for this long, so that a read that is needed at once can be afforded.
SAVING_SECONDS = 20
# While the job is well, this share of the savings is kept for the moment when it is not.
RESERVE = 0.75
# A rate takes two readings, and those may draw on the reserve.
FIRST_READS = 2


class Ration:
    """Earns `share` a second, up to `most`, and starts full. For CPU time, `share` is in cores."""

    def __init__(
        self,
        share: float,
        calm_share: float | None = None,
        most: float | None = None,
        longest_rest: float = math.inf,
    ) -> None:
        """`calm_share` takes the place of `share` while the job is well. Debt past `longest_rest` is forgiven."""
        self._share = share
        self.calm_share = calm_share or share
        self.left = self._most = share * SAVING_SECONDS if most is None else most
        self._least = -share * longest_rest
        self._clock: float | None = None
        self._reads = 0

    def earn(self, clock: float, calm: bool = False) -> None:
        seconds = 0 if self._clock is None else max(clock - self._clock, 0.0)
        self.left = min(self.left + seconds * (self.calm_share if calm else self._share), self._most)
        self._clock = clock

    def allows(self, clock: float, calm: bool = False) -> bool:
        calm &= self._reads >= FIRST_READS
        self.earn(clock, calm)
        return self.left >= (RESERVE * self._most if calm else 0)

    @contextmanager
    def spending(self) -> Iterator[float]:
        """Charge this thread's CPU time. Gives its reading at the start."""
        began = time.thread_time()
        try:
            yield began
        finally:
            self._reads += 1
            self.left = max(self.left - (time.thread_time() - began), self._least)
