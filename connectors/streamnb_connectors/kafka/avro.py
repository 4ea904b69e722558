"""Avro values as events. Polars reads many flat ones at once, and fastavro reads the rest."""

import io
import json
from collections.abc import Callable
from typing import Any

import fastavro
import numpy as np
import polars as pl

from streamnb_connectors.batch import Event

_FEWEST = 64  # messages that are worth a table
_FLAT = ("long", "int", "double", "float", "string", "boolean")
_TIMES = {"timestamp-millis": "ms", "timestamp-micros": "us"}
# After each message in a table comes this number, which shows that the message ended where it should.
_END = 0x5EED_1E55_0F_AB_C0DE

# A 32-bit 0.1 is to mean 0.1, as it would in JSON, and not 0.10000000149.
fastavro.read.LOGICAL_READERS["float-shortest"] = lambda value, *_: float(str(np.float32(value)))


def _with_shortest_floats(kind: Any) -> Any:
    if isinstance(kind, list):
        return list(map(_with_shortest_floats, kind))
    if kind == "float" or (
        isinstance(kind, dict) and kind["type"] == "float" and "name" not in kind
    ):
        return {"type": "float", "logicalType": "shortest"}
    if isinstance(kind, dict):
        return kind | {
            key: _with_shortest_floats(kind[key])
            for key in kind.keys() & {"type", "items", "values", "fields"}
        }
    return kind


def _written(schema: Any, value: Any) -> bytes:
    fastavro.schemaless_writer(file := io.BytesIO(), schema, value)
    return file.getvalue()


def _table_reader(schema: Any) -> Callable[[list[bytes]], pl.DataFrame | None]:
    fields, times = [], dict[str, Any]()
    for field in schema.get("fields", ()) if isinstance(schema, dict) else ():
        options = field["type"] if isinstance(field["type"], list) else [field["type"]]
        plain = [each["type"] if isinstance(each, dict) else each for each in options]
        logical = [
            each["logicalType"]
            for each in options
            if isinstance(each, dict) and "logicalType" in each
        ]
        kinds = [each for each in plain if each != "null"]
        if len(kinds) != 1 or kinds[0] not in _FLAT or not set(logical) <= {*_TIMES, "uuid"}:
            return lambda _: None
        for each in _TIMES.keys() & logical:
            times[field["name"]] = _TIMES[each]
        fields.append({"name": field["name"], "type": plain if len(plain) > 1 else plain[0]})
    marked = {
        "type": "record",
        "name": "row",
        "fields": [*fields, {"name": "_end_", "type": "long"}],
    }
    fastavro.writer(header := io.BytesIO(), marked, [], sync_marker=bytes(range(16)))
    end = _written("long", _END)

    def read(values: list[bytes]) -> pl.DataFrame | None:
        block = _written("long", len(values)) + _written("bytes", end.join([*values, b""]))
        try:
            table = pl.read_avro(io.BytesIO(header.getvalue() + block + bytes(range(16))))
        except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
            return None
        if not (fields and len(table) == len(values) and (table["_end_"] == _END).all()):
            return None
        return table.drop("_end_").with_columns(
            pl.col(pl.Float32).cast(pl.String).cast(pl.Float64),
            *(pl.col(name).cast(pl.Datetime(unit, "UTC")) for name, unit in times.items()),
        )

    return read


def avro_decoder(
    texts: list[str],
) -> Callable[[list[bytes], frozenset[str]], pl.DataFrame | list[Event | str]]:
    """The last of the `texts` is the schema, which may refer to the others."""
    named: dict[str, Any] = {}
    for text in texts:
        parsed = fastavro.parse_schema(_with_shortest_floats(json.loads(text)), named)
    read_table = _table_reader(json.loads(texts[-1]))

    def read_one(value: bytes) -> Event | str:
        try:
            event = fastavro.schemaless_reader(file := io.BytesIO(value), parsed, None)
        except Exception:  # it has no error of its own for bytes that do not fit
            return "not Avro of the schema that it names"
        if file.tell() < len(value):
            return "not Avro of the schema that it names"
        return event if isinstance(event, dict) else "an event must be an Avro record"

    def decode(values: list[bytes], _: frozenset[str]) -> pl.DataFrame | list[Event | str]:
        table = read_table(values) if len(values) >= _FEWEST else None
        return list(map(read_one, values)) if table is None else table

    return decode
