"""Whole jobs as people run them: with ids, ISO times, late labels and state on disk."""

import datetime
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tests.support.broker import Broker

from . import kafka, peers
from .common import STREAMNB, Bench, Row, Usage, by_turns, process, versus
from .event_streams import payments

_CONFIG = Path(__file__).parents[1] / "configs/fraud.toml"


def _iso(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col("time").dt.strftime("%Y-%m-%dT%H:%M:%S"))


def late_labels_from_a_file(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    cards = pl.read_csv(bench.data / "cards.csv.gz", try_parse_dates=True)
    copies = (cards.with_columns(pl.col("time") + datetime.timedelta(61 * n)) for n in range(5))
    table = pl.concat(copies).with_columns(pl.col("customer", "terminal").cast(pl.String))
    _iso(table).write_csv(source := bench.folder / "in.csv")
    clock = {"hour": pl.col("time").dt.hour(), "weekday": pl.col("time").dt.strftime("%a")}
    lines = peers.vowpal_lines(table.with_columns(**clock).drop("time"))
    lines.write_csv(bench.folder / "in.vw", include_header=False)
    flags = (
        "--model",
        "nb",
        "--time",
        "time",
        "--delay",
        "7d",
        "--categorical",
        "customer,terminal",
    )
    times = by_turns(
        lambda: process(*STREAMNB, "run", source, *flags),
        lambda: process(*peers.vowpal_wabbit(), bench.folder / "in.vw"),
    )
    yield versus("nb on five copies of cards, `--delay 7d`", "Vowpal Wabbit", len(table), *times, 2)


def _payments_and_reports(rows: int) -> dict[str, pl.DataFrame]:
    table = payments(rows, seed=11).table.with_row_index("id")
    frauds = table.filter(label=1)
    late = (np.random.default_rng(0).uniform(1, 6, len(frauds)) * 86_400_000).astype("m8[ms]")
    reports = frauds.select("id", pl.col("time") + late, label=pl.lit("fraud")).sort("time")
    return {"payments": _iso(table.drop("label")), "reports": _iso(reports)}


def _against_the_release(work: str, bench: Bench, rows: int, target: float, flags: Any) -> Row:
    """`flags` gives each run's own, from its number. The first run of each side compiles."""
    numbers = itertools.count()

    def job(**environment: str) -> Usage:
        shutil.rmtree(bench.folder / "state", ignore_errors=True)
        (bench.folder / "scores.jsonl").unlink(missing_ok=True)
        arguments = ("run", "--config", _CONFIG, "--model", "nb", *flags(next(numbers)))
        return process(*STREAMNB, *arguments, cwd=bench.folder, **environment)

    times = by_turns(job, lambda: job(**peers.last_release()))
    return versus(work, "streamnb 0.2.0", rows, *times, target)


def the_fraud_job(bench: Bench) -> Iterator[Row]:
    for name, table in _payments_and_reports(rows := bench.rows(1_000_000)).items():
        table.write_ndjson(bench.folder / f"{name}.jsonl")
    yield _against_the_release("`configs/fraud.toml` with nb", bench, rows, 5, lambda _: ())


def the_fraud_job_on_kafka(bench: Bench) -> Iterator[Row]:
    with Broker(bench.folder) as broker:
        for name, table in _payments_and_reports(rows := bench.rows(1_000_000)).items():
            kafka.fill(broker, name, table)

        def flags(number: int) -> list[str]:
            topics = [broker.url("payments"), "--labels", broker.url("reports")]
            return [
                *topics,
                "--out",
                broker.url(f"scores-{number}"),
                "--set",
                "kafka.client=confluent",
            ]

        yield _against_the_release("The same on Kafka, confluent client", bench, rows, 4, flags)


PARTS = (late_labels_from_a_file, the_fraud_job, the_fraud_job_on_kafka)
