"""The latest beliefs, and the path of one."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from streamnb.pictures import Picture, heat

_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}


def draw(figure: Figure, described: Mapping[str, Any]) -> None:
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
