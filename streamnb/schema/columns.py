"""Turns a batch's feature columns into `Rows`, each by its settled type."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from streamnb.encoding.events import PLAIN, encode_lists, flatten, text_of, transpose
from streamnb.encoding.rows import Rows
from streamnb.encoding.tables import encode_columns, plain_columns
from streamnb.errors import EventError

from . import cells

_NO_TEXT = cells.MISSING | {"NA"}


@dataclass
class FeatureReader:
    """Reads one batch. What went wrong is left in `errors`, by row."""

    type_of: Callable[[str, Iterable[Any]], str | None]
    as_strings: Callable[[], frozenset[str]]
    wanted: Callable[[str], bool]
    numeric: frozenset[str]  # wanted columns that are settled as plain numbers
    decimal: str | None
    day_first: bool | None
    errors: dict[int, str] = field(default_factory=dict)
    words_in_numbers: Counter[str] = field(default_factory=Counter)

    def _read(self, name: str, kind: str, texts: Iterable[str]) -> dict[str, Any]:
        """What each distinct string stands for. One that cannot be read stands for its error."""
        if kind == "text":
            return {text: None if text in _NO_TEXT else text for text in texts}
        if kind in ("category", "code"):
            return {text: cells.category(text, kind == "code") for text in texts}
        meanings: dict[str, Any] = {}
        for text in texts:
            try:
                if kind == "number":
                    meanings[text] = cells.number(text, self.decimal)
                else:
                    meanings[text] = cells.moment(text, self.day_first) or cells.category(text)
            except cells.Ambiguous as error:
                meanings[text] = EventError(f"column {name!r}: {error}")
        return meanings

    def _values(self, name: str, kind: str, values: list[Any], rows: Any = None) -> list[Any]:
        """A column's values, with its strings read by its type."""
        meanings = self._read(name, kind, {value for value in values if type(value) is str})
        values = [meanings[value] if type(value) is str else value for value in values]
        if kind == "number" and (words := sum(type(value) is str for value in values)):
            self.words_in_numbers[name] += words
        if EventError in set(map(type, meanings.values())):
            for at, value in enumerate(values):
                if type(value) is EventError:
                    self.errors[at if rows is None else int(rows[at])], values[at] = (
                        str(value),
                        None,
                    )
        return values

    # Events.

    def flat_lists(self, columns: dict[str, list[Any]]) -> Iterator[tuple[str, list[Any]]]:
        """The columns, with nested values spread over columns of their own."""
        for name, values in columns.items():
            if not self.wanted(name):
                continue
            if set(map(type, values)) <= PLAIN:
                yield name, values
                continue
            flats, as_strings = [], self.as_strings()
            for row, value in enumerate(values):
                try:
                    flats.append({} if value is None else flatten({name: value}, as_strings))
                except EventError as error:
                    flats.append({})
                    self.errors[row] = str(error)
            yield from (column for column in transpose(flats).items() if self.wanted(column[0]))

    def from_lists(self, columns: dict[str, list[Any]], length: int) -> Rows:
        read: dict[str, list[Any]] = {}
        for name, values in self.flat_lists(columns):
            kind, kinds = self.type_of(name, values), set(map(type, values))
            if kind in ("category", "code", "text") and not kinds <= {str, type(None)}:
                values = [
                    None if value is None or value != value else text_of(value) for value in values
                ]
            if str in kinds and kind is not None:
                values = self._values(name, kind, values)
            for part, plain in (
                self.flat_lists({name: values}) if kind == "time" else [(name, values)]
            ):
                if part in read:  # {"a.b": 1} in one event, and {"a": {"b": 1}} in another
                    plain = [
                        old if new is None else new
                        for old, new in zip(read[part], plain, strict=True)
                    ]
                if kind is not None:
                    read[part] = plain
        return encode_lists(read, length)

    # Tables.

    def flat_series(self, table: Iterable[pl.Series]) -> list[pl.Series]:
        as_strings, wanted = self.as_strings(), self.wanted
        parts = (
            part
            for column in table
            if wanted(column.name)
            for part in plain_columns(column, as_strings)
        )
        return [part for part in parts if wanted(part.name)]

    def from_table(self, table: pl.DataFrame) -> Rows:
        # Wide tables are mostly numbers, which are taken in one step and not column by column.
        floats: list[pl.Series] = []
        texts: list[pl.Series] = []
        others: list[pl.Series] = []
        for column in table.get_columns():
            dtype = type(column.dtype) if column.name in self.numeric else None
            (floats if dtype is pl.Float64 else texts if dtype is pl.String else others).append(
                column
            )
        try:
            floats += pl.DataFrame(texts).cast(pl.Float64).get_columns() if texts else ()
        except pl.exceptions.InvalidOperationError:  # some are not plain
            others += texts
        columns: list[pl.Series] = []
        for column in self.flat_series(others):
            kind = self.type_of(column.name, column)
            if kind is None:
                continue
            if column.dtype != pl.String:
                columns += plain_columns(
                    column, () if kind in ("number", "time") else [column.name]
                )
            elif kind == "text":
                columns.append(column.set(column.is_in(_NO_TEXT).fill_null(False), None))
            elif kind == "number":
                columns += self._numbers(column)
            elif kind == "time":
                columns += self._times(column)
            else:
                values = column.unique()
                if len(values) > 200:  # or Python is sooner done with them all
                    values = values.filter(
                        values.is_in(cells.RESPELLED) | values.str.contains(r"^ | $|[^ -~]")
                    )
                meanings = self._read(
                    column.name, kind, (text for text in values.to_list() if text is not None)
                )
                changes = {text: meaning for text, meaning in meanings.items() if meaning != text}
                columns.append(column.replace(changes) if changes else column)
        rows = encode_columns(columns, table.height, ())
        if floats:
            numbers = pl.DataFrame(floats).to_numpy()
            rows.numbers = np.hstack([numbers, rows.numbers]) if rows.number_names else numbers
            rows.number_names = [column.name for column in floats] + rows.number_names
        return rows

    def _numbers(self, column: pl.Series) -> list[pl.Series]:
        """Polars reads the plain numbers. The others, and any words, are read one by one."""
        plain = column.str.strip_chars()
        if self.decimal == ",":
            plain = plain.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        numbers = plain.cast(pl.Float64, strict=False)
        return self._with_leftovers(column, [numbers], "number")

    def _times(self, column: pl.Series) -> list[pl.Series]:
        """Polars reads the usual ISO forms. Features go by the clock time as it is written."""
        clock = column.str.extract(
            r"^(\d{4}-\d\d-\d\d[T ]\d\d:\d\d):[0-5]\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$"
        )
        times = clock.str.replace(" ", "T", literal=True).str.to_datetime(
            "%Y-%m-%dT%H:%M", strict=False
        )
        return self._with_leftovers(column, list(plain_columns(times, ())), "time")

    def _with_leftovers(
        self, column: pl.Series, parts: list[pl.Series], kind: str
    ) -> list[pl.Series]:
        if parts[0].null_count() == column.null_count():
            return parts
        rows = (parts[0].is_null() & column.is_not_null()).arg_true()
        values = self._values(column.name, kind, column.gather(rows).to_list(), rows)
        rest = encode_lists(
            transpose([flatten({column.name: value}) for value in values]), len(rows)
        )
        found = {(part.name, part.dtype == pl.String): part for part in parts}
        for name, numbers in zip(rest.number_names, rest.numbers.T, strict=True):
            found[name, False] = (
                found[name, False].cast(pl.Float64).scatter(rows, pl.Series(numbers))
            )
        for name in rest.string_names:
            strings = found.get((name, True), column.clear(len(column)).alias(name))
            found[name, True] = strings.scatter(
                rows, pl.Series(rest.strings(name), dtype=pl.String)
            )
        return list(found.values())
