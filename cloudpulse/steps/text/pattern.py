"""The user's own --pattern."""

from __future__ import annotations

import math
import re

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.steps.dates import Stamps
from cloudpulse.steps.mark import Format, Mark, Measure, Purpose, Timed, Timing
from cloudpulse.steps.numbers import read_number
from cloudpulse.steps.text.step_line import read_step_line
from cloudpulse.steps.text.timed_search import TimedSearch

_EXAMPLE = r"For example: --pattern 'step (?P<step>\d+)' or --pattern '(?P<rate>[\d.]+) it/s'"
# Beyond this a float no longer tells one step from the next.
MAX_VALUE = 2.0**53
# The time that W&B or `docker logs -t` puts before a line. The job never printed it, so `^` matches after it.
_RELAYED = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{8,18}Z ")


def pattern_format(pattern: str, stamps: Stamps | None = None) -> Format:
    """A format that reads the named group `step`, or else `rate`, with any `time` and `duration`."""
    clock = stamps or Stamps()
    timed = TimedSearch(pattern, "--pattern", _EXAMPLE)
    group = next((name for name in ("step", "rate") if name in timed.compiled.groupindex), None)
    if group is None:
        raise CloudPulseError(f"--pattern needs a group named step or rate.\n{_EXAMPLE}")

    def read(line: str, ended: bool) -> Mark | None:
        relayed = _RELAYED.match(line)
        found = timed.search(line) or (relayed and timed.search(line[relayed.end() :]))
        if not found or found[group] is None:
            return None
        if not ended and not found.string[found.end(group) :].strip(",.0123456789"):
            return None
        value = _number(found[group].strip())
        if not 0 <= value < MAX_VALUE:
            return None
        groups = found.groupdict()
        stamp, rest = clock.split(groups.get("time") or line)
        timings = _timings(groups, has_stamp=stamp is not None)
        if not timings and (general := read_step_line(rest, ended)):
            timings = general.timings
        is_rate = group == "rate"
        return Mark("pattern", value, role=Purpose.TRAINING, is_rate=is_rate, stamp=stamp, timings=timings)

    return read


def _timings(groups: dict[str, str | None], has_stamp: bool) -> tuple[Timed, ...]:
    found: list[Timed] = []
    if (rate := groups.get("rate")) and 0 < _number(rate) < MAX_VALUE:
        found.append((Timing(Measure.RATE, "rate"), _number(rate), 0.0))
    for name in ("duration",) if has_stamp else ("duration", "time"):
        if (text := groups.get(name)) and (mark := read_step_line(f"time {text}", True)):
            found += [(timing._replace(label=name), value, digit) for timing, value, digit in mark.timings]
    return tuple(found)


def _number(text: str) -> float:
    try:
        return read_number(text)[0]
    except (ValueError, RecursionError):
        return math.nan
