"""Reads a topic. Each partition is a lane, and a token is the offset to read next."""

import enum
import functools
import logging
import threading
import time
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import numpy as np

from streamnb_connectors.batch import Batch, Position
from streamnb_connectors.errors import ConnectorError, Outage, SourceSettingsError
from streamnb_connectors.source import Source, Status

from .client import Consumer, Fetched, OffsetsGone, client
from .cluster import Cluster, Topic, known_id
from .messages import as_batch, lane_of
from .options import Address, KafkaSettings
lazy from .registry import Registry

log = logging.getLogger("streamnb")

_MOST_FETCHED = 20_000
_MOST_HELD = 50_000  # messages of one partition that wait for the others to catch up
_GATHER_SECONDS = 0.02  # a transaction for every message would cost the broker too much
_LOOK_EVERY_SECONDS = 0.5
_RENEW_EVERY_SECONDS = 3600.0  # a broker forgets an offset a week after it was last committed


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
        self.keeps_own_place = offsets in (Offsets.RESUMED, Offsets.SHARED)
        self._first: dict[int, int] = {}
        self._next: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._done: dict[int, int] = {}
        self._paused: set[int] = set()
        self._committed: dict[int, int] = {}
        self._trouble: str | None = None
        self._is_gone = self._is_made_anew = False
        self._cluster: Cluster | None = None
        self._closed = threading.Event()
        self._consumer: Consumer | None = None
        self._gathered_at = self._committed_at = 0.0
        self._registry = Registry(settings) if settings.registry else None
        self._undecoded: dict[int, Fetched] = {}  # messages that wait for the registry
        self._registry_trouble: str | None = None
        self._reconnects = False

    @property
    def cluster(self) -> Cluster:
        self._cluster = self._cluster or Cluster(self.address.servers, self.settings, self.job)
        return self._cluster

    @functools.cached_property
    def _described(self) -> Topic:
        if not (described := self.cluster.describe(self.topic)):
            raise SourceSettingsError(
                f"Kafka at {self.address.servers} has no topic {self.topic!r}"
            )
        return described

    def edition(self) -> str | None:
        return self._described.id

    def adopt(self, positions: Mapping[str, Position], edition: str | None) -> dict[str, Position]:
        if known_id(edition if edition != "None" else None) != self.edition():
            return {}
        kept = self.cluster.beginnings(self.topic, self._described.partitions)
        return {lane: Position(max(at, kept[_number(lane)])) for lane, (at, _) in positions.items()}

    def open(self, tokens: Mapping[str, Any]) -> None:
        self._ends = self.cluster.ends(self.topic, self._described.partitions)
        self._consumer = client(self.settings).Consumer(self.address, self.settings, self.job)
        stored = {_number(lane): at for lane, at in tokens.items()}
        if self.keeps_own_place:
            stored = self.cluster.committed(self.topic, self._described.partitions)
        kept = self.cluster.beginnings(self.topic, self._described.partitions)
        starts = self._starts(stored, kept)
        if self.keeps_own_place and not stored:
            self.cluster.commit(self.topic, starts)  # a partition without one is then a new one
        if self.offsets is Offsets.SHARED:
            self.consumer.subscribe()
        else:
            self._check_still_there(stored, kept)
            self._assign(starts)
            self.done_with({self._lane(number): at for number, at in starts.items()})
        threading.Thread(target=self._look, args=(self.cluster,), daemon=True).start()
        self._cluster = None  # that thread closes it

    @property
    def consumer(self) -> Consumer:
        assert self._consumer is not None
        return self._consumer

    def _starts(self, stored: dict[int, int], kept: dict[int, int]) -> dict[int, int]:
        numbers = self._described.partitions
        if stored or self.settings.start == "earliest":  # a partition added since is read whole
            return kept | stored
        if self.settings.start == "latest":
            return dict(self._ends)
        return self.cluster.from_time(self.topic, numbers, self.settings.start_milliseconds())

    def _check_still_there(self, stored: dict[int, int], kept: dict[int, int]) -> None:
        for number, offset in stored.items():
            if offset < kept.get(number, 0):
                raise ConnectorError(
                    f"topic {self.topic}, partition {number}: offsets {offset} to {kept[number] - 1} "
                    "were deleted before they were done with. To go on without them, start a new "
                    "job (kafka.job and --state), and --load the old state folder"
                )
            if offset > self._ends.get(number, -1):
                raise ConnectorError(
                    f"topic {self.topic}, partition {number} ends before offset {offset}; was it made anew?"
                )

    def _assign(self, starts: dict[int, int]) -> None:
        self.consumer.pause(self._paused, False) if self._paused else None
        self._first, self._next, self._paused = self._first | starts, self._next | starts, set()
        self.consumer.assign(self._next)

    def _look(self, cluster: Cluster) -> None:
        """A poll is silent while the broker is down. This also finds new partitions and the lag."""
        while not self._closed.wait(_LOOK_EVERY_SECONDS):
            try:
                if (
                    self._trouble and not self._is_gone
                ):  # the brokers may be back at other addresses
                    stale, cluster = cluster, Cluster(self.address.servers, self.settings, self.job)
                    stale.close()
                found = cluster.describe(self.topic)
                self._is_made_anew = found is not None and found.id != self._described.id
                self._is_gone = found is None or self._is_made_anew
                if found is None or self._is_gone:
                    raise ConnectorError(f"the topic {self.topic!r} is gone")
                ends, trouble = cluster.ends(self.topic, found.partitions), None
                self._ends = ends if self.follows else self._ends
            except ConnectorError as error:
                trouble = str(error)
            if bool(trouble) != bool(self._trouble) and not self._closed.is_set():
                log.warning("%s", f"{trouble}; retrying" if trouble else "Kafka answers again.")
            self._reconnects |= bool(self._trouble and not trouble)
            self._trouble = trouble
        cluster.close()

    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        if self._is_made_anew:
            raise ConnectorError(
                f"the topic {self.topic!r} was deleted and made anew, so its offsets are void"
            )
        if self._is_gone:
            time.sleep(_GATHER_SECONDS)
            return []
        shared = self.offsets is Offsets.SHARED
        if self._undecoded:
            time.sleep(_LOOK_EVERY_SECONDS)
            return self._decode()
        if self._reconnects:
            self._reconnect()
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
        self._undecoded = fetched
        return self._decode()

    def _decode(self) -> list[Batch]:
        """No position moves until all that was fetched has been read."""
        try:
            batches = {
                number: as_batch(self.topic, number, messages, self.numeric, self._registry)
                for number, messages in self._undecoded.items()
            }
        except Outage as outage:
            if not self._registry_trouble:
                log.warning("Waiting, as %s", outage)
            self._registry_trouble = str(outage)
            return []
        self._undecoded, self._registry_trouble = {}, None
        # Transaction markers take offsets too, so only the position can tell that the end is reached.
        reached = self.consumer.positions()
        self._next |= {number: batch.end.token for number, batch in batches.items()}
        if self.offsets is not Offsets.SHARED:
            reached = {n: max(at, reached.get(n, 0)) for n, at in self._next.items()}
        self._next = reached
        return list(filter(None, starmap(self._up_to_the_end, batches.items())))

    def _reconnect(self) -> None:
        """A client only asks the brokers that it knows, so a new one starts from the bootstrap name."""
        self.consumer.close()
        self._consumer, self._paused = (
            client(self.settings).Consumer(self.address, self.settings, self.job),
            set(),
        )
        self.consumer.subscribe() if self.offsets is Offsets.SHARED else self.consumer.assign(
            self._next
        )
        self._reconnects = False

    def _is_behind(self) -> bool:
        return any(self.lag().values())

    def _pause(self, wanted: set[int]) -> None:
        for changed, paused in (wanted - self._paused, True), (self._paused - wanted, False):
            if changed:
                self.consumer.pause(changed, paused)
        self._paused = wanted

    def _up_to_the_end(self, number: int, batch: Batch) -> Batch:
        return (
            batch
            if self.follows
            else batch.split(int(np.searchsorted(batch.places, self._ends[number])))[0]
        )

    def _lane(self, number: int) -> str:
        return lane_of(self.topic, number)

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

    def reached(self, lane: str) -> Any:
        if (at := self._next.get(_number(lane))) is None or self.follows:
            return at
        return min(at, self._ends[_number(lane)])

    def done_with(self, tokens: Mapping[str, Any]) -> None:
        if self.offsets not in (Offsets.UNUSED, Offsets.IN_TRANSACTION):
            self._done |= {_number(lane): offset for lane, offset in tokens.items()}

    def _commit(self, wait: bool) -> None:
        age = time.monotonic() - self._committed_at
        if age > _RENEW_EVERY_SECONDS or (self._done != self._committed and (wait or age > 0.2)):
            # A replica's partitions come and go.
            self._done = {number: at for number, at in self._done.items() if number in self._next}
            self._committed, self._committed_at = dict(self._done), time.monotonic()
            if self._done:
                self.consumer.commit(self._done, wait)

    def trouble(self) -> str | None:
        return self._trouble or self._registry_trouble

    def close(self) -> None:
        self._closed.set()
        if self._cluster is not None:
            self._cluster.close()
        if self._consumer is not None:
            if not self._trouble:
                self._commit(wait=True)
            self._consumer.close()


def _number(lane: str) -> int:
    return int(lane.rpartition(":")[2])
