"""The events and labels that are waiting for each other, on disk.

It is a log of entries that never change. So going back to a checkpoint is cutting off the later
entries, and a checkpoint costs the same however many are waiting.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamnb.features.rows import Rows, concatenate
from streamnb.kernels.joining import ENTRY, REMEMBERED, look_up
from streamnb.kernels.shapes import Array
from streamnb.storage import sync_folder

from .segment import WHOLE, Segment

_SEGMENT_BYTES = 16 << 20  # or more in a large ledger, so that few files are open
_MOST_SLOTS_IN_MEMORY = 1 << 22
_AT_ONCE = 1 << 18


class Ledger:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._open()

    def _open(self) -> None:
        paths = sorted(self.folder.glob("waiting-*.entries")) if self.folder else []
        self._segments = [Segment(self.folder, int(path.stem.partition("-")[2])) for path in paths]
        self._index = np.zeros((1, 2), np.uint64)  # each id's latest entry
        self._indexed = 0

    def holds(self, first: int, last: int) -> bool:
        """Whether it has all of the entries between these numbers."""
        spans = (min(s.last, last) - max(s.first, first) + 1 for s in self._segments)
        return sum(max(span, 0) for span in spans) > last - first

    def _by_segment(self, numbers: Array) -> Iterator[tuple[Segment, Array]]:
        places = np.searchsorted([s.first for s in self._segments], numbers, "right") - 1
        for place in np.flatnonzero(np.bincount(places[places >= 0])).tolist():
            yield self._segments[place], np.flatnonzero(places == place)

    def entries(self, numbers: Array) -> Array:
        """A number that is not held, such as 0, gives an entry of zeros."""
        found = np.zeros(len(numbers), WHOLE)
        for segment, which in self._by_segment(numbers):
            found[which] = segment.entries(numbers[which])
        return found.view(ENTRY)

    def latest(self, hashes: Array) -> Array:
        """The latest entry on each id."""
        look_up(self._index, hashes, numbers := np.empty(len(hashes), np.uint64), False)
        return self.entries(numbers.view(np.int64))

    def events(self, numbers: Array) -> Rows:
        """The events that these entries hold."""
        entries, parts, places = self.entries(numbers), [], []
        for segment, which in self._by_segment(numbers):
            layouts = entries["layout"][which]
            for layout in np.unique_values(layouts).tolist():
                places.append(which[layouts == layout])
                parts.append(segment.events(layout, entries["offset"][places[-1]]))
        rows = concatenate(parts)
        return rows if len(parts) == 1 else rows.take(np.argsort(np.concatenate(places)))

    def add(self, entries: Array, holders: Array, events: Rows, ended: int) -> None:
        sizes = [s.event_bytes + s.count * ENTRY.itemsize for s in self._segments]
        first = int(entries["number"][0])
        if (
            not sizes
            or sizes[-1] > max(_SEGMENT_BYTES, sum(sizes) / 12)
            or self._segments[-1].last + 1 != first
        ):
            self._segments.append(Segment(self.folder, first))
        self._segments[-1].add(entries, holders, events)
        if 10 * (self._indexed + len(entries)) > 7 * len(self._index):
            self._reindex(ended)
        else:
            self._store(entries)

    def _store(self, entries: Array) -> None:
        look_up(self._index, entries["hash"].copy(), entries["number"].astype(np.uint64), True)
        self._indexed += len(entries)

    def _reindex(self, ended: int) -> None:
        """A large index lies in a temporary file, which the system keeps in memory if it has room."""
        first, last = max(ended - REMEMBERED + 1, self._segments[0].first), self._segments[-1].last
        shape, self._indexed = (1 << max(2 * (last - first), 4096).bit_length(), 2), 0
        self._index = np.zeros(shape, np.uint64)
        if shape[0] > _MOST_SLOTS_IN_MEMORY:
            with tempfile.TemporaryFile(dir=self.folder) as file:
                self._index = np.asarray(np.memmap(file, np.uint64, "w+", shape=shape))
        for start in range(first, last + 1, _AT_ONCE):
            self._store(self.entries(np.arange(start, min(start + _AT_ONCE, last + 1))))

    def rewind(self, last: int, ended: int) -> None:
        while self._segments and (self._segments[-1].first > last or not self._segments[-1].count):
            self._segments.pop().close(delete=True)
        if self._segments:
            newest = self._segments[-1]
            newest.keep(min(newest.count, last - newest.first + 1))
            self._reindex(ended)

    def discard(self, ended: int) -> None:
        """Delete what no checkpoint needs any more, now that so many waits have ended in all of them."""
        while len(self._segments) > 1 and self._segments[0].last <= ended - REMEMBERED:
            self._segments.pop(0).close(delete=True)
        for segment in self._segments[:-1]:
            if segment.last <= ended and segment.event_bytes:
                segment.drop_events()

    def copy_from(self, folder: Path) -> None:
        """Take over another job's entries."""
        assert self.folder is not None
        self.rewind(0, 0)
        for path in folder.glob("waiting[-.]*"):
            shutil.copy(path, self.folder)
        self._open()

    def sync(self) -> None:
        for segment in self._segments:
            segment.sync()
        if self.folder:
            sync_folder(self.folder)

    def close(self) -> None:
        for segment in self._segments:
            segment.close()
