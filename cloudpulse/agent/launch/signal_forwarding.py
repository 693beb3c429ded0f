"""Passes on to a launched job the signals that only the recorder got.

Nothing in a signal says whether it went to one process or to the group, as Ctrl-C and `kill %1` do. The relay
is in the same group, and is the witness: what it got too, the job has already had.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from cloudpulse.agent.launch.relay.protocol import JOB_SIGNALS, ROLL_CALL
from cloudpulse.model import steady_clock

# systemd and Slurm signal one process after another, and may come to the relay this much later.
WITNESS_SECONDS = 0.1
# A relay that is starved or frozen gets this long to answer.
ANSWER_SECONDS = 5.0
# What the relay got longer ago than this, it got alone.
EXPIRY_SECONDS = 1.0
# A terminal sends these to the whole group.
KEYS = (signal.SIGINT, signal.SIGQUIT)
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Forwarder:
    """Made on the main thread. From then on no signal of the job's ends this process."""

    def __init__(self, witness: subprocess.Popen[bytes] | None, reports: int | None) -> None:
        self._witness, self._reports = witness, reports
        self._witnessed: deque[tuple[int, float]] = deque(maxlen=signal.NSIG)
        # Its name and its time.
        self.last_stop: tuple[str, float] | None = None
        self._received, written = os.pipe()
        os.set_blocking(written, False)
        # The interpreter writes there at once, whatever the main thread is busy with.
        signal.set_wakeup_fd(written, warn_on_full_buffer=False)
        self._ignored = [n for n in JOB_SIGNALS if signal.getsignal(n) == signal.SIG_IGN]
        for number in JOB_SIGNALS:
            signal.signal(number, lambda *_: None)

    def restore_ignored(self) -> None:
        """For the job to call before its exec, which is how nohup's choice reaches it."""
        for number in self._ignored:
            signal.signal(number, signal.SIG_IGN)

    def start(self, job: subprocess.Popen[bytes], after_its_end: Callable[[], None]) -> None:
        threading.Thread(target=self._work, args=(job, after_its_end), name="signals", daemon=True).start()

    def _work(self, job: subprocess.Popen[bytes], after_its_end: Callable[[], None]) -> None:
        while True:
            watched = [self._received] if self._reports is None else [self._received, self._reports]
            if self._received not in select.select(watched, [], [])[0]:
                self._hear_witness(0)
                continue
            if (number := os.read(self._received, 1)[0]) not in JOB_SIGNALS:
                continue
            if number in STOPS and number not in self._ignored:
                self.last_stop = signal.Signals(number).name, steady_clock.now()
            went_to_group = self._went_to_group(number)
            if job.returncode is not None:
                if number not in self._ignored:
                    after_its_end()
                continue
            with suppress(ProcessLookupError, PermissionError):
                if not went_to_group:
                    os.kill(job.pid, number)
                elif (group := os.getpgid(job.pid)) != os.getpgrp():
                    os.killpg(group, number)

    def _went_to_group(self, number: int) -> bool:
        if self._witness is None or self._reports is None:
            return number in KEYS
        since = time.monotonic() - EXPIRY_SECONDS
        if self._take(number, since):
            return True
        # Once the relay has reported this one, it has also seen all that were sent before.
        asked = time.monotonic()
        self._witness.send_signal(ROLL_CALL)
        self._wait_for(ROLL_CALL, asked, ANSWER_SECONDS)
        return self._wait_for(number, since, WITNESS_SECONDS)

    def _wait_for(self, number: int, since: float, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._take(number, since):
            if self._reports is None or (left := deadline - time.monotonic()) <= 0:
                return False
            self._hear_witness(left)
        return True

    def _take(self, number: int, since: float) -> bool:
        report = next((each for each in self._witnessed if each[0] == number and each[1] >= since), None)
        if report:
            self._witnessed.remove(report)
        return report is not None

    def _hear_witness(self, seconds: float) -> None:
        if self._reports is not None and select.select([self._reports], [], [], seconds)[0]:
            numbers = os.read(self._reports, 1 << 16)
            self._witnessed.extend((number, time.monotonic()) for number in numbers)
            if not numbers:
                self._reports = None
