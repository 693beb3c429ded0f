"""Why a watched job is slow, or soon will be, from the last few minutes of samples."""

from __future__ import annotations

import math
from array import array
from collections import deque
from collections.abc import Sequence
from functools import partial

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.changing_cause import explain_as_it_stands
from cloudpulse.diagnose.forecast import forecasts
from cloudpulse.diagnose.gpu_owners import RateOver, less_others, whose_gpus
from cloudpulse.diagnose.job_gpus import gpus_in
from cloudpulse.diagnose.pauses import pauses_in
from cloudpulse.diagnose.ranks.view import RankView
from cloudpulse.diagnose.stepping import Steps, stepping_in
from cloudpulse.diagnose.stretch import Stretch, summarise, summarise_healthy
from cloudpulse.diagnose.verdict import change_in
from cloudpulse.model.cause import Cause
from cloudpulse.model.episode import Episode
from cloudpulse.model.records import Record, Records
from cloudpulse.model.run import JobGpus, Sample, Span
from cloudpulse.model.signals import GPU_HAS_JOB, for_device

KEPT_ROWS = 900
KEPT_RECORDS_OF_A_KIND = 300
# A drop that began before the attach is told once this many rows show what the machine does now.
ROWS_TO_JUDGE = 5
# Forecasts need this many rows of steps with no incident. They are then made again, ever more rarely.
ROWS_FOR_FORECASTS = 8
ROWS_BETWEEN_FORECASTS = 120
ROWS_BETWEEN_GPU_LOOKS = 60


class Explainer:
    def __init__(self, columns: Sequence[str]) -> None:
        self._times = array("d")
        self._columns = {name: array("f") for name in columns}
        # The same, less other jobs' GPUs.
        self._judged = self._columns
        self._gpus, self._trains_since, self._next_gpu_look = JobGpus(), math.inf, 0
        self._records: dict[str, deque[Record]] = {}
        self._before: tuple[Sequence[Span], Stretch] | None = None
        self._calm_rows = self._next_forecasts = 0
        # The keys of all forecasts so far, and of the latest.
        self.forewarned: set[object] = set()
        self.coming: set[object] = set()
        self.rows = 0

    def add(self, time: float, sample: Sample) -> None:
        self.rows += 1
        self._times.append(time)
        for name, column in self._columns.items():
            column.append(sample.values.get(name, math.nan))
        if len(self._times) > KEPT_ROWS:
            for column in (self._times, *self._columns.values()):
                del column[: KEPT_ROWS // 10]
        for record in sample.records:
            self._records.setdefault(record.kind, deque(maxlen=KEPT_RECORDS_OF_A_KIND)).append(record)

    def view(self, number: int, episode: Episode, rate_over: RateOver) -> RankView:
        if self._before is None or self._before[0] != episode.healthy:
            # Kept for as long as the incident lasts, which can be longer than the rows are.
            self._next_gpu_look = 0
            self._sort_gpus(episode.healthy or episode.slow, rate_over)
            before = summarise_healthy(self._times, self._judged, episode.healthy, self._kept_records())
            self._before = episode.healthy, before
        during = self._summarise(episode.slow)
        if episode.ongoing and during.rows < ROWS_TO_JUDGE - 1:
            during = self._since(episode.slow[-1][0])
        before, records = self._before[1], self._kept_records()
        explain = partial(
            explain_as_it_stands, number, episode, before, during, records, self._since, rate_over
        )
        return RankView.of(change_in(episode, before, during, records), explain)

    def forewarn(self, calm_rate: float | None) -> list[Cause]:
        """What is about to hold back a job that has no incident. Each is told once."""
        self._calm_rows = self._calm_rows + 1 if calm_rate else 0
        if self._calm_rows < ROWS_FOR_FORECASTS or self.rows < self._next_forecasts:
            return []
        calm = min(self._calm_rows, len(self._times))
        columns = {name: column[-calm:] for name, column in self._columns.items()}
        found = [each.cause for each in forecasts(self._times[-calm:], columns, self._kept_records())]
        self._next_forecasts = self.rows + min(self._calm_rows, ROWS_BETWEEN_FORECASTS)
        new = [cause for cause in found if cause.key not in self.forewarned]
        self.coming = {cause.key for cause in found}
        self.forewarned |= self.coming
        return new

    def level(self, spans: Sequence[Span], steps: Steps, rate: float | None) -> Change:
        self._sort_gpus(spans)
        records = self._kept_records()
        stretch = summarise(self._times, self._judged, spans, records, pauses_in(steps.times, steps.counts))
        stepping = stepping_in(stretch, self._times, self._judged, steps, self._gpus.own)
        return Change(None, stretch, None, rate, None, records, stepping)

    def _sort_gpus(self, stepping: Sequence[Span], rate_over: RateOver | None = None) -> None:
        """What the job's start showed stands once its rows are gone."""
        self._trains_since = min([self._trains_since, *(start for start, _ in stepping)])
        is_settled = self.rows > len(self._times) and self._gpus.own and not self._gpus.unclear
        if is_settled or self.rows < self._next_gpu_look or not self._times:
            return
        self._next_gpu_look = self.rows + ROWS_BETWEEN_GPU_LOOKS
        marks = (self._columns.get(for_device(GPU_HAS_JOB, gpu), ()) for gpu in gpus_in(self._columns))
        # Where the driver lists the job's processes, the rules read that as it changes.
        is_listed = all(any(map(math.isfinite, mark)) for mark in marks)
        training = self._trains_since, self._times[-1]
        self._gpus = JobGpus() if is_listed else whose_gpus(self._times, self._columns, training, rate_over)
        self._judged = {name: self._columns[name] for name in less_others(self._columns, self._gpus)}

    def _kept_records(self) -> Records:
        return Records(record for kept in self._records.values() for record in kept)

    def _since(self, start: float) -> Stretch:
        return self._summarise([(start, self._times[-1])])

    def _summarise(self, spans: Sequence[Span]) -> Stretch:
        return summarise(self._times, self._judged, spans, self._kept_records())
