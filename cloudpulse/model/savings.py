"""Gains and losses in hours and dollars."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from cloudpulse.model.cause import Cause
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.status import Status
from cloudpulse.model.units import HOUR

if TYPE_CHECKING:
    from cloudpulse.model.comparison import Comparison


def priced(report: Report, hourly_cost: float | None = None) -> Report:
    """With what each finding's fix would save, of the time left or else of the time recorded."""
    progress = report.progress
    seconds = (progress.seconds_left or progress.seconds) if progress else None
    return replace(
        report,
        findings=with_savings(report.findings, seconds, hourly_cost),
        incidents=tuple(priced_incident(each, hourly_cost) for each in report.incidents),
    )


def priced_status(status: Status, steps_left: float | None, hourly_cost: float | None) -> Status:
    """The same for what is told live."""
    if status.findings:
        seconds = steps_left / status.rate if steps_left and status.rate else None
        status = status._replace(findings=with_savings(status.findings, seconds, hourly_cost))
    if hourly_cost is None:
        return status
    return status._replace(
        incident=status.incident and priced_incident(status.incident, hourly_cost),
        past=[priced_incident(each, hourly_cost) for each in status.past],
        told=[(event, priced_incident(each, hourly_cost)) for event, each in status.told],
    )


def priced_comparison(comparison: Comparison, hourly_cost: float | None = None) -> Comparison:
    a, b = (replace(run, report=priced(run.report, hourly_cost)) for run in (comparison.a, comparison.b))
    return replace(comparison, a=a, b=b, gap=comparison.gap and priced_incident(comparison.gap, hourly_cost))


def priced_incident(incident: Incident, hourly_cost: float | None) -> Incident:
    return replace(incident, lost_cost=cost(incident.lost_seconds, hourly_cost))


def with_savings(
    findings: Iterable[Cause], seconds: float | None, hourly_cost: float | None = None
) -> tuple[Cause, ...]:
    """Over that much of the job's time as it runs now. A saving that is known already is only priced."""
    found = []
    for cause in findings:
        saved = cause.saved_seconds
        if saved is None and seconds and cause.gain:
            saved = seconds * (1 - 1 / cause.gain)
        found.append(replace(cause, saved_seconds=saved, saved_cost=cost(saved, hourly_cost)))
    return tuple(found)


def cost(seconds: float | None, hourly_cost: float | None) -> float | None:
    return None if seconds is None or hourly_cost is None else seconds / HOUR * hourly_cost
