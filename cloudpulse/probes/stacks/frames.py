"""From py-spy's stacks to a small `Profile`, with each function's package."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from cloudpulse.host.source import Tags
from cloudpulse.model.budget import Phase
from cloudpulse.model.frames import FRAMEWORKS, WORKHORSES, phase_of_frame
from cloudpulse.model.records import STANDARD_LIBRARY, Frame, Profile, Stack
from cloudpulse.probes.job.packages import importable_from
from cloudpulse.probes.stacks.burst import Calls

# These keep a profile to a few kB. The functions that go are the rarest, which no verdict rests on.
MAX_FRAMES = 128
MAX_DEPTH = 64
OUTERMOST_KEPT = 16
# A larger number was read from a stack in motion.
MOST_LINES = 1_000_000

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(?:[^/]+\.egg/)?(.+)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.?\d+t?(?:\.zip)?/(.+)")
# The job changes its stack while it is read, so a "name" can be any string in its memory.
_FUNCTION = re.compile(r"\w{1,100}|<[\w ]{1,100}>")
_FILE = re.compile(r"/.{1,400}|.{1,400}\.(?:py|pyx|ipynb)|<.{1,200}")

# What `pip install --target` has put in a folder.
_installed_in = lru_cache(maxsize=256)(importable_from)

Role = Literal["main", "threads", "workers"]
TagsOf = Callable[[str, set[int]], dict[int, Tags]]
# Frames of one function are equal, whatever their lines.
_AtLine = tuple[Frame, int | None]


def profile_of(
    time: float,
    seconds: float,
    role: Role,
    seen: Counter[Calls],
    job_root: str,
    tags_of: TagsOf | None = None,
) -> Profile | None:
    """None if no sample is whole. `job_root` is where the job's own / is found."""
    known = _frames({call for calls in seen for call in calls}, job_root, tags_of)
    stacks: Counter[tuple[_AtLine, ...]] = Counter()
    for calls, count in seen.items():
        if calls and all(call in known for call in calls):
            stacks[_shortened([known[call] for call in calls])] += count
    if not stacks:
        return None
    samples: Counter[_AtLine] = Counter()
    for stack, count in stacks.items():
        samples.update(dict.fromkeys(stack, count))
    kept = sorted(samples, key=lambda each: (not _is_telling(each[0]), -samples[each]))[:MAX_FRAMES]
    places = {each: place for place, each in enumerate(kept)}
    placed: Counter[tuple[int, ...]] = Counter()
    for stack, count in stacks.items():
        placed[tuple([places[each] for each in stack if each in places])] += count
    found = {role: tuple(Stack(*entry) for entry in placed.most_common())}
    return Profile(
        time,
        seconds,
        tuple(frame for frame, _ in kept),
        found.get("main", ()),
        found.get("threads", ()),
        found.get("workers", ()),
    )


def _is_telling(frame: Frame) -> bool:
    return frame.package is None or phase_of_frame(frame) not in (None, Phase.MODEL)


def _frames(
    calls: set[tuple[str, str, int]], job_root: str, tags_of: TagsOf | None
) -> dict[tuple[str, str, int], _AtLine]:
    """Less the torn ones. Nobody edits a framework, so its lines would only take space."""
    frames = {call: frame for call in calls if (frame := _frame(call[0], call[1], job_root))}
    lines: dict[str, set[int]] = {}
    for (_, file, line), frame in frames.items():
        if 0 < line < MOST_LINES and frame.package not in WORKHORSES and frame.package not in FRAMEWORKS:
            lines.setdefault(file, set()).add(line)
    tags = {
        file: tags_of(file, wanted) if tags_of else dict.fromkeys(wanted, Tags())
        for file, wanted in lines.items()
    }
    for (function, file, line), frame in frames.items():
        if found := tags.get(file, {}).get(line):
            frames[function, file, line] = replace(frame, line=line, **found._asdict())
    return {call: (frame, frame.line) for call, frame in frames.items()}


def _shortened(frames: list[_AtLine]) -> tuple[_AtLine, ...]:
    """Each line once, at its innermost call: nested modules and imports repeat the same few."""
    once = tuple(dict.fromkeys(reversed(frames)))[::-1]
    return once if len(once) <= MAX_DEPTH else once[:OUTERMOST_KEPT] + once[OUTERMOST_KEPT - MAX_DEPTH :]


@lru_cache(maxsize=512)  # The profiles that are kept then share their frames.
def _frame(function: str, file: str, job_root: str) -> Frame | None:
    # Only some versions of Python and py-spy put the class in front.
    name = function.rpartition(".")[2]
    if not (_FUNCTION.fullmatch(name) and _FILE.fullmatch(file) and file.isprintable()):
        return None
    return Frame(name, *locate(file, job_root))


def locate(file: str, job_root: str) -> tuple[str, str | None]:
    """A file's path, from where it was installed if it was, and its package."""
    if installed := _INSTALLED.match(file):
        return installed[1], _top_level(installed[1])
    if file.startswith("<frozen "):
        return file, STANDARD_LIBRARY
    if standard := _STANDARD.match(file):
        return standard[1], STANDARD_LIBRARY
    folder = file
    while folder.startswith("/") and (folder := folder.rpartition("/")[0]):
        inside = file[len(folder) + 1 :]
        if _top_level(inside) in _installed_in(job_root + folder):
            return inside, _top_level(inside)
    return file, None


def _top_level(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")
