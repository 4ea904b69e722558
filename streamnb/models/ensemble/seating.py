"""Which columns the long memory reads, which of them have a history, and which are profiled."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from streamnb.kernels.history import PROFILES, SEATS

from .survey import Survey

_FIRST_COLUMNS, _MOST_COLUMNS = 64, 256


class Seats(msgspec.Struct):
    """A few places for columns. When more want one, those that have not earned theirs give way."""

    most: int
    names: list[str] = []
    since: dict[str, int] = {}  # the events that had come when each last took a place
    waiting: list[str] = []

    def offer(self, names: Iterable[str], events: int) -> None:
        for name in names:
            if name not in self.names and len(self.names) < self.most:
                self.names.append(name)
                self.since[name] = events
        others = [name for name in names if name not in self.names]
        self.waiting = sorted(others, key=lambda name: self.since.get(name, -1))

    def rotate(self, has_earned: Iterable[bool], events: int, learned: float) -> list[int]:
        """Each gets the time for its labels to come. Returns the places that have changed hands."""
        changed, waiting = list[int](), len(self.waiting)
        for at, (name, earned) in enumerate(zip(self.names, has_earned, strict=False)):
            if len(changed) < waiting and not earned and learned >= 1.5 * self.since[name] + 1024:
                self.names[at] = self.waiting.pop(0)
                self.waiting.append(name)
                self.since[self.names[at]] = events
                changed.append(at)
        return changed


class Seating(msgspec.Struct):
    columns: list[str] = []
    ids: Seats = msgspec.field(default_factory=lambda: Seats(SEATS - 1))
    profiles: Seats = msgspec.field(default_factory=lambda: Seats(PROFILES))
    chosen: list[str] = []  # the ids whose history the trees use
    rests_until: int = 0  # events; until then no column is tried as an id

    def update(
        self, found: Survey, declared: list[str] | None, reliance: Mapping[str, Any], events: int
    ) -> None:
        """A wide table gets more columns in as it goes on: those that the recent members use most."""
        room = min(_FIRST_COLUMNS + 16 * (events // 512).bit_length(), _MOST_COLUMNS)
        ids = found.ids[: room // 2] if declared is None else declared
        ids = ids if events >= self.rests_until else []
        usable = {*found.numbers, *found.categories}
        wanted = [*ids, *(name for name in reliance if name in usable), *sorted(usable)]
        new = [name for name in dict.fromkeys(wanted) if name not in self.columns]
        self.columns += new[: max(room - len(self.columns), 0)]
        self.ids.offer([name for name in ids if name in self.columns], events)
        if self.ids.names:
            quantities = (name for name in found.quantities if name not in (declared or ()))
            self.profiles.offer([name for name in quantities if name in self.columns], events)
