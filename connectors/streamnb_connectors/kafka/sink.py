"""Writes records to a topic at least once, and unusable messages to another."""

from typing import Any

from streamnb_connectors.errors import Outage
from streamnb_connectors.records import Records
from streamnb_connectors.sinks import Sink, Wrapper

from .client import Producer, client, within
from .cluster import Cluster
from .options import Address, KafkaSettings

_MOST_BYTES = 900_000  # in one message, under the broker's usual limit
_HEADER_BYTES = 2000
_TOO_LARGE = b'{"id":null,"error":"the record is too large for a Kafka message"}'
MOST_SECONDS = 20.0  # for one step of a transaction


class KafkaSink(Sink):
    """If its address has no topic, it only sends dead letters."""

    def __init__(self, address: Address, settings: KafkaSettings, dead_letters: str | None) -> None:
        self.address, self.settings, self.dead_letters = address, settings, dead_letters
        self.identity = f"the Kafka topic {address.topic}"
        self._cluster: Cluster | None = None
        self._producer: Producer | None = None
        self._most_bytes = _MOST_BYTES

    @property
    def producer(self) -> Producer:
        assert self._producer is not None
        return self._producer

    def connect(self) -> Cluster:
        if self._cluster is None:
            self._cluster = Cluster(self.address.servers, self.settings)
            for topic in filter(None, [self.address.topic, self.dead_letters]):
                self._provide(topic)
        return self._cluster

    def _provide(self, topic: str, partitions: int = -1, **configs: str) -> None:
        self.connect().create(topic, partitions, **configs)
        if limit := int(
            self.connect().configs(topic, "max.message.bytes").get("max.message.bytes", 0)
        ):
            self._most_bytes = min(self._most_bytes, max(limit * 9 // 10 - _HEADER_BYTES, 500))

    def edition(self) -> str | None:
        described = self.connect().describe(self.address.topic)
        return described.id if described else None

    def _start_producer(self, transactional_id: str | None) -> None:
        make, most = client(self.settings).Producer, self._most_bytes
        self._producer = within(
            3 * MOST_SECONDS,
            lambda: make(self.address.servers, self.settings, transactional_id, most),
        )

    def open(self, token: Any) -> None:
        self.connect()
        if self._producer is None:
            self._start_producer(None)

    def write(self, records: Records) -> None:
        """After an `Outage` it may be called again."""
        self.open(None)
        try:
            self.send(records)
            within(MOST_SECONDS, self.producer.flush)
        except Outage:
            self.producer.close()
            self._producer = None
            raise

    def send(self, records: Records) -> None:
        keys, most = records.message_keys or [None] * len(records), self._most_bytes
        if max(map(len, filter(None, keys)), default=0) > most // 2:
            keys = [None if key and len(key) > most // 2 else key for key in keys]
        if self.address.topic:
            values = records.json_lines().split(b"\n")[:-1]
            if max(map(len, values)) > most // 2:  # what the broker would refuse must not stall us
                pairs = zip(values, keys, strict=True)
                values = [_TOO_LARGE if len(v) + len(key or b"") > most else v for v, key in pairs]
            self.producer.send(self.address.topic, values, keys)
        for at, refusal in records.refusals.items():
            if self.dead_letters and refusal.payload:
                facts = {"error": refusal.error[:1000], **refusal.details}
                headers = [
                    (f"streamnb.{name}", str(value).encode()) for name, value in facts.items()
                ]
                payload = refusal.payload[: most - len(keys[at] or b"")]
                self.producer.send(self.dead_letters, [payload], [keys[at]], headers)

    def close(self) -> None:
        for part in self._producer, self._cluster:
            if part is not None:
                part.close()


class WithDeadLetters(Wrapper):
    """Records go to another sink, or nowhere, and unusable messages to a topic."""

    def __init__(self, inner: Sink, letters: KafkaSink) -> None:
        super().__init__(inner)
        self.letters = letters

    def open(self, token: Any) -> None:
        self.letters.open(None)
        self.inner.open(token)

    def write(self, records: Records) -> None:
        if records.refusals:
            self.letters.write(records)
        self.inner.write(records)

    def close(self) -> None:
        self.inner.close()
        self.letters.close()
