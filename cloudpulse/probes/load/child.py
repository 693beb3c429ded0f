"""Runs one load as a child process that cannot outlive this one.

The child's last argument is the seconds that it has. It prints one JSON object a line:

    {}                                     it has started up, and the load begins
    {"id": "gpu0_matmul", "value": 19.2}   a reading, for each slice of its time; with "expected" if it knows that
    {"skipped": "why"}                     it cannot measure here, or not all
    {"broken": "why"}                      the hardware failed, as by a wrong result
    {"fix": "how"}                         but a setting mends that
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import time
from contextlib import suppress

from cloudpulse.diagnose.checks.figures import Readings
from cloudpulse.host.lifeline import kill_on_hangup
from cloudpulse.model.text import duration, printable

# A process that waits for a dead disk or GPU ends only when that answers.
REAP_SECONDS = 0.5
# The load chooses its own threads, and one of them is to keep one CPU busy.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class LoadProcess:
    def __init__(self, command: list[str], seconds: float, grace: float) -> None:
        """It has `seconds` and `grace` to start, and as long again to end."""
        self.readings = Readings()
        self.has_begun = False
        self._limit = seconds + grace
        self._deadline = time.monotonic() + self._limit
        self._unread, self._last_words = b"", ""
        lifeline, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            [*command, str(seconds)],
            stdin=lifeline,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **ONE_THREAD},
            start_new_session=True,
        )
        self.pid = self._process.pid
        kill_on_hangup(lifeline, -self.pid)
        os.close(lifeline)
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)

    def is_running(self) -> bool:
        """Also takes in what it has printed."""
        status = self._process.poll()
        *lines, self._unread = (self._unread + (self._output.read() or b"")).split(b"\n")
        for line in lines:
            self._take(line.decode(errors="replace"))
        if status is None and time.monotonic() > self._deadline:
            if self.has_begun:
                self.readings.broken = f"The load did not end within {duration(self._limit)}"
            else:
                self.readings.skipped = f"The load did not start within {duration(self._limit)}"
            return False
        if status and not self.readings.skipped:
            why = signal.strsignal(-status) if status < 0 else self._last_words or f"status {status}"
            self.readings.skipped = f"The load ended early: {printable(str(why))}"
        return status is None

    def _take(self, line: str) -> None:
        try:
            said = dict(json.loads(line))
        except (ValueError, TypeError):
            self._last_words = line.strip() or self._last_words
            return
        if not self.has_begun:
            self.has_begun, self._deadline = True, time.monotonic() + self._limit
        if "id" in said:
            self.readings.series.setdefault(said["id"], []).append(said["value"])
        if said.get("expected"):
            self.readings.expected[said["id"]] = said["expected"]
        for key in said.keys() & {"skipped", "broken", "fix"}:
            setattr(self.readings, key, printable(said[key]))

    def close(self) -> None:
        if self._process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        os.close(self._lifeline)
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(REAP_SECONDS)
