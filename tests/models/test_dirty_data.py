import random

import numpy as np
import polars as pl
import pytest
from river import feature_extraction

import streamnb
from streamnb import Ensemble, NaiveBayes, WindowedID3


def errors(model, X, y, w=None):
    scores = model.test_then_train(X, y, w)
    return np.array(model.classes)[scores.argmax(axis=1)] != y


@pytest.mark.parametrize("row", [0, 7, 500])
def test_one_wild_value_does_not_spoil_naive_bayes(row):
    draw = np.random.default_rng(0)
    y = draw.integers(0, 2, 10_000)
    X = draw.normal(1000 + 300 * y, 100)[:, None]
    clean = errors(NaiveBayes(), X, y)[1000:].mean()
    X[row] = 4294967295
    assert errors(NaiveBayes(), X, y)[1000:].mean() < clean + 0.005


def test_naive_bayes_learns_a_value_that_is_rare_but_recurs():
    X = np.zeros((30_000, 1))
    X[20_000::50] = 1
    (model := NaiveBayes()).learn_many(X, ["a"] * len(X))
    assert model.describe()["classes"]["a"]["features"]["0"]["mean"] > 0.9 * X.mean()


def test_naive_bayes_follows_a_real_leap():
    y = np.arange(2000) % 2
    X = np.random.default_rng(0).normal(1e6 * y * (np.arange(2000) >= 500))[:, None]
    assert errors(NaiveBayes(), X, y)[600:].mean() < 0.01


@pytest.mark.parametrize("dirt", ["sentinels", "first row", "heavy tails", "skew", "huge weight"])
def test_dirt_does_the_ensemble_no_lasting_harm(dirt):
    draw = np.random.default_rng(0)
    X, w = draw.normal(size=(30_000, 10)), np.ones(30_000)
    y, hit = X.sum(axis=1) > 0, draw.random(X.shape) < 1 / 2000
    untouched = ~hit.any(axis=1) & (np.arange(30_000) >= 10_000)
    clean = errors(Ensemble(), X, y)[untouched].mean()
    match dirt:
        case "sentinels":
            X[hit] = -999_999
        case "first row":
            X[0] = 1e12
        case "heavy tails":
            X[hit] = 1000 * draw.standard_cauchy(hit.sum())
        case "skew":
            X[:, 0] = np.exp(3 * X[:, 0])
        case "huge weight":
            w[500] = 1e12
    assert errors(Ensemble(), X, y, w)[untouched].mean() < clean + (
        0.02 if dirt == "skew" else 0.005
    )


@pytest.mark.parametrize("kind", [Ensemble, WindowedID3])
@pytest.mark.parametrize("rows", [150, 24_000])
def test_a_file_sorted_by_class_saves_a_good_model(kind, rows, here, caplog):
    draw = np.random.default_rng(0)
    y = draw.integers(0, 3, rows + 3000)
    table = pl.DataFrame(draw.normal(3.0 * np.eye(3)[y])).with_columns(label=y)
    fresh, accuracies = table[rows:], []
    for some in table[:rows], table[:rows].sort("label", maintain_order=True):
        assert "sorted by class" not in caplog.text
        streamnb.run(some, kind.kind, save="m.snb")
        accuracies.append(
            (streamnb.load("m.snb").predict_many(fresh.drop("label")) == fresh["label"]).mean()
        )
    assert accuracies[1] > accuracies[0] - 0.03 and "sorted by class" in caplog.text


@pytest.mark.parametrize("kind", [NaiveBayes, Ensemble])
@pytest.mark.parametrize("words", [feature_extraction.BagOfWords, feature_extraction.TFIDF])
def test_that_a_sparse_column_is_there_is_evidence(kind, words):
    draw, model, right = random.Random(0), words() | kind(), []
    for _ in range(1200):
        is_spam = draw.random() < 0.2
        text = " ".join(f"w{draw.randrange(200) + 120 * is_spam}" for _ in range(8))
        right.append(model.predict_one(text) == is_spam)
        model.learn_one(text, is_spam)
    assert np.mean(right[600:]) > 0.96
