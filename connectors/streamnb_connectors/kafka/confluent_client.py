"""`client`, on confluent-kafka."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import confluent_kafka as confluent
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamnb_connectors.errors import Outage, SourceSettingsError

from .client import Fetched, Key, OffsetsGone, as_outage, refuse_if_lasting, within
from .options import Address, KafkaSettings

_quiet = logging.Logger("librdkafka", logging.CRITICAL + 1)
_SECONDS = 30  # for each step of a transaction
_SECURITY = {
    "security_protocol": "security.protocol",
    "sasl_mechanism": "sasl.mechanism",
    "username": "sasl.username",
    "password": "sasl.password",
    "ca_file": "ssl.ca.location",
    "cert_file": "ssl.certificate.location",
    "key_file": "ssl.key.location",
    "key_password": "ssl.key.password",
    "token_url": "sasl.oauthbearer.token.endpoint.url",
    "client_id": "sasl.oauthbearer.client.id",
    "client_secret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
}


def _connection(servers: str, settings: KafkaSettings) -> dict[str, Any]:
    own = {"bootstrap.servers": servers, "client.id": "streamnb", "logger": _quiet}
    own |= {"reconnect.backoff.max.ms": 1000, "retry.backoff.ms": 10}
    own |= {"sasl.oauthbearer.method": "oidc"} if settings.uses_oauth else {}
    # Bootstrapping again in an outage leaves a thread spinning, and the next commit never ends.
    return own | {"metadata.recovery.strategy": "none"} | settings.security(_SECURITY)


def check_options(settings: KafkaSettings) -> None:
    try:
        settings.further() and confluent.Producer({"logger": _quiet} | settings.further())
    except KafkaException as error:
        raise SourceSettingsError(f"kafka.options: {error.args[0].str()}") from None


class Consumer:
    def __init__(self, address: Address, settings: KafkaSettings, group: str) -> None:
        self.topic = address.topic
        self._consumer: Any = None
        self._options = _connection(address.servers, settings) | {
            "group.id": group,
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "session.timeout.ms": 10_000,
            "topic.metadata.refresh.interval.ms": 5000,
        }
        self._options |= settings.further()

    def _connect(self, reset: str) -> Any:
        self.consumer: Any = self._consumer or confluent.Consumer(
            self._options | {"auto.offset.reset": reset}
        )
        self._consumer = self.consumer
        return self.consumer

    def _partitions(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, number, offset) for number, offset in offsets.items()]

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._connect("error").assign(self._partitions(offsets))

    def subscribe(self) -> None:
        self._connect("earliest").subscribe([self.topic])

    def fetch(self, most: int, seconds: float) -> dict[int, Fetched]:
        with as_outage(KafkaException):
            messages = self.consumer.consume(most, seconds)
        if errors := list(filter(None, map(Message.error, messages))):
            if any(error.code() == KafkaError._AUTO_OFFSET_RESET for error in errors):
                raise OffsetsGone(errors[0].str())
            if not (messages := [message for message in messages if not message.error()]):
                raise Outage(f"Kafka: {errors[0].str()}")
        fetched: dict[Any, Any] = {}
        for partition, group in groupby(messages, Message.partition):
            run, columns = list(group), fetched.setdefault(partition, Fetched([], [], [], []))
            columns.offsets.extend(map(Message.offset, run))
            columns.milliseconds.extend([stamp for _, stamp in map(Message.timestamp, run)])
            columns.keys.extend(map(Message.key, run))
            columns.values.extend(map(Message.value, run))
        return fetched

    def positions(self) -> dict[int, int]:
        partitions = self.consumer.position(self.consumer.assignment())
        return {
            partition.partition: partition.offset
            for partition in partitions
            if partition.offset >= 0
        }

    def pause(self, partitions: Iterable[int], paused: bool) -> None:
        change = self.consumer.pause if paused else self.consumer.resume
        change([TopicPartition(self.topic, number) for number in partitions])

    def commit(self, offsets: Mapping[int, int], wait: bool) -> None:
        # Closing waits for commits in flight. A lost one only means that more is read again.
        with contextlib.suppress(KafkaException):
            self.consumer.commit(offsets=self._partitions(offsets), asynchronous=True)

    def close(self) -> None:
        if self._consumer is not None:
            with contextlib.suppress(Outage):  # leaving a group waits for the broker
                within(5, self.consumer.close)


class Producer:
    def __init__(
        self, servers: str, settings: KafkaSettings, transactional_id: str | None, most_bytes: int
    ) -> None:
        self._failure: Any = None
        self._offset: int | None = None
        self._topics: set[str] = set()
        options = _connection(servers, settings) | {
            "enable.idempotence": True,
            "compression.type": settings.compression,
            "partitioner": "murmur2_random",  # as the Java client and kafka-python place keys
            "queue.buffering.max.messages": 0,
            "batch.size": most_bytes,
        }
        options |= settings.further()
        with as_outage(KafkaException):
            if transactional_id:
                # Only the group's name goes in a transaction, but it takes a consumer to give it.
                consumer = confluent.Consumer({"group.id": transactional_id, "logger": _quiet})
                self._group = consumer.consumer_group_metadata()
                consumer.close()
                self.producer = confluent.Producer(options | {"transactional.id": transactional_id})
                self.producer.init_transactions(_SECONDS)
            else:  # in a transaction, it is the commit that fails
                self.producer = confluent.Producer(
                    options | {"on_delivery": self._note, "delivery.report.only.error": True}
                )

    def _note(self, error: Any, message: Any) -> None:
        self._failure, self._offset = self._failure or error, message.offset()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        # A fatal error, such as being fenced, that meets a callback comes out as a `SystemError`.
        with as_outage(KafkaException, BufferError, SystemError):
            try:
                yield
            except KafkaException as error:
                refuse_if_lasting(error.args[0].code(), " or ".join(sorted(self._topics)))
                raise

    def begin(self) -> None:
        with as_outage(KafkaException):
            self.producer.begin_transaction()

    def send(
        self, topic: str, values: Sequence[bytes | None], keys: Sequence[Key], headers: Any = None
    ) -> None:
        produce = self.producer.produce
        self._topics |= {topic} if values else set()
        with self._writing():
            if headers:
                for value, key in zip(values, keys, strict=True):
                    produce(topic, value, key, headers=headers)
            else:
                for value, key in zip(values, keys, strict=True):
                    produce(topic, value, key)

    def send_tracked(self, topic: str, value: bytes, key: bytes) -> None:
        with self._writing():
            self.producer.produce(topic, value, key, on_delivery=self._note)

    def flush(self) -> int | None:
        with self._writing():
            unsent = self.producer.flush(_SECONDS)
            if self._failure:
                raise KafkaException(self._failure)
        if unsent:
            raise Outage("Kafka does not answer")
        return self._offset

    def commit(self, offsets: Mapping[tuple[str, int], int]) -> None:
        with self._writing():
            if offsets:
                wanted = [
                    TopicPartition(*partition, offset) for partition, offset in offsets.items()
                ]
                self.producer.send_offsets_to_transaction(wanted, self._group, _SECONDS)
            self.producer.commit_transaction(_SECONDS)

    def close(self) -> None:
        self.producer.purge(blocking=False)
        del self.producer
