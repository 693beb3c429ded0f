"""tqdm's bars, which Lightning, Hugging Face and many others draw too.

    Epoch 1:  26%|██▌       | 129/500 [00:07<00:18, 19.71it/s, loss=1.16]
    129it [00:07, 19.71it/s]

The printed rate is smoothed and lags a drop by many seconds, so it is used only where a whole pass
is too short for the clock.
"""

from __future__ import annotations

import re
from functools import lru_cache

from cloudpulse.steps.mark import Mark, Measure, Purpose, Timed, Timing, role_of
from cloudpulse.steps.numbers import MULTIPLES, read_number

_AMOUNT = r"\d{1,15}(?:\.\d{1,15})?[kMGT]?"
_CLOCK = r"\d{1,6}(?::\d\d){1,2}"
# A narrow terminal cuts the line anywhere, so all that follows the count is optional.
_WITH_TOTAL = re.compile(
    rf"%(?:\|[^|]*\|)? +(?P<count>{_AMOUNT})/"
    rf"(?:(?P<total>{_AMOUNT}) (?:\[(?P<clock>{_CLOCK})<)?|[\d.kMGT]*$)"
)
_WITHOUT_TOTAL = re.compile(rf"(?<![^\s|])(?P<count>{_AMOUNT})(?:/\?| ?[A-Za-z]+) \[(?P<clock>{_CLOCK})[,<]")
_UNIT = re.compile(r"[\d?](?:s/ ?(?P<slow>[A-Za-z]+)[,\]]|(?P<fast> ?[A-Za-z]+)/s)")
_RATE = re.compile(r", +(\d+\.\d+)(?:(s/)|([kM]?) ?[A-Za-z]+/s)")
_EPOCH = re.compile(r"(?i)\bepoch\W{0,3}(\d{1,9})(?:/(\d{1,9}))?|^ *(\d{1,9})/(\d{1,9}) ")
_ELAPSED = Timing(Measure.ELAPSED, "elapsed")
_SPEED = Timing(Measure.RATE, "it/s")
_BYTES = {"B", "iB", "b", "bytes"}


def read_bar(line: str, ended: bool) -> Mark | None:
    found = _WITH_TOTAL.search(line) if "%" in line else None
    if found:
        if found["total"] is None and not (ended and "|" in found[0]):
            return None
        if found["clock"] is None and "|" not in found[0]:
            return None
        total = found["total"] and read_number(found["total"])[0]
    else:
        found = _WITHOUT_TOTAL.search(line) if " [" in line else None
        if not found:
            return None
        total = None
    unit = _unit(line, found.end())
    label = line[: found.start()]
    role = Purpose.ASIDE if unit in _BYTES or "mAP" in label else role_of(label)
    rate = _RATE.search(line, found.end() - 1)
    speed = read_number(rate[1] + (rate[3] or ""))[0] if rate else 0.0
    elapsed, timings = bar_timings(found["clock"], 1 / speed if speed and rate and rate[2] else speed)
    count, grain = read_number(found["count"])
    epoch, epochs = epochs_in(label)
    return Mark(
        "tqdm",
        count,
        total or None,
        role,
        elapsed,
        unit,
        is_bar=True,
        epoch=epoch,
        epochs=epochs,
        timings=timings,
        grain=max(grain, 1.0),
    )


def bar_timings(clock: str | None, rate: float) -> tuple[int | None, tuple[Timed, ...]]:
    elapsed = int(read_number(clock)[0]) if clock else None
    timings: tuple[Timed, ...] = () if elapsed is None else ((_ELAPSED, elapsed, 1.0),)
    return elapsed, (*timings, (_SPEED, rate, 0.0)) if rate else timings


@lru_cache(maxsize=64)
def epochs_in(label: str) -> tuple[float | None, float | None]:
    """Which epoch a bar's label names, and of how many."""
    named = _EPOCH.search(label)
    epoch, epochs = (named[1] or named[3], named[2] or named[4]) if named else (None, None)
    return float(epoch) if epoch else None, float(epochs) if epochs else None


def _unit(line: str, start: int) -> str | None:
    found = _UNIT.search(line, start)
    if not found:
        return None
    unit: str = found["slow"] or found["fast"]
    # With unit_scale, a rate of a thousand or more runs its prefix into the unit: 1.2kit/s.
    if found["fast"] and len(unit) > 1 and unit[0] in MULTIPLES:
        unit = unit[1:]
    return unit.strip()
