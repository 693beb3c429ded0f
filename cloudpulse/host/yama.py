"""Lets py-spy read a job that we start.

Under Yama's usual setting only a process's ancestors may read it, and py-spy is the job's sibling. What the job
starts, such as its ranks, cannot be admitted from outside.
"""

from __future__ import annotations

import os
from collections.abc import Callable

from cloudpulse.host.root import HostRoot

PR_SET_PTRACER = 0x59616D61
ANCESTORS_ONLY = "1"


def admission(root: HostRoot) -> Callable[[], object]:
    """For the job to call before its exec. It admits this process's children, and the job's do not inherit it."""
    if scope(root) != ANCESTORS_ONLY:
        return lambda: None
    import ctypes

    prctl, recorder = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())
    return lambda: prctl(PR_SET_PTRACER, recorder, 0, 0, 0)


def advice_for_ranks(root: HostRoot) -> str:
    """A further way to their stacks, for a user without sudo. -1 admits the user's own processes."""
    line = f"import ctypes; ctypes.CDLL(None).prctl({PR_SET_PTRACER:#x}, ctypes.c_long(-1))"
    advice = f"\nOr, without sudo, let your own processes read each rank. Begin its script with:\n{line}"
    return advice if scope(root) == ANCESTORS_ONLY else ""


def scope(root: HostRoot) -> str:
    return root.text("proc/sys/kernel/yama/ptrace_scope").strip()
