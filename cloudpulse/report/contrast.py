"""What sets two runs apart, in words."""

from __future__ import annotations

from dataclasses import replace

from cloudpulse.model import signals
from cloudpulse.model.comparison import Aspect, Comparison, Difference
from cloudpulse.model.report import Incident
from cloudpulse.model.text import duration
from cloudpulse.report.gpus import gpu_line
from cloudpulse.report.measures import level
from cloudpulse.report.wording import factor, loss


def differences(comparison: Comparison) -> list[Difference]:
    """Less the functions that have a table of their own."""
    tabled = {each.name for each in comparison.gap.functions} if comparison.gap else set()
    return [
        each for each in comparison.differences if each.kind is not Aspect.FUNCTION or each.name not in tabled
    ]


def difference_row(difference: Difference) -> tuple[str, str, str]:
    """What differs, and its values in A and in B."""

    def shown(value: str | float | None) -> str:
        if difference.kind is Aspect.FUNCTION:
            return duration(float(value or 0))
        if difference.kind is Aspect.OPTION:
            return str(value or "not set")
        if isinstance(value, str):
            return value or '""'
        return level(difference.name, value)

    is_signal = difference.kind is Aspect.SIGNAL
    name = signals.describe(difference.name).label if is_signal else difference.name
    return name, shown(difference.a), shown(difference.b)


def noise(comparison: Comparison) -> str:
    return f"Chance alone could put up to {factor(1 / (1 - comparison.noise), 2)} between two such runs."


def gap_cost(gap: Incident) -> str | None:
    """Only where the machine's price was given."""
    return None if gap.lost_cost is None else f"The slower run lost {loss(gap)}."


def sides(comparison: Comparison) -> tuple[str, str]:
    """The faster run's letter and the slower's: the "before" and "during" of its gap."""
    return ("A", "B") if comparison.rate_ratio <= 1 else ("B", "A")


def jobs(comparison: Comparison) -> list[tuple[str, str]]:
    """Their options are among the differences."""
    runs = (("Job A", comparison.a.report.job), ("Job B", comparison.b.report.job))
    return [(label, str(replace(job, options={}))) for label, job in runs if str(job.site)]


def gpus(comparison: Comparison) -> list[tuple[str, str]]:
    runs = (("GPU of A", comparison.a), ("GPU of B", comparison.b))
    return [(label, gpu_line(run.report.gpus)) for label, run in runs if run.report.gpus]
