"""Whether the job still takes steps at its usual rate, as far as its log shows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from cloudpulse.diagnose.checks.health import Check, Grade, Machine
from cloudpulse.diagnose.ranks.hang import stand_of
from cloudpulse.diagnose.ranks.level import Level
from cloudpulse.diagnose.ranks.straggler import blame
from cloudpulse.diagnose.ranks.table import table_of
from cloudpulse.diagnose.ranks.view import RankView
from cloudpulse.diagnose.verdict import judge
from cloudpulse.model import signals
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import Incident, RankSummary
from cloudpulse.model.text import duration, number

IDLE_CORES = 0.02


def slowdown_check(
    machine: Machine, level: Level, incident: Incident
) -> tuple[Check, tuple[RankSummary, ...]]:
    """Only an idle job's stall fails: a shorter silence may be a checkpoint, and a busy job's a buffer."""
    assert incident.start is not None and incident.end is not None, "A live incident has times."
    seconds = duration(incident.end - incident.start)
    is_idle = machine.now.level(signals.JOB_CPU, default=1.0) < IDLE_CORES
    if incident.rate_during and incident.rate_before:
        what = f"It has been {number(incident.rate_before / incident.rate_during)}x slower for {seconds}"
    elif incident.kind is Kind.SLOW_START:
        what = f"No step seen {seconds} after its start"
    elif is_idle:
        what = f"No step for {seconds}"
    else:
        what = f"No step for {seconds}, unless its output waits in a buffer"
    # Judged again, on all that was sampled.
    changes = (
        replace(
            view.change,
            rate_before=incident.rate_before,
            rate_during=incident.rate_during,
            kind=incident.kind,
        )
        for view in level.views
    )
    views = [RankView.of(change, partial(judge, change)) for change in changes]
    judged = blame(views)
    cause, ranks = judged.causes[0], table_of(views, (), judged, views)
    # A rank that waits for another may spin, and is as good as idle.
    is_stuck = is_idle or (
        len(views) > 1 and any((stand := stand_of(view)) and stand.waits for view in views)
    )
    is_hung = is_stuck and incident.kind is Kind.STALL and not incident.provisional
    status = Grade.FAIL if is_hung else Grade.WARN
    return Check("progress", status, f"{what}. {cause.summary}", cause.fix, headline=what), ranks
