"""Which files a follower knows, and how far it has read each, whatever they are now called.

A file is known by its inode. One that is truncated, deleted or done with is kept for a while as
"lost", under a negative number, since its lines may turn up again in a copy.
"""

import contextlib
import functools
import logging
import os
import time
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .bookmarks import Bookmark
from .files import ParquetReader, identity_of, stamp_of
from .formats.base import Dialect
from .listing import Listing
from .reader import Mark, Reader
from .rotation import Folder, original, reached, uncompressed

log = logging.getLogger("streamnb")

_REMEMBERED_FOR = 60.0  # seconds


@dataclass
class File:
    path: Path
    mark: Mark = Mark()  # noqa: RUF009 (immutable)
    stamp: tuple[int, int] | None = None  # size and time of change when it was last drained
    seen: int = 0  # its time of change when it was last read
    header: str = ""  # its line of column names, which a later file of its family may lack
    reader: Reader | ParquetReader | None = None
    active_at: float = field(default_factory=lambda: time.monotonic())
    trouble: str | None = None
    retry_at: float = 0.0
    listed: bool = True
    was_truncated: bool = False
    followed: Container[str] = ()

    def __post_init__(self) -> None:
        self.move(self.path)

    def move(self, path: Path) -> None:
        self.path, self.family = path, str(original(path, self.followed))

    @property
    def is_original(self) -> bool:
        return self.family == str(self.path)

    def shut(self) -> None:
        if self.reader is not None:
            self.reader.file.close()
            self.reader = None

    def is_deleted(self) -> bool:
        return self.reader is not None and not os.fstat(self.reader.file.fileno()).st_nlink


class Tracker:
    def __init__(self, listing: Listing, dialect: Dialect) -> None:
        self.listing, self.dialect = listing, dialect
        self.files: dict[int, File] = {}  # in the order that they are read
        self.current: int | None = None
        self.folder = functools.cache(functools.partial(Folder, followed=listing.patterns))
        self.file = functools.partial(File, followed=listing.patterns)
        self.headers: dict[str, str] = {}  # by family
        self._alone: set[str] = set()  # families of one file, which need no search for relatives
        self._listed: dict[int, Path] = {}
        self._changed: set[int] | None = None  # since the last bookmark, if there has been one

    def look_afresh(self) -> None:
        self.folder.cache_clear()

    # Bookmarks.

    def resume(self, bookmark: Bookmark) -> bool:
        """Returns whether the file in hand was found."""
        listed, moved, gone = self.listing.take(), [], []
        by_name = {path.name: path for path in listed.values()}  # if the folder has moved
        for inode, name, mark, stamp, *seen in bookmark.files:
            file = self.file(Path(name), Mark(*mark), stamp and tuple(stamp), *seen)
            path = listed.get(inode)
            if not self.listing.is_in_its_folders(file.path):  # the job was moved, or copied
                file.move(by_name.get(file.path.name) or self.listing.folders[0] / file.path.name)
                file.stamp, file.seen = None, file.seen * (path == file.path)
            self.headers[file.family] = file.header or self.headers.get(file.family, "")
            in_hand = inode == bookmark.current
            proof = Mark(*bookmark.ahead) if in_hand and bookmark.ahead else file.mark
            found: int | None = inode
            if inode < 0 or (path == file.path and stamp_of(path.stat()) == file.stamp):
                self.files[inode] = file
            elif proof.offset:  # any other is found again, as a new file
                likely = [path, file.path, by_name.get(file.path.name)]
                found = self._find(inode, file, proof, likely)
                gone += [file] * (found is None)
            moved += [file] * (path != file.path or found != inode)
            self.current = found if in_hand else self.current
        for file in gone:
            self._remember(file)
        for file in moved:
            self.take_up_copies(file)
        if gone:
            more = f" (and {len(gone) - 1:,} more)" * (len(gone) > 1)
            log.warning(
                "%s%s is gone, truncated or replaced; any lines that it had after line %d were never read",
                *(gone[0].path, more, gone[0].mark.line - 1),
            )
        return self.current is not None or bookmark.current is None

    def _find(self, inode: int, file: File, proof: Mark, likely: list[Path | None]) -> int | None:
        """Goes on in the file that now has the lines up to `proof`. Returns its inode."""

        def places() -> Iterator[Path | None]:
            yield from dict.fromkeys(likely)
            yield self.folder(file.path.parent).by_inode.get(inode)
            yield from reversed(self.folder(file.path.parent).copies(file.path))

        for path in filter(None, places()):
            if reached(path, proof, self.dialect) == proof:
                facts = path.stat()
                file.move(path)
                file.stamp, file.seen = None, facts.st_mtime_ns
                self.files[identity_of(facts)] = file
                return identity_of(facts)
        return None

    def bookmark(self, ahead: Mark | None = None) -> Bookmark:
        entries = [
            (inode, str(file.path), file.mark, file.stamp, file.seen, file.header)
            if (file := self.files.get(inode))
            else (inode, None)
            for inode in (self.files if self._changed is None else self._changed)
        ]
        return Bookmark(self.current, entries, ahead, self._changed is not None)

    def note(self, inode: int) -> None:
        if self._changed is not None:
            self._changed.add(inode)

    def clear_notes(self) -> None:
        self._changed = set()

    # Files that come, move and go.

    def scan(self) -> None:
        now, listed = time.monotonic(), self.listing.take()
        if (
            listed == self._listed
            and len(listed) == len(self.files)
            and listed.keys() == self.files.keys()
        ):
            return
        self._listed = listed
        for inode, path in listed.items():
            if inode in self.files and self._has_passed_on(inode, path):
                self.lose(inode)
        self.files |= {i: self.file(path) for i, path in listed.items() if i not in self.files}
        for inode, file in self.files.items():
            if inode > 0 and file.listed and inode not in listed:
                file.active_at, file.stamp, file.retry_at = now, None, 0.0
            elif listed.get(inode, file.path) != file.path:
                file.move(listed[inode])
                self.note(inode)
            file.listed = inode in listed
        self._forget_the_long_lost(now)
        sizes = Counter(file.family for file in self.files.values())
        self._alone = {family for family, size in sizes.items() if size == 1}
        self.headers = {
            family: header
            for family, header in self.headers.items()
            if family in sizes or family in self.listing.patterns
        }

    def _forget_the_long_lost(self, now: float) -> None:
        """The newest of a family stays, to tell which rotated files are new."""
        since = now - _REMEMBERED_FOR
        if old := {i: f for i, f in self.files.items() if i < 0 and f.active_at < since}:
            live = {str(file.path): file.seen for file in self.files.values() if file.listed}
            for number, file in old.items():
                file.active_at = now
                if file.family not in live or live[file.family] > file.seen:
                    self._forget(number)

    def _has_passed_on(self, inode: int, path: Path) -> bool:
        """Whether an inode under a new name is another file. While it is open, it cannot be."""
        file = self.files[inode]
        with contextlib.suppress(OSError):
            if path == file.path or file.reader or stamp_of(path.stat()) == file.stamp:
                return False
        return not file.mark.offset or reached(path, file.mark, self.dialect) != file.mark

    def lose(self, inode: int) -> None:
        self._remember(self._forget(inode))

    def _remember(self, file: File) -> None:
        if file.mark.offset:
            number = min(min(self.files, default=0), 0) - 1
            self.files[number] = self.file(
                file.path, file.mark, None, file.seen, file.header, listed=False
            )
            self._alone.discard(file.family)
            self.note(number)

    def _forget(self, inode: int) -> File:
        (file := self.files.pop(inode)).shut()
        self.note(inode)
        return file

    def _relatives(self, file: File) -> dict[int, File]:
        if file.family in self._alone:
            return {}
        return {i: f for i, f in self.files.items() if f.family == file.family and f is not file}

    def take_up_copies(self, file: File) -> bool:
        """Adds the rotated files that may have unread lines. Returns whether there were any."""
        relatives, origin = self._relatives(file), Path(file.family)
        since = file.seen or max((f.seen for f in relatives.values() if f.mark.offset), default=0)
        if not since or not self.listing.covers(origin):
            return False
        known = len(self.files)
        self._alone.discard(file.family)
        for path in self.folder(origin.parent).copies(origin):
            with contextlib.suppress(OSError):
                if (facts := path.stat()).st_mtime_ns >= since:
                    self.files.setdefault(
                        identity_of(facts), self.file(path, seen=facts.st_mtime_ns)
                    )
        for inode in [i for i, f in self.files.items() if f.path == origin and not f.mark.offset]:
            self.files[inode] = self.files.pop(inode)  # the newest lines go last
        return len(self.files) > known

    def forebears(self, new: File) -> dict[int, File]:
        """The known files that, by their names, a new one may be a copy of or a replacement for."""
        sources = {Path(new.family), uncompressed(new.path)}

        def is_forebear(inode: int, old: File) -> bool:
            if inode < 0 or old.is_deleted():
                return not new.was_truncated  # which starts again, as with `tail -F`
            return not new.is_original and (old.path in sources or not old.listed)

        return {
            i: old
            for i, old in self._relatives(new).items()
            if old.mark.offset and is_forebear(i, old)
        }

    def inherit(self, new: File, forebears: dict[int, File]) -> None:
        """Lines that were read under another name or inode are not read again."""
        for inode, old in sorted(forebears.items(), key=lambda pair: -pair[1].mark.offset):
            mark = reached(new.path, old.mark, self.dialect)
            if mark == old.mark or (mark and not new.is_original):
                new.mark = mark
                if inode < 0 or old.is_deleted():
                    self._forget(inode)
                return
        if any(old.path == new.path and old.is_deleted() for old in forebears.values()):
            log.warning("%s was replaced; reading it from its start", new.path)
