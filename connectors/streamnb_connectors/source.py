"""What every source offers, and the base of those that block while they read."""

import abc
import enum
import queue
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .batch import Batch, Position

SAMPLE_ROWS = 1000  # the first rows, which settle the columns' types


class Status(enum.Enum):
    BEHIND = "behind"  # more events are known to be coming
    IDLE = "idle"  # caught up, for now
    ENDED = "ended"


class Source(abc.ABC):
    """Events in one or more lanes, each in its own order. A file has one lane, named ""."""

    identity = "files"  # a state that was made with one source refuses another
    job = ""  # the name that a broker knows the job by; set before `open`
    resumable = True  # whether a token leads back to its place
    rereadable = True  # whether what came after a token will still be there for a replay
    moves_on = False  # whether starting later would mean starting somewhere else
    keeps_own_place = False  # whether it goes on from where it stood even without a token
    lost_its_place = False  # after `open`: the events that came after a token are gone
    # Columns that a text format may parse straight to numbers. A hint, which only saves time.
    numeric: frozenset[str] = frozenset()

    @abc.abstractmethod
    def open(self, tokens: Mapping[str, Any]) -> None:
        """Start each lane at its token, or else at its beginning."""

    @abc.abstractmethod
    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        """What has come, without waiting long. `held` counts the events not yet taken, by lane."""

    @abc.abstractmethod
    def lanes(self) -> dict[str, Status]:
        """How each lane stood at the last poll."""

    @staticmethod
    def accumulate(tokens: Sequence[Any]) -> Any:
        """One token to resume from, for a source whose tokens only say what has changed."""
        return tokens[-1]

    def edition(self) -> str | None:
        """Changes if the input is made anew under the same name. Raises if there is no such input."""
        return None

    def adopt(self, positions: Mapping[str, Position], edition: str | None) -> dict[str, Position]:
        """Another job's positions by lane, as far as they are surely in this very input."""
        return {}

    def reached(self, lane: str) -> Any:
        """The token after all that has been polled, if it can move on without any event."""
        return None

    def first_token(self, lane: str) -> Any:
        """Where a lane that had no token has started, if that is not simply its beginning."""
        return None

    def done_with(self, tokens: Mapping[str, Any]) -> None:  # noqa: B027
        """All before these tokens has been committed."""

    def progress(self) -> float | None:
        """The share that has been read, if the source knows its size."""
        return None

    def trouble(self) -> str | None:
        """Why the source is stuck, if it is."""
        return None

    def lag(self) -> dict[str, int]:
        """Unread messages per lane, if the source can tell."""
        return {}

    def close(self) -> None:  # noqa: B027 (not every source holds something)
        """Let go of files, threads and connections."""


class Prefetching(Source):
    """A source with an end, read on a second thread so that parsing overlaps learning."""

    pause_seconds = float("inf")  # silence after which a pipe or a generator counts as idle
    _closed = True

    @abc.abstractmethod
    def batches(self, token: Any) -> Iterator[Batch]:
        """Every batch after `token`, which is None at the beginning."""

    def open(self, tokens: Mapping[str, Any]) -> None:
        self._queue: queue.Queue[Batch | BaseException | None] = queue.Queue(2)
        self._handed_out, self._go_on = 0, threading.Event()
        self._closed, self._ended, self._heard = False, False, time.monotonic()
        threading.Thread(target=self._read, args=(tokens.get(""),), daemon=True).start()

    def _read(self, token: Any) -> None:
        try:
            read = 0
            for batch in self.batches(token):
                self._queue.put(batch)
                if (read := read + len(batch)) >= SAMPLE_ROWS:
                    self._go_on.wait()  # by the next poll, `numeric` is known
                if self._closed:
                    return
            self._queue.put(None)
        except BaseException as error:
            self._queue.put(error)

    def poll(self, held: Mapping[str, int]) -> list[Batch]:
        if self._handed_out >= SAMPLE_ROWS:
            self._go_on.set()
        if held or self._ended:
            return []
        try:
            item = self._queue.get(timeout=0.02)
        except queue.Empty:
            return []
        if isinstance(item, BaseException):
            raise item
        self._ended, self._heard = item is None, time.monotonic()
        self._handed_out += len(item or ())
        return [] if item is None else [item]

    def lanes(self) -> dict[str, Status]:
        paused = self._queue.empty() and time.monotonic() - self._heard > self.pause_seconds
        return {"": Status.ENDED if self._ended else Status.IDLE if paused else Status.BEHIND}

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._go_on.set()
        while not self._queue.empty():
            self._queue.get_nowait()
