"""Gives each key a slot, up to a cap. Past it, the key that has been quiet longest expires."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

import numpy as np

from streamnb.features.rows import Rows
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import CLEAR, LEARN


def keyless(rows: Rows, key: str | None) -> dict[int, str]:
    """The rows that lack the key, each with that cause."""
    if key is None:
        return {}
    missing = ~rows.has_strings([at for at, n in enumerate(rows.string_names) if n == key]).any(
        axis=1
    )
    return dict.fromkeys(np.flatnonzero(missing).tolist(), f"the key {key!r} is missing")


class Keys:
    """Slot 0 stays empty: it answers for every key that is not held."""

    def __init__(self, cap: int, slots: Iterable[tuple[str, int]] = (), expired: int = 0) -> None:
        self.cap = cap
        self.slots = OrderedDict(slots)
        self.expired = expired

    def assign(self, steps: Array, keys: list[str]) -> None:
        """Fill in each step's slot. Only learning takes a slot or keeps a key fresh."""
        slots, cleared = self.slots, []
        found: list[int] = []
        for row, action in zip(steps["row"].tolist(), steps["action"].tolist(), strict=True):
            key = keys[row]
            slot = slots.get(key, 0)
            if action & LEARN:
                if slot:
                    slots.move_to_end(key)
                elif len(slots) < self.cap:
                    slot = slots[key] = len(slots) + 1
                else:
                    slot = slots[key] = slots.popitem(last=False)[1]
                    cleared.append(len(found))
            found.append(slot)
        self.expired += len(cleared)
        steps["slot"] = found
        steps["action"][np.array(cleared, np.int64)] |= CLEAR

    def limit_to(self, cap: int) -> None:
        """Keys in slots past the cap expire."""
        if len(self.slots) > cap:
            self.expired += len(self.slots) - cap
            self.slots = OrderedDict(pair for pair in self.slots.items() if pair[1] <= cap)
        self.cap = cap

    def latest(self, count: int = 50) -> list[tuple[str, int]]:
        """The keys that learned most recently, with their slots."""
        return list(islice(reversed(self.slots.items()), count))
