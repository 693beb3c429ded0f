"""One job, recorded from start to finish: what `watch`, `run` and `demo` have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cloudpulse.agent.detach import fork_for_background
from cloudpulse.agent.pace import Pace
from cloudpulse.agent.same_job import refuse_another_jobs
from cloudpulse.agent.watcher import Watcher
from cloudpulse.attach.follower import Follower
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.export.listener import Listener
from cloudpulse.host.blocking import HUNG_S, Blocked, unless_blocked
from cloudpulse.host.busy_cores import giving_way
from cloudpulse.host.command import environment, job_name, script_name
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.host.site import site_of
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.signals import STEP_COLUMNS
from cloudpulse.probes.sampler import Sampler
from cloudpulse.recording.names import Naming
from cloudpulse.recording.places import default_files, made, new_files, temporary_files
from cloudpulse.recording.scribe import Scribe
from cloudpulse.recording.writer import Recorder
from cloudpulse.steps.reader import StepReader

# From the job and the columns.
NewRecording = Callable[[Job, Sequence[str]], Recorder]


@dataclass(frozen=True)
class Settings:
    output: Path | None = None
    append: bool = False
    interval: float = 1.0
    duration: float | None = None
    log: str | None = None
    pattern: str | None = None
    host_root: str = "/"
    sensitivity: float = SENSITIVITY
    name: str | None = None
    hourly_cost: float | None = None

    def check(self) -> None:
        """Refuse what is mistyped, whatever the machine and the job are."""
        StepReader(self.pattern)
        if self.output is None and self.append:
            raise CloudPulseError("--append continues a recording. Name it with -o FILE.")
        if self.output and self.output.suffix.lower() == ".html":
            raise CloudPulseError("-o names the recording, a CSV file. For a page, give --html report.html.")


def naming_of(root: HostRoot, pid: int, command: Sequence[str]) -> Naming:
    """A job that we have just started with `command` has our variables, and may not show them yet."""
    variables = os.environ if command else environment(root, pid)
    script = script_name(command) or job_name(root, pid)
    return Naming(script, pid, site_of(root, pid).with_slurm(variables), variables)


def open_recording(
    settings: Settings, job: Job, columns: Sequence[str], command: Sequence[str] = ()
) -> Recorder:
    naming, columns = naming_of(job.root, job.pid, command), [*STEP_COLUMNS, *columns]
    continuing = partial(refuse_another_jobs, job=job, command=command) if settings.append else None
    create = partial(_create, settings, naming, columns, continuing)
    try:
        recorder = unless_blocked(create, create, HUNG_S)
    except Blocked:
        if settings.output:
            raise CloudPulseError(
                f"Opening {settings.output} hangs, as on a dead mount. Name a file on a local disk with -o."
            ) from None
        return Recorder.create(None, columns, new=partial(temporary_files, naming.who))
    if settings.output:
        with suppress(Blocked):
            unless_blocked(recorder, recorder.keep_copy, HUNG_S)
    return recorder


def _create(
    settings: Settings, naming: Naming, columns: Sequence[str], continuing: Callable[[Path], None] | None
) -> Recorder:
    path, new = settings.output and naming.filled(settings.output), partial(default_files, naming.who)
    if path and path != settings.output:
        made(path.parent)
    # A requeued job asks for its first attempt's name, and a step's tasks may all ask for the same.
    is_many = path != settings.output or naming.site.slurm_restart or naming.site.slurm_task
    if path and is_many and not settings.append and not os.path.isdir(path):
        new, path = partial(new_files, path), None
    return Recorder.create(path, columns, continuing, new)


def watch_process(
    pid: int | None,
    settings: Settings,
    listeners: Sequence[Listener],
    detach: bool = False,
    in_folder: NewRecording | None = None,
) -> Recorder:
    """Record until the job ends, the time is up or a signal says stop. Returns the closed recording.

    `in_folder` makes it in place of the settings.
    """
    settings.check()
    root = HostRoot(settings.host_root)
    if not pid:
        from cloudpulse.host.candidates import pick_job

        pid = pick_job(root)
    leave_terminal = fork_for_background() if detach else None
    with giving_way():
        job = Job.attach(pid, root)
        follower = Follower(job, settings.log, settings.pattern)
        sampler = Sampler(job)
        recorder = Scribe(
            in_folder(job, [*STEP_COLUMNS, *sampler.columns])
            if in_folder
            else open_recording(settings, job, sampler.columns)
        )
    pace = Pace(settings.interval, settings.duration)
    messages = recorder.path.with_name(f"{recorder.path.stem}.report.txt")
    stop = (
        f"Alerts and the report go to {messages}. To stop: kill {os.getpid()}"
        if detach
        else "The job runs on when the watch ends."
    )
    with pace.stopping_on_signals():
        for listener in listeners:
            listener.noticed(f"Watching pid {job.pid}, recording to {recorder.path}. {stop}")
        if leave_terminal:
            leave_terminal(messages)
        Watcher(
            job,
            sampler,
            follower,
            recorder,
            listeners,
            settings.sensitivity,
            settings.name,
            settings.hourly_cost,
        ).run(pace)
    if last_move := recorder.news():
        for listener in listeners:
            listener.noticed(last_move)
    return recorder
