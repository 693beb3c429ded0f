"""The table of ranks: those that are alike share a row, and the odd ones come first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cloudpulse.model.budget import Budget, Phase
from cloudpulse.model.median import mean
from cloudpulse.model.report import RankSummary
from cloudpulse.model.text import count, format_cpu_list
from cloudpulse.report import wording
from cloudpulse.report.budget import percent

# Shares that are nearer than the first are within the error of a few hundred stacks. The rest save rows.
ALIKE = (0.12, 0.25, 0.5, 1.0)
LONGEST_LIST = 20
MINOR_COLUMN = 0.03
GAP = "  "


@dataclass(frozen=True)
class RankRow:
    members: tuple[RankSummary, ...]

    @property
    def first(self) -> RankSummary:
        return self.members[0]

    @property
    def name(self) -> str:
        """Such as "0,2-63". Ranks that have no number go by their hosts."""
        numbers = frozenset(each.rank for each in self.members if each.rank is not None)
        if len(numbers) < len(self.members):
            return self.hosts or "?"
        listed = format_cpu_list(numbers)
        if len(listed) <= LONGEST_LIST:
            return listed
        return f"{listed[: LONGEST_LIST - 8].rpartition(',')[0]},... ({len(numbers)})"

    @property
    def hosts(self) -> str:
        names = {each.host for each in self.members if each.host}
        return count(len(names), "host") if len(names) > 1 else "".join(names)

    @property
    def budget(self) -> Budget:
        known = [each.budget for each in self.members if each.budget]
        return Budget({phase: mean(each.share(phase) for each in known) for phase in Phase} if known else {})

    @property
    def waiting(self) -> str:
        known = [each.waiting for each in self.members if each.waiting is not None]
        return f"{mean(known):.0%}" if known else ""

    @property
    def stand(self) -> str:
        return _stand(self.first)


def _stand(rank: RankSummary) -> str:
    return ", at ".join(filter(None, (rank.state, wording.short_place(rank.stands) if rank.stands else None)))


def rows_of(ranks: Sequence[RankSummary], most: int) -> list[RankRow]:
    """Only ranks that stand in different places can make it more than `most`."""
    for tolerance in ALIKE:
        groups: list[list[RankSummary]] = []
        for rank in ranks:
            if group := next((each for each in groups if _are_alike(each[0], rank, tolerance)), None):
                group.append(rank)
            else:
                groups.append([rank])
        if len(groups) <= most:
            break
    return [RankRow(tuple(each)) for each in sorted(groups, key=lambda each: (not each[0].blamed, len(each)))]


def one_each(ranks: Sequence[RankSummary]) -> list[RankRow]:
    return [RankRow((each,)) for each in ranks]


def _are_alike(one: RankSummary, other: RankSummary, tolerance: float) -> bool:
    if (one.blamed, _stand(one)) != (other.blamed, _stand(other)):
        return False
    gaps = (abs(a - b) for a, b in zip(_shares(one), _shares(other), strict=True))
    return bool(_stand(one)) or max(gaps) <= tolerance


def _shares(rank: RankSummary) -> list[float]:
    return [rank.waiting or 0.0, *map((rank.budget or Budget({})).share, Phase)]


def table(ranks: Sequence[RankSummary], most: int) -> list[list[str]]:
    """Its head and its rows, less the empty columns. In a hang, where each stands is all that matters."""
    rows = rows_of(ranks, most)
    rows, rest = rows[:most], [each for row in rows[most:] for each in row.members]
    columns = {"rank": [row.name + " (slow)" * (row.first.blamed and not row.stand) for row in rows]}
    if len({each.host for each in ranks}) > 1 and any(each.rank is not None for each in ranks):
        columns["host"] = [row.hosts for row in rows]
    if any(row.stand for row in rows):
        columns["stands"] = [row.stand or "not seen" for row in rows]
    else:
        columns["waits"] = [row.waiting for row in rows]
        for phase in Phase:
            is_told = phase is Phase.COMMUNICATION and any(columns["waits"])
            if not is_told and any(row.budget.share(phase) >= MINOR_COLUMN for row in rows):
                columns[phase] = [percent(row.budget, phase) * bool(row.budget.phases) for row in rows]
    lines = [
        list(line)
        for line in zip(*([head, *cells] for head, cells in columns.items() if any(cells)), strict=True)
    ]
    return lines + [[f"and {len(rest)} more"]] * bool(rest)


def aligned(cells: Sequence[Sequence[str]], width: int) -> list[str]:
    """A table as lines of text. Columns that have no room are left off its right side."""
    head = cells[0]
    widths = [max(len(row[n]) for row in cells if len(row) == len(head)) for n in range(len(head))]
    while sum(widths) + len(GAP) * (len(widths) - 1) > width and head[len(widths) - 1] not in (
        "rank",
        "stands",
    ):
        widths.pop()
    is_share = [name == "waits" or name in list(Phase) for name in head]
    return [
        GAP.join(
            cell.rjust(size) if right else cell.ljust(size)
            for cell, size, right in zip(row, widths, is_share, strict=False)
        ).rstrip()
        for row in cells
    ]


def counted(ranks: Sequence[RankSummary]) -> str:
    """Such as "16 ranks on 2 hosts"."""
    if any(each.rank is None for each in ranks):
        return f"{len(ranks)} ranks or hosts"
    hosts = RankRow(tuple(ranks)).hosts
    return count(len(ranks), "rank") + f" on {hosts}" * bool(hosts)


def all_alike(ranks: Sequence[RankSummary]) -> str | None:
    """What stands for a table of one row."""
    rows = rows_of(ranks, len(ranks))
    if len(rows) != 1 or rows[0].stand:
        return None
    (row,) = rows
    who = counted(ranks)
    if not any(each.budget and each.budget.samples for each in ranks):
        return f"{who}, with no stacks to tell them apart"
    return f"{who}, all alike" + f"; each waits for the others {row.waiting} of the time" * bool(row.waiting)
