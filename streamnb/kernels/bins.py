"""Adaptive bins for one numeric feature: centres in rising order, each with a count per class.

A new value starts as a bin of its own. When that makes one too many, the two neighbours that are
cheapest to join (close together and light) become one. So edges never depend on later rows, and
they follow a drifting range.
"""

import math
from typing import Any

from .jit import inline, kernel
from .maths import fill
from .shapes import Array, record

BIN = record(centre="f8", weight="f8")


@inline
def nearest(bins: Array, used: int, x: float) -> int:
    at = 0
    for b in range(1, used):
        at += x - bins[b - 1].centre > bins[b].centre - x
    return at


@inline
def _move(bins: Array, counts: Array, source: int, target: int, classes: int) -> None:
    bins[target].centre, bins[target].weight = bins[source].centre, bins[source].weight
    for c in range(classes):
        counts[target, c] = counts[source, c]


@inline
def _absorb(bin_: Any, centre: float, weight: float) -> None:
    bin_.weight += weight
    if weight > 0:
        bin_.centre += (centre - bin_.centre) * (weight / bin_.weight)


@inline
def _cost_of_joining(gap: float, one: float, other: float) -> float:
    """Dear for heavy bins, and less so if one of them is light.

    By the sum of the weights alone, single rows would keep bins of their own in crowded places, and
    speak for all the rows around them. By the product alone, a new range could never gather weight.
    """
    return gap * math.sqrt((one + other) * math.sqrt(one * other))


@kernel
def place(
    bins: Array, counts: Array, used: int, classes: int, x: float, weight: float
) -> tuple[int, int]:
    """Add a value. Returns its bin, for the caller to count its class in, and the bins in use."""
    near = nearest(bins, used, x)
    cost = _cost_of_joining(abs(x - bins[near].centre), bins[near].weight, weight)
    if used and cost == 0:
        _absorb(bins[near], x, weight)
        return near, used
    if used == len(bins):
        pair = -1
        for b in range(used - 1):
            gap = bins[b + 1].centre - bins[b].centre
            joining = _cost_of_joining(gap, bins[b].weight, bins[b + 1].weight)
            if joining < cost * (1 - 1e-9):
                pair, cost = b, joining
        if pair < 0:
            _absorb(bins[near], x, weight)
            return near, used
        _absorb(bins[pair], bins[pair + 1].centre, bins[pair + 1].weight)
        for c in range(classes):
            counts[pair, c] += counts[pair + 1, c]
        used -= 1
        for b in range(pair + 1, used):
            _move(bins, counts, b + 1, b, classes)
    at = used
    while at and bins[at - 1].centre > x:
        _move(bins, counts, at - 1, at, classes)
        at -= 1
    bins[at].centre, bins[at].weight = x, weight
    fill(counts[at], classes, 0.0)
    return at, used + 1
