"""How to make other processes yield the CPUs, without stopping them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.cpu.demand import busy_threads
from cloudpulse.diagnose.remedies import remedy
from cloudpulse.model.cause import Fix, Need
from cloudpulse.model.records import Limits, Neighbour, Neighbours, Rival
from cloudpulse.model.text import format_cpu_list, parse_cpu_list

# Of the busiest neighbour's CPU use. Below this, a shell or a helper takes nothing that matters.
WORTH_MOVING = 0.25


class Step(NamedTuple):
    text: str
    # For one process, `$pid`.
    command: str
    pids: list[int]


def make_room(change: Change, found: Sequence[Neighbour]) -> Fix:
    # All that init starts would inherit its settings, and the job needs what kernel threads do.
    movable = [process for process in found if process.pid != 1 and process.rival != Rival.KERNEL]
    if not movable:
        return Fix(
            "They are the system's own. See what keeps it busy, such as too little memory:", "top -o %CPU"
        )
    site = change.job.site
    # Without cgroups nothing shows whose a process is. What a pod's own cgroup holds is the pod's.
    is_own = all(each.rival in (Rival.PROCESS, Rival.SESSION) for each in movable)
    if site.slurm_job or (site.pod and not is_own):
        return remedy(Need.CPUS_ALONE, site)
    if all(each.rival == Rival.SCHEDULED for each in movable):
        return Fix("A scheduler gave them this machine. Start the job through it too, or on another machine.")
    # The pid of one that has ended may be another program's by now.
    scans = [scan for scan, seconds in change.during.overlapping(Neighbours) if seconds]
    use = {process.pid: process.cpu_cores for scan in scans[-1:] for process in scan.processes}
    present = {pid for pid, cores in use.items() if cores >= WORTH_MOVING * max(use.values())}
    steps = [step for step in _steps(change, [each for each in movable if each.pid in present]) if step.pids]
    if not steps:
        return remedy(Need.CPUS_ALONE, site)
    loops = (f"for pid in {' '.join(map(str, sorted(step.pids)))}; do {step.command}; done" for step in steps)
    return Fix(f"Stop them, or {' and '.join(step.text for step in steps)}:", "; ".join(loops))


def _steps(change: Change, found: Sequence[Neighbour]) -> Iterator[Step]:
    def pids(*rivals: str | None) -> list[int]:
        return [process.pid for process in found if process.rival in rivals]

    sudo = "sudo " if any(process.foreign for process in found) else ""
    # Each thread has a nice value of its own.
    yield Step(
        "lower their priority (only root can raise it again)",
        f"{sudo}renice -n 19 -p $(ls /proc/$pid/task)",
        pids(Rival.PROCESS),
    )
    # The kernel takes one such write in 0.1 s from an ordinary user.
    yield Step(
        "lower the priority of the terminals or sessions that they run in (echo 0 undoes it)",
        f"echo 19 | {sudo}tee /proc/$pid/autogroup; sleep 0.2",
        pids(Rival.SESSION),
    )
    # The weight that counts may be that of all the machine's services, so it is left alone.
    if spare := _spare_cpus(change, change.limits):
        yield Step(
            "keep them to the CPUs that the job can spare (taskset prints the old list, to undo it)",
            f"{sudo}taskset -a -cp {format_cpu_list(spare)} $pid",
            pids(Rival.CGROUP, None),
        )


def _spare_cpus(change: Change, limits: Limits) -> frozenset[int]:
    """Crowding others onto a CPU that the job needs would hold back its slowest thread all the more."""
    threads, allowed = busy_threads(change), sorted(parse_cpu_list(limits.cpus_allowed or ""))
    if not threads or not allowed:
        return frozenset()
    needed = max(math.ceil((threads.before or threads.during) - 0.1), 1)
    return parse_cpu_list(limits.cpus_online or "").difference(allowed[:needed])
