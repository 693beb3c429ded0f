from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from cloudpulse.agent.alert_log import AlertLog
from cloudpulse.agent.launch.launcher import exit_like, launch
from cloudpulse.agent.launch.record import record
from cloudpulse.agent.listeners import IncidentText, Notices
from cloudpulse.agent.session import Settings, naming_of
from cloudpulse.cli import live, options
from cloudpulse.export.listener import Listener, Say, Setup
from cloudpulse.export.table import take_exporters
from cloudpulse.host.own_command_line import ALERTING_RUN, show_as
from cloudpulse.host.root import HostRoot
from cloudpulse.model.text import printable
from cloudpulse.recording.places import made, numbered
from cloudpulse.report.terminal import Screen, report_lines


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@options.recording
@options.exports
@options.quiet
def run(command: tuple[str, ...], quiet: bool, html: Path | None, **given: Any) -> None:
    """Start a job, record it, and say what slows it.

    The job's input, output, signals and exit status pass through. CloudPulse writes only to stderr.
    """
    # Or `pkill -f train.py` would signal this process as well as the job, and the job would get it twice.
    show_as(["cloudpulse", "run"])
    screen = Screen.of(sys.stderr)
    obstacles: list[str] = []

    def say(text: str) -> None:
        job.say(text if screen.colour else click.unstyle(text))

    def remark(text: str) -> None:
        say(f"cloudpulse: {text}")

    exporters = take_exporters(
        given,
        Setup(given["host_root"], remark, lambda: _sparing_the_job(obstacles.append, "Going on without it")),
    )
    if any(each.sends_alerts for each in exporters):
        show_as(ALERTING_RUN)
    settings = Settings(**given)
    settings.check()
    page = None
    with _sparing_the_job(obstacles.append, "Going on without a page"):
        naming = naming_of(HostRoot(), os.getpid(), command)
        if html and (filled := naming.filled(html)) != html:
            made(filled.parent)
            html = next(each for each in numbered(filled) if not each.exists())
        live.check_page(html, settings.output)
        page = html
    job = launch(command)
    for obstacle in obstacles:
        remark(obstacle)
    alerts = AlertLog()
    listeners: list[Listener] = [IncidentText(say, screen), alerts, *exporters]
    if not quiet:
        listeners.append(Notices(remark))
    recorder = None
    with _sparing_the_job(remark, "Stopped watching, and left the job alone"):
        recorder = record(job, command, settings, listeners, remark)
    status = job.wait()
    if recorder:
        with _sparing_the_job(remark, "There is no report"):
            report = live.closing_report(recorder, alerts, settings)
            where = [printable(f"Recording: {recorder.path}")] if recorder.is_kept else []
            say("\n".join(["", *report_lines(report, screen), *where]))
            if page:
                remark(live.save_page(page, report))
    exit_like(status)


@contextmanager
def _sparing_the_job(say: Say, outcome: str) -> Iterator[None]:
    """No failure of ours may keep the job from starting, end it early or change its exit status."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        say(printable(f"{(str(error) or repr(error)).removesuffix('.')}. {outcome}."))
