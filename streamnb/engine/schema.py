"""Takes a job's batches apart: the roles' columns go to the engine, and the rest to the reader."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import COLUMN_LISTS, Settings, split_names, suggest
from streamnb.errors import SettingsError
from streamnb.features import cells, settling, types
from streamnb.features.values import is_missing
from streamnb.kernels.shapes import Array
from streamnb.models import registry
from streamnb.models.model import Model
from streamnb_connectors.batch import NUMBERS, WEIGHT, Batch

from .messages import Column, Messages, interleave, no_messages
from .reports import are_reports
from .roles import Columns, NotFeatures, Roles, columns_in, find_column, match, scalars, weights_in

_KEPT = ("settled", "saw_label", "first_columns")


class Schema:
    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings, self.model, self.roles = settings, model, Roles(settings)
        self.words_in_numbers: Counter[str] = Counter()
        self.settled = self.saw_label = False
        self.event_columns = dict.fromkeys(filter(model.has_learned, model.reader.types))
        self.first_columns: list[str] = []
        self.refresh()

    @property
    def types(self) -> dict[str, str]:
        return self.model.reader.types

    def refresh(self) -> None:
        """Apply the settings to the reader, and work out what follows from the roles and types."""
        reader, source = self.model.reader, self.settings.source
        reader.adopt(self.settings.columns.types | reader.declared)
        reader.time = self.roles.get("time", reader.time)
        reader.decimal = source.decimal or reader.decimal
        reader.day_first = reader.day_first if source.day_first is None else source.day_first
        reader.labels.literal = reader.literal.get(
            match(self.roles["label"], reader.literal) or "", []
        )
        reader.labels.na_is_a_class = self.types.get(self.roles["label"]) == "code"
        self.ignored = split_names(self.settings.columns.ignore, self.first_columns)
        self.skipped = NotFeatures(self.roles, self.ignored, self.model.key)
        self.left_out = {name for name in self.types if name in self.skipped}
        numbers = {name for name, kind in self.types.items() if kind == "number"} - self.left_out
        self.kept = split_names(self.settings.output.keep, self.first_columns)
        numbers -= {reader.time, *(reader.known_name(name) for name in self.kept)}
        # A source may parse these straight to floats.
        self.numeric = frozenset(numbers if self.settled and reader.decimal != "," else ())

    # Reading.

    def times(self, batch: Batch, errors: dict[int, str], columns: Columns | None = None) -> Array:
        """When each event happened: by the time column, else by the broker, else NaN."""
        if "time" not in self.roles:
            return np.full(len(batch), np.nan) if batch.times is None else batch.times
        column = find_column(columns_in(batch) if columns is None else columns, self.roles["time"])
        if column is None:
            return np.full(len(batch), np.nan)
        return self.model.reader.times(self.roles["time"], column, errors)

    def read_merged(self, parts: Sequence[tuple[Batch, bool]], order: Array | None) -> Messages:
        read = [self.read(*part) for part in parts] or [no_messages()]
        return read[0] if order is None else interleave(read, order)

    def read(
        self,
        batch: Batch,
        only_labels: bool = False,
        keep: bool = True,
        columns: Columns | None = None,
    ) -> Messages:
        """Unless `keep`, labels are passed over and nothing changes. `columns` stand for its events."""
        reader, roles, length = self.model.reader, self.roles, len(batch)
        columns = columns_in(batch) if columns is None else columns
        columns, numbers = self._apart(columns) if batch.untyped else (columns, None)
        reading = reader.read({} if only_labels else columns, length, self.skipped, batch.untyped)
        if numbers and not only_labels:
            reading.rows.add_numbers(*numbers)
        errors, values, places = reading.errors, list[Any](), np.full(length, -1)
        if keep:
            self.model.adopt_types(reading.new_types)
            self.words_in_numbers += reading.words_in_numbers
            if (column := find_column(columns, roles["label"])) is not None:
                values, places = reader.labels.read(scalars(column, roles["label"], errors))
                self.saw_label = True

        def identifiers(name: str | None) -> Column | None:
            if name is None or (column := find_column(columns, name)) is None:
                return None if name is None else [None] * length
            if isinstance(column, pl.Series) and batch.untyped and column.dtype == pl.String:
                return column.str.strip_chars().replace("", None)
            return scalars(column, name, errors)

        weights = weights_in(
            find_column(columns, roles["weight"]) if "weight" in roles else columns.get(WEIGHT),
            reader.decimal,
        )
        times = reading.rows.notes.get("times")
        if (
            times is None
            or only_labels
            or roles.get("time", "") in self.skipped
            or "time" not in roles
        ):
            times = self.times(batch, errors, columns)
        if "time" in roles:
            reading.rows.notes["times"] = times
        ids, keys, origin = (
            identifiers(roles.get("id")),
            identifiers(self.model.key),
            np.full(length, only_labels),
        )
        kept = {name: find_column(columns, name) for name in self.kept}
        fields = {
            name: [None] * length if column is None else column for name, column in kept.items()
        }
        return Messages(
            reading.rows,
            values,
            places,
            weights,
            times,
            ids,
            keys,
            origin,
            errors | batch.faults,
            fields,
        )

    def _apart(self, columns: Columns) -> tuple[Columns, tuple[list[str], Array] | None]:
        """The other columns, and a wide table's numbers with their names, if they need no reading."""
        for heading, column in columns.items():
            if isinstance(column, pl.Series) and column.dtype == pl.Array:
                names, numbers = json.loads(heading.removeprefix(NUMBERS)), column.to_numpy()
                others = {name: other for name, other in columns.items() if name != heading}
                respelt = map(self.model.reader.known_name, others)
                if self.numeric.issuperset(names) and set(respelt).isdisjoint(names):
                    return others, (names, numbers)
                return others | dict(zip(names, map(pl.Series, numbers.T), strict=True)), None
        return columns, None

    # A source's first rows.

    def settle(self, sample: list[Batch], learns: bool = True) -> None:
        """Settle the types from them, and check that the settings fit their columns."""
        roles, model, parts = self.roles, self.model, list(map(columns_in, sample))
        columns = self.first_columns = list(dict.fromkeys(name for part in parts for name in part))
        ends = {"first": 0, "last": -1}
        if roles["label"] in ends and columns and match(roles["label"], columns) is None:
            roles["label"] = columns[ends[roles["label"]]]
        given = self.settings.model
        lists = {
            name: split_names(given[name], columns)
            for name in COLUMN_LISTS
            if getattr(model, name, None) and name in given
        }
        if "load" not in given and any(getattr(model, name) != lists[name] for name in lists):
            # One of the names has a comma of its own.
            named_anew = registry.create(model.kind, model.parameters() | lists)
            named_anew.reader.labels = model.reader.labels
            model.become(named_anew)
        for name, listed in (sample[0].categories if sample else {}).items():
            if literal := [value for value in listed if value and cells.category(value) is None]:
                model.reader.literal[name] = literal
        self.saw_label |= any(find_column(part, roles["label"]) is not None for part in parts)
        labels = [label for label in roles.given(sample, "label") if type(label) is str]
        if "NA" in labels and types.type_of(labels, False) == "code":
            self.types.setdefault(roles["label"], "code")
        self.refresh()
        untyped, declared = (
            any(b.untyped for b in sample),
            [n for b in sample for n in b.categories],
        )
        values = settling.settle_types(model.reader, parts, self.skipped, untyped, declared)
        if columns:
            self._check_names([*columns, *values], sample[0])
        if learns and sample and sample[0].has_all_columns:
            model.reader.layout = [name for name in columns if name not in self.skipped]
        source, stamps = self.settings.source, {roles.get("time", ""): roles.given(sample, "time")}
        settling.settle_spelling(model.reader, values, stamps, source.decimal, source.day_first)
        for batch in sample if "id" in roles and not self.event_columns else ():
            first = self.read(batch, keep=False).rows  # in case the stream starts with a report
            unlabelled = np.array(list(map(is_missing, roles.cells(batch, "label"))), bool)
            are_reports(
                first.take(unlabelled), np.zeros(unlabelled.sum(), bool), model, self.event_columns
            )
        self.settled = True
        self.refresh()

    def _check_names(self, columns: list[str], first: Batch) -> None:
        """In a table, a name that is not there is a mistake. JSON events may yet bring it."""
        model, parameters = self.model, self.model.parameters()
        named = {f"--{role}": [name] for role, name in self.roles.items() if role != "label"}
        named |= {
            "--ignore": self.ignored,
            "columns.types": list(self.settings.columns.types),
            "--keep": self.kept,
        }
        named["--key"] = [model.key] if model.key else []
        if not model.classes:  # a trained model may know columns that this table lacks
            named |= {f"--{name}": parameters.get(name) or [] for name in COLUMN_LISTS}
        for option, names in named.items():
            for name in names:
                if match(name, columns) or find_column(columns_in(first), name) is not None:
                    continue
                problem = f"{option}: there is no column {name!r}; {suggest(name, columns)}"
                if first.has_all_columns:
                    raise SettingsError(problem)
                logging.getLogger("streamnb").warning("In the first events, %s", problem)
        if match(f"{self.roles['label']} (2)", columns):
            raise SettingsError(
                f"two columns are named {self.roles['label']!r}; rename one of them"
            )

    def missing_label(self) -> SettingsError:
        columns, hint = self.first_columns, "name it with --label"
        if self.settings.source.header and any(
            type(cells.number(n, ".")) is float for n in columns
        ):
            hint += ", and add --no-header if the first row is data"
        return SettingsError(
            f"there is no column {self.roles['label']!r} to predict; {hint}. "
            f"The columns are: {', '.join(name[:60] for name in columns[:60])}"
        )

    def export(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in (*_KEPT, "roles", "words_in_numbers", "event_columns")
        }

    def restore(self, header: Mapping[str, Any]) -> None:
        vars(self).update({name: header[name] for name in _KEPT})
        self.roles.update(header["roles"])
        self.event_columns = dict(header.get("event_columns", dict.fromkeys(self.types)))
        self.words_in_numbers = Counter(header["words_in_numbers"])
        self.refresh()
