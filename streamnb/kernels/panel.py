"""The last mix: it weighs the opinions that were given when each event was scored.

The members have moved on by the time that a late label comes. Judging what they said at the time
tells the mix how far each can be trusted with labels as stale as these. It learns by online Newton
steps, which cope with opinions that mostly agree and with a class that is rare.
"""

from typing import Annotated, NamedTuple

from .jit import kernel
from .maths import quick_softmax
from .shapes import Array, Shape
from .vectors import load, store, total
from .work import MOST_CLASSES, OPINIONS, RECENT

_DRIFT = 2e-7  # the doubt that each unit of error adds, so that the weights never freeze


class Panel(NamedTuple):
    """The weights are for the opinion `RECENT`, and for how far each other one is from it."""

    weights: Annotated[Array, Shape(OPINIONS)]
    doubt: Annotated[Array, Shape(OPINIONS, OPINIONS)]  # the weights' covariance
    inputs: Annotated[Array, Shape(MOST_CLASSES + 1, OPINIONS, scratch=True)]
    probabilities: Annotated[Array, Shape(MOST_CLASSES + 1, scratch=True)]


@kernel
def weigh(panel: Panel, opinions: Array, classes: int, trust: float) -> None:
    """`trust` scales how far the other opinions may move the answer from `RECENT`."""
    for c in range(classes):
        for m in range(OPINIONS):
            panel.inputs[c, m] = (opinions[c, m] - opinions[c, RECENT]) * trust
        panel.inputs[c, RECENT] = opinions[c, RECENT]
    for c in range(classes):
        panel.probabilities[c] = total(load(panel.inputs, (c, 0)) * load(panel.weights, 0))
    quick_softmax(panel.probabilities, classes)


@kernel
def train(panel: Panel, opinions: Array, classes: int, label: int, weight: float) -> None:
    weigh(panel, opinions, classes, 1.0)
    gradient = load(panel.inputs, (label, 0)) * -weight
    for c in range(classes):
        gradient += load(panel.inputs, (c, 0)) * (panel.probabilities[c] * weight)
    store(panel.inputs, (0, 0), gradient)
    step = gradient * 0.0
    for m in range(OPINIONS):
        step += load(panel.doubt, (m, 0)) * panel.inputs[0, m]
    store(panel.inputs, (0, 0), step)
    step *= 1 / (1 + total(step * gradient))
    store(panel.weights, 0, load(panel.weights, 0) - step)
    error = (1 - panel.probabilities[label]) ** 2
    for m in range(OPINIONS):
        store(panel.doubt, (m, 0), load(panel.doubt, (m, 0)) - step * panel.inputs[0, m])
    for m in range(OPINIONS):
        panel.doubt[m, m] += _DRIFT * error * (panel.doubt[m, m] < 0.1)
