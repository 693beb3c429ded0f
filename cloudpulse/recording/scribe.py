"""Writes a recording on a thread of its own: it may lie on the very mount whose death stalls the job."""

from __future__ import annotations

import time
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cloudpulse.host.blocking import HUNG_S, SLICE_SECONDS, Blocked, unless_blocked
from cloudpulse.host.poller import Poller
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Record
from cloudpulse.recording.places import temporary_files
from cloudpulse.recording.writer import Recorder, note_key

# Hours of a stall. Past it the newest are dropped, since the onset says most.
MOST_WAITING_BYTES = 16 << 20
# About what each takes in memory, a row without its cells.
ROW_BYTES, RECORD_BYTES = 250, 4000


class _Row(NamedTuple):
    time: float
    names: Sequence[str]
    cells: array[float]


class Scribe(Recorder):
    """Stands in for a recorder. No call waits for the storage, but `close` for a while."""

    def __init__(self, recorder: Recorder) -> None:
        self.last_time, self.last_step = recorder.last_time, recorder.last_step
        self.is_kept, self.has_lost_rows = recorder.is_kept, False
        self._recorder = recorder
        self._waiting: deque[_Row | Record] = deque()
        # Each has one thread that counts it up.
        self._bytes_given = self._bytes_written = 0
        # The latest record of each kind.
        self._written: dict[str, Record] = {}
        self._dropped: dict[str, Record] = {}
        self._busy_since: float | None = None
        self._is_told = False
        self._last_words: str | None = None
        self._poller = Poller("recording", self._work)

    @property
    def path(self) -> Path:
        return self._recorder.path

    def parts(self) -> list[Path]:
        if not self._poller.has_ended:
            raise CloudPulseError(f"{self.path} does not answer.")
        parts = self._recorder.parts()
        self.has_lost_rows |= self._recorder.has_lost_rows
        return parts

    def news(self) -> str | None:
        if self._poller.error:
            raise self._poller.error
        self.is_kept = self._recorder.is_kept
        news = list(self._poller.take())
        if self._last_words:
            news.append(self._last_words)
        elif self._hangs() and not self._is_told:
            self._is_told = True
            news.append(f"Writing {self.path} hangs, as on a dead mount. The samples wait in memory.")
        elif self._is_told and not self._hangs():
            self._is_told = False
            news.append(f"Recording to {self.path} again.")
        return "\n".join(news) or None

    def write(self, time: float, values: Mapping[str, float]) -> None:
        if self._is_full():
            self.has_lost_rows = True
        else:
            self._add([_Row(time, _shared(tuple(values)), array("d", values.values()))])

    def note(self, record: Record) -> None:
        if self._is_full():
            self._dropped[note_key(record)] = record
        else:
            self._add([record])

    def close(self) -> None:
        self._add([])
        self._poller.close()
        while not self._poller.wait(SLICE_SECONDS):
            if self._hangs():
                self.has_lost_rows = True
                self._last_words = f"Writing {self.path} hangs, as on a dead mount. {self._rescue()}".strip()
                return

    def _is_full(self) -> bool:
        return self._bytes_given - self._bytes_written >= MOST_WAITING_BYTES

    def _hangs(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since >= HUNG_S

    def _add(self, entries: Iterable[_Row | Record]) -> None:
        for entry in (*self._dropped.values(), *entries):
            self._bytes_given += _size(entry)
            self._waiting.append(entry)
        self._dropped.clear()
        self._poller.wake()

    def _work(self, poller: Poller[str]) -> Iterator[str]:
        goes_on = True
        while goes_on:
            goes_on = poller.rest()
            while self._waiting:
                self._busy_since = time.monotonic()
                _enter(entry := self._waiting[0], self._recorder)
                if isinstance(entry, Record):
                    self._written[note_key(entry)] = entry
                self._bytes_written += _size(self._waiting.popleft())
            if not goes_on:
                self._busy_since = time.monotonic()
                self._recorder.close()
            self._busy_since = None
            yield from filter(None, [self._recorder.news()])

    def _rescue(self) -> str:
        """Write what waits to a temporary folder, and say where."""
        entries = [*self._written.values(), *self._waiting]
        columns = dict.fromkeys(name for row in entries if isinstance(row, _Row) for name in row.names)

        def write() -> Path:
            with closing(Recorder.create(None, [*columns], new=temporary_files)) as recorder:
                for entry in entries:
                    _enter(entry, recorder)
                return recorder.path

        try:
            return f"The samples since then are in {unless_blocked(self, write, HUNG_S)}." if columns else ""
        except (Blocked, CloudPulseError):
            return "The samples since then are lost."


@lru_cache(maxsize=32)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Rows with the same columns keep one copy of the names."""
    return names


def _size(entry: _Row | Record) -> int:
    return ROW_BYTES + entry.cells.itemsize * len(entry.cells) if isinstance(entry, _Row) else RECORD_BYTES


def _enter(entry: _Row | Record, recorder: Recorder) -> None:
    if isinstance(entry, _Row):
        recorder.write(entry.time, dict(zip(entry.names, entry.cells, strict=True)))
    else:
        recorder.note(entry)
