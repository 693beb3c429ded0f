"""What the commands print. A sampling loop must not wait for whoever reads it."""

from __future__ import annotations

import errno
import os
import select
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import click

from cloudpulse.host.poller import Poller
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.report import Report
from cloudpulse.model.text import is_terminal, shows_colour
from cloudpulse.report.terminal import Screen, report_lines

# A day of status lines. Beyond that the oldest go.
MAX_WAITING = 1500
# A pipe that says it has room takes this much at once, on every system.
PIECE_BYTES = 512
# Sampling waits this long for a write, so that stdout and stderr keep their order. The report waits longer.
PATIENCE_S, HUNG_S = 0.5, 5.0
_READER_HAS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET, errno.EBADF)


class QueuedStream:
    """Writes past Python's buffer, which would keep what failed and fail again at exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._begun = memoryview(b"")
        self._sending: Poller[None] | None = None

    def say(self, text: str, wait: bool = False) -> None:
        """Without `wait`, what a full pipe has no room for waits for a later `send`."""
        stream = getattr(sys, self._name)
        if stream is not None:
            text = text if shows_colour(stream) else click.unstyle(text)
            self.add(f"{text}\n")
        self.send(wait)

    def add(self, text: str) -> None:
        """Just as it is."""
        self._waiting.append(text.encode(getattr(sys, self._name).encoding or "utf-8", "replace"))

    @property
    def is_behind(self) -> bool:
        return bool(self._begun or self._waiting)

    def forget(self) -> None:
        self._waiting.clear()
        self._begun, self._sending = memoryview(b""), None

    def send(self, wait: bool) -> None:
        """All that was added, or without `wait` as much as there is room for."""
        if stream := getattr(sys, self._name):
            # Asked now, while it answers. The first thing to say may be that its mount is dead.
            is_terminal(stream)
        if self._sending and not self._sending.wait(HUNG_S if wait else 0):
            if wait:
                raise CloudPulseError(f"Writing to {self._name} hangs, as on a dead mount.")
        elif wait:
            self._send(wait)
        elif self.is_behind:
            # A file always says that it has room, even on a dead mount.
            sending = self._sending = Poller("print", lambda _: self._send(wait))
            sending.wait(PATIENCE_S)

    def _send(self, wait: bool) -> None:
        try:
            while self.is_behind:
                self._begun = self._begun or memoryview(self._waiting.popleft())
                if not (written := self._write(self._begun, wait)):
                    return
                self._begun = self._begun[written:]
        except OSError as error:
            self.forget()
            if wait and error.errno not in _READER_HAS_GONE:
                raise CloudPulseError(f"Cannot write to {self._name}: {error.strerror}.") from None

    def _write(self, data: memoryview, wait: bool) -> int:
        stream = getattr(sys, self._name)
        try:
            descriptor = stream.fileno()
        except ValueError:  # A stream in memory.
            stream.write(bytes(data).decode(stream.encoding or "utf-8"))
            stream.flush()
            return len(data)
        has_room = select.select([], [descriptor], [], None if wait else 0)[1]
        return os.write(descriptor, data[:PIECE_BYTES]) if has_room else 0


STDOUT, STDERR = QueuedStream("stdout"), QueuedStream("stderr")
say_soon, remark = STDOUT.say, STDERR.say


def say(text: str) -> None:
    """A closed terminal or pipe costs the message, and is no error."""
    STDOUT.say(text, wait=True)


def finish_remarks() -> None:
    with suppress(CloudPulseError):
        STDERR.send(wait=True)


def show(report: Report, as_json: bool) -> None:
    from cloudpulse.report.as_json import report_json

    show_by(report_json, report_lines, report, as_json)


def show_by(
    to_json: Callable[..., Any], to_lines: Callable[..., Iterable[str]], result: object, as_json: bool
) -> None:
    from cloudpulse.report.as_json import dumps

    say(dumps(to_json(result), indent=2) if as_json else "\n".join(to_lines(result, Screen.of(sys.stdout))))
