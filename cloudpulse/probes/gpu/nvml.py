"""Every call to NVML. Any of them can hang, so only the poller's thread makes them.

Nothing here waits by design, as `nvmlDeviceGetPcieThroughput` does, and nothing creates a CUDA context.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pynvml as nvml

from cloudpulse.model import signals
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.text import printable
from cloudpulse.model.units import MB

# One way to ask a GPU for something. Each table lists a new API name before the one that old drivers have.
Ask = Callable[[Any], Any]

# NVML's bits for the reasons why a clock is lowered.
SLOWDOWN_BITS = {
    signals.GPU_POWER_SLOWDOWN: 0x04,
    signals.GPU_HEAT_SLOWDOWN: 0x20 | 0x40,
    signals.GPU_HARDWARE_SLOWDOWN: 0x08 | 0x80,
}
FELL_OFF_THE_BUS_XID = 79
# Of 64 CPUs each.
CPU_WORDS = 16
# A dying GPU can raise Xids without end.
MOST_EVENTS_A_ROUND = 64
# The driver takes a sample of each busy process about once a second.
PROCESS_USE_WINDOW_S = 2.0
NEVER_ANSWERED = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
START_FAILURES = {
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is not loaded, so no GPU is measured. "
    "Load it with `sudo modprobe nvidia`, or start the container with --gpus all.",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The NVIDIA library and the loaded driver differ in version, as "
    "after an upgrade, so no GPU is measured. Reboot once the job has ended.",
    nvml.NVML_ERROR_NO_PERMISSION: "This user may not open /dev/nvidiactl, so no GPU is measured. "
    "Run as the job's user, or with sudo.",
}

MEMORY, REASONS, PROCESSES, PROCESS_USE = "memory", "slowdown reasons", "processes", "use by process"


def _use_by_process(handle: Any) -> dict[int, float]:
    since = round((time.time() - PROCESS_USE_WINDOW_S) * 1e6)
    try:
        samples = nvml.nvmlDeviceGetProcessUtilization(handle, since)
    except nvml.NVMLError as error:
        # Both say that no process ran a kernel: the binding raises "success" for an empty list.
        if error.value in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_SUCCESS):
            return {}
        raise
    by_pid: dict[int, list[int]] = {}
    for sample in samples:
        if sample.pid and sample.smUtil <= 100:
            by_pid.setdefault(sample.pid, []).append(sample.smUtil)
    return {pid: fmean(shares) for pid, shares in by_pid.items()}


class _UseSinceAsked:
    """nvidia-smi's figure is of the last 0.2 s alone, so a starved GPU's bursts can fall between all readings."""

    def __init__(self) -> None:
        self._since = 0

    def __call__(self, gpu: Any) -> float:
        answer = _or_none(nvml.nvmlDeviceGetSamples, gpu, nvml.NVML_GPU_UTILIZATION_SAMPLES, self._since)
        samples = answer[1] if answer else ()
        is_first = not self._since
        self._since = max((each.timeStamp for each in samples), default=self._since)
        if is_first or not samples:
            return float(nvml.nvmlDeviceGetUtilizationRates(gpu).gpu)
        return fmean(each.sampleValue.uiVal for each in samples)


EVERY_ROUND: Mapping[str, tuple[Ask, ...]] = {
    signals.GPU_CLOCK: (lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),),
    signals.GPU_POWER: (lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,),
    signals.GPU_PSTATE: (lambda gpu: _known_state(nvml.nvmlDeviceGetPerformanceState(gpu)),),
    signals.GPU_TEMP: (
        lambda gpu: nvml.nvmlDeviceGetTemperatureV(gpu, nvml.NVML_TEMPERATURE_GPU),
        lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    ),
}
DETAIL: Mapping[str, tuple[Ask, ...]] = {
    signals.GPU_POWER_CAP: (lambda gpu: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,),
    signals.GPU_PCIE_GEN: (lambda gpu: nvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu),),
    signals.GPU_PCIE_WIDTH: (lambda gpu: nvml.nvmlDeviceGetCurrPcieLinkWidth(gpu),),
    signals.GPU_ECC_ERRORS: (
        lambda gpu: nvml.nvmlDeviceGetTotalEccErrors(
            gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        ),
    ),
}
FIXED: Mapping[str, tuple[Ask, ...]] = {
    signals.GPU_MAX_CLOCK: (lambda gpu: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM),),
    signals.GPU_DEFAULT_POWER_CAP: (lambda gpu: nvml.nvmlDeviceGetPowerManagementDefaultLimit(gpu) / 1000,),
    signals.GPU_PCIE_GEN_MAX: (lambda gpu: nvml.nvmlDeviceGetMaxPcieLinkGeneration(gpu),),
    signals.GPU_PCIE_WIDTH_MAX: (lambda gpu: nvml.nvmlDeviceGetMaxPcieLinkWidth(gpu),),
}
WAYS: Mapping[str, tuple[Ask, ...]] = {
    **EVERY_ROUND,
    **DETAIL,
    **FIXED,
    # The second version leaves out what the driver reserves, as nvidia-smi does.
    MEMORY: (
        lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2),
        lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu),
    ),
    REASONS: (
        lambda gpu: nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu),
        lambda gpu: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
    ),
    PROCESSES: (
        lambda gpu: nvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu),
        lambda gpu: nvml.nvmlDeviceGetComputeRunningProcesses_v2(gpu),
    ),
    PROCESS_USE: (_use_by_process,),
}


@dataclass
class GpuReading:
    """`values` go by a signal's template. Processes go by the pid that the driver gives them."""

    values: dict[str, float | None] = field(default_factory=dict)
    # The MB that each compute process holds. None where they are not listed.
    processes: Mapping[int, float | None] | None = None
    process_use: Mapping[int, float] | None = None
    xids: list[int] = field(default_factory=list)


class Driver:
    """The GPUs in NVML's order, which is nvidia-smi's. Raises Unavailable if NVML does not start."""

    def __init__(self, notice: Callable[[str, str], None]) -> None:
        try:
            nvml.nvmlInit()
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            general = f"NVML does not start ({error}), so no GPU is measured. See what `nvidia-smi` says."
            raise Unavailable(START_FAILURES.get(error.value, general)) from None
        self.version: str | None = _or_none(nvml.nvmlSystemGetDriverVersion)
        self._events = _or_none(nvml.nvmlEventSetCreate)
        self.devices = [Device(index, self._events, notice) for index in range(count)]

    def read(self, detail: bool, own_pids: Set[int]) -> list[GpuReading]:
        """Without `detail`, what changes seldom and costs more is repeated from an earlier round."""
        events = list(self._xids())
        return [
            device.read(detail, own_pids, [xid for address, xid in events if address == device.address])
            for device in self.devices
        ]

    def close(self) -> None:
        if self._events:
            _or_none(nvml.nvmlEventSetFree, self._events)
        _or_none(nvml.nvmlShutdown)

    def _xids(self) -> Iterator[tuple[int | None, int]]:
        for _ in range(MOST_EVENTS_A_ROUND if self._events else 0):
            if (event := _or_none(nvml.nvmlEventSetWait, self._events, 0)) is None:
                return
            yield _address(event.device), event.eventData


class Device:
    def __init__(self, index: int, events: Any, notice: Callable[[str, str], None]) -> None:
        self.name = "unknown"
        self.address: int | None = None
        self.is_split = False
        self._index = index
        self._notice = notice
        self._ways = {name: list(ways) for name, ways in WAYS.items()}
        self._ways[signals.GPU_UTIL] = [_UseSinceAsked()]
        self._lacking: list[str] = []
        self._kept = GpuReading()
        self._state: float | None = None
        self._is_lost = self._has_events = False
        try:
            self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        except nvml.NVMLError as error:
            self._failed(error, "state")
            return
        self.address = _address(self._handle)
        self.name = printable(_or_none(nvml.nvmlDeviceGetName, self._handle) or self.name)
        self._has_events = bool(events) and self._register(events)
        self._lacking += [] if self._has_events else ["Xid errors"]
        if (_or_none(nvml.nvmlDeviceGetMigMode, self._handle) or [0])[0]:
            self.is_split = True
            self._ways |= {signals.GPU_UTIL: [], PROCESSES: [], PROCESS_USE: []}
            notice(
                "gpu mig",
                f"GPU {index} is split by MIG, so NVML shows neither its use nor its processes. "
                "Its memory, clock, power and errors are those of the whole card.",
            )
        self._kept.values = {name: self._ask(name) for name in FIXED}

    def read(self, detail: bool, own_pids: Set[int], xids: list[int]) -> GpuReading:
        if FELL_OFF_THE_BUS_XID in xids:
            self._lose()
        values = self._levels()
        # The link slows down and speeds up with the P-state.
        if detail or values[signals.GPU_PSTATE] != self._state:
            self._read_detail(own_pids)
        self._state = values[signals.GPU_PSTATE]
        errors = {signals.GPU_XID_ERRORS: len(xids) if self._has_events else None}
        if self._is_lost:
            return GpuReading({signals.GPU_LOST: 1, **errors}, xids=xids)
        if self.address is None:
            return GpuReading()
        if self._lacking:
            lacking, self._lacking = ", ".join(self._lacking), []
            self._notice("gpu fields", f"GPU {self._index} ({self.name}) does not report: {lacking}.")
        values = {**self._kept.values, **values, **errors, signals.GPU_LOST: 0}
        return GpuReading(values, self._kept.processes, self._kept.process_use, xids)

    def uuid(self) -> str:
        """CUDA knows it by this too, though not by its index."""
        return str(_or_none(nvml.nvmlDeviceGetUUID, self._handle) or "")

    def admits_a_process(self, is_in_use: bool) -> bool:
        mode = _or_none(nvml.nvmlDeviceGetComputeMode, self._handle)
        return not (mode == nvml.NVML_COMPUTEMODE_PROHIBITED or (mode and is_in_use))

    def near_cpus(self) -> list[int]:
        words = _or_none(nvml.nvmlDeviceGetCpuAffinity, self._handle, CPU_WORDS) or ()
        return [64 * place + bit for place, word in enumerate(words) for bit in range(64) if word >> bit & 1]

    def _levels(self) -> dict[str, float | None]:
        values = {name: self._ask(name) for name in (signals.GPU_UTIL, *EVERY_ROUND)}
        if memory := self._ask(MEMORY):
            values |= {signals.GPU_MEM_USED: memory.used / MB, signals.GPU_MEM_TOTAL: memory.total / MB}
        if (reasons := self._ask(REASONS)) is not None:
            values |= {name: 100 * bool(reasons & bits) for name, bits in SLOWDOWN_BITS.items()}
        return values

    def _read_detail(self, own_pids: Set[int]) -> None:
        self._kept.values |= {name: self._ask(name) for name in DETAIL}
        self._kept.processes = self._kept.process_use = None
        if (listed := self._ask(PROCESSES)) is not None:
            self._kept.processes = {
                each.pid: each.usedGpuMemory and each.usedGpuMemory / MB for each in listed
            }
            if self._kept.processes.keys() - own_pids:
                self._kept.process_use = self._ask(PROCESS_USE)

    def _ask(self, name: str) -> Any:
        """The answer, or None. A way that this GPU, driver or binding lacks is never tried again."""
        ways = self._ways[name]
        label = signals.describe(name).label.removeprefix("GPU {} ")
        while ways and self.address is not None and not self._is_lost:
            try:
                return ways[0](self._handle)
            except nvml.NVMLError as error:
                if error.value not in NEVER_ANSWERED:
                    self._failed(error, label)
                    break
            except AttributeError:
                pass  # This release of the binding has no such function.
            del ways[0]
            self._lacking += [] if ways else [label]
        return None

    def _register(self, events: Any) -> bool:
        try:
            nvml.nvmlDeviceRegisterEvents(self._handle, nvml.nvmlEventTypeXidCriticalError, events)
        except nvml.NVMLError:
            return False
        return True

    def _failed(self, error: nvml.NVMLError, what: str) -> None:
        if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
            self._lose()
        else:
            message = f"GPU {self._index}'s {what} could not be read ({error}). See what `nvidia-smi` says."
            self._notice(f"gpu {self._index} error", message)

    def _lose(self) -> None:
        self._is_lost = True
        self._notice(
            f"gpu {self._index} lost",
            f"GPU {self._index} has fallen off the bus. Save what you can: only a reboot brings it back.",
        )


def _known_state(state: int) -> int | None:
    return None if state == nvml.NVML_PSTATE_UNKNOWN else state


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _or_none(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except nvml.NVMLError:
        return None
