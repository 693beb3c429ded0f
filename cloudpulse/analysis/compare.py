"""Two finished runs in, why one is slower out. The faster is the healthy stretch, and the other the slow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

from cloudpulse.analysis.ending import in_hindsight
from cloudpulse.analysis.gpus import with_job_gpus
from cloudpulse.analysis.one_run import detect, report_on
from cloudpulse.analysis.throughput import Throughput, noise, throughput
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.compare.differences import Side, differences
from cloudpulse.diagnose.compare.options import step_sizes
from cloudpulse.diagnose.compare.slower_run import CHECK_THE_SAME, explain_slower, with_files_of
from cloudpulse.diagnose.larger_steps import growth, item_of
from cloudpulse.diagnose.samples import StackCounts
from cloudpulse.diagnose.stretch import Stretch, summarise
from cloudpulse.importers.excerpt import outline
from cloudpulse.importers.files import read_run
from cloudpulse.importers.hints import Hints
from cloudpulse.model.cause import LARGER_STEPS
from cloudpulse.model.comparison import ComparedRun, Comparison
from cloudpulse.model.episode import Kind
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Profile
from cloudpulse.model.report import JobSummary
from cloudpulse.model.run import Progress, Run
from cloudpulse.model.signals import STEP_SIZE
from cloudpulse.model.text import count, duration, number
from cloudpulse.steps.mark import EPOCH

# What logs call one turn of the training loop.
ONE_STEP = frozenset({"it", "iter", "iteration", "step", "batch", "update"})
TOO_NOISY = f"The runs are too short or unsteady to show a loss of {SENSITIVITY:.0%}. Record them for longer."


@dataclass(frozen=True)
class _Measured:
    shown: ComparedRun
    speed: Throughput
    side: Side
    unit: str


def compare_files(
    a: Path, b: Path, hints: Hints | None = None, wander: float | None = None, *, for_page: bool = True
) -> Comparison:
    """Only a page needs the samples. Without them, memory holds one run at a time."""
    if str(a) == str(b) == "-":
        raise CloudPulseError("Only one of the two runs can come from stdin. Name a file for the other.")
    runs = (read_run([path], hints or Hints()) for path in (a, b))
    comparison = compare_runs(runs, wander, for_page=for_page)
    if "-" not in (str(a), str(b)) and a.resolve() == b.resolve():
        return replace(comparison, warnings=("A and B are the same file.", *comparison.warnings))
    return comparison


def compare_runs(runs: Iterable[Run], wander: float | None = None, *, for_page: bool = True) -> Comparison:
    """`wander` is the fall, from 0 to 1, that is usual between two runs. By default it is estimated."""
    # A loop's variable would hold A's samples while B is read.
    a, b = map(partial(_measure, keeps_samples=for_page), "AB", runs)
    grown = growth(a.side.stretch, b.side.stretch) if a.unit != EPOCH != b.unit else 1.0
    sized = () if grown == 1 else (_size_note(a, b, grown),)
    a, b = (_in_items(a), _in_items(b)) if sized else (a, b)
    comparison = Comparison(
        a.shown,
        b.shown,
        a.unit,
        noise(a.speed, b.speed, wander),
        notes=(*sized, *_notes(a, b), *_notes(b, a)),
        warnings=(
            *_unit_warnings(a, b),
            *(f"{each.side.label}: {text}" for each in (a, b) for text in each.shown.report.warnings),
        ),
    )
    fast, slow = (a, b) if a.shown.rate >= b.shown.rate else (b, a)
    fast = _on_the_gpus_of(slow, fast)
    a, b = (fast, slow) if fast.side.label == a.side.label else (slow, fast)
    speed_left = slow.shown.rate / fast.shown.rate
    healthy = with_files_of(slow.side.stretch, fast.side.stretch)
    change = Change(
        healthy if healthy.signals else None,
        slow.side.stretch,
        # In steps of the slower run's size, whose times are the ones to explain.
        slow.speed.rate / speed_left,
        slow.speed.rate,
        Kind.DROP,
        slow.side.records,
        is_across_runs=True,
    )
    found = differences(a.side, b.side)
    if not comparison.exceeds_noise:
        doubt = (TOO_NOISY,) if wander is None and comparison.noise > SENSITIVITY else ()
        return replace(comparison, differences=found, warnings=(*doubt, *comparison.warnings))
    # A rate of epochs, samples or tokens does not fall as the steps grow.
    sizes = step_sizes(found, a.side.stretch, b.side.stretch) if {a.unit, b.unit} <= ONE_STEP else {}
    gap, found = explain_slower(change, fast.side, slow.side, found, sizes)
    lost = slow.speed.seconds * (1 - speed_left)
    if gap.causes[0].subject == LARGER_STEPS:
        comparison, lost = replace(comparison, size_ratio=math.prod(sizes.values())), 0.0
    gap = in_hindsight(gap, slow.shown.report, CHECK_THE_SAME) if slow.shown.report.ending else gap
    gap = replace(gap, lost_seconds=lost, ruled_out=gap.ruled_out if change.during.shows_the_machine else ())
    return replace(comparison, gap=gap, differences=found)


def _measure(label: str, run: Run, keeps_samples: bool) -> _Measured:
    run = with_job_gpus(run)
    progress, detection = run.progress, detect(run)
    if progress is None or detection is None:
        raise CloudPulseError(
            f"{run.name} has no steps, so it has no rate to compare. "
            "Name a recording in which the job took steps, or its training log."
        )
    speed = throughput(progress, detection.episodes)
    if speed is None:
        raise CloudPulseError(
            f"{run.name} has {count(len(progress.times), 'reading')} of the steps, which cannot give a rate. "
            "Let the job run for longer."
        )
    report = replace(report_on(run, detection), job=JobSummary.of((run.whole or run).records))
    report = report if keeps_samples else replace(report, runs=(outline(run),))
    shown = ComparedRun(run.name, speed.rate, speed.seconds, report)
    return _Measured(shown, speed, Side(label, _stretch(run, progress, speed), run.records), progress.unit)


def _on_the_gpus_of(other: _Measured, run: _Measured) -> _Measured:
    """With its GPUs under the other run's indexes: which ones a job gets is chance."""
    own, theirs = (each.shown.report.runs[0].gpus.own for each in (run, other))
    if not own or not theirs or own == theirs:
        return run
    stretch = run.side.stretch
    signals = {name: seen for name, seen in stretch.signals.items() if not name.startswith("gpu")}
    for old, new in zip(cycle(own), theirs):
        named = (name for name in stretch.signals if name.startswith(f"gpu{old}_"))
        signals |= {f"gpu{new}_{name.partition('_')[2]}": stretch.signals[name] for name in named}
    return replace(run, side=replace(run.side, stretch=replace(stretch, signals=signals)))


def _in_items(run: _Measured) -> _Measured:
    rate = run.speed.rate * run.side.stretch.signals[STEP_SIZE].mean
    return replace(run, shown=replace(run.shown, rate=rate), unit=item_of(run.side.stretch))


def _size_note(a: _Measured, b: _Measured, grown: float) -> str:
    item = item_of(a.side.stretch)
    larger, smaller = ("B", "A") if grown > 1 else ("A", "B")
    return (
        f"{larger}'s steps have {max(grown, 1 / grown):.1f}x the {item}s of {smaller}'s, so the runs are compared in "
        f"{item}s. A takes {number(a.speed.rate)} steps a second, and B {number(b.speed.rate)}."
    )


def _stretch(run: Run, progress: Progress, speed: Throughput) -> Stretch:
    stretch = summarise(run.times, run.columns, speed.spans, run.records)
    # Stacks are sampled when the steps begin and then minutes apart, so a short run has only the first.
    first_step = float(progress.times[min(int(progress.steps[0] == 0), len(progress.times) - 1)])
    if StackCounts.of(stretch) or first_step >= speed.spans[0][0]:
        return stretch
    warm_up = (first_step, speed.spans[0][0])
    early = [record for record in run.records.between(*warm_up) if isinstance(record, Profile)]
    return replace(stretch, spans=(warm_up, *stretch.spans), records=(*early, *stretch.records))


def _unit_warnings(a: _Measured, b: _Measured) -> Iterator[str]:
    if a.unit == b.unit or {a.unit, b.unit} <= ONE_STEP:
        return
    if EPOCH in (a.unit, b.unit):
        raise CloudPulseError(
            f"{a.shown.name} is measured in {a.unit}/s and {b.shown.name} in {b.unit}/s, so their rates cannot "
            "be compared. Give two logs that count the same thing, or pick the same lines with --pattern."
        )
    yield f"A is measured in {a.unit}/s and B in {b.unit}/s. The ratio holds only if those are the same thing."


def _notes(run: _Measured, other: _Measured) -> Iterator[str]:
    label, incidents = run.side.label, run.shown.report.incidents
    if slowdowns := [incident for incident in incidents if incident.kind is not Kind.SLOW_START]:
        lost = duration(sum(incident.lost_seconds for incident in slowdowns))
        yield (
            f"{label}'s rate includes {lost} lost in {count(len(slowdowns), 'slowdown')} of its own, "
            "which `cloudpulse analyze` explains."
        )
    for incident in incidents:
        if incident.kind is Kind.SLOW_START:
            yield f"{label} took {duration(incident.lost_seconds)} to its first step, which is left out."
    if other.side.packages and not run.side.packages:
        yield f"{label} has no record of its packages, so they are not compared."
