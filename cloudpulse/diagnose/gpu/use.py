"""What the job's GPUs did in a stretch, for a report's one line on them."""

from __future__ import annotations

from collections.abc import Iterable

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.gpu.published import model_of
from cloudpulse.model import signals
from cloudpulse.model.report import GpuUse


def use_of(change: Change, gpus: Iterable[str]) -> tuple[GpuUse, ...]:
    return tuple(filter(None, (_use_of(change, gpu) for gpu in gpus)))


def _use_of(change: Change, gpu: str) -> GpuUse | None:
    def mean(signal: str) -> float | None:
        seen = change.during.signals.get(signals.for_device(signal, gpu))
        return seen.mean if seen else None

    def peak(signal: str) -> float | None:
        seen = change.during.signals.get(signals.for_device(signal, gpu))
        return seen.high if seen else None

    if (use := mean(signals.GPU_UTIL)) is None:
        return None
    used, size = peak(signals.GPU_MEM_USED), peak(signals.GPU_MEM_TOTAL)
    return GpuUse(
        change.host_name,
        gpu,
        model_of(change, gpu) or None,
        change.during.seconds,
        min(max(use, 0.0), 100.0),
        used,
        100 * used / size if used is not None and size else peak(signals.GPU_MEM_FULL),
        mean(signals.GPU_POWER),
        mean(signals.GPU_POWER_CAP),
    )
