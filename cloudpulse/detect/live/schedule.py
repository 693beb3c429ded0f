"""Learning a job's checkpoint schedule as it runs, so that only its first pause raises an alert."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from cloudpulse.detect.live.fall import Cell
from cloudpulse.detect.scale import (
    COUNT_TOLERANCE,
    MAX_PAUSE_SHARE,
    MAX_TURNS,
    PAUSE_SPREAD,
    ROUND_RATIO,
    ROUND_SHARE,
    SCHEDULE_TOLERANCE,
    is_round,
)
from cloudpulse.model.median import median

# Enough to keep a schedule in view beside a second one and a few stray hiccups.
KEPT_PAUSES = 12
# A silence up to this factor as long as an earlier one may be the same work.
SAME_WORK = 1.5
# A loader's full queue lasts two rounds, so a starved one waits within this many.
QUEUED_ROUNDS = 3


class Schedule:
    """A pause is as long as the time that it lost: its cells also hold the work on either side."""

    def __init__(self) -> None:
        self._pauses: deque[tuple[Cell, bool]] = deque(maxlen=KEPT_PAUSES)
        # When and at which step the readings began. A first pause may be one period after that, or after step 0.
        self.origin: Cell | None = None
        # A wait this long is no stall, since pauses on schedule have taken about as long.
        self.longest = 0.0
        # Silences that may be the latest of one every so many steps from the start, each with that number.
        self._counted: deque[tuple[Cell, float]] = deque(maxlen=KEPT_PAUSES)

    def add(self, pause: Cell, silent: bool) -> None:
        if silent and pause.seconds <= self.allowance(pause, silent, stall=0.0):
            self.longest = max(self.longest, SAME_WORK * pause.seconds)
        self._pauses.append((pause, silent))
        if silent:
            self._counted.extend(
                [(pause, period) for _, period in self._due(pause)] or [(pause, pause.end_step)]
            )

    def _due(self, opening: Cell) -> list[tuple[Cell, float]]:
        return [
            (last, period)
            for last, period in self._counted
            if abs(opening.end_step - last.end_step - period) <= COUNT_TOLERANCE * period + 2 * last.steps
            and not is_round(period, opening.start - last.start)
        ]

    def allowance(self, opening: Cell, silent: bool, stall: float) -> float:
        """How long a pause that opens so may last: zero unless one is due, by steps or by the clock."""
        pauses = [pause for pause, _ in self._pauses]
        # Among dips in quick succession, some would keep any schedule.
        if pauses and not silent and _crowded(pauses[-1], opening):
            return 0.0
        allowed = max((PAUSE_SPREAD * last.seconds for last, _ in self._due(opening) if silent), default=0.0)
        for index, (last, was_silent) in enumerate(self._pauses):
            # A job that crawls is not at a checkpoint, if it stood still at the last.
            if _crowded(last, opening) or (was_silent and not silent):
                continue
            earlier = [before for before in pauses[:index] if _alike(before, last)]
            # One crawl is too little to go by, and one standstill foretells only the very next.
            if any(_evenly_spaced(before, last, opening, MAX_TURNS) for before in earlier) or (
                was_silent and self.origin and _evenly_spaced(self.origin, last, opening, 1)
            ):
                allowed = max(allowed, PAUSE_SPREAD * last.seconds)
            elif was_silent and sum(_alike(other, last) for other in pauses) == 1:
                # Its period is not known yet. One stall must not excuse the next.
                allowed = max(allowed, min(SAME_WORK * last.seconds, stall))
        return allowed


def steps_of_a_round(cells: Sequence[Cell], fewest_waits: int) -> float:
    """Where a job has waited every few steps ever since these cells began, how many. Otherwise 0."""
    lengths = [cell.end - cell.start for cell in cells]
    usual = median(lengths)
    if max(lengths) <= ROUND_RATIO * usual:
        return 0.0
    waits = [cell for cell in cells if cell.seconds > ROUND_RATIO * usual][-fewest_waits:]
    rounds = {later.end_step - earlier.end_step for earlier, later in pairwise(waits)}
    if len(waits) < fewest_waits or len(rounds) > 1:
        return 0.0
    steps, seconds = rounds.pop(), waits[-1].end - waits[-2].end
    from_the_start = waits[0].start_step - cells[0].start_step <= QUEUED_ROUNDS * steps
    is_costly = waits[-1].seconds - usual > ROUND_SHARE * seconds
    return (
        steps
        if from_the_start and is_costly and steps > waits[-1].steps and is_round(steps, seconds)
        else 0.0
    )


def _alike(one: Cell, other: Cell) -> bool:
    return max(one.seconds, other.seconds) <= PAUSE_SPREAD * min(one.seconds, other.seconds)


def _crowded(pause: Cell, following: Cell) -> bool:
    return pause.seconds > MAX_PAUSE_SHARE * (following.start - pause.start)


def _evenly_spaced(first: Cell, second: Cell, third: Cell, most_turns: int) -> bool:
    spacings = (
        (second.start_step - first.start_step, third.start_step - second.start_step),
        (second.start - first.start, third.start - second.start),
    )
    return not _crowded(first, second) and any(
        abs(since - turns * period) <= SCHEDULE_TOLERANCE * period
        for period, since in spacings
        for turns in range(1, most_turns + 1)
    )
