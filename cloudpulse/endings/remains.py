"""What a watcher gathers while a job runs and ends. `watched` weighs it, and is loaded only then."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from signal import Signals

from cloudpulse.endings.memory import MemoryUse
from cloudpulse.model.ending import Ending
from cloudpulse.model.records import Records

SHELL_SIGNALS = range(129, 160)
_SIGNALS = {each.value: each.name for each in Signals}


class Role(Enum):
    # A rank, or the process that takes the steps.
    MAIN = auto()
    WORKER = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Exit:
    time: float
    # A code, or minus a signal. None where it could not be read.
    status: int | None
    role: Role
    # A worker has its parent's.
    rank: int | None = None
    # The kernel's kills for memory at that moment: in its cgroup, where that can be read, and around it.
    own_oom_kills: int | None = None
    wider_oom_kills: int = 0

    @property
    def signal(self) -> str | None:
        """A shell passes on its command's signal as 128 more."""
        status = self.status or 0
        if status < 0:
            return _SIGNALS.get(-status, f"signal {-status}")
        return _SIGNALS.get(status - 128) if status in SHELL_SIGNALS else None


@dataclass(frozen=True)
class Remains:
    """All that is known once a job has ended."""

    # Its first process's exit, and the failures of its ranks and workers before that, in order.
    own: Exit
    failed: Sequence[Exit] = ()
    # The end of each of its outputs, from shortly before its last step.
    outputs: Sequence[bytes] = ()
    stepped_at: float | None = None
    step: int | None = None
    # The last signal to stop that it is known to have been sent, and when.
    told_to_stop: tuple[str, float] | None = None
    time_limit_at: float | None = None
    # Why its scheduler says that it stopped it.
    scheduled: Ending | None = None
    memory: Sequence[MemoryUse] = ()
    # The largest process that shares its memory, and the MB that it holds.
    neighbour: tuple[str, float] | None = None
    records: Records = Records()  # noqa: RUF009
