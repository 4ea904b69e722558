"""Keeps wild values and weights from swamping what the ensemble has learned."""

import math
from typing import Any

from .jit import inline
from .shapes import Array, record

# Between `low` and `high` a number stays as it is. Beyond them it grows only as a logarithm, in
# units of `width`. A width of 0 leaves the column alone.
FENCE = record(low="f8", high="f8", width="f8")
WEIGHTS = record(usual="f8", largest="f8", rows="i8")


@inline
def squash(x: Array, fences: Array, count: int) -> None:
    for f in range(count):
        fence = fences[f]
        if fence.width and x[f] > fence.high:
            x[f] = fence.high + fence.width * math.log1p(
                min((x[f] - fence.high) / fence.width, 1e9)
            )
        elif fence.width and x[f] < fence.low:
            x[f] = fence.low - fence.width * math.log1p(min((fence.low - x[f]) / fence.width, 1e9))


@inline
def tamed(weights: Any, weight: float) -> tuple[float, float]:
    """A weight of at most ten times the largest lately, and its size beside the usual one."""
    weight = min(weight, 10 * (weights.largest or 1.0))
    weights.largest, weights.rows = max(weights.largest * 0.9999, weight), weights.rows + 1
    weights.usual += (weight - weights.usual) / min(weights.rows, 1000)
    return weight, weight / weights.usual
