"""The default model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamnb.errors import SettingsError
from streamnb.features.rows import Rows
from streamnb.kernels.history import SEATS
from streamnb.kernels.work import SCORE
from streamnb.models import parameters
from streamnb.models.classifier import Classifier
from streamnb.models.steps import make_steps
from streamnb.text import listed, percent, table

from .arrays import EnsembleArrays
from .credit import Credit
lazy from . import picture

_MOST_EXPLAINED = 256  # features; explaining takes one more scoring for each


class Ensemble(Classifier):
    """Trees, naive Bayes and the history of each id, weighed by how well each is doing now.

    It needs no tuning and no preprocessing.

    Parameters
    ----------
    seed
        Picks the trees' random features. The same seed always gives the same results.
    trees
        Trees on each long window; the short windows get two thirds as many. Fewer is faster, and
        more is more accurate.
    categorical, text
        Columns to treat so, whatever they look like.
    threshold
        One class and a probability: that class is predicted when it reaches it, and only then.
    history
        The columns whose values each get a history, such as a customer's id. By default the model
        chooses them, and `[]` turns the history off.
    max_megabytes
        The most memory that the model's state may take.
    max_values
        The most categories or words kept per column.

    Examples
    --------
    >>> model = Ensemble()
    >>> for amount in range(100):
    ...     model.learn_one({"amount": amount, "country": "SE"}, "high" if amount >= 50 else "low")
    >>> model.predict_one({"amount": 80, "country": "SE"})
    'high'
    """

    kind = "ensemble"
    observes = forgets = True
    _state: EnsembleArrays

    def __init__(
        self,
        seed: int = 0,
        trees: int = 3,
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        threshold: Mapping[Any, float] | None = None,
        max_values: int = 50_000,
        max_megabytes: int = 1024,
        history: Sequence[str] | None = None,
    ) -> None:
        super().__init__(categorical, text, threshold, max_values, max_megabytes)
        self.seed = parameters.whole("seed", seed, 0, 2**47)
        self.trees = parameters.whole("trees", trees, 1, 100)
        self.history = None if history is None else parameters.columns("history", history)
        if self.history == ["none"]:
            self.history = []
        if len(self.history or ()) >= SEATS:
            raise SettingsError(f"history takes at most {SEATS - 1} columns")
        self._state = EnsembleArrays(self)

    def reliance(self) -> dict[str, float]:
        """The recent trees' gains and the boosted trees', by the weight that each has."""
        with self.lock:
            shares = self._state.reliance()
            if self.classes and (long := (credit := Credit(self._state.memory)).shares()):
                part = min(max(credit.weight, 0), 1)
                shares = {
                    n: (1 - part) * shares.get(n, 0) + part * long.get(n, 0) for n in shares | long
                }
        return {name: float(shares[name]) for name in sorted(shares, key=lambda n: -shares[n])}

    def has_learned(self, column: str) -> bool:
        return super().has_learned(column) or column in self._state.memory.places()

    def losses(self) -> dict[str, int]:
        return super().losses() | {"ids_dropped": self._state.memory.ids_dropped}

    def choices(self) -> dict[str, Any]:
        return {"history": self._state.memory.ids_in_use()}

    def _learned(self) -> dict[str, Any]:
        return super()._learned() | {"features": self.reliance()}

    def paragraphs(self, described: Mapping[str, Any]) -> Iterator[str]:
        members = sorted(described["members"].items(), key=lambda member: -member[1])
        yield table([("Member", "Weight"), *((name, f"{weight:.3f}") for name, weight in members)])
        features = [(name, percent(share)) for name, share in described["features"].items()]
        yield f"Ids with a history: {listed(described['history'], 20) or 'none'}"
        yield table([("Feature", "Share of gain"), *features[:30]])

    def _draw(self, figure: Any, described: Mapping[str, Any]) -> None:
        picture.draw(figure, described, self.reliance())

    def _explain(self, row: Rows) -> dict[str, Any]:
        """Each feature's `evidence`: how far each class's log probability would fall without it.

        The history's features have sentences for names, with what they added in the boosted trees.
        """
        (flat,), probabilities = row.events(), self._probabilities(row)
        names = [name for name in self._state.reliance() if name in flat][:_MOST_EXPLAINED]
        rows = Rows.of_events([flat | {name: None} for name in names])
        rows.notes["times"] = row.notes.get("times", np.full(1, np.nan)).repeat(len(rows))
        without = self.run_steps(rows, make_steps(SCORE, np.arange(len(rows))), len(rows))
        falls = np.log(list(probabilities.values())) - np.log(without)
        effects = dict(zip(names, falls, strict=True))
        credit = Credit(self._state.memory) if probabilities else None
        if credit and credit.weight and len(credit.state.trees.inputs):
            for cause in next(credit.causes(row, 0, _MOST_EXPLAINED)):
                if cause.is_history:
                    shifts = np.pad(cause.effects, (0, len(probabilities) - len(cause.effects)))
                    rest = np.log(np.exp(-shifts) @ list(probabilities.values()))
                    effects[cause.name] = shifts + rest
        evidence = {
            name: dict(zip(probabilities, effects[name].tolist(), strict=True))
            for name in sorted(effects, key=lambda name: -np.ptp(effects[name]))
        }
        return {"probabilities": probabilities, "evidence": evidence}
