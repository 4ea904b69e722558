"""A ring buffer of the latest labelled rows, stored by column, with a reserve of rare classes."""

from typing import Annotated, NamedTuple

import numpy as np

from .features import Features
from .jit import inline, kernel
from .maths import fill
from .shapes import Array, Shape, record

WORDS = 48  # a text takes this many cells: its first distinct words. A category takes one.
_RARE = 256  # a class with fewer rows than this in the ring has its leaving rows kept in reserve

RING = record(length="i8", reserved="i8")
SAMPLE = record(label="u4", weight="f8")


class Window(NamedTuple):
    """Positions below `ring.length` are the ring; the rest are the reserve, itself a ring."""

    ring: Annotated[Array, Shape(1, dtype=RING)]
    numbers: Annotated[Array, Shape("numbers", "positions", fill=np.nan)]
    cells: Annotated[Array, Shape("cells", "positions", dtype="u4")]
    samples: Annotated[Array, Shape("positions", dtype=SAMPLE)]
    first_cell: Annotated[Array, Shape("strings", dtype="i8")]
    in_ring: Annotated[Array, Shape("classes")]
    in_reserve: Annotated[Array, Shape("classes")]
    # The terms in hand, laid out like a column of `cells`.
    hand: Annotated[Array, Shape("cells", dtype="u4", scratch=True)]


@inline
def width(features: Features, column: int) -> int:
    return WORDS if features.columns[column].is_text else 1


@inline
def _cells_used(window: Window, features: Features) -> int:
    last = features.size[0].strings - 1
    return window.first_cell[last] + width(features, last) if last >= 0 else 0


@kernel
def lay_out(window: Window, features: Features) -> None:
    """Fill `window.hand` from the terms in hand."""
    fill(window.hand, _cells_used(window, features), 0)
    for t in range(features.hand[0].terms):
        term = features.terms[t]
        if term.entry:
            first = window.first_cell[term.column]
            for cell in range(first, first + width(features, term.column)):
                if window.hand[cell] == 0 or window.hand[cell] == term.entry:
                    window.hand[cell] = term.entry
                    break


@kernel
def push(window: Window, features: Features, label: int, weight: float) -> None:
    """Store the row in hand, which `lay_out` has seen, in place of the oldest."""
    size, ring, cells = features.size[0], window.ring[0], _cells_used(window, features)
    at = (size.rows - 1) % ring.length
    leaving, reserve = window.samples[at], len(window.samples) - ring.length
    if size.rows > ring.length:
        window.in_ring[leaving.label] -= 1
        if reserve and window.in_ring[leaving.label] < _RARE:
            to = ring.length + ring.reserved % reserve
            window.in_reserve[window.samples[to].label] -= ring.reserved >= reserve
            window.in_reserve[leaving.label] += 1
            ring.reserved += 1
            window.samples[to].label, window.samples[to].weight = leaving.label, leaving.weight
            for f in range(size.numbers):
                window.numbers[f, to] = window.numbers[f, at]
            for cell in range(cells):
                window.cells[cell, to] = window.cells[cell, at]
    window.in_ring[label] += 1
    window.samples[at].label, window.samples[at].weight = label, weight
    for f in range(size.numbers):
        window.numbers[f, at] = features.x[f]
    for cell in range(cells):
        window.cells[cell, at] = window.hand[cell]
