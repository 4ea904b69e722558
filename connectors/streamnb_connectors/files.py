"""Sources that read files, or standard input, to their end."""

import glob
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import polars as pl
lazy import pyarrow.parquet as pq

from .batch import Batch, Position, numbered
from .bookmarks import Bookmark, accumulate, adopted
from .errors import SourceSettingsError
from .formats.base import MAX_COLUMNS, Dialect
from .formats.header import column_names
from .partitions import partition_of, with_columns
from .reader import Mark, Reader, Replaced, format_named_by
from .source import Prefetching

_UNFINISHED = (".tmp", ".part", ".partial")  # tools give such names to files they are still writing
WILD = re.compile(r"[*?[]")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _in_folder(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in list(entries):
            if entry.is_dir() and "=" in entry.name and not _is_hidden(entry.name):
                yield from _in_folder(entry.path)
            elif entry.is_file() and not entry.name.startswith((".", "_")):
                yield entry.path


def names_of(pattern: str) -> list[str]:
    """The file at a path, or those in a folder and its partitions, or those that match a glob."""
    if os.path.isdir(pattern):
        found = list(_in_folder(pattern))
    elif os.path.exists(pattern):
        return [pattern]
    else:
        fixed = len(os.path.dirname(WILD.split(pattern, 1)[0]))
        matches = glob.glob(pattern, recursive=True)
        found = [
            p
            for p in matches
            if not any(map(_is_hidden, p[fixed:].split(os.sep))) and os.path.isfile(p)
        ]
    return sorted(name for name in found if not name.endswith(_UNFINISHED))


def expand(pattern: str) -> list[Path]:
    return sorted(map(Path, names_of(pattern)))


def identity_of(facts: os.stat_result) -> int:
    """A positive number for a file. An inode alone is only unique within its file system."""
    return (facts.st_ino ^ facts.st_dev * 0x9E3779B97F4A7C15) % (1 << 62) + 1


def stamp_of(facts: os.stat_result) -> tuple[int, int]:
    """Changes when a file does."""
    return facts.st_size, facts.st_mtime_ns


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return (
        str(value)
        if isinstance(value, UUID)
        else float(value)
        if isinstance(value, Decimal)
        else value
    )


def _as_series(name: str, column: Any) -> pl.Series:
    """Polars has no UUIDs and no decimals of 256 bits."""
    if "decimal256" in str(column.type) or "uuid" in str(column.type):
        return pl.Series(name, _plain(column.to_pylist(maps_as_pydicts="lossy")), strict=False)
    return pl.Series(name, column)


class ParquetReader:
    """Reads a Parquet file as `Reader` does a text file. A mark's offset counts rows."""

    is_plain, header = False, ""

    def __init__(self, file: io.BufferedReader, name: str, shown: str = "") -> None:
        self.file, self.name, self.where = file, name, f"{shown}, row" if shown else "row"
        self._row, self.drained = 0, False
        try:
            self._parquet = pq.ParquetFile(file)
            self._names = column_names(self._parquet.schema_arrow.names)
        except (ValueError, OSError) as error:
            raise SourceSettingsError(f"{name} cannot be read as Parquet: {error}") from error
        self._footer = zlib.crc32(repr(self._parquet.metadata.to_dict()).encode())
        self._batches = self._read_from(0)

    def mark(self) -> Mark:
        return Mark(self._row, self._row + 1, self._footer)

    def skip_to(self, mark: Mark) -> None:
        if mark.offset and mark.head != self._footer:
            raise Replaced(f"{self.name} is not the file that was read up to row {mark.offset:,}")
        self._row, self._batches = mark.offset, self._read_from(mark.offset)

    def _read_from(self, skip: int) -> Iterator[Any]:
        rows = max(256, min(32_768, 100 * MAX_COLUMNS // max(len(self._names), 1)))
        for group in range(self._parquet.num_row_groups):
            if skip >= (length := self._parquet.metadata.row_group(group).num_rows):
                skip -= length
                continue
            for batch in self._parquet.iter_batches(rows, [group]):
                if skip < len(batch):
                    yield batch.slice(skip)
                skip = max(skip - len(batch), 0)

    def read(self, numeric: frozenset[str], growing: bool = False) -> Batch | None:
        try:
            arrow = next(self._batches, None)
        except (ValueError, OSError) as error:
            raise SourceSettingsError(
                f"{self.name} is damaged after row {self._row:,}: {error}"
            ) from error
        if arrow is None:
            self.drained = True
            return None
        # pandas saves its index under such a name.
        kept = {
            at: n for at, n in enumerate(self._names) if n and not n.startswith("__index_level_")
        }
        table = pl.DataFrame([_as_series(name, arrow.column(at)) for at, name in kept.items()])
        table = with_columns(table, partition_of(self.name))
        self._row += len(table)
        return numbered(table, self._row - len(table) + 1, self.where)


def open_reader(path: Path, dialect: Dialect, named: bool) -> Reader | ParquetReader:
    """`named` puts the file's name in error records, for sources of several files."""
    file, shown = path.open("rb"), path.name if named else ""
    if (dialect.format or format_named_by(path.name)) == "parquet" or (
        file.seekable() and file.peek(5)[:5] == b"PAR1\x15"
    ):
        return ParquetReader(file, str(path), shown)
    return Reader(file, str(path), dialect, shown)


class Files(Prefetching):
    """Several files in order. `named` puts the name in error records even if there is one file."""

    accumulate = staticmethod(accumulate)

    def __init__(self, patterns: Sequence[str], dialect: Dialect, named: bool = False) -> None:
        self.dialect, self.named, self.paths = dialect, named, []
        for pattern in patterns:
            if not (found := expand(pattern)):
                raise SourceSettingsError(f"there is no file at {pattern}")
            self.paths += found
        self.resumable = self.rereadable = all(path.is_file() for path in self.paths)
        self._total, self._done = sum(path.stat().st_size for path in self.paths), 0

    def batches(self, token: Any) -> Iterator[Batch]:
        current, entries, ahead, _ = Bookmark(*token or ())
        entries = [entry for entry in entries if entry[0] > 0]  # not the ones that `serve` lost
        if len(entries) == len(self.paths) == 1:  # the one file may have moved; its marks will tell
            entries = [(entries[0][0], os.path.abspath(self.paths[0]), *entries[0][2:])]
        known = {entry[1]: entry for entry in entries}
        in_hand = next((entry[1] for entry in entries if entry[0] == current), None)
        paths = sorted(self.paths, key=lambda path: os.path.abspath(path) != in_hand)
        if in_hand and os.path.abspath(paths[0]) != in_hand:
            raise Replaced(f"{in_hand} was being read, and is no longer among the inputs")
        if ahead:  # the events that are to be passed over must be the ones that were taken
            with (reader := open_reader(paths[0], self.dialect, False)).file:
                reader.skip_to(Mark(*ahead))
        changed, partial, inodes = dict(known), False, {entry[0] for entry in entries}
        for path in paths:
            name, facts, before = os.path.abspath(path), path.stat(), self._done
            inode, _, mark, stamp, *more = known.get(name, (identity_of(facts), None, Mark(), None))
            dialect = replace(self.dialect, known_header="".join(more[1:]))  # as `serve` left it
            if name not in known:  # links and restored files can share one, and a bookmark may not
                inodes.add(inode := max(inodes) + 1 if inode in inodes else inode)
            if token is None or not stamp or tuple(stamp) != stamp_of(facts):
                reader = open_reader(path, dialect, self.named or len(self.paths) > 1)
                with reader.file:
                    reader.skip_to(Mark(*mark))
                    changed[name] = inode, name, reader.mark(), None, *more
                    while batch := reader.read(self.numeric):
                        start = Bookmark(inode, list(changed.values()), reader.mark(), partial)
                        changed[name] = inode, name, reader.mark(), None, *more
                        end = Bookmark(inode, list(changed.values()), None, partial)
                        batch.start, batch.end = Position(start), Position(end)
                        changed, partial = {name: changed[name]}, True
                        self._done = before + (reader.file.tell() if self.resumable else 0)
                        yield batch
                changed[name] = inode, name, reader.mark(), stamp_of(facts), *more
            self._done = before + facts.st_size

    def adopt(self, positions: Mapping[str, Position], edition: str | None) -> dict[str, Position]:
        return adopted(positions, self.paths) if self.resumable else {}

    def progress(self) -> float | None:
        return self._done / self._total if self.resumable and self._total else None


class StandardInput(Prefetching):
    resumable = rereadable = False
    pause_seconds = 1.0

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def batches(self, token: Any) -> Iterator[Batch]:
        # Not `sys.stdin.buffer`: a thread that is blocked on it aborts the interpreter's exit.
        file = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        reader = Reader(file, "standard input", self.dialect)
        while batch := reader.read(self.numeric):
            yield batch
