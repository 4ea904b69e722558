"""`client`, on kafka-python."""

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
    SaslAuthenticationFailedError,
)
from kafka.net.compat import KafkaNetClient

from streamnb_connectors.errors import SourceSettingsError

from .client import Fetched, Key, OffsetsGone, as_outage, refuse_if_lasting
from .oauth import tokens
from .options import Address, KafkaSettings

_TIMEOUTS = (KafkaTimeoutError, RequestTimedOutError)


class _FirstFailure(logging.Handler):
    """Why a connection failed shows only in the client's log, among all of its retries."""

    error: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for cause in record.args or ():  # the last try tends to time out, which says the least
            if isinstance(cause, Exception) and not isinstance(cause, _TIMEOUTS):
                is_refusal = isinstance(cause, SaslAuthenticationFailedError)
                self.error = cause if is_refusal else self.error or cause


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


def _further(settings: KafkaSettings) -> dict[str, Any]:
    return {name.replace(".", "_"): value for name, value in settings.further().items()}


def check_options(settings: KafkaSettings) -> None:
    for name in (
        _further(settings).keys()
        - KafkaConsumer.DEFAULT_CONFIG
        - KafkaProducer.DEFAULT_CONFIG.keys()
    ):
        raise SourceSettingsError(f"kafka.options: kafka-python has no setting {name}")


def connect(kind: Any, servers: str, settings: KafkaSettings, **options: Any) -> Any:
    """A consumer, producer or admin client. It makes no topic, and a failure leaves no thread."""
    networks = []

    def make_network(**configs: Any) -> Any:
        networks.append(network := KafkaNetClient(**configs))
        network.cluster.config["allow_auto_create_topics"] = False  # the option is not passed on
        return network

    own = {"client_id": "streamnb", "bootstrap_timeout_ms": 6000, "kafka_client": make_network}
    own |= {"reconnect_backoff_max_ms": 1000, "retry_backoff_ms": 10}
    own |= settings.security(_SECURITY) | options
    own |= {
        name: value for name, value in _further(settings).items() if name in kind.DEFAULT_CONFIG
    }
    if settings.uses_oauth:
        provider = tokens(
            settings.token_url, settings.client_id, settings.client_secret, settings.scope
        )
        provider.token()  # here a failure has a cause, which the client would turn into a time-out
        own["sasl_oauth_token_provider"] = provider
    try:
        return kind(bootstrap_servers=servers.split(","), **own)
    except BaseException:
        for network in networks:
            network.close()
        raise


def _next(offset: int) -> Any:
    return OffsetAndMetadata(offset, "", -1)


def to_commit(topic: str, offsets: Mapping[int, int]) -> dict[Any, Any]:
    return {TopicPartition(topic, number): _next(at) for number, at in offsets.items()}


class Consumer:
    def __init__(self, address: Address, settings: KafkaSettings, group: str) -> None:
        self.address, self.settings, self.topic = address, settings, address.topic
        self._consumer, self._least_seconds = None, 0.0
        self._options = {
            "group_id": group,
            "enable_auto_commit": False,
            "isolation_level": "read_committed",
            "metrics_enabled": False,
            "fetch_max_wait_ms": 100,
            "session_timeout_ms": 10_000,
            "metadata_max_age_ms": 5000,
        }

    def _connect(self, reset: str) -> Any:
        with as_outage(KafkaError):
            self.consumer = self._consumer = self._consumer or connect(
                KafkaConsumer,
                self.address.servers,
                self.settings,
                auto_offset_reset=reset,
                **self._options,
            )
        return self.consumer

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._connect("none").assign([TopicPartition(self.topic, number) for number in offsets])
        for number, offset in offsets.items():
            self.consumer.seek(TopicPartition(self.topic, number), offset)

    def subscribe(self) -> None:
        self._connect("earliest").subscribe([self.topic])
        # A join that ends between two polls is begun again, so with short polls it may never end.
        self._least_seconds = 0.4

    def fetch(self, most: int, seconds: float) -> dict[int, Fetched]:
        with as_outage(KafkaError):
            try:
                polled = self.consumer.poll(int(1000 * max(seconds, self._least_seconds)), most)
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
        wanted = to_commit(self.topic, offsets)
        with contextlib.suppress(KafkaError):  # a lost commit only means that more is read again
            self.consumer.commit(wanted, timeout_ms=3000) if wait else self.consumer.commit_async(
                wanted
            )

    def close(self) -> None:
        if self._consumer is not None:
            self.consumer.close(autocommit=False, timeout_ms=2000)


class Producer:
    def __init__(
        self, servers: str, settings: KafkaSettings, transactional_id: str | None, most_bytes: int
    ) -> None:
        self.group, self._futures, self._tracked = transactional_id, dict[str, list[Any]](), None
        with as_outage(KafkaError):
            self.producer = connect(
                KafkaProducer,
                servers,
                settings,
                transactional_id=transactional_id,
                compression_type=None if settings.compression == "none" else settings.compression,
                batch_size=min(512 << 10, most_bytes),
                linger_ms=1000,  # each batch is flushed
                max_block_ms=15_000,
                metrics_enabled=False,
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
            self._futures.setdefault(topic, []).extend(
                [
                    send(topic, value, key, headers, shared if key is None else None, now)
                    for value, key in zip(values, keys, strict=True)
                ]
            )

    def send_tracked(self, topic: str, value: bytes, key: bytes) -> None:
        self.send(topic, [value], [key])
        self._tracked = self._futures[topic][-1]

    def flush(self) -> int | None:
        """`flush` does not raise, and a commit can succeed although records were rejected."""
        futures, self._futures = self._futures, {}
        with as_outage(KafkaError):
            self.producer.flush()
            failed = [
                (topic, f) for topic, some in futures.items() for f in some if not f.succeeded()
            ]
            for topic, future in failed:
                refuse_if_lasting(getattr(future.exception, "errno", None), topic)
            for _, future in failed:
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
