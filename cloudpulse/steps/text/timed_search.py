"""A regular expression from the user, which is given up if it backtracks."""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.text import printable

if TYPE_CHECKING:
    from regex import Match

# A sound pattern takes a hundredth of this. What it leaves unused is saved up, for the odd long line.
SECONDS_A_CHARACTER = 1e-5
MOST_SAVED_SECONDS = 0.1


class SlowPattern(CloudPulseError):
    """The pattern backtracks, and was given up."""


class TimedSearch:
    """`regex` can give up a search on any thread. `re` cannot, and would hold every other thread up too."""

    def __init__(self, pattern: str, option: str, example: str) -> None:
        import regex  # Only a user with a pattern pays for it.

        try:
            re.compile(pattern)  # The syntax is Python's.
            self.compiled = regex.compile(pattern)
        except (re.error, regex.error, OverflowError, RecursionError) as error:
            reason = printable(str(error))
            raise CloudPulseError(f"{option} is not a regular expression: {reason}.\n{example}") from error
        self._option, self._example = option, example
        self._seconds_left = MOST_SAVED_SECONDS

    def search(self, line: str) -> Match[str] | None:
        allowed = min(max(self._seconds_left, 0.0) + SECONDS_A_CHARACTER * len(line), MOST_SAVED_SECONDS)
        began = time.thread_time()
        try:
            found = self.compiled.search(line, timeout=allowed)
        except (TimeoutError, MemoryError):
            raise SlowPattern(
                f"{self._option} backtracks: it takes too long on a line. Take out any repeat within a "
                f"repeat, such as (a+)+ or .*.*\n{self._example}"
            ) from None
        self._seconds_left = allowed - (time.thread_time() - began)
        return found
