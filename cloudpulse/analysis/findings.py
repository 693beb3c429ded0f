"""What holds for a whole run, apart from its incidents."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cloudpulse.analysis.budget import pauses_of, stretch_of
from cloudpulse.analysis.summary import rate_in, summary_of
from cloudpulse.analysis.training import imported_by, start_up_of, stepping_since, working_since
from cloudpulse.detect.loops import later_loops
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.code.start_up import start_up_findings
from cloudpulse.diagnose.findings import findings_of, standing_findings
from cloudpulse.diagnose.forecast import forecasts
from cloudpulse.diagnose.stepping import Steps, stepping_in
from cloudpulse.diagnose.stretch import summarise
from cloudpulse.model.cause import Cause, CauseId
from cloudpulse.model.episode import Episode
from cloudpulse.model.records import LoopBegan
from cloudpulse.model.run import Run, Span
from cloudpulse.model.signals import SURPLUS_CREDITS


def findings(run: Run, episodes: Sequence[Episode], rate: float | None) -> tuple[Cause, ...]:
    usual = usual_of(run, episodes, rate)
    return findings_in(run, usual, rate) if usual else ()


def usual_of(run: Run, episodes: Sequence[Episode], rate: float | None) -> Change | None:
    """Its training, less the incidents. None where nothing was measured."""
    if not len(run.times) or not run.columns:
        return None
    start = _first_step(run)
    left_out = sorted([*((episode.start, episode.end) for episode in episodes), *_idle(run)])
    edges = [start, *(edge for span in left_out for edge in span), float(run.times[-1])]
    spans = [(max(first, start), last) for first, last in zip(edges[::2], edges[1::2], strict=True)]
    usual = stretch_of(run, [span for span in spans if span[0] < span[1]])
    stepping = stepping_in(usual, run.times, run.columns, _steps(run), run.gpus.own) if run.gpus.own else None
    # A finding's share is of the wall time.
    by_the_clock = rate_in(run.progress, usual.spans) if run.progress else None
    return Change(None, usual, None, by_the_clock or rate, None, run.records, stepping)


def _steps(run: Run) -> Steps:
    if (progress := run.progress) is None:
        return Steps()
    breaks = frozenset(progress.times[progress.after_break].tolist())
    return Steps(progress.times.data, progress.steps.data, breaks, pauses_of(progress))


def _first_step(run: Run) -> float:
    """Start-up is no guide to the training that follows it."""
    return max(float(run.times[0]), stepping_since(run, run.progress) if run.progress else working_since(run))


def findings_in(run: Run, usual: Change, rate: float | None) -> tuple[Cause, ...]:
    start, found = _first_step(run), findings_of(usual)
    surplus = run.columns.get(SURPLUS_CREDITS)
    if (
        surplus is not None
        and (surplus > 0).any()
        and CauseId.CPU_CREDITS not in {cause.id for cause in found}
    ):
        # Surplus credits cost money whenever they are spent, in an incident too.
        whole = summarise(run.times, run.columns, [(start, float(run.times[-1]))], run.records)
        found += standing_findings(whole, rate, run.records, only=CauseId.CPU_CREDITS)
    for cause in _at_start(run, rate):
        is_behind = [(each.gain or 0.0) < (cause.gain or 0.0) for each in found]
        ahead = [*is_behind, True].index(True)
        found = (*found[:ahead], cause, *found[ahead:])
    # The ranks of one recording fill its memory together.
    return found if run.whole else with_forecasts(found, run)


def with_forecasts(found: tuple[Cause, ...], run: Run) -> tuple[Cause, ...]:
    first = int(np.searchsorted(run.times, _first_step(run) if run.progress else imported_by(run)))
    coming = forecasts(
        run.times[first:], {name: column[first:] for name, column in run.columns.items()}, run.records
    )
    return (*found, *(each.cause for each in coming if each.cause.id not in {cause.id for cause in found}))


def _at_start(run: Run, rate: float | None) -> list[Cause]:
    if run.progress is None or rate is None:
        return []
    summary = summary_of(run, run.progress, rate)
    if (span := start_up_of(run, summary.overall_rate)) is None:
        return []
    training = summary.seconds + (summary.seconds_left or 0.0)
    return start_up_findings(summarise(run.times, {}, [span], run.records), training)


def _idle(run: Run) -> list[Span]:
    """The time between loops, and after the last."""
    if run.progress is None:
        return []
    times = run.progress.times
    firsts = later_loops(run.progress, [loop.time for loop in run.records.all(LoopBegan)])
    spans = [(float(times[first - 1]), float(times[first])) for first in firsts]
    goes_on = run.progress.watched_until and not run.progress.job_ended
    return spans if goes_on else [*spans, (float(times[-1]), float(run.times[-1]))]
