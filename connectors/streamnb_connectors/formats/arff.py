"""ARFF, dense and sparse, read as Weka reads it: commas, spaces and tabs all part the values."""

import datetime
import re
from collections.abc import Iterator

import polars as pl

from streamnb_connectors.batch import WEIGHT, Array, Batch

from .delimited import Delimited
from .header import column_names

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}'"]|[^\s,{}%'"]+""")
_DATA = re.compile(rb"^[ \t]*@data[ \t\r]*(%.*)?\n", re.IGNORECASE | re.MULTILINE)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_JAVA = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "EEE": "%a", "%": "%%"}
_JAVA |= {"M": "%m", "d": "%d", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p"}
_JAVA |= {"y": "%Y", "E": "%a", "D": "%j", "Z": "%z", "X": "%z", "z": "%Z"}


def _tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if token[0] != "%"]


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _for_strptime(pattern: str) -> str:
    """From Java's way to write a date's layout."""
    return re.sub(
        r"'([^']*)'|([A-Za-z%])\2*",
        lambda part: _JAVA.get(part[0]) or _JAVA.get(part[2], part[0]) if part[2] else part[1],
        pattern,
    )


class Arff(Delimited):
    def start(self, head: bytes, final: bool) -> int | None:
        data = _DATA.search(head)
        if data is None:
            if final:
                raise ValueError("it has no @data line, so it is not ARFF")
            return None
        names, nominal = list[str](), []
        self._omitted: list[str] = []  # what a sparse row means by leaving a column out
        self._dates: dict[int, str] = {}
        for number, line in enumerate(head[: data.start()].decode().split("\n"), 1):
            keyword, *tokens = _tokens(line) or [""]
            if keyword.lower() != "@attribute":
                continue
            if len(tokens) < 2 or (kind := tokens[1].lower()) == "relational":
                raise ValueError(f"line {number} is not an attribute that can be read: {line[:80]}")
            values = [_unquoted(token) for token in tokens[2:] if token != "}"]
            if kind == "date" and values:
                self._dates[len(names)] = _for_strptime(values[0])
            names.append(_unquoted(tokens[0]))
            nominal.append(values if kind == "{" else [])
            self._omitted.append(
                [*nominal[-1], "0" if kind in ("numeric", "real", "integer") else ""][0]
            )
        self.names = column_names(names)
        if not any(self.names):
            raise ValueError("it has no @attribute lines")
        self.categories = {
            n: values for n, values in zip(self.names, nominal, strict=True) if n and values
        }
        self._is_plain = not self._dates and not any("?" in values for values in nominal)
        return data.end()

    def _is_unquoted(self, block: bytes) -> bool:
        return self._is_plain and not any(character in block for character in b"'\"{% \t")

    def _tidy_starts(self, block: bytes) -> Array | None:
        return super()._tidy_starts(block) if self._is_unquoted(block) else None

    def _read_carefully(self, block: bytes, line: int, final: bool) -> tuple[Batch, int]:
        self._weights: dict[int, str] = {}
        batch, used = super()._read_carefully(block, line, final)
        if self._weights and isinstance(batch.events, pl.DataFrame):
            weights = [self._weights.get(place - line) for place in batch.places.tolist()]
            batch.events = batch.events.with_columns(pl.Series(WEIGHT, weights, pl.String))
        return batch, used

    def records(self, lines: list[str], final: bool) -> Iterator[tuple[int, int, list[str] | str]]:
        for at, tokens in enumerate(map(_tokens, lines)):
            if len(tokens) > 3 and tokens[-3] == "{":
                tokens, self._weights[at] = tokens[:-3], tokens[-2]
            yield at, at + 1, self._record(tokens)

    def _record(self, tokens: list[str]) -> list[str] | str:
        if "'" in tokens or '"' in tokens:
            return "a quote is opened and never closed"
        cells = ["" if token == "?" else _unquoted(token) for token in tokens]
        if tokens[:1] == ["{"]:
            pairs, cells = cells[1:-1], self._omitted.copy()
            if tokens[-1] != "}" or len(pairs) % 2 or not all(map(str.isdecimal, pairs[::2])):
                return "a sparse row needs pairs of index and value, between braces"
            for index, value in zip(pairs[::2], pairs[1::2], strict=True):
                if len(index) > 9 or int(index) >= len(cells):
                    return f"index {index[:20]} where the header has {len(cells)} attributes"
                cells[int(index)] = value
        for at, layout in self._dates.items():
            try:
                if at < len(cells) and cells[at]:
                    moment = datetime.datetime.strptime(cells[at], layout)
                    cells[at] = (
                        moment if re.search("%[HI]", layout) else moment.date()
                    ).isoformat()
            except ValueError:
                return f"{cells[at][:40]!r} does not fit the date format of {self.names[at]!r}"
        return cells if any(cells) or not tokens else ["?"] * len(cells)
