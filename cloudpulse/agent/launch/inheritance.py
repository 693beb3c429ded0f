"""What a launched job gets from us, made as it would be from the shell: descriptors, terminal and variables."""

from __future__ import annotations

import fcntl
import os
import stat
import subprocess
import sys
import termios
from contextlib import suppress


def reserve_standard_fds() -> None:
    """Keep our own pipes off a closed stdin, stdout or stderr. The job still finds those closed."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def needs_relay(fd: int) -> bool:
    """Whether what is written there cannot be read back."""
    if not os.get_inheritable(fd):
        return False
    found = os.fstat(fd)
    discarded = os.path.samestat(found, os.stat(os.devnull))
    return os.isatty(fd) or stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode) or discarded


def release_terminal() -> int | None:
    """Give up the terminal if this process leads its session, and return it for the job to take.

    That is so under `ssh -t` or `tmux new CMD`, where the job alone would be the leader. A leader's death
    hangs up the foreground group, so killing the recorder would kill the job. Only Linux's ptys stay
    usable for the report once their leader has exited.
    """
    if sys.platform != "linux" or os.getsid(0) != os.getpid():
        return None
    for fd in (0, 1, 2):
        with suppress(OSError):
            if os.ttyname(fd).startswith("/dev/pts/") and os.tcgetpgrp(fd) == os.getpgrp():
                terminal = os.dup(fd)
                # Letting go hangs up the foreground group too, so put a group with no one else there.
                with subprocess.Popen(
                    ["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, preexec_fn=os.setpgrp
                ) as decoy:
                    os.tcsetpgrp(terminal, decoy.pid)
                    fcntl.ioctl(terminal, termios.TIOCNOTTY)
                return terminal
    return None


def users_environment() -> dict[bytes, bytes]:
    """The environment without the LC_CTYPE that Python adds to its own in the C locale."""
    environment = dict(os.environb)
    with suppress(OSError), open("/proc/self/environ", "rb") as at_start:
        if b"\0LC_CTYPE=" not in b"\0" + at_start.read():
            environment.pop(b"LC_CTYPE", None)
    return environment
