"""Signals that were sampled at different times, on one set of rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cloudpulse.importers.arrays import all_times, interval
from cloudpulse.model import signals
from cloudpulse.model.run import Floats, Run

# A row that comes later than this many usual intervals follows a gap, and describes one interval only.
LATEST_ROW = 2.5
# Each file may speak of another volume or bucket, and the emptiest is the one that throttles.
LOWEST_COUNTS = (signals.EBS_BURST_BALANCE, signals.EBS_INSTANCE_BALANCE)


def merge_signals(runs: Sequence[Run]) -> tuple[Floats, dict[str, Floats]]:
    """Each value fills every row in the interval that it describes, and no other.

    So a five-minute reading is still seen in a half-minute incident among another file's one-second rows.
    Where two runs have the same signal at the same time, the more finely sampled one is taken.
    """
    runs = [run for run in runs if len(run.times) and run.columns]
    if len(runs) == 1:
        return runs[0].times, dict(runs[0].columns)
    times = all_times(run.times for run in runs)
    columns: dict[str, Floats] = {}
    for run in sorted(runs, key=lambda run: interval(run.times) or np.inf):
        usual = interval(run.times)
        gaps = np.diff(run.times, prepend=-np.inf)
        reach = np.where(gaps > LATEST_ROW * usual, usual, gaps)
        rows = np.minimum(np.searchsorted(run.times, times), len(run.times) - 1)
        ahead = run.times[rows] - times
        is_described = (ahead == 0) | ((ahead > 0) & (ahead < reach[rows]))
        for name, values in run.columns.items():
            spread = np.where(is_described, values[rows], np.nan)
            if name not in columns:
                columns[name] = spread
            elif name in LOWEST_COUNTS:
                columns[name] = np.fmin(columns[name], spread)
            else:
                columns[name] = np.where(np.isnan(columns[name]), spread, columns[name])
    return times, columns
