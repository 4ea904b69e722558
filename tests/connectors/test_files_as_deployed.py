"""Files as loggers, Spark, Weka and download sites leave them."""

import decimal
import json
import os
import shutil
import time
import uuid
import zipfile
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamnb
from streamnb.features.cells import epoch_seconds
from streamnb_connectors.files import identity_of
from streamnb_connectors.follow import Follower
from streamnb_connectors.formats.base import Dialect
from tests.support.processes import Daemon, append, json_lines, read_records, until

FLAGS = ("--model", "nb", "--id", "id", "--out", "out.jsonl", "--state", "state")


def lines(suffix, first, last):
    rows = range(first, last)
    if suffix == "csv":
        return "".join(f"{n},{n % 5},c{n % 2}\n" for n in rows)
    return "".join(json.dumps({"id": n, "x": n % 5, "label": f"c{n % 2}"}) + "\n" for n in rows)


def has_scored(rows):
    until(lambda: len(read_records("out.jsonl")) >= rows)
    time.sleep(0.2)
    assert [(int(r["id"]), "error" in r) for r in read_records("out.jsonl")] == [
        (n, False) for n in range(rows)
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("mode", ["a", "w"], ids=["appends", "keeps its offset"])
def test_a_file_that_is_emptied_under_its_writer(here, suffix, mode):
    name = f"in.{suffix}"

    def rotate(first, last):
        shutil.copy(name, f"{name}.{first}")
        os.truncate(name, 0)
        writer.write(lines(suffix, first, last))

    with open(name, mode, buffering=1) as writer:
        writer.write("id,x,label\n" * (suffix == "csv") + lines(suffix, 0, 900))
        with Daemon(name, *FLAGS) as daemon:
            has_scored(900)
            rotate(900, 910)
            has_scored(910)
            daemon.stop()
        writer.write(lines(suffix, 910, 915))
        time.sleep(0.05)
        rotate(915, 930)
        with Daemon(name, *FLAGS):
            has_scored(930)


@pytest.mark.parametrize(
    "rotated",
    [
        "e.jsonl.2026-03-01_1{}",
        "e.2026-03-0{}.jsonl",
        "e-2026-03-01T1{}-00-00.000.jsonl",
        "e.2026-03-01.{}.jsonl",
    ],
)
def test_two_rotations_while_the_daemon_is_stopped(here, rotated):
    append("e.jsonl", lines("jsonl", 0, 10))
    with Daemon("e.jsonl", *FLAGS) as daemon:
        has_scored(10)
        daemon.stop()
    for turn in 1, 2:
        append("e.jsonl", lines("jsonl", 10 * turn, 10 * turn + 10))
        os.rename("e.jsonl", rotated.format(turn))
    append("e.jsonl", lines("jsonl", 30, 40))
    append("e-2.jsonl", lines("jsonl", 0, 5))  # another writer's
    with Daemon("e.jsonl", *FLAGS):
        has_scored(40)


@pytest.mark.parametrize("source", ["data", "data/**", "data/*/*/*.parquet"])
def test_partitioned_parquet(here, source):
    table = pl.DataFrame(
        {"region": ["a b", "a b", "north"], "year": [2025, 2026, 2026], "x": 1.5, "label": "y"}
    )
    table.write_parquet("data", partition_by=["region", "year"])
    (here / "data/_temporary/0").mkdir(parents=True)
    table.write_parquet("data/_temporary/0/part.parquet")
    (here / "data/_SUCCESS").touch()
    for path in here.glob("data/region*/*/*.parquet"):  # as Spark writes them
        pl.read_parquet(path).select("x", "label").write_parquet(path)
    streamnb.run(source, "nb", records := [], keep="region,year")
    assert [record["fields"] for record in records] == table.select("region", "year").to_dicts()


def test_parquet_with_uuids_and_wide_decimals(here):
    ids, price = (
        [uuid.UUID(int=n) for n in range(2)],
        pa.array([decimal.Decimal("1.5")] * 2, pa.decimal256(50, 2)),
    )
    columns = {
        "id": pa.array([each.bytes for each in ids], pa.uuid()),
        "price": price,
        "label": ["a", "b"],
    }
    pq.write_table(
        pa.table(columns | {"in": pa.StructArray.from_arrays([price], ["fee"])}), "a.parquet"
    )
    summary = streamnb.run("a.parquet", "nb", records := [], id="id")
    assert [record["id"] for record in records] == list(map(str, ids))
    assert summary["column_types"] == {"price": "number", "in.fee": "number"}


def test_arff_as_weka_reads_it(here):
    (here / "a.arff").write_text(
        "@RELATION r\n@attribute x real % a comment\n@attribute 'the day' date \"dd/MM/yyyy HH:mm\"\n"
        "@attribute c {NA 'a, b'\tnull}\n@attribute label {null, yes} % two\n@data % now\n"
        "1,'01/03/2026 09:30',NA,null % a comment\n3\t'01/03/2026 11:30'\t'a, b'\tnull\n"
        "5 ? null yes, {3}\n{0 7, 3 yes}\n"
    )
    streamnb.run("a.arff", model := streamnb.NaiveBayes())
    null, yes = (model.describe()["classes"][label] for label in ("null", "yes"))
    assert (null["weight"], yes["weight"], yes["features"]["x"]["mean"]) == (2, 4, 5.5)
    assert null["features"]["the day.hour"]["mean"] == 10
    assert null["features"]["the day.weekday"]["percent"] == {"Sun": 100}
    assert yes["features"]["c"]["percent"] == {"null": 75, "NA": 25, "a, b": 0}


def test_archives_and_lookalikes(here, command):
    text = "word,label\n" + "x^2,a\ny,b\n" * 50
    (here / "a.csv").write_text(text)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "set/a.csv", "set/README.md", "__MACOSX/set/._a.csv":
            archive.writestr(name, text)
    frames = [pa.compress(part.encode(), "zstd", asbytes=True) for part in (text[:99], text[99:])]
    (here / "a.csv.zst").write_bytes(
        b"".join(b"P*M\x18\4\0\0\0" + len(f).to_bytes(4, "little") + f for f in frames)
    )
    expected = command("run", "a.csv", "--model", "nb", "--out", "-").records
    assert [record["prediction"] for record in expected[-2:]] == ["a", "b"] and len(expected) == 100
    for name in "a.zip", "a.csv.zst":
        assert command("run", name, "--model", "nb", "--out", "-").records == expected
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("b.csv", text)
    assert "it has 2 files" in command("run", "a.zip").err


def test_one_inode_on_two_file_systems_is_two_files(here, monkeypatch):
    assert identity_of(SimpleNamespace(st_ino=7, st_dev=1)) != identity_of(
        SimpleNamespace(st_ino=7, st_dev=2)
    )
    for name in "ab":
        append(f"{name}.jsonl", lines("jsonl", 0, 3))

    def on_its_own_disk(stat):
        def changed(*arguments, **options):
            real = stat(*arguments, **options)
            return SimpleNamespace(
                **{n: getattr(real, n) for n in dir(real) if n.startswith("st_")}
                | {"st_ino": 7, "st_dev": real.st_ino}
            )

        return changed

    source = Follower(["a.jsonl", "b.jsonl"], Dialect())
    with monkeypatch.context() as patch:
        for name in "stat", "fstat":
            patch.setattr(os, name, on_its_own_disk(getattr(os, name)))
        source.open({})
        assert sum(len(batch) for _ in range(5) for batch in source.poll({})) == 6
    source.close()


@pytest.mark.parametrize("state", [False, True])
def test_a_wide_file_reads_as_its_table_does(here, state):
    draw = np.random.default_rng(0)
    table = pl.DataFrame(draw.normal(size=(3000, 150)).round(3)).with_columns(
        word=pl.Series(draw.choice(["a", "b"], 3000)), label=pl.col("column_7") > 0
    )
    table[2500, "column_3"] = None
    table.write_csv("wide.csv")
    expected, records = [], []
    streamnb.run(table.with_columns(pl.col("label").cast(pl.String)), "nb", expected.append)
    streamnb.run("wide.csv", "nb", records.append, **{"state": "state"} if state else {})
    assert records == expected


def test_a_folder_of_many_finished_files(here):
    (here / "in").mkdir()
    for number in range(1500):
        (here / f"in/{number:04}.jsonl").write_text(json_lines([{"x": number, "label": "a"}]))
    with Daemon("in", "--model", "nb", "--out", "out.jsonl", "--keep", "x") as daemon:
        until(lambda: daemon.summary()["rows"] == 1500)
        for name, x in ("0003", -1), ("1500", -2):
            append(here / f"in/{name}.jsonl", json_lines([{"x": x, "label": "a"}]))
        until(lambda: len(read_records("out.jsonl")) == 1502)
    assert sorted(r["fields"]["x"] for r in read_records("out.jsonl")) == list(range(-2, 1500))


@pytest.mark.parametrize(
    "spelling", ["29 Apr 2026 15:36:59", "April 29, 2026 3:36:59 PM", "29-Apr-26 15:36:59"]
)
def test_a_time_with_a_named_month(spelling):
    assert epoch_seconds(spelling, None) == epoch_seconds("2026-04-29T15:36:59", None)
