"""A run of the ledger's entries in one file, and their events in another. Both only grow."""

import json
import mmap
import os
import tempfile
from pathlib import Path
from typing import IO

import numpy as np

from streamnb.errors import StreamNBError
from streamnb.features.rows import Rows
from streamnb.kernels import packing
from streamnb.kernels.joining import ENTRY
from streamnb.kernels.shapes import Array
from streamnb.storage import PRIVATE
from streamnb_connectors.file_sinks import write_all

WHOLE = f"V{ENTRY.itemsize}"  # as which NumPy copies entries whole, and not field by field


class Segment:
    """Without a folder, its files are temporary ones that have no name."""

    def __init__(self, folder: Path | None, first: int) -> None:
        self.first, self.path = first, (folder or Path()) / f"waiting-{first:012}.entries"
        self.paths = [self.path, self.path.with_suffix(".events")] if folder else []
        for path in self.paths:
            path.touch(PRIVATE)
        self._files: list[IO[bytes]] = [path.open("a+b", buffering=0) for path in self.paths]
        self._files = self._files or [tempfile.TemporaryFile("a+b", buffering=0) for _ in "ab"]  # noqa: SIM115
        self.count, self.event_bytes = (file.seek(0, os.SEEK_END) for file in self._files)
        self.count //= ENTRY.itemsize
        self._layouts: dict[bytes, int] = {}  # where each list of columns has been written
        self._is_synced = False

    @property
    def last(self) -> int:
        return self.first + self.count - 1

    def _mapped(self, which: int) -> Array:
        """It is mapped only while it is in use, so that it does not count as the job's memory."""
        return np.frombuffer(
            mmap.mmap(self._files[which].fileno(), 0, prot=mmap.PROT_READ), np.uint8
        )

    def _append(self, which: int, data: bytes | memoryview) -> None:
        write_all(self._files[which], data, self.path)
        self.event_bytes, self._is_synced = self.event_bytes + len(data) * which, False

    def entries(self, numbers: Array) -> Array:
        all_ = self._mapped(0)[: self.count * ENTRY.itemsize].view(WHOLE)
        found: Array = all_.take(numbers - self.first)
        return found

    def add(self, entries: Array, holders: Array, events: Rows) -> None:
        """`holders` are the places of the entries that hold the `events`, with all of their notes."""
        if len(events):
            notes = {name: np.ascontiguousarray(array) for name, array in events.notes.items()}
            shapes = [(name, array.dtype.str, array.shape[1:]) for name, array in notes.items()]
            layout = json.dumps([events.number_names, events.string_names, shapes]).encode() + b"\n"
            if layout not in self._layouts:
                self._layouts = {
                    **(self._layouts if len(self._layouts) < 64 else {}),
                    layout: self.event_bytes,
                }
                self._append(1, layout)
            fixed = np.hstack([a.reshape(len(a), -1).view(np.uint8) for a in notes.values()])
            numbers, spans = map(np.ascontiguousarray, (events.numbers, events.spans))
            heads = packing.HEAD * (numbers.size + spans.size + len(events))
            data = np.empty(fixed.size + heads + numbers.nbytes + np.diff(spans).sum(), np.uint8)
            starts, text = np.empty(len(events), np.int64), np.frombuffer(events.text, np.uint8)
            used = packing.pack(fixed, numbers, spans, text, data, starts)
            entries["layout"][holders], entries["offset"][holders] = (
                self._layouts[layout],
                self.event_bytes + starts,
            )
            self._append(1, data[:used].data)
        self._append(0, entries.view(np.uint8).data)
        self.count += len(entries)

    def events(self, layout: int, offsets: Array) -> Rows:
        """Events that share a layout."""
        damage = StreamNBError(f"{self.path} has lost waiting events, or is damaged")
        if offsets.max() >= self.event_bytes:
            raise damage
        data, rows = self._mapped(1), len(offsets)
        mapping = data.base.obj  # type: ignore[union-attr]
        number_names, string_names, shapes = json.loads(
            mapping[layout : mapping.find(b"\n", layout)]
        )
        kinds = np.dtype([(name, dtype, tuple(shape)) for name, dtype, shape in shapes])
        fixed, numbers = (
            np.empty((rows, kinds.itemsize), np.uint8),
            np.full((rows, len(number_names)), np.nan),
        )
        spans = np.zeros((rows, len(string_names), 2), np.int64)
        if not packing.unpack(data, offsets, fixed, numbers, spans):
            raise damage
        events = Rows(number_names, numbers, string_names, spans, mapping).compacted()
        events.notes = {
            name: np.ascontiguousarray(fixed.view(kinds)[:, 0][name]) for name, *_ in shapes
        }
        return events

    def keep(self, count: int) -> None:
        """Drop the entries after the first `count`."""
        self._files[0].truncate(count * ENTRY.itemsize)
        self.count = count

    def drop_events(self) -> None:
        self._files[1].truncate(0)
        self.event_bytes, self._layouts = 0, {}

    def sync(self) -> None:
        for file in self._files if self.paths and not self._is_synced else ():
            os.fsync(file.fileno())
        self._is_synced = True

    def close(self, delete: bool = False) -> None:
        for file in self._files:
            file.close()
        for path in self.paths if delete else ():
            path.unlink()
