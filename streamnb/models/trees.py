"""Windowed trees: their layout in the arrays, and the single ID3 tree in plain terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamnb.encoding.events import text_of
from streamnb.kernels import id3
from streamnb.kernels.nodes import CATEGORY, LEAF, NUMBER, TREE, Forest
from streamnb.kernels.shapes import Array
from streamnb.kernels.window import WORDS

from . import vocabulary
from .learner import Learner

DEEPEST = 200
_DROPPED = 2**32 - 1  # stands for a value that has left the vocabulary; no row matches it


def plan_trees(settings: Sequence[Mapping[str, Any]], reserve: int = 0) -> Array:
    """Tree records with these settings, each given its own nodes and rows."""
    trees = np.zeros(len(settings), TREE)
    for tree, fields in zip(trees, settings, strict=True):
        for name, value in fields.items():
            tree[name] = value
    rows = trees["window"] + reserve * trees["uses_reserve"]
    trees["first_row"] = np.cumsum(rows) - rows
    trees["root"] = 2 * (np.cumsum(trees["capacity"]) - trees["capacity"])
    trees["spare"] = trees["root"] + trees["capacity"]
    return trees


class WindowModel(Learner):
    """A model with a window of rows and trees grown from it."""

    def __init__(
        self, trees: Array, ring: int, reserve: int, text: Sequence[str], max_values: int
    ) -> None:
        self._trees, self._positions, self._reserve = trees, ring + reserve, reserve
        super().__init__(text, max_values)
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

    def _registered(self) -> None:
        widths = np.array([WORDS if name in self.text else 1 for name in self.strings], np.int64)
        self.state.window.first_cell[: len(widths)] = np.cumsum(widths) - widths

    def _dropping(self, keep: Array) -> None:
        renumbered = np.append(np.where(keep, np.cumsum(keep) - 1, _DROPPED), _DROPPED)
        for field in "word", "value":
            self.forest.nodes[field] = renumbered.take(self.forest.nodes[field], mode="clip")
        cells = self.state.window.cells
        cells[:] = np.where(keep, np.cumsum(keep) - 1, 0).astype(cells.dtype)[cells]
        for name in self.text & self.strings.keys():  # a text's words have no gaps between them
            words = cells[self.state.window.first_cell[self.strings[name]] :][:WORDS]
            words[:] = np.take_along_axis(words, np.argsort(words == 0, axis=0, kind="stable"), 0)

    def feature_of(self, node: Any) -> str:
        if node["kind"] == NUMBER:
            return list(self.numbers)[int(node["feature"])]
        first_cells = self.state.window.first_cell[: len(self.strings)]
        return list(self.strings)[int(np.searchsorted(first_cells, node["feature"]))]


class ID3Model(WindowModel):
    State = id3.ID3

    def __init__(
        self,
        window: int,
        rebuild_every: int,
        max_depth: int | None,
        validation: float,
        text: Sequence[str],
        max_values: int,
    ) -> None:
        depth = DEEPEST if max_depth is None else max_depth
        tree = {"window": window, "every": rebuild_every, "max_depth": depth, "min_rows": 2}
        tree |= {"capacity": 2 * window + 3}
        super().__init__(
            plan_trees([tree | {"validation": validation}]), window, 0, text, max_values
        )

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        own = {"ranked": self._positions, "pruned_nodes": int(self._trees["capacity"][0])}
        return super()._lengths(room) | own

    def describe(self) -> dict[str, Any]:
        tree = self.forest.trees[0]
        root = self._describe_node(tree["root"])
        held_out = float(tree["held_out"])
        return {
            "rebuilds": int(tree["rebuilds"]),
            "nodes": _count_nodes(root),
            "nodes_before_pruning": max(int(tree["size"]), 1),
            "validation": {
                "weight": held_out,
                "error_before_pruning": float(tree["errors_before"]) / held_out
                if held_out
                else None,
                "error_after_pruning": float(tree["errors_after"]) / held_out if held_out else None,
            },
            "root": root,
        }

    def importances(self) -> tuple[Array, Array]:
        """The gain of each one's splits, by the weight of the rows that they divide."""
        numbers, strings = np.zeros(len(self.numbers)), np.zeros(len(self.strings))
        waiting = [int(self.forest.trees["root"][0])]
        while waiting:
            node = self.forest.nodes[waiting.pop()]
            waiting += range(node["first_child"], node["first_child"] + node["children"])
            if node["kind"] == NUMBER:
                numbers[node["feature"]] += node["gain"] * node["weight"]
            elif node["kind"] != LEAF:
                strings[self.strings[self.feature_of(node)]] += node["gain"] * node["weight"]
        return numbers, strings

    def path(self) -> list[dict[str, Any]]:
        """The nodes that the row just scored went through, each with the branch that it took."""
        path = self.forest.path[0, : self.forest.path_length[0]].tolist() if self.classes else []
        return [
            self._facts(at) | {"branch": None if taken is None else self._branch(at, taken)}
            for at, taken in zip(path, [*path[1:], None], strict=False)
        ]

    def _facts(self, at: int) -> dict[str, Any]:
        node, counts = self.forest.nodes[at], self.forest.counts[at].tolist()
        return {
            "feature": None if node["kind"] == LEAF else self.feature_of(node),
            "gain": float(node["gain"]),
            "entropy": float(node["entropy"]),
            "threshold": float(node["threshold"]) if node["kind"] == NUMBER else None,
            "counts": {text_of(label): counts[c] for label, c in self.classes.items() if counts[c]},
        }

    def _describe_node(self, at: int) -> dict[str, Any]:
        node = self.forest.nodes[at]
        children = range(node["first_child"], node["first_child"] + node["children"])
        return self._facts(at) | {
            "children": [{"branch": self._branch(at, c)} | self._describe_node(c) for c in children]
        }

    def _branch(self, at: int, child: int) -> str:
        """The condition that leads from a node to a child, such as `<= 25`."""
        node = self.forest.nodes[at]
        if node["kind"] == CATEGORY:
            return f"= {self._value(self.forest.nodes['value'][child])}"
        second = child > node["first_child"]
        if node["kind"] == NUMBER:
            return f"{'>' if second else '<='} {node['threshold']:.12g}"
        return f"{'has' if second else 'lacks'} {self._value(node['word'])}"

    def _value(self, entry: int) -> str:
        return (
            "(a dropped value)" if entry == _DROPPED else vocabulary.name_of(self.features, entry)
        )


def _count_nodes(node: dict[str, Any]) -> int:
    return 1 + sum(map(_count_nodes, node["children"]))
