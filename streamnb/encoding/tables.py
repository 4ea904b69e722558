"""Tables as features: polars, pandas, Arrow and 2-D arrays, read as their events would be."""

import sys
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from streamnb.errors import EventError
from streamnb.limits import MAX_COLUMNS

from .events import WEEKDAYS, encode_events, flatten, is_missing, text_of
from .rows import Rows, spans_of


def kind_of(table: Any) -> str:
    """The library that a table comes from."""
    library = type(table).__module__.partition(".")[0]
    return library if library in ("pandas", "polars", "pyarrow") else "numpy"


def encode_table(table: Any, as_strings: Collection[str] = ()) -> Rows:
    kind = kind_of(table)
    if kind == "numpy":
        return _encode_array(table, as_strings)
    if kind == "pandas":
        return _encode_pandas(table, as_strings)
    frame = table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)
    return encode_columns(frame.get_columns(), frame.height, as_strings)


def _encode_array(table: Any, as_strings: Collection[str]) -> Rows:
    array = table if isinstance(table, np.ndarray) else np.array(table, dtype=object)
    if array.ndim != 2:
        raise EventError("X must be a pandas, polars or Arrow table, or a 2-D array")
    if array.dtype.kind in "fiu" and not as_strings:
        return all_numbers([str(column) for column in range(array.shape[1])], array)
    return encode_events([flatten(dict(enumerate(row)), as_strings) for row in array.tolist()])


def _encode_pandas(table: Any, as_strings: Collection[str]) -> Rows:
    names = list(map(str, table.columns))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise EventError(f"column {repeated!r} is given twice")
    types = list(table.dtypes)
    if not as_strings and all(isinstance(t, np.dtype) and t.kind in "fiu" for t in types):
        return all_numbers(names, table.to_numpy())
    columns = []
    for name, (_, column) in zip(names, table.items(), strict=True):
        if isinstance(column.dtype, sys.modules["pandas"].CategoricalDtype):
            column = column.astype(object).map(text_of, na_action="ignore").astype("string")
        if column.dtype != object:
            columns.append(pl.Series(name, column))
        elif set(map(type, values := column.tolist())) <= {str, type(None)}:
            columns.append(pl.Series(name, values, pl.String))
        else:
            columns.append(pl.Series(name, values, pl.Object))
    return encode_columns(columns, len(table), as_strings)


def all_numbers(names: list[str], array: Any) -> Rows:
    _check_width(len(names))
    numbers = np.require(array, np.float64, "A")
    return Rows(names, numbers, [], np.zeros((len(array), 0, 2), np.int64), b"")


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise EventError(f"{columns:,} columns, over the limit of {MAX_COLUMNS:,}")


def encode_columns(columns: list[pl.Series], length: int, as_strings: Collection[str]) -> Rows:
    """A name may come twice: once with its numbers, and once with its strings."""
    plain = [part for column in columns for part in plain_columns(column, as_strings)]
    _check_width(len({column.name for column in plain}))
    numeric = [column for column in plain if column.dtype != pl.String]
    strings = [column for column in plain if column.dtype == pl.String]
    numbers = np.empty((length, len(numeric)), order="F")
    for at, column in enumerate(numeric):
        start = 0
        for chunk in column.get_chunks():  # each is a view, where the whole would be a copy
            numbers[start : start + len(chunk), at] = chunk.to_numpy()
            start += len(chunk)
    text = b""
    spans: Any = np.zeros((0, 2), np.int64)
    if strings:
        cells = pl.concat([column.alias("") for column in strings], rechunk=False).fill_null("")
        text = cells.str.join("").cast(pl.Binary).item()
        spans = spans_of(cells.str.len_bytes().to_numpy())
    spans = spans.reshape(len(strings), length, 2).transpose(1, 0, 2)
    return Rows([c.name for c in numeric], numbers, [c.name for c in strings], spans, text)


def plain_columns(column: pl.Series, as_strings: Collection[str]) -> Iterator[pl.Series]:
    """A column as columns of numbers and of strings."""
    name, dtype = column.name, column.dtype
    if dtype == pl.String:
        yield column
    elif dtype.is_numeric():
        if name in as_strings:
            yield as_text(column)
        else:
            yield column.cast(pl.Float64) if dtype.is_decimal() or dtype == pl.Int128 else column
    elif dtype in (pl.Boolean, pl.Categorical, pl.Enum):
        yield column.cast(pl.String)
    elif dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from plain_columns(field.alias(f"{name}.{field.name}"), as_strings)
    elif dtype in (pl.Date, pl.Datetime, pl.Time) and name not in as_strings:
        if dtype != pl.Time:
            yield pl.Series(f"{name}.weekday", WEEKDAYS).gather(column.dt.weekday() - 1)
        if dtype != pl.Date:
            yield from plain_columns(column.dt.hour().alias(f"{name}.hour"), as_strings)
    elif dtype != pl.Null:
        rows = encode_events([flatten({name: value}, as_strings) for value in column.to_list()])
        yield from map(pl.Series, rows.number_names, rows.numbers.T)
        yield from (pl.Series(part, rows.strings(part), pl.String) for part in rows.string_names)


def as_text(column: pl.Series) -> pl.Series:
    """`text_of` for a whole column."""
    if not column.dtype.is_float():
        return column.cast(pl.String)
    values, codes = factorise(column)
    texts = pl.Series(column.name, [*map(text_of, values), None], pl.String)
    return texts.gather(codes)


def factorise(column: Any) -> tuple[list[Any], Any]:
    """The distinct values, and each row's place among them: -1 where it is missing."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        column = pl.Series(column)
    elif kind_of(column) == "pandas" and column.dtype != object:
        codes, distinct = column.factorize()
        return _without_missing(distinct.tolist(), codes)
    elif kind_of(column) == "pyarrow":
        column = pl.Series(column)
    if not isinstance(column, pl.Series):
        places: dict[Any, int] = {}
        values = column.tolist() if hasattr(column, "tolist") else column
        codes = np.array([places.setdefault(value, len(places)) for value in values], np.int64)
        return _without_missing(list(places), codes)
    if column.dtype in (pl.Categorical, pl.Null, pl.String):
        column = column.cast(pl.String)
        column = column.cast(pl.Enum(column.unique().drop_nulls()))
    if isinstance(column.dtype, pl.Enum):
        found = column.to_physical().to_numpy()  # floats, if any is missing
        codes = np.nan_to_num(found, nan=-1) if column.has_nulls() else found
        return _without_missing(column.dtype.categories.to_list(), codes.astype(np.int64))
    distinct = column.unique().drop_nulls().sort()
    codes = np.searchsorted(distinct.to_numpy(), column.fill_null(strategy="min").to_numpy())
    codes[column.is_null().to_numpy()] = -1
    return _without_missing(distinct.to_list(), codes)


def _without_missing(values: list[Any], codes: Any) -> tuple[list[Any], Any]:
    kept = [place for place, value in enumerate(values) if not is_missing(value)]
    if len(kept) == len(values):
        return values, codes
    renumbered = np.full(len(values) + 1, -1)
    renumbered[kept] = np.arange(len(kept))
    return [values[place] for place in kept], renumbered[codes]
