"""What a job's stack says that it is doing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cloudpulse.host import pyspy
from cloudpulse.host.job import Job
from cloudpulse.host.poller import Poller
from cloudpulse.host.source import Sources
from cloudpulse.model.budget import Phase
from cloudpulse.model.frames import ENCLOSING, phase_of_frame
from cloudpulse.model.records import Call, Frame

# A dump costs 20 to 50 ms of CPU, so while a wait lasts they come ever further apart, within these.
FIRST_REST_SECONDS = 1.5
LONGEST_REST_SECONDS = 15.0


def phase_in(frame: pyspy.DumpedFrame) -> str | None:
    return frame.block or phase_of_frame(Frame(frame.function.rpartition(".")[2], frame.file))


def other_work_depth(frames: Sequence[pyspy.DumpedFrame]) -> int:
    """How many of the frames, from the innermost, are within an evaluation or a checkpoint."""
    depth = 0
    for place, frame in enumerate(frames, start=1):
        if phase_in(frame) in ENCLOSING:
            depth = place
        elif not {"train", "training", "fit"}.isdisjoint(frame.function.rpartition(".")[2].split("_")):
            break  # A search for hyperparameters may do its training within `evaluate`.
    return depth


def is_evaluation(frames: Sequence[pyspy.DumpedFrame]) -> bool:
    return Phase.EVALUATION in map(phase_in, frames[: other_work_depth(frames)])


class MainStack:
    """Of the process that takes the steps. It is read on a thread, and only while someone asks."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._dumping: Poller[None] | None = None
        self._sources = Sources(job.started)
        self._asked = -math.inf
        self._latest: tuple[float, tuple[pyspy.DumpedFrame, ...]] = (-math.inf, ())

    def frames(self, since: float) -> tuple[pyspy.DumpedFrame, ...]:
        """The innermost first, and none unless they were asked for after that time."""
        asked, frames = self._latest
        return frames if asked >= since else ()

    def ask(self, now: float, waited: float = 0.0) -> None:
        rest = min(max(waited / 4, FIRST_REST_SECONDS), LONGEST_REST_SECONDS)
        if not 0 <= now - self._asked < rest and (self._dumping is None or self._dumping.has_ended):
            self._asked, self._dumping = now, Poller("stack", lambda _: self._dump(now))

    def _dump(self, asked: float) -> None:
        """Without the rights, or a Python, this fails, and the stack says nothing."""
        for stack in pyspy.dump(self._job.stepper, self._job.root, with_locals=True):
            if stack.frames and stack.frames[-1].function != "_bootstrap":
                self._latest = asked, tuple(map(self._with_block, stack.frames))

    def _with_block(self, frame: pyspy.DumpedFrame) -> pyspy.DumpedFrame:
        """A script may evaluate or save in its loop, with no function for it."""
        if "-packages/" in frame.file or frame.line <= 0:
            return frame
        tags = self._sources.tags(self._job.root.path(f"proc/{self._job.stepper}"), frame.file, {frame.line})
        saves = tags[frame.line].call == Call.SAVE
        return frame._replace(block=Phase.CHECKPOINT if saves else tags[frame.line].block)
