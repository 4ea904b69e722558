"""Notices a file that is sorted by class, and keeps enough of it to learn it again in mixed order."""

import numpy as np

from streamnb.features.rows import Rows, concatenate
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, OBSERVE
from streamnb.models import registry
from streamnb.models.model import Model
from streamnb.models.steps import make_steps

_MOST_ROWS, _MOST_CELLS, _FEWEST_IN_A_CLASS = 200_000, 1 << 24, 5


class Refit:
    """It holds rows only for as long as each class has come as one unbroken run."""

    def __init__(self) -> None:
        self._runs: list[int] | None = []
        self._parts: list[tuple[Rows, Array]] = []
        self._learned, self._every = 0, 1

    def note(self, rows: Rows, steps: Array) -> None:
        if self._runs is None:
            return
        steps = steps[steps["action"] & LEARN > 0]
        labels = steps["label"]
        self._runs += labels[np.diff(labels, prepend=self._runs[-1:] or [-1]) != 0].tolist()
        if len(set(self._runs)) < len(self._runs):
            self._runs, self._parts = None, []
            return
        steps["slot"] = self._learned + np.arange(len(steps))  # its place among those learned
        self._learned += len(steps)
        width = len(rows.number_names) + 8 * len(rows.string_names)
        while self._learned > self._every * min(_MOST_ROWS, _MOST_CELLS // (width + 1)):
            self._every *= 2
        self._parts.append((rows.take(steps["row"]).compacted(), steps))
        kept = [some["slot"] % self._every == 0 for _, some in self._parts]
        self._parts = [
            part if keep.all() else (part[0].take(keep).compacted(), part[1][keep])
            for part, keep in zip(self._parts, kept, strict=True)
        ]

    def refitted(self, model: Model) -> Model | None:
        """A new model like this one that has learned the rows shuffled, if they were sorted."""
        if len(self._runs or ()) < 2:
            return None
        rows = concatenate([rows for rows, _ in self._parts])
        steps = np.concatenate([steps for _, steps in self._parts])
        if np.median(np.unique_counts(steps["label"]).counts) < _FEWEST_IN_A_CLASS:
            return None
        fresh: Model = registry.create(model.kind, model.parameters())
        fresh.reader.restore(model.reader.export(), [])
        fresh.reader.labels.renumber(model.reader.labels.values)
        order, rows.notes = np.random.default_rng(0).permutation(len(steps)), {}
        fresh.run_steps(
            rows,
            make_steps(LEARN | OBSERVE, order, steps["label"][order], steps["weight"][order]),
            0,
        )
        return fresh
