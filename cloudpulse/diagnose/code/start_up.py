"""The part of a long start-up that one change would take away."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.chores import chore_of
from cloudpulse.diagnose.samples import StackCounts, import_or_function
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model import frames
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import Cause, CauseId, Confidence, Fix
from cloudpulse.model.frames import FRAMEWORKS, Calls
from cloudpulse.model.records import Call, Frame
from cloudpulse.model.text import duration

# Nobody changes their code for less. The frameworks take tens of seconds to import on a cold disk.
LONG_SECONDS = 10
LONG_IMPORT_SECONDS = 60
# Of the whole run.
WORTH_A_GAIN = 1.15
# With fewer stacks, the end of a phase is too roughly known to be sure of.
SURE_SAMPLES = 100
SLOW_IMPORTS = (
    "Keep the Python environment on a local disk where it can write its .pyc files, and import less. "
    "Run the job with PYTHONPROFILEIMPORTTIME=1 to time each import."
)


def start_up_findings(start_up: Stretch, training_seconds: float) -> list[Cause]:
    """`training_seconds` are those of the whole run, as far as they are known."""
    seconds, samples = start_up.spans[-1][1] - start_up.spans[0][0], StackCounts.of_start_up(start_up)
    found = []
    for frame, count in samples.tally(_part, _could_go) if samples else ():
        spent, whole = seconds * count / samples.total, seconds + training_seconds
        gain = whole / max(whole - spent, 1.0)
        if spent < (LONG_SECONDS if frame else LONG_IMPORT_SECONDS) or gain < WORTH_A_GAIN:
            continue
        what = f"in {stacks.name_of(frame)}" if frame else "importing"
        among = _of(frame)
        found.append(
            Cause(
                CauseId.JOB_CODE,
                Confidence.HIGH if count >= SURE_SAMPLES else Confidence.MEDIUM,
                f"Of the {duration(seconds)} before its first step, the job spends {duration(spent)} {what}",
                Fix(start_up_advice(frame, samples.only(among)) if frame else SLOW_IMPORTS),
                where=stacks.where(start_up, among),
                subject=f"`{frame.name}` at start-up" if frame else "importing",
                gain=gain,
                saved_seconds=spent,
                share=spent / whole,
                at_start=True,
            )
        )
    return found


def start_up_advice(frame: Frame, samples: StackCounts) -> str:
    """For a function, given its stacks."""
    it, half = f"`{frame.name}` ({PurePath(frame.file).name})", samples.share(bool) / 2
    if samples.share(frames.on_a_socket) > half:
        return f"Keep a local copy of what {it} fetches, or fetch it in the loader as it is needed."
    if samples.share(lambda calls: calls[-1].call == Call.SLEEP) > half:
        return f"See what {it} waits for, and have that ready before the job starts."
    return f"Do the work of {it} once and cache it, or do it lazily in the loader."


def _part(calls: Calls) -> Frame | None:
    """Its function. All imports are one part, which has none."""
    frame = import_or_function(calls)
    return None if stacks.is_import(frame) else frame


def _of(frame: Frame | None) -> Callable[[Calls], bool]:
    return lambda calls: bool(calls) and _could_go(calls) and _part(calls) == frame


def _could_go(calls: Calls) -> bool:
    """Not a framework's own setting up, the first step with its compiling, or a resume."""
    if (frame := _part(calls)) is None:
        return True
    is_needed = frames.phase_of(calls) is Phase.MODEL or ((chore := chore_of(calls)) and chore.must_recur)
    return not is_needed and frame.package not in FRAMEWORKS
