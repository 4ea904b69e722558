import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from river import datasets, evaluate, forest, linear_model, metrics, tree
from sklearn import metrics as sk

import streamnb
from streamnb.experiment.generators import generate
from streamnb.experiment.scores import measure
from tests.support.processes import Process, json_lines, until
from tests.support.streams import labelled

UNTIMED = pl.exclude("rows_per_second")


@pytest.mark.parametrize("delay", [0, 50])
def test_rivers_models_get_rivers_figures(delay):
    models = {
        "tree.HoeffdingTreeClassifier": tree.HoeffdingTreeClassifier(),
        "forest.ARFClassifier": forest.ARFClassifier(seed=0),
        "linear_model.LogisticRegression": linear_model.LogisticRegression(),
    }
    results = streamnb.compare(
        "river:Phishing",
        [f"river:{name}" for name in models],
        delays=[delay],
        settings={"experiment.jobs": 1},
    )
    for model, accuracy in zip(models.values(), results["accuracy"], strict=False):
        theirs = evaluate.progressive_val_score(
            datasets.Phishing(), model, metrics.Accuracy(), delay=delay or None
        )
        assert accuracy * 1250 == approx(theirs.get() * theirs.cm.total_weight)


def test_our_models_get_what_run_gives():
    results = streamnb.compare({"mixed": labelled(900)}, delays=[0, 30])
    for row in results.to_dicts():
        is_baseline = row["model"] in ("majority", "no-change")
        summary = streamnb.run(
            labelled(900), "nb" if is_baseline else row["model"], delay=row["delay"]
        )
        answered = 1 - summary["unanswered"] / 900  # an experiment counts the others as wrong
        name = row["model"].replace("-", "_")
        accuracy = summary["baselines"][name] if is_baseline else summary["accuracy"]
        assert row["accuracy"] == approx(accuracy * answered)


@pytest.mark.parametrize("classes", [2, 4])
def test_each_metric_agrees_with_scikit_learn(classes):
    draw = np.random.default_rng(0)
    truth = draw.integers(0, classes, 500)
    scores = draw.integers(1, 5, (500, classes)) + 2.0 * np.eye(classes)[truth]  # with ties
    scores /= scores.sum(axis=1, keepdims=True)
    predicted, previous = scores.argmax(axis=1), np.roll(truth, 1)
    accuracy, no_change = sk.accuracy_score(truth, predicted), sk.accuracy_score(truth, previous)
    assert measure(truth, predicted, scores, previous, 1 if classes == 2 else None) == approx({
        "accuracy": accuracy,
        "balanced_accuracy": sk.balanced_accuracy_score(truth, predicted),
        "macro_f1": sk.f1_score(truth, predicted, average="macro"),
        "kappa": sk.cohen_kappa_score(truth, predicted),
        "temporal_kappa": (accuracy - no_change) / (1 - no_change),
        "log_loss": sk.log_loss(truth, scores),
        "brier": sk.brier_score_loss(truth, scores),
        "roc_auc": sk.roc_auc_score(truth, scores[:, 1]) if classes == 2 else None,
        "average_precision": sk.average_precision_score(truth, scores[:, 1]) if classes == 2 else None,
    })  # fmt: skip


@pytest.mark.parametrize(
    ("drift", "shares"),
    [
        ("sudden", [0, 0, 1, 1, 0]),
        ("recurring", [0, 0, 1, 1, 0]),
        ("gradual", [0, 0.35, 0.65, 1, 0]),
    ],
)
def test_drift_comes_where_it_is_asked_for(drift, shares):
    pairs, points = generate(f"synth:Mixed:rows=8000:drift={drift}:at=2000,6000", seed=1)
    in_first_concept = [
        (x[0] + x[1] + (x[3] < 0.5 + 0.3 * np.sin(3 * np.pi * x[2])) >= 2) == y for x, y in pairs
    ]
    changed = [
        np.mean(np.array(in_first_concept[at : at + 300]) != in_first_concept[0])
        for at in (0, 1700, 2000, 4000, 7000)
    ]
    assert (points, changed) == ([2000, 6000], approx(shares, abs=0.08))


def test_an_interrupted_experiment_resumes_to_the_same_results(command, here):
    arguments = (
        *(
            "experiment",
            "synth:SEA:rows=3000:drift=sudden",
            "river:ImageSegments",
            "--seeds",
            "0,1",
            "--grid",
            "id3.window=100,0",
        ),
        *(
            "--models",
            "id3,ensemble,river:tree.HoeffdingTreeClassifier,river:linear_model.LogisticRegression",
            "--out",
        ),
    )
    with Process(*arguments, "resumed", "--set", "experiment.jobs=1"):
        until(lambda: list(here.glob("resumed/runs/*.json")))
    assert "runs are done already" in command(*arguments, "resumed").err
    assert command(*arguments, "whole").status == 0
    results = pl.read_csv("whole/results.csv")
    assert (
        results.select(UNTIMED)
        .drop("model_bytes")
        .equals(pl.read_csv("resumed/results.csv").select(UNTIMED).drop("model_bytes"))
    )
    assert (here / "whole/curves.csv").read_text() == (here / "resumed/curves.csv").read_text()
    assert (len(results), results["error"].count(), results["accuracy"].count()) == (28, 6, 22)
    assert json.loads((here / "whole/settings.json").read_text())["experiment"]["seeds"] == [0, 1]


def test_the_report_opens_in_a_browser(command, here, page):
    (here / "=<b>.jsonl").write_text(
        json_lines(
            e | {"label": {"a": "男", "b": "<i>$女$"}.get(e["label"])} for e in labelled(600)
        )
    )
    assert command("experiment", "=<b>.jsonl", "--seeds", "0,1", "--out", "report").status == 0
    page.goto((here / "report/report.html").as_uri())
    assert (page.locator("svg").count(), page.locator("b, i").count()) == (3, 0)
    assert {"男", "<i>$女$"} <= set(page.locator("svg text").all_text_contents())
    assert pl.read_csv("report/results.csv")["stream"][0] == "'=<b>.jsonl"
