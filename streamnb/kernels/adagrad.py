"""AdaGrad steps. Old gradients fade, so that learning never comes to a halt."""

import math
from typing import Any

from .jit import inline
from .shapes import Array
from .vectors import load, sqrt, store, where

VALUE, SQUARES = range(2)  # each weight, and the sum of its squared gradients
_DAMPING = 0.01  # keeps the first small gradients from taking whole steps
_FADED = 1e-30  # an idle sum becomes 0 before it turns into a slow subnormal number


@inline
def descend(weights: Array, at: int, gradient: Any, rate: float, memory: float) -> None:
    squares = load(weights, (SQUARES, at)) * memory + gradient * gradient
    step = rate * gradient / sqrt(squares + _DAMPING)
    store(weights, (SQUARES, at), where(squares > _FADED, squares, 0.0))
    store(weights, (VALUE, at), load(weights, (VALUE, at)) - step)


@inline
def descend_one(weight: Array, gradient: float, rate: float, memory: float) -> None:
    weight[SQUARES] = weight[SQUARES] * memory + gradient * gradient
    weight[VALUE] -= rate * gradient / math.sqrt(weight[SQUARES] + _DAMPING)
