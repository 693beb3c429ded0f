"""The process that watches one job, and its parent's end of it.

What it loads (numpy, ruptures, boto3) goes with it, and so does any crash or hang. It reaches the terminal and
the alerts' destinations only through pipes that its parent reads without waiting.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple, NoReturn

from cloudpulse.agent.pace import Pace
from cloudpulse.agent.service.capped_folder import CappedFolder, PartsRecorder
from cloudpulse.agent.service.finder import Found
from cloudpulse.agent.session import Settings
from cloudpulse.agent.step_feed import LEAD_NOTICE_S
from cloudpulse.attach.follower import Follower
from cloudpulse.export.alerts.delivery import Message
from cloudpulse.export.label import Label
from cloudpulse.export.listener import Listener
from cloudpulse.host.job import Job
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Event
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.report import Incident
from cloudpulse.model.signals import STEP
from cloudpulse.model.status import Status
from cloudpulse.model.text import printable
from cloudpulse.report import wording

PIPE_BYTES = 1 << 16
# What is spent on the trial is missing from the recording.
TRIAL_INTERVAL_S = 0.5


class JobRow(NamedTuple):
    """How a job stands, in the table's words."""

    name: str
    step: str = ""
    rate: str = ""
    usual: str = ""
    state: str = "starting"
    # It is slow, or may be about to prove so.
    is_troubled: bool = False
    is_over: bool = False


class Pipe:
    def __init__(self) -> None:
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.reading, False)
        self._unended = b""

    def lines(self) -> list[str]:
        """The whole ones that have come."""
        data = self._unended
        with suppress(BlockingIOError):
            while chunk := os.read(self.reading, PIPE_BYTES):
                data += chunk
        *whole, self._unended = data.split(b"\n")
        return [line.decode(getattr(sys.stdout, "encoding", "utf-8"), "replace") for line in whole]


class Child:
    def __init__(self, found: Found, job: Job, work: Callable[[Uplink], None]) -> None:
        self.found, self.job = found, job
        # None until its job's first sample.
        self.row: JobRow | None = None
        self.silent_looks = 0
        self.pipes = self.stdout, self.stderr, self._news = Pipe(), Pipe(), Pipe()
        self.pid = os.fork() or self._work(work)
        for pipe in self.pipes:
            os.close(pipe.writing)

    @property
    def name(self) -> str:
        return self.row.name if self.row else self.found.name

    def alerts(self) -> Iterator[Message]:
        """Also brings the row up to date."""
        self.silent_looks += 1
        for kind, fields in map(json.loads, self._news.lines()):
            self.silent_looks = 0
            if kind == "alert":
                yield Message(*fields)
            else:
                self.row, self.found = JobRow(*fields), self.found._replace(is_sure=True)

    def close(self) -> None:
        for pipe in self.pipes:
            os.close(pipe.reading)

    def _work(self, work: Callable[[Uplink], None]) -> NoReturn:
        """It keeps the parent's signal handlers, so the parent's SIGTERM does not cut its report short."""
        status = 1
        try:
            self.close()
            os.dup2(self.stdout.writing, 1)
            os.dup2(self.stderr.writing, 2)
            work(Uplink(self._news.writing))
            status = 0
        except CloudPulseError as error:
            # A job that is over at once is no news.
            print(printable(str(error)) * self.job.alive(), file=sys.stderr, flush=True)
        except Exception:  # noqa: BLE001
            traceback.print_exc()
        finally:
            os._exit(status)


class Uplink(Listener):
    """The child's end. It is a destination of alerts too."""

    name = "the service"

    def __init__(self, descriptor: int) -> None:
        self._file = open(descriptor, "w", buffering=1)  # noqa: SIM115 - for the life of the process
        self._lock = threading.Lock()
        self._step: float | None = None
        self._unit = "it"

    def recorder_in(self, folder: CappedFolder, job: Job, columns: Sequence[str]) -> PartsRecorder:
        self._recorder = PartsRecorder(folder, job, columns)
        return self._recorder

    def started(self, label: Label) -> None:
        self._label, self._row = label, JobRow(printable(label.script))

    def sampled(self, time: float, values: Mapping[str, float], unit: str) -> None:
        self._step, self._unit = values.get(STEP, self._step), unit

    def told(self, event: Event, incident: Incident, unit: str) -> None:
        if event is not Event.RECOVERED and not incident.provisional:
            self._recorder.keep_longest()

    def judged(self, status: Status) -> None:
        state = "ok" if status.rate else "no steps yet" if self._step is None else "idle"
        if incident := status.incident:
            state = f"{wording.KIND_NAMES[incident.kind]}: {wording.culprit(incident.causes[0])}"
        rate, usual = (
            "" if r is None else wording.rate(r, self._unit) for r in (status.rate, status.healthy_rate)
        )
        step = "" if self._step is None else f"{self._step:,.0f}"
        self._row = JobRow(
            printable(self._label.script), step, rate, usual, state, bool(incident or status.suspicious)
        )
        self._send("row", self._row)

    def job_ended(self, ending: Ending) -> None:
        if ending.is_death:
            self._recorder.keep_longest()

    def ended(self) -> None:
        self._send("row", self._row._replace(rate="", state="reporting", is_troubled=False, is_over=True))

    def prepare(self) -> None: ...

    def deliver(self, message: Message) -> None:
        self._send("alert", message)

    def _send(self, kind: str, fields: Sequence[Any]) -> None:
        try:
            with self._lock:
                self._file.write(json.dumps([kind, fields]) + "\n")
        except BrokenPipeError:  # The parent was killed, and its successor will start another child.
            os.kill(os.getpid(), signal.SIGTERM)


def takes_steps(job: Job, settings: Settings) -> bool:
    """A notebook, or a program that only looks busy, leaves no recording and no alert until it does."""
    pace = Pace(TRIAL_INTERVAL_S, LEAD_NOTICE_S)
    with pace.stopping_on_signals(), closing(Follower(job, settings.log, settings.pattern)) as follower:
        return any(follower.poll(tick.time, tick.spare_seconds) for tick in pace.ticks(job.alive))
