"""Starts a job so that it behaves as it would alone, and does not depend on the recorder staying alive.

The job keeps the real stdin, terminal and process group, so input, Ctrl-C and Ctrl-Z need no help. Only its
output takes a detour, through `relay`, and only where it is not a file that can be read afterwards.
"""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import select
import shutil
import signal
import socket
import stat
import subprocess
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from cloudpulse.agent.launch.inheritance import (
    needs_relay,
    release_terminal,
    reserve_standard_fds,
    users_environment,
)
from cloudpulse.agent.launch.relay import protocol, relay
from cloudpulse.agent.launch.relay.link import RelayLink
from cloudpulse.agent.launch.relay.terminal import pty_like
from cloudpulse.agent.launch.signal_forwarding import Forwarder
from cloudpulse.attach.relay_format import REPEATED_BYTES
from cloudpulse.host import yama
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.text import printable

# A second Ctrl-C or SIGHUP this soon after the job's end was meant for the job, and must not cost the report.
REPORT_GRACE_SECONDS = 5.0
# How long the last lines may wait for a stderr that nobody reads. The relay still delivers them later.
LAST_WORDS_SECONDS = 2.0
# Room for several seconds of copies; the default on macOS is less than one datagram.
COPY_BUFFER_BYTES = 1 << 18
# A shell's statuses.
CANNOT_RUN, NOT_FOUND = 126, 127


class NotStarted(CloudPulseError):
    def __init__(self, program: str, error: OSError) -> None:
        # A folder on the PATH that cannot be read gives this error for a command that is nowhere.
        if (
            isinstance(error, PermissionError)
            and os.sep not in program
            and not shutil.which(program, os.F_OK)
        ):
            error = FileNotFoundError()
        super().__init__(_why_not_started(program, error))
        self.exit_status = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN


class Launched:
    """A running job. Statuses are as in `subprocess`: an exit code, or minus the signal that ended it.

    `output_fd` is a non-blocking datagram socket with copies of the job's output, as in
    `attach/relay_format.py`. It is None where none of the output is relayed.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._ended_at: float | None = None
        self._link: RelayLink | None = None
        self.output_fd: int | None = None
        reserve_standard_fds()
        self._has_stderr = sys.stderr is not None and os.get_inheritable(2)
        self._file_sizes = {fd: size for fd in (1, 2) if (size := _size_of_file(fd)) is not None}
        with ExitStack() as job_ends:
            try:
                outputs, forwarder = self._start_relay(job_ends)
            except OSError as error:
                self._link = self.output_fd = None
                self.say(f"cloudpulse: Cannot relay the job's output ({error}), so its steps may go unread.")
                outputs, forwarder = {}, Forwarder(None, None)
            self._job = _start_job(command, outputs, forwarder)
        self.pid = self._job.pid
        if self._link:
            self._link.request(protocol.JOB_PID, b"%d" % self.pid)
        self._forwarder = forwarder
        forwarder.start(self._job, self._give_up_report)

    @property
    def told_to_stop(self) -> tuple[str, float] | None:
        return self._forwarder.last_stop

    def copy_last_output(self) -> None:
        """Once the job has ended, have the relay send all that is left to `output_fd`."""
        if self._link and self._link.sync(LAST_WORDS_SECONDS) and self._link.request(protocol.LAST):
            self._link.sync(LAST_WORDS_SECONDS)

    def ends_of_files(self) -> Iterator[tuple[bytes, bytes]]:
        """Of stdout and stderr, where they are files: the part from before the job, and the part since."""
        for fd, size in self._file_sizes.items():
            with suppress(OSError), open(f"/dev/fd/{fd}", "rb", buffering=0) as file:
                start = max(os.fstat(fd).st_size - REPEATED_BYTES, 0)
                end, earlier = os.pread(file.fileno(), REPEATED_BYTES, start), max(size - start, 0)
                yield end[:earlier], end[earlier:]

    def poll(self) -> int | None:
        status = self._job.poll()
        if status is not None and self._ended_at is None:
            self._ended_at = time.monotonic()
        return status

    def wait(self) -> int:
        """Wait for the job and for its output to be delivered, but not for children that it left behind."""
        status = self._job.wait()
        self.poll()
        if self._link:
            self._link.sync(None)
        return status

    def say(self, text: str) -> None:
        """Print whole lines on stderr, between the job's own."""
        if not self._has_stderr:
            return
        lines = text.removesuffix("\n").replace("\0", "") + "\n"
        data = lines.encode(sys.stderr.encoding, "replace")
        if not (self._link and self._link.request(protocol.SAY, data)):
            with suppress(OSError):
                if select.select([], [2], [], 0)[1]:
                    os.write(2, data)
        elif self._ended_at is not None:
            self._link.sync(LAST_WORDS_SECONDS)  # Or the shell's prompt could come first.

    def _give_up_report(self) -> None:
        if self._ended_at is not None and time.monotonic() - self._ended_at > REPORT_GRACE_SECONDS:
            status = self._job.wait()
            os._exit(status if status >= 0 else 128 - status)

    def _start_relay(self, job_ends: ExitStack) -> tuple[dict[int, int], Forwarder]:
        """Return the descriptors that stand in for the job's stdout and stderr."""
        ours, control = socket.socketpair()
        self._link = RelayLink(ours)
        output, copies = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        output.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, COPY_BUFFER_BYTES)
        copies.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, COPY_BUFFER_BYTES)
        output.setblocking(False)
        reports, witness = os.pipe()

        relay_fds = [control.detach(), copies.detach(), witness, os.dup(2)]
        arguments = [str(fd) for fd in relay_fds]
        outputs: dict[int, int] = {}
        for fd in filter(needs_relay, (1, 2)):
            if 1 in outputs and os.path.sameopenfile(1, fd):
                outputs[fd] = outputs[1]  # One channel keeps the two in order.
                continue
            source, outputs[fd] = pty_like(fd) if os.isatty(fd) else os.pipe()
            job_ends.callback(os.close, outputs[fd])
            relay_fds += [source, os.dup(fd)]
            pty_name = os.ttyname(outputs[fd]) if os.isatty(fd) else ""
            arguments.append(f"{fd},{source},{relay_fds[-1]},{pty_name}")
        with output:
            self.output_fd = output.detach() if outputs else None

        # The command line avoids the word cloudpulse, so that `pkill -9 -f cloudpulse` spares the relay.
        folder, script = os.path.split(relay.__file__)
        process = subprocess.Popen(
            [os.path.realpath(sys.executable), "-I", "-S", script, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=relay_fds,
        )
        for fd in relay_fds:
            os.close(fd)
        if not self._link.sync(None):
            raise OSError("the relay did not start")
        return outputs, Forwarder(process, reports)


def _size_of_file(fd: int) -> int | None:
    status = os.fstat(fd)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _start_job(
    command: Sequence[str], outputs: dict[int, int], forwarder: Forwarder
) -> subprocess.Popen[bytes]:
    terminal, admit_py_spy = release_terminal(), yama.admission(HostRoot())
    # While it is ignored here, the kernel would throw the job's status away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def before_exec() -> None:
        forwarder.restore_ignored()
        signal.signal(signal.SIGCHLD, on_child)
        admit_py_spy()
        if terminal is not None:
            fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)

    def start(words: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            stdout=outputs.get(1),
            stderr=outputs.get(2),
            close_fds=False,
            env=users_environment(),
            start_new_session=terminal is not None,
            preexec_fn=before_exec,
        )

    try:
        return start(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise NotStarted(command[0], error) from None
    # A script with no #! line is run by the user's shell, which is most often bash.
    return start([shutil.which("bash") or "/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])


def launch(command: Sequence[str]) -> Launched:
    """Start the job. Call it from the main thread, before any other thread starts."""
    if not command or not command[0]:
        raise CloudPulseError(
            "There is no command to run. Give one, as in: cloudpulse run -- python train.py"
        )
    # `CUDA_VISIBLE_DEVICES=0 python train.py` is the shell's syntax, and no shell runs the job.
    variable, is_set, _ = command[0].partition("=")
    if is_set and variable.isidentifier() and not os.path.exists(command[0]):
        raise CloudPulseError(
            f"Set {variable} before cloudpulse, as in: {variable}=... cloudpulse run -- COMMAND"
        )
    return Launched(command)


def exit_like(status: int) -> NoReturn:
    """End as the job ended. A shell stops a loop on Ctrl-C only if its child died of that signal."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            with suppress(OSError, ValueError, RuntimeError):
                stream.flush()
    if status < 0:
        # The recorder's core dump could overwrite the job's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
        status = 128 - status  # Reached as a container's pid 1, which cannot signal itself to death.
    # A normal exit would replace the status with 120 if stdout is a broken pipe.
    os._exit(status)


def _why_not_started(program: str, error: OSError) -> str:
    name = printable(program)
    if os.path.isdir(program):
        return (
            f"Cannot run {name}: it is a folder. Name the program, as in: cloudpulse run -- python train.py"
        )
    if isinstance(error, FileNotFoundError) and not os.path.exists(program):
        if " " in program:
            return f"Cannot run '{name}': command not found. Leave out the quotes around the whole command."
        return f"Cannot run {name}: command not found. Check its spelling and your PATH."
    if isinstance(error, FileNotFoundError):
        reason = (
            "the interpreter on its #! line is missing" if os.sep in program else "it is not on your PATH"
        )
    else:
        reason = "it is not executable" if isinstance(error, PermissionError) else str(error.strerror).lower()
    return f"Cannot run {name}: {reason}. If it is a script, put its interpreter first, as in: python {name}"
