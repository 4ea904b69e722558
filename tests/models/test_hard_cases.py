"""Mostly faults that other libraries have had. All hold under default settings."""

import datetime
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import streamnb
from streamnb import EventError, NaiveBayes, WindowedID3
from tests.support.streams import mixed, one_by_one, trained

BASE = [({"x": x}, y) for y, xs in {"a": (1, 2, 3), "b": (7, 8, 9)}.items() for x in xs]


def is_distribution(probabilities):
    return all(map(math.isfinite, probabilities.values())) and sum(
        probabilities.values()
    ) == approx(1)


@pytest.mark.parametrize("convert", [lambda x: x * 1e12, lambda x: x + 1e9, lambda x: x * 1e-12])
def test_units_do_not_matter(kind, convert):
    def scores(change):
        model = trained(
            kind(), [({"x": change(x["x"]), "other": n % 4}, y) for n, (x, y) in enumerate(BASE)]
        )
        return [
            model.predict_proba_one({"x": change(x), "other": 1})["a"]
            for x in (0, 2.5, 4.25, 5.75, 8)
        ]

    assert scores(convert) == approx(scores(float), abs=1e-6)


def test_classes_without_spread(kind):
    model = trained(kind(), [({"x": 1}, "a")] * 3 + [({"x": 5}, "b")] * 3)
    assert model.predict_one({"x": 1.1}) == "a"
    assert is_distribution(model.predict_proba_one({"x": 1.1}))


def test_a_class_of_one_row(kind):
    model = trained(kind(), [*BASE, ({"x": 20}, "c")])
    assert [model.predict_one({"x": x}) for x in (19.5, 2)] == ["c", "a"]


def test_far_values(kind):
    model = trained(kind(), BASE)
    assert model.predict_one({"x": 1e6}) == "b"
    assert is_distribution(model.predict_proba_one({"x": 1e200}))
    with pytest.raises(EventError, match=r"'x' is 1e\+200, too large"):
        model.learn_one({"x": 1e200}, "a")
    trained(model, [({"x": 1e99}, "a"), ({"x": -1e99}, "b"), *BASE * 10])
    assert all(
        is_distribution(model.predict_proba_one({"x": x})) for x in (2, 1e-300, 1e99, -1e308)
    )


@pytest.mark.parametrize("kind", [NaiveBayes, WindowedID3])
@pytest.mark.parametrize("constant", [4.2, "same"])
def test_a_constant_column_changes_nothing(kind, constant):
    with_constant = one_by_one(kind(), [(x | {"c": constant}, y) for x, y in mixed(150)])
    assert with_constant == [approx(scores) for scores in one_by_one(kind(), mixed(150))]


def test_the_first_rows(kind):
    model = kind()
    assert (model.predict_proba_one({"x": 1}), model.predict_one({"x": 1})) == ({}, None)
    assert model.explain_one({"x": 1})["probabilities"] == {}
    model.learn_one({"x": 1}, "a")
    assert model.predict_proba_one({"x": 9}) == approx({"a": 1})


def test_an_unseen_category_gets_the_prior(kind):
    model = trained(
        kind(), [({"c": f"v{n % 7}"}, "b" if n % 100 == 50 else "a") for n in range(1000)]
    )
    assert model.predict_proba_one({"c": "new"})["b"] == approx(
        0.01, abs=0.01 if kind is streamnb.Ensemble else 0.002
    )


def test_a_class_and_a_feature_at_row_100_000(kind):
    model, x = kind(), np.random.default_rng(0).normal(size=100_000)
    model.learn_many(pl.DataFrame({"x": x}), x > 0)
    trained(
        model,
        [
            ({"x": 50 + n % 3, "new": "yes"}, "late")
            if n % 2
            else ({"x": -1.0, "new": "no"}, False)
            for n in range(600)
        ],
    )
    assert model.predict_one({"x": 51, "new": "yes"}) == "late"


@pytest.mark.parametrize("missing", [None, math.nan, "", np.float32("nan"), pd.NA])
def test_every_kind_of_missing(kind, missing):
    names = ("x", "y", "colour", "note", "late")
    filled = [(dict.fromkeys(names, missing) | x, y) for x, y in mixed(80)]
    assert one_by_one(kind(text=["note"]), filled) == one_by_one(kind(text=["note"]), mixed(80))


@pytest.mark.parametrize(
    ("x", "weight", "cause"),
    [
        ({"new": 1, "x": -1e200}, 1, "'x' is -1e.200, too large"),
        ({"x": 1}, -1, "weight is -1"),
        ({"x": 1}, math.nan, "weight is nan"),
        ({"new": "u", "x": 2j}, 1, "'x' holds a complex"),
    ],
)
@pytest.mark.parametrize("label", ["a", "new"])
def test_a_refused_row_leaves_no_trace(kind, x, weight, cause, label):
    model = trained(kind(), BASE)
    before = pickle.dumps(model)
    with pytest.raises(EventError, match=cause):
        model.learn_one(x, label, w=weight)
    with pytest.raises(EventError, match=r"row 1: column 'x' is 1e\+200"):
        model.learn_many(pl.DataFrame({"x": [1.0, 1e200], "new": ["u", "v"]}), ["new", "a"])
    assert pickle.dumps(model) == before


def test_weights_count_rows():
    weighted, repeated = (
        trained(NaiveBayes(text=["note"]), mixed(20)),
        trained(NaiveBayes(text=["note"]), mixed(20)),
    )
    for x, y in mixed(10, seed=1):
        weighted.learn_one(x, y, w=3)
        weighted.learn_one(x | {"ghost": "boo"}, "ghost", w=0)
        trained(repeated, [(x, y)] * 3)
    for x, _ in mixed(10, seed=2):
        assert weighted.predict_proba_one(x) == approx(repeated.predict_proba_one(x))


def test_no_smoothing_and_no_counts():
    model = trained(NaiveBayes(alpha=0), [({"u": "p", "v": "q"}, "a"), ({"u": "r", "v": "s"}, "b")])
    assert model.predict_proba_one({"u": "p", "v": "s"}) == approx({"a": 0.5, "b": 0.5})


@pytest.mark.parametrize("labels", [(True, False), (1, -1), ("1", "0"), (2**70, 3), (0.5, "x")])
def test_labels_come_back_as_given(kind, labels, tmp_path):
    model = trained(kind(), [(x, labels[y == "b"]) for x, y in BASE])
    model.save(tmp_path / "m.snb")
    table = pd.DataFrame({"x": [1, 9]})
    for each in model, streamnb.load(tmp_path / "m.snb"):
        by_row = [each.predict_one({"x": x}) for x in (1, 9)]
        for given in (
            by_row,
            each.predict_many(table).tolist(),
            each.predict_proba_many(table).columns.tolist(),
        ):
            assert list(map(repr, given)) == list(map(repr, labels))


def test_predicting_changes_nothing(kind):
    model = trained(kind(), mixed(50))
    before = pickle.dumps(model)
    model.predict_proba_many(
        pl.DataFrame({"colour": [f"c{n}" for n in range(100_000)], "new": range(100_000)})
    )
    for n in range(1000):
        model.predict_one({"colour": f"c{n}", f"new{n}": n})
    assert pickle.dumps(model) == before


def test_forgetting_an_outlier():
    model = trained(NaiveBayes(half_life=50), [({"x": 1e9}, "a")])
    variances = []
    for _ in range(2000):
        trained(model, BASE[:3])
        variances.append(model.describe()["classes"]["a"]["features"]["x"]["variance"])
    assert min(variances) >= 0
    assert variances[-1] == approx(2 / 3, abs=0.01)


def test_a_row_with_no_branch_gets_its_nodes_answer():
    tree = trained(WindowedID3(), [({"c": "u"}, "a")] * 3 + [({"c": "v"}, "b")])
    assert (
        tree.predict_proba_one({"c": "w"})
        == tree.predict_proba_one({})
        == approx({"a": 0.7, "b": 0.3})
    )


@pytest.mark.parametrize("convert", [int, bool])
@pytest.mark.parametrize("repeats", [1, 100])
def test_xor(convert, repeats):
    rows = [({"p": convert(p), "q": convert(q)}, p != q) for p in (0, 1) for q in (0, 1)]
    tree = trained(WindowedID3(), rows * repeats)
    assert [tree.predict_one(x) for x, _ in rows] == [y for _, y in rows]


def test_identical_rows_make_a_leaf():
    root = trained(WindowedID3(), [({"x": 1, "c": "u"}, y) for y in "aab"]).describe()["root"]
    assert (root["children"], root["counts"]) == ([], {"a": 2, "b": 1})


def test_pruning_removes_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 10))
    y = (X[:, 0] > 0) ^ (random.random(6000) < 0.2)
    pruned, whole = WindowedID3(), WindowedID3(validation=0)
    for tree in pruned, whole:
        tree.learn_many(X[:2000], y[:2000])
    assert pruned.describe()["nodes"] < whole.describe()["nodes"] / 2
    assert (pruned.predict_many(X[2000:]) == y[2000:]).mean() > (
        whole.predict_many(X[2000:]) == y[2000:]
    ).mean()
    errors = pruned.describe()["validation"]
    assert errors["error_after_pruning"] < errors["error_before_pruning"]
    assert sum(pruned.describe()["root"]["counts"].values()) == 2000


@pytest.mark.parametrize(
    "value",
    [
        lambda n: f"id-{n}",
        lambda n: (datetime.datetime(2024, 1, 1) + datetime.timedelta(minutes=7 * n)).isoformat(),
    ],
)
def test_a_column_of_unique_values(kind, value):
    def accuracy(model, stream):
        return np.mean(
            [
                max(p, key=p.get, default=None) == y
                for p, (_, y) in zip(one_by_one(model, stream), stream, strict=True)
            ]
        )

    stream, model = (
        [({k: v for k, v in x.items() if k != "note"}, y) for x, y in mixed(6000)],
        kind(max_values=256),
    )
    unique = [(x | {"unique": value(n)}, y) for n, (x, y) in enumerate(stream)]
    plain = accuracy(kind(), stream)
    assert accuracy(model, unique) > plain - 0.01
    assert len(model.export()[1]["features.entries"]) < 270
    assert streamnb.run(unique, kind())["accuracy"] > plain - 0.01


def test_a_full_column_still_learns(kind):
    model = kind(max_values=64)
    old = [f"old{n % 60}" for n in range(6000)]
    model.learn_many(pl.DataFrame({"c": old + [f"once{n}" for n in range(20_000)]}), ["a"] * 26_000)
    trained(
        model,
        [({"c": "new"}, "b") if n % 3 == 0 else ({"c": f"more{n}"}, "a") for n in range(3000)],
    )
    assert model.predict_one({"c": "new"}) == "b"
    assert model.describe()["values_dropped"] > 19_000
