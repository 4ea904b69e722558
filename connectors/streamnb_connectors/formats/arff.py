"""ARFF, dense and sparse: the format of Weka and MOA."""

import re
from collections.abc import Iterator

from streamnb_connectors.batch import Array

from .delimited import Delimited
from .header import column_names

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+({_QUOTED}|(?!['\"])[^,]*+)\s*+(,|$)")
_SPARSE_CELL = re.compile(rf"\s*+(\d{{1,9}})\s++({_QUOTED}|(?!['\"])[^,]*+)\s*+(,|$)")
_DATA = re.compile(rb"^[ \t]*@data[ \t\r]*\n", re.IGNORECASE | re.MULTILINE)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class Arff(Delimited):
    def start(self, head: bytes, final: bool) -> int | None:
        data = _DATA.search(head)
        if data is None:
            if final:
                raise ValueError("it has no @data line, so it is not ARFF")
            return None
        names, nominal = [], []
        self._omitted: list[str] = []  # what a sparse row means by leaving a column out
        for number, line in enumerate(head[: data.start()].decode().split("\n"), 1):
            if not line.strip().lower().startswith("@attribute"):
                continue
            attribute = _ATTRIBUTE.match(line.strip())
            if attribute is None or attribute[2].lower().startswith("relational"):
                raise ValueError(f"line {number} is not an attribute that can be read: {line[:80]}")
            values = _cells(attribute[2][1:].rpartition("}")[0]) if attribute[2][0] == "{" else None
            numeric = attribute[2].lower().startswith(("numeric", "real", "integer"))
            names.append(_unquoted(attribute[1]))
            nominal.append(bool(values))
            self._omitted.append(values[0] if values else "0" if numeric else "")
        self.names = column_names(names)
        if not any(self.names):
            raise ValueError("it has no @attribute lines")
        self.categories = tuple(n for n, yes in zip(self.names, nominal, strict=True) if n and yes)
        return data.end()

    def _is_unquoted(self, block: bytes) -> bool:
        return not any(character in block for character in b"'\"{%")

    def _tidy_starts(self, block: bytes) -> Array | None:
        return super()._tidy_starts(block) if self._is_unquoted(block) else None

    def records(self, lines: list[str], final: bool) -> Iterator[tuple[int, int, list[str] | str]]:
        for at, line in enumerate(map(str.strip, lines)):
            record: list[str] | str | None
            if line.startswith("%"):
                record = []
            elif line.startswith("{") and line.endswith("}"):
                record = self._sparse(line[1:-1].strip())
            else:
                record = _cells(line)
            yield (
                at,
                at + 1,
                "a quote is not closed before the next comma" if record is None else record,
            )

    def _sparse(self, text: str) -> list[str] | str:
        cells, at = self._omitted.copy(), 0
        while at < len(text):
            cell = _SPARSE_CELL.match(text, at)
            if cell is None:
                return f"a sparse row needs pairs of index and value, not {text[at : at + 40]!r}"
            if int(cell[1]) >= len(cells):
                return f"index {cell[1]} where the header has {len(cells)} attributes"
            cells[int(cell[1])], at = _unquoted(cell[2]), cell.end()
        return cells


def _cells(text: str) -> list[str] | None:
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells, at = [], 0
    while cell := _CELL.match(text, at):
        cells.append(_unquoted(cell[1]))
        if not cell[2]:
            return cells
        at = cell.end()
    return None


def _unquoted(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell.strip()
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
