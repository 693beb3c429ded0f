"""Whether steps may be waiting on their way to a log, so that its silence says nothing of the job.

A container's runtime holds a bar until it ends or fills 16 KiB, but the job's writes show that it goes on.
A buffer in the job or in a filter shows nothing, and is given several times as long as it last took to fill.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from cloudpulse.attach.output import Output
from cloudpulse.host.command import nanoseconds_run, write_calls
from cloudpulse.host.job import Job
from cloudpulse.host.stat import stat_of
from cloudpulse.model.run import Reading

# A buffer fills more slowly when the job slows down, so the next wait may be this many times as long.
FLUSH_PATIENCE = 5
# A job that hangs may still write elsewhere. A bar that is drawn every 3 s fills its piece in this time.
LONGEST_PIECE_SECONDS = 600
# tqdm redraws a bar once when it has stood still for 10 s, so one write after such a silence is no step.
REDRAW_SECONDS = 8


class HeldBack:
    """Of one source. Times are the follower's."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._polled: float | None = None
        self._delivered = -math.inf
        # How long the last deliveries had waited. One flush may be read in two polls.
        self._waits: deque[float] = deque(maxlen=2)
        self._writes = 0.0
        self._wrote = math.inf
        self._may_be_redraw = False

    def see(self, now: float, readings: Sequence[Reading], stepper: int, output: Output) -> bool:
        """Take one poll's readings, and say whether the job may have stepped unseen since the poll before."""
        previous, self._polled = self._polled, now
        if readings:
            self._delivered = readings[-1].time
            if previous is None:
                self._waits.append(self._wait_in_history(readings, stepper))
            else:
                self._waits.append(
                    now - readings[0].time if previous - readings[0].time > output.late_seconds else 0
                )
        if not output.is_cut_bar:
            patience = max(FLUSH_PATIENCE * max(self._waits, default=0.0), output.quiet_seconds)
            return patience > 0 and now - self._delivered < patience
        return self._may_have_drawn(now, stepper) and now - self._delivered < LONGEST_PIECE_SECONDS

    def _may_have_drawn(self, now: float, stepper: int) -> bool:
        before = self._writes
        self._writes = write_calls(self._job.root, f"proc/{stepper}") or self._work_of(stepper)
        if self._writes == before > 0:
            return False
        self._may_be_redraw = now - self._wrote > REDRAW_SECONDS and not self._may_be_redraw
        self._wrote = now
        return not self._may_be_redraw

    def _work_of(self, stepper: int) -> float:
        """Where its writes are hidden: a process that has not run has not drawn. Ticks alone are too coarse."""
        stat = stat_of(self._job.root, stepper)
        return stat.user + stat.system + nanoseconds_run(self._job.root, stepper) if stat else 0

    def _wait_in_history(self, readings: Sequence[Reading], stepper: int) -> float:
        """A job that has made fewer writes than its log has readings prints through a buffer."""
        writes = write_calls(self._job.root, f"proc/{stepper}/task/{stepper}")
        return (readings[-1].time - readings[0].time) / writes if 0 < 2 * writes < len(readings) else 0.0
