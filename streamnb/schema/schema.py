"""Reads batches by their columns' roles and types."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import Settings
from streamnb.encoding.events import transpose
from streamnb.estimators.model import Model
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_COLUMNS
from streamnb_connectors.batch import Batch

from . import cells, types
from .columns import FeatureReader
from .messages import Messages, interleave, no_messages
from .roles import Roles, folded, identifiers

_KEPT = ("decimal", "day_first", "settled", "saw_label", "first_columns")


class Schema:
    """`settling.settle` fills it in from a source's first rows."""

    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings, self.model, self.roles = settings, model, Roles(settings)
        self.decimal: str | None = settings.source.decimal
        self.day_first = settings.source.day_first
        self.words_in_numbers: Counter[str] = Counter()
        self.settled = self.saw_label = False
        self.first_columns: list[str] = []
        self._inside_ignored = tuple(f"{name}." for name in settings.columns.ignore)
        for name, kind in settings.columns.types.items():
            self.declare(name, kind)
        self.refresh()

    @property
    def types(self) -> dict[str, str]:
        return self.model.column_types

    def declare(self, name: str, kind: str) -> None:
        self.types[name] = kind
        if kind == "text":
            self.model.treat_as_text(name)

    def known_type(self, name: str) -> str | None:
        model = self.model
        if name in model.as_strings:
            declared = "text" if name in model.text_columns else "category"
            return "code" if name == model.key or self.types.get(name) == "code" else declared
        return self.types.get(name) or model.learned_type(name)

    def refresh(self) -> None:
        """Work out what follows from the roles and types. `numeric` may be parsed as plain numbers."""
        self._unwanted = frozenset(
            map(folded, [*self.roles.values(), *self.settings.columns.ignore])
        )
        self._left_out = {name for name in self.types if not self.is_feature(name)}
        plain = self.settled and self.decimal != ","
        self.numeric = frozenset(self._number_features() if plain else ())

    def _number_features(self) -> tuple[str, ...]:
        others = self._left_out | self.model.as_strings
        known = list(self.types.items())  # the stream may add one meanwhile
        return tuple(name for name, kind in known if kind == "number" and name not in others)

    def is_feature(self, name: str) -> bool:
        unwanted = folded(name) in self._unwanted or name.startswith(self._inside_ignored)
        return name == self.model.key or not unwanted

    def feature_reader(self, untyped: bool, keep: bool) -> FeatureReader:
        """Unless `keep`, a column that is new gets a type for this batch alone."""

        def type_of(name: str, values: Iterable[Any]) -> str | None:
            """A column that the first rows did not settle goes by its own first value."""
            if kind := self.known_type(name):
                return kind
            present = values.drop_nulls() if isinstance(values, pl.Series) else values
            kinds = (types.type_of([value], untyped) for value in present if value is not None)
            kind = next(filter(None, kinds), None)
            if kind and keep and len(self.types) < MAX_COLUMNS:
                self.declare(name, kind)
            return kind

        spelling = self.decimal, self.day_first
        return FeatureReader(
            type_of, lambda: self.model.as_strings, self.is_feature, self.numeric, *spelling
        )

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
        return event if self._left_out.isdisjoint(event) else None

    def plain_numbers(self) -> tuple[str, ...]:
        """The features whose JSON numbers can go to the model as they are."""
        return () if self.model.key else self._number_features()

    def times(self, batch: Batch, errors: dict[int, str]) -> Array:
        return self.roles.times(batch, self.day_first, errors)

    def read_merged(self, parts: Sequence[tuple[Batch, bool]], order: Array | None) -> Messages:
        read = [self.read(*part) for part in parts] or [no_messages()]
        return read[0] if order is None else interleave(read, order)

    def read(self, batch: Batch, only_labels: bool = False, keep: bool = True) -> Messages:
        """Unless `keep`, labels are passed over and nothing here changes."""
        reader, length, roles = self.feature_reader(batch.untyped, keep), len(batch), self.roles
        if only_labels:
            rows = reader.from_lists({}, length)
        elif isinstance(batch.events, pl.DataFrame):
            rows = reader.from_table(batch.events)
        else:
            rows = reader.from_lists(transpose(batch.events), length)
        errors = reader.errors
        labels: tuple[list[Any], Array] = [], np.full(length, -1)
        if keep:
            self.words_in_numbers += reader.words_in_numbers
            if (column := roles.column(batch, "label")) is not None:
                labels = roles.labels(column, self.types.get(roles["label"]) == "code", errors)
                self.saw_label = True
        weights, times = roles.weights(batch, self.decimal), self.times(batch, errors)
        ids, keys = (identifiers(batch, name, errors) for name in (roles.get("id"), self.model.key))
        origin = np.full(length, only_labels)
        return Messages(rows, *labels, weights, times, ids, keys, origin, errors | batch.faults)

    def export(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_KEPT, "roles", "words_in_numbers")}

    def restore(self, header: Mapping[str, Any]) -> None:
        vars(self).update({name: header[name] for name in _KEPT})
        self.roles.update(header["roles"])
        self.words_in_numbers = Counter(header["words_in_numbers"])
        self.refresh()
