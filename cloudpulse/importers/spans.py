"""Stretches of time, and how much they share."""

from __future__ import annotations

from cloudpulse.model.run import Run, Span

# Of the shorter one. Less is one recording that ends as the next begins.
SIDE_BY_SIDE = 0.5


def span_of(run: Run) -> Span:
    """From its first reading of anything to its last."""
    series = (run.times, run.progress.times if run.progress else run.times)
    ends = [float(times[at]) for times in series if len(times) for at in (0, -1)]
    ends = ends or [(run.ending and run.ending.time) or 0.0]
    return min(ends), max(ends)


def overlap(one: Span, other: Span, shift: float = 0.0) -> float:
    """The seconds that they share once `other` is shifted; negative for the gap between them."""
    return min(one[1], other[1] + shift) - max(one[0], other[0] + shift)


def shorter(one: Span, other: Span) -> float:
    return min(one[1] - one[0], other[1] - other[0])


def are_side_by_side(one: Span, other: Span) -> bool:
    return overlap(one, other) > SIDE_BY_SIDE * shorter(one, other)
