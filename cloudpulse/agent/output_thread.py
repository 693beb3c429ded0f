"""The thread that reads the job's output, so that sampling goes on when a read hangs.

A log may lie on a dead mount. Even a command line in /proc waits for a job that is stuck on one.
"""

from __future__ import annotations

from collections.abc import Iterator

from cloudpulse.agent.pace import Tick
from cloudpulse.attach.follower import Follower
from cloudpulse.attach.last_words import LastWords
from cloudpulse.host.job import Job
from cloudpulse.host.poller import Poller
from cloudpulse.model import steady_clock
from cloudpulse.model.run import Reading

# A read gets this long beyond the time that its tick has to spare. Any longer would leave a gap in the samples.
PATIENCE_S = 2.0
# Far more than the longest backlog takes, or the last words.
LONGEST_WAIT_S = 20.0


class OutputThread:
    def __init__(self, job: Job, follower: Follower) -> None:
        self.follower = follower
        # The time of the tick whose read has not been taken yet.
        self.late_since: float | None = None
        self._words = LastWords(job, follower)
        self._tick, self._after_gap = Tick(0.0, False), False
        self._poller: Poller[list[Reading]] = Poller("output", self._work)

    def poll(self, tick: Tick) -> list[Reading] | None:
        """None while a read is under way. Its readings then come with a later tick."""
        self._after_gap |= tick.after_gap
        if self.late_since is None:
            self._tick, self._after_gap = tick._replace(after_gap=self._after_gap), False
            self._poller.wake()
            self._poller.wait(min(tick.spare_seconds + PATIENCE_S, LONGEST_WAIT_S))
        if self._poller.error:
            raise self._poller.error
        readings = next(self._poller.take(), None)
        self.late_since = self._tick.time if readings is None else None
        return readings

    def last_words(self) -> tuple[list[bytes], list[Reading]]:
        """Once the job has ended: the end of each output, and the steps since the last sample."""
        if not self._poller.wait(0):
            return [], []
        reading = Poller(
            "output", lambda _: [(self._words.read(), self.follower.poll(steady_clock.now(), 0.0))]
        )
        reading.wait(LONGEST_WAIT_S)
        words, steps = next(reading.take(), ([], []))
        return words, steps or next(self._poller.take(), [])

    def close(self) -> None:
        self._poller.close(PATIENCE_S if self.late_since is None else 0.0)

    def _work(self, poller: Poller[list[Reading]]) -> Iterator[list[Reading]]:
        try:
            while poller.rest():
                now, after_gap, seconds, _ = self._tick
                if after_gap:
                    self.follower.gap(now)
                if readings := self.follower.poll(now, seconds):
                    self._words.stepped(now)
                yield readings
        finally:
            self._words.close()
            self.follower.close()
