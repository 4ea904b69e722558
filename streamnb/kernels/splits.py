"""Finds the split of one node that leaves the least entropy.

Costs are weight x entropy in bits, summed over the branches. Rows that lack the feature either take
a branch of their own or, in ID3 proper, stop at the node and gain nothing.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .jit import inline, kernel
from .maths import fill, x_log_x
from .shapes import Array, Shape, record

BINS = 16
_TIE = 1e-10  # of the node's weight: the first of two equal splits wins, whatever the rounding

# The node being split: its rows' and classes' counts, its own cost, and the best split so far.
SEARCH = record(
    rows="i8", classes="i8", weight="f8", cost="f8", missing_branch="?",
    best="f8", penalty="f8", kind="u1", feature="i8", threshold="f8", word="u4",
)  # fmt: skip
GROUP = record(entry="u4", last="i4", rows="u4")
LINK = record(row="u4", previous="i4")


class Workshop(NamedTuple):
    """Working space for one node. Classes are renumbered, as deep nodes have few of them."""

    search: Annotated[Array, Shape(1, dtype=SEARCH, scratch=True)]
    local_class: Annotated[Array, Shape("classes", dtype="u4", scratch=True)]
    tallies: Annotated[Array, Shape(4, "classes", scratch=True)]
    histogram: Annotated[Array, Shape("classes", BINS + 1, scratch=True)]
    bin_costs: Annotated[Array, Shape(2, BINS + 1, scratch=True)]
    positions: Annotated[Array, Shape("positions", dtype="u4", scratch=True)]
    labels: Annotated[Array, Shape("positions", dtype="u4", scratch=True)]
    weights: Annotated[Array, Shape("positions", scratch=True)]
    values: Annotated[Array, Shape("positions", scratch=True)]
    branch: Annotated[Array, Shape("positions", dtype="u4", scratch=True)]
    spare: Annotated[Array, Shape("positions", dtype="u4", scratch=True)]
    ranked: Annotated[Array, Shape("numbers", "ranked", dtype="u4", scratch=True)]
    sort_keys: Annotated[Array, Shape("ranked", dtype="u8", scratch=True)]
    digit_counts: Annotated[Array, Shape(256, dtype="u4", scratch=True)]
    group_of: Annotated[Array, Shape("values", dtype="u4", scratch=True)]
    groups: Annotated[Array, Shape("links", dtype=GROUP, scratch=True)]
    links: Annotated[Array, Shape("links", dtype=LINK, scratch=True)]
    errors: Annotated[Array, Shape("pruned_nodes", 2, scratch=True)]


ALL, LOW, HIGH, ABSENT = range(4)  # the rows of `tallies`


@inline
def cost_of(counts: Array, classes: int) -> float:
    total = parts = 0.0
    for c in range(classes):
        total += counts[c]
        parts += x_log_x(counts[c])
    return x_log_x(total) - parts


@inline
def _absent_cost(search: Any, tallies: Array) -> float:
    """The cost of the rows in `tallies[ABSENT]`. Leaves all other rows in `tallies[HIGH]`."""
    for c in range(search.classes):
        tallies[HIGH, c] = tallies[ALL, c] - tallies[ABSENT, c]
    if search.missing_branch:
        return cost_of(tallies[ABSENT], search.classes)
    return search.cost - cost_of(tallies[HIGH], search.classes)


@inline
def _improves(search: Any, cost: float) -> bool:
    better = cost < search.best - _TIE * search.weight
    if better:
        search.best = cost
    return better


@inline
def between(low: float, high: float) -> float:
    middle = low + (high - low) / 2
    return middle if middle < high else low


@kernel
def try_every_threshold(shop: Workshop, column: Array, ranked: Array, samples: Array) -> bool:
    """`ranked` holds the node's positions in rising order of `column`, missing ones last."""
    search, tallies, present = shop.search[0], shop.tallies, len(ranked)
    fill(tallies[LOW], search.classes, 0.0)
    fill(tallies[ABSENT], search.classes, 0.0)
    while present and math.isnan(column[ranked[present - 1]]):
        present -= 1
        sample = samples[ranked[present]]
        tallies[ABSENT, shop.local_class[sample.label]] += sample.weight
    absent = _absent_cost(search, tallies)
    low = high = parts = 0.0
    for c in range(search.classes):
        high += tallies[HIGH, c]
        parts += x_log_x(tallies[HIGH, c])
    found = False
    for i in range(present - 1):
        c, weight = shop.local_class[samples[ranked[i]].label], samples[ranked[i]].weight
        left, right = tallies[LOW, c], tallies[HIGH, c]
        parts += x_log_x(left + weight) - x_log_x(left) + x_log_x(right - weight) - x_log_x(right)
        tallies[LOW, c], tallies[HIGH, c] = left + weight, right - weight
        low, high = low + weight, high - weight
        here, following = column[ranked[i]], column[ranked[i + 1]]
        if here < following and _improves(search, absent + x_log_x(low) + x_log_x(high) - parts):
            search.threshold, found = between(here, following), True
    return found


@kernel
def try_bins(shop: Workshop, column: Array) -> bool:
    """Try the edges of equal-width bins over the node's own range."""
    search, tallies, values, histogram = shop.search[0], shop.tallies, shop.values, shop.histogram
    least, greatest = np.inf, -np.inf
    for i in range(search.rows):
        x = values[i] = column[shop.positions[i]]
        least = x if x < least else least
        greatest = x if x > greatest else greatest
    if least > greatest:
        return False
    bins = min(BINS, 2 + search.rows // 2) if greatest > least else 1
    # Slightly off whole numbers, so that rounding cannot move whole values across an edge.
    scale = (bins - 0.000137) / max(greatest - least, 1e-300)
    for c in range(search.classes):
        fill(histogram[c], BINS + 1, 0.0)
    for i in range(search.rows):
        place = (values[i] - least) * scale
        histogram[shop.labels[i], np.uint32(place if place < BINS else BINS)] += shop.weights[i]
    for c in range(search.classes):
        tallies[ABSENT, c] = histogram[c, BINS]
    absent = _absent_cost(search, tallies)
    lows, parts, total = shop.bin_costs[0], shop.bin_costs[1], 0.0
    edges = max(bins - 1, 1)
    fill(lows, BINS, 0.0)
    fill(parts, BINS, 0.0)
    for c in range(search.classes):
        left, whole = 0.0, tallies[HIGH, c]
        total += whole
        for b in range(edges):
            left += histogram[c, b]
            lows[b] += left
            parts[b] += x_log_x(left) + x_log_x(whole - left)
    if greatest == least and total >= search.weight * (1 - _TIE):
        return False
    found = False
    for b in range(edges):
        if _improves(search, absent + x_log_x(lows[b]) + x_log_x(total - lows[b]) - parts[b]):
            search.threshold, found = least + (b + 1) / scale, True
    return found


@kernel
def group(shop: Workshop, cells: Array) -> int:
    """Chain the node's rows by the values in `cells`. Group 0 has the rows with none.

    Returns the number of groups, and leaves each row's last group in `branch`.
    """
    groups, links, count, linked = shop.groups, shop.links, 1, 0
    groups[0].entry, groups[0].last, groups[0].rows = 0, -1, 0
    for i in range(shop.search[0].rows):
        for cell in range(len(cells)):
            entry = cells[cell, shop.positions[i]]
            if cell and not entry:
                break
            g = shop.group_of[entry]
            if entry and not g:
                g = shop.group_of[entry] = np.uint32(count)
                groups[g].entry, groups[g].last, groups[g].rows = entry, -1, 0
                count += 1
            links[linked].row, links[linked].previous = i, groups[g].last
            groups[g].last = linked
            groups[g].rows += 1
            shop.branch[i] = g
            linked += 1
    for g in range(count):
        shop.group_of[groups[g].entry] = 0
    return count


@inline
def _tally(shop: Workshop, g: int, counts: Array) -> None:
    fill(counts, shop.search[0].classes, 0.0)
    link = shop.groups[g].last
    while link >= 0:
        row = shop.links[link].row
        counts[shop.labels[row]] += shop.weights[row]
        link = shop.links[link].previous


@kernel
def try_categories(shop: Workshop, groups: int, penalty: float) -> bool:
    """One branch per group. `penalty` offsets the gain that many branches get by chance."""
    search = shop.search[0]
    branches = groups - 1 + (search.missing_branch and shop.groups[0].rows > 0)
    if branches < 2:
        return False
    _tally(shop, 0, shop.tallies[ABSENT])
    cost = _absent_cost(search, shop.tallies)
    for g in range(1, groups):
        _tally(shop, g, shop.tallies[LOW])
        cost += cost_of(shop.tallies[LOW], search.classes)
    charge = penalty * (branches - 2) * search.weight / search.rows
    if not _improves(search, cost + charge):
        return False
    search.penalty = charge
    return True


@kernel
def try_words(shop: Workshop, groups: int) -> bool:
    """Split on whether one word is present."""
    search, tallies, found = shop.search[0], shop.tallies, False
    for g in range(1, groups):
        if min(2, search.rows // 4) <= shop.groups[g].rows < search.rows:
            _tally(shop, g, tallies[LOW])
            for c in range(search.classes):
                tallies[HIGH, c] = tallies[ALL, c] - tallies[LOW, c]
            cost = cost_of(tallies[LOW], search.classes) + cost_of(tallies[HIGH], search.classes)
            if _improves(search, cost):
                search.word, found = shop.groups[g].entry, True
    return found


@kernel
def rank(column: Array, order: Array, shop: Workshop) -> None:
    """Sort positions by their values, missing ones last: a radix sort on the floats' bits."""
    n, tallies, keys = len(order), shop.digit_counts, shop.sort_keys
    source, target, varying = order, shop.spare[:n], np.uint64(0)
    for i in range(n):
        x = column[order[i]]
        bits = np.float64(x + 0.0).view(np.uint64) if x == x else np.uint64(2**63 - 1)
        keys[order[i]] = bits ^ (np.uint64(np.int64(bits) >> 63) | np.uint64(2**63))
        varying |= keys[order[i]] ^ keys[order[0]]
    for shift in range(np.uint64(0), np.uint64(64), np.uint64(8)):
        if varying >> shift & np.uint64(255):
            fill(tallies, 256, 0)
            for i in range(n):
                tallies[keys[source[i]] >> shift & np.uint64(255)] += 1
            start = 0
            for digit in range(256):
                tallies[digit], start = start, start + tallies[digit]
            for i in range(n):
                byte = keys[source[i]] >> shift & np.uint64(255)
                target[tallies[byte]] = source[i]
                tallies[byte] += 1
            source, target = target, source
    for i in range(n):
        order[i] = source[i]
