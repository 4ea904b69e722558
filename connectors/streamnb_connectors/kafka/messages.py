"""Reads one partition's messages as events."""

from typing import Any

import numpy as np

from streamnb_connectors.batch import Batch, Position
from streamnb_connectors.formats.json import batch_of, decode_event
from streamnb_connectors.formats.json_table import read_table

from .client import Fetched


def lane_of(topic: str, partition: int) -> str:
    return f"{topic}:{partition}"


def as_batch(topic: str, partition: int, messages: Fetched, numeric: frozenset[str]) -> Batch:
    offsets, values = np.array(messages.offsets, np.int64), messages.values
    table = read_table([value or b"" for value in values], numeric)
    batch = (
        batch_of(list(map(_decode, values)), offsets) if table is None else Batch(table, offsets)
    )
    batch.lane = lane_of(topic, partition)
    batch.where = f"topic {topic}, partition {partition}, offset"
    batch.keys, batch.payloads = messages.keys, values
    stamps = np.array(messages.milliseconds, np.float64)
    batch.times = np.where(stamps >= 0, stamps / 1000, np.nan)
    batch.start, batch.end = Position(messages.offsets[0]), Position(messages.offsets[-1] + 1)
    return batch


def _decode(value: bytes | None) -> dict[str, Any] | str:
    if not value:
        return "a tombstone, with no value" if value is None else "the message is empty"
    event = decode_event(value)
    if not isinstance(event, str):
        return event
    if value[0] == 0 and len(value) >= 5:
        return "framed by a schema registry, so Avro or Protobuf; only plain JSON is read"
    if value.startswith((b"Obj\x01", b"\xc3\x01")):
        return "Avro; only plain JSON is read"
    binary = event.startswith("not UTF-8") or value[0] < 9
    return "binary, perhaps Avro or Protobuf; only JSON in UTF-8 is read" if binary else event
