"""Why a watched job is slow, whether it is one process or several ranks."""

from __future__ import annotations

from collections.abc import Sequence

from cloudpulse.agent.explainer import Explainer
from cloudpulse.diagnose.gpu_owners import RateOver
from cloudpulse.diagnose.ranks.level import Level
from cloudpulse.diagnose.ranks.straggler import blame
from cloudpulse.diagnose.ranks.table import table_of
from cloudpulse.diagnose.stepping import Steps
from cloudpulse.model.episode import Episode
from cloudpulse.model.ranks import RankSplitter
from cloudpulse.model.records import OfRank
from cloudpulse.model.report import Incident, RankSummary
from cloudpulse.model.run import Sample, Span


class JobExplainer:
    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._splitter = RankSplitter()
        self._ranks: dict[int, Explainer] = {}
        self.whole = Explainer(columns)
        # As of the latest incident that was explained.
        self.table: Sequence[RankSummary] = ()

    def add(self, time: float, sample: Sample) -> Sample:
        """Returns it as the first rank saw it, since a launcher has no stacks of its own."""
        self.whole.add(time, Sample(sample.values, [r for r in sample.records if not isinstance(r, OfRank)]))
        samples = self._splitter.sample(sample)
        for rank, its in samples.items():
            if rank not in self._ranks:
                self._ranks[rank] = Explainer(self._columns)
            self._ranks[rank].add(time, its)
        return samples[min(samples)] if samples else sample

    def explain(self, number: int, episode: Episode, rate_over: RateOver) -> Incident:
        views = [each.view(number, episode, rate_over) for each in self._each]
        incident = blame(views)
        self.table = table_of(views, (), incident, views)
        return incident

    def level(self, spans: Sequence[Span], steps: Steps, rate: float | None) -> Level:
        return Level([each.level(spans, steps, rate) for each in self._each])

    @property
    def _each(self) -> list[Explainer]:
        return [self._ranks[rank] for rank in sorted(self._ranks)] or [self.whole]
