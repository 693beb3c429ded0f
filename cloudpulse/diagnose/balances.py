"""CloudWatch's balances come minutes apart, so a stretch often holds no reading of its own."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import compress
from typing import Any, Protocol

from cloudpulse.model import signals

PERIOD_S = 300.0
# A reading says something of the three periods around it.
REACH_S = 3 * PERIOD_S
# At the baseline, the balance hovers just above zero.
EMPTY_CREDITS = 3.0
BALANCES = (
    signals.CREDIT_BALANCE,
    signals.SURPLUS_CREDITS,
    signals.EBS_BURST_BALANCE,
    signals.EBS_INSTANCE_BALANCE,
)

Point = tuple[float, float]


class Floats(Protocol):
    """A list, an `array` or a numpy array of floats."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...


def finite(values: Any, of: Any = None) -> list[float]:
    """As Python's own floats. With `of`, only those in the places where that is finite."""
    of = values if of is None else of
    if hasattr(of, "dtype") and hasattr(values, "dtype"):
        # numpy's arrays may hold a week, and can pick for themselves.
        return list(values[abs(of) < math.inf].tolist())
    return list(compress(values, map(math.isfinite, of)))


def is_balance(name: str) -> bool:
    return name in BALANCES or (name.endswith("_balance_pct") and name.startswith("disk_"))


def readings(times: Floats, column: Floats, start: float, end: float) -> list[Point]:
    """Where a reading fills many rows, the first of them."""
    first, stop = bisect_left(times, start), bisect_right(times, end)
    points: list[Point] = []
    values = column[first:stop]
    for time, value in zip(finite(times[first:stop], values), finite(values), strict=True):
        if not points or value != points[-1][1] or time - points[-1][0] > PERIOD_S:
            points.append((time, value))
    return points


def nearest_reading(times: Floats, column: Floats, start: float, end: float) -> list[float]:
    """For a stretch with none: the one reading nearest to its middle, if any is within reach."""
    around = readings(times, column, start - REACH_S, end + PERIOD_S)
    return [value for _, value in sorted(around, key=lambda point: abs(point[0] - (start + end) / 2))[:1]]


def spends_surplus(times: Floats, columns: Mapping[str, Floats], end: float) -> bool | None:
    """Whether the instance went on to borrow credits, as it does in unlimited mode. None if that does not show.

    It shows only once the balance reads empty, which may be after `end`. Most readings from then on must agree:
    the last may follow a switch to unlimited that ended the slowdown.
    """
    if signals.CREDIT_BALANCE not in columns or signals.SURPLUS_CREDITS not in columns:
        return None
    credits = readings(times, columns[signals.CREDIT_BALANCE], end - REACH_S, end + REACH_S)
    emptied = next((time for time, balance in credits if balance <= EMPTY_CREDITS), None)
    if emptied is None:
        return None
    first, stop = bisect_left(times, emptied), bisect_right(times, max(end, emptied + 1.5 * PERIOD_S))
    owes = [value > 0 for value in columns[signals.SURPLUS_CREDITS][first:stop] if math.isfinite(value)]
    return bool(2 * sum(owes) >= len(owes)) if owes else None


def estimated_credits(times: Floats, columns: Mapping[str, Floats], start: float, end: float) -> float | None:
    """For a recording with no estimate of its own: a falling balance, at the pace of its last two readings."""
    if signals.CREDIT_BALANCE not in columns:
        return None
    points = readings(times, columns[signals.CREDIT_BALANCE], start - 4 * REACH_S, end)
    if len(points) < 2 or points[-1][1] >= points[-2][1]:
        return None
    (then, more), (last, less) = points[-2:]
    # Old readings can show that it ran out when the stretch began, but not that it lasted.
    is_old = then < end - REACH_S
    left = max(less - (more - less) / (last - then) * ((start + PERIOD_S if is_old else end) - last), 0.0)
    return None if is_old and left > EMPTY_CREDITS else left
