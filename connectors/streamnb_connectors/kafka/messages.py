"""Reads one partition's messages as events."""

from typing import Any

import numpy as np

from streamnb_connectors.batch import Batch, Position
from streamnb_connectors.formats.json import batch_of, decode_event
from streamnb_connectors.formats.json_table import read_table

from .client import Fetched


def lane_of(topic: str, partition: int) -> str:
    return f"{topic}:{partition}"


def _unframed(values: list[bytes | None], registry: Any, numeric: frozenset[str]) -> Any:
    """Messages may differ in their schemas, and plain JSON may be among them."""
    heads = [value[:5] if value else b"" for value in values]
    ids = {head: int.from_bytes(head) for head in set(heads) if len(head) == 5 and not head[0]}
    decoders, events = registry.decoders(set(ids.values())), list[Any](values)
    if len(ids) == 1 and heads.count(heads[0]) == len(heads):
        return decoders[ids[heads[0]]]([value[5:] for value in events], numeric)
    groups: dict[int | None, list[int]] = {}
    for at, head in enumerate(heads):
        groups.setdefault(ids.get(head), []).append(at)
    for schema_id, places in groups.items():
        if schema_id is None:
            some = [_decode(values[at]) for at in places]
        else:
            some = decoders[schema_id]([events[at][5:] for at in places], numeric)
        for at, event in zip(
            places, some if isinstance(some, list) else some.to_dicts(), strict=True
        ):
            events[at] = event
    return events


def as_batch(
    topic: str, partition: int, messages: Fetched, numeric: frozenset[str], registry: Any
) -> Batch:
    """Raises `Outage` if the messages need a `registry` that does not answer."""
    offsets, values = np.array(messages.offsets, np.int64), messages.values
    if registry:
        events = _unframed(values, registry, numeric)
    elif (events := read_table([value or b"" for value in values], numeric)) is None:
        events = list(map(_decode, values))
    batch = batch_of(events, offsets) if isinstance(events, list) else Batch(events, offsets)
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
        return "framed by a schema registry, so Avro or Protobuf; set kafka.registry to read it"
    if value.startswith((b"Obj\x01", b"\xc3\x01")):
        return "Avro without a schema registry's framing, which is not read"
    binary = event.startswith("not UTF-8") or value[0] < 9
    return (
        "binary, perhaps Avro or Protobuf without a schema registry's framing" if binary else event
    )
