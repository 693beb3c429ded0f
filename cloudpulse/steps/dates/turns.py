"""A clock's face comes round, and its time seems to fall or leap: at midnight, at noon, and in autumn."""

from __future__ import annotations

import math
from datetime import datetime

from cloudpulse.model.limits import LATEST_TIME
from cloudpulse.model.units import DAY, HOUR

# Times before 1980 count from a midnight, or from the start of a run or of the machine.
EARLIEST_DATED = 315_532_800
# Nobody sets a clock back by more. A time of day that falls further has passed midnight.
MOST_SET_BACK = 2 * HOUR
# A fall that is this near to 12 hours, from about noon, is the turn of a 12-hour clock.
LONGEST_WAIT_AT_NOON = 3 * HOUR
# Writers that share a file disagree by less.
DISORDER_S = 60


class Turns:
    """Follows one series of local times, in the order written. A clock that was truly set back still falls."""

    def __init__(self, start: float = math.nan) -> None:
        self._shown = start
        self._interval = math.inf
        self._hidden = 0.0
        self._in_second_pass = False

    def count_on(self, shown: float) -> float:
        """The time, with what the turns so far have hidden."""
        passed = shown - self._shown
        if passed < 0 or passed >= HOUR:
            self._hidden += self._hidden_between(self._shown, shown)
        elif passed > 0:
            self._interval = passed
        self._shown = self._shown if math.isnan(shown) else shown
        return shown + self._hidden

    def _hidden_between(self, before: float, after: float) -> float:
        if max(before, after) >= LATEST_TIME:
            return 0.0
        passed, is_dated = after - before, before >= EARLIEST_DATED
        hour, next_hour = (
            datetime.fromtimestamp(time).hour if time >= EARLIEST_DATED else time % DAY // HOUR
            for time in (before, after)
        )
        if 0 <= passed + DAY / 2 <= LONGEST_WAIT_AT_NOON and hour <= 12 and next_hour >= 1:
            return DAY / 2
        if not is_dated:
            return DAY if passed < -MOST_SET_BACK else 0.0
        if (hour, next_hour) == (11, 12) and max(abs(passed - DAY), self._interval) < HOUR:
            return -DAY  # A 12-hour clock, whose date turned at midnight.
        if self._in_second_pass and passed > 0:
            self._in_second_pass = False
            return -HOUR
        if -HOUR <= passed < -DISORDER_S and datetime.fromtimestamp(after + HOUR).fold:
            self._in_second_pass = True  # Of the hour that comes twice when summer time ends.
            return HOUR
        return 0.0
