"""The ensemble's members, and which of them carry the weight."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.kernels import ensemble
from streamnb.kernels.adagrad import VALUE
from streamnb.kernels.forest import SPREAD
from streamnb.kernels.mixer import PACES, trust_in
from streamnb.kernels.neighbours import HORIZONS
from streamnb.kernels.network import UNITS
from streamnb.kernels.shapes import Array
from streamnb.kernels.vectors import DOUBLES, padded
from streamnb.models.bayes.arrays import layer, uncount
from streamnb.models.windows import WindowArrays, plan_trees

# Each window's length, and the fewest rows that a node of its trees may split.
WINDOWS = {32: 2, 256: 4, 2048: 8, 16_384: 16}
# What each naive Bayes member keeps of a class at each row of that class. The last one's evidence
# per feature also goes to the mixer.
KEEPS = (0.9, 0.9995)
_RESERVE = 1024  # rows of rare classes, beyond the longest window
_MOST_NODES = 4096


class EnsembleArrays(WindowArrays):
    State = ensemble.Ensemble

    def __init__(self, model: Any) -> None:
        self.seed, trees, seed = model.seed, model.trees, model.seed
        settings: list[dict[str, int]] = []
        for window, min_rows in WINDOWS.items():
            count = trees if window > 1000 else trees - trees // 3
            for place in range(count):
                # A window's trees are rebuilt in turn, so one of them is always fresh.
                tree = {"window": window, "every": window, "phase": window * place // count}
                tree |= {"max_depth": 14, "min_rows": min_rows, "tries": 1}
                tree |= {"capacity": min(2 * window + 3, _MOST_NODES)}
                tree |= {
                    "uses_reserve": window == max(WINDOWS),
                    "random": seed << 16 | len(settings),
                }
                settings.append(tree)
        self.members = [f"trees on {tree['window']:,} rows" for tree in settings]
        self.members += [f"naive Bayes, keeping {keep}" for keep in KEEPS] + ["linear", "network"]
        self.members += [f"neighbours in {rows:,} rows" for rows in HORIZONS for _ in range(2)]
        planned = plan_trees(settings, _RESERVE)
        super().__init__(model, planned, max(WINDOWS) + SPREAD, _RESERVE)
        for at, keep in enumerate(KEEPS):
            self.state.bayes.layers[at] = layer(1.0, 0.1, 1.0, keep, 0.9998)
        self.state.mixer.is_member[: len(self.members)] = 1
        self.state.mixer.members[:, VALUE, len(self.members)] = 1  # at first, the members' mean
        self.state.network.bias[:] = np.linspace(-0.5, 0.5, UNITS)

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        return super()._lengths(room) | {
            "ranked": 0,
            "pruned_nodes": 0,
            "bins": 0,
            "layers": len(KEEPS),
            "padded_members": padded(len(self.members) + 1, DOUBLES),
            "padded_classes": padded(room["classes"], DOUBLES),
            "padded_strings": padded(room["strings"], DOUBLES),
        }

    def _registered(self) -> None:
        """The network's first weights for a new column or class depend on its number alone."""
        super()._registered()
        network = self.state.network
        layers = (
            (network.numbers[: len(self.numbers)], 0.3),
            (network.outputs[: len(self.classes)], 0.2),
        )
        for side, (weights, spread) in enumerate(layers):
            for at in np.flatnonzero(~weights.any(axis=1)).tolist():
                weights[at] = np.random.default_rng([self.seed, side, at]).normal(0, spread, UNITS)

    def _dropping_values(self, keep: Array) -> None:
        super()._dropping_values(keep)
        uncount(self.state.bayes, self.features, keep)
        near = self.state.near
        numbers, axes = near.counts[0].tolist()
        categories = near.points[: len(near.labels) * axes].reshape(-1, max(axes, 1), 16)[
            :, numbers:
        ]
        categories[:] = np.where(keep, np.cumsum(keep) - 1, 0).take(
            categories.astype(int), mode="clip"
        )

    def _dropping_columns(self, numbers: Array, strings: Array) -> None:
        super()._dropping_columns(numbers, strings)
        self.state.near.counts[:] = self.state.useful.favourite_count[:] = (
            0  # until the next review
        )

    def member_weights(self) -> dict[str, float]:
        """Each kind of member's weight in the sum of log probabilities."""
        mixer, count = self.state.mixer, len(self.members)
        trust = np.array([trust_in.py_func(mixer.loss, pace) for pace in range(PACES)])  # type: ignore[attr-defined]
        weights = trust @ mixer.members[:, VALUE] / trust.sum()
        own = weights[:count] + (weights[count] - weights[:count].sum()) / count
        names = np.array(self.members)
        return {name: float(own[names == name].sum()) for name in dict.fromkeys(self.members)}

    def importances(self) -> tuple[Array, Array]:
        """The gain that each has brought the trees lately."""
        return self.state.useful.numbers, self.state.useful.strings

    def describe(self) -> dict[str, Any]:
        return {"members": self.member_weights(), "features": self.reliance()}
