"""`vmstat`, with or without -t, -w, -a and -S, or with a time put on each line by `ts` or awk."""

from __future__ import annotations

import re

import numpy as np

from cloudpulse.importers.host_logs.rows import Fields, is_table, rows, stamped
from cloudpulse.importers.host_logs.sheet import KB_PER_MB, MACHINE, Sheet, host_run, number, plain_name
from cloudpulse.importers.source import Source
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Flags, Floats, Run

HEADER = re.compile(r"\br\s+b\s+swpd\s+free\b.*")
ROW = re.compile(r"procs\W+memory|(\d+\s+){14}\d")
SIZES = {
    "swpd": signals.SWAP_USED,
    "si": signals.SWAP_IN,
    "so": signals.SWAP_OUT,
    "free": "mem_free_mb",
    "buff": "mem_buffers_mb",
    "cache": "mem_cache_mb",
    "inact": "mem_inactive_mb",
    "active": "mem_active_mb",
}
BLOCKS = {"bi": signals.DISK_READ, "bo": signals.DISK_WRITE}
OTHERS = {
    "r": signals.TASKS_RUNNABLE,
    "b": "tasks_blocked",
    "in": "interrupts_per_s",
    "cs": "context_switches_per_s",
    "sy": "system_pct",
    "gu": "guest_pct",
    "wa": signals.CPU_IOWAIT,
    "st": signals.CPU_STEAL,
}
# These only restate how busy the CPUs are.
IN_BUSY = ("us", "id")
PAGE_KB = 4
# No machine has less than this many KB to spare at its best, or more than that many MB.
FEWEST_KB, MOST_MB = 32_768, 2_200_000


def read_vmstat(source: Source) -> Run | None:
    if not is_table(source, HEADER.search, ROW.search):
        return None
    sheet, has_clock, after_headers = Sheet(source), False, []
    found = rows(source, stamped(source, _zone), _fields, lambda line, fields: line.split()[-len(fields) :])
    for place, row in enumerate(row for row in found if "".join(row.cells).isdecimal()):
        if row.time is None and has_clock:
            continue
        has_clock, time = row.time is not None, place if row.time is None else row.time
        after_headers += [time] * row.follows_header
        sheet.add(time, MACHINE, row.fields, map(number, row.cells))
    times, devices = sheet.by_device()
    raw, keep = devices.get(MACHINE, {}), ~_since_boot(times, after_headers)
    if raw and not keep.any():
        raise CloudPulseError(
            f"{source.name} holds only vmstat's first row, which is an average since boot. "
            "Record with an interval: `vmstat -t 1`."
        )
    mb_per_unit, warnings = _unit(source, raw)
    columns = _columns({field: values[keep] for field, values in raw.items()}, mb_per_unit)
    return host_run(source, "vmstat", times[keep], columns, has_clock=has_clock, warnings=warnings)


def _fields(line: str) -> Fields | None:
    header = HEADER.search(line) if "swpd" in line else None
    return tuple(filter(str.islower, header[0].split())) if header else None


def _zone(line: str) -> str | None:
    """With -t the last heading is the time zone's name."""
    return last if "swpd" in line and not (last := line.split()[-1]).islower() else None


def _since_boot(times: Floats, after_headers: list[float]) -> Flags:
    """Each start of vmstat gives one such row. Its header also repeats, but then with no gap in time."""
    is_first = np.isin(times, after_headers)
    if is_first.all():
        return is_first
    gaps = np.diff(times, prepend=-np.inf)
    is_restart: Flags = is_first & (gaps > np.median(gaps[~is_first]) + 1)
    return is_restart


def _unit(source: Source, raw: dict[str, Floats]) -> tuple[float, list[str]]:
    """The output does not show -S. But in the default unit every size is a whole number of pages."""
    sizes = np.array([raw[field] for field in ("free", "buff", "cache", "inact", "active") if field in raw])
    most = np.nansum(sizes, axis=0).max() if sizes.size else FEWEST_KB
    if most >= FEWEST_KB and not np.nansum(sizes % PAGE_KB):
        return 1 / KB_PER_MB, []
    if most > MOST_MB:
        return 1000 / 2**20, []
    doubt = [f"{source.name} does not show its unit of memory, and was read as from `vmstat -S M`."]
    return 1.0, doubt if most >= FEWEST_KB else []


def _columns(raw: dict[str, Floats], mb_per_unit: float) -> dict[str, Floats]:
    columns = {}
    if "id" in raw:
        columns[signals.CPU_BUSY] = np.maximum(100 - raw["id"] - raw.get("wa", 0) - raw.get("st", 0), 0)
    if {"free", "buff", "cache"} <= raw.keys():
        columns[signals.MEM_AVAILABLE] = (raw["free"] + raw["buff"] + raw["cache"]) * mb_per_unit
    for field, values in raw.items():
        if field in SIZES:
            columns[SIZES[field]] = values * mb_per_unit
        elif field in BLOCKS:
            columns[BLOCKS[field]] = values / KB_PER_MB
        elif field not in IN_BUSY:
            columns[OTHERS.get(field) or plain_name(field)] = values
    return columns
