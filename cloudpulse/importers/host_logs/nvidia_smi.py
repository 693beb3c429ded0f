"""`nvidia-smi --query-gpu=FIELDS --format=csv`: a header of field names, then a row for each GPU in turn."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from cloudpulse.importers.host_logs.rows import Fields, ToolRow, first_lines, is_table, rows, unstamped
from cloudpulse.importers.host_logs.sheet import Columns, Sheet, host_run, number, plain_name
from cloudpulse.importers.source import Source
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Run
from cloudpulse.model.text import quoted
from cloudpulse.steps.tables.layout import split_row

# Where several fields give one signal, the first that is there is taken.
FIELDS = {
    signals.GPU_UTIL: ("utilization.gpu",),
    signals.GPU_MEM_USED: ("memory.used",),
    signals.GPU_MEM_TOTAL: ("memory.total",),
    signals.GPU_CLOCK: ("clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr"),
    signals.GPU_MAX_CLOCK: ("clocks.max.sm", "clocks.max.graphics", "clocks.max.gr"),
    signals.GPU_TEMP: ("temperature.gpu",),
    signals.GPU_POWER: ("power.draw", "power.draw.average", "power.draw.instant"),
    signals.GPU_POWER_CAP: ("enforced.power.limit", "power.limit"),
    signals.GPU_DEFAULT_POWER_CAP: ("power.default_limit",),
    signals.GPU_PSTATE: ("pstate",),
    signals.GPU_PCIE_GEN: ("pcie.link.gen.current", "pcie.link.gen.gpucurrent"),
    signals.GPU_PCIE_WIDTH: ("pcie.link.width.current",),
    signals.GPU_ECC_ERRORS: ("ecc.errors.uncorrected.volatile.total",),
}
# NVML's bit for each reason why a clock is lowered, and the signal that it counts towards.
REASONS = {
    "sw_power_cap": (0x04, signals.GPU_POWER_SLOWDOWN),
    "hw_slowdown": (0x08, signals.GPU_HARDWARE_SLOWDOWN),
    "sw_thermal_slowdown": (0x20, signals.GPU_HEAT_SLOWDOWN),
    "hw_thermal_slowdown": (0x40, signals.GPU_HEAT_SLOWDOWN),
    "hw_power_brake_slowdown": (0x80, signals.GPU_HARDWARE_SLOWDOWN),
}
REASON_FIELD = re.compile(r"clocks_(?:throttle|event)_reasons\.(\w+)")
IDENTITIES = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id", "serial", "gpu_serial")
TIME_FIELDS = ("timestamp", "time", "date", "datetime")
LABEL_FIELD = re.compile(r"(gpu_)?name|count|.*version.*|pci\..*|inforom\..*")
GPU_FIELD = re.compile(
    r"\b(utilization\.(gpu|memory)|memory\.(used|free)|temperature\.gpu|power\.draw|pcie\.link\."
    r"|clocks\.(current\.|sm|gr)|clocks_(throttle|event)_reasons\.|ecc\.errors\.)",
    re.IGNORECASE,
)
# With one of these it is somebody's own table of a run, and its progress must not be lost.
PROGRESS_FIELDS = {"step", "global_step", "iter", "iteration", "epoch", "it/s", "it_per_s", "s/it"}
HEADERLESS_ROW = re.compile(r"\d (%|MiB|MHz|W)(, |$)|^(\d+, )?\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}, ")
QUERY_CELL = re.compile(r"[\d.,]+ ?(%|MiB|MHz|W)?|P\d+|0x\w+|(Not )?Active|\[.*\]|N/A")
MOST_GPUS = 16
# One query's rows are milliseconds apart, and up to this far on a busy machine.
SLOWEST_ROW = 0.25
ROWS_TO_COUNT_BY = 2000


class Rounds:
    """One query's rows share a time, so that its GPUs can be compared. With no clock, the queries are counted."""

    def __init__(self) -> None:
        self.has_clock = False
        self.gpus: set[str] = set()
        self._time = -1.0

    def time_of(self, gpu: str, time: float | None) -> float:
        if gpu in self.gpus or not self.gpus:
            self.gpus.clear()
            self.has_clock |= time is not None
            self._time = self._time + 1 if time is None else time
        self.gpus.add(gpu)
        return self._time


def read_nvidia_smi(source: Source) -> Run | None:
    header = next(filter(_fields, first_lines(source)), "")
    delimiter = _delimiter(header)
    if not header or not is_table(source, _fields, lambda line: _is_row(line, header)):
        _refuse_headerless(source)
        return None
    sample = list(islice(_timed_rows(source, delimiter), ROWS_TO_COUNT_BY))
    is_unnamed = bool(sample) and _cell(sample[0], IDENTITIES) is None
    gpu_count = _count_gpus(sample) if is_unnamed else 1
    sheet, rounds, previous = Sheet(source), Rounds(), 0.0
    numbers: dict[str, int] = {}
    for row in _timed_rows(source, delimiter):
        if rounds.has_clock and row.time is None:
            continue
        if (index := number(_cell(row, ("index",)) or "")) >= 0:
            gpu = f"{index:.0f}"
        elif identity := _cell(row, IDENTITIES):
            gpu = str(numbers.setdefault(identity, len(numbers)))
        else:
            is_late = row.time is not None and abs(row.time - previous) > 2 * SLOWEST_ROW
            gpu = str(0 if is_late or row.follows_header else len(rounds.gpus) % gpu_count)
        previous = row.time or 0.0
        sheet.add(rounds.time_of(gpu, row.time), gpu, row.fields, map(_value, row.cells))
    times, gpus = sheet.by_device()
    columns = {name.format(gpu): values for gpu in gpus for name, values in _columns(gpus[gpu]).items()}
    doubt = [f"{source.name} has neither `index` nor `timestamp`, and was read as one GPU's."]
    warnings = doubt if is_unnamed and gpu_count == 1 and not rounds.has_clock else []
    return host_run(source, "nvidia-smi", times, columns, has_clock=rounds.has_clock, warnings=warnings)


def _fields(line: str) -> Fields | None:
    """With their units, as in `memory.used [MiB]`."""
    if line[0].isdigit() or not GPU_FIELD.search(line) or "--query" in line:
        return None
    fields = tuple(split_row(line, _delimiter(line)))
    names = [_name(field) for field in fields]
    has_a_field = any(GPU_FIELD.match(name) and re.fullmatch(r"[\w.]+", name) for name in names)
    return fields if has_a_field and PROGRESS_FIELDS.isdisjoint(names) else None


def _is_row(line: str, header: str) -> bool:
    cells, fields = (split_row(text, _delimiter(header)) for text in (line, header))
    return len(cells) == len(fields) and any(map(QUERY_CELL.fullmatch, cells))


def _refuse_headerless(source: Source) -> None:
    rows = [line.split(", ") for line in first_lines(source)]
    # All cells but a time and the GPU's name or id are bare values.
    is_values = all(
        len(row) > 1 and 2 * sum(map(bool, map(QUERY_CELL.fullmatch, row))) >= len(row) for row in rows
    )
    if rows and is_values and HEADERLESS_ROW.search(", ".join(rows[0])):
        raise CloudPulseError(
            f"{source.name} looks like nvidia-smi output with `noheader`, so its columns are not known. "
            "Put the fields that you gave --query-gpu on a first line, such as "
            "`timestamp, utilization.gpu, memory.used`."
        )


def _timed_rows(source: Source, delimiter: str) -> Iterator[ToolRow]:
    read_time = source.stamps.in_order()

    def split(line: str, _: Fields) -> list[str]:
        return split_row(line, delimiter) if '"' in line else [*map(str.strip, line.split(delimiter))]

    for row in rows(source, unstamped(source), _fields, split):
        if (stamp := _cell(row, TIME_FIELDS)) is None:
            yield row
        # Without their seconds, one query's rows cannot be told from the next one's.
        elif stamp.count(":") != 1 and (time := read_time(stamp)) is not None:
            # A time is no value, and each new one would push another out of the cache.
            row.cells[row.cells.index(stamp)] = ""
            yield ToolRow(time, row.fields, row.cells, row.follows_header)
        elif row.follows_header and re.search(r"\d", stamp):
            raise CloudPulseError(
                f"{source.name}: the time {quoted(stamp)} lacks a part. "
                "Give the file as nvidia-smi wrote it, with times such as 2026/01/31 14:02:11.000."
            )


def _delimiter(header: str) -> str:
    return max(",;\t|", key=header.count)


def _name(field: str) -> str:
    return field.partition("[")[0].strip("# ").lower()


@lru_cache(maxsize=64)
def _place(fields: Fields, wanted: Fields) -> int | None:
    """Of the first of the wanted fields that is there."""
    names = [_name(field) for field in fields]
    return next((names.index(name) for name in wanted if name in names), None)


def _cell(row: ToolRow, wanted: Fields) -> str | None:
    place = _place(row.fields, wanted)
    return None if place is None else row.cells[place]


@lru_cache(maxsize=1 << 14)
def _value(cell: str) -> float:
    """Also a P-state, a mask of reasons, and whether one is active."""
    if re.fullmatch("0x[0-9a-f]{1,16}", lower := cell.lower()):
        return int(cell, 16) & 0xFFFF
    return float(lower == "active") if lower.endswith("active") else number(cell.removeprefix("P"))


def _columns(fields: Columns) -> Columns:
    """One GPU's, under names with `{}` for its number."""
    known = {_place(tuple(fields), wanted): template for template, wanted in FIELDS.items()}
    columns: Columns = {}
    for place, (field, values) in enumerate(fields.items()):
        if reason := REASON_FIELD.fullmatch(name := _name(field)):
            for each, (bit, template) in REASONS.items():
                if reason[1] in (each, "active"):
                    share = 100 * (values if reason[1] == each else values // bit % 2)
                    columns[template] = np.fmax(columns.get(template, share), share)
        elif name and name not in IDENTITIES + TIME_FIELDS and not LABEL_FIELD.fullmatch(name):
            columns[known.get(place) or "gpu{}_" + plain_name(field)] = values
    return columns


def _count_gpus(rows: Sequence[ToolRow]) -> int:
    """With no index, a query shows as a burst of rows, as a repeated header, or as a cycle of names."""
    starts = [place for place, row in enumerate(rows) if row.follows_header]
    if len(rows) > 1 and rows[0].time is not None:
        gaps = np.abs(np.diff([row.time or 0.0 for row in rows]))
        between_queries = np.quantile(gaps, 1 - 0.5 / MOST_GPUS)
        if np.quantile(gaps, 0.25) > min(SLOWEST_ROW, between_queries / 2):
            return 1
        starts = [0, *(np.flatnonzero(gaps > between_queries / 2) + 1).tolist()]
    sizes = Counter(np.diff(starts).tolist())
    for size, seen in sizes.most_common(1):
        if size <= MOST_GPUS and 2 * seen > sizes.total():
            return int(size)
    names = [_cell(row, ("name", "gpu_name")) for row in rows]
    return next((size for size in range(1, MOST_GPUS + 1) if names[size:] == names[:-size]), 1)
