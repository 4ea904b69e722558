"""What a model has learned, and why it made one prediction."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .canvas import COLOURS, Picture, bars, heat, short
from .tree import draw_path, draw_tree

_MOST_FEATURES, _MOST_CLASSES, _MOST_VALUES = 12, 45, 8
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
Facts = Mapping[str, Any]


def model_picture(described: Facts, reliance: Mapping[str, float]) -> Picture:
    draw = {"nb": _distributions, "id3": draw_tree, "ensemble": _weights, "belief": _beliefs}
    if not described["labels"]:
        return Picture(_nothing)
    return Picture(draw[described["model"]], described, reliance)


def _nothing(figure: Figure) -> None:
    figure.set_size_inches(5, 0.6)
    figure.text(0.02, 0.4, "This model has learned nothing yet.")


def _distributions(figure: Figure, described: Facts, reliance: Mapping[str, float]) -> None:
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
    columns = min(3, max(len(names), 1))
    lines = max(math.ceil(len(names) / columns), 1)
    figure.set_size_inches(
        max(3.8 * columns, 6), 0.8 + lines * (1.3 + 0.12 * len(classes) if many else 2.5)
    )
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, place, title=short(name, 40))
        features = {label: facts["features"].get(name, {}) for label, facts in classes.items()}
        if any("mean" in feature for feature in features.values()):
            (_intervals if many else _densities)(axes, features)
        else:
            _percentages(axes, features)
    if not many and any(axes.lines for axes in figure.axes):
        lines_drawn = next(axes.lines for axes in figure.axes if axes.lines)
        legend = [f"{short(label)} ({facts['share']:.0%})" for label, facts in classes.items()]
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
    axes.set_yticks(range(len(means)), [short(label, 16) for label in features], fontsize=7)
    axes.set(ylim=(len(means), -1), xlabel="mean ± standard deviation")
    axes.locator_params(axis="x", nbins=4)


def _percentages(axes: Any, features: Mapping[str, Facts]) -> None:
    percents = [feature.get("percent", {}) for feature in features.values()]
    totals = {value: sum(p.get(value, 0) for p in percents) for some in percents for value in some}
    values = sorted(totals, key=lambda value: -totals[value])[:_MOST_VALUES]
    grid = np.array([[p.get(value, 0) for value in values] for p in percents])
    texts = [[f"{cell:.0f}%" for cell in line] for line in grid]
    heat(axes, grid / max(grid.max(), 1e-9), list(features), values, texts)


def _weights(figure: Figure, described: Facts, reliance: Mapping[str, float]) -> None:
    figure.set_size_inches(11, 1 + 0.24 * max(len(described["members"]), min(len(reliance), 20)))
    members, features = figure.subplots(1, 2)
    bars(
        members,
        dict(sorted(described["members"].items(), key=lambda pair: -pair[1])),
        "Members' weights",
    )
    bars(features, reliance, "Share of the trees' gain", "{:.1%}")


def _beliefs(figure: Figure, described: Facts, _: Any) -> None:
    beliefs = dict(list(described["latest_keys"].items())[:10]) or {
        "prior": described["settings"]["prior"]
    }
    grid, classes = (
        [list(belief.values()) for belief in beliefs.values()],
        list(map(str, described["labels"])),
    )
    figure.set_size_inches(min(2.5 + 0.8 * len(classes), 11), 1.2 + 0.3 * len(grid))
    axes = figure.add_subplot(title=f"The latest beliefs, of {described['keys']:,} keys")
    heat(axes, grid, list(beliefs), classes, [[f"{p:.1%}" for p in line] for line in grid])


def evidence_picture(explanation: Facts) -> Picture:
    if not explanation["probabilities"]:
        return Picture(_nothing)
    return Picture(draw_path if "path" in explanation else _evidence, explanation)


def _evidence(figure: Figure, explanation: Facts) -> None:
    ranked = dict(sorted(explanation["probabilities"].items(), key=lambda pair: -pair[1]))
    best, second = (*ranked, *ranked)[:2]
    parts = dict(explanation.get("evidence", {}))
    if "prior" in explanation:
        parts["(the prior)"] = explanation["prior"]
    for name in explanation.keys() & {"before", "likelihoods"}:
        parts[name] = {label: math.log(max(p, 1e-300)) for label, p in explanation[name].items()}
    odds = {name: logs[best] - logs[second] for name, logs in parts.items()}
    figure.set_size_inches(11, 1.2 + 0.26 * max(min(len(odds), 20), min(len(ranked), 8)))
    left, right = figure.subplots(1, 2, width_ratios=[1, 2])
    bars(left, ranked, "Probability", "{:.1%}", most=8)
    title = f"Log odds for {short(best, 16)} against {short(second, 16)}"
    bars(right, dict(sorted(odds.items(), key=lambda pair: -abs(pair[1]))), title, "{:+.2f}")


def belief_picture(results: Sequence[str], probabilities: Sequence[float]) -> Picture:
    """`probabilities` has the prior, and then one for each result."""

    def draw(figure: Figure) -> None:
        figure.set_size_inches(7, 3.6)
        axes = figure.add_subplot(title="Probability after each result", ylim=(-0.03, 1.1))
        axes.plot(probabilities, marker="o" if len(results) <= 40 else "")
        axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"])
        if len(results) <= 12:
            axes.set_xticks(range(len(probabilities)), ["prior", *results])
            for at, p in enumerate(probabilities):
                axes.annotate(
                    f"{p:.2%}",
                    (at, p),
                    (0, 7),
                    textcoords="offset points",
                    ha="center",
                    bbox=_BACKING,
                )

    return Picture(draw)
