"""Every feature through every interface, varying one thing at a time, against the fastest peer.

A cell is how many times as fast as that peer we are, start-up aside. Peers that go row by row are
timed on the first rows, since their cost per row does not fall.
"""

import contextlib
import gzip
import itertools
import json
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from river import compose, naive_bayes, preprocessing

import streamnb
from tests.support.broker import Broker
from tests.support.processes import Daemon

from . import daemon, kafka, peers
from .common import (
    STREAMNB,
    Bench,
    Row,
    at_most,
    events,
    missed,
    numeric,
    one_by_one,
    process,
    seconds,
)

ROWS = 200_000
_PEER_SECONDS = 0.5


@dataclass
class Case:
    table: pl.DataFrame
    river: Callable[[], Any] = naive_bayes.GaussianNB
    parameters: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    vowpal: bool = True  # whether it can do the work, from a file in its own format

    def arguments(self) -> list[str]:
        settings = [
            f"--set=model.{name}={json.dumps(value)}" for name, value in self.parameters.items()
        ]
        return settings + [f"--{name}={value}" for name, value in self.flags.items()]


def _categories(rows: int, values: int, columns: int = 10) -> pl.DataFrame:
    draw = np.random.default_rng(0)
    table = pl.DataFrame({f"c{at}": draw.integers(0, values, rows) for at in range(columns)})
    return table.select(pl.format("v{}", name).alias(name) for name in table.columns).with_columns(
        label=draw.integers(0, 2, rows)
    )


def _one_hot() -> Any:
    return preprocessing.OneHotEncoder(drop_zeros=True) | naive_bayes.MultinomialNB()


def _cases(rows: int) -> Iterator[tuple[str, Case]]:
    table, draw = numeric(rows), np.random.default_rng(1)
    words = pl.Series(draw.zipf(1.3, 15 * rows) % 20_000).cast(pl.String).reshape((rows, 15))
    text = table.select(
        text=words.arr.to_list().list.eval("w" + pl.element()).list.join(" "), label="label"
    )
    gaps = table.with_columns(
        table[name].set(pl.Series(draw.random(rows) < 0.2), None) for name in table.columns[:-1]
    )
    yield "numbers", Case(table)
    yield "categories", Case(_categories(rows, 20), _one_hot)
    yield "text", Case(text, peers.river_text_bayes, {"text": ["text"]})
    yield "missing values", Case(gaps)
    yield (
        "weights",
        Case(
            table.with_columns(w=draw.uniform(0.5, 2, rows).round(3)).select(
                pl.exclude("label"), "label"
            ),
            flags={"weight": "w"},
        ),
    )
    yield "forgetting", Case(table, parameters={"half_life": 1000})
    rounded = compose.FuncTransformer(
        lambda x: {name: str(round(2 * value)) for name, value in x.items()}
    )
    yield "bins", Case(table, lambda: rounded | _one_hot(), {"bins": 16}, vowpal=False)
    yield "labels 1,000 late", Case(table, flags={"delay": 1000}, vowpal=False)
    yield "100 rows", Case(table[:100], vowpal=False)
    yield "2 columns", Case(numeric(rows, 2))
    yield "2,000 columns", Case(numeric(max(rows // 40, 100), 2000))
    yield "500 classes", Case(numeric(rows // 5, 10, 500), vowpal=False)
    yield "a million categories", Case(_categories(5 * rows, 10**8, 1), _one_hot)


def _river(case: Case) -> float:
    """Seconds a row, on dicts that are made already."""
    model, stream, started, done = case.river(), events(case.table[:2000]), time.perf_counter(), 0
    for pair in stream:
        one_by_one(model, [pair])
        done += 1
        if done >= 100 and time.perf_counter() - started > _PEER_SECONDS:
            break
    return (time.perf_counter() - started) / done


def _vowpal(case: Case, bench: Bench) -> float:
    table, path = case.table, bench.folder / "peer.vw"
    lines = peers.vowpal_lines(table)
    times = []
    for part in lines[:1], pl.concat([lines] * 10):  # long enough to stand out from its start-up
        part.write_csv(path, include_header=False)
        times.append(process(*peers.vowpal_wabbit(), path, repeat=2).seconds)
    return (times[1] - times[0]) / (10 * len(table))


def _in_memory(case: Case) -> Iterator[tuple[str, float]]:
    X, y, weights = (
        case.table.drop("label", "w", strict=False),
        case.table["label"],
        case.table.get_column("w", default=None),
    )
    stream = events(case.table[: max(200_000 // case.table.width, 100)])
    yield (
        "dict",
        seconds(lambda: one_by_one(streamnb.NaiveBayes(**case.parameters), stream), 2)
        / len(stream),
    )
    tables = {"pandas": X.to_pandas(), "polars": X, "Arrow": X.to_arrow()}
    if pl.String not in X.dtypes:
        tables["array"] = X.to_numpy()
    for name, table in tables.items():
        yield (
            name,
            seconds(
                lambda table=table: streamnb.NaiveBayes(**case.parameters).test_then_train(
                    table, y, weights
                ),
                2,
            )
            / len(y),
        )


def _from_files(case: Case, bench: Bench) -> Iterator[tuple[str, float]]:
    table, folder = case.table, bench.folder
    csv = table.write_csv().encode()
    contents = {
        "csv": csv,
        "csv.gz": gzip.compress(csv, 1),
        "csv.zst": pa.compress(csv, "zstd", asbytes=True),
    }
    contents |= {"jsonl": table.write_ndjson().encode(), "json": table.write_json().encode()}
    for form, content in contents.items():
        (folder / f"in.{form}").write_bytes(content)
    table.write_parquet(folder / "in.parquet")
    interfaces = [
        *((form, None) for form in [*contents, "parquet"]),
        *(("csv", out) for out in ("jsonl", "csv", "parquet")),
    ]
    if pl.String not in table.dtypes:
        peers.write_arff(table, folder / "in.arff")
        interfaces.insert(6, ("arff", None))
    for source, out in interfaces:
        paths = folder / f"in.{source}", out and folder / f"out.{out}"
        tries = (
            streamnb.run(paths[0], streamnb.NaiveBayes(**case.parameters), paths[1], **case.flags)
            for _ in range(2)
        )
        yield (
            f"to {out}" if out else source,
            min(summary["seconds"] for summary in tries) / len(table),
        )


def _over_http(case: Case) -> float:
    body = case.table[: max(min(1000, 100_000 // case.table.width), 1)].to_dicts()
    with Daemon("--model", "nb", *case.arguments()) as served:
        return seconds(lambda: daemon.post(served.port, "/learn", body), 4) / len(body)


def features_by_interface(bench: Bench) -> Iterator[Row]:
    interfaces = (
        "dict",
        "pandas",
        "polars",
        "Arrow",
        "array",
        "csv",
        "csv.gz",
        "csv.zst",
        "jsonl",
        "json",
        "parquet",
        "arff",
        "to jsonl",
        "to csv",
        "to parquet",
        "HTTP",
        "Kafka",
    )
    ratios = []
    with Broker(bench.folder) as broker:
        for number, (name, case) in enumerate(_cases(bench.rows(ROWS))):
            river, rows = _river(case), len(case.table)
            from_csv = min(river, _vowpal(case, bench)) if case.vowpal else river
            times = dict(_from_files(case, bench)) | {"HTTP": _over_http(case)}
            times |= {} if "delay" in case.flags else dict(_in_memory(case))
            if rows > 100:
                kafka.fill(broker, f"in-{number}", case.table[:100_000])
                job = bench.folder / f"job-{number}"
                times["Kafka"] = kafka.exactly_once(
                    broker, f"in-{number}", job, "nb", "confluent", *case.arguments()
                )
            cells = {
                interface: (from_csv if interface == "csv" else river) / taken
                for interface, taken in times.items()
            }
            ratios += cells.values()
            yield {"Times as fast": name} | {
                interface: f"{cells[interface]:,.1f}" + missed(cells[interface] >= 1)
                if interface in cells
                else "-"
                for interface in interfaces
            }
    yield {
        "Cells": len(ratios),
        "Slower than the peer": sum(r < 1 for r in ratios),
        "Median (target 10x)": f"{np.median(ratios):.0f}x",
    }


def other_features(bench: Bench) -> Iterator[Row]:
    """Features that the peers lack, or do one way only."""
    table, folder = numeric(bench.rows(ROWS)), bench.folder
    stream, rates = events(table[:2000]), {}
    for kind in streamnb.NaiveBayes, streamnb.WindowedID3, streamnb.Ensemble:
        streamnb.run(table, model := kind())
        rates[f"`explain_one`, {kind.kind}"] = len(stream) / seconds(
            lambda model=model: [model.explain_one(x) for x, _ in stream], 1
        )
        rates[f"Save and load, {kind.kind}"] = 1 / seconds(
            lambda model=model: (model.save(folder / "m.snb"), streamnb.load(folder / "m.snb"))
        )
    one_by_one(forest := peers.river_forest(table), events(table[:20_000]))
    rates["Pickle and unpickle River's forest, for comparison"] = 1 / seconds(
        lambda: pickle.loads(pickle.dumps(forest))
    )
    tests = table.select(
        patient=pl.int_range(pl.len()) % 50_000,
        test=pl.lit("pcr"),
        result=pl.when(pl.col("label") > 0).then(pl.lit("pos")).otherwise(pl.lit("neg")),
    )
    tests.write_csv(folder / "tests.csv")
    rates["Beliefs per key, from CSV"] = len(tests) / seconds(
        lambda: streamnb.run(
            folder / "tests.csv", config="configs/medical-tests.toml", out=folder / "o.jsonl"
        )
    )
    numbered = table.with_row_index("id").with_columns(t="id")
    numbered.drop("label").write_csv(folder / "events.csv")
    numbered.select("id", "label", t=pl.col("t") + 50_000).write_csv(folder / "labels.csv")
    rates["Labels joined by id, from CSV"] = (
        len(table)
        / streamnb.run(
            folder / "events.csv", "nb", labels=folder / "labels.csv", id="id", time="t"
        )["seconds"]
    )
    for name, rate in rates.items():
        yield {"Work": name, "Per second": f"{rate:,.0f}"}


def proportions(bench: Bench) -> Iterator[Row]:
    rows, folder = bench.rows(1_000_000), bench.folder
    with contextlib.ExitStack() as stack:
        csv, lines = (
            stack.enter_context((folder / name).open("w")) for name in ("in.csv", "in.jsonl")
        )
        for part in range(10):
            table = numeric(rows, seed=2 * part)
            table.write_csv(csv, include_header=not part)
            table.write_ndjson(lines)

    def run(name: str, *flags: Any) -> float:
        return process(*STREAMNB, "run", folder / name, "--model", "nb", *flags, repeat=2).seconds

    plain = run("in.csv")
    for form in "jsonl", "csv", "parquet":
        yield at_most(
            f"{10 * rows:,} rows with `--out` {form}, against without",
            run("in.csv", "--out", folder / f"out.{form}") / plain,
            2,
            "x",
        )
    yield at_most("JSON Lines in, against CSV", run("in.jsonl") / plain, 3, "x")
    for model, (axis, small, large) in itertools.product(
        ("nb", "id3", "ensemble"),
        [
            ("rows", (20_000,), (200_000,)),
            ("columns", (10_000, 20), (10_000, 200)),
            ("classes", (10_000, 10, 20), (10_000, 10, 200)),
        ],
    ):
        times = [streamnb.run(numeric(*shape), model)["seconds"] for shape in (small, small, large)]
        yield at_most(f"Ten times the {axis}, {model}", times[2] / min(times[:2]), 12, "x")


PARTS = (features_by_interface, other_features, proportions)
