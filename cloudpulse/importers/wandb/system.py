"""W&B's system metrics, under their old and new names, as signals.

`cpu` and `proc.*` are of the logging process alone, without its workers or the other ranks. As the job's
signals they would rule out what they never measured, so they are left out.
"""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from cloudpulse.importers.arrays import all_times, on_rows, per_second
from cloudpulse.importers.source import TooLarge
from cloudpulse.importers.wandb.curve import KeyValues
from cloudpulse.importers.wandb.records import items, name_of, number_of, time_of
from cloudpulse.model import signals
from cloudpulse.model.limits import LARGEST_VALUE
from cloudpulse.model.run import Floats, Run
from cloudpulse.steps.tables.protobuf import fields

MB = 1 << 20
# Enough for 16 GPUs and some disks.
MOST_CURVES = 256
# Three weeks of as many, read every 15 s.
MOST_CELLS = 40_000_000
# The host's and the GPUs' readings of one moment are written apart, within this many seconds.
SAME_MOMENT = 3.0
_TIME, _ITEMS = 2, 3

_OF_A_GPU = {
    "gpu": (signals.GPU_UTIL, 1.0),
    "memoryAllocated": (signals.GPU_MEM_FULL, 1.0),
    "memoryAllocatedBytes": (signals.GPU_MEM_USED, 1 / MB),
    "temp": (signals.GPU_TEMP, 1.0),
    "powerWatts": (signals.GPU_POWER, 1.0),
    "enforcedPowerLimitWatts": (signals.GPU_POWER_CAP, 1.0),
    "smClock": (signals.GPU_CLOCK, 1.0),
}
# These are totals so far.
_FLOWS = {
    "network.recv": (signals.NET_IN, 1 / MB),
    "network.sent": (signals.NET_OUT, 1 / MB),
    "disk.in": (signals.DISK_READ, 1.0),
    "disk.out": (signals.DISK_WRITE, 1.0),
}
_GPU = re.compile(r"gpu\.(process\.)?(\d{1,3})\.(\w+)", re.ASCII)
_DISK = re.compile(r"disk\.([A-Za-z0-9-]{1,32})\.in")
_CORE = "cpu.N"
_KEPT = re.compile(
    rf"gpu\.\d+\.(?:{'|'.join(_OF_A_GPU)}|powerPercent|uncorrectedMemoryErrors)|gpu\.process\.\d+\.gpu|network.*|disk\.(?:.*\.)?(?:in|out)"
    r"|cpu|memory(?:_percent)?|proc\.memory\.availableMB"
)


@lru_cache(maxsize=4096)
def _kept_name(key: bytes) -> str | None:
    name = name_of(key)
    if re.fullmatch(r"cpu\.\d+\.cpu_percent", name):
        return _CORE
    return name if _KEPT.fullmatch(name) else None


class System:
    def __init__(self) -> None:
        self._curves: dict[str, KeyValues] = defaultdict(KeyValues)
        self.last_time = 0.0
        self._last_names: set[str] = set()

    def add(self, message: bytes) -> None:
        time = time_of(next((value for number, value in fields(message) if number == _TIME), None))
        if math.isnan(time):
            return
        row: dict[str, float] = {}
        cores = []
        for key, text in items(message, _ITEMS):
            if (name := _kept_name(key)) is None:
                continue
            if name == "network":
                row |= _of_the_first_versions(text, row.get("cpu"))
            elif (value := number_of(text)) is not None and name == _CORE:
                cores.append(value)
            elif value is not None:
                row[name] = value
        if cores:
            row |= {signals.CPU_BUSY: sum(cores) / len(cores), signals.CPU_COUNT: len(cores)}
        if abs(time - self.last_time) > SAME_MOMENT or not self._last_names.isdisjoint(row):
            self.last_time, self._last_names = time, set()
        self._last_names.update(row)
        for name, value in row.items():
            if 0 <= value < LARGEST_VALUE and (name in self._curves or len(self._curves) < MOST_CURVES):
                self._curves[name].add(self.last_time, value)

    def as_run(self, file: str) -> Run:
        times = all_times(curve.times for curve in self._curves.values())
        if len(times) * len(self._curves) > MOST_CELLS:
            raise TooLarge(
                f"{file} has over {MOST_CELLS:,} cells of system metrics, the limit for a W&B run."
            )
        read = on_rows(times, ((name, curve.times, curve.values) for name, curve in self._curves.items()))
        with np.errstate(all="ignore"):
            found = [*_gpus(read), *_host(read, times)]
        return Run("", None, times, on_rows(times, ((name, times, values) for name, values in found)))


def _of_the_first_versions(network: bytes, cpu: float | None) -> dict[str, float]:
    """They nest the network's totals, and their `cpu` is the whole machine's."""
    totals = json.loads(network)
    found = {f"network.{way}": each for way, each in totals.items()} if isinstance(totals, dict) else {}
    return {
        name: each for name, each in {**found, signals.CPU_BUSY: cpu}.items() if isinstance(each, float | int)
    }


def _gpus(read: dict[str, Floats]) -> Iterator[tuple[str, Floats]]:
    for found in filter(None, map(_GPU.fullmatch, read)):
        (is_own, gpu, what), values = found.groups(), read[found.string]
        if is_own:
            yield signals.for_device(signals.GPU_HAS_JOB, gpu), np.where(np.isnan(values), np.nan, 1.0)
        elif what in _OF_A_GPU:
            signal, factor = _OF_A_GPU[what]
            yield signals.for_device(signal, gpu), values * factor
        elif what == "uncorrectedMemoryErrors":
            # The count may be of the card's whole life.
            yield signals.for_device(signals.GPU_ECC_ERRORS, gpu), values - np.nanmin(values)
        if what == "memoryAllocatedBytes":
            size = _whole(values / MB, read.get(f"gpu.{gpu}.memoryAllocated", np.nan))
            yield signals.for_device(signals.GPU_MEM_TOTAL, gpu), size
        if what == "powerWatts" and f"gpu.{gpu}.enforcedPowerLimitWatts" not in read:
            cap = _whole(values, read.get(f"gpu.{gpu}.powerPercent", np.nan))
            yield signals.for_device(signals.GPU_POWER_CAP, gpu), cap


def _host(read: dict[str, Floats], times: Floats) -> Iterator[tuple[str, Floats]]:
    yield from ((name, read[name]) for name in (signals.CPU_BUSY, signals.CPU_COUNT) if name in read)
    for name, totals in read.items():
        if name in _FLOWS:
            signal, factor = _FLOWS[name]
            yield signal, per_second(totals * factor, times)
        elif disk := _DISK.fullmatch(name):
            both = totals + read.get(f"disk.{disk[1]}.out", 0.0)
            yield signals.for_device(signals.EACH_DISK_THROUGHPUT, disk[1]), per_second(both, times)
    # Whatever its name says, it is the machine's. A sandbox may give a number that never moves.
    available = read.get("proc.memory.availableMB")
    if available is not None and np.nanmin(available) < np.nanmax(available):
        yield signals.MEM_AVAILABLE, available
        yield (
            signals.MEM_TOTAL,
            _whole(available, 100 - read.get("memory", read.get("memory_percent", np.nan))),
        )


def _whole(part: Floats, percent: Floats | float) -> Floats:
    """The one size that they are a part of. Rounding makes each row's own answer wander."""
    sizes = 100 * part / percent
    sizes = sizes[(sizes > 0) & (sizes < LARGEST_VALUE)]
    return np.where(np.isnan(part), np.nan, np.median(sizes).round() if len(sizes) else math.nan)
