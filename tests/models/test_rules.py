"""The rules that every model keeps, whatever it is given."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import checks, datasets, evaluate, metrics, preprocessing

import streamnb
from tests.support.kills import same_model
from tests.support.streams import mixed, one_by_one, trained

values = st.one_of(
    st.none(),
    st.integers(-3, 3),
    st.floats(-1e6, 1e6),
    st.booleans(),
    st.sampled_from(["u", "v w", "Ü", "字"]),
)
events = st.dictionaries(
    st.sampled_from("pqrst"), values | st.dictionaries(st.sampled_from("yz"), values)
)
streams = st.lists(st.tuples(events, st.sampled_from("abcd")), min_size=1, max_size=70)


def as_rows(scores, classes):
    return [[p.get(label, 0.0) for label in classes] for p in scores]


def test_rivers_checks(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


def test_in_a_river_pipeline(kind):
    pipeline = preprocessing.StandardScaler() | kind()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), pipeline, metrics.Accuracy()).get()
        > 0.85
    )


@given(stream=streams, size=st.integers(1, 70))
def test_batch_size_never_changes_a_result(kind, stream, size):
    single, batched, rows = kind(text=["t"], max_values=8), kind(text=["t"], max_values=8), []
    expected = one_by_one(single, stream)
    for start in range(0, len(stream), size):
        xs, ys = zip(*stream[start : start + size], strict=True)
        table = pd.DataFrame(
            {name: pd.Series([x.get(name) for x in xs], dtype=object) for name in "tsrqp"}
        )
        rows += batched.test_then_train(table, ys).to_dict("records")
    assert as_rows(rows, single.classes) == as_rows(expected, single.classes)
    same_model(single, batched)


@given(stream=streams, seed=st.integers())
def test_the_order_of_keys_does_not_matter(kind, stream, seed):
    shuffled = [(dict(random.Random(seed).sample(list(x.items()), len(x))), y) for x, y in stream]
    assert one_by_one(kind(), shuffled) == one_by_one(kind(), stream)


@given(stream=streams, other_future=streams)
def test_a_prediction_depends_on_neither_its_label_nor_later_rows(kind, stream, other_future):
    def scores(rows):
        records = []
        table = pd.DataFrame(
            {name: pd.Series([x.get(name) for x, _ in rows], dtype=object) for name in "pqrst"}
        )
        records += kind().test_then_train(table, [y for _, y in rows]).to_dict("records")
        return as_rows(records[: len(stream)], "abcdz")

    assert scores([*stream[:-1], (stream[-1][0], "z"), *other_future]) == scores(stream)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.DataFrame.to_arrow])
def test_every_kind_of_table(kind, make):
    stream, model = mixed(3000), kind(text=["note"])
    frame = pl.DataFrame([x for x, _ in stream], infer_schema_length=None)
    table = (
        frame.to_pandas()
        if make is pd.DataFrame
        else frame
        if make is pl.DataFrame
        else make(frame)
    )
    result = model.test_then_train(table, pa.array([y for _, y in stream]))
    assert type(result) is type(table) is type(model.predict_proba_many(table))
    assert np.asarray(result).tolist() == as_rows(
        one_by_one(kind(text=["note"]), stream), model.classes
    )
    assert list(np.asarray(model.predict_many(table))[:50]) == [
        model.predict_one(x) for x, _ in stream[:50]
    ]


def test_an_array_is_a_table_with_numbered_columns(kind):
    X = np.random.default_rng(0).normal(size=(200, 3))
    y, model = (X[:, 0] > 0).astype(int), kind()
    expected = one_by_one(kind(), zip(map(dict, map(enumerate, X)), y, strict=True))
    assert model.test_then_train(X, y).tolist() == as_rows(expected, model.classes)


@pytest.mark.parametrize("rows", [0, 1, 700, 16_390])
def test_saved_and_loaded_mid_stream(kind, rows, tmp_path):
    stream = mixed(rows + 600)
    model = trained(kind(text=["note"]), stream[:rows])
    model.save(tmp_path / "m.snb")
    copies = [
        streamnb.load(tmp_path / "m.snb"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ]
    expected = one_by_one(model, stream[rows:])
    assert all(one_by_one(each, stream[rows:]) == expected for each in copies)


def test_threads_can_share_a_model(kind):
    model, queries = trained(kind(), mixed(300)), [x for x, _ in mixed(3000, seed=1)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict_proba_one, queries)) == list(
            map(model.predict_proba_one, queries)
        )


def test_a_threshold_picks_the_prediction(kind):
    model = trained(kind(threshold={"c": 0.1}), mixed(300))
    queries = [x for x, _ in mixed(200, seed=1)]
    expected = [model.predict_proba_one(x)["c"] >= 0.1 for x in queries]
    assert [model.predict_one(x) == "c" for x in queries] == expected
    assert (
        model.predict_many(pl.DataFrame(queries, infer_schema_length=None)) == "c"
    ).to_list() == expected


def test_limits(kind):
    nested = {"x": 1}
    for _ in range(40):
        nested = {"x": nested}
    for x in nested, dict.fromkeys(range(20_001), 1):
        with pytest.raises(streamnb.EventError, match="limit"):
            kind().learn_one(x, "a")
    with pytest.raises(streamnb.EventError, match="limit of 2,000"):
        kind().learn_many(np.zeros((2001, 1)), np.arange(2001))
