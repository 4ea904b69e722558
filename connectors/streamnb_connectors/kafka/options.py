"""Where a topic is, and how to talk to its cluster."""

import datetime
import os
import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from streamnb_connectors.errors import SourceSettingsError

_URL = re.compile(r"kafka://([^/@\s]+)/([\w.-]{1,249})", re.ASCII)
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,240}$")]  # as a topic's must be


class Address(NamedTuple):
    servers: str
    topic: str


def parse_address(url: str) -> Address:
    if "@" in url:
        raise SourceSettingsError(
            "a Kafka address takes no login; use kafka.username and kafka.password"
        )
    if not (match := _URL.fullmatch(url)):
        raise SourceSettingsError(f"{url} is not of the form kafka://HOST:PORT/TOPIC")
    return Address(*match.groups())


class KafkaSettings(msgspec.Struct):
    client: Literal["auto", "python", "confluent"] = "auto"
    start: str = "earliest"  # or "latest", or an ISO time
    job: Name | None = None  # the group id and the transactional id
    dead_letters: Name | None = None
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None

    def start_milliseconds(self) -> int:
        try:
            moment = datetime.datetime.fromisoformat(self.start)
        except ValueError:
            raise SourceSettingsError(
                f"kafka.start must be earliest, latest or an ISO time, not {self.start!r}"
            ) from None
        return int(1000 * moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())

    def security(self, names: dict[str, str]) -> dict[str, Any]:
        """The security settings that are in use, under a client's own names for them."""
        sasl = self.security_protocol.startswith("SASL")
        if sasl != bool(self.username and self.password):
            raise SourceSettingsError(
                "kafka.username and kafka.password go together with a kafka.security_protocol "
                "of SASL_SSL or SASL_PLAINTEXT"
            )
        if (self.ca_file or self.cert_file) and not self.security_protocol.endswith("SSL"):
            raise SourceSettingsError(
                "certificates need a kafka.security_protocol of SSL or SASL_SSL"
            )
        for name in "ca_file", "cert_file", "key_file":
            if (path := getattr(self, name)) and not os.access(path, os.R_OK):
                raise SourceSettingsError(f"kafka.{name}: cannot read {path}")
        values = {
            theirs: getattr(self, ours)
            for ours, theirs in names.items()
            if sasl or ours != "sasl_mechanism"
        }
        return {name: value for name, value in values.items() if value is not None}
