"""How far each lane has been committed."""

from collections.abc import Mapping

from streamnb_connectors.batch import Position
from streamnb_connectors.source import Source


class Progress:
    """Lanes of a source that this start leaves out are kept, in case it comes back."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = sources
        self._trails: dict[str, list[Position]] = {}  # a token may only say what has changed

    def source_of(self, lane: str) -> Source | None:
        return self.sources.get(lane.partition("/")[0])

    def advance(self, positions: Mapping[str, Position]) -> None:
        for lane, position in positions.items():
            if (source := self.source_of(lane)) is None or source.resumable:
                self._trails.setdefault(lane, []).append(Position(*position))

    def latest(self) -> dict[str, Position]:
        return {lane: trail[-1] for lane, trail in self._trails.items()}

    def whole(self) -> dict[str, Position]:
        """Positions that are enough to resume from."""
        for lane, trail in self._trails.items():
            if len(trail) > 1:
                source, tokens = self.source_of(lane), [position.token for position in trail]
                trail[:] = [Position((source or Source).accumulate(tokens), trail[-1].skip)]
        return self.latest()
