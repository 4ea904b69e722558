"""Events after they have been read: the form that the kernels take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from streamnb.kernels.shapes import Array

from .values import Flat, transpose


class Strings(NamedTuple):
    """A column of strings, as the start and end of each in one run of UTF-8. Empty is missing."""

    spans: Array
    text: bytes

    @classmethod
    def of(cls, values: list[str]) -> Self:
        joined = "".join(values)
        cells = values if joined.isascii() else [v.encode(errors="replace") for v in values]
        lengths = np.fromiter(map(len, cells), np.int64, len(values))
        return cls(spans_of(lengths), joined.encode(errors="replace"))

    @property
    def data(self) -> Array:
        return np.frombuffer(self.text, np.uint8)

    def take(self, which: Any) -> list[str]:
        starts, ends = self.spans[which].T.tolist()
        return [self.text[start:end].decode() for start, end in zip(starts, ends, strict=True)]


@dataclass(slots=True)
class Rows:
    """A column that holds both numbers and strings appears under both lists of names."""

    number_names: list[str]
    numbers: Array  # [row, column]; NaN is missing
    string_names: list[str]
    spans: Array  # [row, column, start and end] in `text`; an empty span is missing
    text: bytes
    # Further arrays with a row for each event: its `times`, and what the model noted on scoring it.
    notes: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, numbers: Mapping[str, Any], strings: Mapping[str, Strings], length: int) -> Self:
        matrix, spans = np.empty((len(numbers), length)), np.empty((len(strings), length, 2), "i8")
        for at, values in enumerate(numbers.values()):
            matrix[at] = values
        offsets = accumulate((len(column.text) for column in strings.values()), initial=0)
        for at, (column, offset) in enumerate(zip(strings.values(), offsets, strict=False)):
            np.add(column.spans, offset, out=spans[at])
        text = b"".join(column.text for column in strings.values())
        return cls(list(numbers), matrix.T, list(strings), spans.transpose(1, 0, 2), text)

    @classmethod
    def of_events(cls, events: Sequence[Flat]) -> Self:
        """From events that have been read already, and so hold only floats and strings."""
        return cls.of(*split_columns(events), len(events))

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, which: Array | slice) -> Rows:
        notes = {name: array[which] for name, array in self.notes.items()}
        return replace(self, numbers=self.numbers[which], spans=self.spans[which], notes=notes)

    def add_numbers(self, names: list[str], numbers: Array) -> None:
        self.numbers = np.hstack([self.numbers, numbers]) if self.number_names else numbers
        self.number_names = self.number_names + names

    def widen_notes(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """The notes of this name, padded with zeros to at least this shape for each row."""
        old = self.notes.get(name)
        if old is None or old.shape[1:] < shape:
            self.notes[name] = np.zeros((len(self), *shape), dtype)
            if old is not None:
                self.notes[name][:, : old.shape[1]] = old
        return self.notes[name]

    def strings(self, name: str) -> list[str]:
        """One string column's values, with "" for missing."""
        if name not in self.string_names:
            return [""] * len(self)
        return Strings(self.spans[:, self.string_names.index(name)], self.text).take(...)

    def has_strings(self, places: list[int]) -> Array:
        """[row, column]: whether the string columns at these places have a value."""
        present: Array = self.spans[:, places, 1] > self.spans[:, places, 0]
        return present

    def events(self) -> list[Flat]:
        """The reverse of `of_events`."""
        names = self.number_names
        rows = zip(*self.numbers.T.tolist(), strict=True) if names else [()] * len(self)
        events: list[Flat] = [dict(zip(names, row)) for row in rows]  # noqa: B905 (strict is slow)
        for row, column in np.argwhere(np.isnan(self.numbers)).tolist():
            del events[row][names[column]]
        for name in self.string_names:
            for event, value in zip(events, self.strings(name), strict=True):
                if value:
                    event[name] = value
        return events

    def compacted(self) -> Rows:
        """A copy that holds only its own text, to keep after its batch is gone."""
        starts, lengths = self.spans[..., 0].ravel(), np.diff(self.spans).ravel()
        text = np.frombuffer(self.text, np.uint8)[ranges(starts, lengths)].tobytes()
        spans = spans_of(lengths).reshape(self.spans.shape)
        return replace(self, numbers=self.numbers.copy(), spans=spans, text=text)


def split_columns(events: Sequence[Flat]) -> tuple[dict[str, Array], dict[str, Strings]]:
    """The columns of numbers and the columns of strings in events that have been read."""
    numbers, strings = {}, {}
    for name, values in transpose(events).items():
        if str in (kinds := set(map(type, values))):
            strings[name] = Strings.of([v if type(v) is str else "" for v in values])
            values = [None if type(v) is str else v for v in values]
        if float in kinds:
            numbers[name] = np.array(values, np.float64)
    return numbers, strings


def ranges(starts: Array, lengths: Array) -> Array:
    """The indices of all these ranges, one after another."""
    offsets = np.cumsum(lengths) - lengths
    indices: Array = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return indices


def spans_of(lengths: Array) -> Array:
    """Spans of strings that lie end to end."""
    spans = np.zeros((len(lengths), 2), np.int64)
    np.cumsum(lengths, out=spans[:, 1])
    spans[1:, 0] = spans[:-1, 1]
    return spans


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Rows one below another, over the union of their columns."""
    if len(parts) == 1:
        return parts[0]
    number_at = _places([part.number_names for part in parts])
    string_at = _places([part.string_names for part in parts])
    length = sum(map(len, parts))
    numbers = np.full((len(number_at), length), np.nan).T  # by columns, as the parts mostly lie
    spans = np.zeros((len(string_at), length, 2), np.int64).transpose(1, 0, 2)
    row = offset = 0
    for part in parts:
        here = slice(row, row + len(part))
        numbers[here, [number_at[name] for name in part.number_names]] = part.numbers
        for at, name in enumerate(part.string_names):
            np.add(part.spans[:, at], offset, out=spans[here, string_at[name]])
        row, offset = here.stop, offset + len(part.text)
    rows = Rows(list(number_at), numbers, list(string_at), spans, b"".join(p.text for p in parts))
    for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
        for name, array in part.notes.items():
            whole = rows.widen_notes(name, array.shape[1:], array.dtype)
            whole[(slice(end - len(part), end), *map(slice, array.shape[1:]))] = array
    return rows


def _places(lists: list[list[str]]) -> dict[str, int]:
    names = dict.fromkeys(name for names in lists for name in names)
    return {name: place for place, name in enumerate(names)}
