"""The batches that one file source or one partition has brought, until they are taken."""

import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from streamnb.features.values import fits_one_table
from streamnb.kernels.shapes import Array
from streamnb_connectors.batch import Batch, Position


@dataclass
class Lane:
    role: str
    name: str
    position: Position = Position()  # noqa: RUF009 (immutable)
    to_skip: int = 0
    batches: deque[Batch] = field(default_factory=deque)
    times: Array | None = None  # of the first batch, made to rise
    last_time: float = -np.inf
    heard_at: float = field(default_factory=time.monotonic)

    def add(self, batch: Batch) -> None:
        """Events that each have columns of their own make a table that is as wide as it is long."""
        events, last = batch.events, self.batches[-1] if self.batches else None
        if len(batch) > 1 and isinstance(events, list) and not fits_one_table(events):
            for half in batch.split(len(batch) // 2):
                self.add(half)
        elif batch and last and _may_join(last, batch) and last.extend(batch):
            self.times = None
        elif batch:
            self.batches.append(batch)

    def pop(self, count: int) -> Batch:
        taken, rest = self.batches.popleft().split(count)
        if self.times is not None:
            self.last_time, self.times = self.times[count - 1], self.times[count:] if rest else None
        if rest:
            self.batches.appendleft(rest)
        self.position = taken.end
        return taken


def _may_join(last: Batch, more: Batch) -> bool:
    """A broker's small fetches are joined, so that merging partitions does not make tiny batches."""
    if (
        last.payloads is not None
        and isinstance(last.events, list)
        and isinstance(more.events, list)
    ):
        return len(last) < 2000 and fits_one_table(last.events + more.events)
    return len(last) < 32_768
