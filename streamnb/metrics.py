"""The score of a run: how the predictions that were given compare with the labels that came."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.features.labels import Labels
from streamnb.features.values import text_of
from streamnb.kernels.judge import BLOCK, BLOCK_SUMS, BLOCKS, DRIFT, TALLY, judge
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES

ROLLING_ROWS = 1000
_DRIFTS_KEPT = 1000


class Metrics:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.tally = np.zeros(1, TALLY)
        self.tally["majority"] = self.tally["previous"] = -1
        self.tally["likelihood"] = 1
        self.per_class = np.zeros((MAX_CLASSES, 3), np.int64)
        self.blocks = np.zeros(BLOCKS, BLOCK_SUMS)
        self.drifts: list[dict[str, Any]] = []
        self.drift_count = 0

    @property
    def labelled(self) -> int:
        return int(self.tally["labelled"][0])

    def update(self, steps: Array, guesses: Array) -> list[dict[str, Any]]:
        """Returns the drifts that these steps show."""
        found = np.zeros(len(steps) // BLOCK + 2, DRIFT)
        count = judge(self.tally, self.per_class, self.blocks, steps, guesses, found)
        drifts = [
            dict(zip(DRIFT.names or (), drift, strict=True)) for drift in found[:count].tolist()
        ]
        self.drifts, self.drift_count = (
            (self.drifts + drifts)[-_DRIFTS_KEPT:],
            self.drift_count + count,
        )
        return drifts

    def _figures(self, rows: int, finished: Array) -> dict[str, float | None]:
        """Over the open block and these sums of finished ones, which have `rows` in all."""
        block = self.blocks[self.labelled // BLOCK % BLOCKS]
        sums = {name: finished[name].sum() + block[name] for name in block.dtype.names}
        wrong = {"accuracy": "wrong", "majority": "majority_wrong", "no_change": "previous_wrong"}
        figures = {name: _ratio(rows - sums[field], rows) for name, field in wrong.items()}
        return figures | {
            "log_loss": _ratio(sums["loss"] - np.log(self.tally["likelihood"][0]), rows)
        }

    def rolling(self) -> dict[str, float | None]:
        """Figures over about the last `ROLLING_ROWS` labelled rows."""
        done, extra = divmod(self.labelled, BLOCK)
        whole = min(done, ROLLING_ROWS // BLOCK)
        return self._figures(
            whole * BLOCK + extra, self.blocks[np.arange(done - whole, done) % BLOCKS]
        )

    def summary(self) -> dict[str, Any]:
        labelled, counts = self.labelled, self.per_class[: len(self.labels.values)].astype(float)
        by_chance = _ratio(counts[:, 0] @ counts[:, 1], labelled) or 0.0
        figures = self._figures(labelled, self.tally)
        return {
            "labelled": labelled,
            "accuracy": figures["accuracy"],
            "kappa": _ratio(counts[:, 2].sum() - by_chance, labelled - by_chance),
            "log_loss": figures["log_loss"],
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
        return header, {"tally": self.tally, "per_class": self.per_class, "blocks": self.blocks}

    def restore(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.labels.renumber(header["labels"])
        self.drifts, self.drift_count = list(header["drifts"]), header["drift_count"]
        self.tally, self.per_class, self.blocks = (
            arrays["tally"],
            arrays["per_class"],
            arrays["blocks"],
        )


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
