"""Keras's bars. The first time on a line is what remains, but on the last line what the epoch took.

 7/10 [=====>....] - ETA: 2s - loss: 0.16          7/10 ━━━━━━━━━━ 2s 912ms/step - loss: 0.16
10/10 [==========] - 11s 1s/step - loss: 0.18     10/10 - 11s - loss: 0.18 - 11s/epoch - 1s/step
"""

from __future__ import annotations

import re

from cloudpulse.steps.mark import VALIDATED, WHOLE_PASS, Mark, Measure, Purpose, Timed, Timing
from cloudpulse.steps.numbers import read_number
from cloudpulse.steps.units import SECONDS

_BAR = re.compile(
    r"(?<![\d/])(?P<count>\d{1,12})/(?P<total>\d{1,12}|Unknown)(?: \[[=>.]+\] -| ━+| -) "
    r"(?P<eta>ETA: )?(?P<time>\d{1,9}s|\d{1,6}(?::\d\d){1,2})(?= -| \d+[mu]?s/|\s*$)"
)
_PER_STEP = re.compile(r" (\d{1,9})([mu]?s)/(?:step|sample)")
_PER_EPOCH = re.compile(r" (\d{1,9})([mu]s)/epoch")
# From this many of its last digit, the rounding of a time a step does not show in the rate.
ENOUGH_DIGITS = 10
_TOOK = Timing(Measure.ELAPSED, "epoch")
_AVERAGE = Timing(Measure.AVERAGE, "s/step")
_REMAINING = Timing(Measure.REMAINING, "eta")


def read_keras_bar(line: str, ended: bool) -> Mark | None:
    found = _BAR.search(line) if "/" in line else None
    if not found or not (ended or ": " in line[found.end() :]):
        return None
    count = float(found["count"])
    total = None if found["total"] == "Unknown" else float(found["total"]) or None
    seconds = read_number(found["time"].rstrip("s"))[0]
    # Keras 1 counts the last batch in full, and so may pass its total.
    count = min(count, total or count)
    # predict() shows no metrics.
    role = Purpose.TRAINING if ": " in line[found.end() :] else Purpose.ASIDE
    per_step = _PER_STEP.search(line, found.end())
    digit = SECONDS[per_step[2]] if per_step else 1.0
    timings: tuple[Timed, ...]
    if count == total and not found["eta"]:
        tick = min(digit * count, 1.0)
        if per_step and tick < 1:
            seconds = int(per_step[1]) * digit * count
        if (per_epoch := _PER_EPOCH.search(line, found.end())) and SECONDS[per_epoch[2]] < tick:
            tick = SECONDS[per_epoch[2]]
            seconds = int(per_epoch[1]) * tick
        timings = ((_TOOK, seconds, tick),)
        # Keras 3 draws the full bar once more, with no time left, before it validates.
        if seconds and not (found["time"] == "0s" and seconds > 1):
            label = VALIDATED if " val_" in line else ""
            return Mark(WHOLE_PASS, count, total, role, is_bar=True, timings=timings, label=label)
    if total is None:
        timings = ((_TOOK, seconds, 1.0),)
    elif per_step:
        timings = ((_AVERAGE, *_average(int(per_step[1]) * digit, digit, seconds, total - count)),)
    else:
        timings = ((_REMAINING, seconds, 1.0),)
    return Mark("keras", count, total, role, is_bar=True, timings=timings)


def _average(printed: float, digit: float, remaining: float, steps_left: float) -> tuple[float, float]:
    """The time a step, and its last digit. "2s/step" says little, but the time left is it times the steps left."""
    if printed < ENOUGH_DIGITS * digit and steps_left:
        # One is rounded and the other cut off.
        low = max(printed - digit / 2, remaining / steps_left)
        high = min(printed + digit / 2, (remaining + 1) / steps_left)
        if low < high:
            return (low + high) / 2, min(digit, 1 / steps_left)
    return printed, digit
