"""Runs calls in turn on another thread, and goes on without one that hangs.

A read of /proc can block in the kernel for good, and nothing can interrupt it. So its thread is left behind,
and a new one takes the remaining calls. While nothing hangs, a whole batch costs one hand-over.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable

from cloudpulse.host.blocking import SLICE_SECONDS, is_working
from cloudpulse.host.poller import Poller

Call = Callable[[], None]

BLOCKED_SLICES = 4
# A call that is working, or waiting for a CPU on a starved machine, gets longer.
WORKING_SLICES = 40


class Worker:
    def __init__(self) -> None:
        self._poller: Poller[None] | None = None
        self._calls: deque[Call] = deque()
        self._thread_id = 0

    def run(self, calls: Iterable[Call]) -> None:
        """Return when each call has ended or been left behind. Calls must not raise."""
        self._calls = deque(calls)
        while self._calls:
            self._poller = self._poller or Poller("probes", self._work)
            self._poller.wake()
            if self._hangs(self._poller):
                self.close()

    def close(self) -> None:
        if self._poller:
            self._poller.close()
            self._poller = None

    def _hangs(self, poller: Poller[None]) -> bool:
        left = blocked = waited = 0
        while not poller.wait(SLICE_SECONDS):
            if len(self._calls) != left:
                left, blocked, waited = len(self._calls), 0, 0
            waited += 1
            blocked += not is_working(self._thread_id)
            if blocked == BLOCKED_SLICES or waited == WORKING_SLICES:
                return True
        return poller.has_ended

    def _work(self, poller: Poller[None]) -> None:
        self._thread_id = threading.get_native_id()
        while poller.rest():
            while self._calls and not poller.is_closed:
                self._calls.popleft()()
