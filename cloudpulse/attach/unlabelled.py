"""A bar with no label may count the training or an evaluation. The stack tells which, as the bar advances."""

from __future__ import annotations

import math

from cloudpulse.attach.output import Output, TextOutput
from cloudpulse.attach.stack import MainStack, is_evaluation
from cloudpulse.steps.counter import Counter


class UnlabelledBars:
    def __init__(self, stack: MainStack) -> None:
        self._stack = stack
        # The bar and the pass that the stack was last asked about, and since when.
        self._turn: tuple[Counter, int] | None = None
        self._since = -math.inf

    def see(self, now: float, output: Output) -> None:
        """After each poll of the output. The stack is asked only until the bar is known."""
        bar = output.reader.unknown_bar if isinstance(output, TextOutput) else None
        if bar is None:
            return
        if self._turn != (bar, bar.passes):
            self._turn, self._since = (bar, bar.passes), now
        elif frames := self._stack.frames(self._since):
            bar.seen_within(is_evaluation(frames))
            self._since = now
        if not bar.is_known:
            self._stack.ask(now)
