import copy
import multiprocessing
import os
import pickle
import random
import subprocess
import threading

import joblib
import numpy as np
import polars as pl
import pytest

import streamnb
from tests.support.kills import same_model
from tests.support.processes import COMMAND
from tests.support.streams import labelled, mixed, one_by_one, trained


def megabytes(model):
    return sum(array.nbytes for array in model.export()[1].values()) / 1e6


def test_other_threads_do_not_disturb_a_run(kind, here):
    events, model, copies, settings = labelled(6000), kind(), [], {"source.batch_size": 100}
    (
        learner := threading.Thread(
            target=streamnb.run, args=(events, model), kwargs={"settings": settings}
        )
    ).start()
    while learner.is_alive():
        model.predict_proba_one({"x": 1, "colour": "red"})
        model.predict_many(pl.DataFrame({"x": [1.0]}))
        model.save("m.snb")
        copies += [streamnb.load("m.snb"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    streamnb.run(events, undisturbed := kind())
    same_model(model, undisturbed)
    for each in copies[-6:]:
        if rest := events[each.describe()["rows_learned"] :]:
            streamnb.run(rest, each)
        same_model(each, undisturbed)


def learn_more(model):
    return trained(model, mixed(50, seed=1))


def test_a_model_learns_in_a_joblib_worker(kind):
    model = trained(kind(), mixed(300))
    (theirs,) = joblib.Parallel(2, max_nbytes=1)([joblib.delayed(learn_more)(model)])
    same_model(theirs, learn_more(model))


def score(model, table):
    scores = model.predict_proba_many(table)
    return [list(scores[name]) for name in getattr(scores, "column_names", scores.columns)]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("form", [pl.DataFrame, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_a_forked_process_answers(kind, form):
    table, model = pl.DataFrame(labelled(3000), infer_schema_length=None), kind()
    model.learn_many(X := form(table.drop("label")), table["label"])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(score, (model, X)).get(60) == score(model, X)


def crowded(rows, seed=0):
    """A useful column among ever-new keys, values and classes."""
    draw = random.Random(seed)
    return [
        (
            {"x": n % 2, f"n{draw.randrange(3000)}": 1.5, f"s{n // 9}": "u", "id": f"i{n}"}
            | {"note": " ".join(f"w{draw.randrange(9999)}" for _ in range(9))},
            n % 2 if n % 20 else 2 + n // 20,
        )
        for n in range(rows)
    ]


def test_the_budget_holds_and_learning_goes_on(kind, here):
    budget = {"nb": 1, "id3": 2, "ensemble": 16}[kind.kind]
    stream, model = crowded(2500), kind(max_megabytes=budget)
    expected = one_by_one(model, stream[:1700])
    model.save("m.snb")
    expected += one_by_one(model := streamnb.load("m.snb"), stream[1700:])
    assert megabytes(model) < budget
    assert min(model.describe()[name] for name in ("columns_dropped", "values_dropped")) > 0
    assert [model.predict_one({"x": x}) for x in (0, 1)] == [0, 1]
    streamnb.run(stream, kind(max_megabytes=budget), records := [])
    assert [list(r["probabilities"].values()) for r in records] == [
        list(p.values()) for p in expected
    ]


def test_a_table_that_is_too_wide_for_the_budget(kind):
    X = np.random.default_rng(0).normal(size=(2500, 3000))
    whole, cut, y = *(kind(max_megabytes=8) for _ in range(2)), np.arange(2500) % 40
    X[:, 0] += 9 * y
    scores = whole.test_then_train(X, y)
    cut.learn_many(X[:1234], y[:1234])
    assert cut.test_then_train(X[1234:], y[1234:]).tolist() == scores[1234:].tolist()
    assert megabytes(whole) < 8 < whole.describe()["columns_dropped"]
    assert (scores[2000:].argmax(axis=1) == y[2000:]).mean() > 10 / 40  # ten times chance


def test_keys_make_room_for_classes():
    model = streamnb.NaiveBayes(key="k", max_megabytes=1)
    trained(model, [({"k": n, "x": n, "c": "u"}, n // 100) for n in range(4000)])
    assert megabytes(model) < 1 < model.describe()["keys_expired"]
    assert model.predict_one({"k": 3999}) == 39


def test_ever_new_keys_never_stop_a_job():
    events = ({"x": n % 2 + n % 3 / 9, f"k{n}": 1, "label": n % 2} for n in range(21_000))
    summary = streamnb.run(events, "nb")
    assert (summary["rejected"], summary["columns_dropped"]) == (0, 10_000)
    assert summary["accuracy"] > 0.99


def test_a_label_that_looks_like_a_quantity(caplog):
    draw = np.random.default_rng(0)
    streamnb.run(pl.DataFrame({"x": 1, "label": draw.integers(0, 500, 12_000)}), "nb")
    assert "quantity" not in caplog.text
    streamnb.run(pl.DataFrame({"x": 1, "label": draw.lognormal(4, 1, 12_000).astype(int)}), "nb")
    assert "looks like a quantity" in caplog.text


def test_a_damaged_compile_cache_is_made_again(here):
    arguments = [
        *COMMAND,
        "belief",
        "--prior",
        "0.5",
        "--sensitivity",
        "0.9",
        "--specificity",
        "0.9",
        "pos",
    ]
    for pattern in "*.nbi", "*.nbc", "none":
        done = subprocess.run(
            arguments, env=os.environ | {"NUMBA_CACHE_DIR": "cache"}, capture_output=True, text=True
        )
        assert "0.900000" in done.stdout, done.stderr
        for path in (here / "cache").rglob(pattern):
            path.write_bytes(path.read_bytes()[:40])


def test_one_crowded_event_does_not_widen_the_model(kind):
    model = trained(kind(), [({"x": row % 7}, row % 7 > 3) for row in range(200)])
    crowded = {f"n{at}": float(at) for at in range(2000)}
    model.learn_one(crowded, True)
    assert len(model.reliance()) < 20 and model.describe()["columns_dropped"] > 1900
    for _ in range(12):  # but a stream of such events gets all of its columns in
        model.learn_one(crowded, True)
    assert len(model._state.numbers) == 2001
