"""Finds the columns that have a role, settles the others' types, and reads batches by both."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import Settings, suggest
from streamnb.encoding.events import is_missing, transpose
from streamnb.encoding.tables import factorise
from streamnb.errors import SettingsError
from streamnb.estimators.model import Model
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_COLUMNS
from streamnb_connectors.batch import Batch

from . import cells, types
from .columns import FeatureReader
from .messages import Column, Messages, as_list, interleave, no_messages

_LABEL_TYPES = {str, int, float, bool, type(None)}


def _folded(name: Any) -> str:
    return str(name).strip().casefold()


def match(name: str, columns: Collection[Any]) -> Any:
    """The column of this name, whatever its letter case and stray spaces. None if there is none."""
    if name in columns:
        return name
    return next((column for column in columns if _folded(column) == _folded(name)), None)


class Schema:
    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings, self.model = settings, model
        given = settings.columns
        roles = {
            "label": settings.label,
            "id": given.id,
            "time": given.time,
            "weight": given.weight,
        }
        self.roles = {role: name for role, name in roles.items() if name is not None}
        self.decimal, self.day_first = settings.source.decimal, settings.source.day_first
        self.words_in_numbers: Counter[str] = Counter()
        self.settled = self.saw_label = False
        self.first_columns: list[str] = []
        self.numeric: frozenset[str] = frozenset()
        self._unwanted = frozenset({*self.roles.values(), *given.ignore})
        for name, kind in given.types.items():
            self._declare(name, kind)

    @property
    def types(self) -> dict[str, str]:
        return self.model.column_types

    def _declare(self, name: str, kind: str) -> None:
        self.types[name] = kind
        if kind == "text":
            self.model.treat_as_text(name)

    def _find_numeric(self) -> None:
        """The columns that a source may parse as plain numbers."""
        wanted = self._reader(False, keep=False).wanted
        numbers = (name for name, kind in self.types.items() if kind == "number" and wanted(name))
        self.numeric = frozenset(() if self.decimal == "," else numbers) - self.model.as_strings

    # Settling.

    def settle(self, sample: Sequence[Batch]) -> None:
        """Settle types from a source's first rows, and check that the settings fit its columns."""
        names = (
            b.events.columns if isinstance(b.events, pl.DataFrame) else transpose(b.events)
            for b in sample
        )
        self.first_columns = list(dict.fromkeys(str(name) for some in names for name in some))
        label, ends = self.roles["label"], {"first": 0, "last": -1}
        if label in ends and self.first_columns and match(label, self.first_columns) is None:
            self.roles["label"] = self.first_columns[ends[label]]
        reader, values = self._reader(False, keep=False), defaultdict[str, list[Any]](list)
        for batch in _joined(sample):
            self.saw_label |= self._role(batch, "label") is not None
            if isinstance(batch.events, pl.DataFrame):
                columns = types.telling_values(reader.flat_series(batch.events))
            else:
                columns = list(reader.flat_lists(transpose(batch.events)))
            for name, some in columns:
                values[name] += some
            for name in values.keys() & batch.categories:
                self.types.setdefault(name, "category")
        labels = self.labels_in(sample)
        if types.type_of(labels, False) == "code" and "NA" in labels:
            self.types.setdefault(self.roles["label"], "code")
        untyped = any(batch.untyped for batch in sample)
        for name, some in values.items():
            if kind := self._known_type(name) or types.type_of(some, untyped):
                self._declare(name, kind)
        if any(batch.events.height for batch in sample if isinstance(batch.events, pl.DataFrame)):
            self._check_names([*self.first_columns, *values], sample[0])
        self._settle_spelling(values, sample)
        self.settled = True
        self._find_numeric()

    def labels_in(self, batches: Sequence[Batch]) -> list[Any]:
        columns = (self._role(batch, "label") for batch in batches)
        return [
            v for column in columns if column is not None for v in as_list(column) if v is not None
        ]

    def _check_names(self, columns: list[str], batch: Batch) -> None:
        """A table has all of its columns from the start, so a name that is not there is a slip."""
        given = self.settings.columns
        named = {f"--{role}": [name] for role, name in self.roles.items() if role != "label"}
        named |= {"--ignore": given.ignore, "columns.types": list(given.types)}
        named["--key"] = [self.model.key] if self.model.key else []
        if not self.model.classes:  # a trained model may know columns that this table lacks
            named |= {
                "--categorical": list(self.model.categorical),
                "--text": list(self.model.text),
            }
        for option, names in named.items():
            for name in names:
                loose = option in ("--id", "--time", "--weight", "--ignore")
                found = match(name, columns) if loose else name in columns
                if not found and self._column(batch, name) is None:
                    raise SettingsError(
                        f"{option}: there is no column {name!r}; {suggest(name, columns)}"
                    )
        if match(f"{self.roles['label']} (2)", columns):
            raise SettingsError(
                f"two columns are named {self.roles['label']!r}; rename one of them"
            )

    def _settle_spelling(self, values: Mapping[str, list[Any]], sample: Sequence[Batch]) -> None:
        def strings(kind: str) -> dict[str, set[str]]:
            return {
                name: {value for value in some if type(value) is str}
                for name, some in values.items()
                if self.types.get(name) == kind
            }

        numbers, times = strings("number"), strings("time")
        if "time" in self.roles:
            stamps = [
                as_list(c) for batch in sample if (c := self._role(batch, "time")) is not None
            ]
            times[self.roles["time"]] = {
                value for some in stamps for value in some if type(value) is str
            }
        self.decimal = self.decimal or types.decimal_of(
            [t for some in numbers.values() for t in some]
        )  # type: ignore[assignment]
        if self.day_first is None:
            self.day_first = types.day_first_of(
                text for some in times.values() for text in sorted(some)
            )
        for texts, read, hint in (
            (numbers, cells.number, self.decimal),
            (times, cells.moment, self.day_first),
        ):
            for name, some in texts.items() if hint is None else ():
                try:
                    for text in sorted(some):
                        read(text, None)
                except cells.Ambiguous as error:
                    raise SettingsError(f"column {name!r}: {error}") from error

    def _known_type(self, name: str) -> str | None:
        model = self.model
        if name in model.as_strings:
            declared = "text" if name in model.text else "category"
            return "code" if name == model.key or self.types.get(name) == "code" else declared
        return self.types.get(name) or model.learned_type(name)

    def missing_label(self) -> SettingsError:
        hint = "name it with --label"
        if self.settings.source.header and any(
            isinstance(cells.number(n, "."), float) for n in self.first_columns
        ):
            hint += ", and add --no-header if the first row is data"
        return SettingsError(
            f"there is no column {self.roles['label']!r} to predict; {hint}. "
            f"The columns are: {', '.join(name[:60] for name in self.first_columns[:60])}"
        )

    # Reading.

    def _reader(self, untyped: bool, keep: bool) -> FeatureReader:
        """Unless `keep`, a column that is new gets a type for this batch alone."""
        unwanted = {_folded(name) for name in (*self.roles.values(), *self.settings.columns.ignore)}
        inside = tuple(f"{name}." for name in self.settings.columns.ignore)

        def wanted(name: str) -> bool:
            return name == self.model.key or not (
                _folded(name) in unwanted or str(name).startswith(inside)
            )

        def type_of(name: str, values: Iterable[Any]) -> str | None:
            """A column that the first rows did not settle goes by its own first value."""
            if kind := self._known_type(name):
                return kind
            present = values.drop_nulls() if isinstance(values, pl.Series) else values
            kind = next(
                filter(None, (types.type_of([v], untyped) for v in present if v is not None)), None
            )
            if kind and keep and len(self.types) < MAX_COLUMNS:
                self._declare(name, kind)
            return kind

        return FeatureReader(
            type_of,
            lambda: self.model.as_strings,
            wanted,
            self.numeric,
            self.decimal,
            self.day_first,
        )

    def _role(self, batch: Batch, role: str) -> Column | None:
        return self._column(batch, self.roles[role]) if role in self.roles else None

    def _column(self, batch: Batch, name: str) -> Column | None:
        """A column by its name, which may be a dotted path into nested values."""
        events = batch.events
        names = events.columns if isinstance(events, pl.DataFrame) else set().union(*events)
        for head, rest in _splits(name):
            if (found := match(head, names)) is not None:
                column = (
                    events[found]
                    if isinstance(events, pl.DataFrame)
                    else [e.get(found) for e in events]
                )
                for key in rest:
                    column = [
                        v.get(key) if isinstance(v, Mapping) else None for v in as_list(column)
                    ]
                return column
        return None

    def values(self, batch: Batch, role: str) -> list[Any]:
        column = self._role(batch, role)
        return [None] * len(batch) if column is None else as_list(column)

    def has(self, batch: Batch, role: str) -> list[bool]:
        return [not is_missing(value) for value in self.values(batch, role)]

    def without_labels(self, batch: Batch) -> list[dict[str, Any]]:
        def without(event: Any, path: list[str]) -> Any:
            if not isinstance(event, dict):
                return event
            kept = {name: value for name, value in event.items() if _folded(name) != ".".join(path)}
            return {
                n: without(v, path[1:]) if _folded(n) == path[0] else v for n, v in kept.items()
            }

        return [without(event, _folded(self.roles["label"]).split(".")) for event in batch.events]

    def plain_features(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The event, if reading it by its columns' types would change nothing."""
        types = self.model.column_types
        for name, value in event.items():
            kind = types.get(name)
            if type(value) is str:
                if kind not in ("category", "code", "text") or cells.category(value) != value:
                    return None
            elif kind != "number" or type(value) not in (float, int):
                return None
        return event if self._unwanted.isdisjoint(event) else None

    def times(self, batch: Batch, errors: dict[int, str]) -> Array:
        """When each event happened: by the time column, else by the broker, else NaN."""
        column = self._role(batch, "time")
        if column is None:
            return (
                np.full(len(batch), np.nan)
                if batch.times is None or "time" in self.roles
                else batch.times
            )
        times = []
        for row, value in enumerate(as_list(column)):
            try:
                times.append(cells.epoch_seconds(value, self.day_first))
            except (ValueError, OverflowError) as error:
                errors[row] = f"column {self.roles['time']!r}: {error}"
                times.append(np.nan)
        return np.array(times, np.float64)

    def read_merged(self, parts: Sequence[tuple[Batch, bool]], order: Array | None) -> Messages:
        read = [self.read(*part) for part in parts] or [no_messages()]
        return read[0] if order is None else interleave(read, order)

    def read(self, batch: Batch, only_labels: bool = False, keep: bool = True) -> Messages:
        reader, length = self._reader(batch.untyped, keep), len(batch)
        if only_labels:
            rows = reader.from_lists({}, length)
        elif isinstance(batch.events, pl.DataFrame):
            rows = reader.from_table(batch.events)
        else:
            rows = reader.from_lists(transpose(batch.events), length)
        errors = reader.errors
        values, labels = self._labels(batch, errors, keep)
        if keep:
            self.words_in_numbers += reader.words_in_numbers

        def column(name: str | None) -> Column | None:
            found = None if name is None else self._column(batch, name)
            if batch.untyped and isinstance(found, pl.Series) and found.dtype == pl.String:
                found = found.str.strip_chars().replace("", None)
            return [None] * length if name is not None and found is None else found

        ids = column(self.roles.get("id"))
        if isinstance(ids, list) and not set(map(type, ids)).isdisjoint({dict, list}):
            for row in (row for row, value in enumerate(ids) if type(value) in (dict, list)):
                errors[row], ids[row] = (
                    f"column {self.roles['id']!r} must be a string or a number",
                    None,
                )
        weights, times = self._weights(batch), self.times(batch, errors)
        keys, origin = column(self.model.key), np.full(length, only_labels)
        return Messages(
            rows, values, labels, weights, times, ids, keys, origin, errors | batch.faults
        )

    def _labels(self, batch: Batch, errors: dict[int, str], keep: bool) -> tuple[list[Any], Array]:
        column = self._role(batch, "label") if keep else None
        if column is None:
            return [], np.full(len(batch), -1)
        self.saw_label = True
        if isinstance(column, pl.Series) and not (
            column.dtype.is_integer()
            or column.dtype.is_float()
            or column.dtype in (pl.String, pl.Boolean, pl.Enum)
        ):
            column = column.to_list() if column.dtype.is_nested() else column.cast(pl.String)
        if isinstance(column, list) and not set(map(type, column)) <= _LABEL_TYPES:
            column = [value.item() if isinstance(value, np.generic) else value for value in column]
            for row in (row for row, value in enumerate(column) if type(value) not in _LABEL_TYPES):
                errors[row] = f"column {self.roles['label']!r} must be a string, a number or a bool"
                column[row] = None
        values, labels = factorise(column)
        is_code = self.types.get(self.roles["label"]) == "code"
        for code, value in enumerate(values):
            if isinstance(value, str):
                values[code] = value.strip()
                if cells.category(value, is_code) is None:
                    labels = np.where(labels == code, -1, labels)
        return values, labels

    def _weights(self, batch: Batch) -> Array | None:
        """A row without a weight weighs 1. What is not a number becomes NaN, which is refused."""
        column = self._role(batch, "weight")
        if column is None:
            return None
        if isinstance(column, pl.Series) and self.decimal != ",":
            numbers = column.cast(pl.Float64, strict=False)
            if numbers.null_count() == column.null_count():
                return numbers.fill_null(1.0).to_numpy()

        def weight(value: Any) -> float:
            if value is None or value == "":
                return 1.0
            read = cells.number(str(value), self.decimal or ".")
            return read if isinstance(read, float) else np.nan

        return np.array([weight(value) for value in as_list(column)], np.float64)

    # Checkpoints.

    _KEPT = ("roles", "decimal", "day_first", "settled", "saw_label", "first_columns")

    def export(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self._KEPT, "words_in_numbers")}

    def restore(self, header: Mapping[str, Any]) -> None:
        vars(self).update({name: header[name] for name in self._KEPT})
        self.words_in_numbers = Counter(header["words_in_numbers"])
        if self.settled:
            self._find_numeric()


def _splits(name: str) -> list[tuple[str, list[str]]]:
    head, *rest = name.split(".")
    return [(name, []), (head, rest)] if rest else [(name, [])]


def _joined(sample: Sequence[Batch]) -> Sequence[Batch]:
    """Tables as one, so that how the first rows were cut up cannot matter."""
    tables = [batch.events for batch in sample if isinstance(batch.events, pl.DataFrame)]
    if len(tables) < max(len(sample), 2) or any(
        table.schema != tables[0].schema for table in tables
    ):
        return sample
    return [replace(sample[0], events=pl.concat(tables))]
