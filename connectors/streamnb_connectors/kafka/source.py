"""Reads a topic. Each partition is a lane, and a token is the offset to read next."""

import datetime
import enum
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb_connectors.batch import Batch, Position
from streamnb_connectors.errors import ConnectorError, SourceSettingsError
from streamnb_connectors.formats.json import batch_of, decode_event
from streamnb_connectors.formats.json_table import read_table
from streamnb_connectors.source import Source, Status

from .cluster import Cluster
from .options import Address, KafkaSettings
from .seam import Consumer, Fetched, OffsetsGone, client

log = logging.getLogger("streamnb")

_MOST_FETCHED = 20_000
_MOST_HELD = 50_000  # messages of one partition that wait for the others to catch up
_GATHER_SECONDS = 0.02  # a transaction for every message would cost the broker too much
_LOOK_EVERY_SECONDS = 0.5


class Offsets(enum.Enum):
    """What the consumer group's offsets are for."""

    UNUSED = "a run without state starts afresh each time"
    SHOWN = "the state has the position; the offsets are committed for lag tools"
    IN_TRANSACTION = "the same, but the sink commits them"
    RESUMED = "without state, a daemon goes on from them"
    SHARED = "score-only replicas split the partitions, and go on from them"


class KafkaSource(Source):
    def __init__(
        self, address: Address, settings: KafkaSettings, follows: bool, offsets: Offsets
    ) -> None:
        self.address, self.settings, self.follows, self.offsets = (
            address,
            settings,
            follows,
            offsets,
        )
        self.topic, self.identity = address.topic, f"the Kafka topic {address.topic}"
        self.moves_on = settings.start != "earliest"
        self._first: dict[int, int] = {}
        self._next: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._done: dict[int, int] = {}
        self._paused: set[int] = set()
        self._trouble: str | None = None
        self._closed = threading.Event()
        self._consumer: Consumer | None = None
        self._gathered_at = self._committed_at = 0.0

    def open(self, tokens: Mapping[str, Any]) -> None:
        cluster = Cluster(self.address.servers, self.settings, self.job)
        try:
            if not (numbers := cluster.partitions(self.topic)):
                raise SourceSettingsError(
                    f"Kafka at {self.address.servers} has no topic {self.topic!r}"
                )
            self._ends = cluster.ends(self.topic, numbers)
            self._consumer = client(self.settings).Consumer(self.address, self.settings, self.job)
            if self.offsets is Offsets.SHARED:
                self.consumer.subscribe("latest" if self.settings.start == "latest" else "earliest")
            else:
                self._assign(
                    self._starts(cluster, numbers, {_number(k): at for k, at in tokens.items()})
                )
        except BaseException:
            cluster.close()
            raise
        threading.Thread(target=self._look, args=(cluster,), daemon=True).start()

    @property
    def consumer(self) -> Consumer:
        assert self._consumer is not None
        return self._consumer

    def _starts(
        self, cluster: Cluster, numbers: list[int], stored: dict[int, int]
    ) -> dict[int, int]:
        if self.offsets is Offsets.RESUMED:
            stored = cluster.committed(self.topic, numbers)
        starts, start = cluster.beginnings(self.topic, numbers), self.settings.start
        for number, offset in stored.items():
            if offset < starts.get(number, 0):
                raise ConnectorError(
                    f"topic {self.topic}, partition {number}: offsets {offset} to {starts[number] - 1} "
                    "were deleted before they were done with. To go on without them, start a new "
                    "job (kafka.job and --state) with --load"
                )
            if offset > self._ends.get(number, -1):
                raise ConnectorError(
                    f"topic {self.topic}, partition {number} ends before offset {offset}; was it made anew?"
                )
        if stored or start == "earliest":  # a partition that was added since is read whole
            return starts | stored
        if start == "latest":
            return dict(self._ends)
        try:
            moment = datetime.datetime.fromisoformat(start)
        except ValueError:
            raise SourceSettingsError(
                f"kafka.start must be earliest, latest or an ISO time, not {start!r}"
            ) from None
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()
        return cluster.from_time(self.topic, numbers, int(1000 * seconds))

    def _assign(self, starts: dict[int, int]) -> None:
        self.consumer.pause(self._paused, False) if self._paused else None
        self._first, self._next, self._paused = self._first | starts, self._next | starts, set()
        self.consumer.assign(self._next)

    def _look(self, cluster: Cluster) -> None:
        """A poll is silent while the broker is down. This also finds new partitions and the lag."""
        while not self._closed.wait(_LOOK_EVERY_SECONDS):
            try:
                numbers = cluster.partitions(self.topic)
                if not numbers:
                    raise ConnectorError(f"the topic {self.topic!r} is gone")
                ends, trouble = cluster.ends(self.topic, numbers), None
                self._ends = ends if self.follows else self._ends
            except ConnectorError as error:
                trouble = str(error)
            if bool(trouble) != bool(self._trouble) and not self._closed.is_set():
                log.warning("%s", f"{trouble}; retrying" if trouble else "Kafka answers again.")
            self._trouble = trouble
        cluster.close()

    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        shared = self.offsets is Offsets.SHARED
        self._commit(wait=False)
        if not shared and (added := self._ends.keys() - self._next.keys()):
            log.info("Topic %s has new partitions: %s.", self.topic, sorted(added))
            self._assign(dict.fromkeys(added, 0))
        waiting = [
            lane
            for lane, status in self.lanes().items()
            if status is Status.BEHIND and lane not in held
        ]
        if held and not waiting and (sum(held.values()) >= _MOST_FETCHED or not self._is_behind()):
            return []
        if not shared:
            self._pause({_number(lane) for lane, count in held.items() if count > _MOST_HELD})
        time.sleep(max(self._gathered_at + _GATHER_SECONDS - time.monotonic(), 0))
        try:
            fetched = self.consumer.fetch(_MOST_FETCHED, 0.02 if self._is_behind() else 0.004)
        except OffsetsGone as error:
            raise ConnectorError(
                f"topic {self.topic} has deleted messages before they were read: {error}"
            ) from error
        self._gathered_at = time.monotonic() if fetched and not self._is_behind() else 0.0
        batches = [self._batch(number, messages) for number, messages in fetched.items()]
        # Transaction markers take offsets too, so only the position can tell that the end is reached.
        reached = self.consumer.positions()
        self._next = (
            reached if shared else {n: max(at, reached.get(n, 0)) for n, at in self._next.items()}
        )
        return [batch for batch in batches if batch]

    def _is_behind(self) -> bool:
        return any(self.lag().values())

    def _pause(self, wanted: set[int]) -> None:
        for changed, paused in (wanted - self._paused, True), (self._paused - wanted, False):
            if changed:
                self.consumer.pause(changed, paused)
        self._paused = wanted

    def _batch(self, number: int, messages: Fetched) -> Batch:
        offsets, values = np.array(messages.offsets, np.int64), messages.values
        table = read_table([value or b"" for value in values], self.numeric)
        batch = (
            batch_of(list(map(_decode, values)), offsets)
            if table is None
            else Batch(table, offsets)
        )
        batch.lane, batch.where = (
            self._lane(number),
            f"topic {self.topic}, partition {number}, offset",
        )
        batch.keys, batch.payloads = messages.keys, values
        stamps = np.array(messages.milliseconds, np.float64)
        batch.times = np.where(stamps >= 0, stamps / 1000, np.nan)
        batch.start, batch.end = Position(messages.offsets[0]), Position(messages.offsets[-1] + 1)
        self._next[number] = batch.end.token
        return (
            batch
            if self.follows
            else batch.split(int(np.searchsorted(offsets, self._ends[number])))[0]
        )

    def _lane(self, number: int) -> str:
        return f"{self.topic}:{number}"

    def lag(self) -> dict[str, int]:
        return {
            self._lane(n): max(self._ends.get(n, 0) - at, 0) for n, at in list(self._next.items())
        }

    def lanes(self) -> dict[str, Status]:
        caught_up = Status.IDLE if self.follows else Status.ENDED
        waits = (
            self.offsets is not Offsets.SHARED
        )  # a replica learns nothing, so order is no matter
        return {
            lane: Status.BEHIND if lag and waits else caught_up for lane, lag in self.lag().items()
        }

    def first_token(self, lane: str) -> Any:
        return self._first.get(_number(lane))

    def done_with(self, tokens: Mapping[str, Any]) -> None:
        if self.offsets not in (Offsets.UNUSED, Offsets.IN_TRANSACTION):
            self._done |= {_number(lane): offset for lane, offset in tokens.items()}

    def _commit(self, wait: bool) -> None:
        if self._done and (wait or time.monotonic() - self._committed_at > 0.2):
            ours = {number: offset for number, offset in self._done.items() if number in self._next}
            self._done, self._committed_at = {}, time.monotonic()
            if ours:
                self.consumer.commit(ours, wait)

    def trouble(self) -> str | None:
        return self._trouble

    def close(self) -> None:
        self._closed.set()
        if self._consumer is not None:
            if not self._trouble:
                self._commit(wait=True)
            self._consumer.close()


def _number(lane: str) -> int:
    return int(lane.rpartition(":")[2])


def _decode(value: bytes | None) -> dict[str, Any] | str:
    if not value:
        return "a tombstone, with no value" if value is None else "the message is empty"
    event = decode_event(value)
    if not isinstance(event, str):
        return event
    if value[0] == 0 and len(value) >= 5:
        return "framed by a schema registry, so Avro or Protobuf; only plain JSON is read"
    if value.startswith((b"Obj\x01", b"\xc3\x01")):
        return "Avro; only plain JSON is read"
    binary = event.startswith("not UTF-8") or value[0] < 9
    return "binary, perhaps Avro or Protobuf; only JSON in UTF-8 is read" if binary else event
