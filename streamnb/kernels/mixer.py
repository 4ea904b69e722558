"""Weighs the members: a softmax over a weighted sum of their log probabilities.

Each single feature's naive Bayes evidence is a further input, which undoes the double counting of
related features. Three copies learn at different paces, and are trusted by their recent log loss,
so the mix settles on a calm stream and still moves at once when it drifts.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .adagrad import VALUE, descend, descend_one
from .bayes import Bayes
from .jit import inline, kernel
from .maths import fill, quick_log, quick_softmax
from .shapes import Array, Shape
from .vectors import DOUBLES, greater, like, load, store, total

PACES = 3
_RATES, _MEMORIES = np.array([0.02, 0.05, 0.15]), np.array([0.99995, 0.9995, 0.995])
_LOSS_MEMORY, _KEENNESS = 0.9985, 0.15
_FLOOR = 0.01  # shared among the classes, so that no member can veto one
_CLIP = 3.0  # the most that one feature's evidence can set a class behind the likeliest


class Mixer(NamedTuple):
    """Members mostly agree, so their mean is one input, after them, and theirs are deviations."""

    members: Annotated[Array, Shape(PACES, 2, "padded_members")]
    numbers: Annotated[Array, Shape(PACES, 2, "numbers")]
    strings: Annotated[Array, Shape(PACES, 2, "padded_strings")]
    bias: Annotated[Array, Shape(PACES, "classes", 2)]
    loss: Annotated[Array, Shape(PACES)]
    is_member: Annotated[Array, Shape("padded_members")]
    member_inputs: Annotated[Array, Shape("classes", "padded_members", scratch=True)]
    number_inputs: Annotated[Array, Shape("classes", "numbers", scratch=True)]
    string_inputs: Annotated[Array, Shape("classes", "padded_strings", scratch=True)]
    probabilities: Annotated[Array, Shape(PACES, "padded_classes", scratch=True)]


@inline
def _clip(inputs: Array, classes: int, width: int) -> None:
    for f in range(0, width, DOUBLES):
        top = load(inputs, (0, f))
        for c in range(1, classes):
            top = greater(load(inputs, (c, f)), top)
        for c in range(classes):
            store(inputs, (c, f), greater(load(inputs, (c, f)) - top, -_CLIP))


@inline
def _add_products(inputs: Array, weights: Array, c: int, width: int, sums: Any) -> Any:
    slow, medium, fast = sums
    for f in range(0, width, DOUBLES):
        x = load(inputs, (c, f))
        slow += x * load(weights, (0, VALUE, f))
        medium += x * load(weights, (1, VALUE, f))
        fast += x * load(weights, (2, VALUE, f))
    return slow, medium, fast


@kernel
def mix(mixer: Mixer, bayes: Bayes, size: Any, members: int) -> None:
    """From the members' probabilities in `member_inputs`, and the evidence left in `bayes`."""
    inputs, zero = mixer.member_inputs, like(mixer.member_inputs, 0.0)
    for c in range(size.classes):
        for f in range(0, size.numbers, DOUBLES):
            width = quick_log(load(bayes.precision, (c, f)))
            store(mixer.number_inputs, (c, f), load(bayes.exponent, (c, f)) + 0.5 * width)
        for s in range(size.strings):
            mixer.string_inputs[c, s] = bayes.string_evidence[c, s]
        logs = zero
        for m in range(0, members, DOUBLES):
            p = greater(load(inputs, (c, m)), 0.0) + _FLOOR / size.classes
            store(inputs, (c, m), quick_log(p))
            logs += load(inputs, (c, m)) * load(mixer.is_member, m)
        mean = total(logs) / members
        for m in range(0, members, DOUBLES):
            store(inputs, (c, m), (load(inputs, (c, m)) - mean) * load(mixer.is_member, m))
        inputs[c, members] = mean
    _clip(mixer.number_inputs, size.classes, size.numbers)
    _clip(mixer.string_inputs, size.classes, size.strings)
    for c in range(size.classes):
        sums = _add_products(inputs, mixer.members, c, members + 1, (zero, zero, zero))
        sums = _add_products(mixer.number_inputs, mixer.numbers, c, size.numbers, sums)
        sums = _add_products(mixer.string_inputs, mixer.strings, c, size.strings, sums)
        mixer.probabilities[0, c] = total(sums[0]) + mixer.bias[0, c, VALUE]
        mixer.probabilities[1, c] = total(sums[1]) + mixer.bias[1, c, VALUE]
        mixer.probabilities[2, c] = total(sums[2]) + mixer.bias[2, c, VALUE]
    for pace in range(PACES):
        quick_softmax(mixer.probabilities[pace], size.classes)


@inline
def trust_in(loss: Array, pace: int) -> float:
    return math.exp((min(loss[0], loss[1], loss[2]) - loss[pace]) * _KEENNESS)


@kernel
def blend(mixer: Mixer, classes: int, out: Array) -> None:
    fill(out, classes, 0.0)
    whole = 0.0
    for pace in range(PACES):
        trust = trust_in(mixer.loss, pace)
        for c in range(classes):
            out[c] += trust * mixer.probabilities[pace, c]
            whole += trust * mixer.probabilities[pace, c]
    for c in range(classes):
        out[c] /= whole


@inline
def _nudge(
    inputs: Array, weights: Array, errors: Array, classes: int, width: int, scale: float
) -> None:
    for f in range(0, width, DOUBLES):
        slow = medium = fast = like(inputs, 0.0)
        for c in range(classes):
            x = load(inputs, (c, f))
            slow, medium, fast = (
                slow + x * errors[0, c],
                medium + x * errors[1, c],
                fast + x * errors[2, c],
            )
        descend(weights[0], f, slow, _RATES[0] * scale, _MEMORIES[0])
        descend(weights[1], f, medium, _RATES[1] * scale, _MEMORIES[1])
        descend(weights[2], f, fast, _RATES[2] * scale, _MEMORIES[2])


@kernel
def train(mixer: Mixer, size: Any, classes: int, label: int, weight: float) -> None:
    """Learn from the row that was mixed last, when there were so many `classes`."""
    errors = mixer.probabilities
    for pace in range(PACES):
        mixer.loss[pace] = mixer.loss[pace] * _LOSS_MEMORY - math.log(errors[pace, label] + 1e-4)
        for c in range(classes):
            errors[pace, c] = (errors[pace, c] - (c == label)) * weight
            if abs(errors[pace, c]) > 1e-4:
                descend_one(mixer.bias[pace, c], errors[pace, c], 2 * _RATES[pace], _MEMORIES[pace])
    _nudge(mixer.member_inputs, mixer.members, errors, classes, len(mixer.is_member), 1.0)
    # Many features' steps add up, so each is smaller.
    scale = 0.5 / math.sqrt(max(1, (size.numbers + size.strings) / 16))
    _nudge(mixer.number_inputs, mixer.numbers, errors, classes, size.numbers, scale)
    _nudge(mixer.string_inputs, mixer.strings, errors, classes, size.strings, scale)
