"""The tasks of an `srun`. Slurm's daemon starts them, so they are not its descendants.

Each is told the port on which its `srun` listens, and that ties the two.
"""

from __future__ import annotations

import subprocess
from collections.abc import Iterable

from cloudpulse.host.command import environment, open_files, process_name
from cloudpulse.host.root import HostRoot
from cloudpulse.host.stat import stat_of

SRUN, DAEMON = "srun", "slurmstepd"
_LISTENING = "0A"
# Well within the 30 s that Slurm leaves between SIGTERM and SIGKILL.
ANSWER_SECONDS = 5


def tasks_on_host(root: HostRoot) -> list[int]:
    stats = {pid: stat for pid in root.ids() if (stat := stat_of(root, pid))}
    return [pid for pid, stat in stats.items() if stat.parent in stats and stats[stat.parent].name == DAEMON]


def tasks_of(root: HostRoot, srun: int, among: Iterable[int]) -> list[int]:
    ports, job = _ports(root, srun), environment(root, srun).get("SLURM_JOB_ID")

    def is_its(task: int) -> bool:
        told = environment(root, task)
        # Another host's srun may have the same port. One that asks for its own allocation has no job id.
        return told.get("SLURM_SRUN_COMM_PORT") in ports and job in (None, told.get("SLURM_JOB_ID"))

    return [task for task in among if process_name(root, task) != DAEMON and is_its(task)]


def state_of(job: str) -> dict[str, str]:
    """The controller's fields, such as JobState. Empty where it cannot be asked."""
    command = ["scontrol", "--oneliner", "show", "job", job]
    try:
        said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    # The id of an array's last task is also the whole array's.
    own = (
        line for line in said.stdout.decode(errors="replace").splitlines() if line.startswith(f"JobId={job} ")
    )
    # The first of a name counts, since the user's own text, such as the comment, comes later.
    return dict(word.partition("=")[::2] for word in reversed(next(own, "").split()))


def _ports(root: HostRoot, pid: int) -> set[str]:
    files = set(open_files(root, pid))
    lines = (line for table in ("tcp", "tcp6") for line in root.text(f"proc/{pid}/net/{table}").splitlines())
    return {
        str(int(row[1].rpartition(":")[2], 16))
        for row in map(str.split, lines)
        if len(row) > 9 and row[3] == _LISTENING and f"socket:[{row[9]}]" in files
    }
