"""The figures, alerts and warnings that a team with a rare class goes by."""

import json
import shutil
import signal
import socket
import time

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score, roc_auc_score

import streamnb
from benchmarks import event_streams
from streamnb import SettingsError
from streamnb.config import load_settings
from streamnb.engine.engine import Engine, Part
from streamnb.engine.inputs import InputWatch
from streamnb.engine.ledger import Ledger
from streamnb.features.rows import Rows
from streamnb.runner import copies
from streamnb_connectors.batch import numbered
from tests.support.kills import same_model
from tests.support.processes import Daemon, Process, append, json_lines, read_records, until
from tests.support.streams import fraud, labelled

FRAUD = {"labels.wait": "7d", "labels.assume": "ok"}


def steady(rows, rate=0.02, seed=0):
    draw = np.random.default_rng(seed)
    y = draw.random(rows) < rate
    return pl.DataFrame({
        "amount": np.exp(draw.normal(3 + 1.5 * y)).round(2), "x": draw.normal(y),
        "land": draw.choice(["se", "no"], rows),
        "label": np.where(y, "fraud", "ok"),
    })  # fmt: skip


def run(source, model="nb", **flags):
    return streamnb.run(source, model, records := [], **flags), records


def test_rows_scored_before_any_learning_are_not_judged(kind):
    summary, _ = run(steady(40_000), kind.kind, delay=8000)
    assert (summary["unanswered"], summary["labelled"], summary["drifts"]) == (8000, 40_000, [])
    assert summary["accuracy"] > 0.94 < summary["baselines"]["majority"]
    assert sum(facts["rows"] for facts in summary["classes"].values()) == 32_000
    assert summary["input_changes"] == summary["warnings"] == []


@pytest.mark.parametrize("asked", [None, "ok"])
def test_the_ranking_figures_are_scikit_learns(kind, asked):
    table = steady(30_000)
    summary, records = run(table, kind.kind, delay=100, probability=asked)
    name = asked or "fraud"
    scores = np.array([record["probabilities"].get(name, 0) for record in records[100:]])
    truth = (table["label"][100:] == name).to_numpy()
    assert summary["average_precision"] == approx(average_precision_score(truth, scores), abs=0.002)
    assert summary["roc_auc"] == approx(roc_auc_score(truth, scores), abs=0.002)
    for row in summary["thresholds"]:
        flagged = scores >= row["threshold"]
        assert (row["flagged"], row["recall"]) == (
            flagged.sum(),
            approx(truth[flagged].sum() / truth.sum()),
        )


@pytest.mark.parametrize(("budget", "share"), [("1%", 0.01), ("200/d", 0.02)])
def test_the_budget_holds_through_drift(kind, budget, share):
    table = pl.concat([steady(40_000), steady(40_000, 0.1, 1), steady(40_000, 0.002, 2)])
    table = table.with_columns(t=pl.int_range(pl.len()) * 8.64)
    flags = {"time": "t", "probability": "fraud", "budget": budget}
    _, records = run(table, kind.kind, **flags)
    flagged = np.array([record["prediction"] == "fraud" for record in records])
    assert flagged.reshape(6, -1).mean(axis=1) == approx([share] * 6, rel=0.2)
    assert (table["label"].filter(flagged) == "fraud").mean() > 2 * (
        table["label"] == "fraud"
    ).mean()
    assert (
        run(table[:5000], kind.kind, **flags, settings={"source.batch_size": 33})[1]
        == records[:5000]
    )


def test_records_keep_fields_and_give_reasons(kind, command):
    steady(6000).write_csv("a.csv")
    flags = ("run", "a.csv", "--model", kind.kind, "--probability", "fraud", "--budget", "3%")
    flags += ("--keep", "land,amount", "--reasons", "2")
    records = command(*flags, "--out", "-").records
    rows = pl.read_csv("a.csv", infer_schema=False).select("land", "amount").to_dicts()
    assert [record["fields"] for record in records] == rows
    assert all(("reasons" in record) == (record["prediction"] == "fraud") for record in records)
    firsts = [record["reasons"][0] for record in records[3000:] if record.get("reasons")]
    assert {reason["feature"] for reason in firsts} >= {"amount"} and min(
        r["effect"] for r in firsts
    ) > 0
    assert command(*flags, "--out", "-", "--set", "source.batch_size=51").records == records
    command(*flags, "--out", "out.csv")
    table = pl.read_csv("out.csv", infer_schema=False)
    assert table.select("land", "amount").to_dicts() == rows
    assert [text and json.loads(text) for text in table["reasons"]] == [
        r.get("reasons") for r in records
    ]


def test_reasons_speak_of_the_history():
    flags = {"time": "time", "delay": "3d", "probability": 1, "budget": "1%", "reasons": 1}
    _, records = run(event_streams.payments(50_000).table, "ensemble", **flags)
    told = " ".join(
        reason["feature"] for record in records[-9000:] for reason in record.get("reasons", ())
    )
    assert "this customer's usual" in told and "this shop's" in told


@pytest.mark.parametrize(
    ("change", "column", "words"),
    [
        (lambda t: t.drop("x"), "x", "missing"),
        (lambda t: t.with_columns(land=None), "land", "null"),
        (lambda t: t.rename({"amount": "sum"}), "amount", "renamed to 'sum'"),
        (lambda t: t.with_columns(x=pl.lit("high")), "x", "changed type"),
        (lambda t: t.with_columns(pl.col("amount") * 100), "amount", "times what it was"),
        (lambda t: t.with_columns(pl.col("x") + 4), "(scores)", "shifted"),
    ],
)
def test_a_change_in_the_input_is_reported_soon(change, column, words, caplog):
    events = steady(8100).to_dicts() + change(steady(3000, seed=1).drop("label")).to_dicts()
    changes = run(events)[0]["input_changes"]
    (found,) = (each for each in changes if each["column"] == column)
    assert 8100 < found["row"] < 9100 and words in found["change"] and words in caplog.text
    assert {each["column"] for each in changes} <= {column, "(scores)", "x"}
    assert run(events, settings={"source.batch_size": 61})[0]["input_changes"] == changes


@pytest.mark.parametrize(
    "leak", [pl.col("label") + "!", pl.when(pl.col("label") == "fraud").then(pl.col("x"))]
)
def test_a_leak_is_named(leak):
    (warning,) = run(steady(9000).with_columns(refund=leak))[0]["warnings"]
    assert "'refund' alone predicts the label" in warning


def test_a_misspelt_class(command, here):
    steady(500).write_csv("a.csv")
    assert (
        "did you mean fraud?"
        in command("run", "a.csv", "--probability", "Frauds", "--model", "nb").err
    )
    command("run", "a.csv", "--model", "nb", "--save", "m.snb")
    assert command("predict", "m.snb", "a.csv", "--probability", "frud").status == 2
    with Daemon("--load", "m.snb", "--probability", "frud") as daemon:
        assert "'frud'" in daemon.request("/health")[1]["warnings"][0]


def test_the_latest_label_counts_in_the_history_too():
    def outcome(reports):
        events = [{"id": n, "t": n, "who": n % 3, "x": 1} for n in range(40)]
        messages = [
            *events[:20],
            *({"id": 18, "t": 19, "label": label} for label in reports),
            *events[20:],
        ]
        settings, model = (
            {"labels.wait": "10s", "labels.assume": "ok"},
            streamnb.Ensemble(history=["who"]),
        )
        summary, _ = run(messages, model, id="id", time="t", settings=settings)
        tallies = model._state.memory.state.history.tallies[:5, 6:11]
        return summary["labels"]["corrected_labels"], model.classes, tallies

    corrected, plain = outcome(["fraud", "ok"]), outcome(["ok"])
    assert corrected[:2] == (1, ["ok"])
    assert corrected[2] == approx(plain[2], abs=1e-3)


def test_a_report_joins_the_history_before_its_wait_ends():
    model, settings = streamnb.Ensemble(history=["who"]), FRAUD
    run(
        [{"id": 1, "t": 0, "who": "a"}, {"id": 1, "t": 5, "label": "fraud"}],
        model,
        id="id",
        time="t",
        settings=settings,
    )
    assert (model.classes, model._state.memory.state.history.tallies[2, 14]) == ([], 1)


def test_late_reports_are_counted_with_the_wait_that_they_need():
    events, reports, _ = fraud(20_000, rate=0.02)
    merged = sorted(events + reports, key=lambda message: message["time"])
    summary, records = run(merged, id="id", time="time", settings=FRAUD | {"labels.wait": "2d"})
    counts = summary["labels"]
    assert (counts["early_labels"], counts["joined"] + counts["late_labels"]) == (0, len(reports))
    assert counts["wait_for_95_percent"] == approx(5.75 * 86_400, rel=0.1)
    assert (len(records), "would have caught 95%" in summary["warnings"][0]) == (20_000, True)


@pytest.mark.parametrize("size", [1, 100])
def test_a_report_for_an_unknown_id_is_no_event(size):
    report = {"id": 99, "label": "fraud", "reason": "chargeback"}
    messages = [
        report | {"id": 98},
        {"id": 1, "x": 1},
        report,
        {"id": 2, "x": 2, "new": 1, "label": "ok"},
    ]
    summary, records = run(
        [*messages, {"id": 3, "new": 2, "label": "ok"}],
        id="id",
        settings={"source.batch_size": size},
    )
    assert ([record["id"] for record in records], summary["labels"]["early_labels"]) == (
        [1, 2, 3],
        2,
    )


def test_a_label_that_is_no_use_is_answered_so():
    with Daemon("--id", "id", "--model", "nb") as daemon:
        daemon.post("/predict", {"id": 1, "x": 1})
        answers = daemon.post("/learn", [{"id": 1, "label": label} for label in "aab"])
        assert [answer["accepted"] for answer in answers] == [True, True, False]
        assert daemon.summary()["labels"]["late_corrections"] == 1


def test_a_jump_of_the_clock_freezes_no_wait():
    settings = load_settings(None, ["labels.wait=10s", "labels.assume=ok"], {"id": "id"})
    engine = Engine(streamnb.NaiveBayes(), settings, Ledger(None), learns=True)
    for n, clock in enumerate([0, 1e6, 1e6 + 1, *range(2, 42)]):
        engine.process([Part(numbered([{"id": n, "x": 1}]))], None, 1.7e9 + clock)
    assert engine.summary()["labels"]["waiting"] == 10
    events = [{"id": n, "t": 1e9 + n + 5e4 * (n in (50, 90)), "x": 1} for n in range(200)]
    summary, _ = run(
        [*events, {"id": 199, "label": "ok"}],
        id="id",
        time="t",
        settings={"labels.wait": "10s", "labels.assume": "ok"},
    )
    assert summary["labels"]["waiting"] == 9


def test_new_settings_carry_the_waiting_events_over(kind, here):
    events, reports, _ = fraud(6000, rate=0.02)
    merged = sorted(events + reports, key=lambda message: message["time"])
    flags = {"id": "id", "time": "time", "settings": FRAUD}
    (here / "a.jsonl").write_text(json_lines(merged[:4000]))
    streamnb.run("a.jsonl", kind.kind, state="old", **flags)
    append("a.jsonl", json_lines(merged[4000:]))
    streamnb.run("a.jsonl", out=(later := []), load="old", state="new", ignore="nothing", **flags)
    _, whole = run("a.jsonl", kind.kind, **flags)
    assert later == whole[-len(later) :] and len(later) > 1900


def test_load_beside_a_state_that_began_otherwise(here):
    (here / "a.jsonl").write_text(json_lines(labelled(50)))
    for name, rows in ("a", 9), ("b", 10):
        streamnb.run(labelled(rows), "nb", save=f"{name}.snb")
    for _ in range(2):
        assert streamnb.run("a.jsonl", load="a.snb", state="state")["rows"] == 50
    with pytest.raises(SettingsError, match=r"did not begin from b\.snb"):
        streamnb.run("a.jsonl", load="b.snb", state="state")


def test_a_copy_of_a_job_reads_its_own_files(here):
    (here / "job").mkdir()
    append("job/in.jsonl", json_lines(labelled(30)))
    flags = ("in.jsonl", "--model", "nb", "--out", "out.jsonl", "--state", "state")
    with Daemon(*flags, cwd="job") as daemon:
        until(lambda: daemon.summary()["rows"] == 30)
        daemon.stop()
    shutil.copytree("job", "copy")
    append("job/in.jsonl", json_lines(labelled(7)))
    append("copy/in.jsonl", json_lines(labelled(2)))
    with Daemon(*flags, cwd="copy") as daemon:
        until(lambda: daemon.summary()["rows"] >= 32)
        time.sleep(1.5)
        assert len(read_records("copy/out.jsonl")) == 32


def test_a_pause_and_a_rollback_outlast_kills(command, here):
    flags = ("--model", "nb", "--state", "state", "--out", "out.jsonl")
    good, bad = labelled(300), [event | {"label": "a"} for event in labelled(300, 1)]
    with Daemon(*flags) as daemon:
        assert daemon.request("/ready")[0] == 200
        daemon.post("/learn", good)
        daemon.post("/pause", b"")
        daemon.post("/learn", bad)
    with Daemon(*flags) as daemon:
        daemon.post("/learn", bad)
        assert (daemon.summary()["paused"], daemon.summary()["untaught"]) == (True, 600)
        daemon.post("/resume", b"")
        moment = command("rollback", "state").out.splitlines()[-1].split()[0]
        daemon.post("/learn", bad)
    assert command("rollback", "state", "--to", moment).status == 0
    streamnb.run(good + good, expected := streamnb.NaiveBayes())
    with Daemon(*flags) as daemon:
        daemon.post("/learn", good)
    with Daemon(*flags) as daemon:
        daemon.stop()
    same_model(streamnb.load("state"), expected)
    assert [record["id"] for record in read_records("out.jsonl")] == list(range(1500))


@pytest.mark.parametrize(("most", "fewest"), [(1e6, 30), (1200, 5)])
def test_copies_thin_out_within_their_budget(here, monkeypatch, most, fewest):
    (checkpoint := here / "checkpoint").write_bytes(bytes(100))
    for now in range(1_700_000_000, 1_700_000_000 + 500 * 1800, 1800):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        copies.keep_a_copy(checkpoint, 7 * 86_400, most)
    ages = now - np.array(list(copies.dated_copies(here).values()))
    assert fewest <= len(ages) <= min(most / 100, 70)
    assert ages.min() == 0 and 6 * 86_400 < ages.max() < 14 * 86_400


def test_idle_connections_do_not_stop_the_daemon():
    def limit():
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    flags = ("--model", "nb", "--state", "state", "--set", "checkpoint.every_seconds=0")
    with Daemon(*flags, preexec_fn=limit) as daemon:
        idle = [socket.create_connection(("127.0.0.1", daemon.port)) for _ in range(600)]
        assert len(daemon.post("/learn", labelled(5))) == 5
        daemon.stop()
    for connection in idle:
        connection.close()


def test_ctrl_c_stops_a_run_of_slow_rows(here):
    pl.DataFrame(np.random.default_rng(0).random((60_000, 40))).with_columns(
        label=pl.col("column_0") > 0.5
    ).write_parquet("a.parquet")
    with Process(
        "run", "a.parquet", "--model", "id3", "--set", "model.rebuild_every=25", "--out", "o.jsonl"
    ) as job:
        until(lambda: len(read_records("o.jsonl")) > 3000, 120)
        job.process.send_signal(signal.SIGINT)
        assert job.wait() == 1 and len(read_records("o.jsonl")) < 12_000


def test_the_first_live_week_is_like_an_unbroken_jobs(here):
    table = event_streams.payments(120_000).table.with_row_index("id")
    late = pl.col("time") + pl.duration(hours=24 + pl.col("id") % 120)
    reports = table.filter(label=1).select("id", late, label=pl.lit("fraud"))
    messages = pl.concat([table.drop("label"), reports], how="diagonal").sort("time")
    day = (pl.col("time") - table["time"][0]).dt.total_days()
    first_live = table.filter(day >= 45)["id"][0]
    settings = {"labels.assume": "ok", "labels.wait": "7d"}

    def alerts(days, **flags):
        records, some = [], messages.filter(day.is_between(*days, "left"))
        flags |= {"id": "id", "time": "time", "probability": "fraud", "reasons": 1}
        streamnb.run(
            some, None, records.append, threshold={"fraud": 0.05}, settings=settings, **flags
        )
        return [r for r in records if r["id"] >= first_live and r["prediction"] == "fraud"]

    unbroken = alerts((0, 52))
    alerts((0, 45), save="back-test.snb")
    assert len(alerts((45, 52), load="back-test.snb")) == approx(len(unbroken), rel=0.25)
    told = " ".join(reason["feature"] for record in unbroken for reason in record["reasons"])
    assert "odds of class fraud" in told and "odds of class ok" not in told


def test_a_time_column_with_a_word_is_watched_once():
    rows = Rows.of_events([{"at.hour": 9.0, "at.weekday": "Mon"}, {"at": "soon"}])
    places = np.arange(2)
    (watch := InputWatch()).see(rows, places, np.zeros(2), places, {"at": "time"})
    assert list(watch.places.values()) == list(range(len(watch.state.gauges))) == [0, 1]
