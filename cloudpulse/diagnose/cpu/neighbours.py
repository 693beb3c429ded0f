"""The other processes that use the CPUs, and how to name them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.weights import totals
from cloudpulse.model.records import Neighbour, Neighbours
from cloudpulse.model.text import count

# A program with less than this share of the busiest newcomer's CPU is not worth naming beside it.
MINOR_NEIGHBOUR = 0.25
# Programs that a summary names. A command touches no others.
MOST_NAMED = 2


def newcomers(change: Change) -> list[Neighbour]:
    """The processes that gained the most CPU, the busiest first."""
    before = _mean_use(change.before) if change.before else {}
    during = _mean_use(change.during)
    gains = {process: cores - before.get(process, 0.0) for process, cores in during.items()}
    by_name = dict(totals((name, max(gain, 0.0)) for (_, name), gain in gains.items()))
    floor = MINOR_NEIGHBOUR * max(by_name.values(), default=0.0)
    latest = {
        (process.pid, process.name): process
        for scan, _ in change.during.overlapping(Neighbours)
        for process in scan.processes
    }
    found = [
        replace(latest[pid, name], cpu_cores=during[pid, name])
        for (pid, name), gain in gains.items()
        if gain > 0 and by_name[name] >= floor
    ]
    return sorted(found, key=lambda process: -process.cpu_cores)


def _mean_use(stretch: Stretch) -> dict[tuple[int, str], float]:
    scans = list(stretch.overlapping(Neighbours))
    scanned = sum(seconds for _, seconds in scans) or 1.0
    use: dict[tuple[int, str], float] = defaultdict(float)
    for scan, seconds in scans:
        for process in scan.processes:
            use[process.pid, process.name] += process.cpu_cores * seconds / scanned
    return dict(use)


def by_program(processes: list[Neighbour]) -> list[list[Neighbour]]:
    by_name: dict[str, list[Neighbour]] = defaultdict(list)
    for process in processes:
        by_name[process.name].append(process)
    return sorted(by_name.values(), key=lambda group: -sum(process.cpu_cores for process in group))


def describe_neighbours(processes: list[Neighbour]) -> str:
    groups, parts = by_program(processes), []
    for group in groups[:MOST_NAMED]:
        more = f" and {len(group) - 1} more" if len(group) > 1 else ""
        cores = count(round(sum(process.cpu_cores for process in group), 2), "core")
        parts.append(f"{group[0].name} (pid {group[0].pid}{more}, {cores})")
    return ", ".join(parts) + (" and others" if len(groups) > len(parts) else "")
