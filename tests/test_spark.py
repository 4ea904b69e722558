"""On real Spark, with two executor processes."""

import importlib.util
import json
import subprocess
import sys

import polars as pl
import pytest
from pytest import approx

import streamnb
from conftest import need
from tests.support.broker import missing_tool
from tests.support.streams import labelled, mixed, trained
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.xdist_group("spark")
SCHEMA = "id long, t long, sensor string, x double, y double, colour string, label string"


@pytest.fixture(scope="module")
def spark():
    need(
        missing_tool() or not importlib.util.find_spec("pyspark"),
        "Java 25, Maven and the spark extra",
    )
    from tests.support.spark import session

    with session() as running:
        yield running


@pytest.fixture(scope="module")
def on_spark(spark):
    import streamnb.spark

    return streamnb.spark


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "events.parquet"
    pl.DataFrame(labelled(4000), infer_schema_length=None).write_parquet(path)
    return spark.read.parquet(str(path)).repartition(5)


def test_learning_equals_one_process(spark, on_spark, frame):
    ours, theirs = (
        on_spark.learn(frame, text=["note"]),
        trained(streamnb.NaiveBayes(text=["note"]), mixed(4000)),
    )
    for x, _ in mixed(100, seed=1):
        assert ours.predict_proba_one(x) == approx(theirs.predict_proba_one(x), abs=1e-9)
    assert spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3  # with the driver


def test_scoring_with_any_saved_model(on_spark, frame, kind, tmp_path):
    model = trained(kind(text=["note"]), mixed(500, seed=1))
    model.save(tmp_path / "m.snb")
    for row in on_spark.score(frame, tmp_path / "m.snb").collect():
        assert (row.probabilities, row.prediction) == (
            model.predict_proba_one(row.asDict()),
            model.predict_one(row.asDict()),
        )


@pytest.mark.parametrize(
    ("model", "stream"),
    [
        (streamnb.NaiveBayes(), []),
        (streamnb.NaiveBayes(), [({"x": n}, n % 300) for n in range(900)]),
        (streamnb.NaiveBayes(key="k"), [({"k": "a", "x": 1}, True), ({"k": "b", "x": 2}, False)]),
    ],
    ids=["untrained", "one column and many classes", "per key"],
)
def test_scoring_unusual_models(spark, on_spark, model, stream):
    rows = [("a", 1.0), ("c", None), ("b", float("inf"))]
    frame = spark.createDataFrame(rows, "k string, x double")
    scored = on_spark.score(frame, trained(model, stream))
    assert scored.dtypes[2:] == [
        ("prediction", "string"),
        ("probabilities", "map<string,double>"),
        ("error", "string"),
    ]
    for row in scored.collect():
        expected = model.predict_proba_one({"k": row.k, "x": row.x})
        assert row.probabilities == {json.dumps(label): p for label, p in expected.items()}
        assert row.probabilities.get(row.prediction) == max(expected.values(), default=None)
        assert row.error is None


def test_odd_values_mean_what_they_do_elsewhere(spark, on_spark, tmp_path):
    rows = [
        (
            f"{n % 7:05}",
            f"${n % 11}.50",
            ["red", "new"][: 1 + n % 2],
            f"2026-03-{1 + n % 9:02}T09:00",
            "ab"[n % 3 > 0],
        )
        for n in range(300)
    ]
    frame = spark.createDataFrame(
        rows, "zip string, price string, tags array<string>, at string, label string"
    )
    streamnb.run([row.asDict() for row in frame.collect()], expected := streamnb.NaiveBayes())
    model = on_spark.learn(frame.repartition(3))
    for row in on_spark.score(frame.withColumnRenamed("price", "PRICE"), model).limit(20).collect():
        event = {name: row[name] for name in ("zip", "PRICE", "tags", "at")}
        assert row.probabilities == approx(expected.predict_proba_one(event))
    with pytest.raises(streamnb.EventError, match=r"'price'.*'cost'"):
        on_spark.score(frame.withColumnRenamed("price", "cost"), model)


def test_learning_leaves_the_sessions_settings_alone(spark, on_spark, frame):
    before = spark.conf.getAll
    numeric = frame.selectExpr("x", "y", "label = 'a' AS label")
    assert on_spark.learn(numeric).describe()["rows_learned"] == 4000
    assert spark.conf.getAll == before


TEST = {
    "a": {"red": 0.5, "green": 0.3, "blue": 0.1, "grey": 0.1},
    "b": {"red": 0.1, "green": 0.3, "blue": 0.3, "grey": 0.3},
}
PER_KEY = {
    "nb": lambda: streamnb.NaiveBayes(key="sensor"),
    "belief": lambda: streamnb.Beliefs(
        {"a": 0.5, "b": 0.5}, {"t": TEST}, key="sensor", result_column="colour"
    ),
}


@pytest.mark.parametrize("name", PER_KEY)
def test_per_key_from_kafka_stopped_and_restarted(spark, on_spark, broker, tmp_path, name):
    from pyspark.sql.functions import from_json

    events = [
        {"id": n, "t": n, "sensor": f"s{n % 7}"}
        | {k: e.get(k) for k in ("x", "y", "colour", "label")}
        for n, e in enumerate(labelled(600))
    ]
    broker.create(topic := f"spark-{name}", 2)
    for half in events[:300], events[300:]:
        broker.produce(topic, [json.dumps(event).encode() for event in half[::-1]], partitions=2)
        options = {
            "kafka.bootstrap.servers": broker.servers,
            "subscribe": topic,
            "startingOffsets": "earliest",
        }
        messages = spark.readStream.format("kafka").options(**options).load()
        stream = messages.select(
            from_json(messages.value.cast("string"), SCHEMA).alias("e")
        ).select("e.*")
        writer = on_spark.per_key(stream, PER_KEY[name](), time="t", id="id").writeStream
        query = writer.trigger(availableNow=True).start(
            str(tmp_path / "out"), "json", checkpointLocation=str(tmp_path / "state")
        )
        query.awaitTermination()
    lines = (line for path in tmp_path.glob("out/*.json") for line in path.read_text().splitlines())
    expected = []
    streamnb.run(events, PER_KEY[name](), expected, time="t", ignore=["id"])
    for ours, theirs in zip(
        sorted(map(json.loads, lines), key=lambda record: record["id"]), expected, strict=True
    ):
        assert ("error" in ours) == ("error" in theirs)
        if "error" not in theirs:
            assert {"prediction": None} | ours == theirs | {
                "probabilities": approx(theirs["probabilities"], abs=1e-12)
            }


def test_scoring_a_stream(spark, on_spark, frame, tmp_path):
    frame.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in"))
    writer = on_spark.score(stream, on_spark.learn(frame, text=["note"])).writeStream.trigger(
        availableNow=True
    )
    writer.start(
        format="memory", queryName="scored", checkpointLocation=str(tmp_path / "state")
    ).awaitTermination()
    assert spark.table("scored").filter("prediction = label").count() > 3600


def test_a_spark_connect_session(spark):
    """In a process of its own, since one process can have only one kind of session."""
    script = """
import streamnb.spark
from pyspark.sql import SparkSession

spark = SparkSession.builder.remote("local[1]").getOrCreate()
rows = [(n % 7 + 0.5, "ab"[n % 2], "xy"[n % 7 > 3]) for n in range(200)]
mixed = spark.createDataFrame(rows, "x double, c string, label string")
for frame in mixed, mixed.drop("c"):
    print(streamnb.spark.score(frame, streamnb.spark.learn(frame)).filter("prediction = label").count())
print(type(spark).__module__)
spark.stop()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["200", "200", "pyspark.sql.connect.session"], done.stderr


def test_without_the_extra():
    script = "import sys; sys.modules['pyspark'] = None; import streamnb; streamnb.NaiveBayes(); import streamnb.spark"
    assert (
        "pip install '.[spark]'"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_the_example_in_the_docs(frame, here):
    (example,) = blocks(ROOT / "docs/scaling.md", "python")
    exec(example, names := {"history": frame})
    assert names["scored"].filter("prediction = label").count() > 3600
