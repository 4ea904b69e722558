"""One small hidden layer, for the smooth curved boundaries that the other members round off."""

import math
from typing import Annotated, NamedTuple

from .features import Features
from .jit import kernel
from .maths import quick_softmax
from .shapes import Array, Shape
from .vectors import FLOATS, greater, lesser, like, load, store, total, where

UNITS = 32
_LEAK = 0.05  # the slope below zero, so that no unit dies


class Network(NamedTuple):
    numbers: Annotated[Array, Shape("numbers", UNITS, dtype="f4")]
    values: Annotated[Array, Shape("values", UNITS, dtype="f4")]
    bias: Annotated[Array, Shape(UNITS, dtype="f4")]
    outputs: Annotated[Array, Shape("classes", UNITS, dtype="f4")]
    output_bias: Annotated[Array, Shape("classes")]
    hidden: Annotated[Array, Shape(UNITS, dtype="f4", scratch=True)]
    probabilities: Annotated[Array, Shape("padded_classes", scratch=True)]


@kernel
def predict(network: Network, features: Features, standard: Array) -> None:
    size, scores = features.size[0], network.probabilities
    for c in range(size.classes):
        scores[c] = network.output_bias[c]
    for u in range(0, UNITS, FLOATS):
        hidden = load(network.bias, u)
        for f in range(size.numbers):
            hidden += load(network.numbers, (f, u)) * standard[f]
        for t in range(features.hand[0].terms):
            hidden += load(network.values, (features.terms[t].entry, u))
        hidden = greater(lesser(hidden, 100.0), greater(hidden, -100.0) * _LEAK)
        store(network.hidden, u, hidden)
        for c in range(size.classes):
            scores[c] += total(load(network.outputs, (c, u)) * hidden)
    quick_softmax(scores, size.classes)


@kernel
def train(network: Network, features: Features, standard: Array, label: int, weight: float) -> None:
    size, errors = features.size[0], network.probabilities
    errors[label] -= 1
    length, activity = 1.0 + features.hand[0].terms, 1.0
    for f in range(size.numbers):
        length += standard[f] ** 2
    for u in range(0, UNITS, FLOATS):
        activity += total(load(network.hidden, u) * load(network.hidden, u))
    rate = weight * (1 + 2 / (1 + size.rows / 2000))  # higher at first, to get going
    inner, outer = 0.1 * rate / math.sqrt(length), 0.015 * rate / math.sqrt(activity)
    for u in range(0, UNITS, FLOATS):
        hidden, blame = load(network.hidden, u), like(network.bias, 0.0)
        for c in range(size.classes):
            outputs = load(network.outputs, (c, u))
            blame += outputs * errors[c]
            store(network.outputs, (c, u), outputs - hidden * (outer * errors[c]))
        blame = where(hidden > 0, blame, blame * _LEAK) * inner
        store(network.bias, u, load(network.bias, u) - blame)
        for f in range(size.numbers):
            store(network.numbers, (f, u), load(network.numbers, (f, u)) - blame * standard[f])
        for t in range(features.hand[0].terms):
            entry = features.terms[t].entry
            store(network.values, (entry, u), load(network.values, (entry, u)) - blame)
    for c in range(size.classes):
        network.output_bias[c] -= outer * errors[c]
