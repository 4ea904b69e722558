"""A list of steps, with the rows that they work on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamnb.features import shortcuts
from streamnb.features.rows import Rows, Strings, concatenate
from streamnb.features.tables import unpacked, values_of
from streamnb.features.values import text_of
from streamnb.kernels.joining import hash_ids
from streamnb.kernels.judge import GUESS
from streamnb.kernels.shapes import Array, concatenated


@dataclass(slots=True)
class Plan:
    """The first `scored` rows are new messages. Any others were scored earlier, and are now due."""

    rows: Rows
    steps: Array
    guesses: Array
    scored: int

    def attach(self, rows: list[Rows], guesses: list[Array]) -> int:
        """Add earlier rows, and return the place of the first."""
        first = len(self.rows)
        if rows:
            self.rows = concatenate([self.rows, *rows])
            self.guesses = concatenated([self.guesses, *guesses])
        return first


def new_plan(rows: Rows, steps: Array) -> Plan:
    return Plan(rows, steps, np.zeros(len(rows), GUESS), len(rows))


def keep_with_events(rows: Rows, weights: Array, guesses: Array, probabilities: Array) -> None:
    """Put in the rows' notes what is needed to learn and judge them when their labels come."""
    rows.notes.pop("times", None)
    rows.notes["weights"], rows.notes["probabilities"] = weights, np.fmax(probabilities, 0)
    rows.notes["guesses"] = guesses.view(np.uint8).reshape(len(guesses), GUESS.itemsize)


def hashes_of(ids: Any) -> Array:
    """7, 7.0 and "7" have the same one. A missing id has 0."""
    column = shortcuts.packed(unpacked(ids))
    if isinstance(column, np.ndarray):
        read = shortcuts.read("", "category", column, len(column), None)
        column = column if len(read.left) else read.strings[""]
    if not isinstance(column, Strings):
        column = Strings.of(["" if v is None else text_of(v) for v in values_of(column)])
    hash_ids(column.data, column.spans, hashes := np.empty(len(column.spans), np.uint64))
    return hashes
