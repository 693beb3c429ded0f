"""Options that differ between two runs: the first thing to know, and often the whole answer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.larger_steps import item_of
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model.cause import LARGER_STEPS, Cause, CauseId, Confidence, Fix
from cloudpulse.model.comparison import Aspect, Difference
from cloudpulse.model.signals import STEP_SIZE
from cloudpulse.model.text import number

# A step's work grows with these, by this power of the value. Evaluation's own are no part of a step.
_SAMPLES = re.compile(r"batch_?size|(^|_)(bs|bsz|b|batch)$|accum")
_SIZES = {
    _SAMPLES: 1,
    re.compile(r"seq(uence)?_?len|block_size|(max|context|cutoff)_len"): 1,
    re.compile(r"(img|image|crop|input)_?(size|sz)|resolution"): 2,
}
_EVALUATION = re.compile(r"(^|_)(eval|val|valid|validation|test)(_|$)")
# Most pairs of runs differ in these, and a step takes no longer for them.
_IDLE = re.compile(
    r"(^|_)(seed|lr|learning_rate|momentum|decay|wd|warmup|beta\d?|eps|epsilon|dropout|port|rank|id|fold|resume"
    r"|name|dir|output|(max|num|total|train)_(steps|iters))(_|$)|epochs$|^(steps|iters|seconds)$"
)
# Attention and caches make a step's time grow a little faster than its size.
IN_PROPORTION = 1.25

# For each option that changes it, the work of B's step over that of A's.
Sizes = Mapping[Difference, float]


def bears_on_speed(difference: Difference) -> bool:
    name = _words(difference)
    # A rank of LoRA is a model's size.
    return difference.kind is Aspect.OPTION and ("lora" in name or not _IDLE.search(name))


def step_sizes(found: Iterable[Difference], a: Stretch, b: Stretch) -> Sizes:
    """Where both runs print their tokens or their samples a step, no option says more of those."""
    printed = {item_of(each) if STEP_SIZE in each.signals else None for each in (a, b)}
    if printed == {"token"}:
        return {}
    options = [each for each in found if bears_on_speed(each)]
    if printed == {"sample"}:
        options = [each for each in options if not _SAMPLES.search(_words(each))]
    return {each: grown for each in options if (grown := _growth(each)) != 1}


def with_options(
    change: Change, first: Cause, changed: Sequence[Difference], sizes: Sizes, fast: str, slow: str
) -> Cause:
    """The cause, in the light of the options that bear on speed. `fast` and `slow` are the runs' letters."""
    grown = math.prod(sizes.values()) ** (1 if slow == "B" else -1)
    slower = (change.rate_before or 0.0) / (change.rate_during or math.inf)
    if grown > 1 and slower <= IN_PROPORTION * grown and not first.id.is_outside:
        return _larger_steps(first, list(sizes), grown, slower, fast, slow)
    if not changed or first.id.is_outside or first.id is CauseId.UNKNOWN:
        return first
    told = f"The options differ ({listed(changed)}), so first run {slow} with {fast}'s. If it stays slow: "
    return replace(first, fix=replace(first.fix, text=told + first.fix.text))


def _larger_steps(
    first: Cause, sizes: Sequence[Difference], grown: float, slower: float, fast: str, slow: str
) -> Cause:
    work = grown / slower - 1
    outcome = "as much" if abs(work) < 0.05 else f"{abs(work):.0%} {'more' if work > 0 else 'less'}"
    return Cause(
        CauseId.JOB_CODE,
        Confidence.HIGH,
        f"{slow}'s steps are {number(round(grown, 1))}x as large ({listed(sizes)}), so it gets {outcome} done a second",
        Fix(
            f"Nothing in the code needs mending. To compare like with like, run {slow} with {fast}'s {sizes[0].name}."
        ),
        host=first.host,
        subject=LARGER_STEPS,
    )


def listed(changed: Sequence[Difference], most: int = 2) -> str:
    told = [f"{each.name} {each.a or 'not set'} -> {each.b or 'not set'}" for each in changed[:most]]
    return ", ".join(told + ["..."] * (len(changed) > most))


def _growth(difference: Difference) -> float:
    name = _words(difference)
    power = next((power for pattern, power in _SIZES.items() if pattern.search(name)), 0)
    a, b = (int(text) if (text := str(value)).isdecimal() else 0 for value in (difference.a, difference.b))
    return (b / a) ** power if a and b and not _EVALUATION.search(name) else 1.0


def _words(difference: Difference) -> str:
    return re.sub(r"[-.+]+", "_", difference.name).strip("_").lower()
