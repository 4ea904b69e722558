"""Boosted trees as flat arrays: putting a row in bins, scoring it, and saying why."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from .jit import Entry, inline, kernel
from .shapes import Array, Shape, record

BINS = 256
# A row goes to `left`, or to the next node if its bin is above the threshold. A leaf leads to itself.
FORK = record(left="u4", input="u2", threshold="u1")


class Boosted(NamedTuple):
    """An input is a raw value by its place, or the history's code at -1 - that place."""

    inputs: Annotated[Array, Shape("inputs", dtype="i8")]
    edges: Annotated[Array, Shape("inputs", BINS, dtype="f4")]
    bin_of: Annotated[Array, Shape("inputs", BINS, dtype="u1")]  # by edges passed, or by code
    roots: Annotated[Array, Shape("boosted_trees", dtype="u4")]
    forks: Annotated[Array, Shape("forks", dtype=FORK)]
    scores: Annotated[Array, Shape("forks", "outputs", dtype="f4")]
    bins: Annotated[Array, Shape("inputs", dtype="u1", scratch=True)]
    reached: Annotated[Array, Shape(2, "boosted_trees", dtype="u4", scratch=True)]


@inline
def edges_passed(edges: Array, x: float) -> int:
    """A missing value passes none, and any other the first, which is minus infinity."""
    passed = np.uint64(0)
    for step in 128, 64, 32, 16, 8, 4, 2, 1:
        passed += np.uint64(step) * np.uint64(edges[passed + np.uint64(step - 1)] <= x)
    return passed


@kernel
def put_in_bins(trees: Boosted, values: Array, codes: Array, bins: Array) -> None:
    for at in range(len(trees.inputs)):
        place = trees.inputs[at]
        if place < 0:
            bins[at] = trees.bin_of[at, codes[np.uint64(-1 - place)]]
        else:
            bins[at] = trees.bin_of[at, edges_passed(trees.edges[at], values[np.uint64(place)])]


@inline
def descend(forks: Array, at: int, bins: Array) -> int:
    fork = forks[at]
    return np.uint32(fork.left + np.uint32(bins[fork.input] > fork.threshold))


@kernel
def add_scores(trees: Boosted, bins: Array, out: Array) -> None:
    """All trees take each step together, so that the processor need not wait for any one."""
    leaves, walking, forks, scores = trees.reached[0], trees.reached[1], trees.forks, trees.scores
    count, done = np.uint64(len(walking)), np.uint64(0)
    for t in range(count):
        walking[t] = trees.roots[t]
    while count:
        still = np.uint64(0)
        for t in range(count):
            at = descend(forks, walking[t], bins)
            walking[still] = leaves[done] = at
            is_leaf = np.uint64(forks[at].left == at)
            still, done = still + np.uint64(1) - is_leaf, done + is_leaf
        count = still
    for c in range(scores.shape[1]):
        total = 0.0
        for t in range(done if c or scores.shape[1] > 2 else np.uint64(1)):  # of two, one stays put
            total += scores[leaves[t], c]
        out[c] = total


@kernel
def add_credit(trees: Boosted, bins: Array, groups: Array, credit: Array) -> None:
    """Credit each step down a tree to the group of the input that it went by (Saabas's method)."""
    for at in trees.roots:
        while trees.forks[at].left != at:
            below, group = descend(trees.forks, at, bins), groups[trees.forks[at].input]
            for c in range(trees.scores.shape[1]):
                credit[group, c] += trees.scores[below, c] - trees.scores[at, c]
            at = below


@inline
def log_sum(scores: Array, classes: int) -> float:
    """The logarithm of the sum of e to each score."""
    top = whole = 0.0
    for c in range(classes):
        top = max(top, scores[c]) if c else scores[0]
    for c in range(classes):
        whole += math.exp(scores[c] - top)
    return top + math.log(whole)


@Entry
def give_credit(trees: Boosted, values: Array, codes: Array, groups: Array, credit: Array) -> None:
    """[row, group, class]: what each group of inputs has added to each row's scores."""
    for i in range(len(values)):
        put_in_bins(trees, values[i], codes[i], trees.bins)
        add_credit(trees, trees.bins, groups, credit[i])
