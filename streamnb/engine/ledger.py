"""The events and labels that are waiting for each other, on disk.

It is a log of entries that never change. So going back to a checkpoint is deleting the later entries,
and a checkpoint costs the same however many are waiting.
"""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import starmap, takewhile
from operator import attrgetter
from pathlib import Path

import msgspec

from streamnb.errors import StreamNBError
from streamnb.storage import PRIVATE

WAITING, EARLY_LABEL, JOINED = range(3)


class WaitingEntry(msgspec.Struct, gc=False):  # the collector would spend longer on them than we do
    number: int
    id: str
    kind: int
    deadline: float  # rises with `number`
    label: int  # its number in the table of labels, or -1
    event: bytes | None


class Ledger:
    """Without a path it is a temporary file, which SQLite deletes."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        if path:
            path.touch(PRIVATE)
        with self._reporting():
            self._db = sqlite3.connect(path or "", isolation_level=None, check_same_thread=False)
            self._db.executescript(f"""
                PRAGMA journal_mode = {"WAL" if path else "OFF"};
                PRAGMA synchronous = NORMAL;
                PRAGMA cache_size = -65536;
                CREATE TABLE IF NOT EXISTS facts (
                    number INTEGER PRIMARY KEY, id TEXT, kind INT, deadline REAL, label INT, event BLOB
                );
                CREATE INDEX IF NOT EXISTS facts_by_id ON facts (id);
            """)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StreamNBError(f"{self.path or 'the store of waiting events'}: {error}") from error

    def about(self, ids: Iterable[str], after: int) -> list[WaitingEntry]:
        """The entries on these ids that come after a number, each id's in order."""
        wanted = msgspec.json.encode(sorted(ids)).decode()
        query = (
            "SELECT facts.* FROM json_each(?) AS ids CROSS JOIN facts ON facts.id = ids.value "
            "WHERE number > ?"
        )
        with self._reporting():
            entries = starmap(WaitingEntry, self._db.execute(query, (wanted, after)))
            return sorted(entries, key=attrgetter("number"))

    def following(self, after: int, until: float, limit: int) -> list[WaitingEntry]:
        """The next entries, as far as their deadlines are reached by `until`."""
        with self._reporting():
            rows = self._db.execute("SELECT * FROM facts WHERE number > ? LIMIT ?", (after, limit))
            entries = list(
                takewhile(lambda entry: entry.deadline <= until, starmap(WaitingEntry, rows))
            )
            rows.close()
        return entries

    def add(self, entries: list[WaitingEntry]) -> None:
        if entries:
            with self._reporting():
                self._db.execute("BEGIN")
                self._db.executemany(
                    "INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?)",
                    map(msgspec.structs.astuple, entries),
                )
                self._db.execute("COMMIT")

    def last(self) -> int:
        with self._reporting():
            return int(self._db.execute("SELECT coalesce(max(number), 0) FROM facts").fetchone()[0])

    def rewind(self, last: int) -> None:
        with self._reporting():
            self._db.execute("DELETE FROM facts WHERE number > ?", (last,))

    def discard(self, through: int) -> None:
        """Delete entries that no checkpoint needs any more. Their pages are used again."""
        with self._reporting():
            self._db.execute("DELETE FROM facts WHERE number <= ?", (through,))

    def sync(self) -> None:
        with self._reporting():
            self._db.execute("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        self._db.close()
