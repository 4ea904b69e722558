"""Settles column types, the decimal mark and the order of dates from a source's first rows."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from streamnb.errors import EventError, SettingsError

from . import shortcuts, types
from .reader import Reader
from .rows import Strings
from .tables import holds_categories, rows_with_values, values_of

_FEW = 20


def settle_types(
    reader: Reader,
    sample: Sequence[Mapping[str, Any]],
    skipped: Container[str],
    untyped: bool,
    categories: Iterable[str],
) -> dict[str, list[Any]]:
    """Give each new column of these batches the type of most of its values. Returns them."""
    values: dict[str, list[Any]] = {}
    flats = [reader.flat_columns(columns, skipped, {}) for columns in sample]
    for name in dict.fromkeys(name for flat in flats for name in flat):
        parts = [
            (flat[name], given.get(name))
            for flat, given in zip(flats, sample, strict=True)
            if name in flat
        ]
        # Where all are plain numbers, a few stand for them, which saves a wide table's time.
        few = all(_is_plain_numbers(column) for column, _ in parts)
        present = (
            value
            for column, given in parts
            for value in values_of(
                column, given, list(islice(rows_with_values(column, None), _FEW)) if few else ...
            )
        )
        values[name] = list(islice(present, _FEW if few else None))
    names = {*categories, *(n for given in sample for n, c in given.items() if holds_categories(c))}
    for name, some in values.items():
        known = reader.known_name(name)
        if known is None or (known != name and any(_share_a_row(f, known, name) for f in flats)):
            kind = "category" if name in names else types.type_of(some, untyped)
            reader.adopt({name: kind} if kind and not reader.is_only_a_clock(name, kind) else {})
    return values


def settle_spelling(
    reader: Reader,
    values: Mapping[str, list[Any]],
    stamps: Mapping[str, list[Any]],
    decimal: str | None,
    day_first: bool | None,
) -> None:
    """The decimal mark and the order of day and month. `stamps` are the event times.

    A setting wins over what these values show, which wins over what an earlier source showed.
    """

    def strings(kind: str, more: Mapping[str, list[Any]]) -> dict[str, list[str]]:
        columns = {
            n: v for n, v in values.items() if reader.types.get(reader.known_name(n) or n) == kind
        }
        return {n: [v for v in some if type(v) is str] for n, some in {**columns, **more}.items()}

    numbers, times = strings("number", {}), strings("time", stamps)
    shown = types.decimal_of([text for some in numbers.values() for text in some])
    reader.decimal = decimal or shown or reader.decimal
    order = types.day_first_of(text for some in times.values() for text in some)
    reader.day_first = next(
        (o for o in (day_first, order, reader.day_first) if o is not None), None
    )
    unsettled = {"number": numbers if reader.decimal is None else {}}
    for kind, columns in (unsettled | {"time": times if reader.day_first is None else {}}).items():
        for name, texts in columns.items():
            try:
                for text in dict.fromkeys(texts):
                    reader.features(name, kind, text)
            except EventError as error:
                raise SettingsError(error) from None


def _share_a_row(columns: Mapping[str, Any], one: str, other: str) -> bool:
    first, second = (set(rows_with_values(columns.get(name, []))) for name in (one, other))
    return bool(first & second)


def _is_plain_numbers(column: Any) -> bool:
    if isinstance(column, Strings):
        return not len(shortcuts.numbers_in(column, ".")[1])
    return isinstance(column, np.ndarray)
