"""Packs waiting events into bytes and back. Only the values that an event has take room.

An event is its fixed bytes, and then for each value a column's place (2 bytes), a length (4 bytes)
and the value. The place after the last column ends it.
"""

from typing import Any

import numpy as np
from numba import types

from .jit import Entry, inline
from .shapes import Array

_copy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
HEAD = 6


@inline
def _address(array: Array, at: int) -> Any:
    return np.intp(array.ctypes.data) + np.intp(at)


@inline
def _put_head(data: Array, at: int, place: int, length: int) -> int:
    for byte in range(HEAD):
        data[at + byte] = (place | length << 16) >> 8 * byte & 255
    return at + HEAD


@Entry
def pack(
    fixed: Array, numbers: Array, spans: Array, text: Array, data: Array, starts: Array
) -> int:
    """Returns the bytes used."""
    at, width, columns = 0, fixed.shape[1], numbers.shape[1]
    for row in range(len(fixed)):
        starts[row] = at
        _copy(_address(data, at), _address(fixed, row * width), width)
        at += width
        for f in range(columns):
            if numbers[row, f] == numbers[row, f]:
                at = _put_head(data, at, f, 8)
                _copy(_address(data, at), _address(numbers, 8 * (row * columns + f)), 8)
                at += 8
        for s in range(spans.shape[1]):
            start, length = spans[row, s, 0], spans[row, s, 1] - spans[row, s, 0]
            if length:
                at = _put_head(data, at, columns + s, length)
                _copy(_address(data, at), _address(text, start), length)
                at += length
        at = _put_head(data, at, columns + spans.shape[1], 0)
    return at


@Entry
def unpack(data: Array, starts: Array, fixed: Array, numbers: Array, spans: Array) -> bool:
    """The spans point into `data`. False if that is damaged."""
    width, columns = fixed.shape[1], numbers.shape[1]
    for row in range(len(starts)):
        at, place = starts[row] + width, -1
        while place != columns + spans.shape[1]:
            if at + HEAD > len(data):
                return False
            head = 0
            for byte in range(HEAD):
                head |= np.int64(data[at + byte]) << 8 * byte
            place, length, at = head & 0xFFFF, head >> 16, at + HEAD
            if place > columns + spans.shape[1] or at + max(length, 8 * (place < columns)) > len(
                data
            ):
                return False
            if place < columns:
                _copy(_address(numbers, 8 * (row * columns + place)), _address(data, at), 8)
            elif length:
                spans[row, place - columns, 0], spans[row, place - columns, 1] = at, at + length
            at += length
        _copy(_address(fixed, row * width), _address(data, starts[row]), width)
    return True
