"""Look at the machine, and at one job if there is one, for some seconds."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from statistics import median
from typing import TypeVar

from cloudpulse.agent.look import Look
from cloudpulse.agent.loop import observe
from cloudpulse.agent.output_thread import OutputThread
from cloudpulse.agent.pace import Pace
from cloudpulse.agent.step_feed import StepFeed
from cloudpulse.agent.vigil import Vigil
from cloudpulse.attach.follower import Follower
from cloudpulse.aws.status import InstanceStatus, fetch_status
from cloudpulse.diagnose.budget import start_up_functions
from cloudpulse.diagnose.checks.health import Health, Machine, Space
from cloudpulse.diagnose.checks.progress import slowdown_check
from cloudpulse.diagnose.checks.table import run_checks
from cloudpulse.diagnose.gpu.use import use_of
from cloudpulse.diagnose.ranks.level import Level
from cloudpulse.diagnose.stepping import held_gpus
from cloudpulse.host.job import Job
from cloudpulse.host.poller import Poller
from cloudpulse.host.root import HostRoot
from cloudpulse.model.budget import Budget, Phase
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Kind
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Notice, Record
from cloudpulse.model.report import Incident, JobSummary
from cloudpulse.model.savings import with_savings
from cloudpulse.model.text import duration as duration_text
from cloudpulse.model.units import MB
from cloudpulse.probes.ec2.instance import Ec2
from cloudpulse.probes.sampler import Sampler
from cloudpulse.probes.stacks.sampling import Stacks

# Often enough to see what a thread sleeps on. A long look takes no more rows than this.
INTERVAL_S = 0.2
MOST_ROWS = 600
MACHINE_SECONDS = 1.6
# The answer is due 20 s after the command began, even on a machine that is starved.
JOB_SECONDS = 19.0
# To wind up takes about as long as the launch did, and more where other work has come since.
LAUNCHES = 2.5
SHORTEST_LAUNCH_S = 0.4
SHORTEST_JOB_SECONDS = 4.0
ASIDE_SECONDS = 3.2
AWS_SECONDS = 3.6
# No training loop spends this share in one function.
ALL_ITS_TIME = 0.95
TRIAL_WRITES = 3

FromAws = tuple[list[Record], dict[str, float]]
Result = TypeVar("Result")
# Told of the look so far, and of the most seconds that it will take.
Show = Callable[[Look, float], None]


def _aside(work: Callable[[], Result]) -> Callable[[float], Result | None]:
    """Begin work that may hang, as on a dead mount. The function waits for its result until a deadline."""
    poller: Poller[Result] = Poller("check", lambda _: [work()])

    def by(deadline: float) -> Result | None:
        poller.wait(deadline - time.monotonic())
        return next(poller.take(), None)

    return by


def check_machine(
    pid: int | None,
    host_root: str,
    duration: float | None = None,
    hourly_cost: float | None = None,
    show: Show = lambda look, seconds: None,
) -> Health:
    """With no `duration`, a job is sampled only until the answer is clear."""
    root = HostRoot(host_root)
    job = Job.attach(pid, root) if pid else ourselves(root)
    surveyed = survey(job, root, is_named=bool(pid))
    if job and pid:
        look, incident, ending = _watch_job(job, duration, show)
    else:
        pace = _pace(duration or MACHINE_SECONDS)
        with pace.stopping_on_signals():
            look, incident, ending = watch_machine(job, root, pace), None, None
    machine, more = surveyed(look)
    level = look.level(*more)
    health = Health((), ending=ending, warnings=tuple(machine.notices.values()))
    if job and pid:
        health = _with_the_job(health, job, look, level, hourly_cost)
    checks = run_checks(machine, health.findings)
    if incident is None:
        return replace(health, checks=checks)
    slowdown, ranks = slowdown_check(machine, level, incident)
    return replace(health, checks=(slowdown, *checks), ranks=ranks)


def survey(
    job: Job | None, root: HostRoot, is_named: bool = False
) -> Callable[[Look], tuple[Machine, FromAws]]:
    """Begin to ask the disks and AWS. The function puts their answers beside a look that was taken meanwhile."""
    deadline = time.monotonic() + ASIDE_SECONDS
    home = root.path(f"proc/{job.pid}") if job and root.is_linux else None
    folder = f"{home}/cwd" if is_named and home else "."
    shm = _aside(lambda: _space(f"{home}/root/dev/shm" if home else "/dev/shm"))
    disk, write_ms = _aside(lambda: _space(folder)), _aside(_time_a_write)
    aws = _aside(lambda: fetch_status(root, AWS_SECONDS))

    def beside(look: Look) -> tuple[Machine, FromAws]:
        more = _from_aws(look, aws(deadline + AWS_SECONDS - ASIDE_SECONDS + INTERVAL_S))
        now = look.change(*more)
        notices = {notice.source: notice.message for notice in now.records.all(Notice)}
        return Machine(now, shm(deadline), disk(deadline), write_ms(deadline), notices), more

    return beside


def _with_the_job(health: Health, job: Job, look: Look, level: Level, hourly_cost: float | None) -> Health:
    now, whole = level.slowest, look.change()
    findings, budget, progress = level.findings, now.budget, look.progress()
    is_starting = look.saw_only_start_up or (look.is_starting and not progress)
    does_one_thing = budget is not None and any(each.share >= ALL_ITS_TIME for each in budget.functions)
    if look.saw_only_start_up or (is_starting and does_one_thing):
        # What it does before its first step is no fault of its steps.
        findings = tuple(each for each in findings if each.id.is_outside)
        functions = start_up_functions(now.during)
        budget = budget and Budget({Phase.OTHER: 1.0}, None, None, budget.samples, functions, functions)
    ended = () if job.alive() else (f"The job ended after {duration_text(look.seconds)} of this check.",)
    return replace(
        health,
        findings=with_savings(
            findings, (progress.seconds_left or progress.seconds) if progress else None, hourly_cost
        ),
        budget=budget,
        progress=progress,
        job=replace(JobSummary.of(whole.records), pid=job.pid),
        ranks=level.table(findings),
        gpus=use_of(whole, held_gpus(whole.during)),
        starting_for=look.seen[-1].steps.time - job.started if is_starting else None,
        warnings=(*ended, *health.warnings),
    )


def ourselves(root: HostRoot) -> Job | None:
    """This process has the limits and settings that a job started from the same shell would have."""
    with suppress(CloudPulseError):
        if pid := root.own_pid() if root.is_linux else os.getpid():
            return Job.attach(pid, root)
    return None


def watch_machine(
    job: Job | None, root: HostRoot, pace: Pace, goes_on: Callable[[], bool] = lambda: True
) -> Look:
    look = Look(pace.interval)
    with closing(Sampler(job, root, without=(Ec2, Stacks))) as sampler:
        for seen in observe(pace.ticks(goes_on), sampler, None):
            look.add(seen)
    return look


def _watch_job(job: Job, duration: float | None, show: Show) -> tuple[Look, Incident | None, Ending | None]:
    """With the incident that it is in now, which a log that is not read to its end cannot tell."""
    follower = Follower(job)
    with closing(Sampler(job, without=(Ec2,))) as sampler, closing(OutputThread(job, follower)) as output:
        seconds = duration or max(JOB_SECONDS - LAUNCHES * _since_launch(), SHORTEST_JOB_SECONDS)
        pace, feed = _pace(seconds), StepFeed(job, output)
        look = Look(pace.interval)
        with pace.stopping_on_signals(), closing(Vigil(job, output)) as vigil:
            for seen in observe(pace.ticks(vigil.job_runs), sampler, feed, closely=True):
                look.add(seen, feed.is_starting)
                vigil.see(seen)
                show(look, seconds)
                if duration is None and not follower.is_behind and look.is_enough():
                    break
            ending = None if vigil.job_runs() else vigil.ending()
        incident = None if follower.is_behind else seen.status.incident
        # A job that prints nothing is not slow to start, if it is seen to train.
        if incident and incident.kind is Kind.SLOW_START and not look.is_starting:
            incident = None
        return look, incident, ending


def _pace(seconds: float) -> Pace:
    return Pace(max(INTERVAL_S, seconds / MOST_ROWS), seconds)


def _since_launch() -> float:
    us = ourselves(HostRoot())
    return max(time.time() - us.started, SHORTEST_LAUNCH_S) if us else SHORTEST_LAUNCH_S


def _from_aws(look: Look, aws: InstanceStatus | None) -> FromAws:
    if aws is None:
        return [], {}
    began = look.seen[0].steps.time
    advice = [Notice(began, "ec2", aws.advice)] if aws.advice else []
    return [replace(aws.instance, time=began), *advice], dict(aws.balances)


def _space(path: str) -> Space | None:
    found = os.statvfs(path)
    unit = found.f_frsize / MB
    return (
        Space(os.path.realpath(path), found.f_blocks * unit, found.f_bavail * unit)
        if found.f_blocks
        else None
    )


def _time_a_write() -> float:
    """Milliseconds until a block is on the current folder's disk. The file never has a name."""
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:
        times = []
        for _ in range(TRIAL_WRITES):
            began = time.monotonic()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(1000 * (time.monotonic() - began))
    return median(times)
