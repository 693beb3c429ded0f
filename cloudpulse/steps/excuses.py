"""How much a checkpoint or an evaluation can excuse. For logs, tables and recordings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

# A loop that retries for ever looks alive too, so after this long that no longer counts.
LONGEST_PAUSE_SECONDS = 1800
# This many pauses show what is usual for a job. One or two may both be hangs.
FEW_PAUSES = 3
# Beside those, a pause may be this many times as long, or take this long for a rarer kind of work.
LONGER, RARE_PAUSE_SECONDS = 4, 600


class Excuse(NamedTuple):
    """It came before the reading at `row`, after `worked` seconds of steps in all, and lost `seconds`."""

    row: int
    worked: float
    seconds: float


def longest_plausible(pauses: Iterable[float]) -> float:
    """The seconds for which a mere announcement is believed, given those of the run's pauses."""
    longest = sorted(pauses, reverse=True)[:FEW_PAUSES]
    floor = RARE_PAUSE_SECONDS if len(longest) == FEW_PAUSES else LONGEST_PAUSE_SECONDS
    return max(floor, LONGER * longest[-1] if len(longest) > 1 else 0)


def taking_over(pauses: Sequence[Excuse]) -> list[int]:
    """The rows of pauses that come to outlast the steps between them, in a job that began otherwise."""
    rows: list[int] = []
    paused = dict(zip(pauses, accumulate(pause.seconds for pause in pauses), strict=True))
    for is_crowded, pairs in groupby(pairwise(pauses), lambda pair: _is_crowded(*pair)):
        crowd = sorted({pause for pair in pairs for pause in pair})
        if is_crowded and len(crowd) >= FEW_PAUSES and crowd[0].worked > 2 * paused[crowd[0]]:
            rows += (pause.row for pause in crowd)
    return rows


def _is_crowded(one: Excuse, following: Excuse) -> bool:
    return min(one.seconds, following.seconds) > following.worked - one.worked
