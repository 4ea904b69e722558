"""Bayes' rule in log space, where a long run of evidence cannot underflow."""

import math

import numpy as np

from .jit import Entry
from .shapes import Array
from .work import CLEAR, LEARN


@Entry
def observe(
    beliefs: Array, steps: Array, log_likelihoods: Array, out: Array, totals: Array
) -> None:
    """Update the beliefs, of which slot 0 is the prior. A step's label picks its likelihoods.

    `out` gets each log posterior, and `totals` each observation's log probability. An observation
    that is impossible has a total of -inf, and changes nothing.
    """
    classes = beliefs.shape[1]
    for s in range(len(steps)):
        step, top = steps[s], -np.inf
        for c in range(classes):
            if step.action & CLEAR:
                beliefs[step.slot, c] = beliefs[0, c]
            out[s, c] = beliefs[step.slot, c] + log_likelihoods[step.label, c]
            top = max(top, out[s, c])
        total = 0.0
        for c in range(classes):
            total += math.exp(out[s, c] - top)
        totals[s] = top + math.log(total) if top > -np.inf else top
        for c in range(classes):
            out[s, c] -= totals[s]
            if step.action & LEARN and top > -np.inf:
                beliefs[step.slot, c] = out[s, c]
