"""Reads one text file or pipe, block by block, from any place it has reached before."""

import codecs
import io
import os
import zipfile
import zlib
from pathlib import PurePath
from typing import IO, Any, NamedTuple, cast

import numpy as np
lazy import pyarrow as pa

from .batch import Batch, Lines
from .errors import ConnectorError, SourceSettingsError
from .formats.arff import Arff
from .formats.base import MAX_LINE_BYTES, NOT_UTF8, Dialect, Format
from .formats.delimited import Delimited
from .formats.json import JsonArray, JsonLines, decode_event
from .partitions import partition_of, with_columns

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}
FORMATS = ("csv", "tsv", "jsonl", "json", "arff", "parquet")
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_MAGIC |= {
    bytes([0x50 + n]) + b"\x2a\x4d\x18": "zstd" for n in range(16)
}  # parallel zstd starts so
_SUFFIXES = {".ndjson": "jsonl", ".tab": "tsv", ".pq": "parquet"} | {f".{f}": f for f in FORMATS}
_BLOCK_BYTES = 2 << 20
_SAMPLE_BYTES = 4096
_TOO_LONG = f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB"


def format_named_by(path: str) -> str | None:
    suffixes = [s.lower() for s in PurePath(path).suffixes if s.lower() not in COMPRESSIONS]
    return _SUFFIXES.get(suffixes[-1]) if suffixes else None


class Mark(NamedTuple):
    """A place between records, with checksums of the file's start and of the bytes just before."""

    offset: int = 0
    line: int = 1
    head: int = 0
    tail: int = 0


class Replaced(SourceSettingsError):
    """The file no longer has the bytes that were read from it."""


class Shorter(Replaced):
    """It starts with the same records, but ends sooner."""


class Reader:
    """Offsets count bytes after decompressing and decoding."""

    def __init__(
        self, file: io.BufferedReader, name: str, dialect: Dialect, shown: str = ""
    ) -> None:
        self.file, self.name, self.dialect = file, name, dialect
        self.where = f"{shown}, line" if shown else "line"
        self._stream, self._named_as = _decoded(file, name, dialect.encoding)
        self.partition = partition_of(name)
        self.is_plain = self._stream is file
        self._format: Format | None = None
        self._buffer, self._offset, self._line = b"", 0, 1
        self._head = self._tail = b""
        self._block_bytes = _BLOCK_BYTES // 8  # small at first, for a quick start
        self._old_mac = self._discarding = self.drained = False

    def mark(self) -> Mark:
        return Mark(self._offset, self._line, zlib.crc32(self._head), zlib.crc32(self._tail))

    @property
    def header(self) -> str:
        return self._format.header if self._format else ""

    def skip_to(self, mark: Mark) -> None:
        while mark.offset and not self._start(final=False) and self._fill():
            pass
        if mark.offset and self._format is None:
            self._start(final=True)
        starts_with_records = len(self._head) < _SAMPLE_BYTES // 2  # and not just the same header
        while self._offset < mark.offset and (self._buffer or self._fill()):
            self._consume(min(len(self._buffer), mark.offset - self._offset))
            if len(self._head) == _SAMPLE_BYTES and self.mark().head != mark.head:
                break
            if self.is_plain and not self._buffer and len(self._head) == _SAMPLE_BYTES:
                end = min(mark.offset, os.fstat(self.file.fileno()).st_size)
                self._offset = self.file.seek(max(end - _SAMPLE_BYTES, self._offset))
        self._line = mark.line
        if (found := self.mark()) != mark:
            shorter = starts_with_records and found.head == mark.head and found.offset < mark.offset
            message = f"{self.name} is not the file that was read up to line {mark.line:,}"
            raise Shorter(message) if shorter else Replaced(message)

    def is_intact(self) -> bool:
        """Whether a plain file still ends what has been read with the same bytes."""
        seen = (self._tail + self._buffer)[-_SAMPLE_BYTES:]
        self.file.seek(0, io.SEEK_END)  # drops what Python has buffered
        self.file.seek(self._offset + len(self._buffer) - len(seen))
        return self.file.read(len(seen)) == seen

    def read(self, numeric: frozenset[str], growing: bool = False) -> Batch | None:
        """The next records, or None at the end. A `growing` file's last line waits for its end."""
        while True:
            self.drained = not self._fill()
            final = self.drained and not growing
            try:
                batch = self._parse(numeric, final) if self._start(final) else None
            except ValueError as error:
                cause = NOT_UTF8 if isinstance(error, UnicodeError) else error
                raise SourceSettingsError(f"{self.name}: {cause}") from error
            if batch and self.partition:
                batch.events = with_columns(batch.events, self.partition)
            if batch or (self.drained and not (final and batch is not None and self._buffer)):
                return batch or None

    def _fill(self) -> bool:
        try:
            more = self._stream.read1(self._block_bytes)
        except UnicodeError as error:
            message = f"{self.name} is not in the encoding {self.dialect.encoding}: {error}"
            raise SourceSettingsError(message) from error
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ConnectorError(
                f"cannot read {self.name} past line {self._line:,}: {error}"
            ) from error
        self._buffer += more
        return bool(more)

    def _consume(self, length: int, lines: int | None = None) -> None:
        if lines is None:
            lines = self._buffer.count(b"\r" if self._old_mac else b"\n", 0, length)
        self._head += self._buffer[: min(length, _SAMPLE_BYTES - len(self._head))]
        self._tail = (self._tail + self._buffer[max(length - _SAMPLE_BYTES, 0) : length])[
            -_SAMPLE_BYTES:
        ]
        self._buffer, self._offset, self._line = (
            self._buffer[length:],
            self._offset + length,
            self._line + lines,
        )

    def _text(self, final: bool) -> bytes:
        text = self._buffer.replace(b"\r", b"\n") if self._old_mac else self._buffer
        return text + b"\n" if final and text and not text.endswith(b"\n") else text

    def _start(self, final: bool) -> bool:
        """Choose the format and read the header, once enough of the file has come."""
        if self._format is None:
            if not self._head and self._buffer.startswith(b"\0"):
                # A writer that keeps its offset when its file is emptied leaves a hole before its rows.
                hole = len(self._buffer) - len(self._buffer.lstrip(b"\0"))
                self._buffer, self._offset = self._buffer[hole:], self._offset + hole
            if not self._head and self._buffer.startswith(codecs.BOM_UTF8):
                self._consume(len(codecs.BOM_UTF8))
            if self._buffer.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise ValueError(NOT_UTF8.replace("cp1252", "utf-16"))
            self._old_mac = b"\r" in self._buffer[:-1] and b"\n" not in self._buffer
            head = self._text(final)
            chosen = self._choose_format(head)
            begins = None if chosen is None else chosen.start(head, final)
            if begins is None and len(head) > MAX_LINE_BYTES:
                raise ValueError(f"its first line or header is {_TOO_LONG}")
            if begins is not None:
                self._format = chosen
                self._consume(min(begins, len(self._buffer)))
        return self._format is not None

    def _choose_format(self, head: bytes) -> Format | None:
        first, ended, _ = head.lstrip().partition(b"\n")
        named = self.dialect.format or format_named_by(self._named_as)
        if (
            first.startswith(b"[")
            and named in ("json", "jsonl", None)
            and first[1:].strip()[:1] in b"{]"
        ):
            return JsonArray() if ended or first[1:].strip() else None
        if not ended:
            return None
        if named == "jsonl" or (first.startswith(b"{") and named in ("json", None)):
            pretty = first.strip() == b"{" or (
                named == "json" and isinstance(decode_event(first), str)
            )
            return JsonArray() if pretty else JsonLines()
        if named == "json":
            raise ValueError("it does not start with a JSON object or an array of them")
        if named == "arff" or (named is None and b"@relation" in head[:100_000].lower()):
            return Arff(self.dialect)
        if first.startswith((b"PK\x03\x04", b"PAR1\x15", b"\xd0\xcf\x11\xe0")):
            raise ValueError(
                "it is a spreadsheet, archive or Parquet file, not text; save it as CSV"
            )
        return Delimited(self.dialect)

    def _parse(self, numeric: frozenset[str], final: bool) -> Batch | None:
        assert self._format is not None
        text = self._text(final)
        if self._format.whole_lines:
            first_end = text.find(b"\n") + 1
            if self._discarding or (first_end or len(text)) > MAX_LINE_BYTES:
                return self._discard_long_line(first_end, final)
            text = text[: text.rfind(b"\n") + 1]
        if not text:
            return None
        overfull = len(text) > 2 * MAX_LINE_BYTES
        batch, used = self._format.parse(text, self._line, final or overfull, numeric)
        batch.where = self.where
        batch.lines = Lines(text, self._line) if self._format.whole_lines else None
        lines = int(np.count_nonzero(np.frombuffer(text, np.uint8)[:used] == ord("\n")))
        self._consume(min(used, len(self._buffer)), lines)
        # Wide tables need larger blocks, or the work per column outweighs the work per row.
        self._block_bytes = min(
            max(_BLOCK_BYTES, 30_000 * used // max(len(batch), 1)), MAX_LINE_BYTES
        )
        return batch

    def _discard_long_line(self, end: int, final: bool) -> Batch | None:
        if not self._discarding:
            self._discarding, self._long_line = True, Lines(self._buffer[:200], self._line)
        self._consume(min(end, len(self._buffer)) or len(self._buffer))
        if not end and not final:
            return None
        self._discarding = False
        place = np.array([self._long_line.first])
        return Batch(
            [{}], place, self.where, {0: f"the line is {_TOO_LONG}"}, lines=self._long_line
        )


def _unzipped(file: io.BufferedReader, name: str) -> tuple[Any, str]:
    """The one table in a zip archive, and its name. A spreadsheet is left as it is."""
    try:
        archive = zipfile.ZipFile(file)
        paths = (PurePath(each.filename) for each in archive.infolist() if not each.is_dir())
        files = [
            str(path)
            for path in paths
            if not any(p.startswith((".", "__MACOSX")) for p in path.parts)
        ]
        if {"[Content_Types].xml", "mimetype"} & set(files):
            file.seek(0)
            return file, name
        tables = [each for each in files if format_named_by(each) not in (None, "parquet")] or files
        if len(tables) != 1:
            raise ValueError(f"it has {len(tables)} files ({', '.join(tables[:5])}); unpack it")
        return archive.open(tables[0]), tables[0]
    except (zipfile.BadZipFile, ValueError, RuntimeError) as error:
        raise SourceSettingsError(f"cannot read the archive {name}: {error}") from error


def _decoded(file: io.BufferedReader, name: str, encoding: str) -> tuple[Any, str]:
    """The file's bytes, decompressed and as UTF-8, and the name that shows their format."""
    start, stream = file.peek(4), cast(IO[bytes], file)
    if start.startswith(b"PK\x03\x04") and file.seekable():
        stream, name = _unzipped(file, name)
    elif compression := next(
        (kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None
    ):
        stream = pa.input_stream(file, compression)
    if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig", "ascii"):
        stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
    return stream, name
