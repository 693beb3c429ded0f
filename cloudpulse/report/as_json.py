"""The report as JSON, for programs. Keys are only ever added."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from cloudpulse.model import steady_clock
from cloudpulse.model.budget import Budget, FunctionShare, Phase
from cloudpulse.model.cause import Cause, Evidence, Fix
from cloudpulse.model.ending import Ending
from cloudpulse.model.report import GpuUse, Incident, JobSummary, ProgressSummary, RankSummary, Report
from cloudpulse.model.text import iso_time, printable
from cloudpulse.report import answer
from cloudpulse.report.gpus import gpu_line

if TYPE_CHECKING:
    from cloudpulse.diagnose.checks.health import Health

SCHEMA = 1

Json = dict[str, Any]


def dumps(value: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, allow_nan=False)


def report_json(report: Report) -> Json:
    return {
        "schema": SCHEMA,
        "verdict": printable(answer.verdict(report)),
        "job": job_json(report.job),
        "progress": progress_json(report.progress),
        "budget": budget_json(report.budget),
        "gpu": gpu_json(report.gpus),
        "signals": list(report.signals),
        "incidents": [incident_json(incident) for incident in report.incidents],
        "shifts": [
            {
                "start": _time(shift.start),
                "start_step": shift.start_step,
                "rate_before": rounded(shift.rate_before),
                "rate_after": rounded(shift.rate_after),
            }
            for shift in report.shifts
        ],
        "findings": [cause_json(finding) for finding in report.findings],
        "ranks": ranks_json(report.ranks),
        "ending": report.ending and ending_json(report.ending),
        "anomalies": [
            {"signal": anomaly.signal, "start": _time(anomaly.start), "end": _time(anomaly.end)}
            for anomaly in report.anomalies
        ],
        "notes": list(report.notes),
        "warnings": list(report.warnings),
        "columns": [
            {
                "file": each.file,
                "column": each.column,
                "signal": each.signal,
                "how": each.how or None,
                "understood": each.is_understood,
            }
            for each in report.columns
        ],
    }


def standing_json(seen: Report | Health) -> Json:
    """The keys of a report that `compare` and `check` give too."""
    return {
        "job": seen.job and job_json(seen.job),
        "progress": progress_json(seen.progress),
        "budget": budget_json(seen.budget),
        "gpu": gpu_json(seen.gpus),
        "findings": [cause_json(finding) for finding in seen.findings],
        "ranks": ranks_json(seen.ranks),
        "ending": seen.ending and ending_json(seen.ending),
    }


def job_json(job: JobSummary) -> Json:
    fields = asdict(job)
    site = fields.pop("site")
    always = dict.fromkeys(("slurm_job", "pod", "namespace", "container"))
    return {**fields, **always, **{key: name for key, name in site.items() if name}}


def gpu_json(gpus: Sequence[GpuUse]) -> Json | None:
    if not gpus:
        return None
    return {
        "summary": printable(gpu_line(gpus)),
        "util_pct": rounded(sum(gpu.util_pct for gpu in gpus) / len(gpus)),
        "gpu_hours": rounded(sum(gpu.hours for gpu in gpus)),
        "idle_gpu_hours": rounded(sum(gpu.idle_hours for gpu in gpus)),
        "devices": [
            {
                name: rounded(value) if isinstance(value, float) else value
                for name, value in asdict(gpu).items()
            }
            for gpu in gpus
        ],
    }


def ranks_json(ranks: Sequence[RankSummary]) -> list[Json]:
    return [
        {
            "rank": each.rank,
            "pid": each.pid,
            "host": each.host,
            "phases": _phases(each.budget) if each.budget else {},
            "functions": _functions(each.budget.functions if each.budget else ()),
            "waiting": rounded(each.waiting),
            "blamed": each.blamed,
            "state": each.state,
            "where": each.stands and asdict(each.stands),
        }
        for each in ranks
    ]


def ending_json(ending: Ending) -> Json:
    return {
        "id": ending.id.value,
        "time": _time(ending.time),
        "step": ending.step,
        "exit_code": ending.exit_code,
        "signal": ending.signal,
        "rank": ending.rank,
        "summary": ending.summary,
        "where": ending.where and asdict(ending.where),
        "fix": fix_json(ending.fix),
    }


def progress_json(progress: ProgressSummary | None) -> Json | None:
    if progress is None:
        return None
    figures = ("median_rate", "overall_rate", "seconds", "tokens_per_second", "samples_per_second")
    return {
        "unit": progress.unit,
        "readings": progress.readings,
        **{name: rounded(getattr(progress, name)) for name in (*figures, "steps_left", "seconds_left")},
    }


def budget_json(budget: Budget | None) -> Json | None:
    if budget is None:
        return None
    return {
        "step_seconds": rounded(budget.step_seconds),
        "startup_seconds": rounded(budget.startup_seconds),
        "samples": budget.samples,
        "phases": _phases(budget),
        "functions": _functions(budget.functions),
        "startup_functions": _functions(budget.startup_functions),
    }


def _phases(budget: Budget) -> Json:
    return {phase.value: rounded(budget.phases[phase]) for phase in Phase if phase in budget.phases}


def _functions(functions: Sequence[FunctionShare]) -> list[Json]:
    return [{**asdict(each), "phase": each.phase.value, "share": rounded(each.share)} for each in functions]


def incident_json(incident: Incident) -> Json:
    return {
        "id": incident.id,
        "kind": incident.kind.value,
        "start": _time(incident.start),
        "end": _time(incident.end),
        "ongoing": incident.ongoing,
        "provisional": incident.provisional,
        "start_step": incident.start_step,
        "end_step": incident.end_step,
        "rate_before": rounded(incident.rate_before),
        "rate_during": rounded(incident.rate_during),
        "lost_seconds": rounded(incident.lost_seconds),
        "lost_cost": rounded(incident.lost_cost),
        "budget_before": budget_json(incident.budget_before),
        "budget_during": budget_json(incident.budget_during),
        "time_split": {
            part.value: _pair(seconds.before, seconds.during) for part, seconds in incident.time_split.items()
        },
        "functions": [
            {
                "name": function.name,
                "file": function.file,
                "package": function.package,
                **_pair(function.before, function.during),
            }
            for function in incident.functions
        ],
        "causes": [cause_json(cause) for cause in incident.causes],
        "ruled_out": [cause_id.value for cause_id in incident.ruled_out],
        "not_measured": [cause_id.value for cause_id in incident.not_measured],
        "also_moved": _evidence(incident.also_moved),
    }


def cause_json(cause: Cause) -> Json:
    return {
        "id": cause.id.value,
        "confidence": cause.confidence.value,
        "host": cause.host,
        "rank": cause.rank,
        "ranks": list(cause.ranks),
        "summary": cause.summary,
        "fix": fix_json(cause.fix),
        "evidence": _evidence(cause.evidence),
        "where": cause.where and asdict(cause.where),
        "step_seconds": rounded(cause.step_seconds),
        "gain": rounded(cause.gain),
        "saved_seconds": rounded(cause.saved_seconds),
        "saved_cost": rounded(cause.saved_cost),
    }


def fix_json(fix: Fix | None) -> Json | None:
    return {"text": fix.text, "command": fix.command} if fix else None


def _evidence(items: Sequence[Evidence]) -> list[Json]:
    return [{"signal": item.signal, **_pair(item.before, item.during)} for item in items]


def _pair(before: float | None, during: float) -> Json:
    return {"before": rounded(before), "during": rounded(during)}


def rounded(value: float | None) -> float | None:
    return float(f"{value:.6g}") if value is not None and math.isfinite(value) else None


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else iso_time(round(steady_clock.to_wall(seconds)))
