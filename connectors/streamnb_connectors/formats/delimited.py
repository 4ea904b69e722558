"""CSV and its kin. Polars reads tidy blocks; the `csv` module reads the rest, record by record."""

import csv
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from streamnb_connectors.batch import NUMBERS, Array, Batch

from .base import MAX_LINE_BYTES, NOT_UTF8, Dialect, Format
from .header import column_names, find_header, lacks_its_header

MAX_LINES_IN_A_FIELD = 10_000
_WIDE = 100  # numeric columns
# Polars would take a block that starts so for a compressed one, or drop its byte-order mark.
_MISTAKEN = (b"x^", b"x\x01", b"x\x9c", b"x\xda", b"\x1f\x8b", b"(\xb5/\xfd", b"\xef\xbb\xbf")
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class Delimited(Format):
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.delimiter = ","
        self.names: list[str | None] = []
        self.categories: dict[str, list[str]] = {}
        self._header: list[str] | None = None
        self._header_line = b""
        self._blocks_as_text = 0

    def start(self, head: bytes, final: bool) -> int | None:
        lines = head.split(b"\n", 2000)[:-1]
        texts = [line.decode(errors="replace") + "\n" for line in lines]
        header = find_header(texts, self.dialect)
        known = self.dialect.known_header and find_header([self.dialect.known_header], self.dialect)
        is_data = known and header and lacks_its_header(texts, known)
        header = known._replace(lines=0) if known and is_data else header
        if header is None or (not final and len(header.cells) == 1 and len(lines) < 5):
            return None  # a lone cell may be a title, with the header still to come
        if any("\ufffd" in cell or "\0" in cell for cell in header.cells):
            raise ValueError(f"its header is {NOT_UTF8}")
        self.delimiter, self.names = header.delimiter, column_names(header.cells)
        if self.dialect.header:
            own = self.dialect.known_header.encode() if is_data else lines[header.lines - 1]
            self._header, self._header_line = header.cells, own.strip()
            self.header = own.decode(errors="replace")
        return sum(map(len, lines[: header.lines])) + header.lines

    def parse(
        self, block: bytes, line: int, final: bool, numeric: frozenset[str]
    ) -> tuple[Batch, int]:
        if (table := self._read_plainest(block, numeric)) is not None:
            return self._batch(table, np.arange(line, line + table.height), {}), len(block)
        starts = self._tidy_starts(block)
        table = None if starts is None else self._read_tidy(block, numeric)
        if starts is not None and table is not None and table.height == len(starts):
            return self._batch(table, starts + line, {}), len(block)
        return self._read_carefully(block, line, final)

    def _batch(self, table: pl.DataFrame, places: Array, faults: dict[int, str]) -> Batch:
        label = self.dialect.label
        if label and table.height > 1000 and table.schema.get(label) == pl.String:
            # Numbering the labels here takes the work off the thread that learns.
            column = table[label]
            table = table.replace_column(
                table.get_column_index(label), column.cast(pl.Enum(column.unique().drop_nulls()))
            )
        return Batch(table, places, faults=faults, untyped=True, categories=self.categories)

    def _is_unquoted(self, block: bytes) -> bool:
        return _QUOTE not in block

    def _read_plainest(self, block: bytes, numeric: frozenset[str]) -> pl.DataFrame | None:
        split, is_number = self.dialect.split_decimals, np.array([n in numeric for n in self.names])
        if not split or 2 * is_number.sum() < len(is_number) or not self._is_unquoted(block):
            return None
        data, places = (
            np.frombuffer(block, np.uint8),
            np.where(is_number, is_number.cumsum() - 1, -1),
        )
        if (rows := np.count_nonzero(data == _NEWLINE)) * len(places) > len(block):
            return None
        is_wide, rest = is_number.sum() >= _WIDE, np.empty(len(block), np.uint8)
        numbers = np.empty((is_number.sum(), rows), order="F" if is_wide else "C")
        length = split(data, ord(self.delimiter), places, numbers, rest)
        try:
            text = None if length < 0 else rest[: max(length - 1, 0)].tobytes().decode()
        except UnicodeError:
            text = None
        if text is None:
            return None
        cells, others = pl.Series([text]).str.split("\n")[0], np.cumsum(~is_number) - 1
        columns = [
            pl.Series(name, numbers[place]) if place >= 0 else cells.gather_every(others[-1] + 1, other).alias(name)
            for name, place, other in zip(self.names, places.tolist(), others.tolist(), strict=True)
            if name and not (is_wide and place >= 0)
        ]  # fmt: skip
        if is_wide:
            names = json.dumps([name for name in self.names if name in numeric])
            columns.append(pl.Series(NUMBERS + names, numbers.T))
        return pl.DataFrame(columns)

    def _tidy_starts(self, block: bytes) -> Array | None:
        """The lines that records start on, if quotes are proper and the delimiters add up."""
        data, delimiter, gaps = (
            np.frombuffer(block, np.uint8),
            ord(self.delimiter),
            len(self.names) - 1,
        )
        if not gaps or block.startswith(_MISTAKEN):
            return None
        if _QUOTE not in block:
            rows = np.count_nonzero(data == _NEWLINE)
            return np.arange(rows) if np.count_nonzero(data == delimiter) == rows * gaps else None
        quotes, breaks = np.flatnonzero(data == _QUOTE), np.flatnonzero(data == _NEWLINE)
        edges = np.zeros(256, bool)
        edges[[delimiter, _NEWLINE, _RETURN, _QUOTE]] = True
        if (
            len(quotes) % 2
            or not (edges[data[quotes[::2] - 1]] & edges[data[quotes[1::2] + 1]]).all()
        ):
            return None
        outside = ~np.logical_xor.accumulate(data == _QUOTE)
        ends = np.flatnonzero(outside[breaks])
        spans = np.diff(ends, prepend=-1)
        if spans.max() > (1 if self.delimiter == "\t" else MAX_LINES_IN_A_FIELD):
            return None
        if np.count_nonzero((data == delimiter) & outside) != len(ends) * gaps:
            return None
        starts: Array = ends - spans + 1
        return starts

    def _read_tidy(self, block: bytes, numeric: frozenset[str]) -> pl.DataFrame | None:
        """None if polars objects. As the delimiters add up, any short row means a long one."""
        self._blocks_as_text -= 1
        for as_numbers in (
            [numeric] if not numeric.isdisjoint(self.names) and self._blocks_as_text < 0 else []
        ) + [frozenset()]:
            schema = {
                name or f"\0{at}": pl.Float64 if name in as_numbers else pl.String
                for at, name in enumerate(self.names)
            }
            try:
                table = pl.read_csv(
                    block, has_header=False, separator=self.delimiter, schema=schema
                )
            except pl.exceptions.PolarsError:
                self._blocks_as_text = 16  # words among the numbers tend to come again
                continue
            if not as_numbers and self._header_line and self._header_line in block:
                return None
            # Rows of nothing but delimiters are blank, and are left to the careful reader.
            first = table.to_series(0)
            maybe_blank = first.is_null() if first.dtype != pl.String else _blank(first)
            if maybe_blank.any() and _has_blank_row(table.filter(maybe_blank)):
                return None
            return (
                table.drop(name for name in schema if name[0] == "\0")
                if None in self.names
                else table
            )
        return None

    def _read_carefully(self, block: bytes, line: int, final: bool) -> tuple[Batch, int]:
        lines = [text + "\n" for text in block.decode(errors="surrogateescape").split("\n")[:-1]]
        width, done = len(self.names), 0
        rows: list[list[str]] = []
        places, faults = [], {}
        for start, done, record in self.records(lines, final):  # noqa: B007 (`done` is used below)
            if not isinstance(record, str):
                if not "".join(record).strip() or self._is_header(record):
                    continue
                while len(record) > width and not record[-1].strip():
                    record.pop()
                if len(record) != width:
                    record = f"{len(record)} fields where the header has {width}"
                elif not _is_utf8("".join(record)):
                    record = NOT_UTF8
            if isinstance(record, str):
                faults[len(rows)], record = record, [""] * width
            rows.append(record)
            places.append(line + start)
        columns = zip(self.names, zip(*rows, strict=True) if rows else [()] * width, strict=True)
        table = pl.DataFrame([pl.Series(name, cells, pl.String) for name, cells in columns if name])
        used = len("".join(lines[:done]).encode(errors="surrogateescape"))
        return self._batch(table, np.array(places, np.int64), faults), used

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were joined end to end repeat their header."""
        header = self._header
        return header is not None and cells[1:] == header[1:] and cells[0].endswith(header[0])

    def records(self, lines: list[str], final: bool) -> Iterator[tuple[int, int, list[str] | str]]:
        """Each record's first line, the line after its last, and its cells or what is wrong."""
        at = 0
        while at < len(lines):
            start, at, text = at, at + 1, lines[at].rstrip("\r\n")
            record: list[str] | str = text.split(self.delimiter)
            if '"' in text:
                last = min(len(lines), start + MAX_LINES_IN_A_FIELD)
                reader = self._reader(map(lines.__getitem__, range(start, last)), strict=True)
                try:
                    cells = next(reader)
                    if reader.line_num == 1 or self._spans_lines(cells, lines[start : start + 2]):
                        record, at = cells, start + reader.line_num
                    else:
                        record = self._misquoted(text)
                except csv.Error as error:
                    if "end of data" in str(error) and last == len(lines) and not final:
                        return  # the quote may close in the next block
                    record = self._misquoted(text)
            yield start, at, record

    def _reader(self, lines: Iterator[str], strict: bool) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)

    def _spans_lines(self, cells: list[str], first_lines: list[str]) -> bool:
        """Whether line breaks inside quotes are meant. Between tabs, quotes are often just text."""
        gaps = len(self.names) - 1
        whole_rows = self.delimiter == "\t" and all(
            text.count("\t") == gaps for text in first_lines
        )
        return len(cells) == gaps + 1 and not whole_rows

    def _misquoted(self, text: str) -> list[str] | str:
        if self.delimiter == "\t":
            return text.split("\t")
        if text.count('"') % 2:
            return "a quote is opened and never closed"
        return list(next(self._reader(iter([text.replace("\r", " ")]), strict=False)))


def _blank(column: pl.Series) -> pl.Series:
    return column.fill_null("").str.strip_chars() == ""


def _has_blank_row(table: pl.DataFrame) -> bool:
    blank = pl.all().cast(pl.String).fill_null("").str.strip_chars() == ""
    return bool(table.select(pl.all_horizontal(blank).any()).item())


def _is_utf8(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text
