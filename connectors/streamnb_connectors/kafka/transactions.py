"""Writes records to a topic exactly once, together with a journal."""

import contextlib
import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from streamnb_connectors.batch import Position
from streamnb_connectors.errors import ConnectorError, Outage, SourceSettingsError
from streamnb_connectors.records import Records
from streamnb_connectors.sinks import Journal

from .client import client, within
from .cluster import Cluster
from .options import Address, KafkaSettings
from .sink import MOST_SECONDS, KafkaSink

log = logging.getLogger("streamnb")

_TRIM_EVERY_SECONDS = 600.0
# The keys of the journal's messages. A long entry is parts and then an entry.
ENTRY, PART, OWNER = b"entry", b"part", b"owner"
_THIS_PROCESS = os.urandom(8).hex().encode()


class TransactionalSink(KafkaSink, Journal):
    """A batch's records, its journal entry and the group's offsets commit together or not at all.

    `inputs` are the topics on this cluster whose offsets go in each transaction.
    """

    resumable = True

    def __init__(
        self,
        address: Address,
        settings: KafkaSettings,
        dead_letters: str | None,
        inputs: Collection[str],
    ) -> None:
        super().__init__(address, settings, dead_letters)
        self.inputs = inputs
        self._in_transaction = False
        self._offset = self._older_checkpoint = 0  # places in the journal
        self._trimmed_at = time.monotonic()

    @property
    def topic(self) -> str:
        return _journal_topic(self.job)

    def replay(self, checkpoint: int, token: Any) -> Iterator[bytes]:
        cluster = self.connect()
        self._provide(
            self.topic, 1, retention_ms="-1", retention_bytes="-1", cleanup_policy="delete"
        )
        self._check_journal(cluster)
        self._check_may_take_over(cluster, token)
        # This fences any older instance and ends its open transaction, so the journal holds still.
        self._start_producer(self.job)
        self._commit(OWNER, _THIS_PROCESS, {})
        _OWNED.add(self.job)
        self._older_checkpoint = token or 0
        yield from self._entries(self.topic, token or 0, self._offset)

    def entries_of(self, job: str, token: Any) -> Iterator[bytes]:
        cluster, topic = self.connect(), _journal_topic(job)
        if token is not None and cluster.describe(topic):
            first, end = cluster.beginnings(topic, [0])[0], cluster.ends(topic, [0])[0]
            yield from self._entries(topic, max(first, token), end)

    def _entries(self, topic: str, start: int, end: int) -> Iterator[bytes]:
        parts = []
        for key, value in self._read(topic, start, end):
            if key != OWNER:
                parts.append(value)
            if key == ENTRY:
                yield b"".join(parts)
                parts = []

    def _check_journal(self, cluster: Cluster) -> None:
        """Someone may have made the topic beforehand, in a way that would lose or reorder entries."""
        needed = {
            "partitions": "1",
            "retention.ms": "-1",
            "retention.bytes": "-1",
            "cleanup.policy": "delete",
        }
        found, described = (
            cluster.configs(self.topic, *list(needed)[1:]),
            cluster.describe(self.topic),
        )
        found["partitions"] = str(len(described.partitions) if described else 1)
        if wrong := [name for name in needed if found.get(name, needed[name]) != needed[name]]:
            faults = "; ".join(
                f"{name} is {found[name]} and must be {needed[name]}" for name in wrong
            )
            raise SourceSettingsError(
                f"the topic {self.topic} cannot be the job's journal: {faults}"
            )

    def _check_may_take_over(self, cluster: Cluster, token: int | None) -> None:
        """Before fencing anyone: a start that is going to be refused must not stop a running job."""
        first, end = cluster.beginnings(self.topic, [0])[0], cluster.ends(self.topic, [0])[0]
        if token is None and (
            first or any(key == ENTRY for key, _ in self._read(self.topic, 0, end))
        ):
            raise SourceSettingsError(
                f"the state folder is empty, but this job has a journal in the topic {self.topic}, so "
                "starting afresh would write every record again. Put the state folder back. Or, to "
                "start a new job, set kafka.job to a new name or delete that topic"
            )
        if token is not None and (token < first or not end):
            raise ConnectorError(
                f"the state needs the journal {self.topic} from offset {token}, but it now holds "
                f"{first} to {end}. Use a newer state folder, or start a new job and --load this one"
            )
        if token is not None and self.job in _OWNED:  # back from an outage, or from being fenced?
            owners = [value for key, value in self._read(self.topic, token, end) if key == OWNER]
            if owners and owners[-1] != _THIS_PROCESS:
                raise SourceSettingsError(  # after whose exit status no supervisor should restart it
                    f"another instance has taken over the job {self.job}, so this one is fenced and stops"
                )

    def _read(self, topic: str, start: int, end: int) -> Iterator[tuple[bytes | None, bytes]]:
        address = Address(self.address.servers, topic)
        with contextlib.closing(
            client(self.settings).Consumer(address, self.settings, self.job)
        ) as consumer:
            consumer.assign({0: start})
            moved_at = time.monotonic()
            while start < end:
                for messages in consumer.fetch(1000, 0.02).values():
                    yield from zip(messages.keys, messages.values, strict=True)
                if (reached := consumer.positions().get(0, start)) > start:
                    start, moved_at = reached, time.monotonic()
                elif time.monotonic() - moved_at > 15:
                    raise Outage(f"Kafka: the journal {topic} cannot be read past offset {start}")

    def _begin(self) -> None:
        if not self._in_transaction:
            self.producer.begin()
        self._in_transaction = True

    def write(self, records: Records) -> None:
        self._begin()
        self.send(records)

    def commit(self, entry: bytes, positions: Mapping[str, Position], durable: bool) -> None:
        offsets = {}
        for lane, position in positions.items():
            topic, _, number = lane.partition("/")[2].rpartition(":")
            if topic in self.inputs and position.token is not None:
                offsets[topic, int(number)] = position.token
        self._commit(ENTRY, entry, offsets)

    def _commit(self, key: bytes, value: bytes, offsets: Mapping[tuple[str, int], int]) -> None:
        self._begin()
        most = self._most_bytes
        *parts, last = (value[at : at + most] for at in range(0, len(value), most))
        self.producer.send(self.topic, parts, [PART] * len(parts))
        self.producer.send_tracked(self.topic, last, key)
        offset = within(MOST_SECONDS, self.producer.flush)
        within(MOST_SECONDS, lambda: self.producer.commit(offsets))
        assert offset is not None
        self._offset, self._in_transaction = offset + 1, False

    def journal_token(self) -> Any:
        return self._offset

    def checkpointed(self, number: int, oldest_kept: int) -> None:
        if time.monotonic() - self._trimmed_at > _TRIM_EVERY_SECONDS:
            self._trimmed_at = time.monotonic()
            try:
                self.connect().trim(self.topic, self._older_checkpoint)
            except ConnectorError as error:
                log.warning("The journal %s was not trimmed, so it grows: %s", self.topic, error)
        self._older_checkpoint = self._offset


_OWNED: set[str] = set()  # the jobs that this process has been the learner of


def _journal_topic(job: str) -> str:
    return f"{job}-journal"
