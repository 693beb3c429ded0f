"""What CloudPulse itself prints. It may share a file with the job, and is full of steps and rates."""

from __future__ import annotations

import re

_OWN = re.compile(
    r"cloudpulse: |CloudPulse: |Finding: |\{\s*\"(?:event\": ?\"\w+\", ?\"(?:incident|report|ending|note)|schema)\":"
    r"|(?:[\d-]{10} )?\d\d:\d\d:\d\d  step [\d,]+  [\d.,e+-]+ \w+/\w+$"
    r"|(?:[\d :-]{8,19}  )?(?:No slowdown|No rate|Slowdown|Gradual slowdown|Stall|Slow start|Recovered|First step)\b"
    r"|Until then, |(?:The job|Rank \d+) \D.* at step [\d,]+(?:, in .*)?\.$"
    r"|It could be up to |(?:Slower|Faster) by \d+%: |[\d.,]+ \w+/\w+, (?:and it could be up to|with \d+ findings?: )"
    r"|  (?:Budget|Costliest|Rate|Start-up|When|Ending|Status|Ranks|Before|During|Where|Gain|Shift|Thread)\b +\S"
    r"|  (?:Cause|Evidence|Each step|Fix|Ruled out|Finding|Note|Unusual|Warning|Also"
    r"|Code|Earlier|Its time|Now|Off|The wait)\b +\S"
    # A job may begin a line with these too, so they must be padded as a report pads them.
    r"|  (?:Job|GPU|GPU use|Moved too|Progress|Notes) +(?<=^.{12})\S|The GPU is \d+% idle\b.*, (?:and it|with)"
    # A chart's top row.
    r"| *[\d.,]+ \w+/\w+ [ ▁-█#]+$"
)
# A wrapped sentence or a chart goes on, indented by the width of a report's labels.
_GOES_ON = re.compile(r" {12}\S| +(?:0|slow) [ ▁-█#^]|[ ▁-█#]+$")


class OwnLines:
    def __init__(self) -> None:
        self._is_within = False

    def has(self, line: str) -> bool:
        self._is_within = bool(_OWN.match(line) or (self._is_within and _GOES_ON.match(line)))
        return self._is_within
