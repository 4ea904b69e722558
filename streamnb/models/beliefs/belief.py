"""One belief, updated by Bayes' rule."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.errors import EventError
from streamnb.kernels.work import LEARN
from streamnb.models import parameters
from streamnb.models.steps import make_steps

from .arrays import BeliefArrays, logs


class Belief:
    """Probabilities over classes, where each posterior is the next prior.

    Examples
    --------
    >>> belief = Belief({"ill": 0.008, "well": 0.992})
    >>> round(belief.update({"ill": 0.98, "well": 0.02}), 5)
    0.02768
    >>> round(belief.posterior["ill"], 6)
    0.283237
    """

    def __init__(self, prior: Mapping[Any, float]) -> None:
        self.prior = parameters.distribution("the prior", prior)
        self._state = BeliefArrays(list(self.prior.values()), max_keys=0)
        self._step = make_steps(LEARN, np.zeros(1, np.int64), 0)

    @property
    def posterior(self) -> dict[Any, float]:
        return dict(zip(self.prior, np.exp(self._state.beliefs[0]).tolist(), strict=True))

    def update(self, likelihoods: Mapping[Any, float]) -> float:
        """Take in one observation, given as P(observation | class). Returns its total probability."""
        if likelihoods.keys() != self.prior.keys():
            raise EventError(
                f"the likelihoods are for {list(likelihoods)}, but the classes are {list(self.prior)}"
            )
        values = [likelihoods[label] for label in self.prior]
        if not all(0 <= value < math.inf for value in values):
            raise EventError(f"likelihoods must be finite and not negative: {dict(likelihoods)}")
        _, (total,) = self._state.observe(self._step, logs([values]))
        if total == -math.inf:
            raise EventError("the observation is impossible under every class still believed in")
        return math.exp(total)

    def __repr__(self) -> str:
        return f"Belief({self.posterior})"
