"""Takes the columns out of pandas, polars and Arrow tables, and puts results back in one."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from streamnb.errors import EventError
from streamnb.kernels.shapes import Array

from .rows import Strings, spans_of
from .values import flatten, text_of

_IMPORTED_BY = os.getpid()
_SHORT = 1500  # rows; below it, polars' cost for each call outweighs its speed


class Moments(NamedTuple):
    """A column of times in seconds since 1970, in UTC and as the local clock showed them."""

    utc: Array
    local: Array
    has_hour: Array


def library_of(table: Any) -> str:
    library = type(table).__module__.partition(".")[0]
    return library if library in ("pandas", "polars", "pyarrow") else "numpy"


def can_use_polars() -> bool:
    """A forked process lacks polars' threads, so any work that polars gave them would hang."""
    return os.getpid() == _IMPORTED_BY


def columns_of(table: Any) -> dict[str, Any]:
    """A table's columns by name. An array's are named by their numbers."""
    library = library_of(table)
    if library == "numpy":
        dense = table.toarray() if hasattr(table, "toarray") else table  # SciPy's sparse matrices
        array = dense if isinstance(dense, np.ndarray) else np.array(dense, dtype=object)
        if array.dtype.names:
            return {name: array[name] for name in array.dtype.names}
        if array.ndim != 2:
            raise EventError("X must be a pandas, polars or Arrow table, or a 2-D array")
        return {str(at): column for at, column in enumerate(np.asarray(array).T)}
    if not hasattr(table, "columns"):
        table = (
            table.to_frame() if hasattr(table, "to_frame") else sys.modules[library].table(table)
        )
    if library == "polars":
        table = table.collect() if isinstance(table, pl.LazyFrame) else table
        return dict(zip(table.columns, table.get_columns(), strict=True))
    pairs = table.items() if library == "pandas" else zip(table.schema.names, table.columns)  # noqa: B905
    named = [(".".join(map(str, n)) if type(n) is tuple else str(n), c) for n, c in pairs]
    if len(columns := dict(named)) < len(named):
        ((repeated, _),) = Counter(name for name, _ in named).most_common(1)
        raise EventError(f"column {repeated!r} is given twice")
    return columns


def is_unnamed(table: Any) -> bool:
    """Whether a table's columns have only their places to go by."""
    if library_of(table) == "pandas":
        return type(getattr(table, "columns", None)).__name__ == "RangeIndex"
    return library_of(table) == "numpy" and not getattr(
        getattr(table, "dtype", None), "names", None
    )


def holds_categories(column: Any) -> bool:
    """Whether the table itself says so."""
    dtype = getattr(column, "dtype", None) if not hasattr(column, "type") else column.type
    return type(dtype).__name__ in ("CategoricalDtype", "DictionaryType", "Categorical", "Enum")


def unpacked(column: Any) -> Any:
    """A column as an array of numbers, `Strings` or `Moments` if it can be, or else as a list."""
    library = "" if type(column) is list else library_of(column)
    if library == "polars":
        return _from_polars(column)
    if library == "pyarrow":
        return (
            _from_polars(pl.Series(column))
            if _is_simple(column) and can_use_polars()
            else as_list(column)
        )
    if library == "pandas":
        if isinstance(column.dtype, np.dtype):
            return unpacked(column.to_numpy())
        column = column.to_numpy(object, na_value=None)
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype.kind == "M":
        seconds = (column.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        by_day = np.datetime_data(column.dtype)[0] in "YMWD"
        return Moments(seconds, seconds, np.full(len(column), not by_day))
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, "s")
    return column if column.dtype.kind in "fiu" else column.tolist()


def strings_together(columns: Mapping[str, Any]) -> dict[str, Strings]:
    """A wide table's columns of strings, unpacked in one go. A narrow table gains nothing by it."""
    if len(columns) < 100 or not can_use_polars():
        return {}
    own = {n: c for n, c in columns.items() if library_of(c) == "polars" and c.dtype == pl.String}
    if not (own and 0 < len(next(iter(own.values()))) < _SHORT):
        return {}
    spans, text = _from_polars(pl.concat(own.values(), rechunk=True))
    return {
        name: Strings(some - some[0, 0], text[some[0, 0] : some[-1, 1]])
        for name, some in zip(own, spans.reshape(len(own), -1, 2), strict=True)
    }


def _is_simple(column: Any) -> bool:
    """Whether an Arrow column is flat, and of a type that polars has."""
    kind = column.type
    return not (hasattr(kind, "extension_name") or kind.num_fields or "256" in str(kind))


def _from_polars(column: pl.Series) -> Any:
    dtype = column.dtype
    if dtype.is_float() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)):
        chunks = [chunk.to_numpy() for chunk in column.get_chunks()] or [np.zeros(0)]
        array = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        rounded = dtype.is_integer() and column.has_nulls() and (np.abs(array) >= 2**53).any()
        return column.to_list() if rounded else array
    if not can_use_polars():
        return column.to_list()
    if dtype in (pl.Date, pl.Datetime) and getattr(dtype, "time_zone", None):
        local = unpacked(column.dt.replace_time_zone(None).to_numpy())
        return local._replace(utc=unpacked(column.to_numpy()).utc)
    if dtype in (pl.Date, pl.Datetime):
        return unpacked(column.to_numpy())
    if dtype == pl.String and len(column) < _SHORT:
        return Strings.of((column.fill_null("") if column.has_nulls() else column).to_list())
    if dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum):
        cells = column.cast(pl.String)
        cells = cells.fill_null("") if cells.has_nulls() else cells
        text = cells.str.join("").cast(pl.Binary).item()
        return Strings(spans_of(cells.str.len_bytes().to_numpy()), text)
    return column.to_list()


def as_list(column: Any) -> list[Any]:
    if type(column) is list:
        return column
    if library_of(column) == "pyarrow":
        return list(column.to_pylist(maps_as_pydicts="lossy"))
    if library_of(column) == "polars":
        return list(column.to_list())
    return (
        column.tolist()
        if getattr(column, "dtype", np.dtype("m8")).kind not in "mM"
        else list(column)
    )


def values_of(column: Any, given: Any = None, rows: Any = ...) -> list[Any]:
    """Some rows of a column as plain values, with None where one is missing."""
    if isinstance(column, Strings):
        return [value or None for value in column.take(rows)]
    if isinstance(column, np.ndarray):
        return [value if value == value else None for value in column[rows].tolist()]
    if isinstance(column, Moments):
        values = as_list(column.local.astype("M8[s]") if given is None else given)
        column = [flatten({"": value}, {}).get("") for value in values]
    return [
        None if value == "" or value != value else value
        for value in (column if rows is ... else map(column.__getitem__, rows))
    ]


def rows_with_values(column: Any, among: Array | None = None) -> Iterator[int]:
    if isinstance(column, Strings):
        present = column.spans[:, 1] > column.spans[:, 0]
    elif type(column) is list:
        present = np.array([value is not None for value in values_of(column)], bool)
    else:
        present = ~np.isnan(column.utc if isinstance(column, Moments) else column)
    return iter(np.flatnonzero(present if among is None else present & among))


def as_polars(table: Any) -> pl.DataFrame:
    """Any table as one that a source can slice. Columns that polars cannot hold stay as objects."""

    def series(name: str, column: Any) -> pl.Series:
        if isinstance(column, pl.Series):
            return column
        if library_of(column) == "pyarrow" and _is_simple(column):
            return pl.Series(name, column)
        values = unpacked(column)
        if holds_categories(column):
            texts = [None if v is None or v != v else text_of(v) for v in as_list(column)]
            return pl.Series(name, texts, pl.Categorical)
        if type(values) is not list:
            return pl.Series(name, values if isinstance(values, np.ndarray) else column)
        is_text = set(map(type, values)) <= {str, type(None)}
        return pl.Series(name, values, pl.String if is_text else pl.Object)

    return pl.DataFrame([series(*pair) for pair in columns_of(table).items()])


def probabilities_like(table: Any, probabilities: Array, classes: list[Any]) -> Any:
    np.fmax(probabilities, 0, out=probabilities)  # NaN marks a class not yet learned
    library = library_of(table)
    if library == "pandas":
        return sys.modules["pandas"].DataFrame(probabilities, table.index, classes, copy=False)
    if library == "numpy":
        return probabilities
    columns = dict(zip(map(str, classes), probabilities.T, strict=True))
    return pl.DataFrame(columns) if library == "polars" else sys.modules["pyarrow"].table(columns)


def labels_like(table: Any, chosen: Array, classes: list[Any]) -> Any:
    """`chosen` indexes `classes`, and is -1 where there is no prediction."""
    library, one_type = library_of(table), len(set(map(type, classes))) == 1
    if library in ("polars", "pyarrow"):
        column = pl.Series("prediction", [*(classes if one_type else map(text_of, classes)), None])
        return column.gather(chosen) if library == "polars" else column.gather(chosen).to_arrow()
    if one_type and isinstance(classes[0], int | float) and (chosen >= 0).all():
        predictions = np.array(classes)[chosen]
    else:
        predictions = np.fromiter([*classes, None], object)[chosen]
    if library == "numpy":
        return predictions
    return sys.modules["pandas"].Series(predictions, table.index, name="prediction")
