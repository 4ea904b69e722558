"""The default model on generated streams and rare classes, with other seeds than it was built on."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl
from river import linear_model, preprocessing
from river.datasets import synth
from sklearn.metrics import average_precision_score

import streamnb

from . import peers
from .common import Bench, Row, events, missed, numeric

SEED = 7


def _table(concepts: Iterable[Any], each: int) -> pl.DataFrame:
    stream = chain.from_iterable(islice(concept, each) for concept in concepts)
    return pl.DataFrame([{str(k): v for k, v in x.items()} | {"label": str(y)} for x, y in stream])


def _streams() -> Iterator[tuple[str, pl.DataFrame]]:
    yield "SEA, sudden drift", _table((synth.SEA(v, 0.1, SEED) for v in range(4)), 5000)
    yield "Agrawal, sudden drift", _table((synth.Agrawal(f, SEED) for f in (1, 3, 5, 7)), 5000)
    yield "Sine, reversals", _table((synth.Sine(f, SEED) for f in range(4)), 3000)
    yield "STAGGER, recurring", _table((synth.STAGGER(f % 3, SEED) for f in range(6)), 1000)
    yield "Hyperplane, slow drift", _table([synth.Hyperplane(SEED, 10, 5, 0.005)], 20_000)
    yield (
        "Moving clusters",
        _table([synth.RandomRBFDrift(SEED, SEED, 5, 10, 50, 0.001, 50)], 20_000),
    )
    yield "LED, noisy, no drift", _table([synth.LED(SEED, 0.1, True)], 10_000)
    yield "Waveform, no drift", _table([synth.Waveform(SEED, True)], 10_000)
    yield "Short: 300 rows of Agrawal", _table([synth.Agrawal(2, SEED)], 300)
    yield "Short: 300 rows of a hyperplane", _table([synth.Hyperplane(SEED, 10, 0)], 300)
    yield "Wide: a hyperplane in 200", _table([synth.Hyperplane(SEED, 200, 0)], 5000)
    yield "Wide: clusters in 300", _table([synth.RandomRBF(SEED, SEED, 3, 300, 20)], 3000)
    yield (
        "100 classes",
        numeric(10_000, 30, 100, SEED).with_columns(pl.col("label").cast(pl.String)),
    )


def _scores(model: Any, table: pl.DataFrame) -> list[dict[Any, float]]:
    scores = []
    for x, y in events(table):
        scores.append(model.predict_proba_one(x))
        model.learn_one(x, y)
    return scores


def _compare(title: str, name: str, figures: list[float]) -> Row:
    ours, forest, linear = (100 * figure for figure in figures)
    lead = ours - max(forest, linear)
    columns = {"Ensemble": ours, "River's forest": forest, "River's linear model": linear}
    return {
        title: name,
        **{k: f"{v:.1f}" for k, v in columns.items()},
        "Lead": f"{lead:+.1f}" + missed(lead >= 0),
    }


def other_streams(bench: Bench) -> Iterator[Row]:
    for name, table in _streams():
        linear = preprocessing.StandardScaler() | linear_model.SoftmaxRegression()
        figures = []
        for model in streamnb.Ensemble(), peers.river_forest(table), linear:
            pairs = zip(_scores(model, table), table["label"], strict=True)
            figures.append(
                np.mean([max(p, key=p.__getitem__, default=None) == y for p, y in pairs])
            )
        yield _compare("Accuracy, %", name, figures)


def rare_classes(bench: Bench) -> Iterator[Row]:
    random = np.random.default_rng(SEED)
    for rate, rows in (0.01, 50_000), (0.001, 150_000):
        X = random.normal(size=(rows, 10))
        risks = {
            "linear": X[:, :4] @ [1.5, 1.2, 1.0, 0.8],
            "curved": np.abs(X[:, 0]) + X[:, 1] * X[:, 2] + 2 * (X[:, 3] > 1),
        }
        for shape, risk in risks.items():
            noisy = risk + random.logistic(0, 0.5, rows)
            table = pl.DataFrame(X).with_columns(label=noisy > np.quantile(noisy, 1 - rate))
            linear = preprocessing.StandardScaler() | linear_model.LogisticRegression()
            figures = [
                average_precision_score(
                    table["label"], [p.get(True, 0.0) for p in _scores(model, table)]
                )
                for model in (streamnb.Ensemble(), peers.river_forest(table), linear)
            ]
            yield _compare("Average precision, %", f"{rate:.1%} positives, {shape} risk", figures)


PARTS = (other_streams, rare_classes)
