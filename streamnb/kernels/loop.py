"""The one loop that drives every model through a list of steps.

Test-then-train, delayed labels and late labels are just different lists.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from . import bayes, ensemble, id3
from .features import admit_numbers, admit_strings, has_room, read_numbers, read_strings
from .jit import INNER, Entry
from .shapes import Array
from .work import ASK, ASKED, CLEAR, LEARN, OBSERVE, SCORE, Work

LARGEST = 1e100  # the largest size of number that is learned: its square must leave room for sums
TOO_LARGE = -1

# Each of these modules has `score` and `learn`, and may have the other functions below.
_MODULES = {bayes.NaiveBayes: bayes, id3.ID3: id3, ensemble.Ensemble: ensemble}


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
def take_in(model: Any, work: Work, step: Any) -> None:
    """Look at the row in hand, as it was read."""


@_by_model
def opine(model: Any, work: Work, row: int) -> None:
    """Write the opinions of the row in hand."""


@_by_model
def blame(model: Any, asked: int, scores: Array, effects: Array) -> None:
    """Write each column's effect on the scores that were just given."""


@_by_model
def count_event(model: Any) -> None:
    """Note that the row in hand has joined the stream."""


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
        if not step.action & (SCORE | LEARN | OBSERVE | ASK):
            continue
        largest = read_numbers(features, rows, step.row)
        if largest == np.inf or (largest > LARGEST and step.action & LEARN):
            return TOO_LARGE
        if len(rows.string_at) and not read_strings(features, rows, step.row, step.slot):
            return s
        take_in(model, work, step)
        prepare(model, step.slot)
        is_asked = step.action & (SCORE | OBSERVE | ASK | ASKED)
        if is_asked and not step.action & ASKED and features.size[0].classes:
            opine(model, work, step.row)
        if step.action & SCORE and features.size[0].classes:
            score(model, step.slot, out[step.row])
            if len(work.asked) and 0 <= work.asked[0] < features.size[0].classes:
                blame(model, work.asked[0], out[step.row], work.effects[step.row])
        if step.action & LEARN:
            if len(rows.string_at) and not has_room(features):
                # Making room must not change the score.
                step.action = step.action & ~SCORE | (ASKED if is_asked else 0)
                return s
            admit_numbers(features, len(rows.number_at), step.label)
            if len(rows.string_at):
                admit_strings(features, rows, step.row, step.slot, step.weight)
            learn(model, step.slot, step.label, step.weight)
        if step.action & OBSERVE:
            count_event(model)
    return len(steps)
