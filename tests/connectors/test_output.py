import csv
import gzip
import json

import numpy as np
import polars as pl
import pytest

from streamnb_connectors.records import Records
from tests.support.processes import json_lines
from tests.support.streams import labelled


def test_small_and_large_batches_write_the_same_bytes():
    shares = 10.0 ** -np.random.default_rng(0).uniform(0, 30, 2000)
    shares[:6] = 0, 1, 1e-5, 1e-6, 1e-7, 5e-324
    names = ['a "b"\n', "é\x7f\x01"]
    records = Records(
        [f"\t{n}/" for n in range(2000)],
        names,
        names,
        np.stack([shares, 1 - shares], 1),
        np.arange(2000) % 2,
        keys=list(range(2000)),
        asked=names[0],
    )
    assert records.json_lines() == b"".join(
        records.take(np.array([at])).json_lines() for at in range(2000)
    )


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.parquet"])
def test_tables_hold_what_json_lines_do(command, here, name):
    (here / "a.jsonl").write_text(json_lines(labelled(3000)) + "oops\n")
    flags = ("run", "a.jsonl", "--model", "nb", "--probability", "b", "--out")
    command(*flags, "o.jsonl.gz")
    command(*flags, name)
    expected = [
        json.loads(line)
        for line in gzip.decompress((here / "o.jsonl.gz").read_bytes()).splitlines()
    ]
    table = (
        pl.read_parquet(name)
        if "parquet" in name
        else pl.read_csv(name, separator="\t" if "tsv" in name else ",")
    )
    for row, record in zip(table.to_dicts(), expected, strict=True):
        row |= {"id": int(row["id"]), "probabilities": json.loads(row["probabilities"] or "null")}
        assert row == dict.fromkeys(row) | record


def test_csv_opens_safely_in_a_spreadsheet(command, here):
    (here / "a.jsonl").write_text(
        json_lines({"id": id_, "x": 1, "label": "-1"} for id_ in ("=1+1", "@x", "-5", "+A1"))
        + "=cmd()\n"
    )
    command("run", "a.jsonl", "--id", "id", "--model", "nb", "--out", "o.csv")
    rows = list(csv.DictReader((here / "o.csv").read_text().splitlines()))
    assert [row["id"] for row in rows[:4]] == ["'=1+1", "'@x", "-5", "'+A1"]
    assert (rows[1]["prediction"], rows[4]["raw"]) == ("-1", "'=cmd()")
