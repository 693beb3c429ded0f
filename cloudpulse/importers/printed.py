"""What a job printed beside its steps, as a run's columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cloudpulse.importers.arrays import measured
from cloudpulse.model.run import Floats, Progress, Reading
from cloudpulse.model.signals import PRINTED
from cloudpulse.recording.steps import filled_back
from cloudpulse.steps.figures import Named
from cloudpulse.steps.mark import EPOCH, Shown
from cloudpulse.steps.printed import Printed, rates_alone

# Of a longer table, this many rows tell its figures.
MOST_ROWS = 10_000


def printed_columns(readings: Sequence[Reading], start: float | None) -> tuple[Floats, dict[str, Floats]]:
    """Rows for the readings that have any. Their times count from `start`.

    A mean over rows must be one over time, so a value that describes a long time gets several.
    """
    told = [(at, reading.printed) for at, reading in enumerate(readings) if reading.printed]
    if not told:
        return np.empty(0), {}
    at = [place for place, _ in told]
    times, breaks = np.array([(each.time, each.after_break) for each in readings]).T
    stepping = np.diff(np.cumsum(np.diff(times, prepend=times[0]) * (1 - breaks))[at], prepend=0.0)
    usual = max(np.median(stepping), stepping.sum() / MOST_ROWS, 1e-9)
    repeats = np.round(stepping / usual).clip(min=1).astype(int)
    before_last = np.repeat(np.cumsum(repeats), repeats) - 1 - np.arange(repeats.sum())
    rows = np.repeat(times[at], repeats) - before_last * np.repeat(stepping / repeats, repeats)
    columns = {name: np.array([each.get(name, np.nan) for _, each in told]) for name in PRINTED}
    return rows + (start or 0.0), {name: np.repeat(each, repeats) for name, each in measured(columns).items()}


def logged_columns(
    progress: Progress, logged: Mapping[Named, tuple[Floats, Floats]], rows: Floats
) -> dict[str, Floats]:
    """From the times and values of a table's columns or an event file's tags, the signals at `rows`."""
    if not logged:
        return {}
    found: list[tuple[float, Shown]] = []
    for named, (times, values) in logged.items():
        kept = np.flatnonzero(~np.isnan(times + values))
        if len(kept) > MOST_ROWS:
            # Every nth row might be just those that wait for the loader.
            kept = np.sort(np.random.default_rng(0).choice(kept, MOST_ROWS, replace=False))
        steps = np.interp(times[kept], progress.times, progress.steps).tolist()
        shown = ((named.figure, value * named.factor, 0.0) for value in values[kept].tolist())
        found += zip(steps, shown, strict=True)
    by_step: dict[float, list[Shown]] = {}
    for step, each in sorted(found, key=lambda pair: pair[0]):
        by_step.setdefault(step, []).append(each)
    printed = Printed(counts_steps=progress.unit != EPOCH)
    for step, figures in by_step.items():
        printed.see(step, step, figures)
    columns = (progress.times.tolist(), progress.steps.tolist(), progress.after_break.tolist())
    readings = printed.onto(list(map(Reading, *columns)), is_last=True)
    is_made_up = not progress.has_counter and progress.unit != "it"
    at, signals = printed_columns(rates_alone(readings) if is_made_up else readings, None)
    # The steps after the last pool are too few to tell anything else.
    return {name: filled_back(at, values, rows.clip(max=at[-1])) for name, values in signals.items()}
