"""The files in /proc that wait for a process's memory lock: `cmdline`, `environ` and `maps`.

A thread that hangs on a dead mount or in a driver can hold that lock for good. All else in /proc still answers.
"""

from __future__ import annotations

from functools import partial

from cloudpulse.host.blocking import Blocked, is_blocked, unless_blocked
from cloudpulse.host.root import HostRoot
from cloudpulse.host.stat import stat_of
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.text import printable

# A large process holds it for a second to fork. But a job's processes get stuck together, and may be dozens.
PATIENCE_S, PATIENCE_FOR_MORE_S = 2.0, 0.1
MOST_FUNCTIONS = 3

_last_stuck: tuple[HostRoot, int] | None = None


def read_locked(root: HostRoot, pid: int, name: str) -> str:
    """Raises Gone or Forbidden. A process that is stuck is gone for now."""
    global _last_stuck
    seconds = PATIENCE_FOR_MORE_S if _last_stuck and is_stuck(*_last_stuck) else PATIENCE_S
    try:
        return unless_blocked((root.directory, pid), partial(root.read, f"proc/{pid}/{name}"), seconds)
    except Blocked:
        _last_stuck = root, pid
        raise Blocked(f"Process {pid} is stuck in the kernel.") from None


def locked_text(root: HostRoot, pid: int, name: str) -> str:
    """Empty if the file is gone or forbidden, or the process is stuck."""
    try:
        return read_locked(root, pid, name)
    except Unavailable:
        return ""


def is_stuck(root: HostRoot, pid: int) -> bool:
    """An earlier read still waits. Whatever was concluded from it is to be asked again."""
    return is_blocked((root.directory, pid))


def describe_stuck(root: HostRoot, pid: int) -> str:
    threads = (f"{pid}/task/{thread}" for thread in root.ids(f"proc/{pid}/task"))
    blocked = (thread for thread in threads if (stat := stat_of(root, thread)) and stat.state == "D")
    functions = {root.text(f"proc/{thread}/wchan").strip() for thread in blocked} - {"", "0"}
    names = ", ".join(f"`{printable(name)}`" for name in sorted(functions)[:MOST_FUNCTIONS])
    return (
        f"Process {pid} is stuck in the kernel{f' (in {names})' * bool(names)} with its memory locked, as on a dead "
        "mount or in a driver. Its command line, variables and stacks cannot be read until it moves. "
        f"To see what holds it, run:\nsudo sh -c 'cat /proc/{pid}/task/*/stack'"
    )
