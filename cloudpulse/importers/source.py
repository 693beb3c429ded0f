"""A file as people have it: gzipped, piped in, or saved in another encoding."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import math
import os
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.limits import (
    MOST_COPIED_BYTES,
    MOST_FILE_BYTES,
    MOST_PACKING,
    MOST_TINY_LINES,
    MOST_WHOLE_BYTES,
    TABLE_BYTES,
    TABLE_CELLS,
    TABLE_ROWS,
    TIMED_PACKING,
    TINY_LINE_BYTES,
    WHOLE_BYTES,
    WHOLE_ROWS,
    WHOLE_VALUES,
    InputLimit,
    most_seconds,
)
from cloudpulse.steps.dates import Stamps

HEAD_BYTES = 1 << 18
CHUNK_BYTES = 2 << 20
# Longer lines are cut here. A table's row of a thousand columns is far shorter.
LONGEST_LINE = 1 << 20
# Even an empty cell takes a byte, unless it was left off the end of its row.
MOST_CELLS_A_BYTE = 2
UNPACK_IT = "If it is a log, unpack it and name that."
GZIP_MAGIC = b"\x1f\x8b"


class TooLarge(CloudPulseError):
    """The message names the limit."""


class Shape(NamedTuple):
    lines: int
    # Exact from HEAD_BYTES on.
    longest_line: int


@dataclass
class ReadSoFar:
    name: str = ""
    share: float = 0.0


# Set by whoever wants to show how far a long text has been read.
READ_SO_FAR: ContextVar[ReadSoFar | None] = ContextVar("read_so_far", default=None)


@dataclass(frozen=True)
class Source:
    """A text that can be read any number of times."""

    name: str
    path: Path
    # When the user's file was last written, if it was a file.
    modified: float | None = None
    warnings: tuple[str, ...] = ()
    # What was piped or packed is here. The file has no name, so it goes with the process however that ends.
    copy: IO[bytes] | None = None
    packed_bytes: int | None = None
    opened_at: float = field(default_factory=time.thread_time)

    @cached_property
    def stamps(self) -> Stamps:
        """Whichever reader takes the file reads its times with these."""
        return Stamps(self.modified)

    @cached_property
    def size(self) -> int:
        return os.stat(self.copy.fileno() if self.copy else self.path).st_size

    def open(self) -> BinaryIO:
        if self.copy is None:
            return self.path.open("rb")
        return io.BufferedReader(_CopyReader(self, self.copy.fileno()))

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def encoding(self) -> str:
        if (marked := json.detect_encoding(self.head)) in ("utf-32", "utf-16", "utf-8-sig"):
            return marked
        start = self.head[:400]
        for encoding, text, zeros in (
            ("utf-16-le", start[::2], start[1::2]),
            ("utf-16-be", start[1::2], start[::2]),
        ):
            if 0 not in text and zeros.count(0) > 0.8 * len(text) > 1:
                return encoding
        decoded = self.head.decode("utf-8", "replace")
        bad = decoded.count("\ufffd")
        # A stray byte does not make a file of UTF-8 a Windows one.
        foreign = len(decoded) - len(decoded.encode("ascii", "ignore"))
        return "cp1252" if bad > foreign - bad else "utf-8"

    @cached_property
    def head_text(self) -> str:
        return self.head.decode(self.encoding, "replace")

    def tail(self, size: int) -> bytes:
        """About that much of the end, as UTF-8."""
        # A wide encoding's characters start at multiples of four, and its first tells the order of its bytes.
        start = max(self.size - size, 0) // 4 * 4
        with self.open() as file:
            file.seek(start)
            tail = file.read(self.size - start)
        if self.encoding == "utf-8":
            return tail
        return ((self.head[:4] if start else b"") + tail).decode(self.encoding, "replace").encode()

    def text(self) -> IO[str]:
        """The whole text, with its line ends as they are."""
        return io.TextIOWrapper(self.open(), self.encoding, errors="replace", newline="")

    def whole_json(self) -> str:
        self.check_fits_in_memory("a JSON document", row_starts=b"{[")
        # One emoji makes Python hold each character in four bytes, both in the text and in its value.
        most = MOST_WHOLE_BYTES // 4
        if self.size > most and any(not chunk.isascii() or b"\\u" in chunk for chunk in self.chunks()):
            raise TooLarge(
                f"{self.name} is too large: the limit for a JSON document that is not all ASCII is "
                f"{most >> 20} MiB. Write one object a line, or give a part of it."
            )
        with self.text() as file:
            return file.read()

    def lines(self) -> Iterator[str]:
        """Each line with its end, which is LF, CRLF or CR. A torn last line has none."""
        with self.text() as file:
            while line := file.readline(LONGEST_LINE):
                yield line

    def chunks(self) -> Iterator[bytes]:
        """The whole text as UTF-8."""
        return (chunk for chunk, _ in self._counted_chunks())

    def _counted_chunks(self) -> Iterator[tuple[bytes, int]]:
        """Each with the lines up to its end."""
        decoder = codecs.getincrementaldecoder(self.encoding)("replace")
        lines = size = 0
        for piece in self.pieces(CHUNK_BYTES):
            chunk = piece if self.encoding == "utf-8" else decoder.decode(piece).encode()
            check_line_lengths(self.name, lines := lines + _line_ends(chunk), size := size + len(piece))
            yield chunk, lines

    def pieces(self, size: int) -> Iterator[bytes]:
        """The bytes as they are."""
        watcher = READ_SO_FAR.get() or ReadSoFar()
        with self.open() as file:
            while piece := file.read(size):
                watcher.name, watcher.share = self.name, file.tell() / max(self.size, file.tell())
                yield piece

    @cached_property
    def shape(self) -> Shape:
        lines = longest = unended = 0
        for chunk, lines in self._counted_chunks():  # noqa: B007
            # Only a line that passes from one piece to the next is measured, as each very long one does.
            for start in range(0, len(chunk), HEAD_BYTES):
                piece = chunk[start : start + HEAD_BYTES]
                # A power cut leaves a run of NULs, which is no line.
                ends = [at for end in b"\n\r\0" for at in (piece.find(end), piece.rfind(end)) if at >= 0]
                longest = max(longest, unended + min(ends, default=len(piece)))
                unended = len(piece) - 1 - max(ends) if ends else unended + len(piece)
        return Shape(lines, max(longest, unended))

    def check(self, amount: int, limit: InputLimit, kind: str) -> None:
        most = limit.of(self.packed_bytes)
        if amount <= most:
            return
        shown = f"{most >> 20:,} MiB" if limit.noun == "bytes" else f"{most:,} {limit.noun}"
        rest = f" in a gzip file of its size. {UNPACK_IT}" if most < limit.most else ". Give a part of it."
        raise TooLarge(f"{self.name} has over {shown}, the limit for {kind}{rest}")

    def check_fits_in_arrays(self, width: int) -> None:
        self.check(self.size, TABLE_BYTES, "a table")
        self.check(self.shape.lines, TABLE_ROWS, "a table")
        cells = self.shape.lines * width
        self.check(cells, TABLE_CELLS, "a table")
        if cells > max(TABLE_CELLS.always, MOST_CELLS_A_BYTE * self.size):
            raise TooLarge(
                f"{self.name} has rows far shorter than its header, and the limit for filling them in is "
                f"{TABLE_CELLS.always:,} cells. Leave out the columns that have no cells."
            )

    def check_fits_in_memory(self, kind: str, row_starts: bytes = b"", delimiter: bytes = b",") -> None:
        """Before each row and value becomes an object: they are counted by the bytes that mark them."""
        self.check(self.size, WHOLE_BYTES, kind)
        rows = values = 0
        for chunk in self.chunks():
            rows += sum(map(chunk.count, row_starts)) if row_starts else _line_ends(chunk)
            values += chunk.count(delimiter)
            self.check(rows, WHOLE_ROWS, kind)
            self.check(values, WHOLE_VALUES, kind)

    def check_time(self) -> None:
        most = math.inf if self.packed_bytes is None else most_seconds(self.packed_bytes, self.size)
        if most < math.inf and time.thread_time() - self.opened_at > most:
            raise TooLarge(
                f"{self.name} was not read in {most:.0f} s, the limit for a gzip file of its size that "
                f"expands over {TIMED_PACKING} times. {UNPACK_IT}"
            )


class _CopyReader(io.RawIOBase):
    """Has a place of its own in the copy, which a second descriptor for a file with no name would not."""

    def __init__(self, source: Source, descriptor: int) -> None:
        self._source, self._descriptor, self._place = source, descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._source.size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        self._source.check_time()
        data = os.pread(self._descriptor, len(buffer), self._place)
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)


def _line_ends(chunk: bytes) -> int:
    import numpy as np  # Several times faster than `bytes.count`. The commands load this file before numpy.

    data = np.frombuffer(chunk, np.uint8)
    return max((int(np.count_nonzero(data == end)) for end in b"\n\r" if end in chunk), default=0)


def check_line_lengths(name: str, lines: int, size: int) -> None:
    if lines > MOST_TINY_LINES and size < TINY_LINE_BYTES * lines:
        raise TooLarge(
            f"{name} has over {MOST_TINY_LINES:,} lines, the limit for lines of under {TINY_LINE_BYTES} bytes "
            "on average. Give a part of it."
        )


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """The name `-` means stdin. What can be read only once, or is packed, is copied to a temporary file."""
    name = "stdin" if str(path) == "-" else str(path)
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            source = Source(name, path)
            if str(path) != "-" and stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                source = Source(name, path, status.st_mtime)
            elif str(path) != "-" and path != Path(os.devnull) and _is_device(file, status.st_mode):
                raise CloudPulseError(f"{name} is a device, not a log, a table or a recording.")
            else:
                source = _copy(source, file, stack, lambda: MOST_COPIED_BYTES)
            if source.size > MOST_FILE_BYTES:
                raise CloudPulseError(f"{name} is over {MOST_FILE_BYTES >> 30} GiB. Give a part of it.")
            if source.head.startswith(GZIP_MAGIC):
                source = _unpacked(source, stack)
        except (gzip.BadGzipFile, zlib.error) as error:
            raise CloudPulseError(f"{name} is a damaged gzip file: {error}.") from error
        except OSError as error:
            raise CloudPulseError(f"Cannot read {name}: {error.strerror}.") from error
        yield source


def _is_device(file: IO[bytes], mode: int) -> bool:
    return stat.S_ISBLK(mode) or (stat.S_ISCHR(mode) and not file.isatty())


def _unpacked(source: Source, stack: ExitStack) -> Source:
    """The packing is judged by what has been read so far, so that a bomb is refused early."""
    with source.open() as packed, gzip.open(packed) as stream:

        def most() -> int:
            return min(max(MOST_PACKING * packed.tell(), MOST_WHOLE_BYTES), MOST_COPIED_BYTES)

        return replace(_copy(source, stream, stack, most), packed_bytes=source.size)


def _copy(
    source: Source, stream: IO[bytes] | io.BufferedIOBase, stack: ExitStack, most: Callable[[], int]
) -> Source:
    copy = stack.enter_context(tempfile.TemporaryFile(prefix="cloudpulse-"))  # noqa: SIM115
    warnings, copied, line_start, lines = source.warnings, 0, 0, 0
    try:
        # Small reads, since a packed file that was cut off loses the whole of the last one.
        while chunk := stream.read(io.DEFAULT_BUFFER_SIZE):
            copied += copy.write(chunk)
            ends = _line_ends(chunk)
            lines, line_start = lines + ends, copied if ends else line_start
            check_line_lengths(source.name, lines, copied)
            if copied > most():
                raise TooLarge(
                    f"{source.name} holds more than {most() >> 20:,} MiB, the limit for what is copied out of "
                    "it. If it is a log, save it as a plain file and name that."
                )
            if copied - line_start > MOST_WHOLE_BYTES:
                raise TooLarge(
                    f"{source.name} has a line of over {MOST_WHOLE_BYTES >> 20} MiB, the limit for piped or "
                    "packed input."
                )
    except EOFError:
        warnings += (f"{source.name} is cut off, and was read as far as it goes.",)
    copy.flush()
    return replace(source, warnings=warnings, copy=copy)
