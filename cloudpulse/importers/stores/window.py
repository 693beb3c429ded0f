"""Which time to read from a fleet's store."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Span
from cloudpulse.model.text import iso_time, printable, quoted, some_of
from cloudpulse.model.units import DAY
from cloudpulse.steps.dates import Stamps, read_stamp
from cloudpulse.steps.units import SECONDS

# As far back as CloudWatch lists metrics, and a day less than Prometheus keeps them by default.
SEARCHED_S = 14 * DAY
# A name is often a script's, and used again. After a silence this long, it is another run.
BETWEEN_RUNS_S = 15 * 60
# Neither store keeps anything for longer, and a search back to 1970 would only be slow.
LONGEST_S = 5 * 365 * DAY
# In place of a name.
EVERY_NAME = "*"

_UNITS = {name: seconds for name, seconds in SECONDS.items() if seconds >= 1}
_UNITS |= dict.fromkeys(("w", "week", "weeks"), 7 * DAY)
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?([a-z]+) ?"


@dataclass(frozen=True)
class Window:
    start: float
    end: float
    # No start was given, so only the last run in it is wanted.
    latest_only: bool

    @classmethod
    def of(cls, since: str | None = None, until: str | None = None) -> Window:
        now = time.time()
        end = now if until is None else min(moment_of(until, "--until", now), now)
        start = end - SEARCHED_S if since is None else moment_of(since, "--since", now)
        if start >= end:
            later = "now" if end == now else "--until"
            raise CloudPulseError(f"--since ({iso_time(round(start))}) must be earlier than {later}.")
        return cls(max(start, end - LONGEST_S), end, since is None)

    def __str__(self) -> str:
        return f"from {iso_time(round(self.start))} to {iso_time(round(self.end))}"

    def wanted(self, starts: Iterable[float], seconds: float) -> Span | None:
        """The time to read, given the start of each period of `seconds` that has data."""
        found = sorted({start for start in starts if self.start - seconds < start < self.end})
        if not found:
            return None
        first = len(found) - 1 if self.latest_only else 0
        while first and found[first] - found[first - 1] - seconds < BETWEEN_RUNS_S:
            first -= 1
        return max(found[first], self.start), min(found[-1] + seconds, self.end)


def moment_of(text: str, option: str, now: float) -> float:
    words = text.strip().lower()
    age = words.removeprefix("now").removeprefix("-").removesuffix("ago").strip()
    amounts = re.findall(_AMOUNT, age)
    if words == "now" or (re.fullmatch(f"({_AMOUNT})+", age) and all(unit in _UNITS for _, unit in amounts)):
        return max(now - sum(float(amount) * _UNITS[unit] for amount, unit in amounts), 0.0)
    stamps, stamp = Stamps(), read_stamp(text)
    moment = None if stamp and not stamp.date else stamps.parse(text.strip())
    if moment is None or stamps.doubts():
        raise CloudPulseError(
            f"{option} '{printable(text)[:60]}' is not a time{'' if moment is None else ' beyond doubt'}. "
            "Give an age, like 90m, 6h or 2d, or a date, like 2026-01-05 or 2026-01-05T14:00Z."
        )
    return max(moment, 0.0)


def listing(names: Iterable[str], most: int = 20) -> str:
    """Names from a store, for a message."""
    return some_of([*map(quoted, sorted(set(names)))], most)
