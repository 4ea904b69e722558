"""Learning and scoring a Parquet table on two Spark executors, against MLlib."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.ml.classification import NaiveBayes
from pyspark.ml.feature import VectorAssembler
from pyspark.sql.functions import arrow_udf

import streamnb.spark
from tests.support.spark import session

from .common import Bench, Row, numeric, seconds, versus


def against_mllib(bench: Bench) -> Iterator[Row]:
    rows = bench.rows(1_000_000)
    for part in range(10):
        numeric(rows, seed=2 * part).write_parquet(bench.folder / f"{part}.parquet")
    with session() as spark:
        frame = spark.read.parquet(str(bench.folder))
        assembler = VectorAssembler(inputCols=frame.columns[:-1], outputCol="features")
        pipeline = Pipeline(stages=[assembler, NaiveBayes(modelType="gaussian")])
        ours, theirs = streamnb.spark.learn(frame), pipeline.fit(frame)  # and both are warmed up
        times = (
            seconds(lambda: streamnb.spark.learn(frame), 5),
            seconds(lambda: pipeline.fit(frame), 5),
        )
        yield versus("Learning", "MLlib NaiveBayes", 10 * rows, *times, 2.5)

        def drain(scored: Any, *columns: str) -> float:
            return seconds(
                lambda: scored.select("label", *columns).write.format("noop").mode("append").save(),
                5,
            )

        times = (
            drain(streamnb.spark.score(frame, ours), "prediction", "probabilities"),
            drain(theirs.transform(frame), "prediction", "probability"),
        )
        yield versus("Scoring", "MLlib NaiveBayes", 10 * rows, *times, 1.2)

        def first_column(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
            return (columns[0] for columns in batches)

        echo = frame.withColumn("echo", arrow_udf(first_column, "double")(*frame.columns[:-1]))
        floor = versus(
            "A Python function that does nothing",
            "MLlib NaiveBayes",
            10 * rows,
            drain(echo, "echo"),
            times[1],
            0,
        )
        yield floor | {"Target": ""}


PARTS = (against_mllib,)
