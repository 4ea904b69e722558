"""What the tree and the ensemble share: a window of rows, and trees grown from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamnb.kernels.nodes import LEAF, NODE, NUMBER, TREE, Forest
from streamnb.kernels.shapes import Array
from streamnb.kernels.window import WORDS

from . import arrays, budget
from .learner import Learner

DROPPED = 2**32 - 1  # stands for a value that has left the vocabulary; no row matches it
_FEWEST_NODES = 16


def plan_trees(settings: Sequence[Mapping[str, Any]], reserve: int = 0) -> Array:
    """Tree records with these settings, each given its own nodes and rows."""
    trees = np.zeros(len(settings), TREE)
    for tree, fields in zip(trees, settings, strict=True):
        for name, value in fields.items():
            tree[name] = value
    rows = trees["window"] + reserve * trees["uses_reserve"]
    trees["first_row"] = np.cumsum(rows) - rows
    return _place_nodes(trees)


def _place_nodes(trees: Array) -> Array:
    trees["root"] = 2 * (np.cumsum(trees["capacity"]) - trees["capacity"])
    trees["spare"] = trees["root"] + trees["capacity"]
    return trees


class WindowArrays(Learner):
    def __init__(self, model: Any, trees: Array, ring: int, reserve: int) -> None:
        self._trees, self._positions, self._reserve = trees, ring + reserve, reserve
        super().__init__(model.reader, model.max_values, model.max_megabytes)
        self.state.window.ring["length"] = ring
        self.forest.trees[:] = trees

    @property
    def forest(self) -> Forest:
        forest: Forest = self.state.forest
        return forest

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        trees = self._trees
        return {
            "positions": self._positions,
            "cells": room["strings"] + room["texts"] * (WORDS - 1),
            "links": (self._positions + 1) * (WORDS if room["texts"] else min(room["strings"], 1)),
            "trees": len(trees),
            "nodes": 2 * int(trees["capacity"].sum()),
            "tree_rows": int((trees["window"] + self._reserve * trees["uses_reserve"]).sum()),
            "levels": int(trees["max_depth"].max()) + 1,
        }

    def _widths(self) -> Array:
        """The cells that each string column takes in the window."""
        return np.where(self.features.columns["is_text"][: len(self.strings)], WORDS, 1)

    def _registered(self) -> None:
        widths = self._widths()
        self.state.window.first_cell[: len(widths)] = np.cumsum(widths) - widths

    def _economise(self, room: Mapping[str, int]) -> None:
        """Each node counts every class, so with many classes the trees get fewer nodes."""
        trees, node_bytes = self._trees, NODE.itemsize + 8 * room["classes"]
        before, most = trees["capacity"].sum(), budget.TREES * self.budget / (2 * node_bytes)
        while (
            trees["capacity"].sum() > most and (largest := trees["capacity"].max()) > _FEWEST_NODES
        ):
            trees["capacity"] = np.minimum(trees["capacity"], largest // 2)
        if _place_nodes(trees)["capacity"].sum() < before and hasattr(self, "state"):
            for field in "capacity", "root", "spare":
                self.forest.trees[field] = trees[field]
            for field in "size", "grown", "next":  # each is grown again from its window
                self.forest.trees[field] = 0
            self.forest.nodes[:], self.forest.counts[:] = 0, 0
            self._resize()

    def _dropping_columns(self, numbers: Array, strings: Array) -> None:
        """A node that splits on a dropped column becomes a leaf."""
        nodes, cells = self.forest.nodes, np.repeat(strings, self._widths())
        for splits, kept in (nodes["kind"] == NUMBER, numbers), (nodes["kind"] > NUMBER, cells):
            places = np.flatnonzero(splits)
            lost = places[~kept[nodes["feature"][places]]]
            nodes["feature"][places] = np.maximum(np.cumsum(kept) - 1, 0)[nodes["feature"][places]]
            nodes["kind"][lost], nodes["children"][lost] = LEAF, 0
        arrays.keep_along(self.state, "cells", cells)

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        self._trees["capacity"] = contents["forest.trees"]["capacity"]
        super().restore(header, contents)

    def _dropping_values(self, keep: Array) -> None:
        renumbered = np.append(np.where(keep, np.cumsum(keep) - 1, DROPPED), DROPPED)
        for field in "word", "value":
            self.forest.nodes[field] = renumbered.take(self.forest.nodes[field], mode="clip")
        cells = self.state.window.cells
        cells[:] = np.where(keep, np.cumsum(keep) - 1, 0).astype(cells.dtype)[cells]
        for first in self.state.window.first_cell[self.features.columns["is_text"]]:
            words = cells[first : first + WORDS]  # a text's words have no gaps between them
            words[:] = np.take_along_axis(words, np.argsort(words == 0, axis=0, kind="stable"), 0)

    def feature_of(self, node: Any) -> str:
        if node["kind"] == NUMBER:
            return list(self.numbers)[int(node["feature"])]
        first_cells = self.state.window.first_cell[: len(self.strings)]
        return list(self.strings)[int(np.searchsorted(first_cells, node["feature"]))]
