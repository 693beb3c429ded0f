"""Record a job that was just launched. What cannot be done as it was asked for is done as well as it can be."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cloudpulse.agent.launch.launcher import Launched
from cloudpulse.agent.pace import Pace
from cloudpulse.agent.session import Settings, open_recording
from cloudpulse.agent.watcher import Watcher
from cloudpulse.attach.follower import Follower
from cloudpulse.endings.remains import Remains
from cloudpulse.export.listener import Listener, Say
from cloudpulse.host.command import script_name
from cloudpulse.host.job import Job
from cloudpulse.host.rights import suggest_watching
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Launch, Record
from cloudpulse.model.text import printable
from cloudpulse.probes.sampler import Sampler
from cloudpulse.recording.scribe import Scribe
from cloudpulse.recording.writer import Recorder


class _Unrecorded(Recorder):
    """With nowhere to write, the job is still watched, and the report is made of the alerts."""

    is_kept = False
    has_lost_rows = True
    path = Path(os.devnull)

    def __init__(self) -> None:
        self.last_time = self.last_step = None

    def news(self) -> None:
        return None

    def write(self, time: float, values: Mapping[str, float]) -> None: ...

    def note(self, record: Record) -> None: ...

    def close(self) -> None: ...


def record(
    launched: Launched, command: Sequence[str], settings: Settings, listeners: Sequence[Listener], say: Say
) -> Recorder | None:
    """The closed recording, or None if the job was over before there was anything to record."""
    try:
        job = Job.attach(launched.pid, HostRoot(settings.host_root), is_our_child=True)
    except CloudPulseError:
        if launched.poll() is None:
            raise
        return None
    suggest_watching(job.pid)
    sampler = Sampler(job)
    opened, obstacle = _open_somewhere(settings, job, sampler.columns, command)
    recorder = Scribe(opened)
    if obstacle:
        say(printable(obstacle))
    elif recorder.path != settings.output:
        for listener in listeners:
            listener.noticed(f"Recording to {recorder.path}.")
    recorder.note(Launch(job.started, script_name(command)))
    follower = Follower(job, pattern=settings.pattern, output_fd=launched.output_fd)
    watcher = Watcher(
        job, sampler, follower, recorder, listeners, settings.sensitivity, settings.name, settings.hourly_cost
    )
    watcher.run(
        Pace(settings.interval, settings.duration),
        partial(_as_its_parent, launched),
        lambda: launched.told_to_stop,
    )
    if last_move := recorder.news():
        say(printable(last_move))
    return recorder


def _as_its_parent(launched: Launched, remains_of: Callable[[], Remains]) -> Remains:
    launched.copy_last_output()
    remains = remains_of()
    outputs = list(remains.outputs)
    for earlier, added in launched.ends_of_files():
        # A file may hold an earlier attempt, and a job that is over at once closes it before it is found.
        outputs = [
            min(each, added, key=len) if (earlier + added).endswith(each) else each for each in outputs
        ]
        outputs += [] if remains.stepped_at else [added]
    own = replace(remains.own, status=launched.poll())
    return replace(remains, own=own, outputs=outputs, told_to_stop=launched.told_to_stop)


def _open_somewhere(
    settings: Settings, job: Job, columns: Sequence[str], command: Sequence[str]
) -> tuple[Recorder, str | None]:
    try:
        return open_recording(settings, job, columns, command), None
    except CloudPulseError as refusal:
        try:
            recorder = open_recording(replace(settings, output=None, append=False), job, columns, command)
        except CloudPulseError:
            return _Unrecorded(), f"{refusal} The job is watched, and nothing is recorded."
        return recorder, f"{refusal} Recording to {recorder.path} instead."
