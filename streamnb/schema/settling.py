"""Settles a schema from a source's first rows, and checks that the settings fit its columns."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from streamnb.config import suggest
from streamnb.encoding.events import transpose
from streamnb.errors import SettingsError
from streamnb_connectors.batch import Batch

from . import cells, types
from .roles import find_column, match
from .schema import Schema

Values = Mapping[str, list[Any]]


def settle(schema: Schema, sample: Sequence[Batch]) -> None:
    roles, parts = schema.roles, _joined([batch.events for batch in sample])
    names = (part.columns if isinstance(part, pl.DataFrame) else transpose(part) for part in parts)
    columns = schema.first_columns = list(dict.fromkeys(name for some in names for name in some))
    ends = {"first": 0, "last": -1}
    if roles["label"] in ends and columns and match(roles["label"], columns) is None:
        roles["label"] = columns[ends[roles["label"]]]
        schema.refresh()
    schema.saw_label |= any(roles.column(batch, "label") is not None for batch in sample)
    labels = roles.given(sample, "label")
    if "NA" in labels and types.type_of(labels, False) == "code":
        schema.types.setdefault(roles["label"], "code")
    values, untyped = _feature_values(schema, parts), any(batch.untyped for batch in sample)
    declared = {name for batch in sample for name in batch.categories}
    for name, some in values.items():
        kind = schema.known_type(name) or ("category" if name in declared else None)
        if kind := kind or types.type_of(some, untyped):
            schema.declare(name, kind)
    if columns:
        _check_names(schema, [*columns, *values], sample)
    _settle_spelling(schema, values, roles.given(sample, "time"))
    schema.settled = True
    schema.refresh()


def _joined(parts: list[Any]) -> list[Any]:
    """Tables as one, so that how the first rows were cut up cannot matter."""
    same = all(isinstance(part, pl.DataFrame) and part.schema == parts[0].schema for part in parts)
    return [pl.concat(parts)] if same and len(parts) > 1 else parts


def _feature_values(schema: Schema, parts: list[Any]) -> Values:
    reader, values = schema.feature_reader(False, keep=False), defaultdict[str, list[Any]](list)
    for part in parts:
        if isinstance(part, pl.DataFrame):
            columns = types.telling_values(reader.flat_series(part))
        else:
            columns = list(reader.flat_lists(transpose(part)))
        for name, some in columns:
            values[name] += some
    return values


def _check_names(schema: Schema, columns: list[str], sample: Sequence[Batch]) -> None:
    """In a table, a name that is not there is a slip. JSON events may yet bring it."""
    given, model = schema.settings.columns, schema.model
    loose = {f"--{role}": [name] for role, name in schema.roles.items() if role != "label"}
    loose["--ignore"] = given.ignore
    exact = {"columns.types": list(given.types), "--key": [model.key] if model.key else []}
    if not model.classes:  # a trained model may know columns that this table lacks
        exact |= {"--categorical": list(model.categorical), "--text": list(model.text)}
    for option, names in (loose | exact).items():
        for name in names:
            if name in columns or (option in loose and find_column(sample[0], name) is not None):
                continue
            problem = f"{option}: there is no column {name!r}; {suggest(name, columns)}"
            if sample[0].has_all_columns:
                raise SettingsError(problem)
            logging.getLogger("streamnb").warning("In the first events, %s", problem)
    if match(f"{schema.roles['label']} (2)", columns):
        raise SettingsError(f"two columns are named {schema.roles['label']!r}; rename one of them")


def _settle_spelling(schema: Schema, values: Values, stamps: list[Any]) -> None:
    """The decimal mark and the order of day and month hold for the whole source."""

    def strings(kind: str, more: Values) -> dict[str, list[str]]:
        columns = {name: some for name, some in values.items() if schema.types.get(name) == kind}
        return {
            name: [v for v in some if type(v) is str] for name, some in {**columns, **more}.items()
        }

    numbers, times = strings("number", {}), strings("time", {schema.roles.get("time", ""): stamps})
    schema.decimal = schema.decimal or types.decimal_of(
        [t for some in numbers.values() for t in some]
    )
    if schema.decimal is None:
        _refuse_ambiguous(numbers, cells.number)
    if schema.day_first is None:
        schema.day_first = types.day_first_of(text for some in times.values() for text in some)
    if schema.day_first is None:
        _refuse_ambiguous(times, cells.moment)


def _refuse_ambiguous(columns: Values, read: Callable[[str, None], Any]) -> None:
    for name, texts in columns.items():
        try:
            for text in texts:
                read(text, None)
        except cells.Ambiguous as error:
            raise SettingsError(f"column {name!r}: {error}") from error


def missing_label(schema: Schema) -> SettingsError:
    columns, hint = schema.first_columns, "name it with --label"
    if schema.settings.source.header and any(
        type(cells.number(name, ".")) is float for name in columns
    ):
        hint += ", and add --no-header if the first row is data"
    return SettingsError(
        f"there is no column {schema.roles['label']!r} to predict; {hint}. "
        f"The columns are: {', '.join(name[:60] for name in columns[:60])}"
    )
