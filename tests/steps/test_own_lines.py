"""A report may land in the job's own log, and must not be read as its progress."""

import pytest

from cloudpulse.steps.text.marks import MarkReader


@pytest.mark.parametrize(
    "line",
    [
        "The GPU is 80% idle at 2.1 it/s, and it could be up to 3.0x faster: data loading holds it back.",
        "  Moved too disk wait 3 -> 40 ms",
        "  GPU       H100: 20% busy, 100 of 700 W; idle 40 s of 50 s",
        "  GPU use   H100: 20% busy, 100 of 700 W; idle 40 s of 50 s",
        "  Job       train.py --steps=500 --epochs=3",
    ],
)
def test_a_line_of_a_report_is_no_progress(line):
    assert MarkReader().read(line) is None


def test_a_jobs_line_may_begin_with_the_same_word():
    assert MarkReader().read("  GPU 0: step 500 loss 0.31").value == 500
