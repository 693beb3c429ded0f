"""Which of the job's processes share its work. Launchers, trackers and services do not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cloudpulse.host.command import (
    WORKER_NAME,
    command_line,
    is_service,
    lineage,
    nanoseconds_run,
    process_name,
)
from cloudpulse.host.memory_lock import is_stuck
from cloudpulse.host.root import HostRoot
from cloudpulse.model import signals
from cloudpulse.probes.probe import Draft, JobProbe, Values

# What starts the workers of multiprocessing and joblib.
WORKER_COMMANDS = ("multiprocessing.spawn", "multiprocessing.forkserver", "popen_loky")
# A new process shows its parent's command line until it has started its own program.
LOOKS = 2
# A loader's workers get equal work, so those with this many times less CPU time than others are another's.
UNEQUAL = 4


class _Known(NamedTuple):
    looks: int = 0
    is_service: bool = False


class Workers(JobProbe):
    """Reading a command line waits for the process's memory lock, so this is a probe of its own."""

    columns = (signals.WORKERS, signals.WORKER_STARTS)
    needs = ("job_pids",)
    _known: Mapping[int, _Known] = {}
    _looked: float | None = None
    # The process that takes the steps, and the shells and launchers above it.
    _lineage: tuple[int, ...] = ()

    def read(self, draft: Draft) -> Values:
        if not draft.job_pids:
            return {}
        if self._lineage[:1] != ((stepper := self.job.stepper),):
            self._lineage = (stepper, *lineage(self.root, stepper))
        earlier = self._known
        self._known = {pid: self._look(pid) for pid in draft.job_pids if pid not in self._lineage}
        workers = in_use(self.root, [pid for pid, known in self._known.items() if not known.is_service])
        values: dict[str, float] = {signals.WORKERS: len(workers)}
        if self._looked is not None and draft.clock > self._looked:
            values[signals.WORKER_STARTS] = (len(self._known.keys() - earlier) if workers else 0) / (
                draft.clock - self._looked
            )
        self._looked = draft.clock
        return values

    def _look(self, pid: int) -> _Known:
        known = self._known.get(pid, _Known())
        if known.looks == LOOKS:
            return known
        serves = is_service(self.root, pid)
        return known if is_stuck(self.root, pid) else _Known(known.looks + 1, serves)


def in_use(root: HostRoot, workers: list[int]) -> list[int]:
    """`tqdm.auto` starts a loader's workers twice, and never reads from the first set."""
    if not workers or len(workers) % 2:
        return workers
    by_age, half = sorted(workers), len(workers) // 2
    pair = by_age[half - 1 : half + 1]
    older, newer = (nanoseconds_run(root, pid) for pid in pair)
    is_spare = 0 < UNEQUAL * older < newer and all(process_name(root, pid) == WORKER_NAME for pid in pair)
    return by_age[half:] if is_spare else workers


def loader_workers(root: HostRoot, stepper: int, pids: list[int]) -> list[int]:
    """Forks of the stepping process and multiprocessing's children."""
    under = [pid for pid in pids if pid != stepper and stepper in lineage(root, pid)]
    if named := [pid for pid in under if process_name(root, pid) == WORKER_NAME]:
        return in_use(root, named)
    own_command = command_line(root, stepper)

    def is_worker(pid: int) -> bool:
        command = command_line(root, pid)
        return (command and command == own_command) or any(
            part in " ".join(command) for part in WORKER_COMMANDS
        )

    return [pid for pid in under if is_worker(pid) and not is_service(root, pid)]
