"""Runs of any length, in few enough buckets of time for a page.

Each bucket keeps its lowest and highest value, so that a brief drop survives. Buckets get narrower towards
the start and the end of each incident, which is where people zoom in.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cloudpulse.analysis.ranks import ranks_of
from cloudpulse.analysis.timeline import measured_intervals, measured_so_far
from cloudpulse.detect.pauses import silences
from cloudpulse.detect.trace import build_trace
from cloudpulse.diagnose.ranks.view import Rank
from cloudpulse.model import signals
from cloudpulse.model.cause import Cause
from cloudpulse.model.comparison import Aspect, Comparison
from cloudpulse.model.episode import Kind
from cloudpulse.model.records import Gpus, Instance, JobFacts
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.run import Progress, Run, Span
from cloudpulse.model.series import LIMITS, ChartedRun, Curve, Gap, Series

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cloudpulse.model.run import Floats

# Buckets times traces. Each takes 8 bytes of the page, which is to stay under 3 MB.
MOST_CELLS = 260_000
# Across the run: at most about one a pixel, and enough that a short run's samples keep sharp edges.
MOST_BUCKETS, FEWEST_BUCKETS = 1500, 600
# The incidents that get finer buckets, by lost time.
MOST_DETAILED = 20
# The rate's extremes are taken over this long: it evens out single steps, and fits thrice in a 10 s drop.
RATE_WINDOW_S = 3.0
# A value stands for the time before it, up to this many of its column's usual intervals. More is a hole.
HOLE = 2.5
# For a column that is read less often than the rows come: more than this, and a reading is missing.
SKIPPED = 1.5
# More ranks than this cannot be told apart by colour.
MOST_FEATURED = 4
MOST_EVIDENCE = 8


def series_of(result: Report | Comparison) -> Series:
    return _of_comparison(result) if isinstance(result, Comparison) else _of_report(result)


def _of_report(report: Report) -> Series:
    runs, incidents = report.runs, report.worst_first
    causes = [*(incident.causes[0] for incident in incidents), *report.findings]
    evidence = _evidence(
        runs,
        causes,
        [
            *(item.signal for incident in incidents for item in incident.also_moved),
            *(anomaly.signal for anomaly in report.anomalies),
        ],
    )
    extents = [_extent(run, incidents) for run in runs]
    zero = min(start for start, _ in extents)
    ranks = ranks_of(runs)
    featured = _featured(ranks, causes)
    sources = [
        ChartedRun(_label(ranks[place]), _facts(run), place in featured, zero)
        for place, run in enumerate(runs)
    ]
    seconds = max(end for _, end in extents) - zero
    return _series(runs, sources, [incidents] * len(runs), evidence, seconds, runs[0].has_clock)


def _of_comparison(comparison: Comparison) -> Series:
    """Both runs start at zero."""
    reports = (comparison.a.report, comparison.b.report)
    runs = [report.runs[0] for report in reports]
    incidents = [report.incidents for report in reports]
    extents = [_extent(*pair) for pair in zip(runs, incidents, strict=True)]
    sources = [
        ChartedRun(label, (run.name, *_facts(run)), True, start)
        for label, run, (start, _) in zip("AB", runs, extents, strict=True)
    ]
    differing = [each.name for each in comparison.differences if each.kind is Aspect.SIGNAL]
    evidence = _evidence(runs, comparison.causes[:1], differing)
    return _series(runs, sources, incidents, evidence, max(end - start for start, end in extents), False)


def _evidence(runs: Sequence[Run], causes: Iterable[Cause], others: Iterable[str]) -> tuple[str, ...]:
    names = dict.fromkeys([*(item.signal for cause in causes for item in cause.evidence), *others])
    return tuple(name for name in names if any(name in run.columns for run in runs))[:MOST_EVIDENCE]


def _featured(ranks: Sequence[Rank], causes: Sequence[Cause]) -> list[int]:
    if len(ranks) <= MOST_FEATURED:
        return list(range(len(ranks)))
    places = {(rank.host, rank.number): place for place, rank in enumerate(ranks)}
    blamed = [places[key] for cause in causes if (key := (cause.host or "", cause.rank)) in places]
    return list(dict.fromkeys(blamed))[:MOST_FEATURED] or [0]


def _label(rank: Rank) -> str:
    return (rank.file or "") if rank.number is None else f"rank {rank.number}"


def _facts(run: Run) -> tuple[str, ...]:
    job = run.records.latest(JobFacts)
    instance, gpus = run.records.latest(Instance), run.records.latest(Gpus)
    facts = (
        job.name if job else None,
        run.records.host_name(),
        instance.type if instance else None,
        f"{len(gpus.names)} × {gpus.names[0]}" if gpus and gpus.names else None,
    )
    return tuple(fact for fact in facts if fact)


def _clocks(run: Run) -> list[Floats]:
    return [run.times, run.progress.times] if run.progress else [run.times]


def _extent(run: Run, incidents: Sequence[Incident]) -> Span:
    moments = [moment for incident in incidents for moment in incident.span or ()]
    for times in _clocks(run):
        moments += [float(times[0]), float(times[-1])] if len(times) else []
    return min(moments, default=0.0), max(moments, default=0.0)


def _series(
    runs: Sequence[Run],
    sources: Sequence[ChartedRun],
    incidents: Sequence[Sequence[Incident]],
    evidence: tuple[str, ...],
    seconds: float,
    has_clock: bool,
) -> Series:
    # Of the ranks that do not stand out, only the rate and the evidence are drawn.
    wanted = [
        [name for name in run.columns if source.featured or name in evidence]
        for run, source in zip(runs, sources, strict=True)
    ]
    spans = dict.fromkeys(
        (incident.span[0] - source.zero, incident.span[1] - source.zero)
        for source, found in zip(sources, incidents, strict=True)
        for incident in found
        if incident.span
    )
    most = MOST_CELLS // (len(runs) + sum(map(len, wanted)))
    edges = _edges(seconds or 1.0, min(map(_spacing, runs)), list(spans)[:MOST_DETAILED], most)
    traces = [
        trace
        for place, run in enumerate(runs)
        for trace in _traces(run, place, wanted[place], incidents[place], edges + sources[place].zero)
        if not np.isnan(trace.mean).all()
    ]
    progress, steps = runs[0].progress, None
    if progress and progress.has_counter:
        read = np.searchsorted(progress.times - sources[0].zero, edges[1:], side="right")
        steps = np.append(np.nan, progress.steps)[read]
    widest = np.diff(edges).max()
    gaps = [
        gap
        for place, run in enumerate(runs)
        if run.progress and sources[place].featured
        for gap in _gaps(run.progress, place, sources[place].zero, incidents[place])
        # A briefer one is part of its bucket's mean.
        if gap.end - gap.start >= widest
    ]
    return Series(edges, has_clock, tuple(sources), tuple(traces), evidence, steps, tuple(gaps))


def _gaps(progress: Progress, place: int, zero: float, incidents: Sequence[Incident]) -> Iterator[Gap]:
    times = (progress.times - zero).tolist() if progress.after_break.any() else []
    for first in np.flatnonzero(~measured_intervals(progress)).tolist():
        yield Gap(place, times[first], times[first + 1], None)
    if (trace := build_trace(progress)) is None:
        return
    for first, last, _ in silences(trace):
        start, end = float(trace.starts[first]), float(trace.ends[last - 1])
        if not any(each.span and each.span[0] < end and start < each.span[1] for each in incidents):
            yield Gap(place, start - zero, end - zero, trace.steps(first, last))


def _spacing(run: Run) -> float:
    """The usual time between its samples."""
    usual = [float(np.median(np.diff(times))) for times in _clocks(run) if len(times) > 1]
    return min((seconds for seconds in usual if seconds > 0), default=1.0)


def _edges(seconds: float, spacing: float, spans: Sequence[Span], most: int) -> Floats:
    across = min(max(round(seconds / spacing), FEWEST_BUCKETS), MOST_BUCKETS, max(most // 2, 2))
    even = np.linspace(0, seconds, across + 1)
    width = seconds / across
    if not spans or width <= 2 * spacing:
        return even
    widening = np.cumsum(np.geomspace(spacing, width, across // (4 * len(spans))))
    offsets = np.concatenate([-widening, [0.0], widening])
    edges = np.concatenate([even, *(moment + offsets for span in spans for moment in span)])
    inner = np.unique(np.round(edges / spacing)) * spacing
    return np.concatenate([[0.0], inner[(inner > 0) & (inner < seconds - spacing / 2)], [seconds]])


def _middles(edges: Floats) -> Floats:
    return (edges[:-1] + edges[1:]) / 2


def _traces(
    run: Run, place: int, names: Sequence[str], incidents: Sequence[Incident], edges: Floats
) -> Iterator[Curve]:
    if run.progress:
        low, mean, high = _rate(run.progress, edges)
        middles = _middles(edges)
        for incident in incidents:
            if incident.span and incident.kind in (Kind.STALL, Kind.SLOW_START):
                silent = (edges[:-1] >= incident.span[0]) & (edges[1:] <= incident.span[1])
                silent |= np.isnan(mean) & (middles >= incident.span[0]) & (middles <= incident.span[1])
                low[silent] = mean[silent] = high[silent] = 0
        yield Curve(signals.RATE, place, low, mean, high)
    for name in names:
        if np.isfinite(run.columns[name]).any():
            ends = (
                run.times + np.median(np.diff(run.times))
                if name in LIMITS and len(run.times) > 1
                else run.times
            )
            yield Curve(name, place, *_signal(ends, run.columns[name], edges))


def _reach(row_times: Floats, rows: NDArray[np.intp]) -> Floats:
    """For how long before its time the value in each of these rows stands. Never across a cell left empty."""
    if len(rows) < 2:
        return np.zeros(1)
    gaps = np.diff(row_times[rows])
    usual = float(np.median(gaps))
    if np.median(np.diff(rows)) > 1:
        return np.append(usual, np.where(gaps <= SKIPPED * usual, gaps, usual))
    since_row = np.diff(row_times, prepend=-np.inf)[rows]
    return np.where(since_row <= HOLE * usual, since_row, usual)


def _signal(row_times: Floats, column: Floats, edges: Floats) -> tuple[Floats, Floats, Floats]:
    rows = np.flatnonzero(np.isfinite(column))
    times, values, reach = row_times[rows], column[rows], _reach(row_times, rows)
    bounds = np.searchsorted(times, edges, side="right")
    bounds[0] = np.searchsorted(times, edges[0])
    counts = np.diff(bounds)
    # A bucket with no sample of its own lies in the interval that the next one describes.
    following = np.minimum(bounds[:-1], len(times) - 1)
    ahead = times[following] - _middles(edges)
    borrowed = np.where((ahead >= 0) & (ahead <= reach[following]), values[following], np.nan)

    padded = np.append(values, 0.0)
    low, total, high = (each.reduceat(padded, bounds)[:-1] for each in (np.minimum, np.add, np.maximum))
    filled = counts > 0
    mean = np.where(filled, total / np.maximum(counts, 1), borrowed)
    return np.where(filled, low, borrowed), mean, np.where(filled, high, borrowed)


def _rate(progress: Progress, edges: Floats) -> tuple[Floats, Floats, Floats]:
    times, (steps, seconds) = progress.times, measured_so_far(progress)

    window = min(RATE_WINDOW_S, float(edges[-1] - edges[0]) / FEWEST_BUCKETS)
    # The last reading of each window is kept, so that the silence after it is an interval of its own.
    kept = np.append(np.diff(np.floor(times / window)) > 0, True)
    kept[0] = True
    with np.errstate(invalid="ignore", divide="ignore"):
        spent = np.diff(np.interp(edges, times, seconds))
        mean = np.where(spent > 0, np.diff(np.interp(edges, times, steps)) / spent, np.nan)
        rates = np.append(np.diff(steps[kept]) / np.diff(seconds[kept]), np.nan)
    rates[np.isinf(rates)] = np.nan
    # Each bucket takes the intervals that end in it or, with none, the one that it lies in.
    bounds = np.searchsorted(times[kept][1:], edges, side="right")
    low, high = (pick(pick.reduceat(rates, bounds)[:-1], mean) for pick in (np.fmin, np.fmax))
    return np.where(np.isnan(mean), np.nan, low), mean, np.where(np.isnan(mean), np.nan, high)
