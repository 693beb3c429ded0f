"""One run of `py-spy record` on one process.

Starting py-spy costs as much CPU as dozens of samples do, so samples come in bursts. It spaces them at random
(a Poisson process), which keeps them from falling in step with the job.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cloudpulse.host import pyspy
from cloudpulse.host.command import inner_id
from cloudpulse.host.root import HostRoot

# py-spy counts samples, not seconds. A burst that runs this much over is asked for what it has.
OVERRUN_SECONDS = 0.9
_THREAD = re.compile(r'Thread (\w+)(?: "(.*)")?', re.DOTALL)

# Each call's function, file and line, the outermost first.
Calls = tuple[tuple[str, str, int], ...]


class Burst(NamedTuple):
    per_second: int
    seconds: int
    # Whether a thread is sampled while it sleeps too.
    idle: bool = True


class Recorded(NamedTuple):
    main: Counter[Calls]
    # By py-spy's id for each other thread.
    others: dict[int, Counter[Calls]]


def record(
    pid: int,
    root: HostRoot,
    burst: Burst,
    cancelled: Callable[[], bool],
    has_enough: Callable[[], bool] = lambda: False,
) -> Recorded | None:
    """None if it was cancelled. Raises as `pyspy.run` does."""
    arguments = [
        *("record", "--rate", str(burst.per_second), "--duration", str(burst.seconds)),
        *("--format", "speedscope", "--output", "/proc/self/fd/1"),
        *(["--idle"] if burst.idle else []),
    ]
    read = partial(parse, main_id=str(inner_id(root, pid)))
    return pyspy.run(pid, root, arguments, read, burst.seconds + OVERRUN_SECONDS, cancelled, has_enough)


def parse(output: str, main_id: str) -> Recorded:
    """A speedscope document, among py-spy's messages."""
    document, _ = json.JSONDecoder().raw_decode(output, output.index('{"$schema"'))
    frames = [
        (frame["name"], frame["file"] or "", frame.get("line") or 0) for frame in document["shared"]["frames"]
    ]
    recorded = Recorded(Counter(), {})
    for thread in document["profiles"]:
        # From lists: a tuple that is cut to size after a generator stays in Python's free lists, by the thousand.
        stacks = Counter(tuple([frames[index] for index in sample]) for sample in thread["samples"])
        named = _THREAD.match(thread["name"])
        # Without the threading module there are no names, and py-spy may know only a pthread's address.
        is_alone = len(document["profiles"]) == 1 and not (named and named[2])
        if is_alone or (named and (named[1] == main_id or named[2] == "MainThread")):
            recorded.main.update(stacks)
        elif named:
            recorded.others[int(named[1], 0)] = stacks
    return recorded
