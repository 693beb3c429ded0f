"""The job's output on its way, with our own lines set between the job's."""

import os
import select
import stat
import time
from contextlib import suppress

from cloudpulse.agent.launch.relay.copies import COPY_BYTES, Copy
from cloudpulse.agent.launch.relay.terminal import Terminal

READ_BYTES = 65_536
# No pipe or pty holds more, so whatever follows was written after the request to drain.
DRAIN_BYTES = 1 << 20
# Our lines wait for the end of the job's. A terminal can be redrawn, so there they wait only this long.
TERMINAL_HOLD_SECONDS = 1.0
# The job writes to a file behind our back, so it must be found between lines at several looks in a row.
LOOK_SECONDS, CALM_LOOKS = 0.05, 4


def write_all(fd: int, data: bytes) -> None:
    """In whole lines that a pipe takes at once, so that another writer to it cannot come into one."""
    while data:
        end = data.rfind(b"\n", 0, select.PIPE_BUF) + 1 or data.find(b"\n") + 1
        try:
            data = data[os.write(fd, data[:end] if end and len(data) > select.PIPE_BUF else data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def may_follow(unfinished_line: bytes) -> bool:
    """A bar never ends its line, and draws itself anew after ours."""
    return not unfinished_line or b"\r" in unfinished_line


class Stream:
    """One pipe or pty that the job writes to."""

    def __init__(self, number: int, source: int, destination: int, pty_name: str) -> None:
        self.source, self.destination = source, destination
        self.is_open = True
        self.unfinished_line = b""
        # Our own lines, to go out at the job's next line break.
        self.held = b""
        self.copy = Copy(number)
        # While it is open.
        self.terminal = Terminal(source, destination, pty_name) if pty_name else None
        os.set_blocking(source, False)

    def carry(self) -> int:
        """Move what is waiting to the destination, and return how many bytes that was."""
        try:
            data = os.read(self.source, READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""  # A pty's end of file is EIO.
        self.copy.arrived = time.time() if data else self.copy.arrived
        if self.terminal:
            self.terminal.pass_on_modes()
        lines, line_break, rest = data.rpartition(b"\n")
        ours, self.held = (self.held, b"") if line_break else (b"", self.held)
        try:
            write_all(self.destination, lines + line_break + ours + rest)
        except OSError:
            self.close()  # The job's next write fails as this one did: SIGPIPE, or EIO on a terminal.
        self.unfinished_line = (self.unfinished_line + data).rpartition(b"\n")[2][-COPY_BYTES:]
        self.copy.add(data)
        if not data:
            self.close()
        return len(data)

    def drain(self) -> None:
        left = DRAIN_BYTES
        while self.is_open and left > 0 and (carried := self.carry()):
            left -= carried

    def is_between_lines(self, waited: float) -> bool:
        is_overdue = self.terminal is not None and waited >= TERMINAL_HOLD_SECONDS
        return may_follow(self.unfinished_line) or is_overdue or not self.is_open

    def around(self, lines: bytes) -> bytes:
        """Set whole lines apart from the job's unfinished one, and on a terminal put that back below."""
        if not self.unfinished_line:
            return lines
        if not self.terminal:
            self.unfinished_line = b""
            return b"\n" + lines
        _, redrawn, shown = self.unfinished_line.rstrip(b"\r").rpartition(b"\r")
        if shown.endswith(b"\x1b[A"):
            return b"\r\x1b[J" + lines  # Nested bars: the cursor is on the top one, and each redraws itself.
        return (b"\r\x1b[K" if redrawn else b"\n") + lines + shown

    def close(self) -> None:
        if self.is_open:
            self.is_open, self.terminal = False, None
            os.close(self.source)
            os.close(self.destination)


class LogFile:
    """A stderr that the job writes to directly."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.held = b""
        self.calm_looks = 0
        self.look_due = 0.0

    def unfinished_line(self) -> bytes:
        status = os.fstat(self.fd)
        # A pipe or terminal must never be read.
        if not stat.S_ISREG(status.st_mode):
            return b""
        with suppress(OSError), open(f"/dev/fd/{self.fd}", "rb", buffering=0) as file:
            end = os.pread(file.fileno(), COPY_BYTES, max(0, status.st_size - COPY_BYTES))
            return end.rpartition(b"\n")[2]
        return b""

    def is_between_lines(self, _waited: float) -> bool:
        if time.monotonic() >= self.look_due:
            self.look_due = time.monotonic() + LOOK_SECONDS
            self.calm_looks = self.calm_looks + 1 if may_follow(self.unfinished_line()) else 0
        return self.calm_looks >= CALM_LOOKS

    def around(self, lines: bytes) -> bytes:
        self.calm_looks = 0
        return b"\n" + lines if self.unfinished_line() else lines
