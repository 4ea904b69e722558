"""Softmax regression by AdaGrad, for the slanted boundaries that trees can only approach in steps."""

from typing import Annotated, NamedTuple

from .adagrad import VALUE, descend, descend_one
from .bayes import M2, MEAN, WEIGHT
from .features import Features, are_sparse
from .jit import kernel
from .maths import quick_softmax
from .shapes import Array, Shape
from .vectors import DOUBLES, greater, lesser, like, load, sqrt, store, total, where

_RATE, _MEMORY = 0.3, 0.9995


class Linear(NamedTuple):
    numbers: Annotated[Array, Shape("classes", 2, "numbers")]
    values: Annotated[Array, Shape("values", "classes", 2)]
    bias: Annotated[Array, Shape("classes", 2)]
    standard: Annotated[Array, Shape("numbers", scratch=True)]
    probabilities: Annotated[Array, Shape("padded_classes", scratch=True)]


@kernel
def predict(linear: Linear, features: Features, overall: Array) -> None:
    size, scores = features.size[0], linear.probabilities
    for f in range(0, size.numbers, DOUBLES):
        x, m2 = load(features.x, f), load(overall, (M2, f))
        z = (x - load(overall, (MEAN, f))) * sqrt(load(overall, (WEIGHT, f)) / m2)
        z = where((z == z) & (m2 > 0), greater(lesser(z, 5.0), -5.0), 0.0)
        # That a sparse column is there at all says more than its value does.
        store(linear.standard, f, where(are_sparse(features, f) & (x == x), 1.0 + 0.3 * z, z))
    for c in range(size.classes):
        dot = like(scores, 0.0)
        for f in range(0, size.numbers, DOUBLES):
            dot += load(linear.numbers, (c, VALUE, f)) * load(linear.standard, f)
        scores[c] = total(dot) + linear.bias[c, VALUE]
    for t in range(features.hand[0].terms):
        for c in range(size.classes):
            scores[c] += linear.values[features.terms[t].entry, c, VALUE]
    quick_softmax(scores, size.classes)


@kernel
def train(linear: Linear, features: Features, label: int, weight: float) -> None:
    """Learn from the row that `predict` saw last, whose terms now all have entries."""
    size = features.size[0]
    for c in range(size.classes):
        error = (linear.probabilities[c] - (c == label)) * weight
        if abs(error) < 1e-4:
            continue
        descend_one(linear.bias[c], error, _RATE, _MEMORY)
        for f in range(0, size.numbers, DOUBLES):
            descend(linear.numbers[c], f, load(linear.standard, f) * error, _RATE, _MEMORY)
        for t in range(features.hand[0].terms):
            descend_one(linear.values[features.terms[t].entry, c], error, _RATE, _MEMORY)
