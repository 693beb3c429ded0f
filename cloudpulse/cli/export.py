from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cloudpulse.cli import options, output
from cloudpulse.cli.workers import prepare_to_analyze
from cloudpulse.export.cloudwatch.limits import checked_namespace
from cloudpulse.export.cloudwatch.metrics import Selection, cost_text
from cloudpulse.export.cloudwatch.options import METRIC_OPTIONS
from cloudpulse.importers.hints import Hints
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.text import count, printable
from cloudpulse.report.as_json import dumps

if TYPE_CHECKING:
    from cloudpulse.export.cloudwatch.replay import Exported


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.name
@options.together(*METRIC_OPTIONS)
@options.hints
@options.columns
@options.one_run
@options.as_json
def export(
    files: tuple[Path, ...],
    name: str | None,
    namespace: str | None,
    metrics: tuple[str, ...],
    high_resolution: bool,
    one_run: bool,
    as_json: bool,
    **hints: Any,
) -> None:
    """Send recordings and logs to CloudWatch.

    FILES are what `analyze` takes. Each run gets the metrics of `watch --cloudwatch` under its own times,
    name and hosts, with the incidents, findings and ending of its report.
    """
    prepare_to_analyze()
    from cloudpulse.analysis.run_list import Inquiry, each_report
    from cloudpulse.export.cloudwatch.replay import Exporting
    from cloudpulse.model.run_list import Unread

    exporting = Exporting(checked_namespace(namespace), name, Selection(metrics), high_resolution)
    sent, left_out = [], []
    for report in each_report(files, Inquiry(Hints(**hints), one_run=one_run)):
        if isinstance(report, Unread):
            left_out.append(f"Not read: {report.file}. {report.error}")
        elif undated := [run.name for run in report.runs if not run.has_clock]:
            left_out.append(f"Left out {undated[0]}, which has no dates.")
        else:
            for done in exporting.send(report):
                sent.append(asdict(done))
                if not as_json:
                    _tell(done)
        # So that memory holds one run at a time.
        del report
    if not sent:
        raise CloudPulseError("\n".join(["Nothing was sent: CloudWatch needs a run with dates.", *left_out]))
    if as_json:
        whole = {"runs": sent, "warnings": left_out} if sent[1:] or left_out else sent[0]
        output.say(dumps({"schema": 1, **whole}, indent=2))
    elif left_out:
        output.say("\n".join(map(printable, left_out)))


def _tell(done: Exported) -> None:
    where = ", ".join(f"{key}={value}" for key, value in done.dimensions.items())
    sent = f"{count(done.rows, 'row')} as {count(done.data_points, 'data point')}"
    lines = [f"Sent {sent} to CloudWatch ({done.namespace}, {where})."]
    if done.metrics:
        lines.append(f"{cost_text(len(done.metrics))}: {', '.join(done.metrics)}.")
    if done.rows_too_old:
        lines.append(
            f"Left out {count(done.rows_too_old, 'row')}, too old: CloudWatch takes the last two weeks."
        )
    if done.rows_in_future:
        lines.append(f"Left out {count(done.rows_in_future, 'row')}, dated two hours or more in the future.")
    output.say("\n".join(map(printable, [*lines, *done.warnings])))
