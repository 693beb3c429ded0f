"""The end of each of a job's outputs, whichever has its steps. What it outlived is left out."""

from __future__ import annotations

import time
from collections import deque

from cloudpulse.attach.destinations import Destinations
from cloudpulse.attach.files.job_files import JobFiles
from cloudpulse.attach.files.tail import Tail
from cloudpulse.attach.follower import Follower
from cloudpulse.attach.output import Output
from cloudpulse.host.job import START_SLACK_SECONDS, Job
from cloudpulse.model import steady_clock

# An error that the job stepped on from for this long is not its ending. Its other ranks step for less.
OUTLIVED_SECONDS = 2.0
# For `tee`, a terminal or Docker to pass on the last lines.
PASSING_ON_SECONDS = 0.15


class LastWords:
    def __init__(self, job: Job, follower: Follower) -> None:
        self._job = job
        self._follower = follower
        # Where each output had got to at two earlier steps.
        self._marks: deque[tuple[float, dict[Output, int]]] = deque(maxlen=2)
        self._unfollowed: list[Output] = []
        if follower.has_named_log:  # A traceback goes to stderr all the same.
            ends = Destinations(job)
            ends.refresh()
            self._unfollowed = JobFiles(job, ends, None).find()

    def stepped(self, now: float) -> None:
        if not self._marks or now - self._marks[-1][0] >= OUTLIVED_SECONDS:
            self._marks.append((now, {output: output.position() for output in self._outputs()}))

    def read(self) -> list[bytes]:
        """Those that were written to last come last."""
        time.sleep(PASSING_ON_SECONDS)
        outlived = self._marks[0][1] if len(self._marks) > 1 else {}
        written = {each: each.written_at() if isinstance(each, Tail) else 0.0 for each in self._outputs()}
        return [
            output.last_words(outlived.get(output, 0), steady_clock.now())
            for output in sorted(written, key=written.__getitem__)
            # A file that is appended to may end with an earlier run's death.
            if not 0 < written[output] < self._job.started - START_SLACK_SECONDS
        ]

    def close(self) -> None:
        for output in self._unfollowed:
            output.close()

    def _outputs(self) -> list[Output]:
        return [*self._follower.outputs, *self._unfollowed]
