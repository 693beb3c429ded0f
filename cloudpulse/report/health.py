"""What `check` found, for a terminal and as JSON."""

from __future__ import annotations

from dataclasses import replace

import click

from cloudpulse.diagnose.checks.health import NO_EC2, NO_GPU, OF_A_LOAD, Check, Grade, Health
from cloudpulse.model.cause import CauseId
from cloudpulse.model.text import count, duration, printable
from cloudpulse.report import answer, wording
from cloudpulse.report.as_json import SCHEMA, Json, fix_json, standing_json
from cloudpulse.report.delivery import as_check, delivery_json, delivery_verdict
from cloudpulse.report.gpus import gpu_line
from cloudpulse.report.terminal import (
    MOST_LISTED,
    Screen,
    ending_lines,
    figures_lines,
    findings_lines,
    ranks_lines,
)

# The worst first.
COLOURS = {Grade.FAIL: "red", Grade.WARN: "yellow", Grade.OK: "green", Grade.SKIPPED: "bright_black"}
NAMES = {
    **{str(cause): cause.label for cause in CauseId},
    "thread_oversubscription": "threads",
}
NAMES |= {"shm": "/dev/shm", "disk_space": "disk space", "disk_throttling": "disk latency"}
NAMES |= {"gpu": "GPU", "gpu_memory": "GPU memory", "gpu_unused": "GPU use"}
NAMES |= {"load_all_cores": "all cores", "load_each_core": "each core", "load_memory": "memory copy"}
NAMES |= {"load_large_reads": "reads", "load_small_reads": "reads", "load_gpus": "GPUs"}
# Why a check is skipped on a machine that has nothing for it to check.
NOT_THERE = (NO_EC2, NO_GPU)
STATUS_WIDTH, NAME_WIDTH = 8, 17


def health_json(health: Health) -> Json:
    return {
        "schema": SCHEMA,
        "verdict": printable(verdict(health)),
        "rate": health.progress and health.progress.overall_rate,
        **standing_json(health),
        "checks": [_check_json(check) for check in health.checks],
        "warnings": list(health.warnings),
        **(delivery_json(health.delivery) if health.delivery else {}),
    }


def _check_json(check: Check) -> Json:
    fix = fix_json(check.fix)
    forecast = {} if check.seconds_left is None else {"seconds_left": round(check.seconds_left)}
    return {"id": check.id, "status": check.status.value, "summary": check.summary, "fix": fix, **forecast}


def _with_one_line_for_no_gpu(checks: tuple[Check, ...]) -> list[Check]:
    of_gpus = [check for check in checks if check.id.startswith("gpu_")]
    if len(of_gpus) < 2 or len({(check.status, check.summary) for check in of_gpus}) > 1:
        return list(checks)
    return [*(check for check in checks if check not in of_gpus), replace(of_gpus[0], id="gpu")]


def verdict(health: Health) -> str:
    progress, first = health.progress, health.checks[0]
    if health.delivery:
        return delivery_verdict(health.delivery, _with_one_line_for_no_gpu(health.checks))
    if health.ending and health.ending.is_death:
        return f"{answer.death(health.ending)}."
    if first.headline:
        return f"{first.headline}."
    if health.findings:
        return answer.held_back(progress, health.findings)
    grades = [check.status for check in _with_one_line_for_no_gpu(health.checks)]
    counts = ((grades.count(Grade.FAIL), "failed check"), (grades.count(Grade.WARN), "warning"))
    problems = " and ".join(count(amount, noun) for amount, noun in counts if amount)
    if health.job is None:
        skipped = grades.count(Grade.SKIPPED)
        done = f"{count(len(grades) - skipped, 'check')} passed"
        unseen = "Speed was not measured: `cloudpulse check --load` does that."
        return f"{problems or done}{f'; {skipped} skipped' if skipped else ''}. {unseen}"
    return f"{_how_it_stands(health)}{f'; the machine has {problems}' if problems else ''}."


def _how_it_stands(health: Health) -> str:
    if health.starting_for is not None:
        return (
            f"No step seen {duration(health.starting_for)} after its start: it is starting up, or prints none"
        )
    progress = health.progress
    seen = wording.rate(progress.overall_rate or 0, progress.unit) if progress else "No rate"
    if not answer.rests_on_stacks(health.budget):
        return f"{seen}, and too little was measured to say what holds it back"
    if progress is None or health.failed:
        return f"{seen}, and nothing in its code is seen to hold it back"
    return f"{seen}, and the job is healthy"


def health_lines(health: Health, screen: Screen) -> list[str]:
    checks = sorted(
        _with_one_line_for_no_gpu(health.checks), key=lambda check: list(COLOURS).index(check.status)
    )
    lines = screen.verdict(verdict(health), "red" if health.failed else COLOURS[checks[0].status])
    if health.delivery:
        of_loads = {
            each.summary: each for each in checks if each.id.startswith(OF_A_LOAD) and each.summary != NO_GPU
        }
        others = _in_brief([check for check in checks if not check.id.startswith(OF_A_LOAD)], set())
        checks = [*map(as_check, health.delivery.measurements), *of_loads.values(), *others]
    if health.job is not None:
        lines += ending_lines(health.ending, screen) if health.ending else []
        lines += screen.bar("Budget", health.budget) + figures_lines(health.budget, health.progress, screen)
        lines += screen.field("Job", health.job.line)
        lines += screen.field("GPU", gpu_line(health.gpus))
        lines += ranks_lines(health.ranks, screen, MOST_LISTED + 1)
        lines += [*findings_lines(health.findings, health.progress, screen), ""]
        checks = _in_brief(checks, {finding.summary for finding in health.findings})
    indent = " " * (STATUS_WIDTH + NAME_WIDTH)
    for check in checks:
        first, *rest = screen.wrap(check.summary, indent, indent) or [indent]
        status = click.style(check.status.value.ljust(STATUS_WIDTH), fg=COLOURS[check.status])
        lines += [f"{status}{NAMES.get(check.id, check.id) + ' ':{NAME_WIDTH}}{first[len(indent) :]}", *rest]
        if check.fix and check.status is not Grade.OK:
            lines += screen.fix(check.fix, "", len(indent))
    shown = " ".join(check.summary for check in checks)
    for warning in health.warnings:
        if warning.rstrip(".") not in shown:
            lines += screen.remark("Warning", warning)
    return lines


def _in_brief(checks: list[Check], told: set[str]) -> list[Check]:
    """What needs no attention takes a row, and a finding is not told twice."""
    rows = [
        replace(check, summary="See the finding above", fix=None) if check.summary in told else check
        for check in checks
        if check.status is Grade.FAIL or (check.status is Grade.WARN and check.summary not in told)
    ]
    for grade in (Grade.OK, Grade.SKIPPED):
        alike = [each for each in checks if each.status is grade and each.summary not in NOT_THERE]
        names = ", ".join(NAMES.get(each.id, each.id) for each in alike)
        rows += [Check(count(len(alike), "check"), grade, names)] if alike else []
    return rows
