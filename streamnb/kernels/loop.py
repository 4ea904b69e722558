"""The one loop that drives every model through a list of steps.

Test-then-train, delayed labels and late labels are just different lists.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba.extending import overload

from . import bayes, ensemble, id3
from .features import Input, admit_numbers, admit_strings, has_room, read_numbers, read_strings
from .jit import INNER, Entry
from .shapes import Array, Shape, record

# A step's action is a set of these flags, carried out in this order.
CLEAR, SCORE, LEARN = 1, 2, 4
STEP = record(action="i8", row="i8", slot="i8", label="i8", weight="f8")

LARGEST = 1e100  # the largest size of number that is learned: its square must leave room for sums
TOO_LARGE = -1

# Each of these modules has `score` and `learn`, and may have `clear` and `prepare`.
_MODULES = {bayes.NaiveBayes: bayes, id3.ID3: id3, ensemble.Ensemble: ensemble}


class Work(NamedTuple):
    rows: Input
    steps: Annotated[Array, Shape("steps", dtype=STEP)]
    out: Annotated[Array, Shape("rows", "classes")]


def _by_model(default: Callable[..., None]) -> Callable[..., None]:
    """Use the model's own function of this name. Passing kernels in would defeat the disk cache."""

    @overload(default, jit_options=INNER, strict=False)
    def choose(model: Any, *arguments: Any) -> Callable[..., None]:
        return getattr(_MODULES[model.state], default.__name__, default)

    return default


@_by_model
def clear(model: Any, slot: int) -> None:
    """Forget all that a slot has learned."""


@_by_model
def score(model: Any, slot: int, out: Array) -> None:
    """Write the probabilities for the row in hand."""


@_by_model
def prepare(model: Any, slot: int) -> None:
    """Do what both scoring and learning need for the row in hand."""


@_by_model
def learn(model: Any, slot: int, label: int, weight: float) -> None:
    """Learn the row in hand."""


@Entry
def run(model: Any, work: Work, start: int) -> int:
    """Take steps from `start` on. Returns how many are done: fewer than all if the model needs room.

    A scored row's line of `out` is only written for the classes learned by then.
    """
    features, rows, steps, out = model.features, work.rows, work.steps, work.out
    for s in range(start, len(steps)):
        step = steps[s]
        if step.action & CLEAR:
            clear(model, step.slot)
            step.action ^= CLEAR
        largest = read_numbers(features, rows, step.row)
        if largest == np.inf or (largest > LARGEST and step.action & LEARN):
            return TOO_LARGE
        if len(rows.string_at) and not read_strings(features, rows, step.row, step.slot):
            return s
        prepare(model, step.slot)
        if step.action & SCORE and features.size[0].classes:
            score(model, step.slot, out[step.row])
        if step.action & LEARN:
            if len(rows.string_at) and not has_room(features):
                step.action = LEARN  # making room must not change the score
                return s
            admit_numbers(features, len(rows.number_at), step.label)
            if len(rows.string_at):
                admit_strings(features, rows, step.row, step.slot, step.weight)
            learn(model, step.slot, step.label, step.weight)
    return len(steps)
