"""Encoded events: what the kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamnb.kernels.shapes import Array


@dataclass(slots=True)
class Rows:
    """A column that holds both numbers and strings appears under both lists of names."""

    number_names: list[str]
    numbers: Array  # [row, column]; NaN is missing
    string_names: list[str]
    spans: Array  # [row, column, start and end] in `text`; an empty span is missing
    text: bytes

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, which: Array | slice) -> "Rows":
        numbers, spans = self.numbers[which], self.spans[which]
        return Rows(self.number_names, numbers, self.string_names, spans, self.text)

    def strings(self, name: str) -> list[str]:
        """One string column's values, with "" for missing."""
        if name not in self.string_names:
            return [""] * len(self)
        starts, ends = self.spans[:, self.string_names.index(name)].T.tolist()
        return [self.text[start:end].decode() for start, end in zip(starts, ends, strict=True)]

    def events(self) -> list[dict[str, Any]]:
        """Flat events that encode to these rows again."""
        names = self.number_names
        rows = zip(*self.numbers.T.tolist(), strict=True) if names else [()] * len(self)
        events: list[dict[str, Any]] = [dict(zip(names, row)) for row in rows]  # noqa: B905 (strict is slow)
        for row, column in zip(
            *map(np.ndarray.tolist, np.nonzero(np.isnan(self.numbers))), strict=True
        ):
            del events[row][names[column]]
        for name in self.string_names:
            for event, value in zip(events, self.strings(name), strict=True):
                if value:
                    event[name] = value
        return events

    def compacted(self) -> "Rows":
        """A copy that holds only its own text, to keep after its batch is gone."""
        starts, lengths = self.spans[..., 0].ravel(), np.diff(self.spans).ravel()
        text = np.frombuffer(self.text, np.uint8)[ranges(starts, lengths)].tobytes()
        spans = spans_of(lengths).reshape(self.spans.shape)
        return Rows(self.number_names, self.numbers.copy(), self.string_names, spans, text)


def ranges(starts: Array, lengths: Array) -> Array:
    """The indices of all these ranges, one after another."""
    offsets = np.cumsum(lengths) - lengths
    indices: Array = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return indices


def spans_of(lengths: Array, offset: int = 0) -> Array:
    """Spans of strings that lie end to end."""
    ends = np.cumsum(lengths, dtype=np.int64) + offset
    return np.stack([ends - lengths, ends], axis=-1)


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Rows one below another, over the union of their columns."""
    if len(parts) == 1:
        return parts[0]
    number_at = _places([part.number_names for part in parts])
    string_at = _places([part.string_names for part in parts])
    length = sum(map(len, parts))
    numbers = np.full((length, len(number_at)), np.nan)
    spans = np.zeros((length, len(string_at), 2), np.int64)
    row = offset = 0
    for part in parts:
        here = slice(row, row + len(part))
        numbers[here, [number_at[name] for name in part.number_names]] = part.numbers
        spans[here, [string_at[name] for name in part.string_names]] = part.spans + offset
        row, offset = here.stop, offset + len(part.text)
    return Rows(list(number_at), numbers, list(string_at), spans, b"".join(p.text for p in parts))


def _places(lists: list[list[str]]) -> dict[str, int]:
    names = dict.fromkeys(name for names in lists for name in names)
    return {name: place for place, name in enumerate(names)}
