from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from cloudpulse.agent.alert_log import AlertLog
from cloudpulse.agent.session import NewRecording, Settings, watch_process
from cloudpulse.cli import live, options, output
from cloudpulse.export.listener import Listener, Setup
from cloudpulse.export.table import take_exporters
from cloudpulse.host.busy_cores import giving_way
from cloudpulse.host.rights import suggest_appending
from cloudpulse.model.errors import CloudPulseError


@click.command(context_settings={"allow_extra_args": True})
@click.option(
    "--pid",
    "-p",
    metavar="PID",
    type=options.Pid(),
    help="The job's process. Default: the one obvious training job.",
)
@click.option(
    "--all",
    "every",
    is_flag=True,
    help="Watch every training job side by side, and each later one. -o is a folder.",
)
@click.option("--match", metavar="REGEX", help="As --all, for the processes whose command line has this.")
@click.option(
    "--max-size",
    type=options.Size(),
    help="With --all or --match, the most that the folder's recordings may take. Default: 1GB.",
)
@click.option("--log", metavar="FILE", help="Where progress is printed, if it is not found unaided.")
@options.recording
@click.option("--detach", is_flag=True, help="Go on in the background, past the end of the SSH connection.")
@options.exports
@options.quiet
@options.as_json
def watch(
    pid: int | None,
    every: bool,
    match: str | None,
    max_size: int | None,
    detach: bool,
    quiet: bool,
    as_json: bool,
    html: Path | None,
    **settings: Any,
) -> None:
    """Record a running job, and say what slows it.

    It goes on until the job ends or you press Ctrl-C, and ends with the report. It only reads: the job
    does not notice it.
    """
    options.refuse_arguments(pid)
    # A unit file cannot leave an option out, only give it no value.
    match = None if every and not match else match
    many = "--match" if match is not None else "--all" if every else None
    if many and pid:
        raise CloudPulseError(f"Give --pid or {many}, not both.")
    if not many and max_size:
        raise CloudPulseError(
            "--max-size works only with --match or --all, which keep a folder of recordings."
        )
    if many and html:
        raise CloudPulseError(
            f"--html names one page, and {many} watches many jobs. Afterwards, run: "
            "cloudpulse analyze RECORDING --html report.html"
        )
    live.check_page(html, settings["output"])
    exporters = take_exporters(settings, Setup(settings["host_root"], output.remark))
    has_table = bool(many) and live.shows_live_view(as_json, quiet or detach)

    def watch_one(
        pid: int | None, settings: Settings, others: Sequence[Listener], in_folder: NewRecording | None = None
    ) -> None:
        alerts = AlertLog()
        listeners = [*live.watch_listeners(as_json, quiet or detach or has_table), *others, alerts]
        recorder = watch_process(pid, settings, listeners, detach and not many, in_folder)
        with giving_way():
            report = live.closing_report(recorder, alerts, settings)
        try:
            if as_json:
                from cloudpulse.report.as_json import dumps, report_json

                output.say(dumps({"event": "report", "report": report_json(report)}))
            else:
                output.say("")
                output.show(report, as_json=False)
        except CloudPulseError as error:
            output.remark(f"{error} For the report, run cloudpulse analyze on the recording.")
        if html:
            output.remark(live.save_page(html, report))
        output.finish_remarks()

    if many:
        from cloudpulse.agent.service.supervisor import Service
        from cloudpulse.cli.jobs_view import JobsView

        view = JobsView(as_json, has_table)
        Service(match, Settings(**settings), max_size, exporters, watch_one, view).run(detach)
    else:
        if settings["output"] and not settings["append"]:
            suggest_appending()
        watch_one(pid, Settings(**settings), exporters)
