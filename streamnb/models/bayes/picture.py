"""Each feature's distribution by class."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from streamnb.pictures import COLOURS, distinct_short, heat, short

_MOST_FEATURES, _MOST_CLASSES, _MOST_VALUES = 12, 45, 8
Facts = Mapping[str, Any]


def draw(figure: Figure, described: Facts, reliance: Mapping[str, float]) -> None:
    title, classes = "Each feature by class", described.get("classes")
    if classes is None:
        key, classes = next(iter(described["latest_keys"].items()))
        title += f", for the latest key ({short(key)})"
    if len(classes) > _MOST_CLASSES:
        title += f", for the {_MOST_CLASSES} commonest of {len(classes):,} classes"
        classes = dict(sorted(classes.items(), key=lambda pair: -pair[1]["weight"])[:_MOST_CLASSES])
    names = [
        name for name in reliance if any(name in facts["features"] for facts in classes.values())
    ]
    many = len(classes) > len(COLOURS)
    most = _MOST_FEATURES // (2 if len(classes) > 20 else 1)
    if len(names) > most:
        title += f": the {most} most telling of {len(names):,} features"
    names = names[:most]
    titles = distinct_short(names, 40)
    columns = min(3, max(len(names), 1))
    lines = max(math.ceil(len(names) / columns), 1)
    figure.set_size_inches(
        max(3.8 * columns, 6), 0.8 + lines * (1.3 + 0.12 * len(classes) if many else 2.5)
    )
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, place, title=titles[place - 1])
        features = {label: facts["features"].get(name, {}) for label, facts in classes.items()}
        if any("mean" in feature for feature in features.values()):
            (_intervals if many else _densities)(axes, features)
        else:
            _percentages(axes, features)
    if not many and any(axes.lines for axes in figure.axes):
        lines_drawn = next(axes.lines for axes in figure.axes if axes.lines)
        legend = [
            f"{name} ({facts['share']:.0%})"
            for name, facts in zip(distinct_short(classes, 24), classes.values(), strict=True)
        ]
        figure.legend(lines_drawn, legend, loc="outside lower center", ncols=min(len(legend), 4))


def _densities(axes: Any, features: Mapping[str, Facts]) -> None:
    """Each curve has the same height, so that a narrow class does not flatten the others."""
    for feature in features.values():
        if "bins" in feature:
            axes.plot(
                *zip(*((b["centre"], b["percent"]) for b in feature["bins"]), strict=True),
                marker=".",
            )
        elif feature.get("variance") is None:
            axes.plot([], [])
        else:
            z = np.linspace(-3.2, 3.2, 81)
            x = feature["mean"] + z * math.sqrt(feature["variance"])
            (line,) = axes.plot(x, np.exp(-z * z / 2))
            axes.fill_between(
                x, np.exp(-z * z / 2), color=line.get_color(), alpha=0.12, linewidth=0
            )
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=5)


def _intervals(axes: Any, features: Mapping[str, Facts]) -> None:
    means = [feature.get("mean", math.nan) for feature in features.values()]
    spreads = [math.sqrt(feature.get("variance", 0)) for feature in features.values()]
    axes.errorbar(means, range(len(means)), xerr=spreads, fmt="o", markersize=3, linewidth=1)
    axes.set_yticks(range(len(means)), distinct_short(features, 16), fontsize=7)
    axes.set(ylim=(len(means), -1), xlabel="mean ± standard deviation")
    axes.locator_params(axis="x", nbins=4)


def _percentages(axes: Any, features: Mapping[str, Facts]) -> None:
    percents = [feature.get("percent", {}) for feature in features.values()]
    totals = {value: sum(p.get(value, 0) for p in percents) for some in percents for value in some}
    values = sorted(totals, key=lambda value: -totals[value])[:_MOST_VALUES]
    grid = np.array([[p.get(value, 0) for value in values] for p in percents])
    texts = [[f"{cell:.0f}%" for cell in line] for line in grid]
    heat(axes, grid / max(grid.max(), 1e-9), list(features), values, texts)
