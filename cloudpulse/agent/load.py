"""Put the machine under each load in turn, and watch the load as if it were a job."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from cloudpulse.agent.check import MOST_ROWS, ourselves, survey, watch_machine
from cloudpulse.agent.look import Look
from cloudpulse.agent.pace import Pace
from cloudpulse.diagnose.checks.delivery import Trial, judge_trials
from cloudpulse.diagnose.checks.figures import Readings
from cloudpulse.diagnose.checks.health import Health
from cloudpulse.diagnose.checks.reference import kind_of, read_reference
from cloudpulse.host.candidates import find_candidates
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import CloudPulseError, Unavailable
from cloudpulse.probes.load.child import LoadProcess
from cloudpulse.probes.load.load import Load, LoadPlan
from cloudpulse.probes.load.table import LOADS

INTERVAL_S = 0.2
AT_REST_S = 0.6
# The rules need a few rows.
SHORTEST_LOAD_S = 0.8


def check_load(
    host_root: str,
    duration: float | None,
    data: str | None,
    python: str | None,
    against: str | None,
    force: bool,
    show: Callable[[str], None],
) -> Health:
    began, root = time.monotonic(), HostRoot(host_root)
    reference = read_reference(against) if against else None
    show("Looking at the machine at rest")
    if not force:
        _refuse_beside_training(root)
    us = ourselves(root)
    surveyed = survey(us, root)
    idle, more = surveyed(watch_machine(us, root, Pace(INTERVAL_S, AT_REST_S)))
    plan, kind = LoadPlan(idle, data, python, force), kind_of(idle.now)
    figures = reference.figures_for(kind) if reference else {}

    trials, commands = {}, {}
    for load in LOADS:
        try:
            commands[load] = load.command(plan)
        except Unavailable as reason:
            trials[load] = Trial(load.name, load.causes, Readings(skipped=str(reason)))
    while commands:
        load, planned = next(iter(commands)), sum(each.seconds for each in commands)
        left = planned if duration is None else began + duration - time.monotonic()
        seconds = max(load.seconds * left / planned, SHORTEST_LOAD_S)
        readings, look = _run(load, commands.pop(load), seconds, left, root, show)
        machine = replace(idle, now=look.change(*more)) if look else None
        trials[load] = Trial(load.name, load.causes, readings, machine)
    health = judge_trials(idle, [trials[load] for load in LOADS], figures, kind)
    return replace(health, warnings=(*health.warnings, *(reference.warnings if reference else ())))


def _refuse_beside_training(root: HostRoot) -> None:
    if job := next((each for each in find_candidates(root) if each.is_sure), None):
        raise CloudPulseError(
            f"A training job is running: {job.name} (pid {job.pid}). A load would slow it, and measure too little. "
            f"Check the job with --pid {job.pid}, or load the machine anyway with --force."
        )


def _run(
    load: Load, command: list[str], seconds: float, left: float, root: HostRoot, show: Callable[[str], None]
) -> tuple[Readings, Look | None]:
    end = time.monotonic() + left

    def goes_on() -> bool:
        show(f"Loading: {load.name}. About {max(end - time.monotonic(), 1):.0f} s left. Ctrl-C stops it.")
        return child.is_running()

    with closing(LoadProcess(command, seconds, load.grace)) as child:
        while goes_on() and not child.has_begun:
            time.sleep(INTERVAL_S / 10)
        if not goes_on():
            return child.readings, None
        job = None
        with suppress(CloudPulseError):
            job = Job.attach(child.pid, root) if root.own_pid() or not root.is_linux else None
        look = watch_machine(job, root, Pace(max(INTERVAL_S, seconds / MOST_ROWS)), goes_on)
    return child.readings, look
