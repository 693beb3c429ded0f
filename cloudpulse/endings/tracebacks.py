"""The errors in a job's output: Python's tracebacks, as the interpreter, rich and IPython print them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from cloudpulse.endings.lines import Line
from cloudpulse.model.budget import Place
from cloudpulse.model.text import printable

LONGEST_NAME = 80
_HEADER = re.compile(r"Traceback \(most recent call last\)(?::|[ ─╮]*)$")
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        r'[ |]*File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?:,? in (?P<name>\S+))?$',
        r"│ (?P<file>\S+):(?P<line>\d{1,9}) in(?: (?P<name>[^\s│]+))?",
        r"File (?P<file>\S+):(?P<line>\d{1,9})(?:, in (?P<name>[^\s(]+)|$)",
        r"(?P<file>Cell In ?\[\d+\]), line (?P<line>\d{1,9})(?:, in (?P<name>[^\s(]+))?",
        r"(?P<file><ipython-input-\S+>|[/~]\S+\.py) in (?P<name><cell line|[^\s(]+)(?P<line>)",
    )
]
_ARROW = re.compile(r"-+> *(\d{1,9}) ")
_RAISED = re.compile(
    r"(?: +\| )?((?:[a-z_][\w<>]*\.)*[A-Z_][\w.]*[a-z]\w*"
    r"|[a-z_][\w.]*\.[a-z]*(?:error|timeout))(?::\s*(.*))?$"
)
_ERROR_TYPE = re.compile(r"(?:\w(?:Error|Exception)|Interrupt)$")
_LIBRARY = re.compile(
    r"(?:site|dist)-packages|[/\\][Ll]ib(?:64)?[/\\](?:python\d|\w+\.py)"
    r"|^<(?!ipython|stdin)|/bin/[\w-]+$|\.pyx$"
)
_LINK = re.compile(r"During handling of the above exception|The above exception was the direct cause")
# What is printed next is the error itself.
_WRAPPER = re.compile(
    r"Caught \w+ in (?:DataLoader worker|replica|pin memory)|ProcessRaisedException|RayTaskError"
)
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated with the following error")
_HARMLESS = re.compile(
    r"Exception ignored|Exception in thread|--- Logging error|Error in atexit|exception was never retrieved"
    r"|future: <|exception calling callback|Traceback of forward call|^wandb: |^Thread \w+:"
)
_IN_THE_BACKGROUND = re.compile(
    r"(?:threading|weakref)\.py|multiprocessing/(?:queues|util|resource_\w+)\.py|/wandb/"
)
_A_CHILD = re.compile(r"multiprocess(?:ing)?[/\\]process\.py$")
_AT_THE_TOP = re.compile(r"<module>|_run_module_as_main|<cell line")
_UNCAUGHT = re.compile(r"Error executing job with overrides|Uncaught exception|Unhandled exception")


@dataclass
class Raised:
    type: str
    message: str
    # The outermost first.
    frames: list[Place]

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}"


@dataclass
class Chain:
    """An error, and those that it led to in its process."""

    # The places of its first and last lines.
    start: int
    end: int
    # What its process printed just before.
    lead_in: str
    rank: int | None
    errors: list[Raised] = field(default_factory=list)
    # IPython prints a traceback only for an error that ended the cell.
    ended_a_cell: bool = False

    @property
    def is_harmless(self) -> bool:
        """It ended no more than a thread, or came while the interpreter was closing."""
        outermost = self.errors[-1].frames[:1]
        return bool(_HARMLESS.search(self.lead_in)) or any(
            _IN_THE_BACKGROUND.search(frame.file) or frame.name == "__del__" for frame in outermost
        )

    @property
    def ended_a_child(self) -> bool:
        """Of multiprocessing, whose parent may go on without it."""
        return any(_A_CHILD.search(frame.file) for frame in self.errors[-1].frames[:1])

    @property
    def ended_a_module(self) -> bool:
        return any(frame.name == "_run_module_as_main" for frame in self.errors[-1].frames[:1])

    @property
    def is_uncaught(self) -> bool:
        """A traceback starts in the function that caught the error."""
        at_the_top = any(_AT_THE_TOP.match(error.frames[0].name) for error in self.errors if error.frames)
        return at_the_top or self.ended_a_cell or bool(_UNCAUGHT.search(self.lead_in))


class _Writer:
    """Follows the lines of one process."""

    def __init__(self) -> None:
        self.chain: Chain | None = None
        self._frames: list[Place] = []
        # Tracebacks that have begun and not ended. Unlabelled ranks may write several at once.
        self._open = 0
        self._before, self._is_linked = "", False
        # Where the text starts, after a label that is not known.
        self._margin = 0

    def see(self, place: int, line: Line) -> bool:
        """Whether it is part of a traceback."""
        text = line.text
        if (header := _HEADER.search(text)) and not text.endswith(r"\nTraceback (most recent call last):"):
            self._begin(place, line, text[: header.start()])
        elif _LINK.search(text):
            self._is_linked = True
        elif self.chain and (spawned := _SPAWNED.match(text)):
            self.chain.rank, self._is_linked = int(spawned[1]), True
        elif not (self._see_frame(place, line) or self._see_error(place, line)):
            self._before = line.whole if text.strip("-^~ ") else self._before
            return bool(self._open) and text[self._margin :].startswith((" ", "│"))
        return True

    def _begin(self, place: int, line: Line, before: str) -> None:
        if not (self.chain and (self._is_linked or before.endswith("Original "))):
            self.chain = Chain(place, place, f"{self._before} {before}".strip(), line.rank)
            self.chain.ended_a_cell = re.fullmatch(r"\w+ +", before) is not None and not line.text.endswith(
                ":"
            )
        self._frames, self._is_linked, self._before = [], False, ""
        self._open += 1

    def _see_frame(self, place: int, line: Line) -> bool:
        margin = max(line.text.find('  File "'), 0) if self._open else 0
        if frame := frame_in(line.text[margin:]):
            if not self._open and (self.chain is None or self.chain.errors) and not self._frames:
                # Its header was cut off, or torn by another writer.
                self.chain = Chain(place, place, self._before, line.rank)
            self._frames.append(frame)
            self._margin = margin
        elif self._frames and self._frames[-1].line is None and (arrow := _ARROW.match(line.text)):
            self._frames[-1] = Place(self._frames[-1].name, self._frames[-1].file, int(arrow[1]))
        return frame is not None

    def _see_error(self, place: int, line: Line) -> bool:
        raised = _RAISED.match(line.text[self._margin :]) or _RAISED.match(line.text)
        if not (raised and self.chain and (self._open or self._frames)):
            return False
        if not (_ERROR_TYPE.search(raised[1]) or self._is_named_oddly(raised[1], raised[2] or "")):
            return False
        self.chain.errors.append(Raised(raised[1], raised[2] or "", self._frames))
        self.chain.end, self._open = place, max(self._open - 1, 0)
        self._frames, self._before, self._margin = [], "", 0
        return True

    def _is_named_oddly(self, name: str, message: str) -> bool:
        """Any class can be raised, but "Epoch: 3" from another process is none."""
        is_class = (
            "." in name or name == "Exception" or bool(re.search("[a-z][A-Z]", name)) or message[:1].isalpha()
        )
        return is_class and bool(self._open and self._frames) and not name.endswith("Warning")


def chains_in(lines: Sequence[Line]) -> tuple[list[Chain], set[int]]:
    """With the places of the lines that they are made of."""
    writers: dict[str, _Writer] = defaultdict(_Writer)
    chains: dict[int, Chain] = {}
    used = set()
    for place, line in enumerate(lines):
        if (writer := writers[line.writer]).see(place, line):
            used.add(place)
        if writer.chain and writer.chain.end == place and writer.chain.errors:
            chains[writer.chain.start] = writer.chain
            below = lines[place + 1 : place + 2]
            if line.text.endswith(":") and below and below[0].writer == line.writer:
                last = writer.chain.errors[-1]
                last.message = f"{last.message} {below[0].text.strip('= ')}".strip()
    return list(chains.values()), used


def is_wrapper(error: Raised) -> bool:
    return _WRAPPER.search(error.text) is not None


def frame_in(text: str) -> Place | None:
    found = next(filter(None, (frame.match(text) for frame in _FRAMES)), None)
    return found and Place(found["name"] or "<module>", found["file"], int(found["line"] or 0) or None)


def own_line(frames: Sequence[Place]) -> Place | None:
    """The innermost that is not a library's. Its folder may name a person, and is left out."""
    frame = next((frame for frame in reversed(frames) if not _LIBRARY.search(frame.file)), None)
    if frame is None:
        return None
    name = "<module>" if frame.name == "<cell line" else frame.name
    file = PureWindowsPath(frame.file).name
    return Place(printable(name[:LONGEST_NAME]), printable(file[-LONGEST_NAME:]), frame.line)
