"""Finds a delimited file's separator and its header row."""

import contextlib
import csv
from collections import Counter
from typing import NamedTuple

from .base import MAX_COLUMNS, Dialect

_DELIMITERS = ("\t", ";", "|", ",")  # on a tie the rarer character wins: text has commas
_ROWS_LOOKED_AT = 60


class Header(NamedTuple):
    delimiter: str
    cells: list[str]
    lines: int  # before the first record


def find_header(lines: list[str], dialect: Dialect) -> Header | None:
    """The header, below any title. None if these lines hold no row of the table."""
    delimiters = [dialect.delimiter] if dialect.delimiter else _DELIMITERS
    tables = {delimiter: _rows(lines, delimiter) for delimiter in delimiters}
    label = dialect.label.strip().casefold() if dialect.label and dialect.header else None
    for delimiter, rows in sorted(tables.items(), key=lambda table: -_regularity(table[1])):
        for _, end, cells in rows[:20]:
            filled = [cell.strip().casefold() for cell in cells if cell.strip()]
            if len(filled) > 1 and label in filled:
                return Header(delimiter, _with_row_names(cells, end, rows), end)
    delimiter = max(tables, key=lambda candidate: _regularity(tables[candidate]))
    if not _regularity(tables[delimiter]):
        delimiter = delimiters[-1]
    rows = tables[delimiter]
    if not rows:
        return None
    width = _usual_width(rows)
    start, end, cells = next(
        (
            row
            for row in rows
            if len(row[2]) >= width - 1 and sum(map(bool, row[2])) >= min(width, 2)
        ),
        rows[0],
    )
    if dialect.header:
        return Header(delimiter, _with_row_names(cells, end, rows), end)
    return Header(delimiter, [str(number + 1) for number in range(width)], start)


def lacks_its_header(lines: list[str], known: Header) -> bool:
    """Whether a file starts with a row of the table that has this header, and not with any header."""
    rows, names = (
        _rows(lines[:20], known.delimiter),
        {cell.strip().casefold() for cell in known.cells},
    )
    shared = (
        len(names & {cell.strip().casefold() for cell in cells} - {""}) for *_, cells in rows[:1]
    )
    return any(len(cells) == len(known.cells) for *_, cells in rows[:2]) and max(shared) < min(
        2, len(names)
    )


def _with_row_names(
    cells: list[str], end: int, rows: list[tuple[int, int, list[str]]]
) -> list[str]:
    """R starts each row with its name, and gives that column no cell in the header."""
    below = [row for start, _, row in rows if start >= end]
    named = [row for row in below if len(row) == len(cells) + 1]
    is_so = 2 * len(named) > len(below) and len({row[0] for row in named}) == len(named)
    is_so = is_so and named[0] is below[0] and all(row[0].strip() for row in named)
    return ["", *cells] if is_so and any(row[-1].strip() for row in named) else cells


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, int, list[str]]]:
    """The first rows that are not blank, each with the lines that it starts and ends on."""
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    rows: list[tuple[int, int, list[str]]] = []
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((start, reader.line_num, cells))
            start = reader.line_num
            if len(rows) == _ROWS_LOOKED_AT:
                break
    return rows


def _usual_width(rows: list[tuple[int, int, list[str]]]) -> int:
    widths = Counter(len(cells) for _, _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _regularity(rows: list[tuple[int, int, list[str]]]) -> float:
    width = _usual_width(rows)
    return sum(len(cells) == width for _, _, cells in rows) / len(rows) if width > 1 else 0


def column_names(cells: list[str]) -> list[str | None]:
    """Unique names: a second `a` is `a (2)`. None for an unnamed column, such as a saved index."""
    if len(cells) > MAX_COLUMNS:
        raise ValueError(f"{len(cells):,} columns, over the limit of {MAX_COLUMNS:,}")
    names: list[str | None] = []
    taken, repeats = {cell.strip() for cell in cells}, Counter[str]()
    for name in map(str.strip, cells):
        repeats[name] += 1
        if name and repeats[name] > 1:
            while (numbered := f"{name} ({repeats[name]})") in taken:
                repeats[name] += 1
            name = numbered
        names.append(name or None)
    return names
