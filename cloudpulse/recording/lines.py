"""What one line of `log.csv` means, for the writer that continues a file and the reader alike."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import datetime, timezone

from cloudpulse.model import signals
from cloudpulse.model.limits import LATEST_TIME
from cloudpulse.steps.dates import Stamps

# A machine with 16 GPUs and 100 disks needs under 1,000 columns, and 10 kB a line.
MAX_COLUMNS = 4096
MAX_LINE_BYTES = 1 << 20

# A row that lost its beginning must not pass for a date in another spelling.
_ISO_START = re.compile(r"\s*\d{4}-\d\d-\d\d[T ]\d")


def cells(line: bytes) -> list[str]:
    text = line.decode(errors="replace").lstrip("\ufeff").rstrip("\r\n")
    if '"' not in text:
        return text.split(",")
    import csv  # Our own rows have no quotes.

    try:
        return next(csv.reader([text], skipinitialspace=True))
    except csv.Error:
        return []


def column_names(header: bytes) -> list[str]:
    """The header's names, with ours spelt as the catalog does."""
    names = [name.strip() for name in cells(header)]
    return [name.lower() if name.lower() in signals.CATALOG else name for name in names]


def is_recording(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a recording, the agent's or one written by hand."""
    header, _, rest = head.partition(b"\n")
    names = column_names(header)
    if names[:1] != [signals.TIME] or b"\0" in header:
        return False
    ours = {name for name in names[1:MAX_COLUMNS] if signals.describe(name).meaning}
    if ours == {signals.STEP}:
        # Anyone's table may have these two names, and there `time` is often how long a step took.
        return any(_ISO_START.match(cell) for cell in cells(rest.partition(b"\n")[0])[:1])
    return bool(ours)


def is_torn(unended_line: bytes, names: Sequence[str]) -> bool:
    """The agent ends every line that it finishes; a person may not end the last."""
    return signals.STEP_AGE in names or len(cells(unended_line)) < len(names)


def parse_number(cell: str) -> float:
    """NaN for anything that is not a finite number."""
    try:
        value = float(cell or "nan")
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def parse_time(cell: str) -> float:
    """Unix seconds from ISO 8601 (UTC unless it says otherwise) or a number of seconds, or else NaN."""
    seconds = Stamps(zone=timezone.utc).parse(cell) if _ISO_START.match(cell) else parse_number(cell)
    return seconds if seconds is not None and 0 <= seconds < LATEST_TIME else math.nan


def format_time(seconds: float) -> str:
    """Always to the millisecond: pandas takes the format of a whole column from its first cell."""
    return (
        datetime.fromtimestamp(round(seconds, 3), timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"
    )


def format_number(column: str, value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    if value == 0:
        return "0"
    if column in (signals.STEP, signals.STEP_AGE):
        # Rates come from differences of these, so they keep their decimals however large they grow.
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
