"""A Python process's own resident memory, read-only.

Reading a page that is swapped out, untouched or on a device would make the kernel fetch it for the job.
So only private memory is read, and of that only what the page map shows in RAM.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from cloudpulse.host.memory_lock import is_stuck, read_locked
from cloudpulse.host.pyspy import is_interpreter
from cloudpulse.host.root import Gone, GoneForNow, HostRoot, ours

PAGE = os.sysconf("SC_PAGE_SIZE")
# A page map entry is 8 bytes, and the top bit of its last says "present".
_ENTRY = 8
_PRESENT = re.compile(rb"[\x80-\xff]+")


class MemoryMap(NamedTuple):
    # The interpreter's own static variables.
    statics: list[range]
    heap: range
    # What else it has allocated, the smallest first: tensors are in the large ones.
    anonymous: list[range]


def parse_maps(text: str) -> MemoryMap:
    statics: list[range] = []
    heaps: list[range] = []
    anonymous: list[range] = []
    follows_interpreter = False
    for line in text.splitlines():
        if " rw-p " not in line:
            continue
        span, _, _, _, _, *rest = line.split(None, 5)
        start, _, end = span.partition("-")
        addresses, name = range(int(start, 16), int(end, 16)), "".join(rest)
        is_static = is_interpreter(name)
        if is_static:
            statics.append(addresses)
        elif name == "[heap]":
            heaps.append(addresses)
        elif not name or name.startswith("[anon:"):
            anonymous.append(addresses)
        # Variables that start as zero come right after the file's, with no name.
        if follows_interpreter and name in ("", "[heap]") and statics[-1].stop == addresses.start:
            statics.append(addresses[: 2 << 20])
        follows_interpreter = is_static
    heap = range(heaps[0].start, heaps[-1].stop) if heaps else range(0)
    return MemoryMap(statics, heap, sorted(anonymous, key=len))


class Pages:
    """Its files stay bound to the process, so a later owner of the pid is never read."""

    def __init__(self, root: HostRoot, pid: int) -> None:
        self._root = root
        self._pid = pid
        self._descriptors: list[int] = []
        if is_stuck(root, pid):
            raise GoneForNow(f"Process {pid} is stuck in the kernel.")
        for name in ("mem", "pagemap"):
            path = root.path(f"proc/{pid}/{name}")
            try:
                self._descriptors.append(os.open(path, os.O_RDONLY))
            except OSError as error:
                self.close()
                raise ours(error, path) from None

    def layout(self) -> MemoryMap:
        return parse_maps(read_locked(self._root, self._pid, "maps"))

    def resident(self, start: int, size: int) -> list[range]:
        """The parts that are in RAM. Raises Gone once the process has ended."""
        first, last = start // PAGE, (start + size - 1) // PAGE
        try:
            entries = os.pread(self._descriptors[1], (last - first + 1) * _ENTRY, first * _ENTRY)
        except OSError:
            entries = b""
        if not entries:
            raise Gone(f"Process {self._pid} has ended.")
        return [
            range(max((first + run.start()) * PAGE, start), min((first + run.end()) * PAGE, start + size))
            for run in _PRESENT.finditer(entries[_ENTRY - 1 :: _ENTRY])
        ]

    def read(self, start: int, size: int) -> bytes:
        """Exactly `size` bytes, with zeros for what is not in RAM."""
        data = b""
        for part in self.resident(start, size):
            try:
                data = data.ljust(part.start - start, b"\0")
                data += os.pread(self._descriptors[0], len(part), part.start)
            except OSError:
                continue  # The job has just freed it.
        return data.ljust(size, b"\0")

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
