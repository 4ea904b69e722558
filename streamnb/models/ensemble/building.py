"""Builds the boosted trees from the long window, on a second thread.

A few scouting trees learn the older rows and are tried on the newest. That shows which ids have a
history that holds up on fresh rows, and only what holds up goes into the real trees. The result
depends on the window alone, so a build that a kill has cut short can simply be done again.
"""

import os
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamnb.kernels import boosting, history
from streamnb.kernels.boosted import BINS, Boosted
from streamnb.kernels.boosting import Yard
from streamnb.kernels.history import BLOCK, PARTS
from streamnb.kernels.reference import call
from streamnb.kernels.shapes import Array, walk
from streamnb.kernels.vectors import FLOATS, padded
from streamnb.models import arrays

SIZES = ("inputs", "boosted_trees", "forks", "outputs")  # the axes of `Boosted`
_STARTS = [0, history.BY_TIME, *range(history.PROFILE, history.TOGETHER, 3)]
_STARTS += range(history.TOGETHER, BLOCK + 1, 2)
PART_OF = np.repeat(np.arange(PARTS), np.diff(_STARTS))  # for each place in a seat's block
ACTIVITY, LABELS, FIRST_PROFILE, FIRST_PAIR = 0, 1, 2, 2 + history.PROFILES

_TREES, _SCOUTS = 100, 18
_SAMPLE_ROWS, _SCOUTED_ROWS = 4096, 32_768
_SURE = 2.5  # standard errors
# History is noisy, and wants small, careful trees. Plain columns may hold a fine, exact pattern.
_WITH_HISTORY = {"depth": 6, "penalty": 10, "least_curvature": 2, "least_gain": 6}
_PLAIN = {"depth": 12, "penalty": 2, "least_curvature": 1, "least_gain": 3}


class Window(NamedTuple):
    values: Array
    codes: Array
    labels: Array
    weights: Array

    def part(self, which: Any) -> Window:
        return Window(*(array[which] for array in self))


@dataclass
class Order:
    """What to build. `work` counts additions to histograms, which take about a nanosecond each."""

    window: Window
    classes: int
    work: float
    scouts: bool
    is_category: Array
    id_columns: list[int]
    profiled: list[int]
    declared: bool  # whether the user has named the ids
    # For each column and then each seat's parts: the log loss that it has saved, and its variance.
    evidence: Array
    most_forks: int
    seed: int


class Built(NamedTuple):
    trees: Boosted
    evidence: Array
    holds_up: Array  # [seat, part]
    chosen: Array  # whether each seat's history holds up


def _columns(window: Window, inputs: Array) -> Array:
    """[input, row]. The raw inputs come first."""
    raw, codes = inputs[inputs >= 0], -1 - inputs[inputs < 0]
    return np.concatenate([window.values.T[raw], window.codes.T[codes]], dtype=np.float32)


def _sample(window: Window) -> Window:
    """Half of it is from the rarer classes, so that the bins are fine where those lie."""
    rarer = np.flatnonzero(window.labels != np.bincount(window.labels).argmax())
    half = min(_SAMPLE_ROWS, 256 + len(window.labels) // 8) // 2
    rows = np.arange(len(window.labels))
    return window.part(np.concatenate([some[:: 1 + len(some) // half] for some in (rows, rarer)]))


def _grow(
    order: Order, window: Window, inputs: Array, work: float, trees: int, first: int = 0
) -> Boosted:
    """If `first` is given, the first third of the trees may use only so many of the inputs."""
    rows, classes, sample = len(window.labels), order.classes, _sample(window)
    style = _WITH_HISTORY if inputs[-1] < 0 else _PLAIN
    lanes = 2 if classes == 2 else max(1 << classes.bit_length(), 8)
    tree_forks = min(rows // 4 + 3, 2 << style["depth"], 4096, order.most_forks // 8)
    lengths = {"inputs": len(inputs), "offers": len(inputs) + 1, "outputs": classes, "lanes": lanes}
    lengths |= {"rows": rows, "padded_rows": padded(rows, FLOATS), "levels": style["depth"] + 2}
    lengths |= {"boosted_trees": trees + 1, "tree_forks": tree_forks, "cells": 0}
    lengths["forks"] = min(1 + tree_forks * trees, order.most_forks)
    yard = arrays.allocate(Yard, lengths, {"trees.inputs": inputs, "labels": window.labels})

    columns, bins = _columns(sample, inputs), min(max(rows // 256, 16), BINS - 2)
    is_category = (inputs >= 0) & order.is_category.take(inputs, mode="clip")
    call(boosting.plan_bins, yard, columns, np.sort(columns), sample.labels, is_category, bins)
    cells = padded(int(yard.bin_counts.sum()) * lanes, FLOATS)
    yard = yard._replace(histograms=np.empty((lengths["levels"], cells), np.float32))
    call(boosting.fill_bins, yard, window.values, window.codes)

    # The oldest rows count half. The first tree is a lone leaf with the classes' shares.
    yard.weights[:rows] = window.weights * np.exp2(np.linspace(-1, 0, rows, dtype=np.float32))
    shares = np.bincount(window.labels, yard.weights[:rows], classes) + 0.5
    yard.scores[:] = (logs := np.log(shares / shares.sum()))[:, None]
    yard.trees.scores[0], yard.trees.forks["threshold"][0] = logs, BINS - 1
    plan, drawn = yard.plan[0], min(rows, 2000 + 0.3 * rows)
    share = min(0.5, (8 / len(inputs)) ** 0.5) if len(inputs) > 8 else 0.8
    # The fewer trees the work allows, the larger the step that each must take.
    each = rows * (8 + 6 * classes) + 4 * drawn * len(inputs) * share * (1 + lanes / 16)
    settings = {"rate": min(7 / min(work / each, trees), 0.6), "rows_per_tree": drawn}
    for name, value in (style | settings | {"trees": 1, "forks": 1, "seed": order.seed}).items():
        plan[name] = value
    if first:
        plan["inputs"], plan["input_share"] = first, 1
        call(boosting.boost, yard, (0,) * lanes, trees // 3, work / 2)
    plan["inputs"], plan["input_share"] = len(inputs), share
    call(boosting.boost, yard, (0,) * lanes, trees, float(work))
    lengths |= {"boosted_trees": int(plan["trees"]), "forks": int(plan["forks"])}
    grown: Boosted = arrays.allocate(Boosted, lengths, {name: a for name, _, a in walk(yard.trees)})
    return grown


def _scout(order: Order, inputs: Array, groups: Array) -> Array:
    """The raw columns go first, so a history gets credit only for what they cannot explain."""
    window = order.window.part(slice(-_SCOUTED_ROWS, None))
    older, raw = len(window.labels) * 3 // 4, int((inputs >= 0).sum())
    trees = _grow(order, window.part(slice(older)), inputs, order.work / 4, _SCOUTS, raw)
    evidence, credit = (
        np.zeros_like(order.evidence),
        np.zeros((len(order.evidence) + 1, order.classes)),
    )
    call(boosting.try_out, trees, *window.part(slice(older, None)), groups, credit, evidence)
    return evidence


def _choose(order: Order, evidence: Array) -> tuple[Array, Array, Array]:
    """Which groups of inputs the trees get, which parts hold up, and which seats do."""
    columns, gains, errors = len(order.is_category), evidence[:, 0], np.sqrt(evidence[:, 1])
    parts, doubts = (each[columns:].reshape(-1, PARTS) for each in (gains, errors))
    holds_up = (parts > _SURE * doubts) & (parts > 0.01 * np.maximum(gains, 0).sum())
    chosen = holds_up.any(axis=1) | order.declared
    chosen[1:-1] |= holds_up[:, FIRST_PAIR : FIRST_PAIR + max(len(parts) - 2, 0)].any(axis=0)
    offered, raw = chosen[:, None] & (parts > -doubts), np.ones(columns, bool)
    offered[:, FIRST_PAIR:] &= parts[:, FIRST_PAIR:] > 0
    if chosen[1:].any():
        offered |= parts > doubts
        offered[:, LABELS] = True  # an id's labels may begin to matter at any time
    for seat, column in enumerate(order.id_columns, 1):
        if chosen[seat] and gains[column] < max(parts[seat].sum(), 0) + 2 * errors[column]:
            raw[column] = False  # the history says more than the value itself, so it is an id
            if column in order.profiled:
                offered[1:, FIRST_PROFILE + order.profiled.index(column)] = False
    return np.r_[raw, offered.ravel()], holds_up, chosen


def build(order: Order) -> Built:
    columns, codes = len(order.is_category), np.arange(order.window.codes.shape[1])
    inputs = np.r_[np.arange(columns), -1 - codes]
    groups = np.r_[np.arange(columns), columns + codes // BLOCK * PARTS + PART_OF[codes % BLOCK]]
    sample = _columns(_sample(order.window), inputs)
    sample[columns:][sample[columns:] == 0] = np.nan
    varies, missing = (
        np.fmin.reduce(sample, axis=1) < np.fmax.reduce(sample, axis=1),
        np.isnan(sample[:columns]),
    )
    varies[:columns] |= missing.any(axis=1) & ~missing.all(axis=1)
    inputs, groups, evidence = inputs[varies], groups[varies], order.evidence
    if order.scouts and (inputs < 0).any():  # earlier findings fade
        evidence = evidence * [0.7, 0.7**2] + _scout(order, inputs, groups)
    used, holds_up, chosen = _choose(order, evidence)
    if len(inputs := inputs[used[groups]]):
        trees = _grow(order, order.window, inputs, order.work, _TREES)
    else:
        trees = arrays.allocate(Boosted, dict.fromkeys(SIZES, 0), {})
    return Built(trees, evidence, holds_up, chosen)


class Build:
    """A build under way. A process that ends does not wait for it."""

    def __init__(self, order: Order) -> None:
        self.process, self.future = os.getpid(), Future[Built]()
        threading.Thread(target=self._work, args=(order,), daemon=True).start()

    def _work(self, order: Order) -> None:
        try:
            self.future.set_result(build(order))
        except BaseException as error:
            self.future.set_exception(error)
