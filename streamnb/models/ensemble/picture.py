"""Which members and features the ensemble goes by."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from streamnb.pictures import bars


def draw(figure: Figure, described: Mapping[str, Any], reliance: Mapping[str, float]) -> None:
    figure.set_size_inches(11, 1 + 0.24 * max(len(described["members"]), min(len(reliance), 20)))
    members, features = figure.subplots(1, 2)
    bars(
        members,
        dict(sorted(described["members"].items(), key=lambda pair: -pair[1])),
        "Members' weights",
    )
    bars(features, reliance, "Share of the trees' gain", "{:.1%}")
