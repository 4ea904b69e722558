"""The columns that are not features: the label, the id, the time and the weight."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import Settings
from streamnb.encoding.events import is_missing
from streamnb.encoding.tables import factorise
from streamnb.kernels.shapes import Array
from streamnb_connectors.batch import Batch

from . import cells
from .messages import Column, as_list

_LABEL_TYPES = {str, int, float, bool, type(None)}


def folded(name: Any) -> str:
    return str(name).strip().casefold()


def match(name: str, columns: Collection[Any]) -> Any:
    """The column of this name, whatever its letter case and stray spaces. None if there is none."""
    if name in columns:
        return name
    return next((column for column in columns if folded(column) == folded(name)), None)


def find_column(batch: Batch, name: str) -> Column | None:
    """A column by its name, which may be a dotted path into nested values."""
    events, (head, *path) = batch.events, name.split(".")
    names = events.columns if isinstance(events, pl.DataFrame) else set().union(*events)
    if (found := match(name, names)) is not None:
        path = []
    elif (found := match(head, names)) is None:
        return None
    column = events[found] if isinstance(events, pl.DataFrame) else [e.get(found) for e in events]
    for key in path:
        column = [
            value.get(key) if isinstance(value, Mapping) else None for value in as_list(column)
        ]
    return column


def identifiers(batch: Batch, name: str | None, errors: dict[int, str]) -> Column | None:
    """A column of ids or keys, as they were given."""
    if name is None:
        return None
    column = find_column(batch, name)
    if isinstance(column, pl.Series):
        is_cells = batch.untyped and column.dtype == pl.String
        return column.str.strip_chars().replace("", None) if is_cells else column
    if column and not {dict, list}.isdisjoint(map(type, column)):
        for row in (row for row, value in enumerate(column) if type(value) in (dict, list)):
            errors[row], column[row] = f"column {name!r} must be a string or a number", None
    return column or [None] * len(batch)


class Roles(dict[str, str]):
    """Each role's column. The methods note what is wrong with a row in `errors`."""

    def __init__(self, settings: Settings) -> None:
        given = settings.columns
        names = {
            "label": settings.label,
            "id": given.id,
            "time": given.time,
            "weight": given.weight,
        }
        super().__init__({role: name for role, name in names.items() if name is not None})

    def column(self, batch: Batch, role: str) -> Column | None:
        return find_column(batch, self[role]) if role in self else None

    def cells(self, batch: Batch, role: str) -> list[Any]:
        column = self.column(batch, role)
        return [None] * len(batch) if column is None else as_list(column)

    def given(self, batches: Sequence[Batch], role: str) -> list[Any]:
        """The values that are not missing."""
        return [
            value for batch in batches for value in self.cells(batch, role) if not is_missing(value)
        ]

    def without_labels(self, batch: Batch) -> list[dict[str, Any]]:
        def without(event: Any, path: list[str]) -> Any:
            if not isinstance(event, dict) or not path:
                return event
            kept = {name: value for name, value in event.items() if folded(name) != ".".join(path)}
            return {n: without(v, path[1:]) if folded(n) == path[0] else v for n, v in kept.items()}

        return [without(event, folded(self["label"]).split(".")) for event in batch.events]

    def labels(
        self, column: Column, is_code: bool, errors: dict[int, str]
    ) -> tuple[list[Any], Array]:
        """The distinct labels, and each row's place among them or -1."""
        if isinstance(column, pl.Series):
            kind = column.dtype
            if kind.is_nested() or kind == pl.Object:
                column = column.to_list()
            elif not (kind.is_integer() or kind.is_float() or kind in (pl.Boolean, pl.Enum)):
                column = column.cast(pl.String)
        if isinstance(column, list) and not set(map(type, column)) <= _LABEL_TYPES:
            column = [value.item() if isinstance(value, np.generic) else value for value in column]
            for row in (row for row, value in enumerate(column) if type(value) not in _LABEL_TYPES):
                if not is_missing(column[row]):
                    errors[row] = f"column {self['label']!r} must be a string, a number or a bool"
                column[row] = None
        values, places = factorise(column)
        for place, value in enumerate(values):
            if isinstance(value, str):
                values[place] = value.strip()
                if cells.category(value, is_code) is None:
                    places = np.where(places == place, -1, places)
        return values, places

    def times(self, batch: Batch, day_first: bool | None, errors: dict[int, str]) -> Array:
        """When each event happened: by the time column, else by the broker, else NaN."""
        if "time" not in self:
            return np.full(len(batch), np.nan) if batch.times is None else batch.times
        column, times = self.column(batch, "time"), np.full(len(batch), np.nan)
        if isinstance(column, pl.Series) and (
            column.dtype.is_numeric() or column.dtype == pl.String
        ):
            times = column.cast(pl.Float64, strict=False).to_numpy(writable=True)
        others = np.flatnonzero(
            ~(np.abs(times) <= cells.MOST_SECONDS)
        ).tolist()  # than plain seconds
        values = self.cells(batch, "time") if others else []
        for row in others:
            try:
                times[row] = cells.epoch_seconds(values[row], day_first)
            except (ValueError, OverflowError) as error:
                errors[row] = f"column {self['time']!r}: {error}"
                times[row] = np.nan
        return times

    def weights(self, batch: Batch, decimal: str | None) -> Array | None:
        """A row without a weight weighs 1. What is not a number becomes NaN, which is refused."""
        column = self.column(batch, "weight")
        if column is None:
            return None
        if isinstance(column, pl.Series) and decimal != ",":
            numbers = column.cast(pl.Float64, strict=False)
            if numbers.null_count() == column.null_count():
                return numbers.fill_null(1.0).to_numpy()
        read = (
            1.0 if v in (None, "") else cells.number(str(v), decimal or ".")
            for v in as_list(column)
        )
        return np.array([value if isinstance(value, float) else np.nan for value in read])
