"""Short cuts for the usual cells of a column of strings.

Each marks the cells that it cannot be sure of as `odd`, and the reader then takes those one by one.
A cell is given by its start and end in `text`, and an empty one is missing.
"""

from typing import Any

import numpy as np
from numba import types

from .decimals import decimal
from .jit import Entry, inline
from .shapes import Array

_strtod = types.ExternalFunction("strtod", types.float64(types.intp, types.intp))
_ZERO, _POINT, _PLUS, _MINUS, _COLON, _SPACE, _T, _Z, _E = b"0.+-: TZe"
_DAYS_IN = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE = np.cumsum(_DAYS_IN) - _DAYS_IN


@inline
def is_plain(text: Array, start: int, end: int, is_text: bool, respelled: Array) -> bool:
    """Whether a category or a text stands as it is. `respelled` has short words as integers."""
    if end - start < 8 and (end == start or text[start] ^ _ZERO >= 10):
        word, found = 0, False
        for at in range(start, end):
            word = word << 8 | text[at]
        for other in respelled:
            found |= word == other
        if found:
            return end == start
    highest = 0
    for at in range(start, start if is_text else end):
        highest = max(highest, text[at])
    return is_text or (highest < 127 and text[start] > _SPACE and text[end - 1] > _SPACE)


@Entry
def check_words(text: Array, spans: Array, is_text: bool, respelled: Array, odd: Array) -> None:
    for row in range(len(spans)):
        odd[row] = not is_plain(text, spans[row, 0], spans[row, 1], is_text, respelled)


@Entry
def read_numbers(
    text: Array, spans: Array, mark: int, spare: Array, out: Array, odd: Array
) -> None:
    """Numbers such as -1.5e3, with `mark` as their point. Digits that may be a code are odd."""
    for row in range(len(spans)):
        start, length = spans[row, 0], spans[row, 1] - spans[row, 0]
        usual, digits, whole, point = length < 48, 0, 0, length - 1
        for at in range(min(length, 48)):
            byte = text[start + at]
            spare[8 + at] = _POINT if byte == mark else byte
            digits += byte ^ _ZERO < 10
            whole = whole * 10 + np.int64(byte ^ _ZERO) if byte ^ _ZERO < 10 else whole
            point = at if byte == mark else point
            usual &= (
                (byte ^ _ZERO < 10)
                | (byte == mark)
                | (byte | 32 == _E)
                | (byte == _PLUS)
                | (byte == _MINUS)
            )
        if digits == length and length > 1:
            usual &= length < 16 and text[start] != _ZERO
        out[row], odd[row] = np.nan, length > 0
        negative = length > 0 and text[start] == _MINUS
        if (
            usual
            and 0 < digits < 16
            and digits + negative + (text[start + point] == mark) == length
        ):
            out[row], odd[row] = decimal(whole, length - 1 - point, negative), False
        elif usual and length:
            spare[8 + length], address = 0, np.intp(spare.ctypes.data)
            value = _strtod(address + 8, address)
            if spare[0] == (address + 8 + length) & 255:  # it has read up to the cell's end
                out[row], odd[row] = value, False


@inline
def _two_digits(text: Array, at: int) -> Any:
    tens, ones = np.int64(text[at] ^ _ZERO), np.int64(text[at + 1] ^ _ZERO)
    return 10 * tens + ones if tens < 10 and ones < 10 else 10_000


@Entry
def read_times(text: Array, spans: Array, utc: Array, local: Array, odd: Array) -> None:
    """Times such as 2026-03-01T09:30:00.25+02:00, in seconds since 1970."""
    for row in range(len(spans)):
        at, end = spans[row, 0], spans[row, 1]
        utc[row], local[row], odd[row] = np.nan, np.nan, end > at
        if end - at < 16 or text[at + 4] != _MINUS or text[at + 7] != _MINUS:
            continue
        if (text[at + 10] != _T and text[at + 10] != _SPACE) or text[at + 13] != _COLON:
            continue
        year = 100 * _two_digits(text, at) + _two_digits(text, at + 2)
        month, day = _two_digits(text, at + 5), _two_digits(text, at + 8)
        hour, minute = _two_digits(text, at + 11), _two_digits(text, at + 14)
        at, second, micro, zone = at + 16, 0, np.int64(0), 0
        if end - at >= 3 and text[at] == _COLON:
            at, second, unit = at + 3, _two_digits(text, at + 1), 100_000
            if end - at >= 2 and text[at] == _POINT and text[at + 1] ^ _ZERO < 10:
                at += 1
                while at < end and text[at] ^ _ZERO < 10:
                    at, micro, unit = at + 1, micro + unit * np.int64(text[at] ^ _ZERO), unit // 10
        if end - at == 6 and (text[at] == _PLUS or text[at] == _MINUS) and text[at + 3] == _COLON:
            zone = (60 * _two_digits(text, at + 1) + _two_digits(text, at + 4)) * 60
            at, zone = end, -zone if text[at] == _MINUS else zone
        at += end - at == 1 and text[at] == _Z
        if at < end or not (1901 <= year <= 2099 and 1 <= month <= 12 and abs(zone) < 86_400):
            continue
        leap = year % 4 == 0  # which holds for all of these years
        if (
            1 <= day <= _DAYS_IN[month] + (leap and month == 2)
            and hour < 24
            and max(minute, second) < 60
        ):
            days = 365 * (year - 1970) + (year - 1969) // 4 + _DAYS_BEFORE[month] + day - 1
            seconds = ((days + (leap and month > 2)) * 24 + hour) * 3600 + minute * 60 + second
            utc[row], local[row] = ((seconds - zone) * 1_000_000 + micro) / 1e6, seconds
            odd[row] = False


@Entry
def write_integers(values: Array, text: Array, spans: Array, odd: Array) -> int:
    """Whole numbers as their digits, up to 17 bytes each. Returns the bytes written."""
    end = 0
    for row in range(len(values)):
        value, start = values[row], end
        odd[row] = value == value and not (abs(value) < 2.0**53 and value == np.floor(value))
        if value == value and not odd[row]:
            rest, text[start] = np.uint64(abs(value)), _MINUS
            end, power = end + 1 + (value < 0), np.uint64(10)
            while power <= rest:
                end, power = end + 1, power * np.uint64(10)
            for at in range(end - 1, start - 1 + (value < 0), -1):
                text[at], rest = _ZERO + rest % np.uint64(10), rest // np.uint64(10)
        spans[row, 0], spans[row, 1] = start, end
    return end
