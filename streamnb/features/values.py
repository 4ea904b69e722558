"""Brings the many values that Python code holds down to a few plain ones, under dotted names."""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import math
import numbers
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from streamnb.errors import EventError
from streamnb.limits import MAX_CELLS, MAX_COLUMNS, MAX_NESTING


class Tags(tuple[str, ...]):
    """A bag of categories, sorted, so that the order they were given in cannot matter."""


type Flat = dict[str, Any]

PLAIN = frozenset(
    {float, int, bool, str, type(None), datetime.datetime, datetime.date, datetime.time}
)
_NESTED = frozenset({dict, list})


def text_of(value: Any) -> str:
    """A value as a category, id or key: 7, 7.0 and "7" are the same one."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        if value.is_integer() and abs(float(value)) < 2**53:
            return str(int(value))
    return ", ".join(value) if type(value) is Tags else str(value)


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """A dict, a pandas, Spark or SQLite row, a named tuple or a data class, by field name."""
    if isinstance(value, Mapping):
        return value
    if method := getattr(value, "_asdict", None) or getattr(value, "asDict", None):
        return dict(method())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if hasattr(value, "keys") else None


def plain(value: Any) -> Any:
    """A value of a `PLAIN` type, a dict or a list. Raises `TypeError` if it can be none."""
    match value:
        case _ if is_missing(value):
            return None
        case enum.Enum():
            return plain(value.value) if isinstance(value.value, str | int) else value.name
        case np.datetime64():
            by_day = np.datetime_data(value.dtype)[0] in "YMWD"
            return value.astype("M8[D]" if by_day else "M8[us]").item()
        case np.timedelta64():
            return float(value / np.timedelta64(1, "s"))
        case datetime.datetime():  # pandas has a subclass
            return datetime.datetime.combine(value.date(), value.timetz())
        case datetime.timedelta():
            return value.total_seconds()
        case bool() | np.bool_():
            return bool(value)
        case numbers.Integral():
            return int(value)
        case numbers.Real() | decimal.Decimal():
            return float(value)
        case str():
            return str(value)
        case bytes() | bytearray():
            return value.decode(errors="backslashreplace")
        case np.ndarray():
            return list(value) if value.ndim else plain(value[()])
        case set() | frozenset():
            return [text_of(plain(member)) for member in value if not is_missing(member)]
        case _ if type(value) in PLAIN:
            return value
        case _ if (fields := as_mapping(value)) is not None:
            return dict(fields)
        case Collection():
            return list(value)
        # A UUID, a path or an IP address has a usual spelling.
        case _ if _has_a_spelling(value):
            return str(value)
    raise TypeError(f"holds a {type(value).__name__}, which cannot be a feature")


def _has_a_spelling(value: Any) -> bool:
    own = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    return own and not isinstance(value, numbers.Number)


def flatten(event: Any, types: Mapping[str, str], skipped: Container[str] = ()) -> Flat:
    """An event with dotted names, whose values are `PLAIN` or `Tags`."""
    if (fields := as_mapping(event)) is None:
        raise EventError(f"an event must be a dict of features, not {type(event).__name__}")
    flat: Flat = {}

    def add(members: Any, prefix: str, depth: int) -> None:
        for key, value in members:
            if (name := f"{prefix}{key}") in skipped:
                continue
            if depth > MAX_NESTING:
                raise EventError(f"column {name[:40]!r} is nested over the limit of {MAX_NESTING}")
            try:
                value = value if type(value) in PLAIN else plain(value)
            except TypeError as error:
                raise EventError(f"column {name!r} {error}") from None
            if type(value) is list and _is_bag(name, value, types):
                value = Tags(sorted(text_of(v) for v in value if not is_missing(v))) or None
            if type(value) in _NESTED:
                inner = value.items() if type(value) is dict else enumerate(value)
                add(inner, f"{name}.", depth + 1)
            elif value is not None and value == value and value != "":
                if name in flat:
                    raise EventError(f"column {name!r} is given twice")
                flat[name] = value

    add(fields.items(), "", 1)
    if len(flat) > MAX_COLUMNS:
        raise EventError(f"{len(flat):,} columns, over the limit of {MAX_COLUMNS:,}")
    return flat


def _is_bag(name: str, members: list[Any], types: Mapping[str, str]) -> bool:
    """A list of strings is a bag. Any other goes by position, unless its column holds words."""
    if types.get(name, "number") not in ("number", "time"):
        return True
    return f"{name}.0" not in types and all(isinstance(v, str) or is_missing(v) for v in members)


def transpose(events: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    """Events by column, with None where one lacks it."""
    first = list(events[0] if events else ())
    if len(first) > 1 and set(map(len, events)) == {len(first)}:
        with contextlib.suppress(KeyError):  # the usual case, where all have the same keys
            cells = list(chain.from_iterable(map(itemgetter(*first), events)))
            return {str(name): cells[at :: len(first)] for at, name in enumerate(first)}
    columns: defaultdict[Any, list[Any]] = defaultdict(lambda: [None] * len(events))
    for row, event in enumerate(events):
        for name, value in event.items():
            columns[name if type(name) is str else str(name)][row] = value
    return dict(columns)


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
