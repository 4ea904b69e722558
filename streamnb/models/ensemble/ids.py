"""Keeps the tables of ids and of pairs as large as they need to be, and within their budget."""

from typing import Any

import numpy as np

from streamnb.kernels.features import reindex
from streamnb.kernels.history import HALF_LIVES, ID, TALLIES, History
from streamnb.kernels.pairs import PAIR
from streamnb.kernels.shapes import Array

ID_BYTES = ID.itemsize + 4 * TALLIES + 16  # with its share of the index


def index_ids(history: History) -> None:
    history.buckets[:] = 0
    if (held := history.book["held"][0]) > 1:
        reindex(history.buckets, history.ids[:held])


def drop_quiet_ids(history: History) -> int:
    """Keep the half that has been busiest lately. Returns how many were dropped."""
    held, now = int(history.book["held"][0]), history.clock["active"][0]
    ages = (now - history.ids["active"][1:held]) / HALF_LIVES[-1]
    worth = np.log2(history.tallies[1:held, len(HALF_LIVES) - 1] + 1e-9) - 4 * ages
    kept = 1 + np.sort(np.argsort(-worth, kind="stable")[: held // 2])
    for array in history.ids, history.tallies:
        array[1 : 1 + len(kept)] = array[kept]
        array[1 + len(kept) : held] = 0
    history.book["held"] = 1 + len(kept)
    index_ids(history)
    return held - 1 - len(kept)


def roomier_pairs(table: Array, coming: int, most_bytes: float) -> Array:
    """The table, doubled until it would be at most a quarter full after `coming` more pairs."""
    sample: Any = table["hash"][:4096]
    held, length = np.count_nonzero(sample) * len(table) / len(sample), len(table)
    while 4 * (held + coming) > length and 2 * length * PAIR.itemsize <= most_bytes:
        length *= 2
    if length == len(table):
        return table
    larger, whole = np.zeros(length, PAIR), f"V{PAIR.itemsize}"
    used = np.flatnonzero(table["hash"])
    larger.view(whole)[table["hash"][used] & (length - 1)] = table.view(whole)[used]
    return larger
