"""Where the time went and what a fix would gain, in words and as a bar of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from cloudpulse.model.budget import Budget, FunctionShare, Phase
from cloudpulse.model.cause import RUN_UNDER_CLOUDPULSE, Cause
from cloudpulse.model.episode import Kind
from cloudpulse.model.frames import FRAMEWORKS
from cloudpulse.model.report import Incident, ProgressSummary
from cloudpulse.model.text import duration, number, percents
from cloudpulse.model.units import HOUR
from cloudpulse.report import wording

# From an eighth of a cell to a whole one.
EIGHTHS = "▏▎▍▌▋▊▉█"
BAR_CELLS = 20
# Below these shares a phase rounds to nothing, and a function is within the error of a few hundred stacks.
MINOR_PHASE, MINOR_FUNCTION = 0.005, 0.03

# Not "left": until a bar starts again, nothing shows whether its total is the run's or one epoch's.
TO_THE_TOTAL = "to its printed total"


def unmeasured(has_ended: bool) -> str:
    how = (
        f"start its next run as:\n{RUN_UNDER_CLOUDPULSE}"
        if has_ended
        else "while it runs:\ncloudpulse check --pid PID"
    )
    return f"Not measured, so it may have been slow from its first step. To see, {how}"


def phases(budget: Budget) -> list[Phase]:
    """Those worth showing, always in the same order."""
    return [phase for phase in Phase if budget.share(phase) >= MINOR_PHASE]


def percent(budget: Budget, phase: Phase) -> str:
    return f"{percents({each: budget.share(each) for each in phases(budget)}).get(phase, 0)}%"


def bar(budget: Budget, is_unicode: bool = True) -> list[str]:
    """A piece for each phase, with its name beside it, so that it needs neither colour nor a legend."""
    step = [f"{duration(budget.step_seconds)} a step:"] if budget.step_seconds else []
    pieces = [
        f"{phase} {_cells(budget.share(phase), is_unicode)} {percent(budget, phase)}"
        for phase in phases(budget)
    ]
    # A log or the kernel shows only the wait for data.
    return [*step, *pieces, *["(with the model)"] * (not budget.samples and Phase.OTHER in phases(budget))]


def part(budget: Budget, phase: Phase) -> str:
    """For a table's cell. Shares alone mislead where the steps differ in length."""
    if not budget.phases:
        return "not measured"
    share = percent(budget, phase)
    return f"{share}, {duration(budget.share(phase) * budget.step_seconds)}" if budget.step_seconds else share


def _cells(share: float, is_unicode: bool) -> str:
    if not is_unicode:
        return "#" * round(share * BAR_CELLS) or "."
    whole, rest = divmod(max(round(share * BAR_CELLS * 8), 1), 8)
    return EIGHTHS[-1] * whole + (EIGHTHS[rest - 1] if rest else "")


def worth_naming(functions: Sequence[FunctionShare]) -> list[FunctionShare]:
    """A framework's part of the model says no more than the phase does, and nobody can change it."""
    return [
        each
        for each in functions
        if each.share >= MINOR_FUNCTION and not (each.phase is Phase.MODEL and each.package in FRAMEWORKS)
    ]


def costliest(functions: Sequence[FunctionShare], most: int) -> list[str]:
    """A script's one loop does everything, so each of its lines is told with its phase."""
    shown = worth_naming(functions)[:most]
    seen = Counter((each.name, each.file) for each in shown)
    return [
        f"{each.share:.0%} {f'{each.phase} in ' * (seen[each.name, each.file] > 1)}{wording.short_place(each)}"
        for each in shown
    ]


def pace(progress: ProgressSummary | None) -> str:
    """What the verdict's one rate leaves out."""
    if progress is None or not progress.median_rate:
        return ""
    parts = []
    if progress.overall_rate:
        # Both in the unit of the verdict's.
        is_slow = progress.median_rate < wording.SLOW_RATE
        overall, stepping = (
            f"{number(1 / each)} s/{progress.unit}" if is_slow else f"{number(each)} {progress.unit}/s"
            for each in (progress.overall_rate, progress.median_rate)
        )
        if overall == stepping or 1 < progress.overall_rate / progress.median_rate < 1 + wording.SAME_RATE:
            stepping = "and no faster"
        parts.append(f"{overall} by the wall clock, {stepping} while stepping")
    for amount, noun in ((progress.tokens_per_second, "tokens"), (progress.samples_per_second, "samples")):
        parts += [f"{number(amount)} {noun}/s"] if amount else []
    left = [f"{duration(progress.seconds_left)} {TO_THE_TOTAL}"] if progress.seconds_left else []
    return "; ".join([*parts, *left])


def start_up(budget: Budget) -> str:
    if not budget.startup_seconds:
        return ""
    within = ", ".join(costliest(budget.startup_functions, 2))
    return f"{duration(budget.startup_seconds)} to the first step{f': {within}' if within else ''}"


def worth(cause: Cause, progress: ProgressSummary | None = None) -> str:
    """What the fix would gain. With no `progress`, a saving is of the time left."""
    gain, saved = wording.gain(cause), cause.saved_seconds
    if not saved:
        return f"{gain.capitalize()}." if gain else ""
    if not gain:
        return f"Saves up to {_saving(cause)}."
    if cause.at_start:
        return f"{gain.capitalize()} from start to end; saves {_saving(cause)} at each start."
    if progress is None or progress.seconds_left:
        left = f"next {duration(progress.seconds_left or 0)}" if progress else f"time {TO_THE_TOTAL}"
        return f"{gain.capitalize()}; saves {_saving(cause)} of the {left}."
    if progress.seconds >= HOUR:
        return f"{gain.capitalize()}; would have saved {_saving(cause)} of {duration(progress.seconds)}."
    # The seconds and cents of a short look would make any fix seem a trifle.
    return f"{gain.capitalize()}; saves {_saving(cause, HOUR / progress.seconds)} of each hour."


def regained(incident: Incident) -> str:
    """What the fix for its first cause would gain."""
    if not (gain := wording.gain(incident.causes[0])):
        return ""
    return f"{gain.capitalize()} {'from start to end' if incident.kind is Kind.SLOW_START else 'than its slow rate'}."


def _saving(cause: Cause, times: float = 1.0) -> str:
    cost = "" if cause.saved_cost is None else f" ({wording.dollars(times * cause.saved_cost)})"
    return duration(times * (cause.saved_seconds or 0.0)) + cost
