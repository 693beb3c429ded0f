"""Drives the real Watcher through days of samples on a fake clock, and notes what it holds and what each costs.

The log, its parser, the trigger, the rules and the recording are real at every sample. The probes are read
at one sample in REAL_EVERY, and their last values stand in between.

python -m tests.benchmarks.soak SAMPLES
"""

import json
import os
import random
import sys
import time
from collections import Counter

from cloudpulse.agent.json_lines import IncidentJson
from cloudpulse.agent.pace import Tick
from cloudpulse.agent.watcher import Watcher
from cloudpulse.attach.follower import Follower
from cloudpulse.export.listener import Listener
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.model.episode import Event
from cloudpulse.model.run import Sample
from cloudpulse.model.signals import ASIDE
from cloudpulse.probes.sampler import Sampler
from cloudpulse.recording.writer import Recorder
from tests.benchmarks.bench import bench, resident_mib

REAL_EVERY = 100
PARTS = 10
# Each part of the run has one slowdown. Their places and lengths vary, or they would pass for a schedule.
SLOW_BEGINS, SLOW_LASTS = (0.1, 0.7), (0.02, 0.2)
HEALTHY_RATE, SLOW_RATE = 20, 5


class MostlyReplayed(Sampler):
    _taken = 0

    def sample(self, urgent=False, stack_rate=0, may_rest=False):
        self._taken += 1
        if self._taken % REAL_EVERY != 2 and self._taken > 1:
            return Sample(self._values, ())
        sample = super().sample(urgent)
        self._values = sample.values
        return sample


class Days(Listener):
    """Stands in for the clock and for the job's printing, and keeps the accounts."""

    def __init__(self, samples, log):
        self._samples = samples
        self._log = log
        self._in_incident = False
        self._incidents = 0
        self.now = time.time()

    def told(self, event, incident, unit):
        self._incidents += event is Event.INCIDENT

    def judged(self, status):
        self._in_incident = status.incident is not None

    def ticks(self, alive):
        step, noise, length = 0.0, random.Random(0), self._samples // PARTS
        for _ in range(PARTS):
            seconds, counts = Counter(), Counter()
            begins, lasts = noise.uniform(*SLOW_BEGINS), noise.uniform(*SLOW_LASTS)
            for place in range(length):
                slow = 0 <= place / length - begins < lasts
                step += (SLOW_RATE if slow else HEALTHY_RATE) * noise.uniform(0.97, 1.03)
                self.now += 1
                os.write(self._log, b"step %d loss 0.5\n" % step)
                os.utime(self._log, (self.now, self.now))
                began = time.process_time()
                yield Tick(self.now, False)
                state = "incident" if self._in_incident else "healthy"
                seconds[state] += time.process_time() - began
                counts[state] += 1
            part = {
                "rss": resident_mib([os.getpid()])[0],
                "files": len(os.listdir("/proc/self/fd")),
                "incidents": self._incidents,
                **{f"{state}_us": 1e6 * seconds[state] / counts[state] for state in counts},
            }
            print(json.dumps(part), flush=True)


def main(samples):
    with bench() as place:
        process = place.start("job", [sys.executable, "-c", "import time; time.sleep(86400)"])
        job = Job.attach(process.pid, HostRoot())
        days = Days(samples, os.open(place.folder / "job.out", os.O_WRONLY | os.O_APPEND))
        sampler = MostlyReplayed(job, clock=lambda: days.now)
        recorder = Recorder.create(place.folder / "log.csv", [ASIDE, *sampler.columns])
        Watcher(job, sampler, Follower(job), recorder, [days, IncidentJson(lambda _: None)]).run(days)


if __name__ == "__main__":
    main(int(sys.argv[1]))
