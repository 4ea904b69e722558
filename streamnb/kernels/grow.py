"""Grows a tree from the window, node by node, so that the work can pause between any two nodes."""

import math
from typing import Any

import numpy as np

from .features import Features
from .jit import inline, kernel
from .maths import fill, uniform
from .nodes import CATEGORY, LEAF, NUMBER, WORD, Forest
from .shapes import Array
from .splits import (
    ALL,
    Workshop,
    cost_of,
    group,
    try_categories,
    try_words,
)
from .window import WORDS, Window, width

PRUNES_FROM = 64  # rows; with fewer, a held-out share is too small to judge by
_FEW_VALUES = 4  # a column with this few values is never taken for an id


@inline
def is_held_out(tree: Any, rows: int, number: int) -> bool:
    """By a hash of the row's number, since every n-th row would fall in step with cyclic data."""
    return rows >= PRUNES_FROM and uniform(number) < tree.validation


@inline
def _blank(forest: Forest, at: int, classes: int, depth: int, value: int) -> None:
    node = forest.nodes[at]
    node.kind, node.depth, node.value, node.children = LEAF, depth, value, 0
    node.weight = node.gain = node.entropy = node.threshold = 0.0
    node.feature = node.word = node.first_child = node.start = node.end = 0
    fill(forest.counts[at], classes, 0.0)


@kernel
def plant(forest: Forest, window: Window, features: Features, t: int, spread: int) -> None:
    """Start a tree in the spare block, with all of its rows at the root."""
    tree, size, ring = forest.trees[t], features.size[0], window.ring[0]
    rows, count = forest.rows[tree.first_row :], 0
    span = min(tree.window, size.rows)
    reserved = min(ring.reserved, len(window.samples) - ring.length) * tree.uses_reserve
    at = (size.rows - span) % ring.length
    for number in range(size.rows - span, size.rows):
        if not is_held_out(tree, span, number):
            sample = window.samples[at]
            rows[count].position, rows[count].label = at, sample.label
            rows[count].weight = sample.weight
            count += 1
        at = at + 1 if at + 1 < ring.length else 0
    for kept in range(reserved):
        # Skip the places that may be written over before the tree is finished.
        if (kept - ring.reserved) % (len(window.samples) - ring.length) >= spread:
            sample = window.samples[ring.length + kept]
            rows[count].position, rows[count].label = ring.length + kept, sample.label
            rows[count].weight = sample.weight
            count += 1
    _blank(forest, tree.spare, size.classes, 0, 0)
    root = forest.nodes[tree.spare]
    for i in range(count):
        row = rows[i]
        if reserved:  # a class's reserve adds to what is known of it, not to how common it is
            recent = window.in_ring[row.label] + 1
            row.weight *= recent / (recent + window.in_reserve[row.label])
        forest.counts[tree.spare, row.label] += row.weight
        root.weight += row.weight
    root.start, root.end = tree.first_row, tree.first_row + count
    tree.grown, tree.next, tree.started = 1, 0, size.rows


@inline
def take_up(forest: Forest, shop: Workshop, at: int, classes: int) -> bool:
    """Put a node's rows in the workshop. False if they are all of one class."""
    node, search, local = forest.nodes[at], shop.search[0], 0
    for c in range(classes):
        shop.local_class[c] = local
        shop.tallies[ALL, local] = forest.counts[at, c]
        local += forest.counts[at, c] > 0
    if local < 2:
        return False
    rows = forest.rows[node.start : node.end]
    for i in range(len(rows)):
        shop.positions[i], shop.weights[i] = rows[i].position, rows[i].weight
        shop.labels[i] = shop.local_class[rows[i].label]
    search.rows, search.classes, search.weight = len(rows), local, node.weight
    search.cost, search.best, search.kind = cost_of(shop.tallies[ALL], local), np.inf, LEAF
    node.entropy = search.cost / node.weight
    return True


@kernel
def try_string(
    shop: Workshop, window: Window, features: Features, column: int, penalty: float, room: int
) -> None:
    search, first = shop.search[0], window.first_cell[column]
    groups = group(shop, window.cells[first : first + width(features, column)])
    if features.columns[column].is_text:
        if try_words(shop, groups):
            search.kind, search.feature = WORD, first
    elif groups <= room and try_categories(shop, groups, penalty):
        search.kind, search.feature = CATEGORY, first


@kernel
def ban_ids(shop: Workshop, window: Window, features: Features, banned: Array) -> None:
    """Leave out columns where most of the root's values are distinct: raw gain loves an id."""
    for column in range(features.size[0].strings):
        if not features.columns[column].is_text:
            first = window.first_cell[column]
            values = group(shop, window.cells[first : first + 1]) - 1
            present = shop.search[0].rows - shop.groups[0].rows
            banned[column] = values > max(present / 2, _FEW_VALUES)


@inline
def _assign_branches(shop: Workshop, window: Window) -> tuple[int, int]:
    """Set each row's `branch` for the best split. Returns the children, and the first one's group.

    A row whose branch is not below the number of children stops at the node.
    """
    search, positions, branch = shop.search[0], shop.positions, shop.branch
    if search.kind == NUMBER:
        column, missing = window.numbers[search.feature], False
        for i in range(search.rows):
            x = column[positions[i]]
            branch[i] = 2 if math.isnan(x) else np.int64(x > search.threshold)
            missing |= math.isnan(x)
        return 2 + (missing & search.missing_branch), 0
    if search.kind == WORD:
        for i in range(search.rows):
            branch[i], cell = 0, search.feature
            while cell < search.feature + WORDS and window.cells[cell, positions[i]]:
                branch[i] |= window.cells[cell, positions[i]] == search.word
                cell += 1
        return 2, 0
    groups = group(shop, window.cells[search.feature : search.feature + 1])
    if search.missing_branch and shop.groups[0].rows:
        return groups, 0
    for i in range(search.rows):
        branch[i] = branch[i] - 1 if branch[i] else groups
    return groups - 1, 1


@kernel
def divide(forest: Forest, shop: Workshop, window: Window, t: int, at: int, classes: int) -> None:
    """Give a node the children of its best split, and hand its rows down, keeping their order."""
    tree, node, search = forest.trees[t], forest.nodes[at], shop.search[0]
    children, first_group = _assign_branches(shop, window)
    first = tree.spare + tree.grown
    tree.grown += children
    node.kind, node.feature, node.word = search.kind, search.feature, search.word
    node.threshold, node.first_child, node.children = search.threshold, first, children
    node.gain = (
        max(search.cost - search.best + search.penalty * (search.kind == CATEGORY), 0.0)
        / node.weight
    )
    nodes = forest.nodes[first : first + children]
    for b in range(children):
        value = shop.groups[first_group + b].entry if search.kind == CATEGORY else 0
        _blank(forest, first + b, classes, node.depth + 1, value)
    if search.kind != WORD:
        node.word = 0
    if search.kind != NUMBER:
        node.threshold = 0.0
    for i in range(search.rows):
        if shop.branch[i] < children:
            nodes[shop.branch[i]].end += 1
    start = node.start
    for b in range(children):
        nodes[b].start, nodes[b].end, start = start, start, start + nodes[b].end
    counts = forest.counts[first : first + children]
    for i in range(search.rows):
        b = shop.branch[i]
        if b < children:
            child, label = nodes[b], window.samples[shop.positions[i]].label
            row = forest.rows[child.end]
            row.position, row.label, row.weight = shop.positions[i], label, shop.weights[i]
            child.end += 1
            child.weight += row.weight
            counts[b, label] += row.weight


@inline
def may_split(tree: Any, node: Any) -> bool:
    return (
        node.depth < tree.max_depth
        and node.end - node.start >= tree.min_rows
        and tree.grown + 3 <= tree.capacity
    )


@inline
def put_to_use(tree: Any) -> None:
    tree.root, tree.spare = tree.spare, tree.root
    tree.size, tree.grown, tree.next = tree.grown, 0, 0
    tree.rebuilds += 1


@inline
def is_due(tree: Any, rows: int) -> bool:
    """On every row at first, then at powers of two, then on schedule."""
    if not tree.size or (rows < tree.every and (rows <= 32 or rows & (rows - 1) == 0)):
        return True
    return (rows + tree.phase) % tree.every == 0
