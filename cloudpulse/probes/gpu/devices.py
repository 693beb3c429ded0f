"""NVIDIA GPUs. A thread asks the driver, and a sample takes what arrives in time."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from cloudpulse.host.job import Job
from cloudpulse.host.poller import Poller
from cloudpulse.host.root import HostRoot
from cloudpulse.model import signals, steady_clock
from cloudpulse.model.records import GpuError, Gpus, Notice
from cloudpulse.model.rest import MOST_RESTING_ROWS
from cloudpulse.probes.probe import Draft, Probe, Values, why_it_failed

if TYPE_CHECKING:
    from cloudpulse.probes.gpu.nvml import GpuReading

LIBRARY = "libnvidia-ml.so.1"
TEMPLATES = tuple(
    name for name in signals.CATALOG if name.startswith("gpu{}_") and name != signals.GPU_MEM_FULL
)
# The columns are fixed at the start. Where /proc does not list the GPUs, NVML gets this long to count them.
COUNT_WAIT_S = 0.5
# A round that takes longer goes into the next sample, unless it is stale by then.
ROUND_WAIT_S = 0.1
STALE_S = MOST_RESTING_ROWS + 3.0
HUNG_S = 1.0
SHUTDOWN_WAIT_S = 0.3
# Listing processes and reading the link keep the driver busy for longest.
DETAIL_EVERY_S = 5.0
URGENT_DETAIL_EVERY_S = 0.9


class _Round(NamedTuple):
    # On the monotonic clock.
    asked_at: float
    gpus: list[GpuReading]


class GpuProbe(Probe):
    """Without the NVIDIA library it has no columns, says nothing, and does not load the binding."""

    leaves = ("gpu_memory",)

    def __init__(self, root: HostRoot, job: Job | None) -> None:
        super().__init__(root, job)
        self._poller: Poller[_Round | Notice] | None = None
        if not has_library():
            return
        from cloudpulse.probes.gpu.processes import Owners

        self._owners = Owners(root, job)
        self._gpus: Gpus | None = None
        self._is_introduced = self._wants_detail = False
        self._asked_at, self._detail_at = time.monotonic(), float("-inf")
        self._poller = Poller("gpu", self._ask_driver)
        self._count = len(root.names("proc/driver/nvidia/gpus")) or self._count_by_driver(self._poller)
        self.columns = [signals.for_device(name, gpu) for gpu in range(self._count) for name in TEMPLATES]

    def read(self, draft: Draft) -> Values:
        if (poller := self._poller) is None:
            return {}
        if self._gpus and not self._is_introduced:
            self._is_introduced = True
            draft.records.append(replace(self._gpus, time=draft.time))
            if len(self._gpus.names) > self._count:
                draft.notice(
                    "gpu count", f"NVML started late, so only the first {self._count} GPU is recorded."
                )
        if poller.wait(0):
            every = URGENT_DETAIL_EVERY_S if draft.urgent else DETAIL_EVERY_S
            self._wants_detail, self._asked_at = draft.clock - self._detail_at >= every, time.monotonic()
            self._detail_at = draft.clock if self._wants_detail else self._detail_at
            poller.wake()
            poller.wait(ROUND_WAIT_S)
        elif time.monotonic() - self._asked_at >= HUNG_S:
            draft.notice(*_no_answer(has_started=self._gpus is not None))
        if poller.error:
            draft.notice("gpu", why_it_failed("gpu", poller.error))
        return self._take(poller, draft)

    def close(self) -> None:
        super().close()
        if self._poller:
            self._poller.close(SHUTDOWN_WAIT_S)

    def _ask_driver(self, poller: Poller[_Round | Notice]) -> Iterator[_Round | Notice]:
        from cloudpulse.probes.gpu.nvml import Driver

        notices: list[Notice] = []
        driver = Driver(lambda source, message: notices.append(Notice(steady_clock.now(), source, message)))
        try:
            self._gpus = Gpus(
                steady_clock.now(), tuple(device.name for device in driver.devices), driver.version
            )
            while poller.rest():
                answer = _Round(self._asked_at, driver.read(self._wants_detail, self._owners.own_pids))
                yield from notices
                notices.clear()
                yield answer
        finally:
            driver.close()

    def _count_by_driver(self, poller: Poller[_Round | Notice]) -> int:
        poller.wait(COUNT_WAIT_S)
        return len(self._gpus.names) if self._gpus else 0 if poller.has_ended else 1

    def _take(self, poller: Poller[_Round | Notice], draft: Draft) -> Values:
        """The latest round's values, with the errors of all the rounds that have arrived."""
        latest: list[GpuReading] = []
        errors: list[GpuError] = []
        for news in poller.take():
            if isinstance(news, Notice):
                draft.notice(news.source, news.message)
                continue
            asked_at, gpus = news
            errors += [GpuError(draft.time, index, xid) for index, gpu in enumerate(gpus) for xid in gpu.xids]
            latest = gpus[: self._count] if time.monotonic() - asked_at < STALE_S else []
        draft.records.extend(dict.fromkeys(errors))
        values: dict[str, float | None] = {}
        for index, of_processes in enumerate(self._owners.read(latest, draft) if latest else ()):
            own = {**latest[index].values, **of_processes}
            if own.get(signals.GPU_XID_ERRORS) is not None:
                own[signals.GPU_XID_ERRORS] = sum(error.gpu == index for error in errors)
            values |= {signals.for_device(name, index): value for name, value in own.items()}
        return values


def has_library() -> bool:
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return False
    return True


def _no_answer(has_started: bool) -> tuple[str, str]:
    if has_started:
        return "gpu hang", (
            "A call to the NVIDIA driver hangs, so the GPU's signals are empty until it answers. "
            "Look for its errors: sudo dmesg | grep NVRM"
        )
    return "gpu start", (
        "The NVIDIA driver is slow to start, so the GPU's signals are empty until it answers. "
        "Persistence mode keeps it ready: sudo nvidia-smi -pm 1"
    )
