from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from cloudpulse.cli import fleet, options, sharing
from cloudpulse.cli.progress_bar import showing_progress
from cloudpulse.cli.workers import on_all_cores, prepare_to_analyze
from cloudpulse.importers.hints import Hints
from cloudpulse.model.report import Report
from cloudpulse.model.run_list import RunList


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path, readable=False))
@options.hints
@options.columns
@click.option("--instance-id", metavar="ID", help="Add this EC2 instance's metrics from CloudWatch.")
@options.hourly_cost
@fleet.stores
@options.one_run
@options.sensitivity
@sharing.formats
@click.option("--fail-on-slowdown", is_flag=True, help="Exit with 1 if any run has a slowdown.")
def analyze(
    files: tuple[Path, ...],
    columns: dict[str, str],
    instance_id: str | None,
    hourly_cost: float | None,
    since: str | None,
    until: str | None,
    one_run: bool,
    sensitivity: float,
    as_json: bool,
    markdown: bool,
    html: Path | None,
    redact: bool,
    fail_on_slowdown: bool,
    **hints: Any,
) -> None:
    """Explain the slowdowns in recordings and logs, or list many runs.

    FILES are recordings, training logs, tables, TensorBoard or W&B files, or host logs. They may be gzipped,
    and - is stdin. Those of one run give one report, also for several ranks or hosts. Separate runs, or a
    folder of them, give a row each. With no FILES, the runs recorded without -o are listed.
    """
    prepare_to_analyze()
    from cloudpulse.analysis.run_list import Inquiry, analyze_paths, window_of
    from cloudpulse.analysis.stored import analyze_stored

    result: Report | RunList
    with sharing.checked(files, as_json, markdown, html, redact):
        with showing_progress() as state, on_all_cores(state) as each:
            if runs := fleet.take_runs(files, since, until, hints):
                result = analyze_stored(
                    runs, Inquiry(Hints(), sensitivity, instance_id, hourly_cost, one_run=one_run)
                )
            else:
                given, window = Hints(**hints, columns=columns), window_of(since, until)
                request = Inquiry(given, sensitivity, instance_id, hourly_cost, window, one_run)
                result = analyze_paths(files, request, each)
        sharing.share(result, as_json, markdown, html, redact)
    reports = [run.report for run in result.runs] if isinstance(result, RunList) else [result]
    if fail_on_slowdown and any(report.incidents for report in reports):
        raise SystemExit(1)
