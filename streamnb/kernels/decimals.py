"""Takes the plain decimals out of unquoted CSV, in under half of the time that polars needs.

On a large numeric file, parsing is most of the work. Anything but the plainest block is declined,
and goes to polars as usual.
"""

import numpy as np

from .jit import Entry, inline
from .shapes import Array

_POWERS = 10.0 ** np.arange(16)
_MINUS, _POINT, _ZERO, _SPACE, _RETURN, _NEWLINE = b"-.0 \r\n"


@inline
def _read_digits(block: Array, at: int, value: int) -> tuple[int, int]:
    digit = block[np.uint64(at)] ^ _ZERO
    while digit < 10:
        value, at = value * 10 + digit, at + 1
        digit = block[np.uint64(at)] ^ _ZERO
    return value, at


@inline
def decimal(digits: int, places: int, negative: bool) -> float:
    """Up to 15 digits and a power of ten are exact as floats, so the one division rounds correctly."""
    return digits / _POWERS[np.uint64(places)] * (1 - 2 * negative)


@Entry
def split_decimals(block: Array, delimiter: int, places: Array, numbers: Array, rest: Array) -> int:
    """Fill `numbers[place, row]` from a block of whole lines, which has as many as it has rows.

    The cells of columns whose place is -1 go to `rest`, each with a line break. Returns the bytes
    that they take, or -1 to decline.
    """
    at = kept = 0
    for row in range(numbers.shape[1]):
        filled = False
        for column in range(len(places)):
            if places[column] < 0:
                byte = block[np.uint64(at)]
                while byte != delimiter and byte != _NEWLINE and byte != _RETURN:
                    rest[np.uint64(kept)] = byte
                    at, kept, filled = at + 1, kept + 1, filled | (byte > _SPACE)
                    byte = block[np.uint64(at)]
                rest[np.uint64(kept)] = _NEWLINE
                kept += 1
            else:
                negative = block[np.uint64(at)] == _MINUS
                start = at + negative
                digits, point = _read_digits(block, start, 0)
                at = first_decimal = point + (block[np.uint64(point)] == _POINT)
                digits, at = _read_digits(block, at, digits)
                length = point - start + at - first_decimal
                if length > 15 or (length == 0 and (negative or at > start)):
                    return -1
                value = decimal(digits, at - first_decimal, negative)
                numbers[np.uint64(places[column]), row] = value if length else np.nan
                filled |= length > 0
            last = column == len(places) - 1
            if last and block[np.uint64(at)] == _RETURN:
                at += 1
            if block[np.uint64(at)] != (_NEWLINE if last else delimiter):
                return -1
            at += 1
        if not filled:
            return -1
    return kept
