"""What one cell holds: a number, perhaps with a unit."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cloudpulse.model.units import DAY
from cloudpulse.steps.numbers import GROUP_MARKS, MULTIPLES, decimal_mark_in, read_number
from cloudpulse.steps.units import UNITS, Unit, unit_named

BLANKS = frozenset(["", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "[n/a]", "nan", "null", "none", "nil"])

_NUMBER = re.compile(
    rf"[~≈']?\s*([-+−]?(?:\d(?:[.,\d]|[{GROUP_MARKS}](?=\d{{3}}))*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.S
)
_OUT_OF = re.compile(r"(?:/|of)\s*\d+")
_COLONS = re.compile(r"(?:(\d{1,4}) days?,? )?(?:(\d{1,5}):)?(\d{1,7}):(\d\d(?:[.,]\d+)?)")
_SPELT_OUT = re.compile(r"(?=\d+ ?[hm]\w* ?\d)(?:(\d+) ?hr? ?)?(?:(\d+) ?m(?:in)? ?)?(?:(\d+(?:\.\d+)?) ?s)?")


class Quantity(NamedTuple):
    value: float
    unit: Unit | None = None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of these numbers show to be the decimal one. 1,234 shows nothing."""
    matches = filter(None, (_NUMBER.fullmatch(cell.strip()) for cell in cells))
    votes = [decimal_mark_in(match[1]) for match in matches if not match[2] or parse_quantity(match[0])]
    return max(".,", key=votes.count) if any(votes) else None


def reads_either_way(cell: str, mark: str) -> bool:
    """Whether `mark` may be a decimal mark or part the thousands."""
    match = _NUMBER.fullmatch(cell.strip())
    return bool(match and mark in match[1] and not decimal_mark_in(match[1]))


def parse_quantity(cell: str, decimal: str = ".") -> Quantity | None:
    """Such as 22.1, 82%, 1.5 GiB, 3.2s/it, 120/500 (which is 120) or 1:02:03 (in seconds)."""
    cell = (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip()
    if span := _COLONS.fullmatch(cell) or _SPELT_OUT.fullmatch(cell):
        parts = (float(part.replace(",", ".")) for part in reversed(span.groups("0")))
        return Quantity(
            sum(part * size for part, size in zip(parts, (1, 60, 3600, DAY), strict=False)), UNITS["s"]
        )
    match = _NUMBER.fullmatch(cell)
    if not match:
        return None
    digits, suffix = match.groups()
    unit = _unit(suffix) if suffix else None
    if suffix and not (unit or suffix in MULTIPLES or _OUT_OF.fullmatch(suffix)):
        return None
    try:
        value = read_number(digits + suffix if suffix in MULTIPLES else digits, decimal)[0]
    except ValueError:
        return None
    return Quantity(value, unit) if math.isfinite(value) else None


@lru_cache(maxsize=256)
def _unit(suffix: str) -> Unit | None:
    return UNITS["per_s"] if suffix == "/s" else unit_named(suffix)
