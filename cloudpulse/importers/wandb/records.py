"""The records of a .wandb file.

A header of 7 bytes opens the first block of 32 KiB. Blocks hold chunks: a CRC-32 of type and data, a length,
a type, and data. A record is one chunk, or several in successive blocks, and is a protobuf message with one
field that says what it is.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum

from cloudpulse.importers.source import Source
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.steps.tables.protobuf import fields

MAGIC, VERSION = b":W&B\xe1\xbe", b"\0"
BLOCK_BYTES = 32 << 10
# A row of ten thousand metrics takes a twentieth of this.
LARGEST_RECORD = 16 << 20
# No counter or signal has a longer name, and no number needs a second byte for its length.
LONGEST_KEY, LONGEST_VALUE = 300, 128
# Of dates from 2001 to 2286. Any other is damage, or a key of the job's own.
EARLIEST, LATEST = 1e9, 1e10

_CHUNK = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
# The key of an item's last field, its value as JSON.
_VALUE = b"\x82\x01"


class RecordKind(IntEnum):
    """The records that are read. The config, the summary and all others are passed over."""

    HISTORY = 2
    OUTPUT = 4
    STATS = 7
    RAW_OUTPUT = 13
    RUN = 17
    EXIT = 18
    ENVIRONMENT = 26


class RecordFile:
    def __init__(self, source: Source) -> None:
        if source.head[len(MAGIC) : len(MAGIC) + 1] not in (VERSION, b""):
            raise CloudPulseError(f"{source.name} is in a newer W&B format than this CloudPulse reads.")
        self._source = source
        self.is_torn = self.is_damaged = self.has_oversized = False

    def __iter__(self) -> Iterator[bytes]:
        parts: list[bytes] = []
        for kind, data in self._chunks():
            if kind == _WHOLE:
                yield data
            elif kind == _LAST and parts:
                yield b"".join((*parts, data))
            if kind == _MIDDLE and parts and len(parts) < LARGEST_RECORD // BLOCK_BYTES:
                parts.append(data)
            else:
                self.has_oversized |= kind == _MIDDLE and bool(parts)
                parts = [data] if kind == _FIRST else []
        self.is_torn |= bool(parts)

    def _chunks(self) -> Iterator[tuple[int, bytes]]:
        """Damage costs the rest of its block, and comes as a chunk of no type."""
        seeds = [zlib.crc32(bytes([kind])) for kind in range(256)]
        place = len(MAGIC + VERSION)
        for block in self._source.pieces(BLOCK_BYTES):
            while place + _CHUNK.size <= len(block):
                crc, size, kind = _CHUNK.unpack_from(block, place)
                place += _CHUNK.size + size
                data = block[place - size : place]
                if zlib.crc32(data, seeds[kind]) != crc:
                    is_cut = len(block) < place <= BLOCK_BYTES
                    self.is_torn |= is_cut
                    self.is_damaged |= not is_cut
                    yield 0, b""
                    break
                yield kind, data
            place = 0


def items(message: bytes, field: int) -> Iterator[tuple[bytes, bytes]]:
    """Each item's key, still encoded since few are wanted, and its value."""
    for number, item in fields(message):
        if number == field and isinstance(item, bytes):
            key, _, value = item.partition(_VALUE)
            if len(key) <= LONGEST_KEY:
                yield key, value[1:LONGEST_VALUE]


def name_of(key: bytes) -> str:
    """A key is one name, or the names on the way into a nested value."""
    return "/".join(text_of(part) for number, part in fields(key) if number in (1, 2))


def number_of(value: bytes) -> float | None:
    try:
        return float(value.strip(b'"'))
    except ValueError:
        return None


def text_of(value: int | bytes | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""


def time_of(stamp: int | bytes | None) -> float:
    """Of a protobuf Timestamp, or NaN."""
    parts = dict(fields(stamp)) if isinstance(stamp, bytes) else {}
    seconds, nanos = parts.get(1), parts.get(2, 0)
    time = seconds + nanos / 1e9 if isinstance(seconds, int) and isinstance(nanos, int) else math.nan
    return time if EARLIEST < time < LATEST else math.nan
