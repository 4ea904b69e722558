"""The same table gives the same records, however it was saved."""

import csv
import datetime
import gzip
import io
import json
import subprocess

import polars as pl
import pyarrow as pa
import pytest

import streamnb
from tests.support.processes import COMMAND, json_lines
from tests.support.streams import labelled, one_by_one

NAMES = ["x", "y", "colour", "note", "late", "label"]
EVENTS = labelled(9000)  # more than the first block, so that the quick readers take part


def delimited(events=EVENTS, cell=lambda value: value, header=NAMES, **options):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | options)
    writer.writerows([header, *([cell(event.get(name, "")) for name in NAMES] for event in events)])
    return text.getvalue()


def arff(sparse):
    head = "% made by hand\n@RELATION r\n@attribute x numeric\n@attribute 'y' real\n"
    head += "@attribute colour {red, green,blue,grey}\n"
    head += "@attribute note string\n@attribute late numeric\n@attribute label {a,b,c}\n\n@data\n"
    rows = ([repr(e[name]) if name in e else "?" for name in NAMES] for e in EVENTS)
    if sparse:
        rows = (
            [f"{at} {cell}" for at, cell in enumerate(row) if cell not in ("'red'", "'a'")]
            for row in rows
        )
    return head + "".join(("{%s}\n" if sparse else "%s,\n") % ",".join(row) for row in rows)


def parquet():
    pl.DataFrame(EVENTS, infer_schema_length=None).write_parquet(
        file := io.BytesIO(), row_group_size=4000
    )
    return file.getvalue()


CSV = delimited()
FORMS = {
    "plain.csv": lambda: CSV,
    "no-final-newline.csv": lambda: CSV[:-1],
    "crlf.csv": lambda: delimited(lineterminator="\r\n"),
    "cr.csv": lambda: delimited(lineterminator="\r"),
    "bom.csv": lambda: "\ufeff" + CSV,
    "quoted.csv": lambda: delimited(quoting=csv.QUOTE_ALL),
    "tabs.tsv": lambda: delimited(delimiter="\t"),
    "pipes.txt": lambda: delimited(delimiter="|"),
    "decimal-commas.csv": lambda: delimited(
        cell=lambda value: str(value).replace(".", ","), delimiter=";"
    ),
    "title.csv": lambda: "Export of 2024, final\n,,,,,\n\n" + CSV,
    "blank-rows.csv": lambda: CSV.replace("b\n", "b\n\n").replace("c\n", "c\n,,,,,\n"),
    "spaces.csv": lambda: CSV.replace(",", ", "),
    "label-case.csv": lambda: delimited(header=[*NAMES[:-1], " Label "]),
    "line-breaks.csv": lambda: delimited(
        cell=lambda value: value.replace(" the", "\nthe") if isinstance(value, str) else value
    ),
    "trailing-commas.csv": lambda: CSV.replace("\n", ",\n"),
    "saved-index.csv": lambda: "".join(
        f"{n or ''},{line}\n" for n, line in enumerate(CSV.splitlines())
    ),
    "row-names-from-r.csv": lambda: "".join(
        f'"{n}",' * (n > 0) + f"{line}\n" for n, line in enumerate(CSV.splitlines())
    ),
    "joined.csv": lambda: delimited(EVENTS[:7000]) + delimited(EVENTS[7000:]),
    **{
        f"missing-{n}.csv": lambda word=word: delimited(
            cell=lambda value: word if value == "" else value
        )
        for n, word in enumerate(["NA", "?", "NULL", "NaN", "#N/A"])
    },
    "zipped.csv.gz": lambda: gzip.compress(CSV.encode()),
    "zipped.jsonl.zst": lambda: pa.compress(json_lines(EVENTS).encode(), "zstd", asbytes=True),
    "lines.jsonl": lambda: json_lines(EVENTS),
    "nulls.ndjson": lambda: json_lines(dict.fromkeys(NAMES) | event for event in EVENTS),
    "nans.jsonl": lambda: json_lines({"x": float("nan")} | event for event in EVENTS),
    "array.json": lambda: json.dumps(EVENTS),
    "pretty.json": lambda: json.dumps(EVENTS, indent=2, ensure_ascii=False),
    "dense.arff": lambda: arff(sparse=False),
    "sparse.arff": lambda: arff(sparse=True),
    "table.parquet": parquet,
}


@pytest.fixture(scope="module")
def expected():
    stream = [
        ({k: v for k, v in event.items() if k != "label"}, event["label"]) for event in EVENTS
    ]
    return one_by_one(streamnb.NaiveBayes(text=["note"]), stream)


def scores(source, **flags):
    records = []
    streamnb.run(source, "nb", records, **flags)
    return [record.get("probabilities", record) for record in records]


@pytest.mark.parametrize("name", FORMS)
def test_a_form(name, expected, tmp_path):
    content = FORMS[name]()
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert scores(tmp_path / name) == expected


@pytest.mark.parametrize("size", [1, 7, 5000])
def test_any_batch_size(size, expected, here):
    (here / "a.csv").write_text(CSV)
    assert scores("a.csv", settings={"source.batch_size": size}) == expected


def test_several_files_in_order(expected, here):
    (here / "in").mkdir()
    (here / "in/1.csv").write_text(delimited(EVENTS[:3000]))
    (here / "in/2.jsonl").write_text(json_lines(EVENTS[3000:]))
    assert scores(["in/1.csv", "in/2.jsonl"]) == scores("in") == scores("in/*") == expected


@pytest.mark.parametrize("name", ["plain.csv", "lines.jsonl", "zipped.csv.gz"])
def test_standard_input(name, expected):
    content = FORMS[name]()
    arguments = [*COMMAND, "run", "-", "--model", "nb", "--out", "-", "--json"]
    done = subprocess.run(
        arguments,
        input=content if isinstance(content, bytes) else content.encode(),
        capture_output=True,
        check=True,
    )
    assert [json.loads(line)["probabilities"] for line in done.stdout.splitlines()] == expected
    assert json.loads(done.stderr.splitlines()[-1])["rows"] == len(EVENTS)


def test_no_header(expected, here):
    (here / "a.data").write_text(CSV.partition("\n")[2])
    assert scores("a.data", header=False, label="last") == list(map(pytest.approx, expected))


@pytest.mark.parametrize("encoding", ["utf-16", "gbk"])
def test_another_encoding_is_named_and_can_be_set(encoding, expected, command, here):
    (here / "a.csv").write_bytes(CSV.encode(encoding))
    assert "source.encoding" in command("run", "a.csv", "--model", "nb").err
    assert scores("a.csv", settings={"source.encoding": encoding}) == expected


def types_of(here, **columns):
    rows = zip(*columns.values(), strict=True)
    with (here / "a.csv").open("w") as file:
        csv.writer(file).writerows(
            [[*columns, "label"], *([*row, "ab"[at % 2]] for at, row in enumerate(rows))]
        )
    model = streamnb.NaiveBayes()
    summary = streamnb.run("a.csv", model)
    return summary, model.describe()["classes"]["a"]["features"]


def test_what_columns_are_taken_for(here):
    summary, features = types_of(
        here,
        country=["NA", "SE", "NO", "NA"],
        postcode=["01234", "90210", "01234", "10001"],
        price=["$1,200.50", "3", "(1.50)", "12%"],
        when=["2024-03-04T09:30:00+02:00", "2024-03-05 10:00", "2024-03-11T11:00:00Z", ""],
        day=["04/03/2024", "25/03/2024", "11/03/2024", ""],
        remark=["今天的天气真的非常非常好啊朋友"] * 4,
    )
    assert list(summary["column_types"].values()) == [
        "code",
        "category",
        "number",
        "time",
        "time",
        "text",
    ]
    assert features["country"]["percent"]["NA"] == 50
    assert features["postcode"]["percent"]["01234"] == 100
    assert features["price"]["mean"] == 599.5
    assert features["when.hour"]["mean"] == 10
    assert (
        features["when.weekday"]["percent"]["Mon"]
        == features["day.weekday"]["percent"]["Mon"]
        == 100
    )
    assert "天气" in features["remark"]["percent"]


def test_times_are_the_same_features_in_every_form(here):
    times = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=5 * n) for n in range(600)]
    events = [{"when": time, "label": "late" if time.hour > 17 else "early"} for time in times]
    pl.DataFrame(events).write_parquet("a.parquet")
    pl.DataFrame(events).write_csv("a.csv")
    pl.DataFrame(events).write_ndjson("a.jsonl")
    pl.DataFrame(events).write_csv("us.csv", datetime_format="%m/%d/%Y %I:%M %p")
    expected = one_by_one(
        streamnb.NaiveBayes(), [({"when": e["when"]}, e["label"]) for e in events]
    )
    for source in "a.parquet", "a.csv", "a.jsonl", "us.csv", events:
        assert scores(source) == expected


@pytest.mark.parametrize(
    ("cells", "setting"),
    [(["1,234", "2,345"], "source.decimal"), (["01/02/2024", "03/04/2024"], "source.day_first")],
)
def test_what_is_ambiguous_names_its_setting(here, cells, setting):
    with pytest.raises(streamnb.SettingsError, match=f"column 'v'.*{setting}"):
        types_of(here, v=cells)


def test_columns_that_change_late(here):
    rows = 60_000
    summary, features = types_of(
        here, n=[*range(rows - 2), "oops", 1], empty=[""] * (rows - 2) + ["word", "word"]
    )
    assert (summary["rejected"], summary["words_in_numeric_columns"]) == (0, {"n": 1})
    assert features["n"]["percent"] == {"oops": 100}
    assert features["empty"]["percent"] == {"word": 100}


def test_repeated_names_and_spellings_of_a_label(command, here):
    (here / "a.csv").write_text("x,x,label\n1,2,1\n2,3,1.0\n3,4,0\n")
    summary = command("run", "a.csv", "--model", "nb", "--json").json
    assert (list(summary["classes"]), list(summary["column_types"])) == (["1", "0"], ["x", "x (2)"])


def test_labels_that_only_look_alike(command, here):
    (here / "a.csv").write_text("x,label\n１,caf\u00e9\n#DIV/0!,cafe\u0301\n3,Café\n")
    result = command("run", "a.csv", "--model", "nb", "--json")
    assert (list(result.json["classes"]), result.json["words_in_numeric_columns"]) == (
        ["café", "Café"],
        {},
    )
    assert "'café' and 'Café' are taken as two classes" in result.err


@pytest.mark.parametrize("rows", [3, 3000])
def test_long_ids_come_back_unchanged(command, here, rows):
    ids = [2**53 + 1 + n for n in range(rows)]
    (here / "a.jsonl").write_text(json_lines({"id": n, "x": 1, "label": 1} for n in [*ids, 2**70]))
    (here / "a.csv").write_text("id,x,label\n" + "".join(f"{n},1,a\n" for n in [*ids, "007"]))
    given = [
        [r["id"] for r in command("run", name, "--id", "id", "--model", "nb", "--out", "-").records]
        for name in ("a.jsonl", "a.csv")
    ]
    assert given == [[*ids, 2**70], [*map(str, ids), "007"]]


def test_quotes_between_tabs_are_just_text(here):
    (here / "a.tsv").write_text('ham\t"Hi there\nspam\tsay "win" now"\nham\t"so" it goes\n')
    assert streamnb.run("a.tsv", "nb", header=False, label="first")["labelled"] == 3
