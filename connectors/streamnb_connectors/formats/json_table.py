"""Reads flat JSON events straight into a table, several times faster than through dicts.

Given a schema, polars drops other keys and turns numbers into strings without a word. So the
result is only used if it accounts for every colon and quote in the text.
"""

import io
import re
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

_FEWEST_EVENTS = 256  # below it, polars' cost per call outweighs its speed per row
_EVENTS_LOOKED_AT = 20
# Escapes that would upset the count (a quote, a colon, the letters of "null"), and surrogates.
_HIDING = re.compile(rb"\\u(00[2367]|d)", re.IGNORECASE)


def read_table(lines: bytes | list[bytes], numeric: frozenset[str]) -> pl.DataFrame | None:
    """A table with one row per line, or None if the lines need a closer look."""
    if isinstance(lines, list) and len(lines) < _FEWEST_EVENTS:
        return None
    block = lines if isinstance(lines, bytes) else b"\n".join([*lines, b""])
    data = np.frombuffer(block, np.uint8)
    rows, colons, quotes = (int(np.count_nonzero(data == byte)) for byte in b'\n:"')
    if rows < _FEWEST_EVENTS or (isinstance(lines, list) and rows != len(lines)):
        return None
    if b"\\" in block and _HIDING.search(block):
        return None
    kinds = _kinds(block, numeric)
    if not kinds:
        return None
    # Whole numbers that may be ids or labels are read as text, so that no fraction is cut off.
    schema = {
        name: {float: pl.Float64, bool: pl.Boolean}.get(kind, pl.String)
        for name, kind in kinds.items()
    }
    try:
        table = pl.read_ndjson(block, schema=schema)
        table = table.with_columns(
            table[name].cast(pl.Int64) for name in kinds if kinds[name] is int
        )
    except pl.exceptions.PolarsError:
        return None
    strings = [table[name] for name in kinds if kinds[name] is str]
    inside = "\n".join(column.str.join("\n").item() for column in strings)
    empty = sum(table.null_count().row(0))
    nulls = block.count(b"null") - inside.count("null") if empty else 0
    keys = table.height * table.width - empty + nulls
    quoted = keys + sum(column.count() for column in strings)
    counted = table.height, keys + inside.count(":"), 2 * quoted + inside.count('"')
    return table if counted == (rows, colons, quotes) else None


def _kinds(block: bytes, numeric: frozenset[str]) -> dict[str, Any]:
    """Each column's type, by the first events. Empty if they are not flat and plain."""
    kinds: dict[str, Any] = {}
    for line in islice(io.BytesIO(block), _EVENTS_LOOKED_AT):
        try:
            event = msgspec.json.decode(line, type=dict[str, float | int | str | bool | None])
        except ValueError, RecursionError:
            return {}
        for name, value in event.items():
            if value is not None:
                kinds.setdefault(
                    name, float if name in numeric and type(value) is int else type(value)
                )
    return {} if any(mark in name for name in kinds for mark in (":", '"', "null")) else kinds
