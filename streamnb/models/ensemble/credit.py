"""What the boosted trees went by for an event, in words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamnb.features.rows import Rows
from streamnb.features.values import text_of
from streamnb.kernels import boosted, memory
from streamnb.kernels.history import BLOCK, PARTS
from streamnb.kernels.reference import call
from streamnb.kernels.shapes import Array
from streamnb.models.learner import input_of

from .building import PART_OF
from .memory import LongMemory
from .wording import Wording


class Cause(NamedTuple):
    name: str  # a column's, or a sentence on the history
    value: Any  # of the history
    effects: Array  # on each class's log probability, up to a shared term
    is_history: bool


class Credit:
    """The trees as they are now. It can still speak for them after they have been replaced."""

    def __init__(self, long: LongMemory) -> None:
        self.state, self.places, self.weight = long.state, long.places(), long.weight_of_trees
        classes, first = list(map(text_of, long.learner.classes)), int(long.progress["first_class"])
        others = [name for at, name in enumerate(classes) if at != first]
        book = long.state.history.book[0]  # odds read best for the rarer of two classes
        is_inverted = bool(len(others) == 1 and first >= 0 and book["other"] > book["first"])
        others = [classes[first]] if is_inverted else others
        self.wording = Wording(
            list(long.seating.ids.names),
            list(long.seating.profiles.names),
            classes,
            f"class {others[0]}"
            if len(others) == 1
            else f"a class other than {''.join(classes[first:][:1])}",
            is_inverted,
            float(long.state.history.clock["seconds_per_tick"][0]),
        )

    def shares(self) -> dict[str, float]:
        """The log loss that each column and each part of the history has saved on fresh rows."""
        state, gains = self.state, dict[str, float]()
        if self.weight and len(inputs := state.trees.inputs) and inputs[-1] < 0:
            names = list(self.places)
            gains = {names[at]: state.column_evidence[at, 0] for at in inputs[inputs >= 0]}
            for seat, part in self._parts(-1 - inputs[inputs < 0]).values():
                gains[self.wording.part(seat, part)] = state.part_evidence[seat, part, 0]
        whole = sum(gain for gain in gains.values() if gain > 0)
        return {name: float(gain / whole) for name, gain in gains.items() if gain > 0}

    def _parts(self, places: Array) -> dict[int, tuple[int, int]]:
        seats = len(self.wording.ids) + 1  # trees may outlast the seats that they were built for
        return {p: (p // BLOCK, PART_OF[p % BLOCK]) for p in places.tolist() if p < seats * BLOCK}

    def causes(self, rows: Rows, label: int, most: int) -> Iterator[list[Cause]]:
        """For each row that these trees have scored, what raised this class most."""
        trees, codes, names = self.state.trees, rows.notes["codes"], list(self.places)
        values = np.empty((len(rows), len(names)), np.float32)
        call(memory.read_many, input_of(rows, self.places, self.places), self.state.columns, values)
        credit = np.zeros((len(rows), len(trees.inputs), trees.scores.shape[1]))
        call(boosted.give_credit, trees, values, codes, np.arange(len(trees.inputs)), credit)
        credit = self.weight * (credit - credit.mean(axis=2, keepdims=True))
        # A part of the history is told as one cause, by the input that did most in it.
        inputs = trees.inputs
        groups = np.where(
            inputs >= 0,
            inputs,
            -1 - ((-1 - inputs) // BLOCK * PARTS + PART_OF[(-1 - inputs) % BLOCK]),
        )
        starts = np.flatnonzero(np.diff(groups, prepend=groups[:1] + 1))
        ends, sums = [*starts[1:].tolist(), len(inputs)], np.add.reduceat(credit, starts, axis=1)
        known = self._parts(-1 - inputs[inputs < 0])
        for row, order in enumerate(
            np.argsort(-sums[:, :, label], kind="stable")[:, :most].tolist()
        ):
            causes = []
            for group in order:
                moves = np.abs(credit[row, starts[group] : ends[group], label])
                place = int(inputs[starts[group] + moves.argmax()])
                if place >= 0:
                    causes.append(Cause(names[place], None, sums[row, group], False))
                elif -1 - place in known and moves.any():
                    told = self.wording.feature(-1 - place, int(codes[row, -1 - place]))
                    causes.append(Cause(*told, sums[row, group], True))
            yield causes
