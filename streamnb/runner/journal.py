"""The journal: what each batch since the last checkpoint held, so that it can be done again.

A lane that can be read twice is logged as a count. Other events (followed files, standard input,
HTTP) are logged whole, since they may be gone by the time of a replay.
"""

import contextlib
import io
import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import polars as pl

from streamnb.features.values import plain
from streamnb.storage import PRIVATE, sync_folder
from streamnb_connectors.batch import UNKNOWN_SCHEMA, Batch, Position
from streamnb_connectors.file_sinks import write_all
from streamnb_connectors.formats.json import decode
from streamnb_connectors.sinks import Journal


class Logged(msgspec.Struct, omit_defaults=True):
    """One part of a batch."""

    lane: str
    count: int
    events: bytes | None = None  # JSON, or an Arrow table
    places: bytes = b""
    where: str = ""
    faults: dict[int, str] = {}
    untyped: bool = False

    def batch(self) -> Batch:
        assert self.events is not None
        events = decode(self.events) if self.events[:1] == b"[" else pl.read_ipc(self.events)
        return Batch(
            events, np.frombuffer(self.places, "<i8"), self.where, self.faults, self.untyped
        )


def _as_read(value: Any) -> Any:
    """A Python value in a form that JSON has, and that the reader takes for the same."""
    with contextlib.suppress(TypeError):
        value = plain(value)
    return value if isinstance(value, float | int | list | dict | None) else str(value)


def logged(lane: str, batch: Batch, whole: bool) -> Logged:
    if not whole:
        # The registry may come to know a schema that it lacked, and a replay must still refuse it.
        return Logged(
            lane,
            len(batch),
            faults={at: why for at, why in batch.faults.items() if why == UNKNOWN_SCHEMA},
        )
    if isinstance(batch.events, pl.DataFrame):
        batch.events.write_ipc(table := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
        events = table.getvalue()
    elif batch.has_objects:
        events = json.dumps(batch.events, default=_as_read, skipkeys=True).encode()
    else:
        events = msgspec.json.encode(batch.events)
    places = batch.places.astype("<i8").tobytes()
    return Logged(lane, len(batch), events, places, batch.where, batch.faults, batch.untyped)


class Entry(msgspec.Struct):
    sequence: int
    clock: float
    job: str  # its name, which holds a hash of its settings
    parts: list[Logged]
    order: list[int] | None  # counts through the parts, end to end
    positions: dict[str, Position]  # of those parts' lanes, afterwards
    output: Any  # the sink's token, afterwards
    is_late: bool = False
    paused: bool = False


encode_entry = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode

_FRAME = struct.Struct("<II")  # length and checksum


class FileJournal(Journal):
    """One file for each checkpoint, with the entries that came after it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file: IO[bytes] | None = None

    def replay(self, checkpoint: int, token: Any) -> Iterator[bytes]:
        for path in sorted(self.folder.glob("journal-*.log")):
            data, at = path.read_bytes() if _number(path) >= checkpoint else b"", 0
            while at + _FRAME.size <= len(data):
                length, checksum = _FRAME.unpack_from(data, at)
                entry, at = (
                    data[at + _FRAME.size : at + _FRAME.size + length],
                    at + _FRAME.size + length,
                )
                if not length or zlib.crc32(entry) != checksum:
                    break  # the write that a crash cut short
                yield entry

    def commit(self, entry: bytes, positions: Any, durable: bool) -> None:
        assert self._file is not None
        write_all(self._file, _FRAME.pack(len(entry), zlib.crc32(entry)) + entry, self._path)
        if durable:
            os.fsync(self._file.fileno())

    def checkpointed(self, number: int, oldest_kept: int) -> None:
        self.close()
        self._path = self.folder / f"journal-{number:010}.log"
        self._path.touch(PRIVATE)
        self._file = self._path.open("wb", buffering=0)
        sync_folder(self.folder)
        for path in self.folder.glob("journal-*.log"):
            if _number(path) < oldest_kept:
                path.unlink()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _number(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])
