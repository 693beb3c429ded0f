"""The steps in a metrics file that is still being written: TensorBoard events, JSON lines or CSV."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from cloudpulse.model import signals
from cloudpulse.steps.dates import Stamps, read_stamp, unix_scale
from cloudpulse.steps.figures import Named, best_of, figure_named
from cloudpulse.steps.labels import Sense, candidates, is_evaluation, meaning_of
from cloudpulse.steps.mark import UNCOUNTED, Mark, Purpose, Shown, Timed
from cloudpulse.steps.tables import tensorboard
from cloudpulse.steps.tables.cells import Quantity, parse_quantity
from cloudpulse.steps.tables.json_rows import parse_row
from cloudpulse.steps.tables.layout import Layout, find_layout, split_row
from cloudpulse.steps.tables.roles import EPOCHS, STEPS, is_of_a_pause, last_digit, timing_names, timing_of
from cloudpulse.steps.tables.tags import Axes, kind_of
from cloudpulse.steps.words import announces_pause

# A row is far shorter. This bounds what a file with no line ends can make us hold.
LONGEST_LINE = 64 << 10
# Enough to find a header, and quick to search.
LAYOUT_LINES = 12
# Keys beyond these are not metrics.
MOST_NAMES = 2000
_PAUSE = Mark(UNCOUNTED, 0.0, role=Purpose.ASIDE)

Cells = Mapping[str, float | str]


class EventSteps:
    def __init__(self) -> None:
        self._stream = tensorboard.EventStream()
        self._axes = Axes()
        self._figures: dict[str, Named | None] = {}

    @property
    def offset(self) -> int:
        return self._stream.offset

    def jump_to(self, offset: int) -> None:
        self._stream = tensorboard.EventStream()
        self._stream.offset = offset

    def feed(self, piece: bytes) -> Iterator[Mark]:
        for time, step, tags, values, _ in self._stream.feed(piece):
            for kind in map(kind_of, tags):
                if kind.role is Purpose.ASIDE:
                    yield _PAUSE
                elif self._axes.is_new(step, kind):
                    yield kind._replace(value=step, stamp=time)
            if values and len(self._figures) < MOST_NAMES:
                self._figures |= {tag: figure_named(tag) for tag, _ in values}
            if values and (figures := tuple(_shown(best_of(self._figures.items()), dict(values)))):
                yield Mark(UNCOUNTED, 0.0, figures=figures)


class RowSteps:
    """Of a CSV file, or with no layout, of JSON lines."""

    def __init__(self, layout: Layout | None) -> None:
        self.offset = 0
        self._layout = layout
        self._unended = b""
        self._is_within_line = False
        self._names: dict[str, None] = {}
        self._roles: dict[Sense, list[str]] = {role: [] for role in Sense}
        self._timed: list[str] = []
        self._pauses: list[str] = []
        self._figures: dict[str, Named] = {}
        self._rank: list[float | str | None] | None = None

    def jump_to(self, offset: int) -> None:
        self.offset, self._unended, self._is_within_line = offset, b"", True

    def feed(self, piece: bytes) -> Iterator[Mark]:
        self.offset += len(piece)
        *lines, self._unended = (self._unended + piece).split(b"\n")
        if self._is_within_line and lines:
            lines, self._is_within_line = lines[1:], False
        if len(self._unended) > LONGEST_LINE:
            self._unended, self._is_within_line = b"", True
        for line in lines:
            if row := self._cells(line.decode(errors="replace")):
                yield from self._marks(row)

    def _cells(self, line: str) -> Cells | None:
        if self._layout is None:
            return parse_row(line)
        cells = zip(self._layout.names, split_row(line, self._layout.delimiter), strict=False)
        return {name: cell for name, cell in cells if cell and cell != name}

    def _marks(self, row: Cells) -> Iterator[Mark]:
        if not self._names.keys() >= row.keys() and len(self._names) < MOST_NAMES:
            self._names |= dict.fromkeys(row)
            self._roles = {role: candidates(self._names, role) for role in Sense}
            self._timed, self._pauses = timing_names(self._names), [*filter(is_of_a_pause, self._names)]
            self._figures = best_of(
                (name, figure_named(name, None, bool(self._timed))) for name in self._names
            )
        if any(is_evaluation(row.get(name)) for name in self._roles[Sense.PHASE]):
            yield _PAUSE
            return
        if mark := self._counted(row):
            yield mark._replace(figures=tuple(_shown(self._figures, row)))
        is_announced = announces_pause(" ".join(cell for cell in row.values() if isinstance(cell, str)))
        if is_announced or any(_number(row.get(name)) for name in self._pauses):
            yield _PAUSE

    def _counted(self, row: Cells) -> Mark | None:
        step, epoch = (
            _number(row.get(names[0])) if names else None
            for names in (self._roles[Sense.STEP], self._roles[Sense.EPOCH])
        )
        kind, count = (STEPS, step) if self._roles[Sense.STEP] else (EPOCHS, epoch)
        if count is None:
            return None
        rank = [row.get(name) for name in self._roles[Sense.WRITER] if "rank" in name.lower()]
        self._rank = self._rank or rank
        if rank != self._rank:
            return None
        stamp = next(filter(None, (_unix_time(row.get(name)) for name in self._roles[Sense.TIME])), None)
        return kind._replace(
            value=count,
            epoch=None if step is None or epoch is None else epoch // 1,
            stamp=stamp,
            timings=() if stamp else tuple(self._timings(row)),
        )

    def _timings(self, row: Cells) -> Iterator[Timed]:
        for name in self._timed:
            if quantity := _quantity(row.get(name)):
                unit = quantity.unit or meaning_of(name).unit
                size = unit.size if unit else 1.0
                yield (
                    timing_of(name, unit, self._timed),
                    quantity.value * size,
                    last_digit(quantity.value) * size,
                )


def steps_in(head: bytes) -> EventSteps | RowSteps | None:
    """A reader for the file that begins so. None if it is no metrics file, or is a CloudPulse recording."""
    if tensorboard.is_event_file(head):
        return EventSteps()
    if b"\0" in head:
        return None
    lines = head.decode("utf-8-sig", "replace").split("\n")[:-1][:LAYOUT_LINES]
    if lines and all(line.lstrip().startswith("{") for line in lines if line.strip()):
        return RowSteps(None) if any(map(parse_row, lines)) else None
    layout = find_layout(lines)
    if layout is None or signals.STEP_AGE in layout.names:
        return None
    return RowSteps(layout) if candidates(layout.names, Sense.STEP, Sense.EPOCH) else None


def _shown(named: Mapping[str, Named], row: Cells) -> Iterator[Shown]:
    for name, by_name in named.items():
        if quantity := _quantity(row.get(name)):
            each = (quantity.unit and figure_named(name, quantity.unit, True)) or by_name
            yield each.figure, quantity.value * each.factor, 0.0


def _quantity(cell: float | str | None) -> Quantity | None:
    if isinstance(cell, str):
        return parse_quantity(cell)
    return Quantity(cell) if cell is not None and math.isfinite(cell) else None


def _number(cell: float | str | None) -> float | None:
    return quantity.value if (quantity := _quantity(cell)) else None


def _unix_time(cell: float | str | None) -> float | None:
    if (number := _number(cell)) is not None and (scale := unix_scale(number)):
        return number / scale
    stamp = read_stamp(cell) if isinstance(cell, str) else None
    return Stamps().time_of(stamp) if stamp and stamp.date else None
