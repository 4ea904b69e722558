"""Where a topic is, and how to talk to its cluster."""

import datetime
import os
import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from streamnb_connectors.errors import SourceSettingsError

_URL = re.compile(r"kafka://([^/@\s]+)/([\w.-]{1,249})", re.ASCII)
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,240}$")]  # as a topic's must be


_SECRET = re.compile(r"password|secret|jaas|key\.pem")
_OURS = re.compile(
    r"(request\.required\.)?acks|enable\.(idempotence|auto\..*)|transactional\.id|isolation\.level"
    r"|auto\.(offset\.reset|commit\.enable)|group\.id|bootstrap\.servers|metadata\.broker\.list"
    r"|(message\.send\.max\.)?retries|max\.in\.flight.*|allow\.auto\.create\.topics|security\.protocol"
    r"|sasl\.(mechanisms?|username|password)|delivery\.report.*|enable\.partition\.eof|.*serializer"
)


def _dotted(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML takes a bare `linger.ms` for a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        name = prefix + key.replace("_", ".")
        flat |= _dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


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
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None
    registry: str | None = None
    registry_username: str | None = None
    registry_password: str | None = None
    registry_ca_file: str | None = None
    options: dict[str, Any] = {}  # further settings for the clients

    @property
    def uses_oauth(self) -> bool:
        return self.sasl_mechanism == "OAUTHBEARER"

    def secrets(self) -> list[str]:
        own = [self.password, self.key_password, self.client_secret, self.registry_password]
        own += (str(value) for name, value in _dotted(self.options).items() if _SECRET.search(name))
        return list(filter(None, own))

    def further(self) -> dict[str, Any]:
        """The user's own client settings, under Java's and librdkafka's dotted names."""
        options = _dotted(self.options)
        for name in filter(_OURS.fullmatch, options):
            raise SourceSettingsError(
                f"kafka.options cannot set {name}: exactly-once delivery depends on it, or it has a "
                "setting of its own"
            )
        return options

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
        if self.uses_oauth != bool(self.token_url and self.client_id and self.client_secret):
            raise SourceSettingsError(
                "kafka.token_url, kafka.client_id and kafka.client_secret go together with a "
                "kafka.sasl_mechanism of OAUTHBEARER"
            )
        if sasl != bool((self.username and self.password) or self.uses_oauth):
            raise SourceSettingsError(
                "kafka.username and kafka.password, or OAUTHBEARER, go together with a kafka.security_protocol "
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
