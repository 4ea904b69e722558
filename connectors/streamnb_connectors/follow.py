"""Follows files as `tail -F` does: through growth, rotation and truncation, and as new ones come."""

import contextlib
import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .batch import Batch, Position
from .errors import ConnectorError
from .files import ParquetReader, expand, open_reader, stamp_of
from .formats.base import Dialect
from .reader import COMPRESSIONS, Mark, Reader, Replaced, format_named_by
from .source import Source, Status

log = logging.getLogger("streamnb")

_RETIRES_AFTER = 5.0  # seconds of quiet: a writer may add to a rotated file before it reopens
_SETTLES_AFTER = 1.0  # seconds; a compressed or Parquet file is read only once it stops changing
_MISSING_IS_STUCK_AFTER = 10.0
_MOST_OPEN = 64


@dataclass
class _File:
    path: Path
    mark: Mark
    reader: Reader | ParquetReader | None = None
    stamp: tuple[int, int] | None = None  # size and time of change when it was last drained
    active_at: float = 0.0
    listed: bool = True


class Follower(Source):
    """Files are known by inode. A token is the one in hand, and each one's path and mark."""

    rereadable = False

    def __init__(self, patterns: Sequence[str], dialect: Dialect) -> None:
        self.patterns, self.dialect = list(map(os.path.abspath, patterns)), dialect
        self._files: dict[int, _File] = {}
        self._current: int | None = None
        self._status = Status.BEHIND
        self._next_scan, self._found_at = 0.0, time.monotonic()
        self._troubles: dict[Path, str] = {}
        self._named = len(patterns) > 1 or any(Path(p).is_dir() or "*" in p for p in patterns)

    def open(self, tokens: Mapping[str, Any]) -> None:
        listed = self._listing()
        self._current, marks = tokens.get("") or (None, [])
        for inode, name, mark, stamp in marks:
            path = listed.get(inode) or _by_inode(Path(name).parent, inode)
            if path not in (None, *listed.values()) and not self._continues(path, Mark(*mark)):
                path = None  # the inode has passed to some unrelated file
            if path is None and Path(name) in listed.values():  # copied or restored, perhaps
                path, was, inode = Path(name), inode, Path(name).stat().st_ino
                self._current = inode if self._current == was else self._current
            if path is not None:
                self._files.setdefault(
                    inode, _File(path, Mark(*mark), None, stamp and tuple(stamp), time.monotonic())
                )
            elif not self._named:
                log.warning(
                    "%s is gone; any lines after line %d were never read", name, mark[1] - 1
                )

    def _continues(self, path: Any, mark: Mark) -> bool:
        with contextlib.suppress(ConnectorError, OSError, ValueError):
            reader = open_reader(path, self.dialect, named=False)
            with reader.file:
                reader.skip_to(mark)
            return mark.offset > 0
        return False

    def _listing(self) -> dict[int, Path]:
        listed: dict[int, Path] = {}
        for pattern in self.patterns:
            with contextlib.suppress(FileNotFoundError):  # removed while being listed
                listed |= {path.stat().st_ino: path for path in expand(pattern)}
        return listed

    def _scan(self) -> None:
        started, listed = time.monotonic(), self._listing()
        for inode, file in self._files.items():
            if file.listed and inode not in listed:
                file.active_at, file.stamp = started, None
            file.listed, file.path = inode in listed, listed.get(inode, file.path)
        self._files |= {
            i: _File(path, Mark()) for i, path in listed.items() if i not in self._files
        }
        self._found_at = started if listed or self._named else self._found_at
        self._next_scan = started + 10 * (time.monotonic() - started)  # big folders: less often

    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        if held:
            return []
        scanning = time.monotonic() >= self._next_scan
        if scanning:
            self._scan()
        # The file in hand goes first, so that a token and a count of events name one place.
        for inode in sorted(self._files, key=lambda inode: inode != self._current):
            resting = self._files[inode].reader is None and self._files[inode].stamp is not None
            if (scanning or not resting) and (batch := self._try(inode)):
                self._status = Status.BEHIND
                return [batch]
        self._status = Status.IDLE
        return []

    def _try(self, inode: int) -> Batch | None:
        file = self._files[inode]
        try:
            batch = self._read(inode, file)
        except FileNotFoundError:
            self._forget(inode)
        except (ConnectorError, OSError) as error:  # one bad file must not hold up the others
            if self._troubles.get(file.path) != str(error):
                log.error("%s", error)
            self._troubles[file.path] = str(error)
            self._shut(file)
            with contextlib.suppress(OSError):
                file.stamp = stamp_of(file.path.stat())
        else:
            return batch
        return None

    def _read(self, inode: int, file: _File) -> Batch | None:
        facts = os.fstat(file.reader.file.fileno()) if file.reader else file.path.stat()
        retiring = not file.listed and time.monotonic() - file.active_at > _RETIRES_AFTER
        if facts.st_ino != inode:
            raise FileNotFoundError
        if stamp_of(facts) == file.stamp and not retiring:
            return None
        whole = file.path.suffix in COMPRESSIONS or format_named_by(file.path.name) == "parquet"
        if not file.mark.offset and not facts.st_size and not retiring:
            return None
        if whole and time.time() - facts.st_mtime < _SETTLES_AFTER:
            return None
        if isinstance(file.reader, Reader) and file.reader.is_plain and not file.reader.is_intact():
            self._shut(file)
        reader = file.reader or self._resume(file)
        file.stamp = None
        start = self._position(inode)
        batch = reader.read(self.numeric, growing=not (whole or retiring))
        self._troubles.pop(file.path, None)
        if batch:
            file.mark, file.active_at, self._current = reader.mark(), time.monotonic(), inode
            batch.start, batch.end = start, self._position(inode)
        elif retiring:
            self._forget(inode)
        else:
            file.stamp = stamp_of(facts)
            if (
                not reader.is_plain
                or sum(f.reader is not None for f in self._files.values()) > _MOST_OPEN
            ):
                self._shut(file)
        return batch

    def _resume(self, file: _File) -> Reader | ParquetReader:
        file.reader = open_reader(file.path, self.dialect, self._named)
        try:
            file.reader.skip_to(file.mark)
        except Replaced:
            log.warning("%s was truncated or replaced; reading it from its start", file.path)
            self._shut(file)
            file.mark, file.reader = Mark(), open_reader(file.path, self.dialect, self._named)
        return file.reader

    def _position(self, current: int) -> Position:
        marks = [
            (inode, str(file.path), file.mark, file.stamp) for inode, file in self._files.items()
        ]
        return Position((current, marks))

    def _shut(self, file: _File) -> None:
        if file.reader is not None:
            file.reader.file.close()
            file.reader = None

    def _forget(self, inode: int) -> None:
        self._troubles.pop(self._files[inode].path, None)
        self._shut(self._files.pop(inode))

    def lanes(self) -> dict[str, Status]:
        return {"": self._status}

    def trouble(self) -> str | None:
        if (
            self._status is Status.IDLE
            and time.monotonic() - self._found_at > _MISSING_IS_STUCK_AFTER
        ):
            return f"there is no file at {', '.join(self.patterns)}"
        return next(iter(list(self._troubles.values())), None)

    def close(self) -> None:
        for file in self._files.values():
            self._shut(file)


def _by_inode(folder: Path, inode: int) -> Path | None:
    """Where a file went when it was rotated while we were down."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return next((Path(entry) for entry in entries if entry.inode() == inode), None)
    return None
