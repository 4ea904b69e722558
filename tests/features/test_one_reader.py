"""An event means the same wherever it comes in."""

import csv
import dataclasses
import datetime
import decimal
import enum
import ipaddress
import json
import math
import pathlib
import random
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import streamnb
from streamnb import EventError, NaiveBayes
from streamnb.features.reader import Reader
from streamnb.features.values import flatten, text_of
from tests.support.processes import Daemon, json_lines
from tests.support.streams import trained

BASE = [({"x": x}, y) for y, xs in {"a": (1, 2, 3), "b": (7, 8, 9)}.items() for x in xs]
TYPES = {"amount": "number", "zip": "category", "land": "code", "note": "text", "at": "time"}
ODD = {
    "amount": [1, 2.5, -3e5, "3.5", " 7 ", "$3.50", "(4)", "12%", "1,200.50", "Infinity",
               -math.inf, "oops", "-", True],
    "zip": ["01234", 1234, 1234.0, " 1234", "caf\u00e9", "cafe\u0301", True, "TRUE", "NA", "?", 2.5],
    "land": ["NA", "SE", "se", "N/A"],
    "note": ["Free gift", "call me 今天", "NULL", 7],
    "at": ["2026-03-01T09:30:00Z", "2026-03-02 23:59", "2026-02-30T01:00", "2026-03-04", "soon",
           "13/03/2026 07:00"],
}  # fmt: skip
LABELS = [1, "1", 1.0, "1.0", True, 0, "0", "x", " x "]


def odd_events(rows, seed):
    draw = random.Random(seed)
    return [
        {
            draw.choice([name, name, name.upper()]) if row else name: draw.choice(values)
            for name, values in ODD.items()
            if draw.random() < 0.85 or not row
        }
        | {"label": draw.choice(LABELS) if row > 2 else [1, 0, "x"][row]}
        for row in range(rows)
    ]


def write_csv(path, events):
    with open(path, "w") as file:
        writer = csv.DictWriter(file, [*TYPES, "label"])
        writer.writeheader()
        writer.writerows({name.lower(): text_of(v) for name, v in e.items()} for e in events)


def as_rows(scores):
    """The classes come in one order, whatever their spelling."""
    return [[*each.values(), 0, 0, 0][:3] for each in scores]


def of_records(records):
    return as_rows(record["probabilities"] for record in records)


def as_frame(events):
    names = dict.fromkeys(name for event in events for name in event if name != "label")
    return pd.DataFrame({name: [e.get(name) for e in events] for name in names}, dtype=object)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.xdist_group("broker")
def test_every_interface_gives_the_same_probabilities(kind, seed, here, command, broker):
    events, queries = odd_events(400, seed), odd_events(300, seed + 10)
    given = {f"columns.types.{name}": its for name, its in TYPES.items()} | {"source.decimal": "."}
    flags = ["--model", kind.kind, *(f"--set={name}={value}" for name, value in given.items())]
    streamnb.run(events[:1], kind.kind, settings=given, save="start.snb")

    model, expected = streamnb.load("start.snb"), [{}]
    for event in map(dict, events[1:]):
        label = event.pop("label")
        expected.append(model.predict_proba_one(event))
        model.learn_one(event, label)
    expected, answers = as_rows(expected), as_rows(map(model.predict_proba_one, queries))

    table = streamnb.load("start.snb").test_then_train(
        as_frame(events[1:]), [e["label"] for e in events[1:]]
    )
    assert table.to_numpy().tolist() == expected[1:]
    write_csv("events.csv", events)
    write_csv("queries.csv", queries)
    (here / "events.jsonl").write_text(json_lines(events))
    broker.create(topic := f"odd-{kind.kind}-{seed}")
    broker.produce(topic, [json.dumps(event).encode() for event in events])
    for source, size in (
        ("events.csv", 7),
        ("events.jsonl", 1),
        ("events.jsonl", 999),
        (broker.url(topic), 50),
    ):
        more = (f"--set=source.batch_size={size}", "--out", "-", "--save", "model.snb")
        assert of_records(command("run", source, *flags, *more).records) == expected
        saved = streamnb.load("model.snb")
        assert as_rows(map(saved.predict_proba_one, queries)) == answers
        assert saved.predict_proba_many(as_frame(queries)).to_numpy().tolist() == answers
    model.save("python.snb")
    assert of_records(command("predict", "python.snb", "queries.csv").records) == answers
    with Daemon(*flags, "--state", "state") as daemon:
        assert of_records(daemon.post("/learn", events)) == expected
    with Daemon(*flags, "--state", "state") as daemon:  # from the journal
        bare = [{k.lower(): v for k, v in event.items() if k != "label"} for event in queries]
        finite = [at for at, event in enumerate(bare) if event.get("amount") != -math.inf]
        assert of_records(daemon.post("/predict", queries)) == answers
        assert of_records(daemon.post("/predict", [bare[at] for at in finite])) == [
            answers[at] for at in finite
        ]
        assert of_records(daemon.post("/predict", event) for event in bare[:60]) == answers[:60]


cells = st.one_of(
    st.text("0123456789.,-+eE ", max_size=8),
    st.sampled_from([value for values in ODD.values() for value in values if type(value) is str]),
    st.from_regex(
        r"(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:[0-6][0-9]"
        r"(:[0-6][0-9](\.[0-9]{0,8})?)?(Z|[+-][0-2][0-9]:[0-5]0)?",
        fullmatch=True,
    ),
)  # fmt: skip


@settings(max_examples=400)
@given(
    st.lists(cells, max_size=9) | st.lists(st.floats() | st.integers(-(2**60), 2**60), max_size=9),
    st.sampled_from(["number", "category", "code", "text", "tags", "time"]),
    st.sampled_from(".,"),
)
def test_the_short_cuts_agree_with_the_definition(values, kind, decimal):
    reader = Reader({"c": kind})
    reader.decimal, reader.day_first = decimal, True
    expected = [reader.features("c", kind, flatten({"c": v}, {}).get("c")) for v in values]
    assert reader.read({"c": values}, len(values)).rows.events() == expected
    one_by_one = [reader.times("c", [value, object()], {})[0] for value in values]
    np.testing.assert_array_equal(reader.times("c", values, {}), one_by_one)


def test_a_number_in_quotes_is_that_number(kind):
    model = trained(kind(), BASE)
    assert model.predict_proba_one({"x": "3.5"}) == model.predict_proba_one({"x": 3.5})
    assert (
        model.predict_proba_one({"X ": 3.5})
        == model.predict_proba_one({"x": 3.5})
        != model.predict_proba_one({})
    )


def test_a_column_of_categories_that_are_numbers(kind):
    model, table = kind(), pd.DataFrame({"shop": pd.Categorical([1, 2, 3] * 20)})
    model.learn_many(table, ["a", "b", "a"] * 20)
    assert model.predict_proba_one({"shop": 2}) == model.predict_proba_many(table).iloc[1].to_dict()
    assert (model.predict_one({"shop": 2}), model.describe()["column_types"]) == (
        "b",
        {"shop": "category"},
    )


def test_an_array_goes_by_position(kind, here):
    table = pd.DataFrame({"z": range(40), "c": ["u", "v"] * 20, "a": [0.5] * 40})
    table.assign(label=table["z"] > 9).to_csv("a.csv", index=False)
    streamnb.run("a.csv", kind.kind, save="m.snb")
    (from_python := kind()).learn_many(table, table["z"] > 9)
    for model in from_python, streamnb.load("m.snb"):
        assert (
            model.predict_proba_many(table.to_numpy()).tolist()
            == model.predict_proba_many(table).to_numpy().tolist()
        )
        with pytest.raises(EventError, match="2 columns, but the model has learned 3: z, c, a"):
            model.predict_many(table.to_numpy()[:, :2])


def test_a_renamed_column_is_named(command, here):
    (here / "a.csv").write_text("amount,n,label\n1,1,a\n,2,a\n9,1,b\n8,2,b\n")
    command("run", "a.csv", "--model", "nb", "--save", "m.snb")
    for name in "amount", "Amount", "sum":
        (here / f"{name}.csv").write_text(f"{name},n\n2,1\n")
    assert (
        command("predict", "m.snb", "Amount.csv").records
        == command("predict", "m.snb", "amount.csv").records
    )
    refused, model = command("predict", "m.snb", "sum.csv"), streamnb.load("m.snb")
    assert (refused.status, "'amount'" in refused.err, "'sum'" in refused.err) == (2, True, True)
    with pytest.raises(EventError, match=r"'amount'.*'sum'"):
        model.predict_many(pl.DataFrame({"sum": [2], "n": [1]}))
    assert model.predict_one({"sum": 2}) in model.predict_many(pl.DataFrame({"n": [1, 2]}))


def test_names_that_differ_in_case_and_come_together_are_two_columns(kind):
    stream = [({"a": 1}, 0), ({"A": 2}, 1), ({"a": 3, "A": 9}, 0), ({"A": 4}, 1), ({"a": 2}, 1)]
    single, batched = trained(kind(), stream), kind()
    batched.learn_many(pl.DataFrame([x for x, _ in stream]), [y for _, y in stream])
    assert single.describe() == batched.describe()
    assert list(single.describe()["column_types"]) == ["a", "A"]


def test_labels_from_a_file_and_from_python_are_the_same_classes(kind, here):
    (here / "a.csv").write_text("x,label\n1,0\n9,1\n")
    streamnb.run("a.csv", model := kind())
    trained(model, [({"x": 2}, 0), ({"x": 8}, 1.0)]).learn_many(np.array([[1], [9]]), [False, True])
    assert (model.classes, model.describe()["rows_learned"]) == (["0", "1"], 6)


def test_a_list_of_strings_is_a_bag(kind):
    stream = [
        ({"tags": ["Red", "new"], "at": [1, 2]}, "a"),
        ({"tags": ["new", "dark red"], "at": [2, 1]}, "b"),
    ]
    model = trained(kind(), stream * 20)
    first, *others = (
        model.predict_proba_one({"tags": tags})
        for tags in (["Red", "new"], ("new", "Red"), {"new", "Red"})
    )
    assert others == [first, first]
    assert model.predict_many(pl.DataFrame({"tags": [["Red"], ["dark red"]]})).to_list()[0] == "a"
    assert model.describe()["column_types"] == {"tags": "tags", "at.0": "number", "at.1": "number"}


def test_infinity_is_a_category_of_its_column(command, here):
    (here / "a.csv").write_text("rate,label\n" + "1.5,ok\nInfinity,scan\n" * 6000)
    summary = command("run", "a.csv", "--model", "nb", "--save", "m.snb", "--json").json
    assert (summary["rejected"], summary["words_in_numeric_columns"]) == (0, {"rate": 6000})
    assert streamnb.load("m.snb").explain_one({"rate": math.inf})["evidence"].keys() == {"rate"}


@dataclasses.dataclass
class Card:
    country: str


@pytest.mark.parametrize(
    ("value", "same"),
    [
        (uuid.UUID(int=7), "00000000-0000-0000-0000-000000000007"),
        (np.datetime64("2026-03-01T09:30"), "2026-03-01 09:30"),
        (np.datetime64("2026-03-01"), datetime.date(2026, 3, 1)),
        (pd.Timestamp("2026-03-01T09:30+02:00"), "2026-03-01T09:30:00+02:00"),
        (np.timedelta64(90, "s"), 90),
        (pd.Timedelta("2min"), 120),
        (decimal.Decimal("1.5"), 1.5),
        (enum.Enum("Colour", {"RED": "red"}).RED, "red"),
        (ipaddress.ip_address("127.0.0.1"), "127.0.0.1"),
        (pathlib.PurePosixPath("a/b"), "a/b"),
        (b"abc", "abc"),
        (Card("SE"), {"country": "SE"}),
        (np.array(3), 3),
        (range(2), [0, 1]),
    ],
    ids=str,
)
def test_values_that_ordinary_code_holds(value, same, here):
    expected = trained(NaiveBayes(), [({"v": same}, "a")]).describe()
    assert trained(NaiveBayes(), [({"v": value}, "a")]).describe() == expected
    assert (
        trained(NaiveBayes(), [(pd.Series({"v": value}, dtype=object), "a")]).describe() == expected
    )
    streamnb.run(iter([({"v": value}, "a")]), model := NaiveBayes(), state="state")
    assert model.describe() == expected


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, 3], "Int64"),
        pd.array([True, None, False], "boolean"),
        pd.array([1.5, None, 3], "Float32"),
        pd.array(["u", None, "v"], "string"),
        pd.array([1, None, 3], pd.ArrowDtype(pa.int8())),
        pd.array([["u"], None, ["v", "w"]], pd.ArrowDtype(pa.list_(pa.string()))),
        pd.arrays.SparseArray([0, 0, 2.5]),
        np.array([1, 2, 3], np.float16),
        pd.cut([1, 5, 9], 2),
        pd.interval_range(0, 3),
        pd.period_range("2026-01", periods=3, freq="M"),
        pd.to_timedelta([1, None, 3], "s"),
        pd.to_datetime(["2026-03-01 09:00", None, "2026-07-01 23:00"]),
        pd.to_datetime(["2026-03-01 09:00", None, "2026-07-01 23:00"]).tz_localize("Europe/Oslo"),
        [1, "u", None],
    ],
    ids=lambda column: str(getattr(column, "dtype", "mixed")),
)
def test_pandas_columns_are_read_as_their_rows_are(column):
    table, by_table, by_run = pd.DataFrame({"v": column}), NaiveBayes(), NaiveBayes()
    by_table.learn_many(table, pd.DataFrame({"y": [*"aba"]}))
    by_row = trained(NaiveBayes(), zip(table.itertuples(index=False), "aba", strict=True))
    assert by_table.describe()["classes"] == by_row.describe()["classes"]
    assert by_table.describe()["classes"]["a"]["features"]
    assert streamnb.run(table.assign(label=[*"aba"]), by_run)["labelled"] == 3


def test_what_cannot_be_a_feature_is_named():
    with pytest.raises(EventError, match="row 0: column 'wave' holds a complex"):
        NaiveBayes().learn_many(pd.DataFrame({"x": [1], "wave": [1j]}), ["a"])


def test_flags_take_commas(command, here):
    (here / "a.csv").write_text('a,b,"a,b","c, d",e,label\n1,2,3,4,5,x\n')

    def types(*flags):
        return command("run", "a.csv", "--model", "nb", "--json", *flags).json["column_types"]

    assert list(types("--ignore", "b, a", "--ignore", "e")) == ["a,b", "c, d"]
    assert list(types("--ignore", "a,b")) == ["a", "b", "c, d", "e"]
    assert [n for n, its in types("--categorical", "e,c, d").items() if its == "category"] == [
        "e",
        "c, d",
    ]


def test_a_trained_clone(kind):
    model = trained(kind(), BASE)
    twin = model.clone({"threshold": {"b": 0.1}}, include_attributes=True)
    assert twin.predict_proba_one({"x": 4}) == approx(model.predict_proba_one({"x": 4}))
    twin.learn_one({"x": 4}, "c")
    assert (model.classes, model.threshold, model.clone().classes) == (["a", "b"], None, [])
