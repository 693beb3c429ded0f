"""The job's console output. Each record is one write, with its time: a line, a part of one, or a bar's draw.

The lines are copied out behind their times, as a container's log has them, and read as any log is.
"""

from __future__ import annotations

import math
from dataclasses import replace
from datetime import datetime, timezone
from functools import lru_cache
from typing import IO

import numpy as np

from cloudpulse.endings.output import TAIL_BYTES
from cloudpulse.importers.source import Source, check_line_lengths
from cloudpulse.importers.tables.counted import OFF_BEAT
from cloudpulse.importers.text_log import read_lines
from cloudpulse.importers.wandb.curve import KeyValues
from cloudpulse.importers.wandb.records import time_of
from cloudpulse.steps.counter import Counter
from cloudpulse.steps.mark import Mark, Purpose
from cloudpulse.steps.tables.protobuf import fields
from cloudpulse.steps.text.lines import LineSplitter
from cloudpulse.steps.text.marks import MarkReader
from cloudpulse.steps.whole_log import WholeLog

# Some old versions pass the output on only this often, so its times are those of a coarse clock.
FLUSH_SECONDS = 2.0
_STREAM, _TIME, _TEXT = 1, 2, 3


class ConsoleLog(WholeLog):
    """Also notes when the lines told of an evaluation or a checkpoint, for steps that are counted elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.pauses = KeyValues()

    def see(self, line: str, mark: Mark | None, after_leap: bool = False) -> Counter | None:
        before = self.other_work
        counter = super().see(line, mark, after_leap)
        # To the other counters, the training's own bar is other work too.
        is_told = mark and (mark.role is Purpose.ASIDE or not mark.is_bar)
        if is_told and mark and mark.stamp and self.other_work > before:
            self.pauses.add(mark.stamp, 0.0)
        return counter


class Console:
    def __init__(self, source: Source, copy: IO[bytes]) -> None:
        self._source, self._copy = source, copy
        self._splitter = LineSplitter()
        self._stream: int | bytes | None = None
        self._is_within_line = False
        self._lines = self._bytes = 0
        self.last_time = 0.0
        # The end of the text, as it was written.
        self.tail = bytearray()

    def add(self, message: bytes) -> None:
        parts = dict(fields(message))
        if not (text := parts.get(_TEXT)) or not isinstance(text, bytes):
            return
        # A line has the time of its last words. A bar's draw has no end until the next write begins.
        if self._is_within_line and (parts.get(_STREAM) != self._stream or text[0] in b"\r\n"):
            self._write(b"\n")
        self._stream = parts.get(_STREAM)
        if not (text.isspace() or math.isnan(time := time_of(parts.get(_TIME)))):
            self.last_time = time
        self._write(text)

    def read(self, pattern: str | None) -> ConsoleLog:
        self._write(b"\n")
        self._copy.flush()
        source, log = replace(self._source, copy=self._copy), ConsoleLog()
        read_lines(source, MarkReader(pattern, source.stamps), log, may_skim=not pattern)
        for series in (counter.series for counter in log):
            beats = np.diff(series.stamps) / FLUSH_SECONDS
            beats = beats[beats > 0]
            is_on_beat = np.abs(beats - beats.round().clip(min=1)) < OFF_BEAT / 2
            if np.count_nonzero(is_on_beat) > (1 - OFF_BEAT) * len(beats):
                series.tick = FLUSH_SECONDS
        return log

    def _write(self, text: bytes) -> None:
        self._is_within_line = text[-1] not in b"\r\n"
        if not (lines := self._splitter.split_raw(text)):
            return
        if self.last_time:
            stamp = b"%b.%06dZ " % (_second(int(self.last_time)), self.last_time % 1 * 1e6)
            self._copy.write(stamp + (b"\n" + stamp).join(lines) + b"\n")
        text = b"\n".join(lines) + b"\n"
        self._lines, self._bytes = self._lines + len(lines), self._bytes + len(text)
        check_line_lengths(self._source.name, self._lines, self._bytes)
        self.tail += text
        del self.tail[:-TAIL_BYTES]


@lru_cache(maxsize=1)
def _second(time: int) -> bytes:
    return datetime.fromtimestamp(time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S").encode()
