"""One key's values over time, in bounded memory."""

from __future__ import annotations

from array import array

import numpy as np

from cloudpulse.model.run import Floats

# Of more values, one in seven is kept: a wait that comes every 2, 4, 6 or 8 steps keeps its share.
MOST_VALUES, THINNING = 140_000, 7


class KeyValues:
    def __init__(self) -> None:
        self._times, self._values = array("d"), array("d")
        self.count = 0
        self.every = 1
        self._has_extra = False

    def add(self, time: float, value: float) -> None:
        # The newest value is always kept, until the next takes its place.
        if self._has_extra:
            del self._times[-1], self._values[-1]
        if len(self._times) == MOST_VALUES:
            self._times, self._values = self._times[::THINNING], self._values[::THINNING]
            self.every *= THINNING
        self._times.append(time)
        self._values.append(value)
        self._has_extra = self.count % self.every > 0
        self.count += 1

    @property
    def times(self) -> Floats:
        return np.array(self._times)

    @property
    def values(self) -> Floats:
        return np.array(self._values)
