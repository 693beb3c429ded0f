"""Where /proc and /sys are, and how their files are read. OS errors become ours here, and only here."""

from __future__ import annotations

import os
import re

from cloudpulse.model.errors import CloudPulseError, Unavailable

# Most kernel files fit, and a buffer of this size is cheap to allocate for each read.
_CHUNK = 16_384


class Gone(Unavailable):
    """The file is not there: its process has ended, or this kernel does not offer it."""


class GoneForNow(Gone):
    """The read failed in a way that says nothing of the file, such as for want of a descriptor."""


class Forbidden(Unavailable):
    """This user may not read the file."""


def ours(error: OSError, path: str) -> Unavailable:
    """What an OS error on a kernel file means to us."""
    if isinstance(error, PermissionError):
        return Forbidden(f"No permission to read {path}. Run as the job's user, or with sudo.")
    kind = Gone if isinstance(error, FileNotFoundError | ProcessLookupError) else GoneForNow
    return kind(f"Cannot read {path}: {error.strerror}.")


def read_open(descriptor: int, *, long_lines: bool = True) -> str:
    """The present content of an open file, from its start.

    The kernel hands over up to a page of whole lines a call. So without `long_lines`, a read of under
    half a page is the last, which saves a call.
    """
    data = os.pread(descriptor, _CHUNK, 0)
    if long_lines or len(data) > 2048:
        while chunk := os.pread(descriptor, _CHUNK, len(data)):
            data += chunk
    return data.decode(errors="surrogateescape")


def unescaped(path: str) -> str:
    """A table of mounts gives spaces and the like in octal."""
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


class HostRoot:
    """The folder that holds the machine's /proc and /sys. Paths are relative to it, as in "proc/stat"."""

    def __init__(self, directory: str = "/") -> None:
        self.directory = os.path.abspath(directory)
        self._prefix = self.directory.rstrip("/") + "/"
        self.has_proc = os.path.exists(self.path("proc/stat"))
        if self.directory != "/" and not os.path.isdir(self.path("proc")):
            raise CloudPulseError(
                f"{directory} has no proc folder. Give --host-root the folder that holds proc and sys."
            )

    @property
    def is_linux(self) -> bool:
        """False where psutil has to stand in for /proc."""
        return self.has_proc or self.directory != "/"

    def path(self, relative: str) -> str:
        return self._prefix + relative.lstrip("/")

    def exists(self, relative: str) -> bool:
        return os.path.exists(self.path(relative))

    def read(self, relative: str, *, long_lines: bool = True) -> str:
        """The file's text, as `read_open` gives it. Raises Gone or Forbidden."""
        path = self.path(relative)
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                return read_open(descriptor, long_lines=long_lines)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise ours(error, path) from None

    def text(self, relative: str) -> str:
        """Empty if the file is gone or forbidden."""
        try:
            return self.read(relative)
        except Unavailable:
            return ""

    def link(self, relative: str) -> str:
        """Where the link points; empty if it is gone or forbidden."""
        try:
            return os.readlink(self.path(relative))
        except OSError:
            return ""

    def readlink(self, relative: str) -> str:
        """Where the link points. Raises Gone or Forbidden."""
        try:
            return os.readlink(self.path(relative))
        except OSError as error:
            raise ours(error, self.path(relative)) from None

    def names(self, relative: str) -> list[str]:
        """What a folder holds; nothing if it is gone or forbidden."""
        try:
            return os.listdir(self.path(relative))
        except OSError:
            return []

    def ids(self, relative: str = "proc") -> list[int]:
        """The processes in proc, or the threads in a task folder."""
        return [int(name) for name in self.names(relative) if name.isdecimal()]

    def own_pid(self) -> int | None:
        """Our pid as this /proc numbers it, which in a container need not be os.getpid()."""
        if not self.is_linux:
            return os.getpid()
        return int(pid) if (pid := self.link("proc/self")) else None
