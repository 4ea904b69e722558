"""Writes records to a file or to standard output."""

import contextlib
import gzip
import io
import os
import sys
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from .errors import SourceSettingsError
from .reader import COMPRESSIONS, format_named_by
from .records import Records
from .sinks import Sink, Wrapper

# A spreadsheet runs a cell that starts so as a formula, unless the cell is just a number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def spreadsheet_safe(column: pl.Series) -> pl.Series:
    """With a `'` before any text that a spreadsheet would run."""
    if column.dtype != pl.String or not (formulas := column.str.contains(_FORMULA)).any():
        return column
    return column.str.replace("^", "'").zip_with(formulas & ~column.str.contains(_NUMBER), column)


def _render(records: Records, form: str, header: bool) -> bytes:
    if form == "jsonl":
        return records.json_lines()
    written, table = io.BytesIO(), records.table(spreadsheet_safe)
    table.write_csv(written, include_header=header, separator="\t" if form == "tsv" else ",")
    return written.getvalue()


class StandardOutput(Sink):
    def __init__(self, form: str) -> None:
        self.form, self._started = form, False

    def write(self, records: Records) -> None:
        sys.stdout.buffer.write(_render(records, self.form, not self._started))
        sys.stdout.buffer.flush()
        self._started = True


class TextFile(Sink):
    """Each batch is compressed on its own, so the file can be cut back to any batch's end."""

    def __init__(self, path: Path, form: str) -> None:
        self.path, self.form = path, form
        self.resumable = path.is_file() or not path.exists()
        self._file: IO[bytes] | None = None
        self._length = 0

    def holds(self, token: Any) -> bool:
        return not token or (self.path.exists() and self.path.stat().st_size >= token)

    def end(self) -> Any:
        return self.path.stat().st_size if self.resumable and self.holds(1) else None

    def fingerprint(self, token: Any) -> int | None:
        if not (token and self.resumable and self.holds(token)):
            return None
        with self.path.open("rb") as file:
            return zlib.crc32(file.read(min(token, 4096)))

    def follow_rotation(self) -> bool:
        if self._file is None or not self.resumable:
            return False
        with contextlib.suppress(FileNotFoundError):
            facts = self.path.stat()
            is_ours = os.path.samestat(facts, os.fstat(self._file.fileno()))
            if is_ours and facts.st_size >= self._length:
                return False
        self.sync()
        self.close()
        self._file = self.path.open("ab", buffering=0)
        self._length = self._file.tell()
        return True

    def open(self, token: Any) -> None:
        if not self.holds(token):
            raise SourceSettingsError(
                f"{self.path} is shorter than the {token:,} bytes of records already written to it; "
                "put it back, or give --out another file name to carry on into a new file"
            )
        self._file, self._length = self.path.open("ab", buffering=0), token or 0
        if self.resumable and self._file.tell() > self._length:
            self._file.truncate(self._length)

    def write(self, records: Records) -> None:
        assert self._file is not None
        data = _render(records, self.form, not self._length)
        compression = COMPRESSIONS.get(self.path.suffix.lower())
        if compression == "gzip":
            data = gzip.compress(data, 1, mtime=0)
        elif compression:
            data = pa.compress(data, compression, asbytes=True)
        write_all(self._file, data, self.path)
        self._length += len(data)

    def token(self) -> Any:
        return self._length

    def sync(self) -> None:
        if self._file is not None and self.resumable:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def write_all(file: IO[bytes], data: bytes | memoryview, path: Path) -> None:
    """Write to an unbuffered file. A failure, such as a full disk, names the path."""
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


class ParquetFile(Sink):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._writer: Any = None

    def write(self, records: Records) -> None:
        table = records.table(lambda column: column.cast(pl.String)).to_arrow()
        if self._writer is None:
            self._writer = pq.ParquetWriter(
                self.path,
                table.schema,
                compression="lz4",
                use_dictionary=False,
                write_statistics=False,
            )
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class WriteBehind(Wrapper):
    """Writes on a second thread, one batch behind, so that formatting overlaps learning."""

    def __init__(self, inner: Sink) -> None:
        super().__init__(inner)
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def caught_up(self) -> Sink:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()
        return self.inner

    def write(self, records: Records) -> None:
        self._writing = self._thread.submit(self.caught_up().write, records)

    def close(self) -> None:
        with contextlib.closing(self.inner), self._thread:
            self.caught_up()


def file_sink(target: str, form: str | None) -> Sink:
    """A sink for a path, whose extension picks the format, or for "-"."""
    if target == "-" and form != "parquet":
        return StandardOutput(form or "jsonl")
    path = Path(target)
    form = form or format_named_by(target) or ("jsonl" if not path.suffix else None)
    if form not in ("jsonl", "json", "csv", "tsv", "parquet") or target == "-":
        raise SourceSettingsError(
            f"cannot write records to {target}: end the name in .jsonl, .csv, .tsv or .parquet, "
            "or set output.format"
        )
    if form == "parquet":
        return ParquetFile(path)
    return TextFile(path, "jsonl" if form == "json" else form)
