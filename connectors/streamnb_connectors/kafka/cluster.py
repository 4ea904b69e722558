"""Questions about topics and offsets. They are rare, so kafka-python asks them for both clients."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.admin import ConfigResource

from streamnb_connectors.errors import ConnectorError, Outage

from .options import KafkaSettings
from .python_client import connect, first_failure, to_commit

_MILLISECONDS = 5000


class Topic(NamedTuple):
    id: str | None  # a topic that is made anew gets another. Brokers before 2.8 give none.
    partitions: list[int]


def known_id(topic_id: Any) -> str | None:
    return None if not str(topic_id or "").strip("0-") else str(topic_id)


class Cluster:
    def __init__(self, servers: str, settings: KafkaSettings, group: str | None = None) -> None:
        self.servers, self.settings = servers, settings
        self._admin: Any = None
        with self._explaining():
            self._consumer = connect(
                KafkaConsumer,
                servers,
                settings,
                group_id=group,
                enable_auto_commit=False,
                isolation_level="read_committed",
                request_timeout_ms=50_000,
            )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        first_failure.error = None
        try:
            yield
        except errors.AuthorizationError as error:
            raise ConnectorError(f"Kafka at {self.servers} refused permission: {error}") from error
        except (errors.KafkaError, OSError) as error:
            gc.collect()  # the client leaves each failed socket to the collector, which seldom runs
            cause = first_failure.error if isinstance(error, errors.KafkaTimeoutError) else None
            who = f"{self.settings.username or self.settings.client_id!r} by {self.settings.sasl_mechanism}"
            if isinstance(cause := cause or error, errors.SaslAuthenticationFailedError):
                raise ConnectorError(
                    f"Kafka at {self.servers} refused the login of {who}"
                ) from error
            protocol = self.settings.security_protocol
            message = f"cannot reach Kafka at {self.servers} by {protocol} ({cause})"
            # The client drops a refusal that arrives together with the end of the connection.
            if protocol.startswith("SASL") and "disconnected" in str(cause):
                message += f"; it may have refused the login of {who}"
            raise Outage(message) from error

    @property
    def admin(self) -> Any:
        self._admin = self._admin or connect(
            KafkaAdminClient, self.servers, self.settings, request_timeout_ms=_MILLISECONDS
        )
        return self._admin

    def describe(self, topic: str) -> Topic | None:
        with self._explaining():
            (described,) = self.admin.describe_topics([topic])
            if described["error_code"] == errors.TopicAuthorizationFailedError.errno:
                raise errors.TopicAuthorizationFailedError(topic)
            numbers = sorted(partition["partition_index"] for partition in described["partitions"])
            if numbers and set(numbers) != self._consumer.partitions_for_topic(topic):
                self._consumer.topics()  # has it look again
        return Topic(known_id(described.get("topic_id")), numbers) if numbers else None

    def configs(self, topic: str, *names: str) -> dict[str, str]:
        """Those of a topic's settings that we may know."""
        with contextlib.suppress(errors.KafkaError, KeyError):
            found = self.admin.describe_configs(
                [ConfigResource("topic", topic, list(names))], config_filter="all"
            )
            return {name: config["value"] for name, config in found["topic"][topic].items()}
        return {}

    def create(self, topic: str, partitions: int = -1, **configs: str) -> None:
        """Make a topic unless it is there. The cluster's defaults settle what is not given."""
        if not self.describe(topic):
            wanted = {"num_partitions": partitions, "replication_factor": -1}
            wanted_configs = {name.replace("_", "."): value for name, value in configs.items()}
            with self._explaining(), contextlib.suppress(errors.TopicAlreadyExistsError):
                self.admin.create_topics(
                    {topic: wanted | {"configs": wanted_configs}}, wait_for_metadata=True
                )

    def _by_number(self, ask: Any, topic: str, numbers: list[int]) -> dict[int, int]:
        with self._explaining():
            found = ask([TopicPartition(topic, number) for number in numbers], _MILLISECONDS)
        return {partition.partition: offset for partition, offset in found.items()}

    def beginnings(self, topic: str, numbers: list[int]) -> dict[int, int]:
        return self._by_number(self._consumer.beginning_offsets, topic, numbers)

    def ends(self, topic: str, numbers: list[int]) -> dict[int, int]:
        """As far as a read-committed consumer can get."""
        return self._by_number(self._consumer.end_offsets, topic, numbers)

    def from_time(self, topic: str, numbers: list[int], milliseconds: int) -> dict[int, int]:
        def ask(partitions: list[Any], timeout: int) -> Any:
            found = self._consumer.offsets_for_times(
                dict.fromkeys(partitions, milliseconds), timeout
            )
            return {partition: at.offset for partition, at in found.items() if at}

        return self.ends(topic, numbers) | self._by_number(ask, topic, numbers)

    def committed(self, topic: str, numbers: list[int]) -> dict[int, int]:
        def ask(partitions: list[Any], timeout: int) -> Any:
            found = {p: self._consumer.committed(p, timeout_ms=3 * timeout) for p in partitions}
            return {partition: offset for partition, offset in found.items() if offset is not None}

        return self._by_number(ask, topic, numbers)

    def commit(self, topic: str, offsets: dict[int, int]) -> None:
        """Set the group's offsets, unless it has members, who have then set them already."""
        with self._explaining(), contextlib.suppress(errors.CommitFailedError):
            self._consumer.commit(to_commit(topic, offsets), timeout_ms=3 * _MILLISECONDS)

    def trim(self, topic: str, before: int) -> None:
        with self._explaining():
            self.admin.delete_records({TopicPartition(topic, 0): before}, _MILLISECONDS)

    def close(self) -> None:
        with contextlib.suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=1000)
            if self._admin is not None:
                self._admin.close()
