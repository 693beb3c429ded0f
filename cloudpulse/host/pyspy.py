"""Finds and runs py-spy, which reads a Python process's stacks from its memory."""

from __future__ import annotations

import glob
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

from cloudpulse.host.lifeline import kill_on_hangup
from cloudpulse.host.memory_lock import read_locked
from cloudpulse.host.root import Forbidden, Gone, HostRoot
from cloudpulse.model.errors import Unavailable

# A dump takes some 50 ms. On a starved machine it may take a hundred times that.
TIMEOUT_SECONDS = 10
POLL_SECONDS = 0.25
_INTERPRETER = re.compile(r"/(?:python[\d.]*[a-z]?|libpython3[\w.]*)(?: \(deleted\))?$")

Result = TypeVar("Result")


class DumpedFrame(NamedTuple):
    function: str
    file: str
    line: int
    # Names, and values as py-spy prints them. They are the job's own data: never record or show them.
    locals: Mapping[str, str]
    # The phase that the source shows its line to be in, where that was read.
    block: str | None = None


class DumpedStack(NamedTuple):
    """One thread. Its frames begin with the innermost."""

    # threading.get_ident()
    ident: int
    frames: tuple[DumpedFrame, ...]


def is_interpreter(path: str) -> bool:
    """Whether a mapped file is CPython's program or library."""
    return _INTERPRETER.search(path) is not None


def runs_python(root: HostRoot, pid: int) -> bool:
    """Raises Gone or Forbidden."""
    return is_interpreter(root.readlink(f"proc/{pid}/exe")) or "/libpython3" in read_locked(root, pid, "maps")


def binary() -> str:
    """The py-spy that was installed with CloudPulse. PATH is not trusted, since this may run as root."""
    folders = [os.path.dirname(sys.executable)]
    # pip puts it three folders above the libraries or, with --target, among them.
    for library in sys.path:
        if glob.glob("py_spy-*.dist-info", root_dir=library):
            folders += [os.path.join(library, "bin"), os.path.join(library, "../../../bin")]
    for folder in folders:
        if os.access(path := os.path.join(folder, "py-spy"), os.X_OK):
            return os.path.abspath(path)
    raise Unavailable(f"py-spy is not installed. Install it with: {sys.executable} -m pip install py-spy")


def dump(pid: int, root: HostRoot, *, with_locals: bool = False) -> list[DumpedStack]:
    """Every thread's stack. Raises as `run` does."""
    arguments = ["dump", "--json", *(["--locals"] if with_locals else [])]
    return run(pid, root, arguments, lambda answer: [*map(_stack, json.loads(answer))]) or []


def run(
    pid: int,
    root: HostRoot,
    arguments: Sequence[str],
    parse: Callable[[str], Result],
    seconds: float = 0.0,
    cancelled: Callable[[], bool] = lambda: False,
    has_enough: Callable[[], bool] = lambda: False,
) -> Result | None:
    """None if it was cancelled. It never pauses the process, but blocks: keep it off the sampling thread.

    A py-spy that has sampled for `seconds`, or `has_enough`, is asked for what it has. Raises Forbidden without the
    rights, Gone once the process has ended, and otherwise Unavailable. That may pass: a stack can change in the
    middle of a read.
    """
    if root.is_linux and root.own_pid() != os.getpid():
        raise Unavailable("py-spy needs the job's own pids. Start CloudPulse's container with --pid=host.")
    opened = ExitStack()
    try:
        leash, held = os.pipe()
        opened.callback(os.close, leash)
        opened.callback(os.close, held)
        with subprocess.Popen(
            [binary(), *arguments, "--pid", str(pid), "--nonblocking", "--full-filenames"],
            stdin=leash,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={},
            # Out of reach of the terminal's Ctrl-C.
            start_new_session=True,
        ) as process:
            try:
                kill_on_hangup(leash, process.pid)
                done = _wait(process, seconds, cancelled, has_enough)
            finally:
                process.kill()
    except OSError as error:
        raise Unavailable(f"Cannot start py-spy: {error.strerror}.") from None
    finally:
        opened.close()
    if done is None:
        return None
    output, complaint = done
    try:
        return parse(output.decode(errors="replace"))
    except (ValueError, LookupError, TypeError):
        # Its messages come before its JSON, which holds the job's own words.
        raise _failure(pid, root, (complaint + output.partition(b"{")[0]).lower()) from None


def _wait(
    process: subprocess.Popen[bytes],
    seconds: float,
    cancelled: Callable[[], bool],
    has_enough: Callable[[], bool],
) -> tuple[bytes, bytes] | None:
    began = time.monotonic()
    sampling_since: float | None = None
    while not cancelled():
        try:
            return process.communicate(timeout=POLL_SECONDS)
        except subprocess.TimeoutExpired as waiting:
            now = time.monotonic()
            if now - began > seconds + TIMEOUT_SECONDS:
                raise Unavailable(f"py-spy did not answer in {now - began:.0f} s.") from None
            # On a starved machine it is slow to start. It prints a line when it has.
            if seconds and sampling_since is None and waiting.output:
                sampling_since = now - POLL_SECONDS
            if sampling_since is not None and (now - sampling_since >= seconds or has_enough()):
                process.send_signal(signal.SIGINT)
    return None


def _failure(pid: int, root: HostRoot, complaint: bytes) -> Unavailable:
    """In our own words, since py-spy's may quote the job's memory."""
    if any(words in complaint for words in (b"permission denied", b"not permitted", b"requires root")):
        return Forbidden(f"No permission to read the stacks of process {pid}. Run with sudo.")
    if root.is_linux and not root.exists(f"proc/{pid}/exe"):
        return Gone(f"Process {pid} has ended.")
    if b"python version" in complaint or b"python interpreter" in complaint:
        return Unavailable(f"Process {pid} is not a Python that py-spy knows.")
    return Unavailable(f"The stacks of process {pid} could not be read by py-spy.")


def _stack(thread: dict[str, Any]) -> DumpedStack:
    frames = tuple(
        DumpedFrame(
            frame["name"],
            frame["filename"],
            frame["line"],
            {local["name"]: local["repr"] or "" for local in frame["locals"] or ()},
        )
        for frame in thread["frames"]
    )
    return DumpedStack(thread["thread_id"], frames)
