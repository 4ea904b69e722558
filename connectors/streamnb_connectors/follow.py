"""Follows files as `tail -F` does: through growth, rotation and truncation, and as new ones come."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from .batch import Batch, Position
from .bookmarks import Bookmark, accumulate, adopted
from .errors import ConnectorError
from .files import ParquetReader, open_reader, stamp_of
from .formats.base import Dialect
from .listing import Listing
from .reader import COMPRESSIONS, Mark, Reader, Replaced, format_named_by
from .rotation import Folder, original, reached, uncompressed
from .source import Source, Status

log = logging.getLogger("streamnb")

_RETIRES_AFTER = 5.0  # seconds of quiet: a writer may add to a rotated file before it reopens
_SETTLES_AFTER = 1.0  # seconds; a copy, or a compressed or Parquet file, must stop changing first
_REMEMBERED_FOR = 60.0  # seconds in which the lines of a lost file may turn up in another
_RETRIED_AFTER = 5.0
_MOST_OPEN = 64


@dataclass
class _File:
    path: Path
    mark: Mark = Mark()  # noqa: RUF009 (immutable)
    stamp: tuple[int, int] | None = None  # size and time of change when it was last drained
    reader: Reader | ParquetReader | None = None
    active_at: float = field(default_factory=time.monotonic)
    retry_at: float = 0.0
    listed: bool = True

    def shut(self) -> None:
        if self.reader is not None:
            self.reader.file.close()
            self.reader = None

    def is_deleted(self) -> bool:
        return self.reader is not None and not os.fstat(self.reader.file.fileno()).st_nlink


class Follower(Source):
    """Files are known by inode. One that is truncated or deleted is "lost", under minus its inode."""

    rereadable = False
    accumulate = staticmethod(accumulate)

    def __init__(self, patterns: Sequence[str], dialect: Dialect, named: bool = False) -> None:
        self.listing, self.dialect = Listing(patterns), dialect
        self._named = named or self.listing.is_of_many
        self._files: dict[int, _File] = {}
        self._current: int | None = None
        self._changed: set[int] | None = None  # since the last bookmark, if there has been one
        self._status, self._next_scan = Status.BEHIND, 0.0
        self._troubles: dict[Path, str] = {}

    # Starting.

    def open(self, tokens: Mapping[str, Any]) -> None:
        bookmark, listed = Bookmark(*tokens.get("") or ()), self.listing.take()
        folder, gone = functools.cache(Folder), []
        by_name = {path.name: path for path in listed.values()}  # if the folder has moved
        for inode, name, mark, stamp in bookmark.files:
            file, path = _File(Path(name), Mark(*mark), stamp and tuple(stamp)), listed.get(inode)
            in_hand = inode == bookmark.current
            if inode < 0 or (path == file.path and stamp_of(path.stat()) == file.stamp):
                self._files[inode], moved_to = file, inode
            else:
                proof = Mark(*bookmark.ahead) if in_hand and bookmark.ahead else file.mark
                moved_to = self._find(inode, file, proof, path, by_name.get(file.path.name), folder)
                gone += [file] * (moved_to is None and proof.offset > 0)
            if in_hand:
                self._current, self.lost_its_place = moved_to, moved_to is None
        if gone:
            more = f" (and {len(gone) - 1:,} more)" * (len(gone) > 1)
            log.warning(
                "%s%s is gone, truncated or replaced; any lines that it had after line %d were never read",
                *(gone[0].path, more, gone[0].mark.line - 1),
            )

    def _find(
        self,
        inode: int,
        file: _File,
        proof: Mark,
        by_inode: Path | None,
        by_name: Path | None,
        folder: Callable[[Path], Folder],
    ) -> int | None:
        """Goes on in the file that now has the lines up to `proof`. Returns its inode."""

        def places() -> Iterator[Path | None]:
            yield by_inode
            if proof.offset:
                yield from (file.path, by_name)  # copied or restored, perhaps
                yield folder(file.path.parent).by_inode.get(inode)
                yield from reversed(folder(file.path.parent).copies(file.path))

        for path in filter(None, places()):
            if reached(path, proof, self.dialect) == proof:
                was, file.path, file.stamp = file.path, path, None
                self._files[moved_to := path.stat().st_ino] = file
                if path != was and path in (copies := folder(was.parent).copies(was)):
                    self._take_up(copies[copies.index(path) + 1 :])  # it was rotated again
                return moved_to
        if file.mark.offset:
            self._files[-inode] = file
        return None

    def _take_up(self, copies: list[Path]) -> None:
        for path in copies:
            with contextlib.suppress(OSError):
                self._files.setdefault(inode := path.stat().st_ino, _File(path))
                self._note(inode)

    # Following.

    def _scan(self) -> None:
        started, listed = time.monotonic(), self.listing.take()
        for inode, file in list(self._files.items()):
            if inode < 0 and started - file.active_at > _REMEMBERED_FOR:
                self._forget(inode)
            elif file.listed and inode > 0 and inode not in listed:
                file.active_at, file.stamp, file.retry_at = started, None, 0.0
            elif listed.get(inode, file.path) != file.path:
                file.path = listed[inode]
                self._note(inode)
            file.listed = inode in listed
        self._files |= {i: _File(path) for i, path in listed.items() if i not in self._files}
        self._next_scan = started + 10 * (time.monotonic() - started)  # big folders: less often

    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        if held:
            return []
        if scanning := (now := time.monotonic()) >= self._next_scan:
            self._scan()
        # The file in hand goes first, so that a token and a count of events name one place.
        for inode in chain([self._current or 0], list(self._files)):
            if inode > 0 and (file := self._files.get(inode)) and file.retry_at <= now:
                resting = file.reader is None and file.stamp is not None
                if (scanning or not resting) and (batch := self._try(inode, file)):
                    self._status = Status.BEHIND
                    return [batch]
        self._status = Status.IDLE
        return []

    def _try(self, inode: int, file: _File) -> Batch | None:
        try:
            return self._read(inode, file)
        except FileNotFoundError:
            self._lose(inode)
        except Replaced:
            log.warning("%s was truncated or replaced; reading it from its start", file.path)
            self._lose(inode)
            newest = Folder(file.path.parent).copies(file.path)[-1:]
            self._take_up([copy for copy in newest if reached(copy, file.mark, self.dialect)])
            self._files[inode], self._current = _File(file.path, listed=file.listed), None
        except (ConnectorError, OSError) as error:  # one bad file must not hold up the others
            if self._troubles.get(file.path) != str(error):
                log.error("%s", error)
            self._troubles[file.path] = str(error)
            file.retry_at = time.monotonic() + _RETRIED_AFTER
            file.shut()
        return None

    def _read(self, inode: int, file: _File) -> Batch | None:
        facts = os.fstat(file.reader.file.fileno()) if file.reader else file.path.stat()
        retiring = not file.listed and time.monotonic() - file.active_at > _RETIRES_AFTER
        if facts.st_ino != inode:
            raise FileNotFoundError
        if not retiring and (
            stamp_of(facts) == file.stamp or not (file.mark.offset or facts.st_size)
        ):
            return None
        whole = file.path.suffix in COMPRESSIONS or format_named_by(file.path.name) == "parquet"
        is_new = file.reader is None and not file.mark.offset
        forebears = self._forebears(inode, file) if is_new else {}
        may_be_a_copy = any(i > 0 and other.path != file.path for i, other in forebears.items())
        if (whole or may_be_a_copy) and time.time() - facts.st_mtime < _SETTLES_AFTER:
            return None
        self._inherit(file, forebears)
        if isinstance(file.reader, Reader) and file.reader.is_plain and not file.reader.is_intact():
            file.shut()
        if file.reader is None:
            file.reader = open_reader(file.path, self.dialect, self._named)
            file.reader.skip_to(file.mark)
        file.stamp = None
        batch = file.reader.read(self.numeric, growing=not (whole or retiring))
        self._troubles.pop(file.path, None)
        self._note(inode)
        if batch:
            self._current, file.active_at = inode, time.monotonic()
            batch.start = self._position(ahead=file.reader.mark())
            file.mark = file.reader.mark()
            batch.end, self._changed = self._position(), set()
        elif retiring:
            self._lose(inode) if file.is_deleted() else self._forget(inode)
        else:
            file.stamp = stamp_of(facts)
            opened = sum(other.reader is not None for other in self._files.values())
            if not file.reader.is_plain or opened > _MOST_OPEN:
                file.shut()
        return batch

    def _forebears(self, own_inode: int, new: _File) -> dict[int, _File]:
        """The known files that, by their names, a new one may be a copy of or a replacement for."""
        origin = original(new.path)
        stem, sources = origin.name, {origin, uncompressed(new.path)} - {new.path}

        def is_forebear(inode: int, old: _File) -> bool:
            if old.path == new.path:  # but a truncated file starts again, as with `tail -F`
                return inode != -own_inode if inode < 0 else old.is_deleted()
            return original(old.path) == origin if inode < 0 else old.path in sources

        return {
            inode: old
            for inode, old in self._files.items()
            if old.mark.offset and old.path.name.startswith(stem) and is_forebear(inode, old)
        }

    def _inherit(self, new: _File, forebears: Mapping[int, _File]) -> None:
        """Lines that were read under another name or inode are not read again."""
        for inode, old in forebears.items():
            mark = reached(new.path, old.mark, self.dialect)
            if mark == old.mark or (mark and new.path != old.path):
                new.mark = mark
                if inode < 0 or old.is_deleted():
                    self._forget(inode)
                return
            if inode > 0 and new.path == old.path:
                log.warning("%s was replaced; reading it from its start", new.path)

    def _position(self, ahead: Mark | None = None) -> Position:
        entries = [
            (inode, str(file.path), file.mark, file.stamp)
            if (file := self._files.get(inode))
            else (inode, None)
            for inode in (self._files if self._changed is None else self._changed)
        ]
        return Position(Bookmark(self._current, entries, ahead, self._changed is not None))

    def _note(self, inode: int) -> None:
        if self._changed is not None:
            self._changed.add(inode)

    def _lose(self, inode: int) -> None:
        if (file := self._forget(inode)).mark.offset:
            self._files[-inode] = _File(file.path, file.mark)
            self._note(-inode)

    def _forget(self, inode: int) -> _File:
        file = self._files.pop(inode)
        file.shut()
        self._troubles.pop(file.path, None)
        self._note(inode)
        return file

    def adopt(self, positions: Mapping[str, Position], edition: str | None) -> dict[str, Position]:
        return adopted(positions, self.listing.take().values())

    def lanes(self) -> dict[str, Status]:
        return {"": self._status}

    def trouble(self) -> str | None:
        return self.listing.trouble() or next(iter(list(self._troubles.values())), None)

    def close(self) -> None:
        for file in self._files.values():
            file.shut()
