"""A list of steps, with the rows that they work on."""

from dataclasses import dataclass

import numpy as np

from streamnb.features.rows import Rows, concatenate
from streamnb.kernels.judge import GUESS
from streamnb.kernels.shapes import Array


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
            self.guesses = np.concatenate([self.guesses, *guesses])
        return first


def new_plan(rows: Rows, steps: Array) -> Plan:
    return Plan(rows, steps, np.zeros(len(rows), GUESS), len(rows))
