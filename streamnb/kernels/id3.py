"""ID3 proper: every feature and threshold is tried, and the tree is pruned on held-out rows."""

import math
from typing import Any, NamedTuple

from .features import Features
from .grow import (
    PRUNES_FROM,
    ban_ids,
    divide,
    is_due,
    is_held_out,
    may_split,
    plant,
    put_to_use,
    take_up,
    try_string,
)
from .jit import kernel
from .maths import fill, most
from .nodes import LEAF, NUMBER, Forest, add_along, read_path, walk
from .shapes import Array
from .splits import Workshop, rank, try_every_threshold
from .window import Window, lay_out, push

_AS_LEAF, _AS_TREE = range(2)


class ID3(NamedTuple):
    features: Features
    window: Window
    forest: Forest
    shop: Workshop


@kernel
def _hand_down_ranks(forest: Forest, shop: Workshop, at: int, numbers: int) -> None:
    """Split each feature's sorted rows among the children, so that no node sorts again."""
    node = forest.nodes[at]
    children = forest.nodes[node.first_child : node.first_child + node.children]
    branch_at, next_place, ranked = shop.spare, shop.labels, shop.branch
    for i in range(shop.search[0].rows):
        branch_at[shop.positions[i]] = shop.branch[i]
    for f in range(numbers):
        for b in range(node.children):
            next_place[b] = children[b].start
        for i in range(node.start, node.end):
            ranked[i] = shop.ranked[f, i]
        for i in range(node.start, node.end):
            b = branch_at[ranked[i]]
            if b < node.children:
                shop.ranked[f, next_place[b]] = ranked[i]
                next_place[b] += 1


@kernel
def _grow(forest: Forest, shop: Workshop, window: Window, features: Features) -> None:
    tree, size, search = forest.trees[0], features.size[0], shop.search[0]
    search.missing_branch = False
    while tree.next < tree.grown:
        at = tree.spare + tree.next
        node = forest.nodes[at]
        tree.next += 1
        if not take_up(forest, shop, at, size.classes) or not may_split(tree, node):
            continue
        if node.depth == 0:
            ban_ids(shop, window, features, forest.banned[0])
        for f in range(size.numbers):
            ranked = shop.ranked[f, node.start : node.end]
            if node.depth == 0:
                for i in range(search.rows):
                    ranked[i] = shop.positions[i]
                rank(window.numbers[f], ranked, shop)
            if try_every_threshold(shop, window.numbers[f], ranked, window.samples):
                search.kind, search.feature = NUMBER, f
        # Raw gain flatters many branches, which pruning can only cut off, not replace.
        penalty = (search.classes - 1.0) * (tree.validation > 0 and size.rows >= PRUNES_FROM)
        for column in range(size.strings):
            if not forest.banned[0, column]:
                try_string(shop, window, features, column, penalty, tree.capacity - tree.grown)
        if search.kind != LEAF:
            divide(forest, shop, window, 0, at, size.classes)
            _hand_down_ranks(forest, shop, at, size.numbers)


@kernel
def _prune(forest: Forest, shop: Workshop, window: Window, size: Any) -> None:
    """Reduced-error pruning, bottom up. Afterwards the held-out rows are counted too."""
    tree, path, errors = forest.trees[0], forest.path[0], shop.errors
    span = min(tree.window, size.rows)
    for node in range(tree.size):
        errors[node, _AS_LEAF] = errors[node, _AS_TREE] = 0.0
    tree.held_out = tree.errors_before = tree.errors_after = 0.0
    for counting in range(2):
        for number in range(size.rows - span, size.rows):
            if not is_held_out(tree, span, number):
                continue
            at = number % window.ring[0].length
            label, weight = window.samples[at].label, window.samples[at].weight
            length = walk(forest.nodes, tree.root, window.numbers[:, at], window.cells[:, at], path)
            if counting:
                add_along(forest, path, length, label, weight)
                continue
            tree.held_out += weight
            for step in range(length):
                wrong = weight * (most(forest.counts[path[step]], size.classes) != label)
                errors[path[step] - tree.root, _AS_LEAF] += wrong
                if step == length - 1:
                    errors[path[step] - tree.root, _AS_TREE] += wrong
                    tree.errors_before += wrong
        if counting or not tree.held_out:
            return
        for i in range(tree.size - 1, -1, -1):
            branching = forest.nodes[tree.root + i]
            for child in range(branching.first_child, branching.first_child + branching.children):
                errors[i, _AS_TREE] += errors[child - tree.root, _AS_TREE]
            if errors[i, _AS_LEAF] <= errors[i, _AS_TREE]:
                errors[i, _AS_TREE] = errors[i, _AS_LEAF]
                branching.kind, branching.children, branching.gain = LEAF, 0, 0.0
        tree.errors_after = errors[0, _AS_TREE]


@kernel
def _rebuild(forest: Forest, shop: Workshop, window: Window, features: Features) -> None:
    plant(forest, window, features, 0, 0)
    _grow(forest, shop, window, features)
    put_to_use(forest.trees[0])
    _prune(forest, shop, window, features.size[0])


def prepare(model: ID3, slot: int) -> None:
    forest, window = model.forest, model.window
    if model.features.size[0].strings:
        lay_out(window, model.features)
    root, x = forest.trees[0].root, model.features.x
    forest.path_length[0] = walk(forest.nodes, root, x, window.hand, forest.path[0])


def score(model: ID3, slot: int, out: Array) -> None:
    classes = model.features.size[0].classes
    fill(out, classes, 0.0)
    read_path(model.forest, 0, classes, 1.0, 1e-16, out)


def blame(model: ID3, asked: int, scores: Array, effects: Array) -> None:
    """How far each test on the path has raised the class's log odds."""
    forest, before = model.forest, 0.0
    for step in range(forest.path_length[0]):
        at, own = forest.path[0, step], forest.counts[forest.path[0, step], asked]
        odds = math.log((own + 0.5) / (max(forest.nodes[at].weight - own, 0.0) + 0.5))
        if step:
            test, column = forest.nodes[forest.path[0, step - 1]], 0
            while test.kind != NUMBER and model.window.first_cell[column] != test.feature:
                column += 1
            effects[2 * test.feature if test.kind == NUMBER else 2 * column + 1] += odds - before
        before = odds


def learn(model: ID3, slot: int, label: int, weight: float) -> None:
    forest = model.forest
    if model.features.size[0].strings:  # its new values have entries by now
        lay_out(model.window, model.features)
    push(model.window, model.features, label, weight)
    if is_due(forest.trees[0], model.features.size[0].rows):
        _rebuild(forest, model.shop, model.window, model.features)
    else:
        add_along(forest, forest.path[0], forest.path_length[0], label, weight)
