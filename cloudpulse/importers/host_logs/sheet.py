"""A tool's numbers, gathered by device and time, and the run that they make."""

from __future__ import annotations

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat

import numpy as np

from cloudpulse.importers.arrays import all_times, measured, on_rows
from cloudpulse.importers.source import Source
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.limits import LARGEST_VALUE, TABLE_CELLS
from cloudpulse.model.run import Floats, Run

Columns = dict[str, Floats]

KB_PER_MB = 1024
NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)\s*(?:%|[A-Za-z/]{1,5})?")
# The device of what is measured for the whole machine.
MACHINE = ""


class Sheet:
    """Takes rows in any order. Of two numbers for one cell, the later stays."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._rows: dict[tuple[str, tuple[str, ...]], array[float]] = defaultdict(lambda: array("d"))

    def add(self, time: float, device: str, fields: tuple[str, ...], values: Iterable[float]) -> None:
        self._rows[device, fields].extend((time, *values))

    def by_device(self) -> tuple[Floats, dict[str, Columns]]:
        """Without the fields that never held a number."""
        blocks = {key: np.frombuffer(rows).reshape(-1, len(key[1]) + 1) for key, rows in self._rows.items()}
        times = all_times(block[:, 0] for block in blocks.values())
        self._source.check(len(times) * sum(len(fields) for _, fields in blocks), TABLE_CELLS, "a host log")
        parts: dict[str, list[tuple[str, Floats, Floats]]] = defaultdict(list)
        for (device, fields), block in blocks.items():
            parts[device] += zip(fields, repeat(block[:, 0]), block.T[1:])
        return times, {device: on_rows(times, own) for device, own in parts.items()}


def host_run(
    source: Source,
    tool: str,
    times: Floats,
    columns: Mapping[str, Floats],
    *,
    has_clock: bool = True,
    warnings: Iterable[str] = (),
) -> Run:
    columns = {name: np.where(np.abs(each) < LARGEST_VALUE, each, np.nan) for name, each in columns.items()}
    if not (columns := measured(columns)):
        raise CloudPulseError(f"{source.name} is {tool} output with no readings in it. Record for longer.")
    return Run(source.name, None, times, columns, has_clock, warnings=tuple(dict.fromkeys(warnings)))


@lru_cache(maxsize=1 << 14)
def number(cell: str) -> float:
    """The number in a cell, whatever its unit or decimal mark. NaN for `-`, `[N/A]` and words."""
    match = NUMBER.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))
    return float(match[1].replace(",", ".")) if match else math.nan


def plain_name(field: str) -> str:
    """A column's name for a field that the catalog lacks: `%memused` is `memused_pct`."""
    text = field.lower().replace("/s", "_per_s")
    name = "_".join(re.findall(r"[a-z0-9]+", text) + ["pct"] * ("%" in text)) or "value"
    return f"host_{name}" if name in signals.PROGRESS_COLUMNS else name
