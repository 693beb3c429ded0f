"""A stretch of a run, summarised. The rules see nothing else, live or after the fact."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from cloudpulse.diagnose import balances
from cloudpulse.diagnose.balances import Floats
from cloudpulse.diagnose.pauses import Pause, pauses_within
from cloudpulse.model.records import Neighbours, Profile, Record, Records
from cloudpulse.model.run import Span
from cloudpulse.model.signals import CREDIT_ESTIMATE, PRINTED

Lasting = TypeVar("Lasting", Neighbours, Profile)

# A mean over this many rows is as good as one over a week of them.
ENOUGH_ROWS = 2000
# And so are the shares of this many profiles, each of dozens of stacks.
ENOUGH_PROFILES = 100
# A row whose interval sticks out of a span by less than this share still belongs to it.
OVERHANG = 0.25
# A silence of this many of a signal's usual intervals is a gap, unless it is as short as a slow probe's pauses.
GAP_INTERVALS = 2.5
SHORTEST_GAP_S = 15.0
# The rows on either side of a place that tell their usual interval there.
NEARBY_ROWS = 10
# Readings further apart than this blur an edge if they are means, and miss most of the time if they are points.
COARSE_S = 5.0
# A process takes its GPU memory up to this long before it computes, and frees it up to this long after.
LOADING_S = 600.0


@dataclass(frozen=True)
class Summary:
    mean: float
    median: float
    deviation: float
    low: float
    high: float
    first: float
    last: float
    count: int
    # From the lowest tenth to the highest, which a stray row at either end does not widen.
    spread: float = 0.0
    lowest_tenth: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float]) -> Summary:
        ranked = sorted(values)
        size = len(values)
        mean = sum(values) / size
        deviation = math.dist(values, [mean] * size) / math.sqrt(size)
        tenth = ranked[size // 10]
        spread = ranked[-1 - size // 10] - tenth
        return cls(
            mean,
            ranked[size // 2],
            deviation,
            ranked[0],
            ranked[-1],
            values[0],
            values[-1],
            size,
            spread,
            tenth,
        )


@dataclass(frozen=True, eq=False)
class Stretch:
    spans: tuple[Span, ...]
    signals: Mapping[str, Summary]
    rows: int
    records: tuple[Record, ...] = ()
    # It takes readings from after the stretch to tell.
    spends_surplus: bool | None = None
    # Signals that are missing for most of it. They can show a cause, but rule none out.
    gappy: frozenset[str] = frozenset()
    # In time order, where the steps' timeline was at hand.
    pauses: tuple[Pause, ...] = ()
    # The part of the pauses that the log shows to be other work, and not slow steps. None where that is unknown.
    break_seconds: float | None = None
    # Of a healthy stretch: the GPUs in the minutes before it.
    earlier: Stretch | None = None

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.spans)

    @property
    def shows_the_machine(self) -> bool:
        return not self.signals.keys() <= set(PRINTED)

    def coarse_readings(self, signal: str) -> float:
        """How many it has of a signal that is read seldom. Infinite where it is read as often as it moves."""
        summary = self.signals.get(signal)
        if summary is None or balances.is_balance(signal) or signal == CREDIT_ESTIMATE:
            return math.inf
        return summary.count if self.seconds > COARSE_S * summary.count else math.inf

    def overlapping(self, kind: type[Lasting]) -> Iterator[tuple[Lasting, float]]:
        """The records of a kind that covers some time, each with its seconds inside the stretch."""
        for record in self.records:
            if isinstance(record, kind):
                began = record.time - record.seconds
                inside = sum(max(min(record.time, end) - max(began, start), 0.0) for start, end in self.spans)
                yield record, inside


def summarise(
    times: Floats,
    columns: Mapping[str, Floats],
    spans: Sequence[Span],
    records: Records | None = None,
    pauses: Sequence[Pause] = (),
) -> Stretch:
    """Summarise each column over the rows that lie in `spans`. NaN is "not measured"."""
    ranges = [_rows_inside(times, span) for span in spans]
    if not any(ranges):
        ranges = [_rows_touching(times, span) for span in spans]
    rows = sum(map(len, ranges))
    stride = max(1, rows // ENOUGH_ROWS)
    signals, gappy = {}, set()
    places = [row for part in ranges for row in part[::stride]]
    rows_have_gaps = _is_mostly_gaps(times, times, places, spans)
    for name, column in columns.items():
        values = _measured(column, ranges, stride)
        if values and (rows_have_gaps or len(values) < len(places) / 2):
            gappy |= {name} if _is_mostly_gaps(times, column, places, spans) else set()
        if stride > 1 and len(values) < ENOUGH_ROWS // 10:
            # Striding could step over all the readings of a signal that comes every few minutes.
            values = _measured(column, ranges, 1)
        if not values and rows and balances.is_balance(name):
            values = balances.nearest_reading(times, column, spans[0][0], spans[-1][1])
        if values:
            signals[name] = Summary.of(values)
    if rows and CREDIT_ESTIMATE not in signals:
        estimate = balances.estimated_credits(times, columns, spans[-1][0], spans[-1][1])
        signals |= {} if estimate is None else {CREDIT_ESTIMATE: Summary.of([estimate])}
    inside = [record for start, end in spans for record in records.between(start, end)] if records else []
    surplus = balances.spends_surplus(times, columns, spans[-1][1]) if rows else None
    return Stretch(
        tuple(spans),
        signals,
        rows,
        thinned(inside),
        surplus,
        frozenset(gappy),
        pauses_within(pauses, spans),
    )


def summarise_healthy(
    times: Floats, columns: Mapping[str, Floats], spans: Sequence[Span], records: Records
) -> Stretch:
    healthy = summarise(times, columns, spans, records)
    gpus = {name: column for name, column in columns.items() if name.startswith("gpu")}
    if not spans or not gpus:
        return healthy
    return replace(healthy, earlier=summarise(times, gpus, [(spans[0][0] - LOADING_S, spans[0][0])]))


def _is_mostly_gaps(times: Floats, column: Floats, rows: Sequence[int], spans: Sequence[Span]) -> bool:
    """Whether a column is silent for over half of the spans. The time before its very first reading is no gap."""
    if not rows:
        return False
    seen = [times[row] for row in rows if math.isfinite(column[row])]
    longest = _longest_interval(seen if len(seen) > 2 else _nearby(times, rows[0]))
    began = next(times[row] for row in range(len(times)) if math.isfinite(column[row]))
    silent = whole = 0.0
    for start, end in spans:
        edges = [min(max(start, began), end), *seen[bisect_right(seen, start) : bisect_right(seen, end)], end]
        silent += sum(later - earlier for earlier, later in pairwise(edges) if later - earlier > longest)
        whole += end - edges[0]
    return silent > whole / 2


def _longest_interval(times: Sequence[float]) -> float:
    """The longest time between two of these that is not a gap."""
    intervals = sorted(later - earlier for earlier, later in pairwise(times)) or [0.0]
    return max(GAP_INTERVALS * intervals[(len(intervals) - 1) // 2], SHORTEST_GAP_S)


def _nearby(times: Floats, row: int) -> list[float]:
    return list(times[max(row - NEARBY_ROWS, 0) : row + NEARBY_ROWS])


def thinned(records: Sequence[Record], enough: int = ENOUGH_PROFILES) -> tuple[Record, ...]:
    """With about enough profiles of the main thread, and of the workers. Theirs alternate, so each is counted alone."""
    roles: dict[tuple[bool, bool], list[int]] = {}
    for place, record in enumerate(records):
        if isinstance(record, Profile):
            roles.setdefault((bool(record.main), bool(record.workers)), []).append(place)
    spare = {
        place
        for places in roles.values()
        for place in set(places) - set(places[:: max(1, len(places) // enough)])
    }
    return tuple(record for place, record in enumerate(records) if place not in spare)


def _rows_inside(times: Floats, span: Span) -> range:
    """A row describes the interval before its time, so the first row of a span may be mostly outside it."""
    start, end = span
    first, stop = bisect_right(times, start), bisect_right(times, end)
    if 0 < first < stop and start - times[first - 1] > OVERHANG * (times[first] - times[first - 1]):
        first += 1
    return range(first, stop)


def _rows_touching(times: Floats, span: Span) -> range:
    """For rows further apart than the span is long."""
    start, end = span
    first, last = bisect_right(times, start), bisect_left(times, end)
    # The row after a gap says nothing of the time in it.
    reaches_back = 0 < last < len(times) and times[last] - end < _longest_interval(_nearby(times, last))
    return range(first, last + reaches_back)


def _measured(column: Floats, ranges: Sequence[range], stride: int) -> list[float]:
    values: list[float] = []
    for rows in ranges:
        values += balances.finite(column[rows.start : rows.stop : stride])
    return values
