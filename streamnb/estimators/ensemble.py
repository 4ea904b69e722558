"""The default model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamnb.encoding.events import encode_events, flatten
from streamnb.kernels.loop import SCORE
from streamnb.models.ensemble import EnsembleModel
from streamnb.models.steps import make_steps

from . import parameters
from .classifier import Classifier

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
    _model: EnsembleModel

    def __init__(
        self,
        seed: int = 0,
        trees: int = 3,
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        threshold: Mapping[Any, float] | None = None,
        max_values: int = 50_000,
    ) -> None:
        super().__init__(categorical, text, threshold, max_values)
        self.seed = parameters.whole("seed", seed, 0, 2**47)
        self.trees = parameters.whole("trees", trees, 1, 100)
        self._model = EnsembleModel(self.trees, self.seed, self.text, self.max_values)

    def explain_one(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """Why: each feature's `evidence` per class, strongest first.

        It is how much a class's log probability would fall if the feature were missing.
        """
        flat = {
            name: value for name, value in flatten(x, self.as_strings).items() if value is not None
        }
        with self._lock:
            probabilities = self.predict_proba_one(x)
            names = [name for name in self._model.reliance() if name in flat][:_MOST_EXPLAINED]
            rows = encode_events([flat | {name: None} for name in names])
            without = self.run_steps(rows, make_steps(SCORE, np.arange(len(rows))), (), len(rows))
        falls = np.log(list(probabilities.values())) - np.log(without)
        order: Any = np.argsort(-np.ptp(falls, axis=1), kind="stable") if falls.size else []
        evidence = {
            names[at]: dict(zip(probabilities, falls[at].tolist(), strict=True)) for at in order
        }
        return {"probabilities": probabilities, "evidence": evidence}
