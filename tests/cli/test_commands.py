import json
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

import streamnb
from tests.support.processes import COMMAND, json_lines, read_records
from tests.support.streams import labelled, mixed, one_by_one

GOOD = "x,colour,label\n1,red,a\n2,red,a\n8,blue,b\n9,blue,b\n"
SAVED = Path(__file__).parents[1] / "saved"


def test_the_summary_agrees_with_scikit_learn(command, here):
    events = labelled(1234)
    (here / "a.jsonl").write_text(json_lines([*events, {"x": 1}]))
    summary = command("run", "a.jsonl", "--json", "--out", "o.jsonl").json
    records, truth = read_records("o.jsonl")[1:-1], [event["label"] for event in events[1:]]
    predicted = [record["prediction"] for record in records]
    assert (summary["model"], summary["rows"], summary["labelled"]) == ("ensemble", 1235, 1234)
    assert summary["accuracy"] == approx(metrics.accuracy_score(truth, predicted))
    assert summary["kappa"] == approx(metrics.cohen_kappa_score(truth, predicted))
    given = [max(r["probabilities"].get(y, 0), 1e-15) for r, y in zip(records, truth, strict=True)]
    assert summary["log_loss"] == approx(-np.log(given).mean())
    assert summary["classes"]["c"]["precision"] == approx(
        metrics.precision_score(truth, predicted, labels=["c"], average="micro")
    )
    assert summary["classes"]["c"]["recall"] == approx(
        metrics.recall_score(truth, predicted, labels=["c"], average="micro")
    )
    assert summary["baselines"]["no_change"] == approx(
        np.mean(np.array(truth) == [event["label"] for event in events[:-1]])
    )


@pytest.mark.parametrize("model", ["nb", "id3", "ensemble"])
def test_save_load_predict_and_inspect(command, here, model):
    events = labelled(2400)
    for name, part in {"all": events, "first": events[:1200], "second": events[1200:]}.items():
        (here / f"{name}.jsonl").write_text(json_lines(part))
    whole = command("run", "all.jsonl", "--model", model, "--out", "-").records
    command("run", "first.jsonl", "--model", model, "--save", "m.snb")
    second = command("run", "second.jsonl", "--load", "m.snb", "--out", "-").records
    assert [r["probabilities"] for r in second] == [r["probabilities"] for r in whole[1200:]]
    loaded = streamnb.load("m.snb")
    scored = command("predict", "m.snb", "second.jsonl").records
    assert [r["probabilities"] for r in scored] == [
        loaded.predict_proba_one(event) for event in events[1200:]
    ]
    assert command("predict", "m.snb", "second.jsonl", "--json").json["accuracy"] > 0.7
    assert command("inspect", "m.snb", "--json").json == loaded.describe()
    assert "has learned 1,200 rows" in command("inspect", "m.snb").out


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.snb")), ids=lambda path: path.name)
def test_models_of_every_format_still_open(path):
    """Never make these files again: they stand for the ones that users have."""
    model, expected = streamnb.load(path), json.loads(path.with_suffix(".json").read_text())
    assert [model.predict_proba_one(x) for x in expected["events"]] == list(
        map(approx, expected["probabilities"])
    )


def test_weights_ignored_columns_and_types(command, here):
    (here / "a.csv").write_text("x,code,w,junk,label\n1,5,3,9,a\n5,6,1,9,a\n")
    command(
        "run",
        "a.csv",
        "--model",
        "nb",
        "--weight",
        "w",
        "--ignore",
        "junk",
        "--categorical",
        "code",
        "--save",
        "m.snb",
    )
    features = streamnb.load("m.snb").describe()["classes"]["a"]["features"]
    assert features == {
        "x": {"mean": 2, "variance": 3},
        "code": {"values": 2, "percent": {"5": 75, "6": 25}},
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1,red", "2 fields where the header has 3"),
        (b"1,red,a,b", "4 fields where the header has 3"),
        (b"1e200,red,a", "too large"),
        (b'1,"red,a', "quote is opened and never closed"),
        (b"1,r\xf6d,a", "source.encoding"),
        (b"1," + b"x" * (9 << 20) + b",a", "limit of 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_gets_an_error_record_and_leaves_no_trace(command, here, line, cause):
    rest = '3,"red",a\n7,blue,b\n'
    (here / "good.csv").write_text(GOOD + rest)
    (here / "bad.csv").write_bytes(GOOD.encode() + line + b"\n" + rest.encode())
    result = command("run", "bad.csv", "--model", "nb", "--out", "-")
    error = (records := result.records).pop(4)
    assert (error["id"], error["error"][:8], error["raw"][:3]) == (4, "line 6: ", line[:3].decode())
    assert cause in error["error"] and cause in result.err
    expected = command("run", "good.csv", "--model", "nb", "--out", "-").records
    assert [r["probabilities"] for r in records] == [r["probabilities"] for r in expected]


@pytest.mark.parametrize(
    "line",
    [
        "oops",
        "[1]",
        '{"x": 1e200, "label": "a"}',
        '{"label": [1]}',
        '{"x":' * 50 + "1" + "}" * 50,
        "[" * 100_000,
    ],
    ids=range(6),
)
def test_a_bad_json_line(command, here, line):
    (here / "a.jsonl").write_text(f"{json_lines(labelled(3))}\n{line}\n{json_lines(labelled(3))}")
    records = command("run", "a.jsonl", "--model", "nb", "--out", "-").records
    assert [record.get("error", "")[:7] for record in records] == [""] * 3 + ["line 5:"] + [""] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "name a SOURCE"),
        ("run nothing.csv", "no file at nothing.csv"),
        ("run empty.csv", "no events"),
        ("run river:Shutle", "try river:Shuttle"),
        ("run a.csv --label y --out kept.jsonl", "The columns are: x, colour, label"),
        ("run a.csv --id color", "did you mean colour?"),
        ("run a.csv --model forest", "choose from nb, id3, ensemble, belief"),
        ("run a.csv --model nb --set model.alpah=1", "did you mean model.alpha?"),
        ("run a.csv --model nb --set model.alpha=-1", "alpha must be from 0"),
        ("run a.csv --set source.batchsize=1", "did you mean source.batch_size?"),
        ("run a.csv --set source.batch_size=many", "source.batch_size: Expected"),
        ("run a.csv --set http.token=${UNSET_VARIABLE}", "not set in the environment"),
        ("run a.csv --config a.csv", "is not TOML"),
        ("run a.csv --delay 2d", "with --time"),
        ("run a.csv --labels empty.csv", "--id"),
        ("run a.csv --key colour --model id3", "--model nb"),
        ("run a.csv --out ./a.csv", "would overwrite"),
        ("run . --out o.csv", "would overwrite"),
        ("run a.csv --save a.csv", "would overwrite"),
        ("run a.csv --out o.xlsx", ".jsonl, .csv"),
        ("run a.csv --save no/m.snb", "folder that exists"),
        ("run a.csv --load m.snb --model id3", "of kind nb, not id3"),
        ("run a.csv --load m.snb --set model.alpha=2", "cannot become 2"),
        ("predict a.csv a.csv", "was not saved by streamnb"),
        ("inspect damaged.snb", "is damaged"),
        (
            "belief --prior 0.5 --sensitivity 1 --specificity 1 pos neg",
            "result 2 (neg): the observation is impossible",
        ),
        ("serve --host 0.0.0.0", "needs a token"),
    ],
)
def test_wrong_usage(command, here, arguments, message):
    for name, text in {"a.csv": GOOD, "empty.csv": "", "kept.jsonl": "kept"}.items():
        (here / name).write_text(text)
    command("run", "a.csv", "--model", "nb", "--save", "m.snb")
    saved = bytearray((here / "m.snb").read_bytes())
    saved[100] ^= 1
    (here / "damaged.snb").write_bytes(saved)
    result = command(*arguments.split())
    assert (result.status, message in result.err) == (2, True), result.err
    assert ((here / "a.csv").read_text(), (here / "kept.jsonl").read_text()) == (GOOD, "kept")


def test_a_file_that_is_mostly_bad_stops_the_run(command, here):
    (here / "a.csv").write_text(GOOD + "1;red;a\n" * 9)
    result = command("run", "a.csv", "--model", "nb", "--save", "m.snb")
    assert (result.status, "9 of 13 rows are bad" in result.err, (here / "m.snb").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("line.csv", lambda: "x" * (100 << 20), "limit of 8 MiB"),
        ("columns.csv", lambda: ",".join(map(str, range(100_000))) + ",label\n", "limit of 20,000"),
        (
            "classes.csv",
            lambda: "x,label\n" + "".join(f"1,{n}\n" for n in range(300_000)),
            "limit of 2,000",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_hold_under_a_cap_on_memory_and_time(here, name, content, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    (here / name).write_text(content())
    done = subprocess.run(
        [*COMMAND, "run", name, "--model", "nb"], capture_output=True, text=True, preexec_fn=cap
    )
    assert (done.returncode in (1, 2), message in done.stderr, "Traceback" in done.stderr) == (
        True,
        True,
        False,
    ), done.stderr


def test_init_writes_a_config_that_checks_and_runs(command, here, monkeypatch):
    (here / "a.csv").write_text('id;"the ""x""";Class\n1;1,5;a\n2;7,5;b\n')
    (here / "job.toml").write_text(command("init", "a.csv").out + '[http]\ntoken = "${SECRET}"\n')
    monkeypatch.setenv("SECRET", "hunter2")
    checked = command("check", "job.toml")
    assert (checked.status, 'http.token = "***"' in checked.out, "hunter2" in checked.out) == (
        0,
        True,
        False,
    )
    assert command("run", "--config", "job.toml", "--json").json["column_types"] == {
        'the "x"': "number"
    }
    (here / "a.csv").write_text(GOOD)
    assert command("check", "job.toml").status == 2


def test_run_takes_a_users_own_source_and_sink():
    model, records = streamnb.NaiveBayes(text=["note"]), []
    summary = streamnb.run(iter(mixed(2000)), model, records.append)
    assert [record["probabilities"] for record in records] == one_by_one(
        streamnb.NaiveBayes(text=["note"]), mixed(2000)
    )
    assert summary["rows"] == model.describe()["rows_learned"] == 2000


def test_init_and_check_on_events_whose_labels_come_later(command, here):
    (here / "a.jsonl").write_text("".join(f'{{"id": {n}, "amount": {n}.5}}\n' for n in range(50)))
    config = command("init", "a.jsonl").out.replace("# source =", "source =")
    (here / "job.toml").write_text(config)
    checked = command("check", "job.toml")
    assert (checked.status, "no file at labels.jsonl yet" in checked.out) == (0, True)
    assert 'columns.label = "label"' in checked.out
    (here / "job.toml").write_text(config.replace('id = "id"', 'id = "ident"'))
    assert "none of the first events has 'ident'" in command("check", "job.toml").err
