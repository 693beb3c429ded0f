"""A stretch of a job with no incident in it, whether the job is one process or several ranks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.findings import findings_of
from cloudpulse.diagnose.ranks.lag import lag_of
from cloudpulse.diagnose.ranks.standing import findings_across
from cloudpulse.diagnose.ranks.table import table_of
from cloudpulse.diagnose.ranks.view import RankView
from cloudpulse.model.cause import Cause
from cloudpulse.model.report import RankSummary


class Level:
    def __init__(self, changes: Sequence[Change]) -> None:
        self.views = [RankView.of(change) for change in changes]

    @cached_property
    def slowest(self) -> Change:
        """Its budget is the job's. The other ranks' show mostly that they wait."""
        lag = lag_of(self.views) if len(self.views) > 1 else None
        return (lag.slow[0] if lag else self.views[0]).change

    @cached_property
    def findings(self) -> tuple[Cause, ...]:
        if len(self.views) == 1:
            return findings_of(self.slowest)
        return findings_across({view: findings_of(view.change) for view in self.views})

    def table(self, findings: Sequence[Cause]) -> tuple[RankSummary, ...]:
        return table_of(self.views, findings)
