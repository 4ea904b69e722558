"""Protobuf values as events, by the descriptors that the registry gives."""

import base64
import datetime
import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from confluent_kafka.schema_registry.common.protobuf import protobuf_to_decimal
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from streamnb_connectors.batch import Event

_WELL_KNOWN: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda message: message.ToDatetime(datetime.UTC),
    "google.protobuf.Duration": lambda message: message.ToTimedelta(),
    "google.type.Date": lambda message: datetime.date(message.year, message.month, message.day),
    "confluent.type.Decimal": protobuf_to_decimal,
}


def _message(message: Any) -> Any:
    """JSON's own mapping would leave out zeros, and turn long integers into strings."""
    descriptor = message.DESCRIPTOR
    if convert := _WELL_KNOWN.get(descriptor.full_name):
        return convert(message)
    if descriptor.file.name == "google/protobuf/struct.proto":
        return json_format.MessageToDict(message)
    event: dict[str, Any] = {}
    for field in descriptor.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = field.message_type.fields_by_name["value"]
            event[field.name] = {str(key): _value(inner, value[key]) for key in value}
        elif field.is_repeated:
            event[field.name] = [_value(field, member) for member in value]
        elif not field.has_presence or message.HasField(field.name):
            event[field.name] = _value(field, value)
    return event["value"] if descriptor.file.name == "google/protobuf/wrappers.proto" else event


def _value(field: Any, value: Any) -> Any:
    if field.enum_type:
        return getattr(field.enum_type.values_by_number.get(value), "name", str(value))
    if field.type == field.TYPE_FLOAT:  # a 32-bit 0.1 is to mean 0.1, as it would in JSON
        return float(str(np.float32(value)))
    return _message(value) if field.message_type else value


def protobuf_decoder(
    texts: dict[str, str],
) -> Callable[[list[bytes], frozenset[str]], list[Event | str]]:
    """`texts` has each file's descriptor in base64, by name. The schema's own has the name ""."""
    pool: Any = descriptor_pool.DescriptorPool()

    @functools.cache
    def add(name: str) -> Any:
        """The registry leaves out the standard files, which Confluent's library has loaded."""
        if name in texts:
            file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(texts[name]))
        else:
            descriptor_pool.Default().FindFileByName(name).CopyToProto(
                file := descriptor_pb2.FileDescriptorProto()
            )
        file.name = name or "the schema"
        for other in file.dependency:
            add(other)
        pool.Add(file)
        return file

    own = add("")

    @functools.lru_cache(256)
    def class_at(*indexes: int) -> Any:
        names, messages = [own.package], own.message_type
        for index in indexes:
            names, messages = [*names, messages[index].name], messages[index].nested_type
        return message_factory.GetMessageClass(
            pool.FindMessageTypeByName(".".join(filter(None, names)))
        )

    def read_one(value: bytes) -> Event | str:
        try:
            rest = (framing := SchemaId("PROTOBUF")).from_bytes(io.BytesIO(bytes(5) + value))
            event = _message(class_at(*framing.message_indexes or [0]).FromString(rest.read()))
        except Exception:  # from the indexes, the parser or a date, each with errors of its own
            return "not Protobuf of the schema that it names"
        return event if isinstance(event, dict) else "an event must be a message with fields"

    return lambda values, _: list(map(read_one, values))
