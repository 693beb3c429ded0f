"""A series as the page's charts: which are drawn, in what order, and their numbers packed small."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cloudpulse.model import signals
from cloudpulse.model.run import Flags, Floats
from cloudpulse.model.series import LIMITS, Curve, Series
from cloudpulse.report.as_json import Json
from cloudpulse.report.measures import ACTIVITIES, described

# Values are packed as 16-bit shares of their trace's range, but for these: not measured, and a limit that is not set.
MISSING, UNSET = 0xFFFF, 0xFFFE
# The charts that are shown unfolded, besides the rate. With no rate, the signals are all there is to see.
MOST_LEADING, MOST_WITHOUT_RATE = 4, 8
# A signal that moves by less than this share of its level would be drawn as a flat line.
CONSTANT_WITHIN = 0.002
# Any column may be empty for this share of a run, at its two ends.
UNSEEN = 0.1


@dataclass(frozen=True)
class Chart:
    signal: signals.Signal
    traces: Sequence[Curve]

    @property
    def constant(self) -> float | None:
        # A limit that came or went has moved, though it had only one value.
        if self.signal.name in LIMITS and any(np.isnan(trace.mean).mean() > UNSEEN for trace in self.traces):
            return None
        low = min(float(np.nanmin(trace.low)) for trace in self.traces)
        high = max(float(np.nanmax(trace.high)) for trace in self.traces)
        return high if high - low <= CONSTANT_WITHIN * abs(high) else None


@dataclass(frozen=True)
class Charts:
    # The rate, then the evidence.
    leading: list[Chart]
    others: list[Chart]
    constant: list[Chart]


def charts_of(series: Series) -> Charts:
    by_signal: dict[str, list[Curve]] = {}
    for trace in series.traces:
        by_signal.setdefault(trace.signal, []).append(trace)
    charts = {name: Chart(described(name), traces) for name, traces in by_signal.items()}
    idle = {name for name in ACTIVITIES & charts.keys() if charts[name].constant == 0}
    telling = [charts.pop(name) for name in (signals.RATE, *series.evidence) if name in charts.keys() - idle]
    moving = [chart for chart in charts.values() if chart.constant is None]
    constant = [chart for chart in charts.values() if chart.constant is not None]
    most = 1 + MOST_LEADING if signals.RATE in by_signal else MOST_WITHOUT_RATE
    drawn, shown = [*telling, *moving], min(len(telling) or most, most)
    return Charts(drawn[:shown], drawn[shown:], constant)


def chart_json(chart: Chart, series: Series) -> Json:
    traces = [_trace_json(trace, _unset(trace, series)) for trace in chart.traces]
    return {"unit": chart.signal.unit, "traces": traces}


def _unset(trace: Curve, series: Series) -> Flags:
    sampled = np.zeros(len(trace.mean), dtype=bool)
    for other in series.traces if trace.signal in LIMITS else ():
        if other.source == trace.source and other.signal != signals.RATE:
            sampled |= ~np.isnan(other.mean)
    unset: Flags = sampled & np.isnan(trace.mean)
    return unset


def _trace_json(trace: Curve, unset: Flags) -> Json:
    floor, ceiling = float(np.nanmin(trace.low)), float(np.nanmax(trace.high))
    # Divided first, since the difference of two huge values can overflow.
    step = ceiling / (UNSET - 1) - floor / (UNSET - 1) or 1.0

    def packed(values: Floats) -> str:
        shares = np.clip(np.round(values / step - floor / step), 0, UNSET - 1)
        shares[unset] = UNSET
        return base64.b64encode(np.nan_to_num(shares, nan=MISSING).astype("<u2").tobytes()).decode()

    packed_trace = {"source": trace.source, "floor": floor, "step": step, "mean": packed(trace.mean)}
    if np.array_equal(trace.low, trace.high, equal_nan=True):
        return packed_trace
    return {**packed_trace, "low": packed(trace.low), "high": packed(trace.high)}
