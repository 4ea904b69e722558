"""Reads messages in a Schema Registry's framing: a zero byte, a schema's id, and then the value."""

import logging
import time
from collections.abc import Callable
from typing import Any

import polars as pl

from streamnb_connectors.batch import UNKNOWN_SCHEMA, Event
from streamnb_connectors.errors import Outage, SourceSettingsError
from streamnb_connectors.formats.json import decode_event
from streamnb_connectors.formats.json_table import read_table

from .options import KafkaSettings

try:
    from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

    from .avro import avro_decoder
    from .protobuf import protobuf_decoder
except ImportError as error:
    raise SourceSettingsError(
        "kafka.registry needs the registry extra: pip install '.[registry]'"
    ) from error

# From values without their framing, and the columns known to be numeric: a table, or one by one
# each event or why it is none.
type Decoder = Callable[[list[bytes], frozenset[str]], pl.DataFrame | list[Event | str]]
_NO_SUCH_SCHEMA = 40403
_PATIENCE = 3.0  # seconds, in which a registry that lags behind its leader may still learn an id
logging.getLogger("httpx2").setLevel(logging.WARNING)


def _json(values: list[bytes], numeric: frozenset[str]) -> pl.DataFrame | list[Event | str]:
    table = read_table(values, numeric)
    return list(map(decode_event, values)) if table is None else table


class Registry:
    def __init__(self, settings: KafkaSettings) -> None:
        options: dict[str, Any] = {"url": settings.registry, "timeout": 5, "max.retries": 0}
        if "@" in options["url"]:
            raise SourceSettingsError(
                "kafka.registry takes no login; use kafka.registry_username and kafka.registry_password"
            )
        if settings.registry_username:
            options["basic.auth.user.info"] = (
                f"{settings.registry_username}:{settings.registry_password}"
            )
        if settings.registry_ca_file:
            options["ssl.ca.location"] = settings.registry_ca_file
        try:
            self.client: Any = SchemaRegistryClient(options)
            # A client remembers each schema in the first form that it was asked for.
            self.binary_client: Any = SchemaRegistryClient(options)
        except (ValueError, OSError) as error:
            raise SourceSettingsError(f"kafka.registry: {error}") from None
        self.url = settings.registry
        self._decoders: dict[int, Decoder] = {}
        self._missed_at: dict[int, float] = {}

    def decoders(self, ids: set[int]) -> dict[int, Decoder]:
        """Raises `Outage` unless the registry has said what each id stands for, or that it has none."""
        unknown, now = set(), time.monotonic()
        for schema_id in ids - self._decoders.keys():
            try:
                self._decoders[schema_id] = self._make(schema_id)
            except Exception as error:  # nothing that goes wrong here is the message's fault
                if not (
                    isinstance(error, SchemaRegistryError) and error.error_code == _NO_SUCH_SCHEMA
                ):
                    raise Outage(
                        f"the registry at {self.url} gives no schema {schema_id}: {error}"
                    ) from None
                unknown.add(schema_id)
        self._missed_at = {schema_id: self._missed_at.get(schema_id, now) for schema_id in unknown}
        if unknown and now < max(self._missed_at.values()) + _PATIENCE:
            raise Outage(f"the registry at {self.url} does not know the schema {min(unknown)} yet")
        return {
            each: self._decoders.get(each, lambda values, _: [UNKNOWN_SCHEMA] * len(values))
            for each in ids
        }

    def _make(self, schema_id: int) -> Decoder:
        schema = self.client.get_schema(schema_id)
        if schema.schema_type == "JSON":
            return _json
        if schema.schema_type == "PROTOBUF":
            return protobuf_decoder(
                self._with_references(
                    self.binary_client.get_schema(schema_id, fmt="serialized"), "serialized"
                )
            )
        return avro_decoder(list(self._with_references(schema, None).values()))

    def _with_references(self, schema: Any, form: str | None, name: str = "") -> dict[str, str]:
        """Each schema's text by name, after all those that it refers to. The schema's own name is ""."""
        client, texts = self.binary_client if form else self.client, dict[str, str]()
        for reference in schema.references or ():
            other = client.get_version(reference.subject, reference.version, True, form).schema
            texts |= self._with_references(other, form, reference.name)
        return texts | {name: schema.schema_str}
