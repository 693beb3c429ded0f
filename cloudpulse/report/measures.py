"""Signals and evidence in words, less what did not move."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from cloudpulse.model import signals
from cloudpulse.model.cause import Cause, CauseId, Evidence
from cloudpulse.model.report import Anomaly
from cloudpulse.model.text import duration, number
from cloudpulse.report.wording import clock

UNIT_ENDINGS = {"pct": "%", "mb": "MB", "mib": "MiB", "mhz": "MHz", "ms": "ms", "per_s": "a second", "w": "W"}
# Evidence has moved if it changed by this share, and by more cores than a sleeping thread's wake-ups take.
MOVED, MOVED_CORES = 0.1, 0.05
# What the job's threads are doing. Zero says that they never did it, unlike an empty balance or an idle GPU.
ACTIVITIES = frozenset(
    (
        signals.MAIN_IN_IO,
        signals.MAIN_IN_LOCK,
        signals.MAIN_IN_POLL,
        signals.MAIN_IN_WRITE,
        signals.SIBLING_CPU,
        signals.WORKER_CPU,
    )
)


def described(column: str) -> signals.Signal:
    """A column that the catalog lacks is put into words too, where its name ends in a unit."""
    signal = signals.describe(column)
    found = re.fullmatch(rf"(?:gpu(\d+)_)?([a-z0-9_]+)_({'|'.join(UNIT_ENDINGS)})", column)
    if signal.meaning or not found:
        return signal
    device = f"GPU {found[1]} " if found[1] else ""
    return replace(signal, label=f"{device}{found[2].replace('_', ' ')} ({UNIT_ENDINGS[found[3]]})")


def anomaly(stretch: Anomaly) -> str:
    when = (
        ""
        if stretch.start is None or stretch.end is None
        else f", {clock(stretch.start)} to {clock(stretch.end)}"
    )
    return f"{described(stretch.signal).label}{when}"


def telling(items: Iterable[Evidence]) -> list[Evidence]:
    """Less what did not move, and the job's CPU where all of it is the main thread's."""
    given = {item.signal: item for item in items}
    job, main = given.get(signals.JOB_CPU), given.get(signals.MAIN_CPU)
    if job and main and not _has_moved(Evidence(job.signal, main.during, job.during)):
        del given[job.signal]
    return [item for item in given.values() if _has_moved(item)]


def grounds(finding: Cause) -> list[str]:
    """A loader's sentence gives no figure, and a main thread that is busy says nothing of it."""
    if finding.id is not CauseId.INPUT_STARVATION or not finding.share:
        return [*map(evidence, telling(finding.evidence))]
    others = telling(
        each for each in finding.evidence if each.signal not in (signals.MAIN_CPU, signals.JOB_CPU)
    )
    step = f"{duration(finding.step_seconds)} a step, " if finding.step_seconds else ""
    return [f"{step}{finding.share:.0%} of the time", *map(evidence, others)]


def _has_moved(item: Evidence) -> bool:
    if item.before is None:
        # Under "waits for its data", "waiting for data 0%" would read as proof of the opposite.
        return item.signal not in ACTIVITIES or _level(item.during) != "0"
    if "balance" in item.signal:  # One that stays empty is the very cause.
        return True
    least = MOVED_CORES if signals.describe(item.signal).unit == "cores" else 0.0
    is_enough = abs(item.rise) >= max(least, MOVED * max(abs(item.before), abs(item.during)))
    return is_enough and _level(item.before) != _level(item.during)


def evidence(item: Evidence) -> str:
    before = "" if item.before is None else f"{_level(item.before)} -> "
    now = f"{_level(item.during)}{_unit(item.signal)}"
    return f"{signals.describe(item.signal).label} {before}{'1 core' if now == '1 cores' else now}"


def level(signal: str, value: float | None) -> str:
    """For a table's cell."""
    return "none" if value is None else number(round(value, 3)) + _unit(signal)


def _unit(signal: str) -> str:
    unit = signals.describe(signal).unit
    return unit if unit in ("", "%", "/s") else f" {unit}"


def _level(value: float) -> str:
    return number(round(value, 3 if abs(value) < 0.1 else 2 if abs(value) < 2 else 1))
