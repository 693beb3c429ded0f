"""A pause for a checkpoint or an evaluation that shows no counter: a printed line or the stack tells of it."""

from __future__ import annotations

import math

from cloudpulse.attach.output import TextOutput
from cloudpulse.attach.stack import MainStack, other_work_depth, phase_in
from cloudpulse.host.command import write_calls
from cloudpulse.host.job import Job
from cloudpulse.model.budget import Phase
from cloudpulse.steps.excuses import LONGER, LONGEST_PAUSE_SECONDS
from cloudpulse.steps.words import announces_pause

# A pause is looked into only once a step is overdue, and the stack takes a moment more.
UNSEEN_SECONDS = 4


class AnnouncedPause:
    def __init__(self, job: Job, stack: MainStack) -> None:
        self._job = job
        self._stack = stack
        self._state: int | None = None
        # The longest that each function was seen to save for, before the pause that follows that step.
        self._longest: dict[str, float] = {}
        self._after_step = 0.0
        # In this pause: when each was first and last seen.
        self._saving: dict[str, tuple[float, float]] = {}

    def advances(self, now: float, last_step: float, texts: list[TextOutput]) -> bool:
        """While a step is overdue: whether such work has begun, or has shown life, since the last call.

        `texts` are the outputs that have been printed to since about the last step.
        """
        self._stack.ask(now, waited=now - last_step)
        frames = self._stack.frames(since=last_step)
        if not (other_work_depth(frames) or any(map(_ends_in_announcement, texts))):
            return False
        savers = [frame.function for frame in frames if phase_in(frame) == Phase.CHECKPOINT]
        if savers and self._overruns(savers[-1], now, last_step):
            return False
        # Other locals, such as a deadline, change while a wait hangs.
        counts = [value for frame in frames for value in frame.locals.values() if value.isdigit()]
        writes = write_calls(self._job.root, f"proc/{self._job.stepper}/task/{self._job.stepper}")
        before, self._state = self._state, hash((last_step, writes, *counts, *(f.line for f in frames)))
        return self._state != before and now - last_step < LONGEST_PAUSE_SECONDS

    def _overruns(self, saver: str, now: float, last_step: float) -> bool:
        """A save that takes far longer than any before it excuses nothing more, however alive it is."""
        if last_step != self._after_step:
            for name, (first, last) in self._saving.items():
                self._longest[name] = max(self._longest.get(name, 0.0), last - first + UNSEEN_SECONDS)
            self._after_step, self._saving = last_step, {}
        first, _ = self._saving.get(saver, (now, now))
        self._saving[saver] = first, now
        return now - first > LONGER * self._longest.get(saver, math.inf)


def _ends_in_announcement(output: TextOutput) -> bool:
    """A bar may be drawn again below the announcement, and one printed beside a bar is on its line."""
    *lines, unfinished = output.last_text.replace(b"\r", b"\n").split(b"\n")
    for line in reversed(lines if output.reader.would_count(unfinished) else [*lines, unfinished]):
        counts = output.reader.would_count(line)
        words = (line.rpartition(b"]")[2] if b"%|" in line else b"") if counts else line
        if announces_pause(words.decode(errors="replace")):
            return True
        if counts:
            return False
    return False
