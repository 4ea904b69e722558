"""Learning and scoring on Spark data frames, over Arrow batches, with the same compiled code."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streamnb import storage
from streamnb.config import ColumnSettings, Settings
from streamnb.engine.engine import Engine, Part
from streamnb.engine.schema import Schema
from streamnb.errors import SettingsError
from streamnb.features.tables import as_polars
from streamnb.features.values import text_of
from streamnb.models import registry
from streamnb.models.bayes.model import NaiveBayes
from streamnb.models.model import Model
from streamnb_connectors.batch import numbered
from streamnb_connectors.records import Records
from streamnb_connectors.source import SAMPLE_ROWS

try:
    from pyspark.sql import DataFrame, functions
    from pyspark.sql.types import (
        ArrayType,
        BooleanType,
        MapType,
        NumericType,
        StringType,
        StructType,
    )
except ImportError as error:
    raise ImportError(
        "streamnb.spark needs the spark extra: pip install '.[spark]' in a checkout"
    ) from error

_RECORD = "prediction string, probabilities map<string, double>, error string"


def _packed(model: Model) -> bytes:
    """In the format of a saved model, since Spark's checkpoints keep it between releases."""
    with model.lock:
        storage.write_to(file := io.BytesIO(), *model.export(), compress=False)
    return file.getvalue()


def _unpacked(data: bytes) -> Any:
    return registry.restore(*storage.read(io.BytesIO(data)))


def _as_model(model: Model | str | os.PathLike[str]) -> Model:
    loaded: Model = model if isinstance(model, Model) else registry.load(model)
    return loaded


def _require(frame: DataFrame, *names: str | None) -> None:
    for name in filter(None, names):
        if name not in frame.columns:
            raise SettingsError(
                f"there is no column {name!r}; the columns are {', '.join(frame.columns)}"
            )


def learn(
    frame: DataFrame, label: str = "label", weight: str | None = None, **parameters: Any
) -> NaiveBayes:
    """One naive Bayes model from all partitions. Every other column is a feature.

    `parameters` are those of `NaiveBayes`. Each partition learns apart, and the driver merges.
    """
    _require(frame, label, weight)
    total = NaiveBayes(**parameters).merge(NaiveBayes(**parameters))  # refuses before any work
    roles = [*filter(None, [label, weight])]
    if any(
        isinstance(c.dataType, StringType | ArrayType | StructType | MapType)
        for c in frame.drop(*roles).schema
    ):
        # Every partition must read a column in the same way, so the first rows settle it for all.
        first = as_polars(frame.limit(SAMPLE_ROWS).toArrow())
        settings = Settings(columns=ColumnSettings(label=label, weight=weight))
        Schema(settings, total).settle([numbered(first)])
    settled = _packed(total)

    def learn_partition(batches: Iterator[Any]) -> Iterator[Any]:
        model = _unpacked(settled)
        for batch in batches:
            weights = None if weight is None else batch[weight].fill_null(1).to_numpy()
            model.learn_many(batch.drop_columns(roles), batch[label], weights)
        yield pa.record_batch({"model": [_packed(model)]})

    with _batches_by_count(frame):
        parts = frame.mapInArrow(learn_partition, "model binary").collect()
    return functools.reduce(NaiveBayes.merge, (_unpacked(part.model) for part in parts), total)


@contextlib.contextmanager
def _batches_by_count(frame: DataFrame) -> Iterator[None]:
    """Spark sizes up an Arrow batch after every row, which takes longer than learning the row.

    Rows of a fixed width can just be counted. Limits that the user has set are left alone.
    """
    conf, cells = frame.sparkSession.conf, 1 << 20
    limits = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": max(cells // len(frame.columns), 256),
        "spark.sql.execution.arrow.maxBytesPerBatch": 2**31 - 1,  # the one value that turns it off
    }
    fixed = all(isinstance(column.dataType, NumericType | BooleanType) for column in frame.schema)
    with contextlib.ExitStack() as stack:
        if fixed and not any(conf.get(name, None) for name in limits):
            for name, value in limits.items():
                conf.set(name, value)
                stack.callback(conf.unset, name)
        yield


def score(frame: DataFrame, model: Model | str | os.PathLike[str]) -> DataFrame:
    """A batch or streaming frame, with `prediction`, `probabilities` and `error` added."""
    loaded = _as_model(model)
    loaded.check_columns([name for name in frame.columns if name != "label"])
    features = [name for name in frame.columns if loaded.reads(name)] or frame.columns[:1]
    packed = _packed(loaded)  # it goes with the function, since Spark Connect has no broadcasts
    names = list(map(text_of, loaded.classes))
    shares = [f"p{at}" for at in range(len(names))]

    # Plain columns cross to and from Python much faster than structs and maps do.
    def score_batches(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        engine = Engine(_unpacked(packed), Settings(), None, learns=False)
        for columns in batches:
            table = as_polars(
                pa.record_batch(list(columns) if len(features) > 1 else [columns], features)
            )
            records = engine.scorer.score(numbered(table, where="row"))
            chosen = pa.array(records.chosen, pa.int32(), mask=records.chosen < 0)
            by_class = (pa.array(column, from_pandas=True) for column in records.probabilities.T)
            yield pa.StructArray.from_arrays(
                [chosen, _errors(records), *by_class], ["chosen", "error", *shares]
            )

    fields = ", ".join(["chosen int", "error string", *(f"{share} double" for share in shares)])
    scored = functions.arrow_udf(score_batches, fields)(*map(_column, features))
    record = functions.col("_record")
    pairs = (
        (functions.lit(name), record[share]) for name, share in zip(names, shares, strict=True)
    )
    probabilities = functions.create_map(*chain.from_iterable(pairs))
    if loaded.key:  # a key may not have met every class
        probabilities = functions.map_filter(probabilities, lambda _, share: share.isNotNull())
    added = {
        "prediction": functions.get(functions.lit(names), record.chosen).cast("string"),
        "probabilities": functions.when(record.error.isNull(), probabilities)
        .otherwise(functions.create_map())
        .cast("map<string, double>"),
        "error": record.error,
    }
    own = (column.alias(name) for name, column in added.items())
    return frame.withColumn("_record", scored).select("*", *own).drop("_record")


def per_key(
    frame: DataFrame,
    model: Model | str | os.PathLike[str],
    time: str,
    id: str,
    label: str = "label",
) -> DataFrame:
    """Scores and then learns a streaming frame, with one model for each value of `model.key`.

    `model` is an untrained `NaiveBayes` or `Beliefs` with a `key`. Within a micro-batch, a key's
    events go in order of `time` and then of `id`. The models live in the query's checkpoint.
    """
    template = _as_model(model)
    key, fresh = template.key, _packed(template)
    if key is None:
        raise SettingsError("per_key needs a NaiveBayes or Beliefs model with a key")
    _require(frame, key, time, id)
    settings = Settings(columns=ColumnSettings(label=label, time=time, ignore=[id]))

    def advance(_: Any, pieces: Iterator[Any], state: Any) -> Iterator[Any]:
        table = pl.concat(map(pl.DataFrame, pieces), how="vertical_relaxed").sort(time, id)
        engine = Engine(
            _unpacked(state.get[0] if state.exists else fresh), settings, None, learns=True
        )
        records = engine.process([Part(numbered(table, where="row"))], None, 0.0)
        state.update((_packed(engine.model),))
        result = _as_arrow(records).to_pandas(maps_as_pydicts="strict")
        yield result.assign(id=table[id].to_pandas(), key=table[key].to_pandas())

    id_type, key_type = (frame.schema[name].dataType.simpleString() for name in (id, key))
    output = f"id {id_type}, key {key_type}, {_RECORD}"
    return frame.groupBy(_column(key)).applyInPandasWithState(
        advance, output, "model binary", "append", "NoTimeout"
    )


def _column(name: str) -> Any:
    return functions.col("`" + name.replace("`", "``") + "`")  # a dot is part of the name


def _as_arrow(records: Records) -> Any:
    known, names = ~np.isnan(records.probabilities), pa.array(records.names, pa.string())
    offsets = pa.array(np.r_[0, np.cumsum(known.sum(axis=1))], pa.int32())
    probabilities = pa.MapArray.from_arrays(
        offsets, names.take(np.nonzero(known)[1]), records.probabilities[known]
    )
    predictions = names.take(pa.array(records.chosen, mask=records.chosen < 0))
    return pa.record_batch(
        {"prediction": predictions, "probabilities": probabilities, "error": _errors(records)}
    )


def _errors(records: Records) -> Any:
    if not records.refusals:
        return pa.nulls(len(records), pa.string())
    return pa.array([(r := records.refusals.get(at)) and r.error for at in range(len(records))])
