"""The line that a job printed last, taken from its memory: for a terminal or a pipe, which keep nothing.

Each process is read by a thread of its own, so sampling never waits for the job's memory, and a line is
dated more finely than the samples are. `watch` says where it looks.
"""

from __future__ import annotations

import time
from collections import deque

from cloudpulse.attach.memory.rights import Pythons
from cloudpulse.attach.memory.watch import Watch
from cloudpulse.attach.output import Finder, Output, TextOutput
from cloudpulse.host.job import Job
from cloudpulse.host.pages import Pages
from cloudpulse.host.poller import Poller
from cloudpulse.model import steady_clock
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.run import Reading
from cloudpulse.steps.text.timed_search import SlowPattern

# A line is dated to within this. Where lines come faster still, any look finds one that is as fresh.
GLANCE_SECONDS = 0.125
BUSY_GLANCE_SECONDS = 0.5
# Lines are sought elsewhere once they are this many of their usual gaps late.
LATE_GAPS = 1.5
# The search is eager at first, and then slows down, since the job may never print or may have stalled.
EAGER_SECONDS = 15
EAGER_SEARCH_SECONDS = 0.5
SEARCH_SECONDS = 5
# The share of a core for going through all of the memory, while eager and later.
EAGER_SWEEP_SHARE = 0.04
SWEEP_SHARE = 0.001
# A source that is not polled has not been chosen: it soon stops searching, and later stops glancing.
SEARCH_AFTER_POLL_SECONDS = 3
GLANCE_AFTER_POLL_SECONDS = 120
MAX_UNREAD_LINES = 256


class PrintedInMemory(Finder):
    def __init__(self, job: Job, pattern: str | None) -> None:
        self._job = job
        self._pattern = pattern
        self._pythons = Pythons(job)
        self._outputs: dict[int, LastLine] = {}

    def find(self) -> list[Output]:
        # A process that starts another program gets new memory, and so a new reader.
        self._outputs = {pid: output for pid, output in self._outputs.items() if not output.has_ended}
        found: list[Output] = []
        for pid in self._pythons.readable():
            if pid not in self._outputs:
                try:
                    self._outputs[pid] = LastLine(Pages(self._job.root, pid), pid, self._pattern)
                except Unavailable:
                    continue
                found.append(self._outputs[pid])
        return found

    def obstacle(self) -> str | None:
        return self._pythons.obstacle()


class LastLine(TextOutput):
    def __init__(self, pages: Pages, pid: int, pattern: str | None) -> None:
        super().__init__(f"the last line printed, in the memory of process {pid}", pattern)
        self.writers = (pid,)
        self.from_start = False
        self._pages = pages
        self._watch = Watch(pages, pattern)
        self._unread: deque[tuple[float, bytes]] = deque(maxlen=MAX_UNREAD_LINES)
        self._polled = self._printed = self._searched = time.monotonic()
        self._gap = 0.0
        self._poller: Poller[None] = Poller("memory", self._run)

    @property
    def has_ended(self) -> bool:
        return self._poller.has_ended

    def poll(self, now: float) -> list[Reading]:
        if isinstance(self._poller.error, SlowPattern):
            raise self._poller.error
        self._polled = time.monotonic()
        lines = [self._unread.popleft() for _ in range(len(self._unread))]
        # A source is chosen by its second reading, which need not wait for another poll.
        gives_two = not self.has_text and lines and lines[-1][0] - lines[0][0] >= BUSY_GLANCE_SECONDS
        first = sum(arrived == lines[0][0] for arrived, _ in lines) if gives_two else 0
        return [*self._read(lines[:first]), *self._read(lines[first:])]

    def close(self) -> None:
        self._poller.close()

    def _read(self, lines: list[tuple[float, bytes]]) -> list[Reading]:
        for _, line in lines:
            self.absorb(line)
        return self.readings(lines[-1][0]) if lines else []

    def _run(self, poller: Poller[None]) -> None:
        """It ends by an error when the process does."""
        try:
            self._watch.look_around(time.monotonic())
            in_a_row = 0
            while poller.rest(self._pause(in_a_row)):
                in_a_row = in_a_row + 1 if self._look(time.monotonic()) else 0
        finally:
            self._pages.close()

    def _pause(self, lines_in_a_row: int) -> float:
        is_awaited = self._gap and time.monotonic() - self._printed < EAGER_SECONDS
        return GLANCE_SECONDS if is_awaited and lines_in_a_row < 3 else BUSY_GLANCE_SECONDS

    def _look(self, now: float) -> bool:
        if now - self._polled > GLANCE_AFTER_POLL_SECONDS:
            return False
        arrived = steady_clock.now()
        lines = self._watch.glance(now) or self._search(now)
        if lines:
            # One long silence, such as an evaluation, must not put off the next search.
            self._gap = min(now - self._printed, 2 * self._gap or GLANCE_SECONDS)
            self._printed = now
            self._unread.extend((arrived, line) for line in lines)
        return bool(lines)

    def _search(self, now: float) -> list[bytes]:
        late = now - self._printed - LATE_GAPS * self._gap
        is_eager = late < EAGER_SECONDS
        wait = EAGER_SEARCH_SECONDS if is_eager else SEARCH_SECONDS
        if late < 0 or now - self._searched < wait or now - self._polled > SEARCH_AFTER_POLL_SECONDS:
            return []
        self._searched = now
        lines = self._watch.look_around(now)
        if not lines:
            self._watch.sweep(wait * (EAGER_SWEEP_SHARE if is_eager else SWEEP_SHARE))
        return lines
