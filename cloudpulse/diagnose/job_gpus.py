"""The GPUs that the job works on in a stretch, once `gpu_owners` has left out other jobs'."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model import signals

# A desktop or a monitor keeps a GPU this busy, and a bare CUDA context takes about this much memory.
IDLE_PCT = 10.0
CONTEXT_MB = 700.0
_NAMED_BY = (signals.GPU_UTIL, signals.GPU_CLOCK, signals.GPU_MEM_USED, signals.GPU_LOST, signals.GPU_TEMP)


def all_gpus(stretches: Iterable[Stretch | None]) -> list[str]:
    return gpus_in(name for stretch in stretches if stretch for name in stretch.signals)


def named(gpus: Sequence[str]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {', '.join(gpus)}"


def gpus_in(columns: Iterable[str]) -> list[str]:
    names = [name for name in columns if name.startswith("gpu")]
    return sorted(
        {gpu for name in names for template in _NAMED_BY if (gpu := signals.device_of(template, name))}
    )


def job_gpus(*stretches: Stretch | None) -> list[str]:
    """Those that list the job among their processes or, where that is unknown, those that are in use."""
    gpus = all_gpus(stretches)
    if reaching(gpus, signals.GPU_HAS_JOB, 0.0, *stretches):
        return reaching(gpus, signals.GPU_HAS_JOB, 0.3, *stretches)
    busy = reaching(gpus, signals.GPU_UTIL, IDLE_PCT, *stretches)
    return busy or reaching(gpus, signals.GPU_MEM_USED, CONTEXT_MB, *stretches) or gpus


def reaching(gpus: list[str], template: str, level: float, *stretches: Stretch | None) -> list[str]:
    return [gpu for gpu in gpus if any(mean(each, template, gpu) >= level for each in stretches)]


def busy_shares(stretch: Stretch | None, gpus: Iterable[str]) -> dict[str, float]:
    """The share of the time in which each GPU ran a kernel, where that was measured."""
    used = {gpu: mean(stretch, signals.GPU_UTIL, gpu) for gpu in gpus}
    return {gpu: min(pct / 100, 1.0) for gpu, pct in used.items() if pct >= 0}


def mean(stretch: Stretch | None, template: str, gpu: str) -> float:
    """Negative where it was not measured."""
    summary = stretch.signals.get(signals.for_device(template, gpu)) if stretch else None
    return summary.mean if summary else -1.0
