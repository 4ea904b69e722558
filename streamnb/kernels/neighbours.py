"""Votes from the nearest of the latest rows, over the columns that the trees find most useful.

Rows lie in blocks of 16, and each of the 16 seats keeps the nearest row that it has in any block.
That gives 16 near neighbours, the very nearest among them, with no sorting.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from .features import Features
from .jit import inline, kernel
from .shapes import Array, Shape, record
from .usefulness import FAVOURITES, Usefulness, usefulness_of
from .vectors import FLOATS, least, lesser, like, load, store, where
from .window import Window

MEMORY = 2048
HORIZONS = (32, 256, MEMORY)  # rows; each gives a sharp vote and a broad one
VOTES = 2 * len(HORIZONS)
_LEAST_SHARE = 0.15  # a column with less say than this, beside the most useful, is left out
_MISMATCH = 2.0  # two categories are as far apart as two typical numbers
_DOUBT = 0.05  # the share of a vote that goes to all classes alike
_BLOCKS = MEMORY // FLOATS

# A point's coordinate is (x - origin) x scale. For a category, `scale` is the cost of a mismatch.
AXIS = record(origin="f8", scale="f8", source="u8")
COUNTS = record(numbers="i8", axes="i8")


class Neighbours(NamedTuple):
    counts: Annotated[Array, Shape(1, dtype=COUNTS)]
    axes: Annotated[Array, Shape(FAVOURITES, dtype=AXIS)]
    points: Annotated[Array, Shape(_BLOCKS * FAVOURITES * FLOATS, dtype="f4")]
    labels: Annotated[Array, Shape(MEMORY, dtype="u4")]
    weights: Annotated[Array, Shape(MEMORY)]
    query: Annotated[Array, Shape(2, FAVOURITES, dtype="f4", scratch=True)]
    found: Annotated[Array, Shape(2, FLOATS, dtype="f4", scratch=True)]


_PLACES = np.arange(FLOATS, dtype=np.float32)


@inline
def _coordinate(x: float, origin: float, scale: float) -> float:
    return 0.0 if math.isnan(x) else min(max((x - origin) * scale, -1e3), 1e3)


@kernel
def remember(near: Neighbours, window: Window, first: int, end: int) -> None:
    """Copy the rows with these numbers out of the window."""
    counts, ring = near.counts[0], window.ring[0].length
    at = first % ring
    for number in range(first, end):
        slot = np.uint64(number % MEMORY)
        block, seat = slot // np.uint64(FLOATS), slot % np.uint64(FLOATS)
        place = block * np.uint64(counts.axes * FLOATS) + seat
        for a in range(counts.axes):
            axis = near.axes[a]
            if a < counts.numbers:
                value = _coordinate(window.numbers[axis.source, at], axis.origin, axis.scale)
            else:
                value = window.cells[axis.source, at]
            near.points[place + np.uint64(a * FLOATS)] = value
        near.labels[slot], near.weights[slot] = window.samples[at].label, window.samples[at].weight
        at = at + 1 if at + 1 < ring else 0


@kernel
def choose_axes(near: Neighbours, window: Window, features: Features, useful: Usefulness) -> None:
    """Scale each column by its usefulness over its recent spread. The rows must be placed again."""
    counts, rows, ring = near.counts[0], features.size[0].rows, window.ring[0].length
    first = max(rows - MEMORY, 0)
    counts.axes = 0
    for strings in range(2):
        for code in useful.favourites[: useful.favourite_count[0]]:
            top = usefulness_of(useful, useful.favourites[0])
            share = (usefulness_of(useful, code) / top) ** 0.7
            if (code < 0) != strings or share < _LEAST_SHARE:
                continue
            axis = near.axes[counts.axes]
            if strings:
                axis.source, axis.origin, axis.scale = (
                    window.first_cell[-1 - code],
                    0.0,
                    share * _MISMATCH,
                )
                counts.axes += not features.columns[-1 - code].is_text
                continue
            column, step = window.numbers[code], (rows - first) // 300 | 1
            seen = mean = spread = 0.0
            for number in range(first, rows, step):
                x = column[number % ring]
                if not math.isnan(x):
                    seen += 1
                    mean += (x - mean) / seen
            for number in range(first, rows, step):
                x = column[number % ring]
                spread += 0.0 if math.isnan(x) else abs(x - mean)
            if spread > 1e-280:
                axis.source, axis.origin, axis.scale = code, mean, math.sqrt(share) * seen / spread
                counts.axes += 1
        if not strings:
            counts.numbers = counts.axes


@kernel
def vote(near: Neighbours, window: Window, features: Features, out: Array, first: int) -> None:
    """Write each vote's probabilities in its column of `out`, from column `first` on."""
    counts, size, points, query, found = (
        near.counts[0],
        features.size[0],
        near.points,
        near.query,
        near.found,
    )
    numbers, axes = np.uint64(counts.numbers), np.uint64(counts.axes)
    for a in range(counts.axes):
        axis = near.axes[a]
        if a < counts.numbers:
            x = features.x[axis.source]
            query[0, a], query[1, a] = _coordinate(x, axis.origin, axis.scale), not math.isnan(x)
        else:
            query[0, a], query[1, a] = window.hand[axis.source], axis.scale
    nearest, blocks = like(points, np.inf), like(points, 0.0)
    newest, done = (size.rows - 1) // FLOATS, 0
    for h in range(len(HORIZONS)):
        reach = min(HORIZONS[h] // FLOATS, newest + 1)
        for age in range(done, reach):
            block = (newest - age) % _BLOCKS
            distance, at = like(points, 0.0), np.uint64(block * counts.axes * FLOATS)
            for a in range(numbers):
                gap = (load(points, at + a * np.uint64(FLOATS)) - query[0, a]) * query[1, a]
                distance += gap * gap
            for a in range(numbers, axes):
                distance += where(
                    load(points, at + a * np.uint64(FLOATS)) == query[0, a], 0.0, query[1, a]
                )
            if age == 0:  # the newest block is still being filled
                distance = where(load(_PLACES, 0) > (size.rows - 1) % FLOATS, np.inf, distance)
            blocks = where(nearest > distance, block, blocks)
            nearest = lesser(distance, nearest)
        done = reach
        closeness = (least(nearest) + 1e-4) / (nearest + 1e-4)
        store(found, (0, 0), blocks)
        store(found, (1, 0), closeness)
        sharp = broad = 0.0
        for c in range(size.classes):
            out[c, first + 2 * h] = out[c, first + 2 * h + 1] = 0.0
        for seat in range(FLOATS):
            slot, close = np.uint32(found[0, seat] * FLOATS + seat), found[1, seat]
            label, weight = near.labels[slot], near.weights[slot]
            keen, mild = weight * (close * close) ** 2, weight * math.sqrt(close)
            out[label, first + 2 * h] += keen
            out[label, first + 2 * h + 1] += mild
            sharp, broad = sharp + keen, broad + mild
        for c in range(size.classes):
            out[c, first + 2 * h] = (
                out[c, first + 2 * h] / sharp * (1 - _DOUBT) + _DOUBT / size.classes
            )
            out[c, first + 2 * h + 1] = (
                out[c, first + 2 * h + 1] / broad * (1 - _DOUBT) + _DOUBT / size.classes
            )
