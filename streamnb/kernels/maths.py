"""Small numeric helpers that the models share."""

import math
from typing import Any

import numpy as np

from .jit import inline
from .shapes import Array
from .vectors import DOUBLES, greater, lesser, load, split_float, store

_COUNTS = np.arange(1 << 15, dtype=np.float64)
_X_LOG_X = _COUNTS * np.log2(np.maximum(_COUNTS, 1))


@inline
def x_log_x(x: float) -> float:
    """x log2(x). Most weights are whole numbers, which a table answers."""
    whole = np.uint32(min(max(x, 0.0), len(_X_LOG_X) - 1.0))
    if whole == x:
        return _X_LOG_X[whole]
    return x * math.log2(x) if x > 0 else 0.0


@inline
def scramble(value: Any) -> Any:
    """SplitMix64's finaliser: 64 well-mixed bits, the same on every machine."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(value: Any) -> float:
    """A number in [0, 1) that looks random but depends on `value` alone."""
    return (scramble(value) >> np.uint64(11)) * 2.0**-53


@inline
def fill(values: Array, length: int, value: float) -> None:
    for i in range(length):
        values[i] = value


@inline
def most(values: Array, length: int) -> int:
    """The place of the first largest value."""
    best = 0
    for i in range(1, length):
        if values[i] > values[best]:
            best = i
    return best


@inline
def quick_log(x: Any) -> Any:
    """The logarithms of a positive vector, to about 1e-7: plenty for the ensemble's inputs."""
    mantissa, exponent = split_float(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    return exponent * math.log(2) + s * (2.0 + square * (2 / 3 + square * (0.4 + square * 0.2947)))


@inline
def quick_exp(x: Any) -> Any:
    """e^x for a vector of numbers up to 0, to about 1e-4 of its value, and never below e^-30."""
    y = greater(x, -30.0) * (1 / 256)
    y = 1.0 + y * (1.0 + y * (0.5 + y * (1 / 6)))
    for _ in range(8):
        y *= y
    return y


@inline
def quick_softmax(scores: Array, classes: int) -> None:
    """Turn log scores, padded to whole vectors, into probabilities in place. No class is left at 0."""
    top = scores[most(scores, classes)]
    for c in range(0, classes, DOUBLES):
        store(scores, c, quick_exp(lesser(load(scores, c) - top, 0.0)))
    whole = 0.0
    for c in range(classes):
        whole += scores[c]
    for c in range(0, classes, DOUBLES):
        store(scores, c, load(scores, c) * (1 / whole))
