"""The one table of labels, which the model, the metrics and the waiting events all go by."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
lazy import polars as pl

from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES

from . import cells
from .tables import as_list, can_use_polars, library_of, unpacked
from .values import is_missing, plain, text_of

TOO_MANY = f"more classes than the limit of {MAX_CLASSES:,}; is the label a quantity?"
_WHOLE = re.compile(r"(-?\d+)\.0+")
_SIMPLE = {str, int, float, bool, type(None)}


def label_text(label: Any) -> str:
    """One spelling for 1, "1" and "1.0", and one for True, "true" and "TRUE"."""
    text = unicodedata.normalize("NFKC", text_of(label)).strip()
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def class_name(label: Any) -> str:
    """The same for all labels of one class. True is 1 and False is 0, as in Python."""
    return {"true": "1", "false": "0"}.get(text := label_text(label), text)


def by_label_text[T](values: Mapping[Any, T]) -> dict[str, T]:
    return {label_text(label): value for label, value in values.items()}


class Labels:
    """A label gets its number when it is first met, and becomes a class when it is first learned.

    `class_of` and `number_of` translate between the two. Each gives -1 for -1.
    """

    def __init__(self, classes: Iterable[Any] = ()) -> None:
        self.classes = list(classes)
        self.na_is_a_class = True  # a job decides it by its first rows: Namibia, or missing?
        self.literal: list[str] = []  # labels such as "null" that a file has declared
        self.renumber(self.classes)

    def renumber(self, values: Iterable[Any]) -> None:
        """Number the labels in this order, and forget any others that are not classes."""
        self.values = list(values)
        self._numbers: dict[str, int] = {
            class_name(v): n for n, v in reversed(list(enumerate(self.values)))
        }
        self.class_of, self.number_of = np.full((2, 2 * MAX_CLASSES + 1), -1)
        for place, label in reversed(list(enumerate(self.classes))):
            if self.find(label) < 0:
                self._add(label)
            self.class_of[self.find(label)], self.number_of[place] = place, self.find(label)

    def _add(self, label: Any) -> None:
        self._numbers[class_name(label)] = len(self.values)
        self.values.append(label.item() if isinstance(label, np.generic) else label)

    def find(self, label: Any) -> int:
        return self._numbers.get(class_name(label), -1)

    def number(self, label: Any) -> int:
        """A label's number, given now if it is new. -1 if that would pass the limit of classes."""
        if self.find(label) < 0 and len(self.values) < MAX_CLASSES:
            self._add(label)
        return self.find(label)

    def make_class(self, number: int) -> None:
        self.class_of[number], self.number_of[len(self.classes)] = len(self.classes), number
        self.classes.append(self.values[number])

    def read(self, column: Any) -> tuple[list[Any], Array]:
        """A column's distinct labels, and each row's place among them: -1 where it has none."""
        values, places = _factorise(column)
        is_code = self.na_is_a_class

        def is_label(text: str) -> bool:
            return (
                bool(cells.category(text, is_code)) or text in self.literal or self.find(text) >= 0
            )

        kept = [
            at
            for at, value in enumerate(values)
            if (is_label(value) if isinstance(value, str) else not is_missing(value))
        ]
        if len(kept) < len(values):
            renumbered = np.full(len(values) + 1, -1)
            renumbered[kept] = np.arange(len(kept))
            places = renumbered[places]
        return [v.strip() if type(v := values[at]) is str else v for at in kept], places

    def numbers(self, values: list[Any], places: Array) -> Array:
        """The number of each row's label, as `read` gave them. New ones go by their first rows."""
        numbers = np.array([*map(self.find, values), -1])
        if (numbers[:-1] < 0).any():
            first = np.full(len(values) + 1, len(places))
            first[places[::-1]] = np.arange(len(places))[::-1]
            for place in np.argsort(first[:-1])[: (first[:-1] < len(places)).sum()].tolist():
                numbers[place] = self.number(values[place])
        found: Array = numbers[places]
        return found


def _factorise(column: Any) -> tuple[list[Any], Array]:
    if getattr(column, "ndim", 1) == 2 or hasattr(column, "columns"):  # a table of one column
        column = np.asarray(column).ravel()
    if library_of(column) == "polars" and column.dtype in (pl.String, pl.Enum) and can_use_polars():
        if column.dtype == pl.String:
            column = column.cast(pl.Enum(column.unique().drop_nulls()))
        places = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return column.dtype.categories.to_list(), places
    is_whole = (
        hasattr(column, "null_count")
        and "int" in str(getattr(column, "type", None) or column.dtype).lower()
    )
    if isinstance(array := unpacked(column), np.ndarray) and array.ndim == 1:
        distinct = np.sort(np.unique_values(array))
        labels = [int(v) if is_whole and v == v else v for v in distinct.tolist()]
        return labels, np.searchsorted(distinct, array)
    values = as_list(column)
    if not set(map(type, values)) <= _SIMPLE:
        values = [
            v.item() if isinstance(v, np.generic) else None if is_missing(v) else v for v in values
        ]
    seen: dict[Any, int] = {}
    places = np.array([seen.setdefault(value, len(seen)) for value in values], np.int64)
    return list(seen), places


def as_label(value: Any) -> Any:
    """A label from an event, as a value that a record can hold. Raises `TypeError` for others."""
    if type(value := plain(value)) in (dict, list):
        raise TypeError
    return value if type(value) in _SIMPLE else str(value)
