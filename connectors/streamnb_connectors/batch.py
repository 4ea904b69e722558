"""What a source hands out: events, with their places and a way to resume after any of them."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

Event = dict[str, Any]
Array = np.ndarray[Any, Any]
UNKNOWN_SCHEMA = "the registry has no schema with this message's id"
WEIGHT = "@weight"  # the column of the weights that a file itself gives its rows
# A wide text table may hold the columns that are known to be numeric as one column of arrays, since
# the work for each column would outweigh the rest. Its name is this, and then their names as JSON.
NUMBERS = "@numbers"
RAW_CHARACTERS = 10_000  # the most of a bad line that its error record repeats


class Position(NamedTuple):
    """Resume at the source's `token`, then pass over `skip` events."""

    token: Any = None
    skip: int = 0


class Lines:
    """The text that a batch came from, to quote in error records."""

    def __init__(self, text: bytes, first: int) -> None:
        self.text, self.first = text, first

    @functools.cached_property
    def _lines(self) -> list[bytes]:
        return self.text.split(b"\n")

    def __getitem__(self, number: int) -> str:
        line = self._lines[number - self.first].rstrip(b"\r")
        return line[: 4 * RAW_CHARACTERS].decode(errors="backslashreplace")[:RAW_CHARACTERS]


@dataclass(slots=True)
class Batch:
    """An event that could not be read keeps its place, empty, and has its cause in `faults`."""

    events: list[Event] | pl.DataFrame
    places: Array  # line numbers, row numbers or offsets
    where: str = "event"  # what they count: "data.csv, line"
    faults: dict[int, str] = field(default_factory=dict)
    untyped: bool = False  # the table's strings are cells of a text file, and may be numbers
    has_objects: bool = False  # its events may hold values that JSON has no form for
    categories: dict[str, list[str]] = field(default_factory=dict)  # as the file declares them
    lines: Lines | None = None
    start: Position = Position()  # noqa: RUF009 (immutable)
    end: Position = Position()  # noqa: RUF009
    # From a message broker: the partition, and each message's time, key and bytes.
    lane: str = ""
    times: Array | None = None
    keys: list[bytes | None] | None = None
    payloads: list[bytes | None] | None = None

    def __len__(self) -> int:
        return len(self.places)

    @property
    def has_all_columns(self) -> bool:
        """True of a real table. JSON events that were read as one may bring more later."""
        from_json = self.payloads is not None or (self.lines is not None and not self.untyped)
        return isinstance(self.events, pl.DataFrame) and not from_json

    def split(self, count: int) -> tuple[Batch, Batch]:
        """The first `count` events, and the rest."""
        if count >= len(self):
            return self, replace(self, events=[], places=self.places[:0], faults={}, start=self.end)
        if self.payloads is not None:  # a broker can resume at any offset
            middle = Position(int(self.places[count]))
        else:
            middle = Position(self.start.token, self.start.skip + count)
        first, rest = self._slice(0, count), self._slice(count, len(self))
        first.end = rest.start = middle
        return first, rest

    def _slice(self, start: int, stop: int) -> Batch:
        per_event = ("events", "places", "times", "keys", "payloads")
        parts = {
            name: v[start:stop] for name in per_event if (v := getattr(self, name)) is not None
        }
        faults = {at - start: cause for at, cause in self.faults.items() if start <= at < stop}
        return replace(self, faults=faults, **parts)

    def extend(self, more: Batch) -> bool:
        """Add a broker's next messages, if they were read into the same form."""
        ours, theirs = self.events, more.events
        if self.payloads is None or more.payloads is None or self.keys is None or more.keys is None:
            return False
        if isinstance(ours, list) and isinstance(theirs, list):
            self.events = ours + theirs
        elif (
            not isinstance(ours, list)
            and not isinstance(theirs, list)
            and ours.schema == theirs.schema
        ):
            self.events = ours.vstack(theirs)
        else:
            return False
        self.faults |= {len(self) + at: cause for at, cause in more.faults.items()}
        assert self.times is not None and more.times is not None
        self.places, self.times = (
            np.append(self.places, more.places),
            np.append(self.times, more.times),
        )
        self.keys, self.payloads, self.end = (
            self.keys + more.keys,
            self.payloads + more.payloads,
            more.end,
        )
        return True

    def place(self, at: int) -> str:
        return f"{self.where} {self.places[at]}"

    def raw(self, at: int) -> str | None:
        return None if self.lines is None else self.lines[int(self.places[at])]


def numbered(events: list[Event] | pl.DataFrame, first: int = 0, where: str = "event") -> Batch:
    """A batch whose places count up from `first`."""
    return Batch(events, np.arange(first, first + len(events)), where)
