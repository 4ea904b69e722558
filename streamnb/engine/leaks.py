"""Notices a column that gives the label away, which usually means that it is set afterwards."""

import numpy as np

from streamnb.features.rows import Rows, concatenate
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN

_ENOUGH, _FEWEST, _MOST_CELLS = 200, 20, 1 << 21  # rows of the second commonest class; in all
_MOST_ERROR = 0.01


class Leaks:
    """It keeps a sample of each class, spread over the stream so far, and looks at it once."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self._parts: list[tuple[Rows, Array]] | None = []
        self._seen, self._cells, self._draw = np.zeros(0, np.int64), 0, np.random.default_rng(0)

    def note(self, rows: Rows, steps: Array) -> None:
        if self._parts is None or not (learned := np.flatnonzero(steps["action"] & LEARN)).size:
            return
        labels = steps["label"][learned]
        counts = np.bincount(labels, minlength=len(self._seen))
        counts[: len(self._seen)] += self._seen
        self._seen, kept = counts, self._draw.random(len(labels)) * counts[labels] < _ENOUGH
        if kept.any():
            self._parts.append((rows.take(steps["row"][learned[kept]]).compacted(), labels[kept]))
            self._cells += kept.sum() * (len(rows.number_names) + 4 * len(rows.string_names))
        if self._cells > _MOST_CELLS or np.sort(np.r_[0, counts])[-2] >= _ENOUGH:
            self.look()

    def look(self) -> None:
        parts, self._parts = self._parts, None
        if parts and np.count_nonzero(self._seen >= _FEWEST) >= 2:
            rows, labels = (
                concatenate([rows for rows, _ in parts]),
                np.concatenate([y for _, y in parts]),
            )
            kept = self._seen[labels] >= _FEWEST
            rows, labels = rows.take(kept), labels[kept]
            columns = [
                (name, np.nan_to_num(x, nan=-np.inf))
                for name, x in zip(rows.number_names, rows.numbers.T, strict=True)
            ]
            columns += [
                (name, np.array(list(map(hash, rows.strings(name))))) for name in rows.string_names
            ]
            mixed = self._draw.permutation(len(labels))
            self.found = [
                name for name, values in columns if _gives_away(values[mixed], labels[mixed])
            ]


def _gives_away(values: Array, labels: Array) -> bool:
    """Whether rows next to each other in the column's order nearly always have the same label."""
    ranked = labels[np.argsort(values)]
    shares = np.bincount(labels) / len(labels)
    changes = np.count_nonzero(np.diff(ranked)) - (np.count_nonzero(shares) - 1)
    return bool(changes <= 4 * _MOST_ERROR * len(labels) * (1 - shares @ shares))
