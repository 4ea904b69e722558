"""Accuracy on real streams, against the best of the peers in `peers.csv` on each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import streamnb

from . import peers
from .common import Bench, Row, events, missed


def accuracy(table: pl.DataFrame, model: str, **flags: Any) -> float:
    """A row without a prediction counts as wrong, as it does for the peers."""
    summary = streamnb.run(table, model, **flags)
    return 100 * summary["accuracy"] * (1 - summary["unanswered"] / summary["labelled"])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error of the top class, over ten equal bins."""
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(bins))


def against_the_best_peer(bench: Bench) -> Iterator[Row]:
    if not (streams := bench.streams()) or bench.data is None:
        return
    scores = pl.read_csv(bench.data / "peers.csv")
    for delay, slack, lead in (0, 0.2, 2.5), (1000, 1.0, 1.2):
        rivals = scores.filter(delay=delay).sort("accuracy").group_by("stream").last()
        leads = {}
        for name, table in streams.items():
            for rival in rivals.filter(stream=name).to_dicts():
                ours = {
                    model: accuracy(table, model, delay=delay)
                    for model in ("nb", "id3", "ensemble")
                }
                leads[name] = ours["ensemble"] - rival["accuracy"]
                yield {
                    f"Stream, labels {delay:,} rows late": name,
                    **{model: f"{score:.2f}" for model, score in ours.items()},
                    "Best peer": f"{rival['accuracy']:.2f} {rival['peer']}",
                    "Lead": f"{leads[name]:+.2f}" + missed(leads[name] >= -slack),
                }
        yield _mean("Mean lead", list(leads.values()), lead)
        if not delay:
            six = [lead for name, lead in leads.items() if name not in ("rialto", "outdoor")]
            yield _mean("Mean lead without rialto and outdoor", six, 1.0)
    trees = (
        scores.filter(pl.col("peer").str.contains("Hoeffding"), delay=0)
        .group_by("peer")
        .agg(pl.mean("accuracy"))
    )
    ours = [accuracy(table, "id3") for table in streams.values()]
    yield _mean("id3's mean, against MOA's better Hoeffding tree", ours, trees["accuracy"].max())
    for model in "nb", "ensemble":
        yield _mean(
            f"{model} on sms", [accuracy(bench.streams(["sms"])["sms"], model, text=["text"])], 97.5
        )


def _mean(name: str, values: list[float], target: Any) -> Row:
    return {
        "Measure": name,
        "Figure": f"{np.mean(values):.2f}",
        "Target": f"{target:.2f}" + missed(np.mean(values) >= target),
    }


def probabilities(bench: Bench) -> Iterator[Row]:
    for name, table in bench.streams().items():
        ours = streamnb.Ensemble().test_then_train(table.drop("label"), table["label"])
        truth = np.array([ours.columns.index(label) for label in table["label"]])
        matrix, forest, theirs = ours.to_numpy(), peers.river_forest(table), []
        for x, y in events(table):
            theirs.append(forest.predict_proba_one(x).get(y, 0.0))
            forest.learn_one(x, y)
        loss, rival = (
            -np.log(np.maximum(p, 1e-15)).mean()
            for p in (matrix[np.arange(len(truth)), truth], theirs)
        )
        error = calibration_error(matrix.max(axis=1), matrix.argmax(axis=1) == truth)
        yield {
            "Stream": name,
            "Log loss": f"{loss:.3f}" + missed(loss < rival),
            "River's forest": f"{rival:.3f}",
            "Calibration error (limit 0.03)": f"{error:.3f}" + missed(error < 0.03),
        }


PARTS = (against_the_best_peer, probabilities)
