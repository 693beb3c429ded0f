"""Opens a file that a job holds, and never its pipe or terminal."""

from __future__ import annotations

import os
import stat


def open_regular(path: str) -> int | None:
    """A read-only descriptor, or None for a pipe, terminal or device: even opening one can affect a job."""
    if not hasattr(os, "O_PATH") or not os.path.isdir("/proc/self/fd"):
        is_regular = stat.S_ISREG(os.stat(path).st_mode)
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) if is_regular else None
    # O_PATH pins the file without opening it, so the job cannot swap it between the check and the open.
    pinned = os.open(path, os.O_PATH)
    try:
        is_regular = stat.S_ISREG(os.fstat(pinned).st_mode)
        return os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK) if is_regular else None
    finally:
        os.close(pinned)


def read_regular(path: str, size: int, start: int = 0) -> bytes:
    """Up to `size` bytes. None of them if the file is not a plain one, or cannot be read."""
    try:
        if (descriptor := open_regular(path)) is None:
            return b""
        with open(descriptor, "rb") as file:
            file.seek(start)
            return file.read(size)
    except (OSError, ValueError):
        return b""
