import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.tree import DecisionTreeClassifier

from streamnb import NaiveBayes, WindowedID3
from tests.reference import bayes, id3
from tests.support.streams import mixed, one_by_one, trained


def weighted(stream, seed):
    draw = random.Random(seed)
    return [(x, y, draw.choice([1, 1, 2, 0.3])) for x, y in stream]


@given(
    seed=st.integers(0, 999),
    alpha=st.floats(0.01, 3),
    shrinkage=st.floats(0.01, 3),
    half_life=st.sampled_from([None, 3, 40]),
)
def test_naive_bayes_agrees_with_the_slow_one(seed, alpha, shrinkage, half_life):
    options = {"alpha": alpha, "shrinkage": shrinkage, "half_life": half_life, "text": ["note"]}
    model, rows = NaiveBayes(**options), weighted(mixed(30, seed), seed)
    for at, (x, y, w) in enumerate(rows):
        assert model.predict_proba_one(x) == approx(
            bayes.probabilities(rows[:at], x, **options), abs=1e-9
        )
        model.learn_one(x, y, w)


def test_forgetting_survives_many_rescalings():
    stream = [({"c": x.get("colour", "none")}, y) for x, y in mixed(3000)]
    expected = bayes.probabilities([(x, y, 1) for x, y in stream], {"c": "blue"}, half_life=2)
    assert trained(NaiveBayes(half_life=2), stream).predict_proba_one({"c": "blue"}) == approx(
        expected
    )


@pytest.mark.parametrize("columns", [3, 70])
def test_numbers_agree_with_scikit_learn(columns):
    draw = np.random.default_rng(0)
    y, weights = np.arange(300) % 3, draw.uniform(0.1, 2, 300)
    X = draw.normal(y[:, None] / columns, 1 + y[:, None] / 10, (300, columns))
    ours = NaiveBayes(alpha=0, shrinkage=0)
    ours.learn_many(X, y, weights)
    assert ours.predict_proba_many(X) == approx(
        GaussianNB(var_smoothing=0).fit(X, y, weights).predict_proba(X)
    )


@pytest.mark.parametrize("options", [{"categorical": ["0", "1", "2"]}, {"bins": 4}])
def test_categories_and_bins_agree_with_scikit_learn(options):
    y = np.arange(300) % 2
    X = np.random.default_rng(0).integers(0, 3, (300, 3)) + y[:, None]
    ours = NaiveBayes(priors="uniform", **options)
    ours.learn_many(X, y)
    assert ours.predict_proba_many(X) == approx(
        CategoricalNB(fit_prior=False).fit(X, y).predict_proba(X)
    )


def test_text_agrees_with_scikit_learn():
    stream = sorted(
        ((x["note"].upper(), y) for x, y in mixed(200) if "note" in x), key=lambda pair: pair[1]
    )
    counts = CountVectorizer(analyzer=bayes.words).fit_transform(text for text, _ in stream)
    expected = (
        MultinomialNB(fit_prior=False).fit(counts, [y for _, y in stream]).predict_proba(counts)
    )
    ours = trained(NaiveBayes(text="t", priors="uniform"), [({"t": text}, y) for text, y in stream])
    assert np.array(
        [list(ours.predict_proba_one({"t": t.lower()}).values()) for t, _ in stream]
    ) == approx(expected)


def test_bins_find_what_a_gaussian_cannot():
    x = np.random.default_rng(0).uniform(0, 4, (4000, 1))
    y, binned = x[:, 0].astype(int) % 2, NaiveBayes(bins=24)
    binned.learn_many(x, y)
    assert (binned.predict_many(x) == y).mean() > 0.9


def test_bins_follow_a_range_that_jumps():
    y = np.arange(9000) % 2
    x = (np.random.default_rng(0).normal(4 * y) + 100 * (np.arange(9000) >= 3000))[:, None]
    binned = NaiveBayes(bins=16)
    binned.learn_many(x[:6000], y[:6000])
    assert (binned.predict_many(x[6000:]) == y[6000:]).mean() > 0.9


def test_evidence_and_prior_add_up():
    model = trained(NaiveBayes(text=["note"]), mixed(200))
    for x, _ in mixed(20, seed=1):
        why = model.explain_one(x | {"unknown": 1})
        totals = np.array(
            [why["prior"][c] + sum(e[c] for e in why["evidence"].values()) for c in model.classes]
        )
        assert np.exp(totals) / np.exp(totals).sum() == approx(list(why["probabilities"].values()))
        assert set(why["evidence"]) == set(x)


def test_priors_can_change_after_training():
    model = trained(NaiveBayes(), [({}, y) for y in "aaabc"])
    model.priors = {"a": 0.2}
    assert model.predict_proba_one({}) == approx({"a": 0.2, "b": 0.4, "c": 0.4})
    model.priors = None
    assert model.predict_proba_one({}) == approx({"a": 0.5, "b": 0.25, "c": 0.25})


def test_a_model_per_key_is_like_separate_models():
    keyed, separate, draw = (
        NaiveBayes(key="sensor", max_keys=3, half_life=20, bins=4),
        {},
        random.Random(0),
    )
    for x, y in mixed(600):
        key = draw.choices(range(5), [20, 20, 20, 1, 1])[0]
        own = separate.pop(key, None) or NaiveBayes(half_life=20, bins=4)
        separate = dict([*separate.items(), (key, own)][-3:])
        assert one_by_one(keyed, [(x | {"sensor": key}, y)])[0] == approx(
            one_by_one(own, [(x, y)])[0]
        )
    assert keyed.describe()["keys_expired"] > 5


@given(seed=st.integers(0, 999), depth=st.integers(1, 6))
def test_the_tree_agrees_with_the_slow_one(seed, depth):
    stream = [({"a": 0, "b": 0, "c": "red"}, "a")]
    stream += [
        ({"abc"[at]: x[name] for at, name in enumerate(["x", "y", "colour"]) if name in x}, y)
        for x, y in mixed(119, seed)
    ]
    rows, tree = (
        weighted(stream, seed),
        WindowedID3(window=80, rebuild_every=40, max_depth=depth, validation=0),
    )
    for x, y, w in rows:
        tree.learn_one(x, y, w)
    expected = id3.grow(rows[-80:], "abc", depth)
    assert tree.describe()["root"]["gain"] == approx(expected["gain"])
    for x, _ in stream:
        assert tree.predict_proba_one(x) == approx(id3.probabilities(expected, x, tree.classes))


def test_the_tree_agrees_with_scikit_learn():
    draw = np.random.default_rng(0)
    X = draw.normal(size=(2000, 5)).astype(np.float32)
    y = (X[:, 0] * X[:, 1] + X[:, 2] + draw.normal(size=2000) > 0).astype(int)
    ours, theirs = (
        WindowedID3(max_depth=4, validation=0),
        DecisionTreeClassifier(criterion="entropy", max_depth=4).fit(X, y),
    )
    ours.learn_many(X, y)
    assert ours.describe()["root"]["threshold"] == approx(theirs.tree_.threshold[0])
    assert ours.describe()["nodes"] == theirs.tree_.node_count
    assert (ours.predict_many(X) == theirs.predict(X)).mean() > 0.99  # leaves can be evenly split


def test_the_tree_splits_on_words():
    tree = trained(
        WindowedID3(text=["t"]),
        [
            ({"t": t}, "free" in t.lower())
            for t in ("FREE gift", "a gift", "a free call", "call me")
        ],
    )
    assert str(tree) == "t lacks free: false (2 of 2)\nt has free: true (2 of 2)"
