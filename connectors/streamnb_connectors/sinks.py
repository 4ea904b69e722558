"""What every sink offers, and the one that hands records to a user's own function."""

import abc
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .batch import Position
from .records import Records


class Sink(abc.ABC):
    resumable = False  # whether what was written after a token can be taken back
    job = ""  # the name that a broker knows the job by; set before `open`
    identity: str | None = None  # a state that was made with one such sink refuses another

    def open(self, token: Any) -> None:  # noqa: B027 (not every sink holds something)
        """Start afresh if `token` is None; else drop whatever was written after it."""

    @abc.abstractmethod
    def write(self, records: Records) -> None: ...

    def token(self) -> Any:
        """Stands for all that has been written."""
        return None

    def holds(self, token: Any) -> bool:
        """Whether all that was written up to `token` is still there."""
        return True

    def end(self) -> Any:
        """The token that would keep all that is there. None if starting afresh erases nothing."""
        return None

    def fingerprint(self, token: Any) -> int | None:
        """Tells what was written up to `token` from other contents of the same length."""
        return None

    def edition(self) -> str | None:
        """As a source's, to tell when the output is an input under another address."""
        return None

    def follow_rotation(self) -> bool:
        """Go on in a new file, if the old one was moved or emptied. Earlier tokens are then void."""
        return False

    def sync(self) -> None:  # noqa: B027
        """Make what has been written survive a power cut."""

    def close(self) -> None:  # noqa: B027
        pass


class Journal(abc.ABC):
    """Keeps an entry for each batch. A sink that is one commits its records with the entry."""

    @abc.abstractmethod
    def replay(self, checkpoint: int, token: Any) -> Iterator[bytes]:
        """The entries since the checkpoint of this number, which saved this `journal_token`."""

    @abc.abstractmethod
    def commit(self, entry: bytes, positions: Mapping[str, Position], durable: bool) -> None:
        """Add an entry. It survives a kill and, if `durable`, a power cut."""

    def entries_of(self, job: str, token: Any) -> Iterator[bytes]:
        """Another job's entries since its checkpoint, if they are kept in the same place."""
        return iter(())

    def journal_token(self) -> Any:
        return None

    def checkpointed(self, number: int, oldest_kept: int) -> None:  # noqa: B027
        """Entries from before the oldest checkpoint are no longer needed."""


class Wrapper(Sink):
    """Adds something to another sink's writes, and passes all else on."""

    def __init__(self, inner: Sink) -> None:
        self.inner, self.resumable = inner, inner.resumable

    def caught_up(self) -> Sink:
        """The inner sink, once it has all that was written."""
        return self.inner

    def open(self, token: Any) -> None:
        self.inner.open(token)

    def token(self) -> Any:
        return self.caught_up().token()

    def holds(self, token: Any) -> bool:
        return self.caught_up().holds(token)

    def end(self) -> Any:
        return self.caught_up().end()

    def fingerprint(self, token: Any) -> int | None:
        return self.caught_up().fingerprint(token)

    def follow_rotation(self) -> bool:
        return self.caught_up().follow_rotation()

    def sync(self) -> None:
        self.caught_up().sync()


class Callback(Sink):
    def __init__(self, take: Callable[[dict[str, Any]], Any]) -> None:
        self.take = take

    def write(self, records: Records) -> None:
        for record in records.dicts():
            self.take(record)
