"""A bar with no label may count the training or an evaluation. The stack tells which, as the bar advances."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

from cloudpulse.attach.output import Output, TextOutput
from cloudpulse.attach.stack import MainStack, is_evaluation
from cloudpulse.steps.counter import Counter

# A line may be printed, or flushed, just before each evaluation. An evaluation's own lines come closer.
LINES_APART_SECONDS = 5
# Without the rights, or where each pass is over at once, no answer ever comes.
MOST_ASKINGS = 12


class UnlabelledBars:
    def __init__(self, stack: MainStack) -> None:
        self._stack = stack
        # The bar and the pass that the stack was last asked about, and since when.
        self._turn: tuple[Counter, int] | None = None
        self._since = -math.inf
        self._askings: WeakKeyDictionary[Counter, int] = WeakKeyDictionary()

    def see(self, now: float, output: Output) -> None:
        """After each poll of the output. The stack is asked only until the bar is known."""
        bar = output.reader.unknown_bar if isinstance(output, TextOutput) else None
        if bar is None or self._askings.setdefault(bar, 0) >= MOST_ASKINGS:
            return
        is_late = not bar.first.is_bar and now - self._since > LINES_APART_SECONDS
        if self._turn != (bar, bar.passes) or is_late:
            self._turn, self._since = (bar, bar.passes), now
        elif frames := self._stack.frames(self._since):
            bar.seen_within(is_evaluation(frames))
            self._since = now
        if not bar.is_known and (bar.first.is_bar or not is_late):
            self._askings[bar] += 1
            self._stack.ask(now)
