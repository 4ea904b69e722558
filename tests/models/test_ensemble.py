import numpy as np
import polars as pl
from pytest import approx
from sklearn.metrics import average_precision_score

import streamnb
from streamnb import Ensemble, NaiveBayes, WindowedID3


def flipping(rows=12_000):
    """A rule on two of five features, which is reversed halfway."""
    X = np.random.default_rng(0).normal(size=(rows, 5))
    y = (X[:, 0] * X[:, 1] > 0) ^ (np.arange(rows) >= rows // 2)
    return pl.DataFrame(X, list("abcde")).with_columns(label=y)


def test_it_beats_its_members_and_reports_the_drift():
    summary, *others = (
        streamnb.run(flipping(), kind()) for kind in (Ensemble, NaiveBayes, WindowedID3)
    )
    assert summary["accuracy"] > max(0.95, *(other["accuracy"] + 0.03 for other in others))
    (drift,) = summary["drifts"]
    assert 6000 < drift["row"] < 6300
    assert drift["error_after"] > drift["error_before"]


def test_a_calm_stream_has_no_drift_and_is_calibrated():
    draw = np.random.default_rng(0)
    X = draw.normal(size=(30_000, 4))
    truth = 1 / (1 + np.exp(-X @ [2, 1, -1, 0]))
    table, records = pl.DataFrame(X).with_columns(label=draw.random(30_000) < truth), []
    assert streamnb.run(table, out=records, probability="true")["drifts"] == []
    assert (
        np.abs(np.array([record["probability"] for record in records[5000:]]) - truth[5000:]).mean()
        < 0.03
    )


def test_it_says_what_it_goes_by():
    model = Ensemble()
    streamnb.run(flipping(), model)
    assert set(list(model.describe()["features"])[:2]) == {"a", "b"}
    assert max(model.describe()["members"].values()) > 0.2
    why = model.explain_one({"a": 1, "b": 1, "c": 1, "d": 1})
    assert set(list(why["evidence"])[:2]) == {"a", "b"}
    assert why["evidence"]["a"][False] > 0


def test_a_rare_class_is_ranked_and_kept_in_reserve():
    draw = np.random.default_rng(0)
    y = draw.random(120_000) < 0.001
    model = Ensemble()
    scores = model.test_then_train(draw.normal(2.0 * y[:, None], 1, (len(y), 4)), y)[
        :, model.classes.index(True)
    ]
    assert average_precision_score(y[60_000:], scores[60_000:]) > 0.5
    assert scores[60_000:].mean() == approx(y[60_000:].mean(), rel=0.3)
    assert model.export()[1]["window.in_reserve"][1] == y[:-16_512].sum()


def test_only_the_seed_and_the_trees_change_a_result():
    table = flipping(600)
    first, same, *others = (
        Ensemble(**options).test_then_train(table.drop("label"), table["label"])
        for options in ({}, {}, {"seed": 1}, {"trees": 1})
    )
    assert first.equals(same)
    assert not any(map(first.equals, others))


def test_weights_shift_the_odds():
    model, y = Ensemble(), np.random.default_rng(0).random(20_000) < 0.5
    scores = model.test_then_train(np.zeros((len(y), 1)), y, np.where(y, 3.0, 1.0))
    assert scores[10_000:, model.classes.index(True)].mean() == approx(0.75, abs=0.03)
