"""Takes events from every lane of every source, in order of time."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamnb.engine.engine import Part
from streamnb.errors import StreamNBError
from streamnb.kernels.shapes import Array
from streamnb_connectors.batch import Batch, Position
from streamnb_connectors.source import Source, Status

from .lane import Lane

EVENTS, LABELS = "events", "labels"


class Take(NamedTuple):
    """One batch's worth: a part from each named lane, and the order that interleaves them."""

    lanes: list[str]
    parts: list[Part]
    order: Array | None
    positions: dict[str, Position]  # of those lanes, afterwards


def lanes_of(role: str, positions: Mapping[str, Any]) -> dict[str, Position]:
    """One source's positions, by its own names for its lanes."""
    ours = (key for key in positions if key.partition("/")[0] == role)
    return {key.partition("/")[2]: Position(*positions[key]) for key in ours}


class Feed:
    """`times_of` gives a batch's usable times, given the latest time of its lane so far."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        times_of: Callable[[Batch, float], Array],
        idle_seconds: float = 0.0,
    ) -> None:
        self.sources, self.times_of, self.idle_seconds = sources, times_of, idle_seconds
        self._lanes: dict[str, Lane] = {}

    def open(self, positions: Mapping[str, Position], numeric: frozenset[str]) -> None:
        for role, source in self.sources.items():
            stored = lanes_of(role, positions) if source.resumable else {}
            source.numeric = numeric
            source.open({name: token for name, (token, _) in stored.items() if token is not None})
            for name, (token, skip) in stored.items():
                skip *= not source.lost_its_place
                self._lanes[f"{role}/{name}"] = Lane(role, name, Position(token, skip), skip)
            for name in source.lanes():
                self._lane(role, name)

    def positions(self) -> dict[str, Position]:
        return {key: lane.position for key, lane in self._lanes.items()}

    def done_with(self, positions: Mapping[str, Position]) -> None:
        for key, position in positions.items():
            lane = self._lanes[key]
            self.sources[lane.role].done_with({lane.name: position.token})

    def _lane(self, role: str, name: str) -> Lane:
        if (key := f"{role}/{name}") not in self._lanes:
            self._lanes[key] = Lane(role, name, Position(self.sources[role].first_token(name)))
        return self._lanes[key]

    def _poll(self, hungry: bool = False) -> dict[str, Status]:
        """Top up the empty lanes, or all if `hungry`. Returns each lane's status."""
        statuses = {}
        for role, source in self.sources.items():
            ours = (lane for lane in self._lanes.values() if lane.role == role and lane.batches)
            for batch in source.poll(
                {} if hungry else {lane.name: sum(map(len, lane.batches)) for lane in ours}
            ):
                lane = self._lane(role, batch.lane)
                if role == EVENTS:
                    lane.heard_at = time.monotonic()
                if lane.to_skip:
                    skipped, batch = batch.split(lane.to_skip)
                    lane.to_skip -= len(skipped)
                lane.add(batch)
            for name, status in source.lanes().items():
                self._lane(role, name)
                statuses[f"{role}/{name}"] = status
        return statuses

    def sample(self, rows: int) -> list[Batch] | None:
        """The first events, once there are `rows` or no more are at hand. They are not taken."""
        lanes = [lane for lane in self._lanes.values() if lane.role == EVENTS]
        statuses = self._poll(hungry=sum(len(b) for lane in lanes for b in lane.batches) < rows)
        sample = []
        for _, lane in sorted(self._lanes.items()):
            for batch in lane.batches if lane.role == EVENTS else ():
                if rows > 0:
                    sample.append(batch.split(rows)[0])
                    rows -= len(sample[-1])
        ours = {status for key, status in statuses.items() if key.startswith(EVENTS)}
        ready = rows <= 0 or ours == {Status.ENDED} or (sample and Status.BEHIND not in ours)
        return sample if ready else None

    def wait_for_sample(self, rows: int) -> list[Batch]:
        while (sample := self.sample(rows)) is None:
            pass
        return sample

    def has_ended(self) -> bool:
        return self._is_drained_and({Status.ENDED})

    def has_caught_up(self) -> bool:
        return self._is_drained_and({Status.ENDED, Status.IDLE})

    def _is_drained_and(self, statuses: set[Status]) -> bool:
        return not any(lane.batches for lane in self._lanes.values()) and all(
            statuses.issuperset(source.lanes().values()) for source in self.sources.values()
        )

    def take(self, limit: int) -> Take | None:
        """Up to `limit` events that nothing still to come should go before."""
        statuses = self._poll()
        if len(self.sources) > 1 and any(lane.batches for lane in self._lanes.values()):
            statuses = self._poll()  # a lane only counts as idle if it was seen so after these came
        # On equal times, events go before labels.
        lanes = sorted(self._lanes.items())
        ready = [(key, lane) for key, lane in lanes if lane.batches]
        if not ready:
            return Take([], [], None, moved) if (moved := self._move_on()) else None
        if len(lanes) == 1:
            return self._take([(ready[0][0], min(limit, len(ready[0][1].batches[0])))])
        new_labels = [lane for _, lane in ready if lane.role == LABELS and lane.times is None]
        times = {key: self._times(lane) for key, lane in ready}
        for lane in new_labels:  # labels that always lag would otherwise hold up scoring for ever
            if self._times(lane)[-1] >= self._time_of_events():
                lane.heard_at = time.monotonic()
        counts = {}
        for key, lane in ready:
            horizon, blocker = min(
                (self._horizon(other, statuses.get(name), lane), name)
                for name, other in lanes
                if name != key
            )
            side = "right" if key < blocker or horizon == np.inf else "left"
            counts[key] = int(np.searchsorted(times[key], horizon, side))  # type: ignore[call-overload]
        merged = np.concatenate([times[key][:count] for key, count in counts.items()])
        owners = np.repeat(np.arange(len(counts)), list(counts.values()))
        owners = owners[np.argsort(merged, kind="stable")[:limit]]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        keys, lengths = list(counts), np.diff(starts, append=len(owners)).tolist()
        runs = [
            (keys[owner], length)
            for owner, length in zip(owners[starts].tolist(), lengths, strict=True)
        ]
        return self._take(runs) if runs else None

    def _times(self, lane: Lane) -> Array:
        """Labels that say nothing of time go after every event at hand: none is from the future."""
        if lane.times is None:
            times = self.times_of(lane.batches[0], lane.last_time)
            untimed = np.inf if lane.role == LABELS and np.isnan(times).all() else -np.inf
            lane.times = np.fmax.accumulate(np.fmax(times, untimed))
        return lane.times

    def _time_of_events(self) -> float:
        """Of the next event to be taken, or else of the last."""
        lanes = [lane for lane in self._lanes.values() if lane.role == EVENTS]
        last = max((lane.last_time for lane in lanes), default=-np.inf)
        return min((float(self._times(lane)[0]) for lane in lanes if lane.batches), default=last)

    def _horizon(self, lane: Lane, status: Status | None, waiting: Lane) -> float:
        """The earliest time that this lane may still bring, as far as `waiting` must care."""
        recent = lane.role != waiting.role and time.monotonic() - lane.heard_at < self.idle_seconds
        timed = bool(np.isfinite(self._times(waiting)[-1]))
        more = status is Status.BEHIND or (status is Status.IDLE and recent and timed)
        if lane.batches:
            return float(self._times(lane)[-1]) if more or len(lane.batches) > 1 else np.inf
        return min(lane.last_time, 1e300) if more else np.inf

    def _take(self, runs: Sequence[tuple[str, int]]) -> Take:
        lanes = list(dict.fromkeys(key for key, _ in runs))
        owners = np.repeat([lanes.index(key) for key, _ in runs], [count for _, count in runs])
        counts = np.bincount(owners).tolist()
        parts = [
            Part(self._lanes[key].pop(n), key.startswith(LABELS))
            for key, n in zip(lanes, counts, strict=True)
        ]
        order = np.argsort(np.argsort(owners, kind="stable")) if len(lanes) > 1 else None
        positions = {key: self._lanes[key].position for key in lanes} | self._move_on()
        return Take(lanes, parts, order, positions)

    def _move_on(self) -> dict[str, Position]:
        """Move drained lanes past what holds no event, such as a broker's transaction markers."""
        moved = {}
        for key, lane in self._lanes.items():
            token = None if lane.batches else self.sources[lane.role].reached(lane.name)
            if token not in (None, lane.position.token):
                moved[key] = lane.position = Position(token)
        return moved

    def retake(self, key: str, count: int, end: Position | None) -> list[Batch]:
        """The next `count` events of one lane, for a replay of a batch that ended at `end`."""
        batches: list[Batch] = []
        while count:
            lane = self._lanes.get(key)
            if lane is not None and lane.batches:
                batches.append(lane.pop(min(count, len(lane.batches[0]))))
                count -= len(batches[-1])
            elif self._poll().get(key) is not Status.BEHIND and not (
                key in self._lanes and self._lanes[key].batches
            ):
                raise StreamNBError(
                    f"{key.rstrip('/')} no longer has the {count:,} events to replay next"
                )
        if (
            end is not None
            and batches[-1].payloads is not None
            and batches[-1].places[-1] >= end.token
        ):
            raise StreamNBError(
                f"{batches[-1].lane} has lost messages before offset {end.token} that a replay needs"
            )
        return batches

    def close(self) -> None:
        for source in self.sources.values():
            source.close()
