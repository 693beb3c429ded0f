"""The ranks, side by side."""

from __future__ import annotations

from collections.abc import Sequence

from cloudpulse.diagnose.ranks.hang import stand_of, stuck_throughout
from cloudpulse.diagnose.ranks.lag import waits_asleep
from cloudpulse.diagnose.ranks.view import RankView
from cloudpulse.model.cause import Cause
from cloudpulse.model.report import Incident, RankSummary


def table_of(
    views: Sequence[RankView],
    findings: Sequence[Cause],
    incident: Incident | None = None,
    in_the_incident: Sequence[RankView] = (),
) -> tuple[RankSummary, ...]:
    """Empty for one process."""
    if len(views) < 2:
        return ()
    cause = (
        incident.causes[0]
        if incident
        else next(
            (each for each in findings if each.ranks or (each.host and views[0].rank.number is None)), None
        )
    )
    stands = {
        view.rank: stand_of(view)
        for view in in_the_incident or stuck_throughout(views)
        if view.change.has_no_steps
    }
    rows = []
    for view in views:
        rank, stand = view.rank, stands.get(view.rank)
        is_blamed = cause and (cause.host == rank.host if rank.number is None else rank.number in cause.ranks)
        rows.append(
            RankSummary(
                rank.number,
                rank.pid,
                rank.host,
                view.change.budget,
                # Under NCCL the wait cannot be told from the model's time.
                None if view.change.peers.gpus else waits_asleep(view.change),
                bool(is_blamed),
                stand.where if stand else None,
                stand.state if stand else None,
            )
        )
    return tuple(sorted(rows, key=lambda row: (row.rank is None, row.rank or 0, row.host or "")))
