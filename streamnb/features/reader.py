"""Reads events by their columns' names and types. Each model has one, which is saved with it."""

import datetime
import math
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamnb.errors import EventError
from streamnb.kernels.shapes import Array
from streamnb.kernels.terms import TAG_SEPARATOR
from streamnb.limits import MAX_COLUMNS

from . import cells, shortcuts, types
from .labels import Labels
from .rows import Rows, Strings, split_columns
from .tables import (
    Moments,
    holds_categories,
    rows_with_values,
    strings_together,
    unpacked,
    values_of,
)
from .values import PLAIN, Flat, Tags, flatten, text_of, transpose

_NO_TEXT = cells.MISSING | {"NA"}


def folded(name: Any) -> str:
    """Column names that differ only in letter case and stray spaces name the same column."""
    return str(name).strip().casefold()


@dataclass(slots=True)
class Reading:
    """What was read from a batch. Reading changes nothing: `Reader.adopt` keeps the new types."""

    rows: Rows = field(init=False)
    errors: dict[int, str] = field(default_factory=dict)
    new_types: dict[str, str] = field(default_factory=dict)
    words_in_numbers: Counter[str] = field(default_factory=Counter)


class Reader:
    def __init__(self, declared: Mapping[str, str]) -> None:
        self.declared = dict(declared)  # the types that the model's parameters give
        self.types: dict[str, str] = {}
        self.labels = Labels()
        self.decimal: str | None = None
        self.day_first: bool | None = None
        self.layout: list[str] = []  # the columns of the last table that was learned, in order
        # By column, values such as "null" that a file has declared to be real ones.
        self.literal: dict[str, list[str]] = {}
        self.time: str | None = None  # the column that says when each event happened
        self._by_folded_name: dict[str, str] = {}
        self.adopt(declared)

    def adopt(self, new_types: Mapping[str, str], is_needed: Callable[[str], bool] = bool) -> None:
        """Keep these types. A stream of ever-new names makes it forget those that are not needed."""
        if len(self.types) > 2 * MAX_COLUMNS:
            kept = {n: kind for n, kind in self.types.items() if n in self.declared or is_needed(n)}
            self.types, self._by_folded_name, new_types = {}, {}, kept | dict(new_types)
        self.types |= new_types
        for name in new_types:
            self._by_folded_name.setdefault(folded(name), name)

    def known_name(self, name: str) -> str | None:
        return name if name in self.types else self._by_folded_name.get(folded(name))

    def is_only_a_clock(self, name: str, kind: str | None) -> bool:
        """The time column gives an hour and a weekday if it holds dates, and else no feature."""
        return self.time is not None and kind != "time" and folded(name) == folded(self.time)

    def time_of(self, event: Any) -> float:
        flat = flatten(event, self.types)
        name = next((name for name in flat if self.is_only_a_clock(name, None)), "")
        try:
            return cells.epoch_seconds(flat.get(name), self.day_first)
        except (ValueError, OverflowError, TypeError) as error:
            raise EventError(f"column {name!r}: {error}") from None

    def by_position(self, columns: dict[str, Any]) -> dict[str, Any]:
        """An array's columns, under the names that the model has learned in those places."""
        names = self.layout or list(self.types)
        if not self.layout and (all(map(str.isdigit, names)) or not self.labels.classes):
            return columns
        if len(columns) != len(names):
            raise EventError(
                f"the array has {len(columns):,} columns, but the model has learned {len(names):,}: "
                f"{', '.join(names[:20])}"
            )
        return dict(zip(names, columns.values(), strict=True))

    # One value. This is the definition, and every other route must agree with it.

    def features(self, name: str, kind: str, value: Any) -> Flat:
        """What a plain value stands for in a column of this type: floats and strings by name."""
        if value is None or value != value:
            return {}
        if name in self.literal and value in self.literal[name]:
            return {name: value}
        if kind == "tags":
            members = map(cells.category, value if type(value) is Tags else [text_of(value)])
            value = chr(TAG_SEPARATOR).join(sorted(filter(None, members)))
        elif kind == "text":
            value = None if (text := text_of(value)) in _NO_TEXT else text
        elif kind in ("category", "code") or type(value) in (bool, Tags):
            value = cells.category(text_of(value), kind == "code")
        elif type(value) is str:
            try:
                if kind == "number":
                    value = cells.number(value, self.decimal)
                else:
                    value = cells.moment(value, self.day_first) or cells.category(value)
            except cells.Ambiguous as error:
                raise EventError(f"column {name!r}: {error}") from None
        if type(value) in (int, float):
            value = (
                float(value)
                if abs(value) < 1.797e308
                else math.copysign(math.inf, (value > 0) - 0.5)
            )
            return {name: text_of(value) if math.isinf(value) else value}
        if not isinstance(value, datetime.date | datetime.time):
            return {name: value} if value else {}
        parts: Flat = {f"{name}.hour": float(value.hour)} if hasattr(value, "hour") else {}
        if isinstance(value, datetime.date):
            parts[f"{name}.weekday"] = cells.WEEKDAYS[value.weekday()]
        return parts

    def read_one(self, event: Any) -> tuple[Flat, bool]:
        """The features of an event's known columns, and whether all of its columns are known."""
        flat, features, all_known = flatten(event, self.types), dict[str, Any](), True
        for name, value in flat.items():
            known = self.known_name(name)
            if self.is_only_a_clock(name, self.types.get(known or name)):
                all_known &= type(value) in (int, float)
            elif known is None or (known != name and known in flat):
                all_known = False
            else:
                features |= self.features(known, self.types[known], value)
        return features, all_known

    # Many events.

    def read(
        self,
        columns: Mapping[str, Any],
        length: int,
        skipped: Container[str] = (),
        untyped: bool = False,
        deciding: Array | None = None,
    ) -> Reading:
        """Read columns of any kind, but those whose names are `skipped`.

        A new column gets the type of its first value, among the `deciding` rows if they are given.
        `untyped` says that the strings are a text file's cells, which may stand for numbers.
        """
        reading, numbers, strings = Reading(), dict[str, Array](), dict[str, Strings]()
        flat = self.flat_columns(columns, skipped, reading.errors)
        if not flat.keys() <= self.types.keys():
            self._match_names(flat, deciding)
        times = np.full(length if self.time else 0, np.nan)
        for name, column in flat.items():
            kind = self.types.get(name) or _first_type(column, columns.get(name), untyped, deciding)
            if self.is_only_a_clock(name, None):
                given = column if isinstance(column, Strings) else columns.get(name, column)
                if kind == "time" and isinstance(column, Strings):  # so that it is parsed just once
                    moments, left = shortcuts.moments_in(column)
                    column, given = (column, given) if len(left) else (moments, moments)
                times = np.fmax(times, self.times(name, given, reading.errors))
            if not kind or self.is_only_a_clock(name, kind):
                continue
            if name not in self.types:
                reading.new_types[name] = kind
            read = shortcuts.read(name, kind, column, length, self.decimal)
            if len(read.left):
                values = values_of(column, columns.get(name), read.left)
                self._read_the_rest(name, kind, values, read, length, reading.errors)
            numbers |= read.numbers
            strings |= read.strings
        reading.rows = rows = Rows.of(numbers, strings, length)
        if np.isinf(rows.numbers).any():  # no short cut looks for them, since they are rare
            for name in (name for name, values in numbers.items() if np.isinf(values).any()):
                left = np.flatnonzero(np.isinf(numbers[name]))
                read = shortcuts.Read(numbers, strings, left)
                self._read_the_rest(name, "number", numbers[name][left].tolist(), read, length, {})
            reading.rows = Rows.of(numbers, strings, length)
        if self.time:
            reading.rows.notes["times"] = times
        for name, column in strings.items():
            if self.types.get(name, reading.new_types.get(name)) == "number":
                reading.words_in_numbers[name] = int(np.count_nonzero(np.diff(column.spans)))
        if (width := len(numbers.keys() | strings.keys())) > MAX_COLUMNS:
            raise EventError(f"{width:,} columns, over the limit of {MAX_COLUMNS:,}")
        return reading

    def flat_columns(
        self, columns: Mapping[str, Any], skipped: Container[str], errors: dict[int, str]
    ) -> dict[str, Any]:
        """The columns in the forms that the short cuts take, with nested values spread out."""
        flat, nested, strings = dict[str, Any](), dict[str, Any](), strings_together(columns)
        for name, given in columns.items():
            if name not in skipped:
                column = strings.get(name) or shortcuts.packed(unpacked(given))
                is_plain = type(column) is not list or set(map(type, column)) <= PLAIN
                (flat if is_plain else nested)[name] = column
        events = []
        for row, members in enumerate(zip(*nested.values(), strict=True)):
            try:
                events.append(flatten(dict(zip(nested, members, strict=True)), self.types, skipped))
            except EventError as error:
                events.append({})
                errors[row] = str(error)
        for name, values in transpose(events).items():
            if name in flat:  # {"a.b": 1} in one event, and {"a": {"b": 1}} in another
                for row, value in enumerate(values_of(flat[name], columns[name])):
                    if values[row] is None:
                        values[row] = value
                    elif value is not None:
                        errors[row] = f"column {name!r} is given twice"
            flat[name] = shortcuts.packed(values)
        return flat

    def _match_names(self, flat: dict[str, Any], deciding: Array | None) -> None:
        """`Amount` stands for `amount`, until some row has both. From there on they are two."""
        spellings: dict[str, list[str]] = {}
        for name in sorted(flat.keys() - self.types.keys()):
            spellings.setdefault(folded(name), []).append(name)
        for key, names in spellings.items():
            if key not in self._by_folded_name and len(names) == 1:
                continue
            if key not in self._by_folded_name:
                names.sort(key=lambda name: next(rows_with_values(flat[name], deciding), math.inf))
            known = self._by_folded_name.get(key) or names.pop(0)
            for name in names:
                if known not in flat:
                    flat[known] = flat.pop(name)
                    continue
                ours, theirs = values_of(flat[known]), values_of(flat[name])
                both = set(rows_with_values(ours, deciding)) & set(rows_with_values(theirs, None))
                for row in range(min(both, default=len(ours))):
                    ours[row], theirs[row] = theirs[row] if ours[row] is None else ours[row], None
                flat[known], flat[name] = ours, theirs

    def _read_the_rest(
        self,
        name: str,
        kind: str,
        values: list[Any],
        read: shortcuts.Read,
        length: int,
        errors: dict[int, str],
    ) -> None:
        """Add the `values` of the rows that a short cut has left to what it has read."""
        seen: dict[str, Flat] = {}
        events = []
        for row, value in zip(read.left.tolist(), values, strict=True):
            try:
                if type(value) is not str:
                    events.append(self.features(name, kind, value))
                else:
                    events.append(
                        seen.get(value) or seen.setdefault(value, self.features(name, kind, value))
                    )
            except EventError as error:
                events.append({})
                errors[row] = str(error)
        numbers, strings = split_columns(events)
        for part in numbers.keys() | (read.numbers.keys() & {name}):
            merged = np.array(read.numbers.get(part, np.full(length, np.nan)), np.float64)
            merged[read.left], read.numbers[part] = numbers.get(part, np.nan), merged
        for part in strings.keys() | (read.strings.keys() & {name}):
            spans, text = read.strings.get(part, (np.zeros((length, 2), np.int64), b""))
            more, spans = strings.get(part, Strings(np.zeros(2, np.int64), b"")), spans.copy()
            spans[read.left], read.strings[part] = (
                more.spans + len(text),
                Strings(spans, text + more.text),
            )

    def times(self, name: str, given: Any, errors: dict[int, str]) -> Array:
        """A column of event times in seconds since 1970, with NaN where there is none."""
        column = shortcuts.packed(unpacked(given))
        if isinstance(column, Moments):
            return column.utc
        if isinstance(column, Strings):
            moments, left = shortcuts.moments_in(column)
            times = moments.utc
            if len(left):
                times[left], odd = shortcuts.numbers_in(
                    Strings(column.spans[left], column.text), "."
                )
                left = left[odd]
        else:
            is_list = type(column) is list
            times = np.full(len(column), np.nan) if is_list else column.astype(np.float64)
            left = np.arange(len(column) * is_list)
        left = np.union1d(left, np.flatnonzero(np.abs(times) >= 1e20)).astype(np.int64)
        for _ in range(3):  # milliseconds, microseconds and nanoseconds
            times[np.abs(times) > cells.MOST_SECONDS] /= 1000
        for row, value in zip(left.tolist(), values_of(column, given, left), strict=True):
            try:
                times[row] = cells.epoch_seconds(value, self.day_first)
            except (ValueError, OverflowError, TypeError) as error:
                times[row], errors[row] = np.nan, f"column {name!r}: {error}"
        return times

    # Saving.

    def export(self) -> dict[str, Any]:
        kept = {
            "types": dict(self.types),
            "layout": self.layout,
            "time": self.time,
            "literal": self.literal,
        }
        return kept | {"decimal": self.decimal, "day_first": self.day_first}

    def restore(self, header: Mapping[str, Any], classes: list[Any]) -> None:
        self.types, self.labels = {}, Labels(classes)
        self.adopt(header["types"] | self.declared)
        self.time, self.literal = header.get("time"), dict(header.get("literal", {}))
        self.layout, self.decimal, self.day_first = (
            header[name] for name in ("layout", "decimal", "day_first")
        )


def _first_type(column: Any, given: Any, untyped: bool, deciding: Array | None) -> str | None:
    for row in rows_with_values(column, deciding):
        if holds_categories(given):
            return "category"
        if isinstance(column, np.ndarray | Moments):
            return "time" if isinstance(column, Moments) else "number"
        if kind := types.type_of(values_of(column, given, [row]), untyped):
            return kind
    return None
