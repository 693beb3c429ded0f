"""What differs between two runs: packages, settings, machines and signals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cloudpulse.diagnose.compare.options import bears_on_speed
from cloudpulse.diagnose.peers import UNKNOWN_JOB
from cloudpulse.diagnose.stretch import Stretch, Summary
from cloudpulse.model import signals
from cloudpulse.model.comparison import Aspect, Difference
from cloudpulse.model.records import Gpus, HostFacts, Instance, JobFacts, Notice, Records
from cloudpulse.model.series import LIMITS

# Of a signal's larger level: a smaller move is not worth a look.
LEAST_MOVE = 0.25
# By unit, a move that is too small to matter, however many times the level it is.
TRIFLES = {"%": 5.0, "cores": 0.1, "MB": 64.0, "MB/s": 1.0, "/s": 100.0, "ms": 2.0}
# As facts of the machine, or as the rate.
TOLD_ELSEWHERE = (signals.MEM_TOTAL, signals.CPU_COUNT, signals.TOKEN_RATE, signals.SAMPLE_RATE)
# These say which job it is, and nothing of how it works.
WHOSE = ("SLURM_JOB_ID", "SLURM_PROCID", "SLURM_RESTART_COUNT")
# Machines of one type report sizes that differ by what their kernels keep.
GB = 1024


@dataclass(frozen=True)
class Side:
    """One of the two runs."""

    label: str
    stretch: Stretch
    records: Records

    @property
    def packages(self) -> Mapping[str, str]:
        return self._job_with_packages().packages

    @property
    def environment(self) -> Mapping[str, str] | None:
        """None where it was not recorded, as for another user's job."""
        job = self.records.latest(JobFacts)
        is_closed = any(notice.source == "permissions" for notice in self.records.all(Notice))
        if not job or (is_closed and not job.environment):
            return None
        return {name: value for name, value in job.environment.items() if name not in WHOSE}

    @property
    def options(self) -> Mapping[str, str] | None:
        job = self.records.latest(JobFacts)
        if job is None or job.options is None:
            return None
        return {name: value or "set" for name, value in job.options.items()}

    def distributions(self, import_name: str) -> list[str]:
        """The installed distributions that provide a frame's package. Several can share a namespace."""
        job = self._job_with_packages()
        own = re.sub(r"[-_.]+", "-", import_name).lower()
        return [name for name in job.packages if name == own or import_name in job.import_names.get(name, ())]

    def _job_with_packages(self) -> JobFacts:
        return next((job for job in reversed(self.records.all(JobFacts)) if job.packages), UNKNOWN_JOB)


def differences(a: Side, b: Side) -> tuple[Difference, ...]:
    """What only one run recorded is not known to differ, and is left out."""
    env_a, env_b = a.environment, b.environment
    host_a, host_b = _machine(a), _machine(b)
    known = host_a.keys() & host_b.keys()
    options = (
        _unequal(Aspect.OPTION, a.options, b.options)
        if a.options is not None and b.options is not None
        else []
    )
    return (
        *sorted(options, key=lambda each: not bears_on_speed(each)),
        *(_unequal(Aspect.ENV, env_a, env_b) if env_a is not None and env_b is not None else ()),
        *(found for found in _unequal(Aspect.HOST, host_a, host_b) if found.name in known),
        *(_unequal(Aspect.PACKAGE, a.packages, b.packages) if a.packages and b.packages else ()),
        *_moved_signals(a.stretch, b.stretch),
    )


def _unequal(kind: Aspect, a: Mapping[str, str | float], b: Mapping[str, str | float]) -> list[Difference]:
    """What both have comes before what was added or removed."""
    names = sorted({**a, **b}, key=lambda name: name not in a or name not in b)
    return [Difference(kind, name, a.get(name), b.get(name)) for name in names if a.get(name) != b.get(name)]


def _machine(side: Side) -> dict[str, str | float]:
    """What bears most on speed comes first."""
    host, gpus = side.records.latest(HostFacts), side.records.latest(Gpus)
    instance = side.records.latest(Instance)
    memory = side.stretch.signals.get(signals.MEM_TOTAL)
    facts: dict[str, str | float | None] = {
        "instance_type": instance.type if instance else None,
        "gpu": _gpu_names(gpus) if gpus else None,
        "cpu_model": host.cpu_model if host else None,
        "cpu_count": host.cpu_count if host else None,
        "memory_gb": round(memory.median / GB) if memory else None,
        "cpu_governor": host.cpu_governor if host else None,
        "credit_mode": instance.credit_mode if instance else None,
        "volumes": ", ".join(sorted(_volumes(instance))) or None if instance else None,
        "gpu_driver": gpus.driver if gpus else None,
        "region": instance.region if instance else None,
        "system": host.system if host else None,
    }
    if host and not gpus and not any(name.startswith("gpu") for name in side.stretch.signals):
        facts["gpu"] = "none found"
    return {name: value for name, value in facts.items() if value is not None}


def _gpu_names(gpus: Gpus) -> str:
    return ", ".join(
        name if count == 1 else f"{count} x {name}" for name, count in Counter(gpus.names).items()
    )


def _volumes(instance: Instance) -> Iterator[str]:
    for volume in instance.volumes:
        if volume.type:
            yield volume.type + (f" at {volume.iops:.0f} IOPS" if volume.iops else "")


def _moved_signals(a: Stretch, b: Stretch) -> list[Difference]:
    """Limits first, then the largest move. They may be causes or effects."""
    moves: dict[str, float] = {}
    for name in {**a.signals, **b.signals}:
        if name in a.signals and name in b.signals:
            move = _move(name, a.signals[name], b.signals[name])
        else:
            # A limit is empty where none is set, so one that only one run has is a difference.
            move = float(name in LIMITS and signals.JOB_CPU in a.signals and signals.JOB_CPU in b.signals)
        if move >= LEAST_MOVE and name not in TOLD_ELSEWHERE:
            moves[name] = move
    return [
        Difference(Aspect.SIGNAL, name, _mean(a, name), _mean(b, name))
        for name in sorted(moves, key=lambda name: (name not in LIMITS, -moves[name]))
    ]


def _move(name: str, a: Summary, b: Summary) -> float:
    """As a share of the larger level; 0 where the two stretches' values overlap."""
    move = abs(a.mean - b.mean)
    if move <= max(TRIFLES.get(signals.describe(name).unit, 0.0), a.deviation + b.deviation):
        return 0.0
    return move / max(abs(a.mean), abs(b.mean))


def _mean(stretch: Stretch, name: str) -> float | None:
    return stretch.signals[name].mean if name in stretch.signals else None
