"""The metrics of one run: overall, over a rolling window, and in detail for the report."""

from typing import Any

import numpy as np

from streamnb.features.labels import Labels
from streamnb.kernels.judge import GUESS, LEAST_PROBABILITY
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN
from streamnb.metrics import Metrics, ranking_figures
from streamnb.models.steps import make_steps

METRICS = (
    "accuracy", "balanced_accuracy", "macro_f1", "kappa", "temporal_kappa", "log_loss", "brier",
    "roc_auc", "average_precision",
)  # fmt: skip
_CURVE_POINTS = 100
_MOST_CONFUSED = 100  # classes; past it, the matrix is left out


def measure(
    truth: Array,
    predicted: Array,
    probabilities: Array | None,
    no_change: Array,
    positive: int | None,
) -> dict[str, float | None]:
    """A null prediction (-1) counts as wrong. A metric that is undefined here is None."""
    right, classes = predicted == truth, max(truth.max(), predicted.max()) + 1
    actual, said, hits = (
        np.bincount(v, minlength=classes) for v in (truth, predicted[predicted >= 0], truth[right])
    )
    accuracy = right.mean()

    def beyond(chance: Any) -> float | None:
        return (accuracy - chance) / (1 - chance) if chance < 1 else None

    scores: dict[str, Any] = dict.fromkeys(METRICS) | {
        "accuracy": accuracy,
        "balanced_accuracy": (hits[actual > 0] / actual[actual > 0]).mean(),
        "macro_f1": (2 * hits[actual + said > 0] / (actual + said)[actual + said > 0]).mean(),
        "kappa": beyond(actual @ said / len(truth) ** 2),
        "temporal_kappa": beyond((no_change == truth).mean()),
    }
    if probabilities is not None:
        given = probabilities[np.arange(len(truth)), truth]
        scores["log_loss"] = -np.log(np.maximum(given, LEAST_PROBABILITY)).mean()
        scores["brier"] = ((probabilities**2).sum(axis=1) - 2 * given + 1).mean()
        if positive is not None:
            scores["brier"] = ((probabilities[:, positive] - (truth == positive)) ** 2).mean()
            scores |= _ranking(truth == positive, probabilities[:, positive])
    return {name: None if value is None else float(value) for name, value in scores.items()}


def _ranking(is_positive: Array, scores: Array) -> dict[str, Any]:
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-1.0))  # equal scores share a threshold
    found = np.cumsum(is_positive[order])[ends]
    return ranking_figures(found, ends + 1 - found)


def curve(
    truth: Array,
    predicted: Array,
    probabilities: Array | None,
    no_change: Array,
    positive: int | None,
    window: int,
) -> list[dict[str, Any]]:
    """The metrics over the `window` rows before each of about a hundred rows."""
    points = []
    for end in np.unique(np.linspace(0, len(truth), _CURVE_POINTS + 1).astype(int))[1:].tolist():
        rows = slice(max(end - window, 0), end)
        some = None if probabilities is None else probabilities[rows]
        points.append(
            {"row": end} | measure(truth[rows], predicted[rows], some, no_change[rows], positive)
        )
    return points


def details(truth: Array, predicted: Array, probabilities: Array | None) -> dict[str, Any]:
    classes, said = truth.max() + 1, predicted >= 0
    found: dict[str, Any] = {"confusion": None, "calibration": None}
    if classes <= _MOST_CONFUSED:
        cells = np.bincount(truth[said] * classes + predicted[said], minlength=classes**2)
        found["confusion"] = cells.reshape(classes, classes).tolist()
    if probabilities is not None:
        confidence = probabilities[said, predicted[said]]
        bins = np.minimum(10 * confidence, 9).astype(int)
        rows, sure, right = (
            np.bincount(bins, w) for w in (None, confidence, (predicted == truth)[said])
        )
        found["calibration"] = [
            (sure[b] / rows[b], right[b] / rows[b]) for b in np.flatnonzero(rows >= 20)
        ]
    guesses = np.zeros(len(truth), GUESS)
    guesses["row"], guesses["predicted"] = np.arange(len(truth)), predicted
    drifts = Metrics(Labels()).update(make_steps(LEARN, guesses["row"], truth), guesses)
    return found | {"drifts": [drift["row"] for drift in drifts]}
