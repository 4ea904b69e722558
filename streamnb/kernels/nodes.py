"""Trees as flat arrays: walking them, counting rows along a path, and reading probabilities."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .jit import inline, kernel
from .shapes import Array, Shape, record
from .window import WORDS

LEAF, NUMBER, CATEGORY, WORD = range(4)

# A node's children are neighbours. After a number: low, high, and perhaps missing. After a word:
# absent, present. After a category: one for each `value`, where 0 is missing.
NODE = record(
    threshold="f8", weight="f8", gain="f8", entropy="f8", kind="u1", depth="u2", feature="u4",
    word="u4", value="u4", first_child="u4", children="u4", start="u4", end="u4",
)  # fmt: skip
TREE = record(
    # Settings. `tries` is 0 for ID3 proper: every feature and every threshold at every node.
    window="i8", every="i8", phase="i8", max_depth="i8", min_rows="i8", tries="f8",
    validation="f8", uses_reserve="?", capacity="i8", first_row="i8",
    # The tree in use and the one being grown take turns in two blocks of `capacity` nodes.
    root="i8", size="i8", spare="i8", grown="i8", next="i8", started="i8", random="u8",
    held_out="f8", errors_before="f8", errors_after="f8", rebuilds="i8",
)  # fmt: skip
ROW = record(position="u4", label="u4", weight="f8")


class Forest(NamedTuple):
    trees: Annotated[Array, Shape("trees", dtype=TREE)]
    nodes: Annotated[Array, Shape("nodes", dtype=NODE)]
    counts: Annotated[Array, Shape("nodes", "classes")]
    # The rows of each tree being grown, grouped by node, and the string columns it may use.
    rows: Annotated[Array, Shape("tree_rows", dtype=ROW)]
    banned: Annotated[Array, Shape("trees", "strings", dtype="?")]
    path: Annotated[Array, Shape("trees", "levels", dtype="u4", scratch=True)]
    path_length: Annotated[Array, Shape("trees", dtype="i8", scratch=True)]


@inline
def child_of(nodes: Array, at: Any, numbers: Array, cells: Array) -> int:
    """The child that a row belongs to, or -1 if it stops here. Strings go by their first cell."""
    node = nodes[at]
    if node.kind == NUMBER:
        x = numbers[node.feature]
        if math.isnan(x):
            return node.first_child + 2 if node.children == 3 else -1
        return node.first_child + (x > node.threshold)
    if node.kind == CATEGORY:
        value = cells[node.feature]
        for child in range(node.first_child, node.first_child + node.children):
            if nodes[np.uint32(child)].value == value:
                return child
    if node.kind == WORD:
        present = False
        for cell in range(node.feature, node.feature + WORDS):
            present |= cells[cell] == node.word
        return node.first_child + present
    return -1


@inline
def walk(nodes: Array, root: int, numbers: Array, cells: Array, path: Array) -> int:
    """Write the nodes that a row passes into `path`, and return how many they are."""
    length, at = 0, root
    while at >= 0:
        path[np.uint32(length)] = at
        length += 1
        at = child_of(nodes, np.uint32(at), numbers, cells)
    return length


@inline
def add_along(forest: Forest, path: Array, length: int, label: int, weight: float) -> None:
    for step in range(length):
        forest.nodes[path[step]].weight += weight
        forest.counts[path[step], np.uint32(label)] += weight


@kernel
def read_path(
    forest: Forest, tree: int, classes: int, smoothing: float, negligible: float, out: Array
) -> None:
    """Add the probabilities at the end of a tree's path to `out`.

    A node's are (counts + smoothing x the parent's) / (weight + smoothing). Unrolled from the leaf
    up, each ancestor's share shrinks so fast that the top of a deep path can be skipped.
    """
    share = 1.0
    for step in range(forest.path_length[tree] - 1, -1, -1):
        at = forest.path[tree, step]
        share /= forest.nodes[at].weight + smoothing
        counts = forest.counts[at]
        for c in range(classes):
            out[c] += share * counts[c]
        share *= smoothing
        if share < negligible:
            break
    if share >= negligible:
        for c in range(classes):
            out[c] += share / classes
