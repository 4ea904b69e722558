import copy
import math
import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score

import streamnb
from benchmarks import event_streams
from streamnb import Ensemble
from streamnb.kernels import history
from tests.support.kills import same_model


def scores_of(model, table, delay=0):
    time = "time" if "time" in table.columns else None
    scores = model.test_then_train(table.drop("label"), table["label"], time=time, delay=delay)
    return scores["1"].to_numpy()


def precision(table, scores):
    half = len(table) // 2
    return average_precision_score(table["label"][half:], scores[half:])


@pytest.fixture(scope="module")
def payments():
    return event_streams.payments(60_000).table


@pytest.fixture(scope="module")
def trained(payments):
    scores_of(model := Ensemble(), payments[:40_000], "3d")
    return model


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("payments", {"customer", "shop"}),
        ("bursts", {"address"}),
        ("pairs", {"team", "resource"}),
        ("new_devices", {"user", "device"}),
    ],
)
def test_it_finds_the_ids_and_gains_from_them(name, ids):
    table, _, delay = event_streams.GENERATORS[name](40_000, seed=5)
    chooser, plain = Ensemble(), Ensemble(history=[])
    found, without = (
        precision(table, scores_of(model, table, delay)) for model in (chooser, plain)
    )
    assert found > 1.5 * without
    assert ids <= set(chooser.describe()["history"]) <= ids | {"user", "request"}


def test_useless_ids_and_whole_quantities_get_no_history():
    table, _, delay = event_streams.useless_ids(40_000, seed=5)
    found = precision(table, scores_of(model := Ensemble(), table, delay))
    plain = table.select("time", "age", "x", "label")
    assert found > precision(table, scores_of(Ensemble(history=[]), plain, delay)) - 0.015
    assert model.describe()["history"] == []


def test_names_numbers_and_the_time_scale_change_little(payments):
    seconds = (pl.col("time").dt.epoch("ms") - pl.col("time").dt.epoch("ms").first()) / 1e6
    other = payments.select(
        time=seconds,
        z=pl.col("customer") * 7919 % 100_003,
        a=pl.format("s{}", "shop"),
        m="amount",
        label="label",
    )
    usual = precision(payments, scores_of(Ensemble(), payments, "3d"))
    assert precision(other, scores_of(Ensemble(), other, "259.2s")) == approx(usual, abs=0.04)


def test_no_later_row_or_label_changes_an_earlier_score(payments):
    table, cut = payments[:9000], 6000
    late = pl.int_range(pl.len()) >= cut
    held = pl.col("time") > table["time"][cut - 1] - pl.duration(days=1)  # labels still to come
    changed = table.with_columns(
        amount=pl.when(late).then(1e6).otherwise("amount"),
        customer=pl.when(late).then(1).otherwise("customer"),
        label=pl.when(held).then(1 - pl.col("label")).otherwise("label"),
    )
    ours, theirs = (
        scores_of(Ensemble(history=["customer", "shop"]), t, "1d") for t in (table, changed)
    )
    assert ours[:cut].tolist() == theirs[:cut].tolist()
    assert ours[cut:].tolist() != theirs[cut:].tolist()


def test_every_way_in_and_any_saving_agree(payments, here):
    table = payments[:7000].with_columns(pl.col("time").dt.to_string())
    expected = scores_of(whole := Ensemble(), table)
    scores_of(model := Ensemble(), table[:3000])
    for row, event in enumerate(table[3000:].to_dicts(), 3000):
        label = event.pop("label")
        assert model.predict_proba_one(event)[1] == expected[row]
        model.learn_one(event, label)
        model = pickle.loads(pickle.dumps(model)) if row % 333 == 0 else model
    same_model(model, whole)
    table.write_csv("a.csv")
    late, settings = scores_of(Ensemble(), table, "1d"), {"source.batch_size": 77}
    streamnb.run("a.csv", out=(records := []), time="time", delay="1d", settings=settings)
    assert [record["probabilities"].get("1", 0) for record in records] == late.tolist()


def test_the_features_agree_with_a_plain_count():
    draw, model = np.random.default_rng(0), Ensemble(history=["who"])
    who, amount, labels = (
        draw.integers(0, 9, 400),
        draw.uniform(50, 60, 400),
        draw.random(400) < 0.3,
    )
    model.learn_many(pl.DataFrame({"who": who, "amount": amount}), labels)
    model.predict_proba_one({"who": 3, "amount": 110.0})
    features, rows = model._state.memory.state.history.features[1], np.flatnonzero(who == 3)
    others, usual = labels[rows] != labels[0], ((labels != labels[0]).sum() + 1) / 402

    def odds(weights):
        return (weights[others].sum() / usual + 2) / (weights[~others].sum() / (1 - usual) + 2)

    fading = [0.5 ** ((400 - rows) / half_life) for half_life in history.HALF_LIVES]
    assert features[: history.GAP] == approx([weights.sum() for weights in fading], rel=1e-3)
    assert (features[history.GAP], features[history.LABELS]) == (400 - rows[-1], len(rows))
    assert features[history.BY_TIME : history.BY_LABELS] == approx(
        list(map(odds, fading)), rel=2e-3
    )
    by_labels = [odds(keep ** np.arange(len(rows))[::-1]) for keep in history.KEEPS]
    assert features[history.BY_LABELS : history.LABELS] == approx(by_labels, rel=1e-2)
    assert features[history.PROFILE] == approx(110 / amount[rows[rows >= 64]].mean(), rel=1e-4)


def test_predicting_observes_nothing_but_the_command_does(trained, payments, command, here):
    before, later = copy.deepcopy(trained), payments[40_000:]
    peeked = trained.predict_proba_many(later.drop("label"))["1"].to_numpy()
    same_model(trained, before)
    trained.save("m.snb")
    saved = (here / "m.snb").read_bytes()
    later.drop("label").write_csv("later.csv")
    observed = [r["probabilities"]["1"] for r in command("predict", "m.snb", "later.csv").records]
    assert (here / "m.snb").read_bytes() == saved
    assert observed[0] == peeked[0] and observed != peeked.tolist()
    scores_of(plain := Ensemble(history=[]), payments[:40_000], "3d")
    without = precision(later, plain.predict_proba_many(later.drop("label"))["1"].to_numpy())
    assert min(precision(later, peeked), precision(later, observed)) > without + 0.1


def test_a_month_old_model_is_no_worse_for_its_history(trained, payments):
    later = payments[40_000:].with_columns(pl.col("time") + pl.duration(days=30))
    scores_of(plain := Ensemble(history=[]), payments[:40_000], "3d")
    ours, theirs = (
        m.predict_proba_many(later.drop("label"))["1"].to_numpy() for m in (trained, plain)
    )
    assert precision(later, ours) > precision(later, theirs)


def test_the_history_is_explained_in_words(trained, payments):
    busiest = payments["customer"].mode()[0]
    own = payments[:40_000].filter(customer=busiest)
    event = own.drop("label").row(-1, named=True) | {"amount": 6 * own["amount"].tail(200).mean()}
    evidence = trained.explain_one(event | {"time": payments["time"][40_000]})["evidence"]
    (sentence,) = (
        name for name in evidence if name.startswith("amount ") and "customer's usual" in name
    )
    assert evidence[sentence][1] > 0.5
    assert "amount against the customer's usual" in list(trained.describe()["features"])[:3]


def test_ids_that_never_end_stay_within_the_budget(payments):
    table = payments.with_columns(order=pl.format("o{}", pl.int_range(pl.len())))
    scores = scores_of(model := Ensemble(max_megabytes=32), table, "3d")
    assert sum(array.nbytes for array in model.export()[1].values()) < 32e6
    assert model.describe()["ids_dropped"] > 0
    assert precision(table, scores) > 0.4


def test_one_wild_time_does_no_lasting_harm(payments):
    wild = pl.when(pl.int_range(pl.len()) == 20_000).then(pl.datetime(2090, 1, 1)).otherwise("time")
    usual, harmed = (
        scores_of(Ensemble(), t, 3000) for t in (payments, payments.with_columns(time=wild))
    )
    assert precision(payments, harmed) == approx(precision(payments, usual), abs=0.03)


def test_more_rows_keep_helping():
    table = event_streams.terrain(90_000)
    scores = (model := Ensemble()).test_then_train(table.drop("label"), table["label"]).to_numpy()
    wrong = np.array(model.classes)[scores.argmax(axis=1)] != table["label"].to_numpy()
    assert wrong[80_000:].mean() < 0.7 * wrong[16_000:24_000].mean()
    assert math.isclose(scores[-1].sum(), 1)


def test_the_flag_overrides_the_choice(command, payments):
    payments[:3000].write_csv("a.csv")
    for given, ids in ("shop,customer", ["shop", "customer"]), ("none", []):
        summary = command("run", "a.csv", "--time", "time", "--history", given, "--json").json
        assert (summary["history"], summary["column_types"]["time"]) == (ids, "time")
    assert "no column 'shops'" in command("run", "a.csv", "--history", "shops").err
