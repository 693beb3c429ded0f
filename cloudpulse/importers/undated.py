"""A progress bar has no dates. Beside a log of the GPU, two things can tell when it ran."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cloudpulse.importers.arrays import interval
from cloudpulse.importers.dated import shifted
from cloudpulse.model import signals
from cloudpulse.model.run import Floats, Run
from cloudpulse.model.text import duration, iso_time

# Loading a model makes the GPU busy for a sample or two.
BUSY_SAMPLES = 3
# A first step warms up, and a bar counts whole seconds. A short run must fit more closely to prove anything.
SLACK_S, SLACK_SHARE = 10, 0.05


def dated_by_gpu(log: Run, host: Run) -> tuple[Run, str] | None:
    """The log on the host's clock, and how that was decided."""
    if not (progress := log.progress) or not progress.has_counter:
        return None
    last, seconds = float(progress.times[-1]), float(np.ptp(progress.times))
    slack = max(min(SLACK_S, SLACK_SHARE * seconds), 2 * interval(host.times))
    busy = [*_busy_times(host)]
    # A bar leaves out the time between its passes. Equal lengths show that there was next to none.
    ends = [float(times[-1]) for times in busy if abs(np.ptp(times) - seconds) <= slack]
    if ends and np.ptp(ends) <= slack:
        dated = replace(_moved(log, max(ends) - last), has_zone=host.has_zone)
        why = f"its steps take {duration(seconds)}, and {host.name} shows the GPU busy for just as long"
        return dated, _told(log, max(ends), why)
    if (end := log.last_drawn) is None:
        return None
    # Of a copy, the time is later than the last step. Then the GPU is idle, or its log is over.
    start = max(end - seconds, float(host.times[0]))
    fits = any(times[0] <= start + slack and np.abs(times - end).min() <= slack for times in busy)
    if not fits or progress.after_break[progress.times - last > start - end].any():
        return None
    why = f"the file was last written then, while {host.name} shows the GPU busy"
    if progress.after_break.any():
        why += ". The times of earlier passes leave out the pauses since"
    return _moved(log, end - last), _told(log, end, why)


def _busy_times(host: Run) -> Iterator[Floats]:
    """For each GPU that did any work, the times of the samples that show it."""
    for name, values in host.columns.items():
        if signals.device_of(signals.GPU_UTIL, name):
            times, is_busy = host.times[~np.isnan(values)], values[~np.isnan(values)] > 0
            ends = np.flatnonzero(np.convolve(np.append(is_busy, 0), np.ones(BUSY_SAMPLES)) == BUSY_SAMPLES)
            if len(ends):
                yield times[np.union1d(ends, ends - BUSY_SAMPLES + 1)]


def _moved(log: Run, seconds: float) -> Run:
    """An ending that has a time has it from a stamp of its own."""
    return replace(shifted(log, seconds), has_clock=True, ending=log.ending)


def _told(log: Run, end: float, why: str) -> str:
    return f"{log.name} has no dates. Its last step was taken to be at {iso_time(round(end))}: {why}."
