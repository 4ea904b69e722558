"""What the text formats share."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

from streamnb_connectors.batch import Batch

MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 20_000
NOT_UTF8 = "not UTF-8; name the file's encoding, as in --set source.encoding=cp1252"


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. Whatever is None is worked out from the file."""

    format: str | None = None
    delimiter: str | None = None
    header: bool = True
    encoding: str = "utf-8"
    label: str | None = None  # a name that the header probably has, which helps to find it
    # A compiled loop for plain numbers, if the caller has one. It only saves time.
    split_decimals: Callable[..., int] | None = None
    known_header: str = ""  # of the file that this one goes on from, whose writer may not repeat it


class Format(abc.ABC):
    """A format raises `ValueError` for what spoils the whole file."""

    whole_lines = True  # whether it is only ever given whole lines
    header = ""  # the line with the columns' names, once it has been read

    def start(self, head: bytes, final: bool) -> int | None:
        """Read the header. Returns where the records begin, or None if it needs more bytes."""
        return 0

    @abc.abstractmethod
    def parse(
        self, block: bytes, line: int, final: bool, numeric: frozenset[str]
    ) -> tuple[Batch, int]:
        """The whole records in a block that starts on `line`, and the bytes that they take."""
