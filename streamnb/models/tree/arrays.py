"""The tree's arrays, and what they hold in plain terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.features.values import text_of
from streamnb.kernels import id3
from streamnb.kernels.nodes import CATEGORY, LEAF, NUMBER
from streamnb.kernels.shapes import Array
from streamnb.models import vocabulary
from streamnb.models.windows import DROPPED, WindowArrays, plan_trees

DEEPEST = 200


class TreeArrays(WindowArrays):
    State = id3.ID3

    def __init__(self, model: Any) -> None:
        depth, window = DEEPEST if model.max_depth is None else model.max_depth, model.window
        tree = {"window": window, "every": model.rebuild_every, "max_depth": depth, "min_rows": 2}
        tree |= {"capacity": 2 * window + 3, "validation": model.validation}
        super().__init__(model, plan_trees([tree]), window, 0)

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
            "counts": {
                text_of(label): counts[c] for c, label in enumerate(self.classes) if counts[c]
            },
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
        return "(a dropped value)" if entry == DROPPED else vocabulary.name_of(self.features, entry)


def _count_nodes(node: dict[str, Any]) -> int:
    return 1 + sum(map(_count_nodes, node["children"]))
