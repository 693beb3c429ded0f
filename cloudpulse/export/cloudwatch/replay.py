"""A finished run into CloudWatch, through the code that exports live."""

from __future__ import annotations

import math
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from cloudpulse.export.cloudwatch import limits
from cloudpulse.export.cloudwatch.client import CloudWatch
from cloudpulse.export.cloudwatch.metrics import Selection, phase_values
from cloudpulse.export.cloudwatch.statistic_sets import Aggregator, Sets
from cloudpulse.export.label import Label
from cloudpulse.export.rate import Stride
from cloudpulse.export.sender import Undelivered, pause_after
from cloudpulse.export.story import final_notes
from cloudpulse.host.root import HostRoot
from cloudpulse.importers.arrays import all_times, on_rows
from cloudpulse.model import signals
from cloudpulse.model.budget import Slice
from cloudpulse.model.episode import Kind
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.run import Run
from cloudpulse.model.text import count, iso_time
from cloudpulse.model.units import HOUR, MINUTE

if TYPE_CHECKING:
    from cloudpulse.model.run import Flags, Floats

# With the doubling delays, about a minute of throttling.
MAX_TRIES = 8
ROWS_AT_ONCE = 4096
# From this age in hours, a point takes that long to show in CloudWatch.
DELAYS = ((24, "48 hours or more"), (3, "up to 2 hours"))


@dataclass(frozen=True)
class Exported:
    namespace: str
    dimensions: dict[str, str]
    metrics: list[str]
    rows: int
    rows_too_old: int
    rows_in_future: int
    data_points: int
    warnings: list[str]


@dataclass(frozen=True)
class Exporting:
    namespace: str
    name: str | None
    selection: Selection
    high_resolution: bool

    def send(self, report: Report) -> Iterator[Exported]:
        """Each of the run's hosts, as its watcher would have: the ranks of one recording go together."""
        hosts = {id(run.whole or run): run.whole or run for run in report.runs}
        self.selection.refuse_unknown(report.signals)
        for place, run in enumerate(hosts.values()):
            yield self._send_host(run, report, is_lead=place == 0)

    def _send_host(self, run: Run, report: Report, is_lead: bool) -> Exported:
        times, columns = _rows_of(run, report.incidents)
        columns |= _phase_columns(times, report.budget.over_time if report.budget else ())
        label = Label(self.name, fallback_name=PurePath(report.runs[0].name.removesuffix(".gz")).stem)
        label.learn(run.records)
        label.unit = report.unit
        if not (label.facts and label.facts.pid):
            label.job_id = f"{zlib.crc32(times.tobytes() + ascii(PurePath(run.name).name).encode()):08x}"
        cloudwatch = CloudWatch(self.namespace, label, HostRoot(), capacity=sys.maxsize)

        now = time.time()
        too_old, in_future = times < now - limits.OLDEST_S, times > now + limits.NEWEST_S
        kept = ~(too_old | in_future)
        wanted = {
            column: values[kept]
            for column, values in columns.items()
            if column == signals.STEP or self.selection.metric(column)
        }
        times, names = times[kept], set[str]()
        summary = Aggregator(self.selection, self.high_resolution)
        if len(times):
            if report.ending and kept[-1] and is_lead:
                summary.add_ending(report.ending)
            for note in final_notes(label, report, is_lead):
                summary.mark(cloudwatch.metric_of(note), times[-1])
            strides = (each for each in _strides(run, report.incidents) if each.end > times[0])
            for sets in _summarise(summary, times, wanted, _in_incidents(times, report.incidents), strides):
                names |= {slot.metric.name for slot in sets if not slot.metric.dimensions}
                _put_patiently(cloudwatch, sets)

        warnings = list(run.warnings)
        if label.host == Label().host:
            warnings.append(f"{run.name} does not name its host, so Host is {label.host}.")
        warnings += [
            f"Rows over {hours} hours old can take {delay} to show in CloudWatch. Do not send them again."
            for hours, delay in DELAYS
            if len(times) and now - times[0] > hours * HOUR
        ][:1]
        counts = int(kept.sum()), int(too_old.sum()), int(in_future.sum())
        return Exported(
            self.namespace, cloudwatch.dimensions, sorted(names), *counts, cloudwatch.sent, warnings
        )


def _rows_of(run: Run, incidents: Sequence[Incident]) -> tuple[Floats, dict[str, Floats]]:
    """Where nothing sampled the machine, each reading of the steps is a row, and so is each minute of a stall."""
    progress, times, columns = run.progress, run.times, dict(run.columns)
    if progress and columns.keys() <= {*signals.PRINTED}:
        stalls = (
            np.arange(*each.span, MINUTE) for each in incidents if each.span and each.kind is Kind.STALL
        )
        times = all_times([times, progress.times, *stalls])
        columns = on_rows(times, ((name, run.times, values) for name, values in columns.items()))
    if progress:
        columns[signals.STEP] = np.where(times >= progress.times[0], 0.0, np.nan)
    return times, columns


def _strides(run: Run, incidents: Sequence[Incident]) -> Iterator[Stride]:
    """A stall has the rate 0, and the steps that end it are taken after it."""
    if not (progress := run.progress):
        return
    times = np.append(progress.times, progress.watched_until or 0.0)
    stalls = [each for each in incidents if each.kind is Kind.STALL]
    stalled = _in_incidents((times[:-1] + times[1:]) / 2, stalls)
    gains, counted = np.append(np.diff(progress.steps), 0.0), np.append(~progress.after_break[1:], False)
    for place in np.flatnonzero((counted | stalled) & (np.diff(times) > 0)):
        start, end, steps = float(times[place]), float(times[place + 1]), float(gains[place] * counted[place])
        rate = steps / (end - start)
        if stalled[place] and end - start > 1:
            yield Stride(start, end - 1, 0.0, 0.0)
            start = end - 1
        yield Stride(start, end, steps, rate)


def _phase_columns(times: Floats, slices: Sequence[Slice]) -> dict[str, Floats]:
    seen = {phase for each in slices for phase in each.phases}
    columns: dict[str, Floats] = defaultdict(lambda: np.full(len(times), np.nan))
    for each in slices:
        first, stop = np.searchsorted(times, (each.start, each.end), side="right")
        for column, value in phase_values(each.phases, seen).items():
            columns[column][first:stop] = value
    return columns


def _in_incidents(times: Floats, incidents: Sequence[Incident]) -> Flags:
    slow = np.zeros(len(times), dtype=bool)
    for incident in incidents:
        if incident.start is not None and incident.end is not None:
            slow |= (times > incident.start) & ((times <= incident.end) | incident.ongoing)
    return slow


def _summarise(
    summary: Aggregator, times: Floats, columns: dict[str, Floats], slow: Flags, strides: Iterator[Stride]
) -> Iterator[Sets]:
    stride = next(strides, None)
    for first in range(0, len(times), ROWS_AT_ONCE):
        part = slice(first, first + ROWS_AT_ONCE)
        table = [values[part].tolist() for values in (times, slow, *columns.values())]
        for moment, is_slow, *cells in zip(*table, strict=True):
            row = {column: cell for column, cell in zip(columns, cells, strict=True) if not math.isnan(cell)}
            summary.add(moment, row, is_slow)
        while stride and stride.start < moment:
            summary.spread(stride)
            stride = next(strides, None)
        yield summary.take(ended_by=moment)
    yield summary.take()


def _put_patiently(cloudwatch: CloudWatch, sets: Sets) -> None:
    cloudwatch.add(sets)
    tries, problem = 0, None
    while len(cloudwatch) and not problem:
        reached = iso_time(min(slot.start for slot in cloudwatch.next_batch()))
        try:
            cloudwatch.send_oldest()
            tries, problem = 0, cloudwatch.refusal
        except Undelivered as error:
            if error.throttled and (tries := tries + 1) < MAX_TRIES:
                time.sleep(pause_after(tries))
            else:
                problem = str(error)
    if problem:
        sent = cloudwatch.sent
        done = f"{count(sent, 'data point')} had been sent, up to {reached}." if sent else "Nothing was sent."
        raise CloudPulseError(f"Cannot send to CloudWatch. {problem} {done}")
