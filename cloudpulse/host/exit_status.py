"""The exit status of a process that is not our child. As in `subprocess`: a code, or minus a signal."""

from __future__ import annotations

import fcntl
import os
import re
import select
import signal
import struct

from cloudpulse.host.root import HostRoot

SYS_PIDFD_OPEN = 434
# From linux/pidfd.h, 6.15: the request, and of its struct pidfd_info the first field and the last.
PIDFD_GET_INFO, PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("=Q52xi")
# Field 52 of /proc/PID/stat, counted from the one after the name.
EXIT_CODE_FIELD = 49


def _pidfd(pid: int) -> int | None:
    if hasattr(os, "pidfd_open"):
        try:
            return os.pidfd_open(pid)
        except OSError:
            return None
    import ctypes  # conda's Python is built without that call.

    opened: int = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (SYS_PIDFD_OPEN, pid, 0)))
    return opened if opened >= 0 else None


class Handle:
    """Taken while the process lives. `descriptor` becomes readable when it ends, and is None with no pidfd."""

    def __init__(self, root: HostRoot, pid: int) -> None:
        self._root, self._pid = root, pid
        # To a user who may not look into the process, /proc shows any status as 0.
        self._may_look = bool(root.link(f"proc/{pid}/cwd"))
        self.descriptor: int | None = None
        if root.is_linux and root.own_pid() == os.getpid():
            self.descriptor = _pidfd(pid)

    def status(self) -> int | None:
        """/proc has it until the parent reaps the process, and a pidfd from then on."""
        status = self._while_a_zombie()
        status = self._once_reaped() if status is None else status
        return None if status is None else -(status & 0x7F) or status >> 8 & 0xFF

    def has_ended(self) -> bool:
        """As far as its pidfd shows."""
        waiting = select.poll()
        if self.descriptor is not None:
            waiting.register(self.descriptor, select.POLLIN)
        return bool(waiting.poll(0))

    def is_being_killed(self) -> bool:
        """From the moment that it is sent SIGKILL. Freeing its memory can take it seconds."""
        pending = re.search(r"^ShdPnd:\s*(\w+)", self._root.text(f"proc/{self._pid}/status"), re.M)
        return pending is None or bool(int(pending[1], 16) >> (signal.SIGKILL - 1) & 1)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    def _while_a_zombie(self) -> int | None:
        fields = self._root.text(f"proc/{self._pid}/stat").rpartition(")")[2].split()
        if len(fields) <= EXIT_CODE_FIELD or fields[0] != "Z":
            return None
        return int(fields[EXIT_CODE_FIELD]) or (0 if self._may_look else None)

    def _once_reaped(self) -> int | None:
        if self.descriptor is None:
            return None
        try:
            known, status = _INFO.unpack(
                fcntl.ioctl(self.descriptor, PIDFD_GET_INFO, _INFO.pack(PIDFD_INFO_EXIT, 0))
            )
        except OSError:
            return None
        return int(status) if known & PIDFD_INFO_EXIT else None
