"""A table's cells, and their reading as numbers a column at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from cloudpulse.importers.source import Source
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.limits import LARGEST_VALUE
from cloudpulse.model.run import Flags, Floats
from cloudpulse.model.text import count, printable, quoted
from cloudpulse.steps.labels import meaning_of
from cloudpulse.steps.tables.cells import BLANKS, decimal_mark, parse_quantity, reads_either_way
from cloudpulse.steps.units import Unit, convert

# Text, or numbers where the file's format or a fast parser has already made them.
Cells: TypeAlias = "Sequence[str] | Floats"

SAMPLE_CELLS = 200
MOST_LISTED = 200


class Numbers(NamedTuple):
    values: Floats
    unit: Unit | None

    @property
    def known(self) -> Floats:
        return self.values[~np.isnan(self.values)]

    @property
    def in_base_unit(self) -> Floats:
        return self.values * self.unit.size if self.unit else self.values


@dataclass
class Table:
    source: Source
    cells: dict[str, Cells]
    # The decimal mark that the file as a whole shows, if any.
    decimal: str | None = None
    warnings: list[str] = field(default_factory=list)
    _numbers: dict[str, Numbers | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.cells.values()), ()))

    def sample(self, name: str) -> list[str]:
        """Filled cells from all over a column of text."""
        cells = self.cells[name]
        if isinstance(cells, np.ndarray):
            return []
        filled = [cell for cell in cells if cell]
        spread = (cell.strip() for cell in filled[:: len(filled) // SAMPLE_CELLS + 1])
        return [cell for cell in spread if cell.lower() not in BLANKS]

    def numbers(self, name: str, *, whole: bool = False) -> Numbers | None:
        """None for a column that is empty or mostly words. `whole` says that it counts something."""
        if name not in self._numbers:
            cells = self.cells[name]
            found = Numbers(cells, None) if isinstance(cells, np.ndarray) else self._parse(name, cells, whole)
            values = np.where(np.abs(found.values) < LARGEST_VALUE, found.values, np.nan)
            # Dividing by anything smaller would overflow.
            values[np.abs(values) < 1 / LARGEST_VALUE] = 0.0
            is_empty = np.isnan(values).all()
            self._numbers[name] = None if is_empty else Numbers(values, found.unit or meaning_of(name).unit)
        return self._numbers[name]

    def required(self, name: str) -> Numbers:
        if numbers := self.numbers(name):
            return numbers
        first = next(iter(self.sample(name)), "")
        example = f"{self.where(first)} has {quoted(first)}" if first else "It is empty"
        raise CloudPulseError(
            f"Column {printable(name)} of {self.source.name} holds no numbers or times. {example}. "
            "Name another column."
        )

    def rows_where(self, name: str, is_so: Callable[[str], bool]) -> Flags:
        """Of a column of text."""
        cells = self.cells[name]
        found = set() if isinstance(cells, np.ndarray) else set(filter(is_so, set(cells)))
        return np.array([cell in found for cell in cells]) if found else np.zeros(len(cells), dtype=bool)

    def named(self, wanted: str, option: str) -> str:
        """The column that the user means."""
        for name in sorted(self.cells, key=lambda name: name != wanted):
            if name.lower() == wanted.strip().lower():
                return name
        raise CloudPulseError(
            f"{self.source.name} has no column {printable(wanted)} (found: {self.listing()}). "
            f"Give {option} one of those."
        )

    def listing(self) -> str:
        """Quoted, since what was taken for the header may be any line."""
        return quoted(", ".join(self.cells), MOST_LISTED)

    def where(self, cell: str) -> str:
        """The first place of a cell, for a message."""
        line = next((number for number, line in enumerate(self.source.lines(), 1) if cell in line), None)
        return f"{self.source.name}, line {line}" if line else self.source.name

    def skipped(self, name: str, cells: Sequence[str], what: str) -> None:
        if cells:
            self.warnings.append(
                f"{self.where(cells[0])}: {quoted(cells[0])} in column {printable(name)} is not {what}. "
                f"Left out {count(len(cells), 'such cell')}."
            )

    def _parse(self, name: str, cells: Sequence[str], whole: bool) -> Numbers:
        sample = self.sample(name)
        if sum(parse_quantity(cell) is not None for cell in sample) * 2 < len(sample):
            return Numbers(np.full(len(cells), np.nan), None)
        decimal = self._decimal_of(name, sample, whole)
        if decimal == ".":
            try:
                return Numbers(np.array([float(cell or "nan") for cell in cells]), None)
            except ValueError:
                pass  # Units, marks or words: each cell needs a closer look.
        parsed = {cell: parse_quantity(cell, decimal) for cell in dict.fromkeys(cells)}
        units = (quantity.unit for quantity in parsed.values() if quantity and quantity.unit)
        unit, stated = next(units, None), meaning_of(name).unit
        if unit and stated and not math.isnan(convert(1, unit, stated)):
            unit = stated
        values = {
            cell: convert(quantity.value, quantity.unit, unit) if quantity.unit and unit else quantity.value
            for cell, quantity in parsed.items()
            if quantity
        }
        odd = {cell for cell in parsed if math.isnan(values.get(cell, math.nan))}
        odd = {cell for cell in odd if cell.strip().lower() not in BLANKS}
        self.skipped(name, [cell for cell in cells if cell in odd], "a number")
        return Numbers(np.array([values.get(cell, math.nan) for cell in cells]), unit)

    def _decimal_of(self, name: str, sample: list[str], whole: bool) -> str:
        if own := decimal_mark(sample):
            return own
        dotted = [cell for cell in sample if reads_either_way(cell, ".")]
        # A count written as 1.000, 2.000, 3.000 may only have been given three decimals.
        if whole and dotted and len(dotted) < len(sample):
            return ","
        doubtful = next((cell for cell in sample if reads_either_way(cell, ",")), None)
        if doubtful and whole and not self.decimal:
            return "."
        if doubtful and not self.decimal:
            raise CloudPulseError(
                f"{self.where(doubtful)}: {quoted(doubtful)} in column {printable(name)} may mean "
                f"{quoted(doubtful.replace(',', '.'))} or {quoted(doubtful.replace(',', ''))}. "
                "Save the file with decimal points and no thousands separators."
            )
        return self.decimal or "."
