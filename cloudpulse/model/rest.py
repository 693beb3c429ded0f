"""While a job is well, most probes rest between readings, and the recording leaves their cells empty.

For all other purposes a reading holds through the rest after it, or the calm seconds would count for a fifth of
the others in a mean. The reading that ends a rest would not do: it may have the first second of a fault in it.
"""

from __future__ import annotations

from functools import cache

from cloudpulse.model import signals
from cloudpulse.model.ranks import split_column

# Short enough to see a job's memory fill, or its workers change.
MOST_RESTING_ROWS = 4
# A resting row has the first and lacks the second.
IN_EVERY_ROW, IN_FULL_ROWS = signals.MAIN_STOPPED, signals.CPU_COUNT
_OWN_ROW_ONLY = frozenset({*signals.PROGRESS_COLUMNS, *signals.STEP_COLUMNS, signals.OOM_KILLS})


@cache
def holds(column: str) -> bool:
    """Main threads never rest, and a count of events would be multiplied."""
    _, column = split_column(column)
    is_a_count = signals.device_of(signals.GPU_XID_ERRORS, column) is not None
    return not (column.startswith("main_") or column in _OWN_ROW_ONLY or is_a_count)
