"""A short cut for lists of events that hold only known numbers. Dicts would take most of the time."""

import functools
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_BODY_EVENTS, MAX_CELLS

_MOST_NAMES = min(256, MAX_CELLS // MAX_BODY_EVENTS)  # a key that is out of order is searched for


def read_numbers(body: bytes, names: tuple[str, ...]) -> Array | None:
    """A row for each event and a column for each name. None if the body holds anything else."""
    if not (0 < len(names) <= _MOST_NAMES and 0 < body.count(b"{") <= MAX_BODY_EVENTS):
        return None
    try:
        events = _decoder(names).decode(body)
    except (msgspec.DecodeError, ValueError):  # the general path says why, if it is a fault
        return None
    cells = chain.from_iterable(map(msgspec.structs.astuple, events))
    return np.fromiter(cells, np.float64, len(events) * len(names)).reshape(-1, len(names))


@functools.lru_cache(1)
def _decoder(names: tuple[str, ...]) -> Any:
    fields = {f"f{at}": name for at, name in enumerate(names)}
    event: Any = msgspec.defstruct(
        "Event",
        [(field, float, np.nan) for field in fields],
        rename=fields,
        forbid_unknown_fields=True,
        gc=False,
    )
    return msgspec.json.Decoder(list[event])
