"""Follows a regular file through a descriptor of our own, so that renaming or deleting it changes nothing."""

from __future__ import annotations

import math
import os
import time

from cloudpulse.attach.files.flood import REACH_BYTES, newest_count
from cloudpulse.attach.output import LAST_WORDS_BYTES, TextOutput, file_id
from cloudpulse.host.files import open_regular
from cloudpulse.host.ration import Ration
from cloudpulse.model import steady_clock
from cloudpulse.model.run import Reading
from cloudpulse.steps.reader import RECENT_SECONDS

# At tqdm's pace this is over an hour of a fast job, or half a day of one that fell to 1 it/s.
MAX_BACKLOG_BYTES = 4 << 20
# A job that prints more than this between two samples has only its newest count read.
MAX_NEW_BYTES = 256 << 10
# So has one whose text takes more than this share of a core to parse. Up to a burst's worth is saved up.
CPU_SHARE = 0.02
BURST_SECONDS = 0.25
# The search for that count may always take this long, which covers some tens of MB.
SEARCH_SECONDS = 0.02
# A few milliseconds of parsing, between two looks at the clock.
PIECE_BYTES = 4 << 10
# A local file's mtime trails the clock by a tick at most. Beyond this it is from another machine's clock.
MAX_SKEW_SECONDS = 0.25

# What containerd and CRI-O put after the time of each record, for a piece and for a line's end.
_CRI_TAGS = (b" stderr P ", b" stdout P ", b" stderr F \r", b" stdout F \r")


class Tail(TextOutput):
    """Text arrives at the file's mtime, which is far finer than the time between polls."""

    def __init__(self, descriptor: int, description: str, pattern: str | None) -> None:
        super().__init__(description, pattern)
        self.id = file_id(os.fstat(descriptor))
        self.is_closed = False
        self._is_cut = False
        self._descriptor = descriptor
        self._offset = 0
        self._polled: float | None = None
        self._is_skewed = False
        self._had_text_at = -math.inf
        self._is_keeping_up = False
        self._backlog_end: int | None = None
        self._ration = Ration(CPU_SHARE, most=BURST_SECONDS, longest_rest=0)

    def catch_up(self, deadline: float) -> bool:
        """Read what the file held at first, until that monotonic time. True once that is done."""
        if self._polled is not None or self.is_closed:
            return True
        try:
            size = os.fstat(self._descriptor).st_size
            if self._backlog_end is None:
                self._backlog_end = size
                if size > MAX_BACKLOG_BYTES:
                    self._offset, self.from_start = size - MAX_BACKLOG_BYTES, False
                    self.reader.skip()
            if size - self._backlog_end > MAX_BACKLOG_BYTES:
                return True  # In a flood it is a moment's worth, and no history.
            while self._read_piece(self._backlog_end):
                if time.monotonic() >= deadline:
                    if self.reader.has_no_clock:
                        self._backlog_end = self._offset  # The poll takes the newest count from the rest.
                    return self._offset == self._backlog_end
        except OSError:
            return True  # The poll tries again.
        return True

    def poll(self, now: float) -> list[Reading]:
        try:
            return (
                []
                if self.is_closed
                else self._read(now) or (self._read(now) if self.follow_rotation() else [])
            )
        except OSError:
            # A network file system may fail for a while. The offset stays, so the next poll catches up.
            return []

    def position(self) -> int:
        try:
            return 0 if self.is_closed else os.fstat(self._descriptor).st_size
        except OSError:
            return self._offset

    def last_words(self, since: int, now: float) -> bytes:
        """From the file itself, since polls pass over a flood and over files that have no steps."""
        end = self.position()
        start = max(since if since <= end else 0, end - LAST_WORDS_BYTES)
        try:
            return os.pread(self._descriptor, end - start, start) if end else b""
        except OSError:
            return b""

    def written_at(self) -> float:
        try:
            return 0.0 if self.is_closed else steady_clock.from_wall(os.fstat(self._descriptor).st_mtime)
        except OSError:
            return 0.0

    def _keep(self, data: bytes) -> None:
        """The file does."""

    def _read(self, now: float) -> list[Reading]:
        self.catch_up(math.inf)
        status = os.fstat(self._descriptor)
        previous, self._polled = self._polled, now
        self.may_have_missed_steps = False
        if status.st_size < self._offset:
            self._offset = 0
        if status.st_size == self._offset and (previous is not None or not self._offset):
            return []
        arrived = self._arrival(steady_clock.from_wall(status.st_mtime), previous, now)
        # After a silence, the text may be a buffer's worth of history.
        self._is_keeping_up, self._had_text_at = 0 < now - self._had_text_at <= RECENT_SECONDS, now
        # No further than the size that went with the mtime.
        self._read_new(status.st_size, now)
        readings = self._end_chunk(arrived)
        self.is_cut_bar = self._is_cut and b"\r" in self.last_text.replace(b"\r\n", b"")
        return readings

    def _read_new(self, end: int, now: float) -> None:
        self._ration.earn(now)
        with self._ration.spending() as began:
            if end - self._offset <= MAX_NEW_BYTES:
                self._read_piece(end)
                while (
                    self._offset < end
                    and time.thread_time() < began + self._ration.left
                    and self._read_piece(end)
                ):
                    pass
            if self._offset < end:
                self.has_text = True
                self._read_newest(end, max(self._ration.left, SEARCH_SECONDS))

    def _read_piece(self, end: int) -> bool:
        data = os.pread(self._descriptor, min(PIECE_BYTES, end - self._offset), self._offset)
        if data:
            self._offset += len(data)
            self._absorb(data)
        return bool(data)

    def _read_newest(self, end: int, seconds: float) -> None:
        """The counts that are passed over cost no steps, since the newest includes them."""
        line, is_sure = newest_count(
            self._descriptor, max(self._offset - REACH_BYTES, 0), end, self.reader, seconds
        )
        self._offset, self.may_have_missed_steps = end, not is_sure
        self.reader.skip()
        if line:
            self._absorb(b"\n" + line + b"\n")
            self.reader.skip()

    def _absorb(self, data: bytes) -> None:
        self._is_cut = self._is_cut or any(tag in data for tag in _CRI_TAGS)
        self.absorb(data, is_recent=self._is_keeping_up)

    def _end_chunk(self, arrived: float) -> list[Reading]:
        return self.readings(arrived)

    def _arrival(self, mtime: float, previous_poll: float | None, now: float) -> float:
        """New text was written since the previous poll. An mtime that says otherwise is not used again."""
        is_early = previous_poll is not None and mtime < previous_poll - MAX_SKEW_SECONDS
        is_late = mtime > max(now, steady_clock.now()) + MAX_SKEW_SECONDS
        if (is_early or is_late) and not self._is_skewed:
            self._is_skewed = True
            self.reader.interrupt()
        return now if self._is_skewed else mtime

    def _path_now(self) -> str | None:
        """Where the writer's file is by now, if it may open a new one as a rotating logger does."""
        return None

    def follow_rotation(self) -> bool:
        """Go on from the start of a file that has taken this one's place, if it can be read."""
        try:
            path = None if self.is_closed else self._path_now()
            descriptor = open_regular(path) if path and file_id(os.stat(path)) != self.id else None
        except OSError:
            return False
        if descriptor is not None:
            os.close(self._descriptor)
            self._descriptor, self._offset, self.id = descriptor, 0, file_id(os.fstat(descriptor))
        return descriptor is not None

    def is_deleted(self) -> bool:
        try:
            return os.fstat(self._descriptor).st_nlink == 0
        except OSError:
            return True  # On a network file system, by another machine.

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            os.close(self._descriptor)
