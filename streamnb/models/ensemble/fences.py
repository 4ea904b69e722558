"""Places the fences beyond which the recent members see a number's logarithm, not the number."""

from statistics import NormalDist
from typing import Any

import numpy as np

from streamnb.features.rows import ranges
from streamnb.kernels.bayes import M2, MEAN, WEIGHT
from streamnb.kernels.nodes import NUMBER
from streamnb.kernels.shapes import Array
from streamnb.kernels.tails import FENCE

_SHARES = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97])
_NORMAL = np.array(list(map(NormalDist().inv_cdf, _SHARES)))
_HEAVY = 2.0  # times as wide as a normal column with the same quartiles
_MOST_ROWS = 512


def squashed(x: Array, fence: Any, undo: bool = False) -> Array:
    """What `kernels.tails.squash` gives, or the reverse."""
    inside, width = np.clip(x, fence["low"], fence["high"]), fence["width"]
    with np.errstate(all="ignore"):
        beyond = np.abs(x - inside) / width
        beyond = np.expm1(np.minimum(beyond, 21)) if undo else np.log1p(np.minimum(beyond, 1e9))
        return np.where(width > 0, inside + np.sign(x - inside) * width * beyond, x)


def _for_heavy_tails(quantiles: Array) -> Array:
    """Of the fences that close on one point, the one that makes the column most like a normal one."""
    options = np.zeros((2, 12, 1), FENCE)
    near = min(quantiles[[0, -1]], key=lambda end: abs(end - quantiles[3]))
    options["low"] = options["high"] = np.array([quantiles[3], near])[:, None, None]
    options["width"] = (quantiles[4] - quantiles[2]) * 0.5 ** np.arange(12)[:, None]
    options = options.reshape(-1, 1)
    shapes = squashed(quantiles, options)
    shapes -= shapes.mean(axis=1, keepdims=True)
    best: Array = options[np.argmax(shapes @ _NORMAL / np.linalg.norm(shapes, axis=1)), 0]
    return best


def review_fences(state: Any) -> None:
    """Move the fences of the columns that have outgrown theirs, and all that was learned with them."""
    size, ring = state.features.size[0], state.window.ring["length"][0]
    rows, old = size["rows"], state.fences[: size["numbers"]]
    latest = np.arange(max(rows - 4 * _MOST_ROWS, 0), rows)[:: 1 + 2 * (rows > 2 * _MOST_ROWS)]
    ranked = np.sort(state.window.numbers[: len(old)].take(latest % ring, axis=1))
    present = np.count_nonzero(ranked == ranked, axis=1)
    places = (_SHARES * (present[:, None] - 1) + 0.5).astype(int)
    seen = np.take_along_axis(ranked, places, axis=1)
    quantiles = squashed(seen, old[:, None], undo=True)
    low, high = quantiles[:, 0], quantiles[:, -1]
    span, middle = high - low, seen[:, 4] - seen[:, 2]
    new = np.zeros(len(old), FENCE)
    new["low"], new["high"], new["width"] = low - 1.5 * span, high + 1.5 * span, span / 16

    def is_heavy(values: Array) -> Array:
        inner = values[:, 4] - values[:, 2]
        is_smooth = (np.diff(values) > 0).all(axis=1) & (present > 100)
        return np.asarray(is_smooth & (values[:, -1] - values[:, 0] > _HEAVY * 2.79 * inner))

    was_heavy, heavy = (old["width"] > 0) & (old["low"] == old["high"]), is_heavy(quantiles)
    has_outgrown = (
        (low < old["low"]) | (high > old["high"]) | (32 * span < old["high"] - old["low"])
    )
    has_left = np.abs(quantiles[:, 3] - old["low"]) > 4 * span
    is_young = rows in (512, 2048)
    moves = np.where(
        was_heavy, is_young | (middle <= 0) | has_left, has_outgrown | heavy & (rows <= 8192)
    )
    if len(moving := np.flatnonzero((moves | (old["width"] == 0)) & (span > 0) & (present >= 16))):
        for f in moving.tolist():
            _move(state, f, _for_heavy_tails(quantiles[f]) if heavy[f] else new[f])


def _move(state: Any, f: int, fence: Any) -> None:

    def moved(x: Array) -> Array:
        return squashed(squashed(x, state.fences[f], undo=True), fence)

    window, nodes, rows = state.window, state.forest.nodes, state.features.size["rows"][0]
    column = window.numbers[f, : rows if rows <= window.ring["length"][0] else None]
    fences = [each for each in (state.fences[f], fence) if each["width"]]
    low, high = max(each["low"] for each in fences), min(each["high"] for each in fences)
    if len(outside := np.flatnonzero((column < low) | (column > high))):
        column[outside] = moved(column[outside])
        trees = state.forest.trees  # each has a block in use, and may be growing in another
        live = ranges(np.r_[trees["root"], trees["spare"]], np.r_[trees["size"], trees["grown"]])
        splits = live[(nodes["kind"][live] == NUMBER) & (nodes["feature"][live] == f)]
        nodes["threshold"][splits] = moved(nodes["threshold"][splits])
        # Naive Bayes may have learned a wild value, so its moments are worked out again.
        present = np.flatnonzero(column == column)
        x, labels = column[present], window.samples["label"][present]
        for moments, classes in (
            (state.bayes.moments[0], labels),
            (state.bayes.overall[0][:, None], 0 * labels),
        ):
            counts = np.maximum(np.bincount(classes, minlength=moments.shape[1]), 1)
            means = np.bincount(classes, x, len(counts)) / counts
            variances = np.bincount(classes, (x - means[classes]) ** 2, len(counts)) / counts
            moments[:, :, MEAN, f], moments[:, :, M2, f] = (
                means,
                variances * moments[:, :, WEIGHT, f],
            )
        state.notes["is_unsettled"] = (
            True  # the neighbours choose their axes again with the next row
        )
        state.features.hand["prepared"] = False
    state.fences[f] = fence
