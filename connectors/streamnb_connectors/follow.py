"""Follows files as `tail -F` does: through growth, rotation and truncation, and as new ones come."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from .batch import Batch, Position
from .bookmarks import Bookmark, accumulate, adopted
from .errors import ConnectorError
from .files import identity_of, open_reader, stamp_of
from .formats.base import Dialect
from .listing import Listing
from .reader import COMPRESSIONS, Reader, Replaced, format_named_by
from .source import Source, Status
from .tracking import File, Tracker

log = logging.getLogger("streamnb")

_RETIRES_AFTER = 5.0  # seconds of quiet: a writer may add to a rotated file before it reopens
_SETTLES_AFTER = 1.0  # seconds; a copy, or a compressed or Parquet file, must stop changing first
_RETRIED_AFTER = 5.0
_MOST_SECONDS_BETWEEN_SCANS = 0.8
_MOST_OPEN = 64


class Follower(Source):
    rereadable = False
    accumulate = staticmethod(accumulate)

    def __init__(self, patterns: Sequence[str], dialect: Dialect, named: bool = False) -> None:
        self.listing, self.dialect = Listing(patterns), dialect
        self._tracker = Tracker(self.listing, dialect)
        self._named = named or self.listing.is_of_many
        self._status, self._next_scan = Status.BEHIND, 0.0
        self._awake: dict[int, None] | None = None  # the files that may have more, in order
        self._open_files: set[int] = set()

    def open(self, tokens: Mapping[str, Any]) -> None:
        bookmark = Bookmark(*tokens.get("") or ())
        self.lost_its_place = not self._tracker.resume(bookmark)
        if bookmark.ahead and self._tracker.current:  # it was left inside a batch, so cannot wait
            self._start_reading(self._tracker.files[self._tracker.current])

    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        if held:
            return []
        tracker = self._tracker
        tracker.look_afresh()
        if scanning := (now := time.monotonic()) >= self._next_scan:
            tracker.scan()
            cost = time.monotonic() - now  # a big folder is looked at less often
            self._next_scan = now + max(min(30 * cost, _MOST_SECONDS_BETWEEN_SCANS), 4 * cost)
        if scanning or self._awake is None:
            stamps = self.listing.stamps
            self._awake = {
                i: None
                for i, file in tracker.files.items()
                if i > 0 and file.stamp != stamps.get(i, 0)
            }
        # The file in hand goes first, so that a token and a count of events name one place.
        awake, done, batch = self._awake, [], None
        for inode in chain([tracker.current or 0], awake):
            if inode > 0 and (file := tracker.files.get(inode)) and file.retry_at <= now:
                if batch := self._try(inode, file):
                    break
                done += [inode] * (file.stamp is not None and file.listed)
        for inode in done:
            awake.pop(inode, None)
        # Files that were found meanwhile may have lines.
        self._status = (
            Status.BEHIND if batch or (self._awake is None and not scanning) else Status.IDLE
        )
        return [batch] if batch else []

    def _try(self, inode: int, file: File) -> Batch | None:
        tracker = self._tracker
        try:
            return self._read(inode, file)
        except (FileNotFoundError, Replaced) as error:
            tracker.lose(inode)
            self._awake = None
            if isinstance(error, Replaced):
                log.warning("%s was truncated or replaced; reading it from its start", file.path)
                tracker.files[inode] = tracker.file(
                    file.path, listed=file.listed, was_truncated=file.is_original
                )
            tracker.current = None if tracker.current == inode else tracker.current
            tracker.take_up_copies(file)
        except (ConnectorError, OSError) as error:  # one bad file must not hold up the others
            if file.trouble != str(error):
                log.error("%s", error)
            file.trouble, file.retry_at = str(error), time.monotonic() + _RETRIED_AFTER
            file.shut()
        return None

    def _read(self, inode: int, file: File) -> Batch | None:
        tracker = self._tracker
        facts = os.fstat(file.reader.file.fileno()) if file.reader else file.path.stat()
        retiring = not file.listed and time.monotonic() - file.active_at > _RETIRES_AFTER
        if identity_of(facts) != inode:
            raise FileNotFoundError
        if not retiring and stamp_of(facts) == file.stamp:
            return None
        whole = (
            file.path.suffix in (*COMPRESSIONS, ".zip")
            or format_named_by(file.path.name) == "parquet"
        )
        unsettled = 0 <= time.time() - facts.st_mtime < _SETTLES_AFTER
        if isinstance(file.reader, Reader) and file.reader.is_plain and not file.reader.is_intact():
            file.shut()
        if not file.reader and ((whole and unsettled) or not self._open(file, unsettled)):
            return None
        assert file.reader is not None
        file.stamp, file.seen = None, facts.st_mtime_ns
        batch = file.reader.read(self.numeric, growing=not (whole or retiring))
        file.trouble, file.header = None, file.reader.header or file.header
        tracker.headers[file.family] = file.header or tracker.headers.get(file.family, "")
        tracker.note(inode)
        if batch:
            tracker.current, file.active_at = inode, time.monotonic()
            batch.start = Position(tracker.bookmark(ahead=file.reader.mark()))
            file.mark = file.reader.mark()
            batch.end = Position(tracker.bookmark())
            tracker.clear_notes()
        elif retiring:
            tracker.lose(inode)
        else:
            file.stamp = stamp_of(facts)
            self._open_files = {
                i
                for i in (*self._open_files, inode)
                if i in tracker.files and tracker.files[i].reader
            }
            if (
                not (file.reader.is_plain and file.mark.offset)
                or len(self._open_files) > _MOST_OPEN
            ):
                file.shut()
        return batch

    def _open(self, file: File, unsettled: bool) -> bool:
        """False if it has to wait: for older lines to go first, or to tell whether it is a copy."""
        if not file.mark.offset:
            if file.is_original and self._tracker.take_up_copies(file):
                self._awake = None
                return False
            forebears = self._tracker.forebears(file)
            is_of_a_live_file = any(
                old.listed for old in forebears.values() if old.path != file.path
            )
            if unsettled and is_of_a_live_file:
                return False
            self._tracker.inherit(file, forebears)
        self._start_reading(file)
        return True

    def _start_reading(self, file: File) -> None:
        header = file.header or self._tracker.headers.get(file.family, "")
        file.reader = open_reader(
            file.path, replace(self.dialect, known_header=header), self._named
        )
        file.reader.skip_to(file.mark)

    def adopt(self, positions: Mapping[str, Position], edition: str | None) -> dict[str, Position]:
        return adopted(positions, self.listing.take().values())

    def lanes(self) -> dict[str, Status]:
        return {"": self._status}

    def trouble(self) -> str | None:
        troubles = (file.trouble for file in list(self._tracker.files.values()))
        return self.listing.trouble() or next(filter(None, troubles), None)

    def close(self) -> None:
        for file in self._tracker.files.values():
            file.shut()
