import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from river import stream as river_stream

import streamnb
from tests.support.processes import json_lines
from tests.support.streams import fraud, mixed, with_late_labels


def run(source, model="nb", size=None, wait="30d", assume=None, **flags):
    records = []
    settings = {"source.batch_size": size, "labels.wait": wait, "labels.assume": assume}
    return streamnb.run(source, model, records, settings=settings, **flags), records


@pytest.mark.parametrize(("delay", "ticks"), [(1, 1), (7, 7), (1500, 1500), ("5m", 300)])
@pytest.mark.parametrize("size", [50, 5000])
@pytest.mark.parametrize("kind", [streamnb.NaiveBayes, streamnb.WindowedID3])
def test_a_delay_is_as_in_river(kind, delay, ticks, size):
    stream, model, expected = (
        [(x | {"t": n * (1 + 9 * (delay == "5m"))}, y) for n, (x, y) in enumerate(mixed(2500))],
        kind(text=["note"]),
        [],
    )
    for _, x, y in river_stream.simulate_qa(stream, "t", ticks):
        x = {name: value for name, value in x.items() if name != "t"}
        expected.append(model.predict_proba_one(x)) if y is None else model.learn_one(x, y)
    ours = kind()
    summary, records = run(stream, ours, size, delay=delay, time="t")
    assert [record["probabilities"] for record in records] == expected
    assert ours.predict_proba_one(stream[0][0]) == model.predict_proba_one(stream[0][0])
    assert summary["accuracy"] == approx(
        sum(r["prediction"] == y for r, (_, y) in zip(records, stream, strict=True))
        / (2500 - summary["unanswered"])
    )


def test_the_ensemble_does_no_worse_than_in_rivers_loop():
    """That loop cannot tell the model what it said of an event when the event came."""
    stream, model, right = (
        [(x | {"t": n}, y) for n, (x, y) in enumerate(mixed(3000))],
        streamnb.Ensemble(),
        0,
    )
    for row, x, y in river_stream.simulate_qa(stream, "t", 300):
        x = {name: value for name, value in x.items() if name != "t"}
        if y is None:
            right += model.predict_one(x) == stream[row][1]
        else:
            model.learn_one(x, y)
    assert run(stream, "ensemble", delay=300, time="t")[0]["accuracy"] > right / 2700 - 0.01


def slow_join(messages, wait, assume):
    """The probabilities that each event gets, and how many are learned and right."""
    model, facts, scores, judged = streamnb.NaiveBayes(), [], [], []

    ended = set()

    def learn(event, label):
        model.learn_one(event["x"], label)
        judged.append(None if event["prediction"] is None else event["prediction"] == label)

    for message in messages:
        while facts and facts[0]["t"] + wait <= message["t"]:
            fact = facts.pop(0)
            ended.discard(fact["id"]) if "early" in fact else ended.add(fact["id"])
            if assume and "x" in fact:
                learn(fact, fact.get("label", assume))
        known = next((fact for fact in reversed(facts) if fact["id"] == message["id"]), None)
        fact = {"id": message["id"], "t": message["t"]}
        if "label" in message:
            if known is None and message["id"] in ended:
                continue
            if known is None or ("early" in known and known["early"] != message["label"]):
                facts.append(fact | {"early": message["label"]})
            elif (
                any((event := known.get("event", known)) is each for each in facts)
                and "x" in event
                and ("label" not in event or (assume and event["label"] != message["label"]))
            ):
                event["label"] = message["label"]
                facts.append(fact | {"event": event})
                assume or learn(event, message["label"])
            continue
        event = fact | {"x": {"x": message["x"]}}
        scores.append(model.predict_proba_one(event["x"]))
        event["prediction"] = model.predict_one(event["x"])
        if known is None:
            facts.append(event)
        elif "early" in known:
            facts.append(event | {"label": known["early"]} if assume else fact)
            assume or learn(event, known["early"])
    answered = [right for right in judged if right is not None]
    return scores, len(judged), sum(answered) / len(answered) if answered else None


@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 4), st.integers(0, 9) | st.sampled_from("ab")),
        max_size=60,
    ),
    st.sampled_from([1, 3, 100]),
    st.sampled_from([None, "a"]),
)
def test_the_join_agrees_with_a_slow_one(steps, size, assume):
    messages, now = [{"id": "first", "t": 0, "x": 0}, {"id": "first", "t": 0, "label": "a"}], 0
    for id_, gap, value in steps:
        now += gap
        messages.append({"id": id_, "t": now, "label" if isinstance(value, str) else "x": value})
    summary, records = run(messages, size=size, wait="10s", assume=assume, id="id", time="t")
    scores, learned, right = slow_join(messages, 10, assume)
    assert [record["probabilities"] for record in records] == scores
    assert (summary["labelled"], summary["accuracy"]) == (learned, approx(right))


def test_labels_early_twice_and_never():
    model = streamnb.NaiveBayes()
    summary, records = run(
        [
            {"id": 7, "x": 1},
            {"id": "7", "label": "fraud", "reason": "chargeback"},
            {"id": 7.0, "label": "fraud", "reason": "again"},
            {"id": 8, "label": "ok"},
            {"id": 8, "x": 3},
            {"id": 9, "x": 5},
            {"id": 9, "x": 5},
            {"x": 5},
        ],
        model,
        id="id",
    )
    assert [record["id"] for record in records] == [7, 8, 9, 9, None]
    assert {label: facts["features"] for label, facts in model.describe()["classes"].items()} == {
        "fraud": {"x": {"mean": 1, "variance": 0}},
        "ok": {"x": {"mean": 3, "variance": 0}},
    }
    counts = {name: count for name, count in summary["labels"].items() if count}
    assert counts == {
        "waiting": 1,
        "joined": 2,
        "early_labels": 1,
        "repeated_labels": 1,
        "repeated_events": 1,
        "events_without_id": 1,
        "join_rate": approx(2 / 3),
    }


@pytest.mark.parametrize("size", [13, 5000])
def test_two_sources_are_merged_by_time(here, size):
    events, labels = with_late_labels(9000)
    (here / "events.jsonl").write_text(json_lines(events))
    (here / "labels.csv").write_text(
        "id,t,label,reason\n"
        + "".join("{id},{t},{label},why\n".format(**label) for label in labels)
    )
    merged = sorted(events + labels, key=lambda message: message["t"])
    assert (
        run("events.jsonl", size=size, labels="labels.csv", id="id", time="t")[1]
        == run(merged, id="id", time="t")[1]
    )


@pytest.mark.parametrize("size", [13, 5000])
@pytest.mark.parametrize("years", [1, 40])
@pytest.mark.parametrize("source", ["events", "labels"])
def test_a_mistyped_year_changes_nothing_else(here, source, years, size):
    def outcome():
        for name, messages in sources.items():
            (here / f"{name}.jsonl").write_text(json_lines(messages))
        summary, records = run("events.jsonl", size=size, labels="labels.jsonl", id="id", time="t")
        return summary["labels"], records

    sources = dict(zip(["events", "labels"], with_late_labels(3000), strict=True))
    counts, expected = outcome()
    sources[source].insert(1500, sources[source][0] | {"id": -1, "t": time.time() + years * 3.2e7})
    ours, records = outcome()
    (error,) = [record["error"] for record in records if "error" in record]
    assert (
        error
        == "labels.jsonl, " * (source == "labels") + "line 1501: its time is far in the future"
    )
    assert (ours, [record for record in records if "error" not in record]) == (counts, expected)


@pytest.mark.parametrize(("start", "step"), [(0, 0.5), (400, 30)])
def test_a_simulation_may_walk_into_the_future_or_start_there(start, step):
    events = [{"id": n, "t": time.time() + (start + n * step) * 86_400, "x": n} for n in range(50)]
    summary, _ = run([*events, {"id": 49, "label": "a"}], id="id", time="t")
    assert (summary["rejected"], summary["labelled"]) == (0, 1)


def test_an_id_may_hold_any_character():
    messages = [{"id": "a\0b", "x": 1}, {"id": "a\0c", "x": 2}, {"id": "a\0c", "label": "a"}]
    assert run(messages, size=1, id="id")[0]["labels"]["joined"] == 1


def test_labels_with_no_time_are_never_taken_early(here):
    events, labels = with_late_labels(9000)
    (here / "events.jsonl").write_text(json_lines(events))
    (here / "labels.jsonl").write_text(json_lines(labels))
    summary, records = run("events.jsonl", labels="labels.jsonl", id="id")
    assert ({record["prediction"] for record in records}, summary["labelled"]) == (
        {None},
        len(labels),
    )


def test_a_long_gap_ends_many_waits():
    messages = [{"id": n, "t": 0, "x": n} for n in range(20_000)] + [
        {"id": "late", "t": 99, "x": 0},
        {"id": "wild", "t": "9999-01-01", "x": 0},
    ]
    summary, records = run(
        [{"id": 0, "t": 0, "label": "b"}, *messages], wait="10s", assume="a", id="id", time="t"
    )
    assert (summary["labelled"], summary["labels"]["assumed"], summary["labels"]["waiting"]) == (
        20_000,
        19_999,
        1,
    )
    assert "far in the future" in records[-1]["error"]


@pytest.mark.parametrize("model", ["nb", streamnb.NaiveBayes(bins=16), "ensemble"], ids=str)
def test_scores_stay_calibrated_when_only_fraud_is_reported(model):
    events, reports, rate = fraud(60_000)
    if model == "nb":  # without bins, it takes every number to be bell-shaped
        events = [event | {"amount": math.log(event["amount"])} for event in events]
    merged = sorted(events + reports, key=lambda message: message["time"])
    _, records = run(
        merged, model, wait="7d", assume="ok", id="id", time="time", probability="fraud"
    )
    mean = sum(record["probability"] for record in records[-20_000:]) / 20_000
    assert rate / 1.5 < mean < rate * 1.5


def test_a_model_with_one_class_says_so(caplog):
    events, reports, _ = fraud(5000)
    run(sorted(events + reports, key=lambda message: message["time"]), id="id", time="time")
    assert "only ever seen the class 'fraud'" in caplog.text
