"""The line in /proc/PID/stat and /proc/PID/task/TID/stat, as proc_pid_stat(5) describes it."""

from __future__ import annotations

import os
import resource
from typing import NamedTuple

from cloudpulse.host.root import Gone, HostRoot
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.units import MB

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
# The parent of the kernel's own threads, except in a container.
KTHREADD = 2

PAGES_A_MB = MB / resource.getpagesize()


class Stat(NamedTuple):
    """Times are in seconds. "Reaped" covers the children that it has waited for, and theirs."""

    name: str
    state: str
    parent: int
    minor_faults: int
    reaped_minor_faults: int
    major_faults: int
    reaped_major_faults: int
    user: float
    system: float
    reaped_user: float
    reaped_system: float
    threads: int
    started_after_boot: float
    resident_pages: int
    last_cpu: int

    @property
    def ended(self) -> bool:
        """A process whose first thread has left shows as a zombie while its other threads run on."""
        return self.state in "ZX" and self.threads <= 1


def stat_of(root: HostRoot, pid: int | str) -> Stat | None:
    """None if it is gone, or hidden from this user."""
    try:
        return parse_stat(root.read(f"proc/{pid}/stat", long_lines=False))
    except Unavailable:
        return None


def parse_stat(text: str) -> Stat:
    # The name is the process's own choice, and may hold spaces and brackets.
    head, _, tail = text.rpartition(")")
    fields = tail.split(None, 37)
    if len(fields) < 37:
        raise Gone("The process ended while it was read.")
    return Stat(
        head.partition("(")[2],
        fields[0],
        int(fields[1]),
        int(fields[7]),
        int(fields[8]),
        int(fields[9]),
        int(fields[10]),
        int(fields[11]) / TICKS_PER_SECOND,
        int(fields[12]) / TICKS_PER_SECOND,
        int(fields[13]) / TICKS_PER_SECOND,
        int(fields[14]) / TICKS_PER_SECOND,
        int(fields[17]),
        int(fields[19]) / TICKS_PER_SECOND,
        int(fields[21]),
        int(fields[36]),
    )
