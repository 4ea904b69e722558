"""Reads a column's usual cells at once. A property test holds each equal to `Reader.features`."""

from typing import Any, NamedTuple

import numpy as np

from streamnb.kernels import cells as kernels
from streamnb.kernels.shapes import Array

from . import cells
from .rows import Strings
from .tables import Moments

RESPELLED = np.array([int.from_bytes(word.encode()) for word in cells.RESPELLED])
_WEEKDAYS = Strings.of([*cells.WEEKDAYS, ""])
_NONE = np.zeros(0, np.int64)


class Read(NamedTuple):
    numbers: dict[str, Array]
    strings: dict[str, Strings]
    left: Array  # the rows that are still to be read one by one


def packed(column: Any) -> Any:
    """A list of one kind of value as an array or as `Strings`. Any other column as it is."""
    if type(column) is not list:
        return column
    kinds = set(map(type, column))
    if kinds <= {str, type(None)}:
        return Strings.of(column if len(kinds) == 1 and str in kinds else [v or "" for v in column])
    if kinds <= {float, int, type(None)}:
        try:
            array = np.array(column, np.float64)
        except OverflowError:
            return column
        return column if int in kinds and (np.abs(array) >= 2**53).any() else array
    return column


def numbers_in(column: Strings, decimal: str | None) -> tuple[Array, Array]:
    numbers, odd = np.empty(len(column.spans)), np.empty(len(column.spans), bool)
    mark, spare = ord(decimal or "."), np.empty(64, np.uint8)
    kernels.read_numbers(column.data, column.spans, mark, spare, numbers, odd)
    return numbers, np.flatnonzero(odd)


def moments_in(column: Strings) -> tuple[Moments, Array]:
    (utc, local), odd = np.empty((2, len(column.spans))), np.empty(len(column.spans), bool)
    kernels.read_times(column.data, column.spans, utc, local, odd)
    return Moments(utc, local, ~odd), np.flatnonzero(odd)


def read(name: str, kind: str, column: Any, length: int, decimal: str | None) -> Read:
    if isinstance(column, np.ndarray) and kind == "number":
        return Read({name: column}, {}, _NONE)
    odd = np.empty(length, bool)
    if isinstance(column, np.ndarray) and kind != "time":
        text, spans = np.empty(17 * length, np.uint8), np.empty((length, 2), np.int64)
        used = kernels.write_integers(column.astype(np.float64), text, spans, odd)
        return Read({}, {name: Strings(spans, text[:used].tobytes())}, np.flatnonzero(odd))
    if isinstance(column, Strings) and kind == "number":
        numbers, left = numbers_in(column, decimal)
        return Read({name: numbers}, {}, left)
    if isinstance(column, Strings) and kind != "time":
        kernels.check_words(column.data, column.spans, kind == "text", RESPELLED, odd)
        return Read({}, {name: column}, np.flatnonzero(odd))
    if isinstance(column, Strings | Moments) and kind == "time":
        moments, left = moments_in(column) if isinstance(column, Strings) else (column, _NONE)
        hours = np.floor(moments.local / 3600)
        days = np.floor(hours / 24)
        weekdays = np.nan_to_num(days + 3 - 7 * np.floor((days + 3) / 7), nan=7).astype(np.int64)
        return Read(
            {f"{name}.hour": np.where(moments.has_hour, hours - 24 * days, np.nan)},
            {f"{name}.weekday": Strings(_WEEKDAYS.spans.take(weekdays, 0), _WEEKDAYS.text)},
            left,
        )
    return Read({}, {}, np.arange(length))
