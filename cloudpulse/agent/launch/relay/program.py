"""The relay's loop."""

import os
import select
import signal
import time
from contextlib import suppress

from cloudpulse.agent.launch.relay.protocol import FAULTS, JOB_PID, JOB_SIGNALS, LAST, ROLL_CALL, SAY, SYNC
from cloudpulse.agent.launch.relay.stream import (
    DRAIN_BYTES,
    LOOK_SECONDS,
    READ_BYTES,
    LogFile,
    Stream,
    write_all,
)
from cloudpulse.agent.launch.relay.terminal import Terminal, copy_size

# A job that prints in a tight loop is read in batches this far apart, rather than a line at a time.
BATCH_SECONDS = 0.005
# A read this large means that a pause could fill the job's buffer.
BULK_BYTES = 2048
# A change of terminal mode gives no event, and is looked for this often.
TERMINAL_SECONDS = 0.25
# How long a key may wait while a pager is open: too short to notice.
KEY_SECONDS = 0.03


class Relay:
    def __init__(self, control: int, copies: int, stderr: int, streams: list[Stream]) -> None:
        self.control: int | None = control
        self.copies, self.stderr, self.streams = copies, stderr, streams
        relayed = (stream for stream in streams if os.path.sameopenfile(stream.destination, stderr))
        self.on_stderr: Stream | LogFile = next(relayed, None) or LogFile(stderr)
        self.held_since = 0.0
        self.requests = b""
        self.job_pid: int | None = None

    def run(self) -> None:
        """Go on until the recorder has gone and every writer has closed its end."""
        last_read = terminals_due = 0.0
        while sources := self.sources():
            ready = select.select(sources, [], [], self.patience())[0]
            carried = sum(stream.carry() for stream in self.streams if stream.source in ready)
            if self.control is not None and self.control in ready:
                self.serve(self.control)
            now = time.monotonic()
            if self.on_stderr.held and self.on_stderr.is_between_lines(now - self.held_since):
                self.say()
            for terminal in self.terminals():
                terminal.pass_on_keys()
            for stream in self.streams:
                if stream.copy.unsent and now >= stream.copy.due:
                    stream.copy.send(self.copies)
            if now >= terminals_due:
                terminals_due = now + TERMINAL_SECONDS / 2
                self.follow_terminals()
            if 0 < carried < BULK_BYTES and now - last_read < BATCH_SECONDS:
                time.sleep(BATCH_SECONDS)
            last_read = time.monotonic()

    def sources(self) -> list[int]:
        control = [] if self.control is None else [self.control]
        return [stream.source for stream in self.streams if stream.is_open] + control

    def terminals(self) -> list[Terminal]:
        return [stream.terminal for stream in self.streams if stream.terminal]

    def patience(self) -> float | None:
        waits = [max(0.0, each.copy.due - time.monotonic()) for each in self.streams if each.copy.unsent]
        waits += [KEY_SECONDS if each.wants_keys else TERMINAL_SECONDS for each in self.terminals()]
        waits += [LOOK_SECONDS] if self.on_stderr.held else []
        return min(waits, default=None)

    def follow_terminals(self) -> None:
        for terminal in self.terminals():
            terminal.pass_on_modes()
        self.follow_size()

    def follow_size(self) -> None:
        for terminal in self.terminals():
            with suppress(OSError):
                # The terminal's own SIGWINCH may have reached the job while the pty had the old size.
                if copy_size(terminal.real, terminal.pty) and self.job_pid:
                    os.killpg(os.getpgid(self.job_pid), signal.SIGWINCH)

    def serve(self, control: int) -> None:
        try:
            data = os.read(control, READ_BYTES)
        except OSError:
            data = b""
        if not data:
            self.control, self.on_stderr.held = None, b""
            os.close(self.stderr)
            return
        *requests, self.requests = (self.requests + data).split(b"\0")
        for request in requests:
            kind, body = request[:1], request[1:]
            with suppress(OSError):
                if kind == JOB_PID:
                    self.job_pid = int(body)
                elif kind == SAY:
                    self.held_since = self.held_since if self.on_stderr.held else time.monotonic()
                    self.on_stderr.held = (self.on_stderr.held + body)[-DRAIN_BYTES:]
                elif kind == SYNC:
                    self.sync(control)
                elif kind == LAST:
                    for stream in self.streams:
                        stream.copy.repeat(self.copies)

    def say(self) -> None:
        lines, self.on_stderr.held = self.on_stderr.held, b""
        with suppress(OSError):
            write_all(self.stderr, self.on_stderr.around(lines))

    def sync(self, control: int) -> None:
        """Asked only while no job runs, so nothing is held back any longer."""
        for stream in self.streams:
            stream.drain()
            if stream.copy.unsent:
                stream.copy.send(self.copies)
        if self.on_stderr.held:
            self.say()
        os.write(control, SYNC)


def main(arguments: list[str]) -> None:
    control, copies, witness, stderr = map(int, arguments[:4])
    os.chdir("/")
    for fd in (copies, witness):
        os.set_blocking(fd, False)
    # The interpreter writes to this pipe at once, even while the relay is blocked on a slow destination.
    signal.set_wakeup_fd(witness, warn_on_full_buffer=False)
    for number in (*JOB_SIGNALS, ROLL_CALL):
        signal.signal(number, lambda *_: None)
    # When one of these is sent to the group, the job's traceback must still get out.
    signal.pthread_sigmask(signal.SIG_SETMASK, FAULTS)
    for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    fields = [argument.split(",") for argument in arguments[4:]]
    streams = [Stream(int(number), int(source), int(to), name) for number, source, to, name in fields]
    relay = Relay(control, copies, stderr, streams)
    signal.signal(signal.SIGWINCH, lambda *_: relay.follow_size())
    relay.run()
