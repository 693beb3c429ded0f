"""A log that is appended to, as nohup.out is, begins with earlier runs. Their steps are not this job's."""

from __future__ import annotations

from cloudpulse.attach.files.tail import Tail
from cloudpulse.attach.output import Output
from cloudpulse.host.command import bytes_written, is_named_python
from cloudpulse.host.job import START_SLACK_SECONDS, Job
from cloudpulse.model.run import Reading

# Only a job that had just begun at the attach has no history of its own to lose.
YOUNG_SECONDS = 30


class EarlierRuns:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._vetted: set[Output] = set()

    def left_out(self, readings: list[Reading], output: Output, attached: float) -> list[Reading]:
        """Any text after such a run makes it look recent, so the job must have written about as much as it claims."""
        if readings and isinstance(output, Tail) and output not in self._vetted:
            self._vetted.add(output)
            if len(readings) == 1 and self._is_an_earlier_jobs(output, attached):
                output.forget()  # Or this job's steps would be counted on from that one's.
                return []
        older = sum(reading.time < self._job.started - START_SLACK_SECONDS for reading in readings)
        if not older:
            return readings
        is_unbroken = older < len(readings) and not any(reading.after_break for reading in readings[older:])
        written = self._written(output)
        for kept in (readings, readings[older:])[not is_unbroken :]:
            if not 2 * written < output.length * len(kept) / len(readings):
                return kept
        return []

    def _is_an_earlier_jobs(self, output: Output, attached: float) -> bool:
        """For a history with no times."""
        job = self._job
        is_young = attached - job.started < YOUNG_SECONDS
        return is_young and is_named_python(job.root, job.pid) and 2 * self._written(output) < output.length

    def _written(self, output: Output) -> float:
        return sum(bytes_written(self._job.root, pid) for pid in (*self._job.pids(), *output.writers))
