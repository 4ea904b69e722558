"""Sources made from Python objects: tables, iterables of events, and River's data sets."""

import difflib
import inspect
import queue
import threading
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl
lazy from river import datasets

from .batch import Batch, Event, Position, numbered
from .errors import SourceSettingsError
from .formats.json import batch_of
from .source import Prefetching

_BATCH = 4096


class Table(Prefetching):
    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table

    def batches(self, token: Any) -> Iterator[Batch]:
        for first in range(token or 0, len(self.table), 8 * _BATCH):
            batch = numbered(self.table[first : first + 8 * _BATCH], first, "row")
            batch.start, batch.end = Position(first), Position(first + len(batch))
            yield batch


class Events(Prefetching):
    """Dicts, or River's pairs of features and label. To resume, it must yield the same again."""

    pause_seconds = 1.0

    def __init__(self, items: Iterable[Any], label: str) -> None:
        self.items, self.label = items, label
        self.resumable = self.rereadable = not isinstance(items, Iterator)

    def _event(self, item: Any) -> Event | str:
        if isinstance(item, tuple) and len(item) == 2 and hasattr(item[0], "keys"):
            return {**item[0], self.label: item[1]}
        if hasattr(item, "keys"):  # a dict, or a pandas row
            return dict(item)
        return f"an event must be a dict or a pair of dict and label, not {type(item).__name__}"

    def batches(self, token: Any) -> Iterator[Batch]:
        """A batch is whatever has come, so a slow generator's events never wait for later ones."""
        first = token or 0
        arrived: queue.Queue[Any] = queue.Queue(_BATCH)
        threading.Thread(target=self._drain, args=(first, arrived), daemon=True).start()
        while True:
            items = [arrived.get()]
            items += (arrived.get() for _ in range(arrived.qsize()))
            ending = items.pop() if isinstance(items[-1], BaseException) else None
            if items:
                batch = batch_of(items, range(first, first + len(items)))
                batch.has_objects = True
                batch.start, batch.end = Position(first), Position(first := first + len(items))
                yield batch
            if isinstance(ending, StopIteration):
                return
            if ending is not None:
                raise ending

    def _drain(self, first: int, arrived: queue.Queue[Any]) -> None:
        try:
            for item in islice(self.items, first, None):
                if self._closed:
                    break
                arrived.put(self._event(item))
            arrived.put(StopIteration())
        except BaseException as error:
            arrived.put(error)


def river_data_set(name: str) -> Iterable[Any]:
    kinds = inspect.getmembers(datasets, inspect.isclass)
    known = {kind_name.casefold(): kind for kind_name, kind in kinds}
    if name.casefold() not in known:
        close = difflib.get_close_matches(name, [kind_name for kind_name, _ in kinds], 1)
        hint = close[0] if close else "Shuttle"
        raise SourceSettingsError(f"River has no data set {name!r}; try river:{hint}")
    data_set: Any = known[name.casefold()]()
    if data_set.task not in (datasets.base.BINARY_CLF, datasets.base.MULTI_CLF):
        raise SourceSettingsError(
            f"river:{name} is for {data_set.task.lower()}, not for classifying"
        )
    return data_set  # type: ignore[no-any-return]
