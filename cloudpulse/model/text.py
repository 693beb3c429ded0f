"""Numbers and outside text, made fit for a person to read."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from functools import lru_cache
from itertools import groupby
from typing import TextIO, TypeVar
from weakref import WeakSet

Key = TypeVar("Key")

# What `quoted` returns. These marks are used for nothing else.
QUOTATION = re.compile("“[^”]*”")
_NO_TERMINALS: WeakSet[TextIO] = WeakSet()


def printable(text: str) -> str:
    """Replace control characters, so that outside text cannot steer a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)


def is_terminal(stream: TextIO) -> bool:
    """A file is asked only once, since on a dead mount even this question hangs."""
    if stream not in _NO_TERMINALS and not stream.isatty():
        _NO_TERMINALS.add(stream)
    return stream not in _NO_TERMINALS


def shows_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def quoted(text: str, most: int = 80) -> str:
    """The one way to put a file's or a store's own text in a message: `--redact` knows it by its marks."""
    shown = printable(text[:most]).replace("”", '"')
    return f"“{shown}{'...' * (len(text) > most)}”"


def printable_lines(text: str) -> str:
    """For our own messages, in which a command to paste has a line to itself."""
    return "\n".join(map(printable, text.splitlines()))


def number(value: float) -> str:
    """About three significant digits, never in scientific notation."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    if value == 0:
        return "0"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def percents(shares: Mapping[Key, float]) -> dict[Key, int]:
    """Whole ones of 1 or more that add up as the shares do. Rounded one by one, they could come to 101."""
    whole = dict.fromkeys(shares, 1)
    for _ in range(round(100 * sum(shares.values())) - len(shares)):
        whole[max(shares, key=lambda key: 100 * shares[key] - whole[key])] += 1
    return whole


def duration(seconds: float) -> str:
    for limit, size, unit in ((0.9995, 1e-3, "ms"), (120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h")):
        if abs(seconds) < limit:
            amount = seconds / size
            return f"{number(round(amount) if abs(amount) >= 10 else float(f'{amount:.2g}'))} {unit}"
    return f"{seconds / 86_400:.1f} days"


def count(amount: float, noun: str) -> str:
    """Such as "1 core" or "2.5 cores"."""
    shown = number(amount)
    if shown == "1":
        return f"1 {noun}"
    return f"{shown} {noun}{'es' if noun.endswith('s') else 's'}"


def some_of(items: Sequence[str], most: int, joint: str = ", ") -> str:
    return joint.join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def iso_time(seconds: float) -> str:
    """Unix time as ISO 8601 in UTC, to the millisecond where it has a fraction."""
    moment = datetime.fromtimestamp(round(seconds, 3), timezone.utc)
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")[:-6] + "Z"


@lru_cache(maxsize=256)
def parse_cpu_list(text: str) -> frozenset[int]:
    """Such as "0-3,8"."""
    ranges = (part.split("-") for part in text.strip().split(",") if part)
    return frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))


@lru_cache(maxsize=8)
def format_cpu_list(cpus: frozenset[int]) -> str:
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
