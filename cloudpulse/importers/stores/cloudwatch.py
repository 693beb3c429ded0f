"""A run that was exported to CloudWatch, read back: one Run for each job on each host."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cloudpulse.aws.clients import AwsFailure, calling, client
from cloudpulse.aws.metric_names import (
    DIED,
    JOB_RATE,
    NOTES,
    OVERDUE,
    RATE,
    SLOWDOWN,
    column_for,
    dimension_value,
)
from cloudpulse.aws.metrics import Metric, Point, period_kept, read_metrics
from cloudpulse.host.root import HostRoot
from cloudpulse.importers.arrays import all_times, on_rows
from cloudpulse.importers.spans import overlap
from cloudpulse.importers.stores.notes import with_notes
from cloudpulse.importers.stores.window import EVERY_NAME, Window, listing
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.ranks import of_the_machine
from cloudpulse.model.records import HostFacts, JobFacts, Records
from cloudpulse.model.run import Progress, Run, Span
from cloudpulse.model.text import printable, quoted
from cloudpulse.model.told import Told
from cloudpulse.model.units import DAY, HOUR, MINUTE
from cloudpulse.recording.steps import progress_from_columns

# CloudWatch keeps seconds for three hours. Reading a fleet's takes a few minutes of that.
SECONDS_KEPT_S = 3 * HOUR - 5 * MINUTE
LISTED_WITHIN_S = 15 * MINUTE
# A shorter time may have been a checkpoint, which gets no note.
SLOW_S = 2 * MINUTE
LATE = "CloudWatch shows a recent slowdown, but can take 15 minutes to list the note on it. Try again then."


# The notes of each job, by its host and id. A note is all in its dimensions, so listing it reads it.
Jobs = Mapping[tuple[str, str], Sequence[Mapping[str, str]]]


def read_cloudwatch(name: str, namespace: str, window: Window) -> list[Run]:
    try:
        store = _Store(client("cloudwatch", HostRoot()), namespace, dimension_value(name))
        names = store.names() if name == EVERY_NAME else []
        runs = [run for each in names or [store.run] for run in _read(replace(store, run=each), window)]
    except AwsFailure as failure:
        raise CloudPulseError(f"Cannot read the run {quoted(name)} from CloudWatch. {failure}") from None
    if not runs:
        raise CloudPulseError(
            f"The run {quoted(store.run)} has no data {window} in {store.place}. Change --since and --until."
        )
    return runs


def _read(store: _Store, window: Window) -> list[Run]:
    metrics, jobs = store.contents()
    if not (span := _find(store, metrics, window)):
        return []
    period = _finest_period(store, metrics, span)
    metrics += [Metric(each.name, host, job=job) for host, job in jobs for each in (JOB_RATE, OVERDUE)]
    rates = [metric for metric in metrics if metric.name in (RATE.name, JOB_RATE.name)]
    points = store.read([*metrics, *(rate._replace(statistic="SampleCount") for rate in rates)], span, period)
    runs = []
    for host in sorted({metric.owner for metric in points}):
        own = {metric: found for metric, found in points.items() if metric.owner == host}
        if all(metric.job for metric in own):
            continue
        whole = _as_run(host, own, period)
        of_jobs = [
            with_notes(_of_job(whole, job, own, period), store.run, notes, window)
            for (its_host, job), notes in sorted(jobs.items())
            if its_host == host
        ]
        # One that vanished long ago has no ending either, but it has no points here.
        heard = {f"@{metric.job}" for metric in own}
        of_jobs = [run for run in of_jobs if run.name.endswith(tuple(heard)) or _life_of(run)[0] >= span[0]]
        slow = [point.time for point in own.get(Metric(SLOWDOWN.name, host), ()) if point.value == 1]
        runs += _share_out(of_jobs, period, slow) or [with_notes(whole, store.run, (), window)]
    return runs


@dataclass(frozen=True)
class _Store:
    cloudwatch: Any
    namespace: str
    run: str

    @property
    def place(self) -> str:
        return f"the CloudWatch namespace {self.namespace} in {self.cloudwatch.meta.region_name}"

    def names(self) -> list[str]:
        return sorted({each["run"] for _, each in self._list(Dimensions=[{"Name": "Run"}])})

    def contents(self) -> tuple[list[Metric], Jobs]:
        metrics = set()
        jobs: dict[tuple[str, str], list[Mapping[str, str]]] = defaultdict(list)
        for name, each in self._list(Dimensions=[{"Name": "Run", "Value": self.run}]):
            if each["run"] == self.run and "jobid" in each:
                jobs[each["host"], each["jobid"]] += [each] if name in NOTES.values() else []
            elif each["run"] == self.run and len(each) == 2 and name != DIED.name:
                metrics.add(Metric(name, each["host"]))
        if metrics:
            return sorted(metrics), jobs
        others = listing(self.names())
        advice = f"It has: {others}." if others else "Check --namespace, AWS_REGION and the account."
        raise CloudPulseError(
            f"Found no run {quoted(self.run)} in {self.place}. {advice} CloudWatch lists a run from up to 15 minutes "
            "after its first data until two weeks after its last."
        )

    def read(self, metrics: Sequence[Metric], span: Span, period: int) -> dict[Metric, list[Point]]:
        def address(metric: Metric) -> tuple[str, dict[str, str]]:
            job = {"JobId": metric.job} if metric.job else {}
            return self.namespace, {"Run": self.run, "Host": metric.owner, **job}

        # CloudWatch rounds the start down, by more than a period of a second.
        found = read_metrics(self.cloudwatch, metrics, *span, period, address)
        inside = {
            metric: [point for point in points if point.time + period > span[0]]
            for metric, points in found.items()
        }
        return {metric: points for metric, points in inside.items() if points}

    def _list(self, **filters: Any) -> list[tuple[str, dict[str, str]]]:
        """Each metric of a run and a host, with its dimensions' names in small letters."""
        found = []
        with calling("cloudwatch:ListMetrics"):
            for page in self.cloudwatch.get_paginator("list_metrics").paginate(
                Namespace=self.namespace, **filters
            ):
                for metric in page["Metrics"]:
                    dimensions = {
                        each["Name"].lower(): each["Value"] for each in metric.get("Dimensions", ())
                    }
                    if dimensions.keys() >= {"run", "host"}:
                        found.append((metric["MetricName"], dimensions))
        return found


def _one_a_host(metrics: Sequence[Metric]) -> list[Metric]:
    """A metric that shows when the host was watched. The machine's CPU is sent even where no steps are."""
    best_last = sorted(metrics, key=lambda each: (each.name.startswith("CpuBusy"), each.name == RATE.name))
    return list({metric.owner: metric for metric in best_last}.values())


def _find(store: _Store, metrics: Sequence[Metric], window: Window) -> Span | None:
    """First by the hour, which is cheap, and then as finely as is kept of those hours."""

    def narrowed(span: Span, period: int) -> Span | None:
        points = store.read(_one_a_host(metrics), span, period)
        return window.wanted((point.time for each in points.values() for point in each), period)

    hours = narrowed((window.start, window.end), HOUR)
    return hours and narrowed(hours, _period_kept(hours[0]))


def _period_kept(start: float) -> int:
    return period_kept((time.time() - start + HOUR) / DAY) or HOUR


def _finest_period(store: _Store, metrics: Sequence[Metric], span: Span) -> int:
    """Asked for seconds, a metric that was sent by the minute answers only at whole minutes."""
    if time.time() - span[0] < SECONDS_KEPT_S:
        sample = store.read(_one_a_host(metrics), (max(span[0], span[1] - 2 * MINUTE), span[1]), 1)
        if sample and all(any(point.time % MINUTE for point in points) for points in sample.values()):
            return 1
    return _period_kept(span[0])


def _as_run(host: str, points: Mapping[Metric, list[Point]], period: int) -> Run:
    """A point is dated by its period's start, and a row by its end."""
    own = {
        metric.name: np.array(found).T
        for metric, found in points.items()
        if metric == Metric(metric.name, host)
    }
    starts = all_times(times for times, _ in own.values())
    ours = (RATE.name, SLOWDOWN.name)
    sent = ((column_for(name), at, values) for name, (at, values) in own.items() if name not in ours)
    columns = on_rows(starts, sent)
    progress = _progress(Metric(RATE.name, host), points, period)
    times = starts + period
    if progress and progress.watched_until and progress.watched_until > starts[-1]:
        times[-1] = progress.watched_until
    name = printable(host)
    return Run(name, progress, times, columns, records=Records([HostFacts(float(starts[0]), name, "")]))


def _of_job(whole: Run, job: str, points: Mapping[Metric, list[Point]], period: int) -> Run:
    rate = Metric(JOB_RATE.name, next(iter(points)).owner, job=job)
    return replace(whole, name=f"{whole.name}@{printable(job)}", progress=_progress(rate, points, period))


def _share_out(jobs: Sequence[Run], period: int, slow: Sequence[float]) -> list[Run]:
    """Each of a host's jobs keeps the rows of its own life. `slow` are the periods in which Slowdown was 1."""
    lives = [_life_of(run) for run in jobs]
    told = [note.incident for run in jobs for note in run.records.all(Told) if note.incident]
    untold = [
        at
        for at in slow
        if at > time.time() - LISTED_WITHIN_S
        and not any(
            each.span and each.span[0] < at + period and (each.ongoing or at < each.span[1]) for each in told
        )
    ]
    runs = []
    for run, (start, end) in zip(jobs, lives, strict=True):
        rows = (run.times > start) & (run.times < end + period)
        is_alone = sum(overlap((start, end), life) > 0 for life in lives) < 2
        columns = run.columns if is_alone else of_the_machine(run.columns)
        own = on_rows(run.times[rows], ((name, run.times[rows], v[rows]) for name, v in columns.items()))
        late = (LATE,) if sum(start < at + period and at < end for at in untold) * period >= SLOW_S else ()
        if rows.any():
            times = np.minimum(run.times[rows], end)
            runs.append(replace(run, times=times, columns=own, warnings=(*run.warnings, *late)))
    return runs


def _life_of(run: Run) -> Span:
    """One with no steps and no ending may still be running."""
    progress, facts, ending = run.progress, run.records.all(JobFacts), run.records.ending()
    steps = [progress.times[0], progress.watched_until or progress.times[-1]] if progress else []
    start = min([*steps[:1], *(job.time for job in facts[:1])], default=math.inf)
    return start, (ending and ending.time) or (steps[-1] if steps else math.inf)


def _progress(rate: Metric, points: Mapping[Metric, list[Point]], period: int) -> Progress | None:
    """From the average, which unlike the sum is right for rows that were sent twice, or by several ranks."""
    if not (rates := points.get(rate)):
        return None
    seconds = dict(points.get(rate._replace(statistic="SampleCount"), ()))
    starts, values = np.array(rates).T
    ends = starts + period
    # The first and the last period were measured only in part.
    first, last = (min(seconds.get(start) or period, period) for start in (starts[0], starts[-1]))
    ends[-1] = starts[-1] + last
    begin = ends[0] - first
    holes = np.maximum(starts - np.append(starts[0], ends[:-1]), 0.0)
    progress = progress_from_columns(
        np.append(begin, ends), rates=np.append(values[0], values), holes=np.append(0.0, holes)
    )
    return replace(progress, job_started=None) if progress and len(progress.times) > 1 else None
