"""Cells of text as numbers, many at once, each exactly as `float` reads it.

A recording has four digits to a number, so nearly every cell fits in eight bytes. Those are read as one 64-bit
word each, by arithmetic on whole arrays. That takes half the time of pandas' parser, with nothing to import.
pyarrow's is nearly as fast, but takes 100 MiB more memory and 180 MB to install.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cloudpulse.model.run import Flags, Floats

_WORD = 8
_EACH_BYTE = 0x0101010101010101
# By a cell's length, its bytes in the word that ends with it. A word's first byte is its lowest.
_OF_THE_CELL = np.array([2**64 - 256 ** (_WORD - length) for length in range(_WORD + 1)], np.uint64)
_POWERS_OF_TEN = 10.0 ** np.arange(_WORD)
# A float with all its digits takes 24.
_LONGEST_NUMBER = 64
_JSON_NUMBERS = msgspec.json.Decoder(list[float])


def read_decimals(text: bytes, ends: NDArray[np.intp], lengths: NDArray[np.intp]) -> Floats:
    """A comma or a newline follows each cell, at its end. NaN if it is empty, and ValueError if it is no number."""
    values, is_other = _read_short(text, ends, lengths)
    is_empty = lengths == 0
    np.putmask(values, is_empty, np.nan)
    if len(others := np.flatnonzero(is_other & ~is_empty)):
        values[others] = _read_any(text, ends[others], lengths[others])
    return values


def _read_short(text: bytes, ends: NDArray[np.intp], lengths: NDArray[np.intp]) -> tuple[Floats, Flags]:
    """Also says which cells are anything but a word of digits with at most one point."""
    words: NDArray[Any] = np.ndarray(len(text) + 1, "<u8", bytes(_WORD) + text, strides=(1,))[ends]
    words ^= ord("0") * _EACH_BYTE
    words &= _OF_THE_CELL.take(lengths, mode="clip")
    # A 1 in each byte that is over 9. The point then becomes a zero, and any other such byte does not.
    point = (((words + (128 - 10) * _EACH_BYTE) | words) >> 7) & _EACH_BYTE
    words ^= point * (ord(".") ^ ord("0"))
    has_point = point != 0
    before_point = point - has_point
    is_other = ((words & point * 0xFF) | (point & before_point)) != 0
    is_other |= (lengths > _WORD) | (lengths == has_point)
    # The digits before the point move up a byte, into its place.
    words += (words & before_point) * 0xFF
    # Neighbours join: eight digits to four pairs, to two fours, to one number.
    words = (words * (10 << 8 | 1) >> 8) & 0x00FF00FF00FF00FF
    words = (words * (100 << 16 | 1) >> 16) & 0x0000FFFF0000FFFF
    words = words * (10_000 << 32 | 1) >> 32
    # The product's top byte counts the bytes after the point.
    places = (point * 0x0706050403020100 >> 56).view(np.int64)
    return words.view(np.int64) / _POWERS_OF_TEN.take(places, mode="clip"), is_other


def _read_any(text: bytes, ends: NDArray[np.intp], lengths: NDArray[np.intp]) -> list[float]:
    if (longest := int(lengths.max())) > _LONGEST_NUMBER:
        raise ValueError("too long for a number")
    # Each cell with its comma, and spaces in place of what came before it.
    padded = sliding_window_view(np.frombuffer(bytes(longest) + text, np.uint8), longest + 1)[ends]
    np.copyto(padded, ord(" "), where=~np.tri(longest + 1, dtype=bool)[:, ::-1].take(lengths, axis=0))
    padded[:, -1] = ord(",")
    cells = padded.tobytes()[:-1]
    # Several times faster than `float` where all digits are written out.
    with suppress(msgspec.DecodeError):
        if numbers := _JSON_NUMBERS.decode(b"[%b]" % cells):
            return numbers
    return list(map(float, cells.split(b",")))
