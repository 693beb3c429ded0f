"""The verdict: the one sentence that heads a report, in every format."""

from __future__ import annotations

from collections.abc import Sequence

from cloudpulse.model.budget import Budget
from cloudpulse.model.cause import A_HANG, LARGER_STEPS, Cause, CauseId, Confidence
from cloudpulse.model.comparison import Comparison
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import LevelShift, ProgressSummary, Report
from cloudpulse.model.text import count, duration
from cloudpulse.report.wording import (
    SAME_RATE,
    cause_name,
    culprit,
    dollars,
    factor,
    from_to,
    gain,
    loss,
    rate,
    shift,
    short_place,
    what_happened,
)

# A verdict leaves out what matters least to fit in this many columns.
VERDICT_WIDTH = 100
# With fewer readings than this, hardly any slowdown could have shown.
FEW_READINGS = 6
# With fewer stacks than this, a function that takes a fifth of the time could go unseen.
FEW_STACKS = 30
# A gain is only a bound, so it must be this many times a loss that was measured to come before it.
FAR_MORE = 5


def leading_shift(report: Report) -> LevelShift | None:
    """The deepest fall, which heads a report that has no incident and no idle GPU."""
    is_outdone = report.incidents or _idle_gpus(report.findings)
    falls = (each for each in report.shifts if each.change < 0 and not is_outdone)
    return min(falls, key=lambda each: each.change, default=None)


def verdict(result: Report | Comparison) -> str:
    """The answer in one sentence. It heads every format, so it has no date, which would need a zone."""
    if isinstance(result, Comparison):
        return gap_headline(result)
    ending = death_of(result)
    return f"{death(ending)}." if ending else _speed(result)


def _speed(report: Report) -> str:
    """The verdict, unless a death has taken its place."""
    if report.incidents and not idles_most(report):
        return worst_incident(report)
    if leading := leading_shift(report):
        return _with_a_gain(shift(leading, report.unit, dated=False), report.findings)
    if report.findings:
        return held_back(report.progress, report.findings)
    return _no_slowdown(report)


def death_of(report: Report) -> Ending | None:
    """The one that heads the report. Whoever pressed Ctrl-C knows of that, but not of an idle GPU."""
    ending = report.ending
    if ending is None or (ending.signal == "SIGINT" and idles_most(report)):
        return None
    return ending if ending.is_death else None


def has_died(report: Report) -> bool:
    """Of something other than Ctrl-C."""
    return (ending := death_of(report)) is not None and ending.id is not EndingId.INTERRUPTED


def idles_most(report: Report) -> bool:
    """Whether idle GPUs head the report: they cost far more than all its incidents, and those are over."""
    idle = _idle_gpus(report.findings)
    if idle is None or any(each.ongoing for each in report.incidents):
        return False
    return (idle.saved_seconds or 0.0) >= FAR_MORE * sum(each.lost_seconds for each in report.incidents)


def _idle_gpus(findings: Sequence[Cause]) -> Cause | None:
    return next((each for each in findings if each.gpu_idle or each.id is CauseId.GPU_UNUSED), None)


def until_its_death(report: Report) -> str | None:
    has_news = report.incidents or report.findings or (report.progress and report.progress.median_rate)
    if not (has_news and death_of(report)):
        return None
    told = _speed(report)
    return f"Until then, {told[0].lower()}{told[1:]}"


def death(ending: Ending) -> str:
    what = ending.headline + ("" if ending.step is None else f" at step {ending.step:,}")
    # Where a Ctrl-C happened to land is of no interest.
    if ending.where is None or ending.id is EndingId.INTERRUPTED:
        return what
    placed = f"{what}{',' * (ending.step is not None)} in {short_place(ending.where)}"
    return placed if len(placed) < VERDICT_WIDTH else what


def worst_incident(report: Report) -> str:
    worst = report.worst_first[0]
    what, lost = what_happened(worst, report.unit, dated=False), ""
    if worst.kind is Kind.STALL:
        lost = "" if worst.lost_cost is None else f" ({dollars(worst.lost_cost)})"
    elif worst.kind is not Kind.SLOW_START:
        lost = f", {loss(worst)} lost{' so far' * worst.ongoing}"
    cause = worst.causes[0]
    if cause.id is CauseId.UNKNOWN:
        why = cause_name(cause)
    elif cause.id is CauseId.GPU_UNUSED and cause.confidence is not Confidence.HIGH:
        why = "with its GPU idle"
    else:
        named = culprit(cause)
        why = f"{'in' if named.startswith('`') else 'from'} {named}"
        why = why if cause.confidence is Confidence.HIGH else f"probably {why}"
    if len(f"{what}{lost}, {why}.") > VERDICT_WIDTH:
        what = what_happened(worst, report.unit, dated=False, briefly=True)
    return _with_a_gain(f"{what}{lost}, {why}", () if idles_most(report) else report.findings)


def _with_a_gain(told: str, findings: Sequence[Cause]) -> str:
    best = promising(findings)
    both = f"{told}; it could {'' if best.at_start else 'also '}be {gain(best)}." if best else ""
    return both if 0 < len(both) <= VERDICT_WIDTH else f"{told}."


def promising(findings: Sequence[Cause]) -> Cause | None:
    return next((finding for finding in findings if gain(finding)), None)


def held_back(progress: ProgressSummary | None, findings: Sequence[Cause]) -> str:
    if hang := next((each for each in findings if each.subject == A_HANG), None):
        return f"The job seems hung{'' if hang.rank is None else f': look at rank {hang.rank}'}."
    seen = rate(progress.rate, progress.unit) if progress and progress.rate else None
    best, idle = promising(findings), _idle_gpus(findings)
    if idle and idle.gpu_idle:
        seen = f"The GPU is {idle.gpu_idle:.0%} idle{f' at {seen}' if seen else ''}"
    if best:
        is_said = best.gpu_idle and best.id is CauseId.GPU_UNUSED
        why = "" if is_said else f": {culprit(best)} holds it back"
        return f"{f'{seen}, and it' if seen else 'It'} could be {gain(best)}{why}."
    listed = f"{count(len(findings), 'finding')}: {', '.join(map(culprit, findings[:2]))}"
    return f"{seen or 'No rate'}, with {listed}."


def _no_slowdown(report: Report) -> str:
    progress = report.progress
    if progress is None:
        return f"No rate: there are no steps to judge, only {count(len(report.signals), 'host signal')}."
    if not progress.median_rate:
        return f"No rate yet: {count(progress.readings, 'reading')} of the steps cannot give one."
    seen = f"No slowdown: {rate(progress.median_rate, progress.unit)} over {duration(progress.seconds)}"
    if has_two_rates(progress):
        seen += f" ({rate(progress.overall_rate or 0, progress.unit)} overall)"
    if progress.readings < FEW_READINGS:
        return f"{seen}, but from only {count(progress.readings, 'reading')}."
    if progress.silent_seconds:
        return f"{seen}, but then no step for {duration(progress.silent_seconds)}."
    return f"{seen}, and the job is healthy." if is_healthy(report) else f"{seen}."


def is_healthy(report: Report) -> bool:
    """A steady rate does not show it: most slow jobs are slow from their first step."""
    progress = report.progress
    is_steady = progress is not None and progress.readings >= FEW_READINGS and not progress.silent_seconds
    is_troubled = report.incidents or report.findings or leading_shift(report) or has_died(report)
    return is_steady and not is_troubled and rests_on_stacks(report.budget)


def rests_on_stacks(budget: Budget | None) -> bool:
    return budget is not None and budget.samples >= FEW_STACKS


def has_two_rates(progress: ProgressSummary) -> bool:
    overall = progress.overall_rate
    return overall is not None and 0 < overall < (1 - SAME_RATE) * progress.median_rate


def title(result: Report | Comparison) -> str:
    return verdict(result).removesuffix(".")


def gap_headline(comparison: Comparison) -> str:
    a, b, ratio = comparison.a.rate, comparison.b.rate, comparison.rate_ratio
    apart = max(ratio, 1 / ratio)
    rates = from_to(a, b, comparison.unit)
    if not comparison.exceeds_noise:
        return f"B and A differ by no more than their noise: {rates}."
    times = factor(apart, decimals=1 if apart >= 1.5 else 2)
    if any(cause.subject == LARGER_STEPS for cause in comparison.causes):
        return f"{comparison.causes[0].summary}: {rates}."
    return f"B is {times} {'slower' if ratio < 1 else 'faster'} than A: {rates}."


def deaths(comparison: Comparison) -> list[str]:
    endings = (("A", comparison.a.report.ending), ("B", comparison.b.report.ending))
    return [f"{label}: {death(ending)}." for label, ending in endings if ending and ending.is_death]
