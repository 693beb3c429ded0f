"""Files in, their report out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloudpulse.analysis.columns import with_columns
from cloudpulse.analysis.ending import ended
from cloudpulse.analysis.one_run import analyze_run
from cloudpulse.analysis.ranks import analyze_ranks, runs_on
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.endings.first_cause import ending_of
from cloudpulse.importers.files import check_corrections, read_files
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.ranks import by_rank
from cloudpulse.importers.stores.instance_metrics import with_instance_metrics
from cloudpulse.model.report import JobSummary, Report
from cloudpulse.model.run import Run
from cloudpulse.model.savings import priced


def analyze_files(
    paths: Sequence[Path],
    hints: Hints | None = None,
    sensitivity: float = SENSITIVITY,
    *,
    instance_id: str | None = None,
    hourly_cost: float | None = None,
) -> Report:
    """As one run, whatever they are."""
    files = read_files(paths, hints or Hints())
    check_corrections(files, hints or Hints())
    return analyze_parts(files, sensitivity, instance_id=instance_id, hourly_cost=hourly_cost)


def analyze_parts(
    files: Sequence[Run],
    sensitivity: float = SENSITIVITY,
    *,
    instance_id: str | None = None,
    hourly_cost: float | None = None,
) -> Report:
    report = analyze_runs(by_rank(files), sensitivity, instance_id=instance_id, hourly_cost=hourly_cost)
    read = (each for file in files for each in file.columns_read)
    return with_columns(report, [*dict.fromkeys(sorted(read, key=lambda each: each.file))])


def analyze_runs(
    runs: Sequence[Run],
    sensitivity: float = SENSITIVITY,
    *,
    instance_id: str | None = None,
    hourly_cost: float | None = None,
) -> Report:
    """Each run is one rank or host of the same job."""
    if instance_id is not None:
        on_it = runs_on(instance_id, runs)
        runs = [with_instance_metrics(run, instance_id) if n in on_it else run for n, run in enumerate(runs)]
    report = analyze_run(runs[0], sensitivity) if len(runs) == 1 else analyze_ranks(runs, sensitivity)
    report = ended(replace(report, job=_job_of(report)), ending_of(runs))
    return priced(report, hourly_cost)


def _job_of(report: Report) -> JobSummary:
    """A rank knows the script, but the job's pid is its launcher's."""
    run = report.runs[0]
    job = JobSummary.of(run.records, has_ranks=bool(report.ranks))
    return replace(job, pid=JobSummary.of(run.whole.records).pid) if run.whole else job
