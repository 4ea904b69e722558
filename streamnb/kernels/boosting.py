"""Grows boosted trees on binned rows, by histograms of gradients. It runs on a second thread.

One tree serves all classes, with a score for each in every node. A bin of a histogram is a short
vector: the rows' curvature, and then their gradient for each class. Two classes need only one.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .boosted import (
    BINS,
    Boosted,
    add_credit,
    add_scores,
    descend,
    edges_passed,
    log_sum,
    put_in_bins,
)
from .jit import Entry, inline, kernel
from .maths import fill, quick_exp, uniform
from .shapes import Array, Shape, record
from .vectors import FLOATS, greater, like, load, load_as, sqrt, store, total

PLAN = record(
    rate="f8", penalty="f8", least_gain="f8", least_curvature="f8", rows_per_tree="f8",
    input_share="f8", inputs="i8", depth="i8", seed="u8",
    trees="i8", forks="i8", work="f8",  # so far
)  # fmt: skip
TASK = record(node="u4", start="u4", end="u4", depth="u4")
_BUT_FIRST = np.r_[0, np.ones(31)].astype(np.float32)
_GROUP = 32  # rows that go down a tree together


class Yard(NamedTuple):
    """The rows, and the working space. `padded_rows` is a whole number of vectors."""

    trees: Boosted
    plan: Annotated[Array, Shape(1, dtype=PLAN)]
    bins: Annotated[Array, Shape("rows", "inputs", dtype="u1")]
    labels: Annotated[Array, Shape("rows", dtype="u1")]
    weights: Annotated[Array, Shape("padded_rows", dtype="f4")]
    bin_counts: Annotated[Array, Shape("inputs", dtype="i8")]
    scores: Annotated[Array, Shape("outputs", "padded_rows", dtype="f4")]
    shares: Annotated[Array, Shape("outputs", "padded_rows", dtype="f4")]
    importance: Annotated[Array, Shape("padded_rows", dtype="f4")]
    order: Annotated[Array, Shape(2, "rows", dtype="u4")]
    gradients: Annotated[Array, Shape("rows", "lanes", dtype="f4")]
    offered: Annotated[
        Array, Shape(2, "offers", dtype="u4")
    ]  # inputs, and their histograms' starts
    histograms: Annotated[Array, Shape("levels", "cells", dtype="f4")]
    category_sums: Annotated[Array, Shape(2, BINS)]
    tasks: Annotated[Array, Shape("levels", dtype=TASK)]
    sums: Annotated[Array, Shape("tree_forks", 2, "outputs")]


@kernel
def _edges(ranked: Array, is_category: bool, bins: int, edges: Array) -> int:
    """Edges for a sorted sample: about as many rows in each bin, or a bin for each common category."""
    fill(edges, BINS, np.inf)
    edges[0], count, start, since = -np.inf, 1, 0, 0
    while start < len(ranked) and not math.isnan(ranked[start]):
        end = start + 1
        while end < len(ranked) and ranked[end] == ranked[start]:
            end += 1
        if is_category:
            if end - start > max(len(ranked) / bins, 2) / 4 and count < BINS - 3:
                edges[count], edges[count + 1], count = (
                    ranked[start],
                    ranked[start] + 0.5,
                    count + 2,
                )
        elif start and (since + (end - start) / 2) * bins >= len(ranked) and count < BINS - 1:
            middle = np.float32(ranked[start - 1] / 2 + ranked[start] / 2)
            edges[count] = middle if middle > ranked[start - 1] else ranked[start]
            count, since = count + 1, 0
        start, since = end, since + end - start
    return count + 1


@kernel
def _rank_categories(edges: Array, values: Array, labels: Array, sums: Array, bins: Array) -> int:
    """Bins for categories, in the order of their mean labels. All the rare ones share a bin."""
    fill(sums[0], BINS, 0.0)
    fill(sums[1], BINS, 0.0)
    mean = 0.0
    for i in range(len(values)):
        passed = edges_passed(edges, values[i])
        sums[0, passed], sums[1, passed] = sums[0, passed] + labels[i], sums[1, passed] + 1
        mean += labels[i] / len(values)
    known = edges_passed(edges, np.float32(3e38)) + 1
    for b in range(known):
        sums[0, b] = mean if b % 2 else (sums[0, b] + 10 * mean) / (sums[1, b] + 10)
    for b in range(known):
        bins[b] = 0
        for other in range(known):
            bins[b] += (other == 1 or other % 2 == 0) and sums[0, other] < sums[0, b]
    return known // 2 + 2


@Entry
def plan_bins(
    yard: Yard, sample: Array, ranked: Array, labels: Array, is_category: Array, bins: int
) -> None:
    trees = yard.trees
    for at in range(len(trees.inputs)):
        edges, is_code = trees.edges[at], trees.inputs[at] < 0
        count = _edges(ranked[at], is_category[at], min(bins, 64) if is_code else bins, edges)
        for b in range(BINS):
            trees.bin_of[at, b] = edges_passed(edges, b) if is_code else b
        if is_category[at]:
            count = _rank_categories(
                edges, sample[at], labels, yard.category_sums, trees.bin_of[at]
            )
        yard.bin_counts[at] = count


@Entry
def fill_bins(yard: Yard, values: Array, codes: Array) -> None:
    for i in range(len(values)):
        put_in_bins(yard.trees, values[i], codes[i], yard.bins[i])


@kernel
def _draw_rows(yard: Yard, seed: Any) -> int:
    """Choose rows by the size of their errors, and weigh them to make up for it. Counts them."""
    scores, shares, outputs = yard.scores, yard.shares, len(yard.scores)
    whole = like(scores, 0.0)
    for i in range(0, scores.shape[1], FLOATS):
        top, sum_ = load(scores, (0, i)), like(scores, 0.0)
        for c in range(1, outputs):
            top = greater(load(scores, (c, i)), top)
        for c in range(outputs):
            store(shares, (c, i), quick_exp(load(scores, (c, i)) - top))
            sum_ += load(shares, (c, i))
        for c in range(outputs):
            store(shares, (c, i), load(shares, (c, i)) / sum_)
    for i in range(len(yard.labels)):
        yard.importance[i] = 1 - shares[yard.labels[i], i]
    for i in range(0, scores.shape[1], FLOATS):
        size = sqrt(greater(load(yard.importance, i), 1e-4)) * load(yard.weights, i)
        store(yard.importance, i, size)
        whole += size
    scale, count = np.float32(yard.plan[0].rows_per_tree / total(whole)), 0
    for i in range(len(yard.labels)):
        yard.order[0, count] = i
        count += uniform(seed + np.uint64(i)) < yard.importance[i] * scale
    for i in yard.order[0, :count]:
        weight, curvature = yard.weights[i] / min(yard.importance[i] * scale, 1), np.float32(0.0)
        first = 1 if outputs == 2 else 0
        for c in range(first, outputs):
            share = shares[c, i]
            yard.gradients[i, 1 + c - first] = (share - (yard.labels[i] == c)) * weight
            curvature += share * (1 - share)
        yard.gradients[i, 0] = curvature * weight
    return count


@kernel
def _fill_histogram(yard: Yard, lanes: Any, level: int, start: int, end: int, offers: int) -> None:
    histogram, inputs, starts = yard.histograms[level], yard.offered[0], yard.offered[1]
    for cell in range(0, starts[offers], FLOATS):
        store(histogram, cell, 0.0)
    for i in yard.order[0, start:end]:
        gradient, bins = load_as(lanes, yard.gradients, (i, 0)), yard.bins[i]
        for o in range(np.uint64(offers)):
            cell = starts[o] + np.uint64(bins[inputs[o]]) * np.uint64(len(lanes))
            store(histogram, cell, load_as(lanes, histogram, cell) + gradient)
    yard.plan[0].work += ((end - start) * offers + starts[offers] / len(lanes) * 3) * (
        1 + len(lanes) / 16
    )


@kernel
def _best_split(yard: Yard, lanes: Any, level: int, offers: int) -> tuple[int, int]:
    """The input and the threshold. The input is -1 if no split gains more than chance would."""
    histogram, starts, plan = yard.histograms[level], yard.offered[1], yard.plan[0]
    gradients, step = load_as(lanes, _BUT_FIRST, 0), np.uint64(len(lanes))
    penalty, least = np.float32(plan.penalty), np.float32(plan.least_curvature)
    whole, curvature = gradients * 0.0, np.float32(0.0)
    for cell in range(np.uint64(0), np.uint64(starts[1]), step):
        whole, curvature = whole + load_as(lanes, histogram, cell), curvature + histogram[cell]
    whole *= gradients
    best = np.float32(total(whole * whole) / (curvature + penalty) + plan.least_gain)
    input_, threshold = -1, 0
    for o in range(offers if curvature >= 2 * least else 0):
        left, low = gradients * 0.0, np.float32(0.0)
        for cell in range(np.uint64(starts[o]), np.uint64(starts[o + 1]) - step, step):
            left, low = left + load_as(lanes, histogram, cell) * gradients, low + histogram[cell]
            right, high = whole - left, curvature - low
            a, b = low + penalty, high + penalty
            gain = total(left * left * b + right * right * a)
            if gain > best * a * b and min(low, high) >= least:
                best, input_ = gain / (a * b), np.int64(yard.offered[0, o])
                threshold = np.int64((cell - starts[o]) // step)
    return input_, threshold


@kernel
def _divide(yard: Yard, start: int, end: int, input_: int, threshold: int) -> int:
    """Put the rows that go left first, keeping their order. Returns where the others begin."""
    order, spare, low, high = yard.order[0], yard.order[1], np.uint64(start), np.uint64(0)
    for at in range(np.uint64(start), np.uint64(end)):
        i = order[at]
        order[low] = spare[high] = i
        goes_right = np.uint64(yard.bins[i, input_] > threshold)
        low, high = low + np.uint64(1) - goes_right, high + goes_right
    for at in range(high):
        order[low + at] = spare[at]
    return np.int64(low)


@inline
def _start(yard: Yard, level: int, node: int, start: int, end: int, depth: int) -> None:
    task, fork = yard.tasks[level], yard.trees.forks[node]
    task.node, task.start, task.end, task.depth = node, start, end, depth
    fork.left, fork.input, fork.threshold = node, 0, BINS - 1


@kernel
def _grow(yard: Yard, lanes: Any, rows: int, seed: Any) -> int:
    """Add a tree's forks, and return its depth. Only the smaller child's histogram is counted."""
    plan, offers, starts = yard.plan[0], 0, yard.offered[1]
    for at in range(plan.inputs):
        is_last_chance = not offers and at == plan.inputs - 1
        if uniform(~seed + np.uint64(at)) < plan.input_share or is_last_chance:
            yard.offered[0, offers] = at
            starts[offers + 1] = starts[offers] + yard.bin_counts[at] * len(lanes)
            offers += 1
    root, level, deepest = plan.forks, 0, 0
    plan.forks += 1
    _start(yard, 0, root, 0, rows, 0)
    _fill_histogram(yard, lanes, 0, 0, rows, offers)
    while level >= 0:
        task, input_, threshold = yard.tasks[level], -1, 0
        if task.depth < plan.depth and plan.forks + 2 <= root + len(yard.sums):
            input_, threshold = _best_split(yard, lanes, level, offers)
        if input_ < 0:
            level -= 1
            continue
        fork, left, start, end = yard.trees.forks[task.node], plan.forks, task.start, task.end
        fork.left, fork.input, fork.threshold = left, input_, threshold
        middle, depth = _divide(yard, start, end, input_, threshold), task.depth + 1
        plan.forks, deepest = left + 2, max(deepest, depth)
        left_is_smaller = middle - start < end - middle
        _start(yard, level + left_is_smaller, left, start, middle, depth)
        _start(yard, level + 1 - left_is_smaller, left + 1, middle, end, depth)
        level += 1
        if depth < plan.depth:
            task, smaller, larger = (
                yard.tasks[level],
                yard.histograms[level],
                yard.histograms[level - 1],
            )
            _fill_histogram(yard, lanes, level, np.int64(task.start), np.int64(task.end), offers)
            for cell in range(0, starts[offers], FLOATS):
                store(larger, cell, load(larger, cell) - load(smaller, cell))
    return deepest


@kernel
def _settle(yard: Yard, root: int, depth: int) -> None:
    """Give each node its Newton step, from all of the rows, and add the tree to their scores."""
    plan, trees, sums, reached = yard.plan[0], yard.trees, yard.sums, yard.order[1]
    rows, outputs, first = len(reached), len(yard.scores), 1 if len(yard.scores) == 2 else 0
    for group in range(0, rows, _GROUP):
        fill(reached[group:], min(_GROUP, rows - group), root)
        for _ in range(depth):
            for i in range(np.uint64(group), np.uint64(min(group + _GROUP, rows))):
                reached[i] = descend(trees.forks, reached[i], yard.bins[i])
    for c in range(first, outputs):
        for node in range(plan.forks - root):
            sums[node, 0, c] = sums[node, 1, c] = 0.0
        for i in range(np.uint64(rows)):
            share, node = yard.shares[c, i], np.uint64(reached[i] - root)
            sums[node, 0, c] += (share - (yard.labels[i] == c)) * yard.weights[i]
            sums[node, 1, c] += share * (1 - share) * yard.weights[i]
        for node in range(plan.forks - root - 1, -1, -1):
            left = trees.forks[root + node].left - root
            for part in range(2 if left != node else 0):
                sums[node, part, c] = sums[left, part, c] + sums[left + 1, part, c]
            step = -plan.rate * sums[node, 0, c] / (sums[node, 1, c] + plan.penalty)
            trees.scores[root + node, c] = min(max(step, -2.0), 2.0)
        for i in range(np.uint64(rows)):
            yard.scores[c, i] += trees.scores[reached[i], c]
    plan.work += rows * (depth + 6 * outputs)


@Entry
def boost(yard: Yard, lanes: Any, count: int, work: float) -> None:
    """Add trees until they are `count`, fill the room, or have taken `work`. `lanes` is a tuple that long."""
    plan, trees = yard.plan[0], yard.trees
    while (
        plan.trees <= count and plan.forks + len(yard.sums) <= len(trees.forks) and plan.work < work
    ):
        seed, root = plan.seed + (np.uint64(plan.trees) << np.uint64(32)), plan.forks
        depth = _grow(yard, lanes, _draw_rows(yard, seed), seed)
        _settle(yard, root, depth)
        trees.roots[plan.trees] = root
        plan.trees += 1


@Entry
def try_out(
    trees: Boosted, values: Array, codes: Array, labels: Array, weights: Array, groups: Array,
    credit: Array, gains: Array,
) -> None:  # fmt: skip
    """On fresh rows, sum how much log loss each group of inputs saves, and the squares of that."""
    scores, classes = credit[len(gains)], trees.scores.shape[1]
    for i in range(len(values)):
        put_in_bins(trees, values[i], codes[i], trees.bins)
        add_scores(trees, trees.bins, scores)
        add_credit(trees, trees.bins, groups, credit)
        loss = log_sum(scores, classes) - scores[labels[i]]
        for group in range(len(gains)):
            without, is_used = credit[group], False
            for c in range(classes):
                is_used |= without[c] != 0
                without[c] = scores[c] - without[c]
            if is_used:
                gain = (log_sum(without, classes) - without[labels[i]] - loss) * weights[i]
                gains[group, 0], gains[group, 1] = gains[group, 0] + gain, gains[group, 1] + gain**2
            fill(without, classes, 0.0)
