"""The seam on kafka-python."""

import contextlib
import logging
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    RequestTimedOutError,
)

from .options import Address, KafkaSettings
from .seam import Fetched, Key, OffsetsGone, as_outage

_TIMEOUTS = (KafkaTimeoutError, RequestTimedOutError)


class _FirstFailure(logging.Handler):
    """Why a connection failed shows only in the client's log, among all of its retries."""

    error: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for cause in record.args or ():  # the last try tends to time out, which says the least
            if isinstance(cause, Exception) and not isinstance(cause, _TIMEOUTS):
                self.error = self.error or cause


first_failure = _FirstFailure()
logging.getLogger("kafka").propagate = False
logging.getLogger("kafka").addHandler(first_failure)

_SECURITY = {
    "security_protocol": "security_protocol",
    "sasl_mechanism": "sasl_mechanism",
    "username": "sasl_plain_username",
    "password": "sasl_plain_password",
    "ca_file": "ssl_cafile",
    "cert_file": "ssl_certfile",
    "key_file": "ssl_keyfile",
    "key_password": "ssl_password",
}


def connection(servers: str, settings: KafkaSettings) -> dict[str, Any]:
    own = {
        "bootstrap_servers": servers.split(","),
        "client_id": "streamnb",
        "bootstrap_timeout_ms": 6000,
    }
    return (
        own
        | {"reconnect_backoff_max_ms": 1000, "retry_backoff_ms": 10}
        | settings.security(_SECURITY)
    )


def _next(offset: int) -> Any:
    return OffsetAndMetadata(offset, "", -1)


class Consumer:
    def __init__(self, address: Address, settings: KafkaSettings, group: str) -> None:
        self.topic, self._consumer = address.topic, None
        self._options = connection(address.servers, settings) | {
            "group_id": group,
            "enable_auto_commit": False,
            "isolation_level": "read_committed",
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "fetch_max_wait_ms": 100,
            "session_timeout_ms": 10_000,
            "metadata_max_age_ms": 5000,
        }

    def _connect(self, reset: str) -> Any:
        with as_outage(KafkaError):
            self.consumer = self._consumer = self._consumer or KafkaConsumer(
                auto_offset_reset=reset, **self._options
            )
        return self.consumer

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._connect("none").assign([TopicPartition(self.topic, number) for number in offsets])
        for number, offset in offsets.items():
            self.consumer.seek(TopicPartition(self.topic, number), offset)

    def subscribe(self, start: str) -> None:
        self._connect(start).subscribe([self.topic])

    def fetch(self, most: int, seconds: float) -> dict[int, Fetched]:
        with as_outage(KafkaError):
            try:
                polled = self.consumer.poll(int(1000 * seconds), most)
            except (OffsetOutOfRangeError, NoOffsetForPartitionError) as error:
                raise OffsetsGone(str(error)) from error
        return {
            partition.partition: Fetched(
                [m.offset for m in messages],
                [m.timestamp for m in messages],
                [m.key for m in messages],
                [m.value for m in messages],
            )
            for partition, messages in polled.items()
        }

    def positions(self) -> dict[int, int]:
        found = {}
        for partition in self.consumer.assignment():
            with contextlib.suppress(KafkaError):
                found[partition.partition] = self.consumer.position(partition, timeout_ms=0)
        return {number: offset for number, offset in found.items() if offset is not None}

    def pause(self, partitions: Iterable[int], paused: bool) -> None:
        change = self.consumer.pause if paused else self.consumer.resume
        change(*(TopicPartition(self.topic, number) for number in partitions))

    def commit(self, offsets: Mapping[int, int], wait: bool) -> None:
        wanted = {TopicPartition(self.topic, number): _next(at) for number, at in offsets.items()}
        with contextlib.suppress(KafkaError):  # a lost commit only means that more is read again
            self.consumer.commit(wanted, timeout_ms=3000) if wait else self.consumer.commit_async(
                wanted
            )

    def close(self) -> None:
        if self._consumer is not None:
            self.consumer.close(autocommit=False, timeout_ms=2000)


class Producer:
    def __init__(self, servers: str, settings: KafkaSettings, transactional_id: str | None) -> None:
        self.group, self._futures, self._tracked = transactional_id, list[Any](), None
        with as_outage(KafkaError):
            self.producer = KafkaProducer(
                transactional_id=transactional_id,
                compression_type=None if settings.compression == "none" else settings.compression,
                batch_size=512 << 10,
                linger_ms=1000,  # each batch is flushed
                max_block_ms=15_000,
                metrics_enabled=False,
                **connection(servers, settings),
            )
            if transactional_id:
                self.producer.init_transactions()

    def begin(self) -> None:
        with as_outage(KafkaError):
            self.producer.begin_transaction()

    def send(
        self, topic: str, values: Sequence[bytes | None], keys: Sequence[Key], headers: Any = None
    ) -> None:
        send, now = self.producer.send, int(1000 * time.time())
        with as_outage(KafkaError):
            # Placing a message is a good part of sending it, so those without keys go together.
            shared = random.choice(sorted(self.producer.partitions_for(topic)))
            self._futures += [
                send(topic, value, key, headers, shared if key is None else None, now)
                for value, key in zip(values, keys, strict=True)
            ]

    def send_tracked(self, topic: str, value: bytes, key: bytes) -> None:
        self.send(topic, [value], [key])
        self._tracked = self._futures[-1]

    def flush(self) -> int | None:
        """`flush` does not raise, and a commit can succeed although records were rejected."""
        futures, self._futures = self._futures, []
        with as_outage(KafkaError):
            self.producer.flush()
            for future in futures:
                if not future.succeeded():
                    future.get(timeout=0)
            return None if self._tracked is None else int(self._tracked.get(timeout=0).offset)

    def commit(self, offsets: Mapping[tuple[str, int], int]) -> None:
        with as_outage(KafkaError):
            if offsets:
                wanted = {
                    TopicPartition(*partition): _next(at) for partition, at in offsets.items()
                }
                self.producer.send_offsets_to_transaction(wanted, self.group)
            self.producer.commit_transaction()

    def close(self) -> None:
        with contextlib.suppress(KafkaError):
            self.producer.close(timeout=2)
