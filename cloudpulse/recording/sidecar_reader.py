"""Records from the lines of `log.meta.jsonl`, checked against the types of their fields."""

from __future__ import annotations

import gzip
import json
import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from cloudpulse.model.limits import MOST_WHOLE_BYTES, most_seconds
from cloudpulse.model.records import Frame, OfRank, Profile, Record
from cloudpulse.model.text import count
from cloudpulse.recording.lines import MAX_LINE_BYTES
from cloudpulse.recording.sidecar import refuse_newer_format, sidecar_path

SHARED_FRAMES = 4096
# A crash damages a line or two. With this many, it is no sidecar.
MOST_DAMAGED_LINES = 10_000
# Two months of a profile each ten seconds.
MOST_LINES = 500_000
# No count, size or time comes near this, and sums of such numbers still fit a float.
LARGEST_NUMBER = 1e19
_FOLDED = bytes.maketrans(b"123456789E", b"000000000e")
_MANY_DIGITS = b"0" * 19

_FRAME_FIELDS = tuple(field.name for field in fields(Frame))


class _PastLimit(Exception):
    """The message names it."""


def read_sidecar(recording: Path) -> tuple[list[Record], list[str]]:
    """The records that can be read, in the order of their lines, and a warning if some cannot."""
    path = sidecar_path(recording)
    kinds = dict(_kinds(Record))
    records: list[Record] = []
    damaged = 0
    try:
        for line in _lines(path):
            if b'"format"' in line:
                refuse_newer_format(recording, line)
            if damaged >= MOST_DAMAGED_LINES:
                raise _PastLimit(f"{MOST_DAMAGED_LINES:,} damaged lines")
            try:
                entry = parse(line)
                if entry["kind"] in kinds and entry.get("record", entry)["kind"] in kinds:
                    records.append(_record(entry, kinds))
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                is_being_written = line.startswith(b"{") and not line.endswith(b"\n")
                damaged += not is_being_written and not line.isspace()
    except _PastLimit as limit:
        return records, [f"Read {path} only up to the limit of {limit}. Later names and facts are missing."]
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "its gzip file is damaged"
        return records, [f"Cannot read {path} ({reason}), so names and facts are missing."]
    warning = f"Skipped {count(damaged, 'damaged line')} of {path}, so some names and facts may be missing."
    return records, [warning] if damaged else []


def _lines(path: Path) -> Iterator[bytes]:
    """It may have been gzipped with its recording."""
    packed = path.with_name(f"{path.name}.gz")
    stored = next((each for each in (path, packed) if each.is_file()), None)
    if stored is None:
        return
    stored_bytes, size, began = stored.stat().st_size, 0, time.thread_time()
    with path.open("rb") if stored == path else gzip.open(packed) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b"")):
            if (size := size + len(line)) > MOST_WHOLE_BYTES or number >= MOST_LINES:
                raise _PastLimit(f"{MOST_WHOLE_BYTES >> 20} MiB or {MOST_LINES:,} lines")
            if stored == packed and time.thread_time() - began > (
                seconds := most_seconds(stored_bytes, size)
            ):
                raise _PastLimit(f"{seconds:.0f} s for a gzip file that expands so much")
            yield line


def _kinds(base: type[Record]) -> Iterator[tuple[str, type[Record]]]:
    for subclass in base.__subclasses__():
        if "kind" in vars(subclass):
            yield subclass.kind, subclass
        yield from _kinds(subclass)


def parse(line: bytes) -> Any:
    """Raises ValueError unless it is JSON, with no number too large."""
    folded = line.translate(_FOLDED)
    # msgspec would take any number, and refuse the escapes in a name that was not UTF-8.
    if b"0e" in folded or _MANY_DIGITS in folded or b"\\" in line:
        return json.loads(line, parse_int=_whole, parse_float=_real, parse_constant=_real)
    return msgspec.json.decode(line)


def _record(entry: Any, kinds: Mapping[str, type[Record]]) -> Record:
    if entry["kind"] == Profile.kind and isinstance(frames := entry["frames"], list):
        entry["frames"] = [_frame(*map(frame.get, _FRAME_FIELDS)) for frame in frames]
    record = msgspec.convert(entry, kinds[entry["kind"]], str_keys=True)
    return replace(record, record=_record(entry["record"], kinds)) if isinstance(record, OfRank) else record


@lru_cache(maxsize=SHARED_FRAMES)  # Every profile names much the same frames again.
def _frame(*values: Any) -> Frame:
    return msgspec.convert(dict(zip(_FRAME_FIELDS, values, strict=True)), Frame)


def _whole(text: str) -> int:
    _real(text)
    return int(text)


def _real(text: str) -> float:
    if not abs(value := float(text)) < LARGEST_NUMBER:
        raise ValueError("no count or measurement")
    return value
