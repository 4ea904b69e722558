"""Python values and dicts as features."""

import contextlib
import datetime
import decimal
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from streamnb.errors import EventError
from streamnb.limits import MAX_CELLS, MAX_COLUMNS, MAX_NESTING

from .rows import Rows, spans_of

Flat = dict[str, Any]  # names to floats, ints, strings and None

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
PLAIN = frozenset({float, int, str, type(None)})
_NESTED = frozenset({dict, list})
_EXACT_INTEGERS = 2**53


def text_of(value: Any) -> str:
    """A value as a category, id or key: 7, 7.0 and "7" are the same one."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if (
        isinstance(value, float | np.floating)
        and value.is_integer()
        and abs(float(value)) < _EXACT_INTEGERS
    ):
        return str(int(value))
    return str(value)


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas's


def flatten(event: Mapping[Any, Any], as_strings: Collection[str] = ()) -> Flat:
    """An event with dotted names and plain values. Columns in `as_strings` hold no numbers."""
    if not isinstance(event, Mapping):
        raise EventError(f"an event must be a dict of features, not {type(event).__name__}")
    flat: Flat = {}
    for name, value in event.items():
        if type(value) in PLAIN and type(name) is str and name not in flat:
            flat[name] = value
        else:
            _add(flat, str(name), value, as_strings, 1)
    for name in as_strings:
        if name in flat:
            flat[name] = None if is_missing(flat[name]) else text_of(flat[name])
    if len(flat) > MAX_COLUMNS:
        raise EventError(f"{len(flat):,} columns, over the limit of {MAX_COLUMNS:,}")
    return flat


def _add(flat: Flat, name: str, value: Any, as_strings: Collection[str], depth: int) -> None:
    if depth > MAX_NESTING:
        raise EventError(f"column {name[:40]!r} is nested over the limit of {MAX_NESTING} levels")
    if is_missing(value):
        return
    inner: Any
    if isinstance(value, Mapping):
        inner = value.items()
    elif isinstance(value, list | tuple | np.ndarray):
        if name in as_strings:
            flat[name] = " ".join(map(text_of, value))
            return
        inner = enumerate(value)
    elif isinstance(value, datetime.date) and name not in as_strings:
        inner = [("weekday", WEEKDAYS[value.weekday()]), ("hour", getattr(value, "hour", None))]
    elif isinstance(value, datetime.time):
        inner = [("hour", value.hour)]
    else:
        if flat.get(name) is not None:
            raise EventError(f"column {name!r} is given twice")
        flat[name] = _scalar(name, value)
        return
    for key, member in inner:
        _add(flat, f"{name}.{key}", member, as_strings, depth + 1)


def _scalar(name: str, value: Any) -> float | int | str:
    if isinstance(value, str | bool | np.bool_ | datetime.date):
        return str(text_of(value))
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return float(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    raise EventError(f"column {name!r} holds a {type(value).__name__}, which cannot be a feature")


def transpose(events: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    """Events by column, with None where one lacks it."""
    first = list(events[0] if events else ())
    if len(first) > 1 and set(map(len, events)) == {len(first)}:
        with contextlib.suppress(KeyError):  # the usual case, where all have the same keys
            cells = list(chain.from_iterable(map(itemgetter(*first), events)))
            return {str(name): cells[at :: len(first)] for at, name in enumerate(first)}
    names = dict.fromkeys(chain.from_iterable(events))
    return {str(name): [event.get(name) for event in events] for name in names}


def fits_one_table(events: list[Any]) -> bool:
    """Whether events x columns, nested ones included, is within `MAX_CELLS`."""
    columns, groups = 0, [events]
    for _ in range(MAX_NESTING):
        inner = []
        for group in groups:
            members = [
                v if type(v) is dict else dict(enumerate(v)) for v in group if type(v) in _NESTED
            ]
            names = set().union(*members)
            columns += len(names)
            if columns * len(events) > MAX_CELLS:
                return False
            if not _NESTED.isdisjoint(map(type, chain.from_iterable(map(dict.values, members)))):
                inner += [[member.get(name) for member in members] for name in names]
        groups = inner
    return True


def encode_events(events: Sequence[Flat]) -> Rows:
    return encode_lists(transpose(events), len(events))


def encode_lists(columns: Mapping[str, list[Any]], length: int) -> Rows:
    """Encode columns of plain values. An integer too large for a float becomes infinity."""
    number_columns: dict[str, Any] = {}
    string_columns: dict[str, list[bytes]] = {}
    for name, values in columns.items():
        kinds = set(map(type, values))
        if str in kinds:
            string_columns[name] = [
                value.encode(errors="replace") if type(value) is str else b"" for value in values
            ]
        if float in kinds or int in kinds:
            if str in kinds:
                values = [None if type(value) is str else value for value in values]
            number_columns[name] = _floats(values)
    cells = list(chain.from_iterable(string_columns.values()))
    spans = spans_of(np.fromiter(map(len, cells), np.int64, len(cells)))
    return Rows(
        list(number_columns),
        np.array(list(number_columns.values())).reshape(len(number_columns), length).T,
        list(string_columns),
        spans.reshape(len(string_columns), length, 2).transpose(1, 0, 2),
        b"".join(cells),
    )


def _floats(values: list[Any]) -> Any:
    try:
        return np.array(values, np.float64)
    except OverflowError:
        return np.array([float(str(v)) if type(v) is int else v for v in values], np.float64)
