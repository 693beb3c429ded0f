import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudpulse.recording.decimals import read_decimals
from cloudpulse.recording.lines import format_number


def read(*cells):
    lengths = np.array([len(cell) for cell in cells])
    return read_decimals(b",".join(cells) + b"\n", np.cumsum(lengths + 1) - 1, lengths)


def assert_as_float_reads(*cells):
    try:
        expected = [float(cell) if cell else math.nan for cell in cells]
    except ValueError:
        with pytest.raises(ValueError):
            read(*cells)
    else:
        np.testing.assert_array_equal(read(*cells), expected)


def test_the_point_may_stand_anywhere_in_a_number_of_any_length():
    digits = b"9081726354"
    pointed = [digits[:at] + b"." + digits[at:size] for size in range(1, 11) for at in range(size + 1)]
    assert_as_float_reads(*pointed, *(digits[:size] for size in range(11)), b"99999999", b"00000007")


def test_no_other_byte_passes_for_a_digit_or_a_point():
    for byte, cell in product(set(range(256)) - set(b",\n"), (b"%c", b"%c1", b"1%c", b"12.4%c678")):
        assert_as_float_reads(b"7", cell % byte, b"-1")


@pytest.mark.parametrize(
    "cell", [b".", b"..", b"1.2.3", b"null", b"true", b"[1]", b'"1"', b" ", b"1 2", b"1" * 65]
)
def test_what_is_no_number_is_refused(cell):
    with pytest.raises(ValueError):
        read(b"1", cell)


@given(st.lists(st.floats(-1e60, 1e60), min_size=1))
def test_numbers_are_read_exactly_whether_rounded_or_written_out(numbers):
    assert_as_float_reads(*(format_number("cpu_busy_pct", number).encode() for number in numbers))
    assert_as_float_reads(*(repr(number).encode() for number in numbers))
