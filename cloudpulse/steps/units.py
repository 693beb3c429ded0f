"""The units that people print, in a label or beside a value."""

from __future__ import annotations

import math
import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Dimension(Enum):
    TIME = auto()
    STEP_TIME = auto()
    STEP_RATE = auto()
    FREQUENCY = auto()
    SHARE = auto()
    SIZE = auto()
    FLOW = auto()
    CLOCK_SPEED = auto()
    TEMPERATURE = auto()
    POWER = auto()


class Unit(NamedTuple):
    measure: Dimension
    # In seconds, MB, MHz, and so on.
    size: float = 1.0


STEP_WORDS = (
    "it its itr itrs iter iters iteration iterations step steps batch batches minibatch minibatches "
    "update updates upd updt"
)
_TIMES = {
    "ns": 1e-9,
    "us µs μs usec microseconds": 1e-6,
    "ms msec msecs millis millisecond milliseconds": 1e-3,
    "s sec secs second seconds": 1.0,
    "min mins minute minutes": 60.0,
    "h hr hrs hour hours": 3600.0,
}
_SIZES = {"b bytes": 2.0**-20, "kb kib": 2.0**-10, "mb mib": 1.0, "gb gib": 2.0**10, "tb tib": 2.0**20}
_OTHERS = {
    "pct percent percentage perc": Unit(Dimension.SHARE),
    "mhz": Unit(Dimension.CLOCK_SPEED),
    "ghz": Unit(Dimension.CLOCK_SPEED, 1e3),
    "khz": Unit(Dimension.CLOCK_SPEED, 1e-3),
    "c degc celsius": Unit(Dimension.TEMPERATURE),
    "w watts": Unit(Dimension.POWER),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+|/")
# Units whose capitals do not begin a new word.
_MIXED_CASE = re.compile(r"[KMGT]iB|[kMG]Hz|kB|vCPU|(?<=[A-Z]{3})s\b")


def _units() -> dict[str, Unit]:
    units = {word: unit for words, unit in _OTHERS.items() for word in words.split()}
    sizes = {word: size for words, size in _SIZES.items() for word in words.split()}
    units |= {word: Unit(Dimension.SIZE, size) for word, size in sizes.items()}
    # A thousand spellings share a few dozen units.
    unit_of = cache(Unit)
    for time, seconds in ((word, size) for words, size in _TIMES.items() for word in words.split()):
        units[time] = Unit(Dimension.TIME, seconds)
        units[f"per_{time}"] = Unit(Dimension.FREQUENCY, 1 / seconds)
        for link in ("_per_", "_"):
            units |= {
                word + link + time: unit_of(Dimension.FLOW, size / seconds) for word, size in sizes.items()
            }
        for step in STEP_WORDS.split():
            units[f"{step}_per_{time}"] = unit_of(Dimension.STEP_RATE, 1 / seconds)
            units[f"{time}_per_{step}"] = unit_of(Dimension.STEP_TIME, seconds)
    return units


UNITS = _units()
# "m" and "d" are units only after a number.
SECONDS = {name: unit.size for name, unit in UNITS.items() if unit.measure is Dimension.TIME}
SECONDS |= {"m": 60.0, "d": 86_400.0, "day": 86_400.0, "days": 86_400.0}


def words_of(text: str) -> list[str]:
    """In lower case. A slash is "per" within a unit, and elsewhere only parts a group from a name."""
    text = _MIXED_CASE.sub(lambda match: match[0].upper(), text).replace("%", " pct ")
    words = [word.lower() for word in _WORD.findall(text)]
    for index in range(1, len(words) - 1):
        if words[index] == "/":
            before, after = words[index - 1], words[index + 1]
            ends_name = index + 2 == len(words)
            before = "s" if before == "time" and not after.endswith("s") else before
            if f"{before}_per_{after}" in UNITS or (ends_name and f"per_{after}" in UNITS):
                words[index] = "per"
    return [word for word in words if word != "/"]


def unit_named(text: str) -> Unit | None:
    return UNITS.get("_".join(words_of(text.lower())))


def convert(value: float, unit: Unit, to: Unit) -> float:
    """NaN where the two measure different things. tqdm goes from it/s to s/it within one column."""
    if unit.measure is to.measure:
        return value * unit.size / to.size
    if {unit.measure, to.measure} == {Dimension.STEP_RATE, Dimension.STEP_TIME} and value:
        return 1 / (value * unit.size) / to.size
    return math.nan
