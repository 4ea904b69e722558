"""Finds the rows that no model can take, before any of a batch is learned."""

import numpy as np

from streamnb.encoding.rows import Rows
from streamnb.kernels.loop import LARGEST
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_WEIGHT


def refusals(rows: Rows, learned: Array, weights: Array | None, key: str | None) -> dict[int, str]:
    """The cause for each refused row."""
    causes = {}
    numbers = rows.numbers
    if (
        numbers.size
        and max(np.fmax.reduce(numbers, None), -np.fmin.reduce(numbers, None)) > LARGEST
    ):
        too_large = np.isinf(numbers) | ((np.abs(numbers) > LARGEST) & learned[:, None])
        for row, column in np.argwhere(too_large)[::-1].tolist():
            name, value = rows.number_names[column], numbers[row, column]
            causes[row] = f"column {name!r} is infinite"
            if np.isfinite(value):
                causes[row] = f"column {name!r} is {value:g}, too large to learn (over {LARGEST:g})"
    if weights is not None:
        for row in np.flatnonzero(learned & ~((weights >= 0) & (weights <= MAX_WEIGHT))).tolist():
            causes[row] = f"the weight is {weights[row]:g}; it must be from 0 to {MAX_WEIGHT:g}"
    return causes | keyless(rows, key)


def keyless(rows: Rows, key: str | None) -> dict[int, str]:
    if key is None:
        return {}
    missing = np.ones(len(rows), bool)
    if key in rows.string_names:
        missing = np.diff(rows.spans[:, rows.string_names.index(key)])[:, 0] == 0
    return dict.fromkeys(np.flatnonzero(missing).tolist(), f"the key {key!r} is missing")
