"""Arithmetic on columns of numbers, which are NaN where nothing was measured."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cloudpulse.model.run import Floats

# Even a run that slowed has this share of its rows near one pace. So many different models have not.
MANY_ROWS, ON_PACE, WANDER = 20, 0.4, 0.2


def interval(times: Floats) -> float:
    """The usual time between rows, or 0 for a single row."""
    return float(np.median(np.diff(times))) if len(times) > 1 else 0.0


def total(parts: Sequence[Floats]) -> Floats:
    """The sum of those that were measured."""
    return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))


def all_times(each: Iterable[Floats]) -> Floats:
    return np.unique(np.concatenate([np.empty(0), *each]))


def on_rows(times: Floats, parts: Iterable[tuple[str, Floats, Floats]]) -> dict[str, Floats]:
    """A column for each name that has a number. A part is a name, some of the times, and its values at them."""
    columns: dict[str, Floats] = {}
    for name, at, values in parts:
        if (known := np.isfinite(values)).any():
            if name not in columns:
                columns[name] = np.full(len(times), np.nan)
            columns[name][np.searchsorted(times, at[known])] = values[known]
    return columns


def measured(columns: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: values for name, values in columns.items() if not np.isnan(values).all()}


def ratio(top: Floats | float, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.nan)


def per_second(totals: Floats, times: Floats) -> Floats:
    """How fast a running total rose. Across a reset that is not known."""
    known, rates = np.flatnonzero(totals >= 0), np.full(len(times), np.nan)
    rates[known[1:]] = ratio(np.diff(totals[known]), np.diff(times[known]))
    return np.where(rates >= 0, rates, np.nan)


def rises_and_falls(values: Floats) -> tuple[int, int]:
    moves = np.diff(values[~np.isnan(values)])
    return int(np.count_nonzero(moves > 0)), int(np.count_nonzero(moves < 0))


def keeps_pace(timings: Floats) -> bool:
    timings = timings[~np.isnan(timings)]
    if len(timings) < MANY_ROWS:
        return False
    return bool(np.isclose(timings, np.median(timings), rtol=WANDER).mean() >= ON_PACE)
