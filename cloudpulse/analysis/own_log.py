"""A progress bar's log has no clock to group it by. But the recording of its job knows it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from cloudpulse.importers.grouping import RunPart, separate_runs
from cloudpulse.importers.spans import span_of
from cloudpulse.model.records import StepSource
from cloudpulse.model.run import Run


def runs_with_their_logs(runs: Sequence[Run]) -> list[list[int]]:
    """The places of each run's parts, as `separate_runs` gives them."""
    in_order = sorted((n for n, run in enumerate(runs) if run.has_clock), key=lambda n: span_of(runs[n]))
    parts = [*map(RunPart, runs)]
    logs = (n for n, run in enumerate(runs) if not run.has_clock)
    # The next job writes over a log, so of several watchers it is the last one's.
    watcher_of = {log: n for log in logs for n in in_order if _has_read(parts[n], parts[log])}
    rest = [n for n in range(len(runs)) if n not in watcher_of]
    groups = [[rest[at] for at in group] for group in separate_runs([runs[n] for n in rest])]
    return [group + [log for log, n in watcher_of.items() if n in group] for group in groups]


def _has_read(watcher: RunPart, log: RunPart) -> bool:
    """It is the job's output, by its path or its Slurm job's number, and both end at the same step."""
    if not (watcher.job and watcher.counter and log.counter):
        return False
    path, numbers = os.path.abspath(log.run.name), re.findall(r"\d+", PurePath(log.run.name).stem)
    is_source = any(path in each.description for each in watcher.run.records.all(StepSource))
    if not (is_source or watcher.job.site.slurm_job in numbers):
        return False
    # Each has only every so many steps.
    ours, its = watcher.counter.steps, log.counter.steps
    return bool(abs(ours[-1] - its[-1]) <= 2 * max(np.diff(ours).max(), np.diff(its).max()))
