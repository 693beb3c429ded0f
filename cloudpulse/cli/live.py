"""What `watch`, `run` and `demo` print while they watch, and their closing report."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from cloudpulse.agent.alert_log import AlertLog
from cloudpulse.agent.listeners import IncidentText, Notices, StatusLines
from cloudpulse.agent.session import Settings
from cloudpulse.cli.output import STDERR, STDOUT, remark, say_soon
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.export.listener import Listener
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.report import Report
from cloudpulse.model.status import Status
from cloudpulse.model.text import printable
from cloudpulse.recording.writer import Recorder


class _Retries(Listener):
    def judged(self, status: Status) -> None:
        STDOUT.send(wait=False)
        STDERR.send(wait=False)


def live_listeners(as_json: bool, quiet: bool) -> list[Listener]:
    if as_json:
        from cloudpulse.agent.json_lines import IncidentJson

        return [Notices(remark), IncidentJson(say_soon), _Retries()]
    status = [] if quiet else [StatusLines(say_soon)]
    return [Notices(remark), IncidentText(say_soon), *status, _Retries()]


def shows_live_view(as_json: bool, quiet: bool) -> bool:
    is_terminal = bool(sys.stdout and sys.stdout.isatty()) and os.environ.get("TERM") not in (None, "dumb")
    return is_terminal and not (as_json or quiet)


def watch_listeners(as_json: bool, quiet: bool) -> list[Listener]:
    """The live view on a terminal that can show it, and plain lines elsewhere."""
    if not shows_live_view(as_json, quiet):
        return live_listeners(as_json, quiet)
    from cloudpulse.agent.live_view import LiveView

    return [LiveView(remark)]


def final_report(
    parts: Sequence[Path], sensitivity: float = SENSITIVITY, hourly_cost: float | None = None
) -> Report:
    # Its pool would spin on the job's cores, with nothing to do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imported only now: numpy and ruptures have no place in memory while a job is sampled.
    from cloudpulse.analysis.analyze import analyze_files

    return analyze_files(parts, sensitivity=sensitivity, hourly_cost=hourly_cost)


def closing_report(recorder: Recorder, alerts: AlertLog, settings: Settings) -> Report:
    """Watching ends with a report, whatever became of its recording."""
    try:
        report = final_report(recorder.parts(), settings.sensitivity, settings.hourly_cost)
    except CloudPulseError as error:
        reasons = () if recorder.has_lost_rows else (str(error),)
        return alerts.completing(Report(None, (), warnings=reasons))
    return alerts.completing(report) if recorder.has_lost_rows else report


def check_page(html: Path | None, recording: Path | None) -> None:
    """A name that will not do is told now, and not after hours of recording."""
    if html is not None:
        from cloudpulse.report.html.file import check_target

        check_target(html, [recording] if recording else [])


def save_page(html: Path, report: Report) -> str:
    """Returns what to say of it."""
    if not report.runs:
        return "There is no page, since there is no recording to draw."
    from cloudpulse.analysis.page import page_of
    from cloudpulse.report.html.file import write_page

    try:
        write_page(html, page_of(report))
    except CloudPulseError as error:
        return printable(str(error))
    return printable(f"Wrote {html}")
