"""What every way of reaching a job's output provides."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from cloudpulse.endings.live_loss import LiveLoss
from cloudpulse.model.run import Reading
from cloudpulse.steps.reader import StepReader

FileId = tuple[int, int]

# Room for a few lines, and for a bar that is drawn again below them.
LAST_BYTES = 2048
# Room for the tracebacks of several ranks, and their launcher's.
LAST_WORDS_BYTES = 1 << 16


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


class Output(ABC):
    """One stream of a job's output."""

    # For the user, to follow "steps come from".
    description: str
    # The processes known to write to it. Empty where any of the job's may.
    writers: Sequence[int] = ()
    # The files, pipes and terminals that it passes through, by name, where another job might write too.
    channels: Mapping[str, FileId] = {}
    # Nothing from its beginning on was missed.
    from_start = True
    # It has shown text, which --pattern could describe.
    has_text = False
    # The bytes of text that have been read.
    length = 0
    # What a step is: "it", "batch", "epoch".
    unit = "it"
    # False where the steps are made up from printed rates.
    has_counter = True
    # Other work than training was the last to advance, and how often such work has been seen to.
    evaluating = False
    aside_marks = 0
    # The stack has shown that its steps are an evaluation's, for want of others.
    counts_evaluation = False
    # How often the readings so far turned out to be of other work, such as preparing the data.
    corrections = 0
    # When it was last seen whether it is still there, and whether it had then ended like a loop of the start-up.
    looked = 0.0
    was_start_up = False
    # The last poll had more text than it could search, so its silence is no stall.
    may_have_missed_steps = False
    # A job that still steps may add nothing to it for this long.
    quiet_seconds = 0.0
    # A step that is this much older than a poll which missed it was in a buffer. A pane is only 2 s behind.
    late_seconds = 4.0
    # It shows only every so many steps, where that is known.
    stride = 1.0
    # To the end of the run, where it shows that.
    steps_left: float | None = None
    # Its last text is a bar within a container's runtime, which passes on only lines and pieces of 16 KiB.
    is_cut_bar = False

    @property
    def has_lead(self) -> bool:
        """It has given no step yet, and is about to."""
        return False

    @abstractmethod
    def poll(self, now: float) -> list[Reading]:
        """The readings since the last call. It never blocks."""

    def position(self) -> int:
        """How far its text has got, for `last_words`."""
        return self.length

    def last_words(self, since: int, now: float) -> bytes:
        """The end of the text from that position on, once the job has ended. It may wait for a moment."""
        return b""

    @abstractmethod
    def close(self) -> None: ...


class TextOutput(Output):
    """One whose text goes through a StepReader."""

    def __init__(self, description: str, pattern: str | None) -> None:
        self.description = description
        self.reader = StepReader(pattern)
        self.last_text = b""
        self._latest = bytearray()
        self.loss = LiveLoss(pattern)
        self._step: float | None = None

    def last_words(self, since: int, now: float) -> bytes:
        return bytes(self._latest[max(len(self._latest) - (self.length - since), 0) :])

    def absorb(self, data: bytes, is_recent: bool = False) -> None:
        self.has_text = True
        self.last_text = (self.last_text + data[-LAST_BYTES:])[-LAST_BYTES:]
        self.length += len(data)
        self._keep(data)
        self.loss.absorb(data, self._step)
        self.reader.absorb(data, is_recent)

    def _keep(self, data: bytes) -> None:
        self._latest += data
        del self._latest[:-LAST_WORDS_BYTES]

    def readings(self, arrived: float) -> list[Reading]:
        """Those in all that was absorbed since the last call."""
        reader = self.reader
        readings = reader.readings(arrived)
        self.unit, self.has_counter, self.corrections = reader.unit, reader.has_counter, reader.corrections
        self.evaluating, self.aside_marks = reader.evaluating, reader.aside_marks
        self.steps_left = reader.steps_left
        self.counts_evaluation = bool(reader.training and reader.training.is_evaluation)
        self._step = readings[-1].step if readings and reader.has_counter else self._step
        return readings

    def forget(self) -> None:
        """What is printed from here on is another loop's."""
        self.reader, self.last_text = StepReader(self.reader.pattern), b""
        self.evaluating, self.aside_marks, self.corrections = False, 0, 0


class Finder(ABC):
    """One way of reaching output."""

    @abstractmethod
    def find(self) -> list[Output]:
        """The outputs that no earlier call returned, the likeliest first."""

    def obstacle(self) -> str | None:
        """What kept the last search from some of the job's output, and what the user can do."""
        return None
