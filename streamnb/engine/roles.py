"""The columns that are not features: the label, the id, the time and the weight."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import Settings
from streamnb.features import cells
from streamnb.features.labels import as_label
from streamnb.features.reader import folded
from streamnb.features.tables import as_list, columns_of
from streamnb.features.values import as_mapping, is_missing, transpose
from streamnb.kernels.shapes import Array
from streamnb_connectors.batch import WEIGHT, Batch

from .messages import Column

type Columns = Mapping[str, Column]


def columns_in(batch: Batch) -> Columns:
    return transpose(batch.events) if isinstance(batch.events, list) else columns_of(batch.events)


def match(name: str, columns: Collection[str]) -> str | None:
    """The column of this name, whatever its letter case and stray spaces. None if there is none."""
    if name in columns:
        return name
    return next((column for column in columns if folded(column) == folded(name)), None)


def find_column(columns: Columns, name: str | None) -> Column | None:
    """A column by its name, which may be a dotted path into nested values."""
    if name is None:
        return None
    if (found := match(name, columns)) is not None:
        return columns[found]
    head, *path = name.split(".")
    if not path or (found := match(head, columns)) is None:
        return None
    values = as_list(columns[found])
    for key in path:
        values = [(as_mapping(value) or {}).get(key) for value in values]
    return values


def scalars(column: Column, name: str, errors: dict[int, str]) -> Column:
    """A column of labels, ids or keys, as values that a record can hold."""
    if isinstance(column, pl.Series):
        if column.dtype.is_integer() or column.dtype.is_float():
            return column
        if column.dtype in (pl.String, pl.Boolean, pl.Enum):
            return column
    values = as_list(column)
    if not set(map(type, values)) <= {str, int, float, bool, type(None)}:
        for row, value in enumerate(values):
            try:
                values[row] = as_label(value)
            except TypeError:
                errors[row], values[row] = (
                    f"column {name!r} must be a string, a number or a bool",
                    None,
                )
    return values


def weights_in(column: Column | None, decimal: str | None) -> Array | None:
    """A row without a weight weighs 1. What is not a number becomes NaN, which is refused."""
    if column is None:
        return None
    if isinstance(column, pl.Series) and decimal != "," and column.dtype != pl.Object:
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.null_count() == column.null_count():
            return numbers.fill_null(1.0).to_numpy()
    read = (
        1.0 if v in (None, "") else cells.number(str(v), decimal or ".") for v in as_list(column)
    )
    return np.array([value if isinstance(value, float) else np.nan for value in read])


class Roles(dict[str, str]):
    """Each role's column."""

    def __init__(self, settings: Settings) -> None:
        given = settings.columns
        names = {
            "label": settings.label,
            "id": given.id,
            "time": given.time,
            "weight": given.weight,
        }
        super().__init__({role: name for role, name in names.items() if name is not None})

    def cells(self, batch: Batch, role: str) -> list[Any]:
        column = find_column(columns_in(batch), self.get(role))
        return [None] * len(batch) if column is None else as_list(column)

    def given(self, batches: list[Batch], role: str) -> list[Any]:
        """The values that are not missing."""
        values = (value for batch in batches for value in self.cells(batch, role))
        return [value for value in values if not is_missing(value)]

    def without_labels(self, batch: Batch) -> list[dict[str, Any]]:
        def without(event: Any, path: list[str]) -> Any:
            if not isinstance(event, dict) or not path:
                return event
            kept = {name: value for name, value in event.items() if folded(name) != ".".join(path)}
            return {n: without(v, path[1:]) if folded(n) == path[0] else v for n, v in kept.items()}

        return [without(event, folded(self["label"]).split(".")) for event in batch.events]


class NotFeatures:
    """The names that the reader is to skip. It answers `in`."""

    def __init__(self, roles: Roles, ignored: list[str], key: str | None) -> None:
        names = [name for role, name in roles.items() if role != "time"] + [*ignored, WEIGHT]
        self._names = frozenset(map(folded, names)) - {key and folded(key)}
        self._inside = tuple(f"{name}." for name in ignored)

    def __contains__(self, name: Any) -> bool:
        return folded(name) in self._names or name.startswith(self._inside)
