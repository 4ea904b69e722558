"""Naive Bayes over numbers, categories and text."""

import copy
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from streamnb.errors import SettingsError
from streamnb.models import parameters
from streamnb.models.classifier import Traceable

from .arrays import BayesArrays
from .merging import merge
lazy from . import description, picture

_SMALLEST_LOG = -600  # likelihoods past e^±600 are rescaled before they leave a float's range


class NaiveBayes(Traceable):
    """Naive Bayes: Gaussian for numbers, Laplace counts for categories and words.

    Parameters
    ----------
    alpha
        Laplace smoothing, added to every count.
    shrinkage
        How many rows' worth of a feature's overall variance each class starts with. 0 gives the
        plain maximum-likelihood variance.
    priors
        A probability per class, or "uniform". Classes left out share what remains. By default
        priors are learned. It can be changed on a trained model.
    half_life
        After this many more rows, a row counts half. By default nothing is forgotten.
    bins
        Count numbers in this many adaptive bins, in place of the Gaussian.
    categorical, text
        Columns to treat so, whatever they look like.
    threshold
        One class and a probability: that class is predicted when it reaches it, and only then.
    max_megabytes
        The most memory that the model's state may take.
    max_values
        The most categories or words kept per column, over all keys.
    key, max_keys
        Keep one model per value of this column, for at most so many values.

    Examples
    --------
    >>> model = NaiveBayes()
    >>> model.learn_one({"amount": 12.5, "country": "SE"}, "ok")
    >>> model.learn_one({"amount": 950.0, "country": "XX"}, "fraud")
    >>> model.predict_one({"amount": 900.0})
    'fraud'
    """

    kind = "nb"
    _state: BayesArrays

    def __init__(
        self,
        alpha: float = 1.0,
        shrinkage: float = 0.1,
        priors: Mapping[Any, float] | str | None = None,
        half_life: float | None = None,
        bins: int | None = None,
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        threshold: Mapping[Any, float] | None = None,
        max_values: int = 100_000,
        key: str | None = None,
        max_keys: int = 100_000,
        max_megabytes: int = 1024,
    ) -> None:
        super().__init__(categorical, text, threshold, max_values, max_megabytes, key)
        self.alpha = parameters.number("alpha", alpha, 0, 1e30)
        self.shrinkage = parameters.number("shrinkage", shrinkage, 0, 1e30)
        self.half_life = (
            None if half_life is None else parameters.number("half_life", half_life, 0.1)
        )
        self.bins = None if bins is None else parameters.whole("bins", bins, 2, 1024)
        self.key = key
        self.max_keys = parameters.whole("max_keys", max_keys, 1, 2**31)
        self._state = BayesArrays(self)
        self.priors = priors

    @property
    def priors(self) -> Mapping[Any, float] | str | None:
        return self._priors

    @priors.setter
    def priors(self, priors: Mapping[Any, float] | str | None) -> None:
        if priors is not None and priors != "uniform":
            priors = parameters.probabilities("priors", priors)
            if (total := sum(priors.values())) > 1 + 1e-6:
                raise SettingsError(f"priors must sum to at most 1, but they sum to {total:.6g}")
        with self.lock:
            self._priors = priors
            self._state.set_priors(priors)

    def merge(self, other: NaiveBayes) -> Self:
        """Add what another model has learned, as if this one had seen its rows too."""
        if not isinstance(other, NaiveBayes):
            raise SettingsError(
                f"only naive Bayes models can be merged, not {type(other).__name__}"
            )
        for name, ours in self.parameters().items():
            theirs = getattr(other, name)
            if name in ("text", "categorical"):
                ours, theirs = sorted(ours), sorted(theirs)
            if ours != theirs:
                raise SettingsError(f"their settings differ: {name} is {ours!r} and {theirs!r}")
        if self.half_life is not None:
            raise SettingsError(
                "models that forget cannot be merged, as their rows have no shared order"
            )
        if self.key is not None:
            raise SettingsError(
                "models per key cannot be merged; give each key's events to one model"
            )
        other = copy.deepcopy(other)  # so that its lock is not needed while ours is held
        with self.lock:
            for name in self.reader.types.keys() & other.reader.types.keys():
                types = {self.reader.types[name], other.reader.types[name]}
                if len(types) > 1 and types != {"category", "code"}:
                    raise SettingsError(
                        f"column {name!r} is read as {' and as '.join(sorted(types))}"
                    )
            dropped = self._state.values_dropped + other._state.values_dropped
            merge(self._state, other._state)
            self.reader.layout = self.reader.layout or other.reader.layout
        if dropped := self._state.values_dropped - dropped:
            logging.getLogger("streamnb").warning(
                "Merging passed max_values, so %d rare values were dropped.", dropped
            )
        return self

    def paragraphs(self, described: Mapping[str, Any]) -> Iterator[str]:
        return description.paragraphs(described)

    def _draw(self, figure: Any, described: Mapping[str, Any]) -> None:
        picture.draw(figure, described, self.reliance())

    def _account_for(self, probabilities: dict[Any, float]) -> dict[str, Any]:
        """Per class, the log `prior` and each feature's `evidence` add up to the `score`."""
        prior, evidence = self._state.evidence()
        score = {c: prior[c] + sum(feature[c] for feature in evidence.values()) for c in prior}
        return {
            "probabilities": probabilities,
            "score": score,
            "prior": prior,
            "evidence": evidence,
        }

    def likelihoods_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """P(x | class), for `Belief.update`. If too small for a float, all are scaled alike."""
        explanation = self.explain_one(x)
        logs = {c: score - explanation["prior"][c] for c, score in explanation["score"].items()}
        top = max(logs.values(), default=0.0)
        shift = top if abs(top) > -_SMALLEST_LOG / 2 else 0.0
        return {c: math.exp(max(log - shift, _SMALLEST_LOG)) for c, log in logs.items()}
