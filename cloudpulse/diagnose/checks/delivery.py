"""From what the loads measured to what to do: keep the machine, fix a setting, or replace it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cloudpulse.diagnose.checks.figures import Readings, measure
from cloudpulse.diagnose.checks.health import (
    NO_GPU,
    OF_A_LOAD,
    Action,
    Check,
    Delivery,
    Grade,
    Health,
    Machine,
    Measurement,
)
from cloudpulse.diagnose.checks.table import run_checks
from cloudpulse.diagnose.findings import findings_of
from cloudpulse.diagnose.gpu.clock import cap_is_lowered
from cloudpulse.diagnose.gpu.device import present_gpus
from cloudpulse.model.cause import Cause, CauseId, Fix

# The worse first.
POOR = (Grade.FAIL, Grade.WARN)
# No setting on the machine mends these.
OF_THE_HARDWARE = (CauseId.CPU_STEAL, CauseId.CPU_FREQUENCY, CauseId.GPU_FAULT, CauseId.GPU_THROTTLING)


@dataclass(frozen=True)
class Trial:
    """One load, and the machine under it. That is None where the load never began."""

    name: str
    causes: tuple[CauseId, ...]
    readings: Readings
    machine: Machine | None = None


class _Shortfall(NamedTuple):
    figure: Measurement | None
    cause: Check | None


class _Outcome(NamedTuple):
    """What one trial showed."""

    figures: list[Measurement]
    findings: list[Cause]
    # Those of its causes, as the machine was under the load.
    checks: dict[str, Check]
    fault: _Shortfall | None


def judge_trials(
    idle: Machine, trials: Sequence[Trial], against: Mapping[str, float], kind: Mapping[str, object]
) -> Health:
    checks = {check.id: check for check in run_checks(idle, ())}
    measurements: list[Measurement] = []
    findings: dict[str, Cause] = {}
    faults: list[_Shortfall | None] = []
    for trial in trials:
        shown = _outcome(trial, trial.machine or idle, against)
        measurements += shown.figures
        faults.append(shown.fault)
        # A load that found nothing does not clear what an earlier one found.
        checks |= {
            name: each for name, each in shown.checks.items() if shown.findings or name not in findings
        }
        for each in shown.findings:
            findings.setdefault(each.id, replace(each, gain=None))
        if check := _cut_short(trial):
            checks[check.id] = check
            faults.append(_failed(check))
    unmeasured = tuple(trial.name for trial in trials if trial.readings.skipped not in ("", NO_GPU))
    action = Action.KEEP if trials[0].readings.series else Action.UNKNOWN
    delivery = Delivery(action, tuple(measurements), kind, unmeasured=unmeasured)
    if fault := next(filter(None, (*faults, *map(_failed, checks.values()))), None):
        delivery = replace(delivery, action=_action(fault.cause, idle), poor=fault.figure, cause=fault.cause)
    return Health(
        tuple(checks.values()), tuple(findings.values()), tuple(idle.notices.values()), delivery=delivery
    )


def _outcome(trial: Trial, machine: Machine, against: Mapping[str, float]) -> _Outcome:
    figures = list(measure(trial.readings, machine.now, against))
    checks = {each.id: each for each in run_checks(machine, ()) if figures and each.id in trial.causes}
    worst = next((each for grade in POOR for each in figures if each.status is grade), None)
    if worst is None:
        # A load always waits for something. That is a finding only where it delivered too little.
        return _Outcome(figures, [], checks, None)
    found = [each for cause in trial.causes for each in findings_of(machine.now, cause)]
    found.sort(key=lambda each: -(each.share or 0.0))
    checks |= {each.id: Check(str(each.id), worst.status, each.summary, each.fix) for each in found}
    cause = checks[found[0].id] if found else next((c for c in checks.values() if c.status in POOR), None)
    return _Outcome(figures, found, checks, _Shortfall(worst, cause) if worst.status is Grade.FAIL else None)


def _cut_short(trial: Trial) -> Check | None:
    """Why a load broke, or was skipped."""
    said = trial.readings
    if not (why := said.broken or said.skipped):
        return None
    name = f"{OF_A_LOAD}{trial.name.lower().replace(' ', '_')}"
    return Check(
        name,
        Grade.FAIL if said.broken else Grade.SKIPPED,
        why.rstrip("."),
        Fix(said.fix) if said.fix else None,
    )


def _failed(check: Check) -> _Shortfall | None:
    return _Shortfall(None, check) if check.status is Grade.FAIL else None


def _action(cause: Check | None, idle: Machine) -> Action:
    if cause and cause.id == CauseId.GPU_THROTTLING and any(map(cap_is_lowered, present_gpus(idle.now))):
        return Action.FIX
    is_hardware = (
        cause is None or cause.id in OF_THE_HARDWARE or (cause.id.startswith(OF_A_LOAD) and not cause.fix)
    )
    return Action.REPLACE if is_hardware else Action.FIX
