"""How much input is read. Each limit is above what people bring, and docs/limits.md states it."""

from __future__ import annotations

import math
from typing import NamedTuple

# A text log is streamed, at about a minute for each 3 GB.
MOST_FILE_BYTES = 32 << 30
# Packed or piped input is first copied to the temporary folder.
MOST_COPIED_BYTES = 8 << 30
# Logs pack ten to fifty times smaller. A file made to fill disks packs a thousand times.
MOST_PACKING = 200
# What is read whole takes about ten times its size in memory: JSON, a host log, a sidecar.
MOST_WHOLE_BYTES = 256 << 20
# A week of a machine with 16 GPUs and 100 disks, or two months of a usual one, at 8 bytes each.
MOST_CELLS = 400_000_000
# Time goes by the line, and no long log's lines are as short as this on average.
TINY_LINE_BYTES, MOST_TINY_LINES = 8, 4_000_000


class InputLimit(NamedTuple):
    """A gzip file may hold `a_packed_byte` for each of its own bytes, and `always` however small it is."""

    noun: str
    most: int
    a_packed_byte: int
    always: int

    def of(self, packed_bytes: int | None) -> int:
        if packed_bytes is None:
            return self.most
        return min(self.most, max(self.always, self.a_packed_byte * packed_bytes))


# Held in arrays. A row that tells anything differs from the last, and so takes a byte even when packed.
TABLE_BYTES = InputLimit("bytes", MOST_FILE_BYTES, MOST_PACKING, 128 << 20)
TABLE_ROWS = InputLimit("rows", MOST_CELLS, 1, 1_000_000)
TABLE_CELLS = InputLimit("cells", MOST_CELLS, 30, 20_000_000)
# Held as Python's objects, at some 300 bytes a row and 50 a value.
WHOLE_BYTES = InputLimit("bytes", MOST_WHOLE_BYTES, 100, 32 << 20)
WHOLE_ROWS = InputLimit("rows or objects", 2_000_000, 1, 500_000)
WHOLE_VALUES = InputLimit("values", 20_000_000, 10, 4_000_000)

# No measurement is larger, and sums of squares of these still fit a float.
LARGEST_VALUE = 1e30
# The year 3000: a larger number is no time in seconds.
LATEST_TIME = 32_503_680_000

# What a byte costs to parse varies a thousandfold, so what packs better than nearly any log is also timed.
TIMED_PACKING = 40
LEAST_SECONDS, SECONDS_A_PACKED_MB = 5.0, 7.0


def most_seconds(packed_bytes: int, unpacked_bytes: int) -> float:
    """The CPU time in which a gzip file's content must be read."""
    if unpacked_bytes <= TIMED_PACKING * packed_bytes:
        return math.inf
    return max(LEAST_SECONDS, SECONDS_A_PACKED_MB * packed_bytes / 1e6)
