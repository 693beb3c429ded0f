"""`watch --all` and `--match`: a child for each job, and a parent that has what they share.

That is the terminal, the folder's size, the Prometheus port and the alerts' destinations.
"""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from cloudpulse.agent.detach import fork_for_background
from cloudpulse.agent.pace import Pace
from cloudpulse.agent.service.capped_folder import DEFAULT_CAP_BYTES, CappedFolder
from cloudpulse.agent.service.child import Child, JobRow, Uplink, takes_steps
from cloudpulse.agent.service.finder import Found, JobFinder
from cloudpulse.agent.service.merging import Merger
from cloudpulse.agent.session import NewRecording, Settings
from cloudpulse.export.alerts.listener import AlertExport
from cloudpulse.export.label import Label
from cloudpulse.export.listener import Listener
from cloudpulse.export.sender import Undelivered
from cloudpulse.host.blocking import Blocked, unless_blocked
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.text import printable
from cloudpulse.probes.worker import Worker
from cloudpulse.recording.places import state_folder
from cloudpulse.steps.reader import StepReader

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from cloudpulse.agent.service.pages import JoinedPage

LOOK_EVERY_S = 1.0
# A child that is silent for this many looks, beyond its interval, hangs. A long job's report takes far longer.
HUNG_LOOKS, HUNG_REPORT_LOOKS = 120, 3600
# At the end the looks come faster, and a user is waiting.
LAST_LOOKS_EVERY_S, HUNG_AT_THE_END_LOOKS = 0.1, 150

WatchOne = Callable[[int, Settings, Sequence[Listener], NewRecording], None]


class ServiceView(Protocol):
    def open(self) -> AbstractContextManager[object]: ...

    def remark(self, text: str) -> None: ...

    def relay(self, name: str, pid: int, stdout: Sequence[str], stderr: Sequence[str]) -> None:
        """Lines from the watcher of a job."""

    def show(self, rows: Mapping[int, JobRow]) -> None:
        """After each look."""

    def leave_to_parent(self) -> None: ...


class Service:
    def __init__(
        self,
        pattern: str | None,
        settings: Settings,
        cap_bytes: int | None,
        exporters: Sequence[Listener],
        watch_one: WatchOne,
        view: ServiceView,
    ) -> None:
        if settings.append:
            raise CloudPulseError(
                "With --all or --match each job gets a recording of its own. Leave out --append."
            )
        StepReader(settings.pattern)
        self._root = HostRoot(settings.host_root)
        self._wanted = "training jobs" if pattern is None else f"a process that matches {pattern}"
        self._view = view
        self._finder = JobFinder(pattern, self._root, self._say)
        self._folder = CappedFolder(settings.output or state_folder(), cap_bytes or DEFAULT_CAP_BYTES)
        self._settings = settings
        self._exporters = exporters
        self._alerts = next((each for each in exporters if isinstance(each, AlertExport)), None)
        self._merger = Merger(self._alerts.post if self._alerts else lambda _: None)
        self._pages: JoinedPage | None = None
        self._watch_one = watch_one
        self._end = time.monotonic() + (settings.duration or math.inf)
        self._worker, self._is_looking = Worker(), False
        self._found: deque[Found] = deque()
        # By their jobs' pids.
        self._children: dict[int, Child] = {}

    def run(self, detach: bool = False) -> None:
        """Until a signal says stop, or the time is up. The jobs in hand still get their reports."""
        leave_terminal = fork_for_background() if detach else None
        pace = Pace(LOOK_EVERY_S, self._settings.duration)
        with pace.stopping_on_signals(), self._view.open():
            self._say(f"Waiting for {self._wanted}. Recording to {self._folder.path}.")
            if leave_terminal:
                messages = self._folder.path / "reports.txt"
                self._say(f"Alerts and reports go to {messages}. To stop: kill {os.getpid()}")
                leave_terminal(messages)
            self._start_exports()
            for _ in pace.ticks(lambda: True):
                # A job's files, or the folder, may be on a dead mount. Alerts must not wait for that.
                if not self._is_looking:
                    self._worker.run([partial(self._look, dict(self._children))])
                while self._found:
                    self._start(self._found.popleft())
                self._tend(is_ending=False)
            while self._children:
                self._tend(is_ending=True)
                time.sleep(LAST_LOOKS_EVERY_S)
            if self._alerts:
                self._alerts.ended()

    def _say(self, text: str) -> None:
        self._view.remark(printable(text))

    def _look(self, children: Mapping[int, Child]) -> None:
        self._is_looking = True
        try:
            self._found += self._finder.look({pid: child.found for pid, child in children.items()})
            recorded = [pid for pid, child in children.items() if child.row]
            if self._folder.is_due(recorded):
                with suppress(Blocked):
                    unless_blocked(self._folder, partial(self._folder.make_room, recorded), LOOK_EVERY_S)
        except Exception as error:  # noqa: BLE001 - the jobs in hand are still watched
            self._say(f"The search for jobs failed, and goes on: {error!r}")
        self._is_looking = False

    def _start_exports(self) -> None:
        if server := next((each.server for each in self._exporters if each.server), None):
            from cloudpulse.agent.service.pages import JoinedPage

            self._pages = JoinedPage(server)
        if self._alerts:
            # Not on a sender's thread: a child that is forked in the middle of an import can never finish it.
            for destination in self._alerts.destinations:
                with suppress(Undelivered):
                    destination.prepare()
            self._alerts.started(Label())

    def _start(self, found: Found) -> None:
        if found.pid in self._children or self._end - time.monotonic() < self._settings.interval:
            return
        try:
            job = Job.attach(found.pid, self._root)
            line = self._pages.new_line() if self._pages else None
            self._children[found.pid] = Child(found, job, partial(self._watch, found, job, line))
        except (CloudPulseError, OSError) as error:
            if self._root.exists(f"proc/{found.pid}"):
                self._say(f"Cannot watch pid {found.pid}: {error}")
            self._finder.release(found, has_ended=False)

    def _watch(self, found: Found, job: Job, line: Connection | None, uplink: Uplink) -> None:
        """In the child."""
        self._view.leave_to_parent()
        for sibling in self._children.values():
            sibling.close()
        if self._pages and line:
            self._pages.answer(line)
        listeners = [uplink, *(each for each in self._exporters if not each.sends_alerts)]
        if self._alerts and not found.has_alerts:
            listeners.insert(1, AlertExport([uplink], self._say))
        settings = replace(self._settings, duration=None)
        if found.is_sure or takes_steps(job, settings):
            self._watch_one(job.pid, settings, listeners, partial(uplink.recorder_in, self._folder))

    def _tend(self, is_ending: bool) -> None:
        now = time.monotonic()
        for pid, child in list(self._children.items()):
            has_exited, status = os.waitpid(child.pid, os.WNOHANG)
            for message in child.alerts():
                self._merger.add(pid, message, now)
            self._view.relay(child.name, pid, child.stdout.lines(), child.stderr.lines())
            if has_exited:
                if os.WIFSIGNALED(status):
                    self._say(f"The watcher of pid {pid} was killed by signal {os.WTERMSIG(status)}.")
                self._drop(child)
            elif self._hangs(child, is_ending):
                self._say(f"The watcher of pid {pid} hangs, and is ended.")
                os.kill(child.pid, signal.SIGKILL)
                # It may be stuck in the kernel, as on a dead mount.
                threading.Thread(target=os.waitpid, args=(child.pid, 0), daemon=True).start()
                self._drop(child)
            elif is_ending or self._finder.only_starts_jobs(pid):
                # At each look, since a watcher that has only just started is not yet listening.
                os.kill(child.pid, signal.SIGTERM)
                os.kill(child.pid, signal.SIGCONT)
        rows = {pid: child.row for pid, child in self._children.items() if child.row}
        self._merger.send_due(now, rows, [pid for pid, row in rows.items() if row.is_troubled])
        if self._alerts:
            self._alerts.tell_of_trouble()
        self._view.show(rows)

    def _hangs(self, child: Child, is_ending: bool) -> bool:
        if child.row and child.row.is_over:
            return child.silent_looks > HUNG_REPORT_LOOKS
        patience = HUNG_AT_THE_END_LOOKS if is_ending else HUNG_LOOKS
        return child.silent_looks > patience + self._settings.interval / LOOK_EVERY_S

    def _drop(self, child: Child) -> None:
        child.close()
        del self._children[child.job.pid]
        self._finder.release(child.found, has_ended=not child.job.alive())
