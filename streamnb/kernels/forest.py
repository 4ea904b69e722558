"""The ensemble's trees: unpruned, on binned thresholds and a few random features per node.

A large tree is grown a little with each row, so that no single event has to wait for it.
"""

import math

import numpy as np

from .features import Features
from .grow import ban_ids, divide, may_split, plant, put_to_use, take_up, try_string
from .jit import kernel
from .maths import scramble, uniform
from .nodes import LEAF, NUMBER, Forest, add_along, walk
from .splits import Workshop, try_bins
from .usefulness import FAVOURITES, Usefulness
from .window import Window

SPREAD = 128  # the most rows that a rebuild takes; the ring is this much longer than any window
_WORK_PER_ROW = 100_000  # rows x features looked at: a few tenths of a millisecond
_CHANCE_BITS = 4.0  # per class: about what the best of a few useless columns gains
_STRIDES = np.array([65537, 65539, 65543, 65551, 65557, 65563, 65579, 65581])  # primes


@kernel
def _split(
    forest: Forest,
    shop: Workshop,
    window: Window,
    features: Features,
    useful: Usefulness,
    t: int,
    at: int,
) -> int:
    """Split a node if it can be. Returns the work that it took."""
    tree, node, size, search = forest.trees[t], forest.nodes[at], features.size[0], shop.search[0]
    if not may_split(tree, node) or not take_up(forest, shop, at, size.classes):
        return 0
    search.missing_branch = True
    if node.depth == 0:
        ban_ids(shop, window, features, forest.banned[t])
    columns = size.numbers + size.strings
    tries = min(columns, int(tree.tries * math.sqrt(columns) + 0.5))
    # A random start and a prime stride visit each column once.
    tree.random = scramble(tree.random)
    start, stride = (
        np.int64(tree.random >> np.uint64(8)) % max(columns, 1),
        _STRIDES[tree.random & np.uint64(7)],
    )
    tried = best = 0
    while tried < tries or (search.kind == LEAF and tried < min(columns, 4 * tries)):
        column = (start + tried * stride) % columns
        code = column if column < size.numbers else size.numbers - 1 - column
        if tried % 2 and tried < tries and columns > FAVOURITES and useful.favourite_count[0]:
            # Among many columns, blind draws would seldom meet the few that matter.
            draw = uniform(tree.random + np.uint64(tried))
            code = useful.favourites[int(draw * draw * useful.favourite_count[0])]
        tried, before = tried + 1, search.best
        if code >= 0:
            if try_bins(shop, window.numbers[code]):
                search.kind, search.feature = NUMBER, code
        elif not forest.banned[t, -1 - code]:
            penalty = search.classes - 1.0
            try_string(shop, window, features, -1 - code, penalty, tree.capacity - tree.grown)
        best = code if search.best < before else best
    if search.kind != LEAF:
        bits = (
            search.cost - search.best
        ) * search.rows / search.weight - _CHANCE_BITS * search.classes
        gains = useful.numbers if best >= 0 else useful.strings
        gains[best if best >= 0 else -1 - best] += max(bits, 0.0)
        divide(forest, shop, window, t, at, size.classes)
    return search.rows * tried


@kernel
def tend(
    forest: Forest, shop: Workshop, window: Window, features: Features, useful: Usefulness, t: int
) -> None:
    """Start a tree's rebuild, or go on with it. When it is done, the new tree takes over."""
    tree, size, rows = forest.trees[t], features.size[0], features.size[0].rows
    if not tree.grown:
        plant(forest, window, features, t, SPREAD)
    work = 0
    while tree.next < tree.grown:
        if (
            work > max(_WORK_PER_ROW, tree.window * math.sqrt(size.numbers + size.strings) / 4)
            and rows - tree.started < SPREAD - 1
        ):
            return
        work += _split(forest, shop, window, features, useful, t, tree.spare + tree.next)
        tree.next += 1
    put_to_use(tree)
    path = forest.path[t]
    for number in range(tree.started, rows):  # the rows that came while it grew
        at = number % window.ring[0].length
        length = walk(forest.nodes, tree.root, window.numbers[:, at], window.cells[:, at], path)
        add_along(forest, path, length, window.samples[at].label, window.samples[at].weight)
