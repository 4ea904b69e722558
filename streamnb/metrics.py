"""The score of a run: how the predictions that were given compare with the labels that came.

A row that was scored before anything was learned had no prediction, and so is not judged.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.features.labels import Labels, class_name
from streamnb.features.values import text_of
from streamnb.kernels import judge
from streamnb.kernels.judge import (
    BLOCK,
    BLOCKS,
    DRIFT,
    POINT,
    ROLLING_BLOCKS,
    ROWS,
    SEEN,
    THRESHOLDS,
)
from streamnb.kernels.reference import Reference, call
from streamnb.kernels.shapes import Array
from streamnb.models import arrays

RARE = 0.25  # a class with less than this share of the rows makes accuracy a poor guide
_DRIFTS_KEPT = 1000


class Metrics:
    """Rows are ranked for the label that is `asked` for, or else for both of two labels."""

    def __init__(self, labels: Labels, asked: Any = None) -> None:
        self.labels, self.asked = labels, None if asked is None else class_name(asked)
        self._take({})
        self.tally["majority"] = self.tally["previous"] = -1
        self.tally["likelihood"] = 1
        self.drifts: list[dict[str, Any]] = []
        self.drift_count = 0

    def _take(self, contents: Mapping[str, Array]) -> None:
        self.state: judge.Scores = arrays.allocate(judge.Scores, {}, contents)
        self._reference, self.tally = Reference(self.state), self.state.tally
        self.tally["blocks_per_point"] = max(self.tally["blocks_per_point"][0], 1)

    @property
    def judged(self) -> int:
        return int(self.tally["labelled"][0])

    @property
    def labelled(self) -> int:
        return self.judged + int(self.tally["unjudged"][0])

    def ranked(self) -> Array:
        """The numbers of the two labels that rows are ranked for, or -1."""
        self.state.ranked[:] = (0, 1) if self.asked is None else (self.labels.find(self.asked), -1)
        return self.state.ranked

    def update(self, steps: Array, guesses: Array) -> list[dict[str, Any]]:
        """Returns the drifts that these steps show."""
        found, _ = np.zeros(len(steps) // BLOCK + 2, DRIFT), self.ranked()
        rankings = 2 if self.asked is None else 1
        count = call(judge.judge, self._reference, steps, guesses, found, rankings)
        drifts = [
            dict(zip(DRIFT.names or (), drift, strict=True)) for drift in found[:count].tolist()
        ]
        self.drifts = (self.drifts + drifts)[-_DRIFTS_KEPT:]
        self.drift_count += count
        return drifts

    def _figures(self, rows: int, finished: Array) -> dict[str, float | None]:
        """Over the open block and these sums of finished ones, which have `rows` in all."""
        block = self.state.blocks[self.judged // BLOCK % BLOCKS]
        sums = {name: finished[name].sum() + block[name] for name in block.dtype.names}
        wrong = {"accuracy": "wrong", "majority": "majority_wrong", "no_change": "previous_wrong"}
        figures = {name: _ratio(rows - sums[field], rows) for name, field in wrong.items()}
        return figures | {
            "log_loss": _ratio(sums["loss"] - np.log(self.tally["likelihood"][0]), rows)
        }

    def rolling(self) -> dict[str, float | None]:
        """Figures over about the last 1,000 judged rows."""
        done, extra = divmod(self.judged, BLOCK)
        whole = min(done, ROLLING_BLOCKS)
        return self._figures(
            whole * BLOCK + extra, self.state.blocks[np.arange(done - whole, done) % BLOCKS]
        )

    def _positive(self) -> tuple[int, int] | None:
        """Which of the ranked labels the figures are for, and its number."""
        if self.asked is not None:
            return (0, number) if (number := self.labels.find(self.asked)) >= 0 else None
        rarer = int(self.state.per_class[1, SEEN] <= self.state.per_class[0, SEEN])
        return (rarer, rarer) if len(self.labels.values) == 2 else None

    def _ranking(self) -> dict[str, Any]:
        figures: dict[str, Any] = dict.fromkeys(("positive_class", "average_precision", "roc_auc"))
        if (positive := self._positive()) is None:
            return figures | {"thresholds": []}
        counts = self.state.ranks[positive[0], ::-1]
        others, own = np.cumsum(counts[counts.any(axis=1)], axis=0).T
        figures["positive_class"] = text_of(self.labels.values[positive[1]])
        table = [
            {"threshold": bar, "flagged": wrong + right, "precision": _ratio(right, wrong + right)}
            | {"recall": _ratio(right, counts[:, 1].sum())}
            for bar, (wrong, right) in zip(
                THRESHOLDS.tolist(),
                np.cumsum(self.state.reached[positive[0]], axis=0).tolist(),
                strict=True,
            )
        ]
        return figures | ranking_figures(own, others) | {"thresholds": table if len(own) else []}

    def curve(self) -> list[dict[str, float]]:
        """The rolling figures along the stream, with the positive class's counts up to each point."""
        points, positive = self.state.curve[: self.tally["points"][0]], self._positive()
        names, columns = list(POINT), list(range(len(POINT)))
        if positive is not None:
            names += ["positives", "alerts", "caught"]
            columns += [len(POINT) + SEEN * positive[0] + part for part in range(SEEN)]
        return [dict(zip(names, point, strict=True)) for point in points[:, columns].tolist()]

    def summary(self) -> dict[str, Any]:
        judged, counts = (
            self.judged,
            self.state.per_class[: len(self.labels.values), :SEEN].astype(float),
        )
        by_chance = _ratio(counts[:, 0] @ counts[:, 1], judged) or 0.0
        figures = self._figures(judged, self.tally)
        return {
            "labelled": self.labelled,
            "accuracy": figures["accuracy"],
            "unanswered": int(self.tally["unanswered"][0]),
            "kappa": _ratio(counts[:, 2].sum() - by_chance, judged - by_chance),
            "log_loss": figures["log_loss"],
            **self._ranking(),
            "baselines": {"majority": figures["majority"], "no_change": figures["no_change"]},
            "classes": {
                text_of(label): {
                    "rows": int(rows),
                    "precision": _ratio(right, predicted),
                    "recall": _ratio(right, rows),
                }
                for label, (rows, predicted, right) in zip(self.labels.values, counts, strict=True)
            },
            "drift_count": self.drift_count,
            "drifts": list(self.drifts),
        }

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {
            "labels": self.labels.values,
            "drifts": self.drifts,
            "drift_count": self.drift_count,
        }
        return header | {"asked": self.asked}, arrays.export(self.state, {})

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        self.labels.renumber(header["labels"])
        self.drifts, self.drift_count = list(header["drifts"]), header["drift_count"]
        self._take(contents)
        seen = self.state.per_class[:, SEEN]  # formats 1 and 2 lack it
        np.maximum(seen, self.state.per_class[:, ROWS], out=seen)
        if header.get("asked") != self.asked:  # the ranking was for another class
            self.state.ranks[:] = self.state.reached[:] = self.state.curve[:, len(POINT) :] = 0


def ranking_figures(found: Array, false_alarms: Array) -> dict[str, float]:
    """From the positives and the others at or above each score, highest first."""
    if not (len(found) and found[-1] and false_alarms[-1]):
        return {}
    recall = np.r_[0, found / found[-1]]
    return {
        "roc_auc": float(np.trapezoid(recall, np.r_[0, false_alarms / false_alarms[-1]])),
        "average_precision": float(np.diff(recall) @ (found / (found + false_alarms))),
    }


def has_a_rare_class(summary: Mapping[str, Any]) -> bool:
    rows = {name: facts["rows"] for name, facts in summary["classes"].items()}
    return bool(0 < rows.get(summary["positive_class"], 0) < RARE * sum(rows.values()))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
