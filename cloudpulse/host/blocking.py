"""One call that the kernel may hold up for good, for a caller that needs its answer now or can do without.

Nothing can interrupt such a call, so it is made on a thread that can be left behind.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from cloudpulse.host.poller import Poller
from cloudpulse.host.root import GoneForNow, HostRoot
from cloudpulse.host.stat import stat_of

Result = TypeVar("Result")

# Waiting in slices keeps a pause of the whole agent from looking like a hung call.
SLICE_SECONDS = 0.05
# A busy disk or server answers sooner.
HUNG_S = 10.0

# The calls that were left behind, by what they wait for. A child has none of their threads.
_left: dict[Hashable, Poller[Any]] = {}
os.register_at_fork(after_in_child=_left.clear)
# The threads that wait for a call.
_callers: set[int] = set()


class Blocked(GoneForNow):
    """The call has not come back."""


def unless_blocked(subject: Hashable, call: Callable[[], Result], seconds: float) -> Result:
    """Raises Blocked once it has slept that long without a break, or at once if the subject's last call still does."""
    if is_blocked(subject):
        raise Blocked("It does not answer.")
    thread_id = asleep = 0

    def work(_: Poller[Result]) -> Iterator[Result]:
        nonlocal thread_id
        thread_id = threading.get_native_id()
        yield call()

    _callers.add(caller := threading.get_native_id())
    try:
        poller = Poller("call", work)
        while not poller.wait(SLICE_SECONDS):
            asleep = 0 if is_working(thread_id) else asleep + 1
            if asleep * SLICE_SECONDS >= seconds:
                _left[subject] = poller
                raise Blocked("It does not answer.")
    finally:
        _callers.discard(caller)
    if poller.error:
        raise poller.error
    return next(poller.take())


def is_blocked(subject: Hashable) -> bool:
    if (poller := _left.get(subject)) and poller.has_ended:
        _left.pop(subject, None)
    return subject in _left


def is_working(thread_id: int) -> bool:
    """Of one of our own threads. It runs, or waits for a CPU, or for a call that it will give up by itself."""
    if thread_id in _callers:
        return True
    stat = stat_of(HostRoot(), f"self/task/{thread_id}")
    return stat is not None and stat.state == "R"
