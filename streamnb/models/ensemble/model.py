"""The default model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamnb.features.rows import Rows
from streamnb.kernels.loop import SCORE
from streamnb.models import parameters
from streamnb.models.classifier import Classifier
from streamnb.models.steps import make_steps
from streamnb.text import percent, table

from .arrays import EnsembleArrays
lazy from . import picture

_MOST_EXPLAINED = 256  # features; explaining takes one more scoring for each


class Ensemble(Classifier):
    """Trees on short and long windows and naive Bayes, weighed by how well each is doing now.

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
    ) -> None:
        super().__init__(categorical, text, threshold, max_values, max_megabytes)
        self.seed = parameters.whole("seed", seed, 0, 2**47)
        self.trees = parameters.whole("trees", trees, 1, 100)
        self._state = EnsembleArrays(self)

    def paragraphs(self, described: Mapping[str, Any]) -> Iterator[str]:
        members = sorted(described["members"].items(), key=lambda member: -member[1])
        yield table([("Member", "Weight"), *((name, f"{weight:.3f}") for name, weight in members)])
        features = [(name, percent(share)) for name, share in described["features"].items()]
        yield table([("Feature", "Share of gain"), *features[:30]])

    def _draw(self, figure: Any, described: Mapping[str, Any]) -> None:
        picture.draw(figure, described, self.reliance())

    def _explain(self, row: Rows) -> dict[str, Any]:
        """Each feature's `evidence`: how far each class's log probability would fall without it."""
        (flat,), probabilities = row.events(), self._probabilities(row)
        names = [name for name in self._state.reliance() if name in flat][:_MOST_EXPLAINED]
        rows = Rows.of_events([flat | {name: None} for name in names])
        without = self.run_steps(rows, make_steps(SCORE, np.arange(len(rows))), len(rows))
        falls = np.log(list(probabilities.values())) - np.log(without)
        order: Any = np.argsort(-np.ptp(falls, axis=1), kind="stable") if falls.size else []
        evidence = {
            names[at]: dict(zip(probabilities, falls[at].tolist(), strict=True)) for at in order
        }
        return {"probabilities": probabilities, "evidence": evidence}
