"""Which of a job's processes are Pythons whose memory may be read, and what to do where none is."""

from __future__ import annotations

import os

from cloudpulse.host import yama
from cloudpulse.host.command import WORKER_NAME
from cloudpulse.host.job import Job
from cloudpulse.host.pages import Pages
from cloudpulse.host.pyspy import runs_python
from cloudpulse.host.rights import sudo_command
from cloudpulse.host.root import Forbidden, Gone

# The eldest are taken: a launcher and its first ranks. All ranks count alike, and each costs a search.
MAX_PROCESSES = 4


class Pythons:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._refused: int | None = None

    def readable(self) -> list[int]:
        self._refused = None
        found: list[int] = []
        for pid in self._job.pids() if self._job.root.is_linux else ():
            try:
                if self._is_python(pid):
                    Pages(self._job.root, pid).close()
                    found.append(pid)
            except Forbidden:
                self._refused = self._refused or pid
            except Gone:
                continue
            if len(found) == MAX_PROCESSES:
                break
        return found

    def obstacle(self) -> str | None:
        if self._refused is None:
            return None
        refusal = f"The job's progress is only in its memory, and process {self._refused} may not be read"
        scope = yama.scope(self._job.root)
        if scope == "3":
            return f"{refusal}: kernel.yama.ptrace_scope is 3.\nName a file that it logs to with --log FILE."
        if os.geteuid() == 0:
            return f"{refusal} without CAP_SYS_PTRACE.\nStart this container with: --cap-add SYS_PTRACE"
        reason = f" (kernel.yama.ptrace_scope is {scope})" if scope in ("1", "2") else ""
        return f"{refusal} by this user{reason}. Run:\n{sudo_command()}"

    def _is_python(self, pid: int) -> bool:
        root = self._job.root
        return root.read(f"proc/{pid}/comm").strip() != WORKER_NAME and runs_python(root, pid)
