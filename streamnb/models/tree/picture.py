"""A tree as a diagram, from left to right, which leaves room for long names."""

import heapq
from collections.abc import Mapping
from itertools import count
from typing import Any

from matplotlib.figure import Figure

from streamnb.pictures import COLOURS, GREY, short

_MOST_LEAVES, _MOST_LEVELS, _MOST_BRANCHES = 20, 4, 8
Node = Mapping[str, Any]


def _weight(node: Node) -> float:
    return float(sum(node["counts"].values()))


def _branches(node: Node) -> list[Node]:
    children: list[Node] = node["children"]
    return (
        children
        if len(children) <= _MOST_BRANCHES
        else sorted(children, key=_weight, reverse=True)[:_MOST_BRANCHES]
    )


def _opened(root: Node) -> set[int]:
    """The nodes whose children are drawn: the heaviest, as far as there is room."""
    opened, leaves, order = set(), 1, count()
    waiting = [(0.0, next(order), 0, root)]
    while waiting:
        _, _, level, node = heapq.heappop(waiting)
        children = _branches(node)
        if children and level < _MOST_LEVELS and leaves + len(children) - 1 <= _MOST_LEAVES:
            opened.add(id(node))
            leaves += len(children) - 1
            for child in children:
                heapq.heappush(waiting, (-_weight(child), next(order), level + 1, child))
    return opened


def _box(
    axes: Any, x: float, y: float, heading: str, node: Node, labels: list[str], note: str = ""
) -> None:
    counts = sorted(node["counts"].items(), key=lambda pair: -pair[1])
    tally = ", ".join(f"{short(label, 10)}: {weight:,.6g}" for label, weight in counts[:2])
    lines = [heading, tally + (", …" if len(counts) > 2 else "")]
    if node["feature"] is not None:
        lines.append(f"{note}{short(node['feature'], 14)}, gain {node['gain']:.3f}")
    colour = COLOURS[labels.index(counts[0][0])] if counts and len(labels) <= len(COLOURS) else GREY
    box = {
        "boxstyle": "round,pad=0.35",
        "facecolor": "white",
        "edgecolor": colour,
        "linewidth": 1.5,
    }
    axes.text(x, y, "\n".join(lines), bbox=box, fontsize=7.5, va="center")


def draw_tree(figure: Figure, described: Mapping[str, Any]) -> None:
    root, axes = described["root"], figure.add_subplot()
    opened, rows, labels = _opened(root), count(), list(root["counts"])
    levels = []

    def place(node: Node, heading: str, level: int) -> float:
        children = _branches(node) if id(node) in opened else []
        ys = [
            place(child, f"{short(node['feature'], 14)} {short(child['branch'], 16)}", level + 1)
            for child in children
        ]
        y = (ys[0] + ys[-1]) / 2 if ys else float(next(rows))
        for child_y in ys:
            axes.plot(
                [level + 0.1, level + 0.93, level + 0.93, level + 1],
                [y, y, child_y, child_y],
                color=GREY,
                linewidth=1,
            )
        _box(axes, level, y, heading, node, labels, "by " if children else "goes on by ")
        levels.append(level)
        return y

    place(root, "all rows", 0)
    height, width = next(rows), max(levels) + 1
    part = (
        f", of which the heaviest {len(levels)} are drawn"
        if len(levels) < described["nodes"]
        else ""
    )
    axes.set(
        title=f"A tree of {described['nodes']:,} nodes{part}",
        xlim=(-0.05, width),
        ylim=(height - 0.4, -0.6),
    )
    axes.axis("off")
    figure.set_size_inches(max(2.3 * width, 5), 0.6 + 0.58 * height)


def draw_path(figure: Figure, explanation: Mapping[str, Any]) -> None:
    path, probabilities, axes = (
        explanation["path"],
        explanation["probabilities"],
        figure.add_subplot(),
    )
    headings = ["all rows", *(f"{short(n['feature'])} {short(n['branch'])}" for n in path[:-1])]
    axes.plot([0.05] * len(path), range(len(path)), color=GREY, linewidth=1)
    for level, (heading, node) in enumerate(zip(headings, path, strict=True)):
        _box(axes, 0.02, level, heading, node, list(path[0]["counts"]), "by ")
    best = max(probabilities, key=probabilities.get)
    axes.set(
        title=f"The path to {short(best)} ({probabilities[best]:.1%})",
        xlim=(0, 1),
        ylim=(len(path) - 0.4, -0.6),
    )
    axes.axis("off")
    figure.set_size_inches(4.5, 0.6 + 0.66 * len(path))
