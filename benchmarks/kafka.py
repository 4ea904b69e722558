"""Kafka end to end, on a real broker that shares the machine."""

import json
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import confluent_kafka
import numpy as np
import polars as pl
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from river import forest, naive_bayes

from tests.support import services
from tests.support.broker import PASSWORD, USER, Broker
from tests.support.kills import kill_kafka_job
from tests.support.processes import Daemon

from .common import STREAMNB, Bench, Row, at_most, by_turns, numeric, versus


def fill(broker: Broker, topic: str, table: pl.DataFrame, encode: Any = None) -> None:
    broker.create(topic)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": broker.servers, "queue.buffering.max.messages": 0}
    )
    for line in (
        map(encode, table.iter_rows(named=True)) if encode else table.write_ndjson().splitlines()
    ):
        producer.produce(topic, line)
    producer.flush()


def river_loop(broker: Broker, topic: str, model: Any, rows: int) -> float:
    """Seconds for each event, in the loop that people write. It promises nothing."""
    with (
        KafkaConsumer(bootstrap_servers=broker.servers) as consumer,
        KafkaProducer(bootstrap_servers=broker.servers) as producer,
    ):
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        producer.send("loop-scores", b"").get()
        started = time.perf_counter()
        for _, message in zip(range(rows), consumer, strict=False):
            event = json.loads(message.value)
            label, probabilities = event.pop("label"), model.predict_proba_one(event)
            producer.send(
                "loop-scores",
                json.dumps({"id": message.offset, "probabilities": probabilities}).encode(),
            )
            model.learn_one(event, label)
        producer.flush()
        return (time.perf_counter() - started) / rows


def exactly_once(
    broker: Broker, topic: str, state: Path, model: str, client: str, *flags: Any
) -> float:
    """Seconds for each event by the command's own clock, which takes in connecting."""
    job = (
        broker.url(topic),
        "--out",
        broker.url(f"{state.name}-scores"),
        "--state",
        state,
        "--model",
        model,
    )
    names = ("--set", f"kafka.client={client}", "--set", f"kafka.job={state.name}")
    done = subprocess.run(
        [*STREAMNB, "run", *map(str, (*job, *names, *flags)), "--json"],
        check=True,
        capture_output=True,
    )
    summary = json.loads(done.stdout)
    return float(summary["seconds"] / summary["rows"])


def _p99(broker: Broker, bench: Bench, client: str) -> float:
    topic, sent, latencies = f"live-{client}", [], []
    broker.create(topic)
    lines = numeric(12_000).write_ndjson().splitlines()

    def produce() -> None:
        producer, started = (
            confluent_kafka.Producer({"bootstrap.servers": broker.servers, "linger.ms": 0}),
            time.perf_counter(),
        )
        for number, line in enumerate(lines):
            time.sleep(max(started + number / 1000 - time.perf_counter(), 0))
            sent.append(time.perf_counter())
            producer.produce(topic, line)
        producer.flush()

    with Daemon(
        broker.url(topic),
        "--out",
        broker.url(f"{topic}-scores"),
        "--state",
        bench.folder / topic,
        "--set",
        f"kafka.client={client}",
    ):
        consumer = confluent_kafka.Consumer(
            {
                "bootstrap.servers": broker.servers,
                "group.id": topic,
                "isolation.level": "read_committed",
            }
        )
        consumer.assign([confluent_kafka.TopicPartition(f"{topic}-scores", 0, 0)])
        threading.Thread(target=produce).start()
        while len(latencies) < len(lines):
            latencies += (
                time.perf_counter() - sent[json.loads(m.value())["id"]]
                for m in consumer.consume(1000, 0.003)
            )
        consumer.close()
    return float(np.quantile(latencies[2000:], 0.99))  # after two seconds of warming up


def speed(bench: Bench) -> Iterator[Row]:
    with Broker(bench.folder) as broker:
        for topic, rows in {
            "warm": 50_000,
            "short": bench.rows(400_000),
            "long": bench.rows(2_000_000),
        }.items():
            fill(broker, topic, numeric(rows))
        for model in "nb", "ensemble":
            exactly_once(broker, "warm", bench.folder / f"warm-{model}", model, "confluent")
        bayes, trees = (
            river_loop(broker, "short", m, 30_000)
            for m in (naive_bayes.GaussianNB(), forest.ARFClassifier(seed=1))
        )
        for model, client, topic, peer, theirs, target in [
            ("nb", "python", "short", "GaussianNB", bayes, 5),
            ("nb", "confluent", "long", "GaussianNB", bayes, 25),
            ("ensemble", "confluent", "long", "forest", trees, 8),
        ]:
            ours = exactly_once(broker, topic, bench.folder / f"{model}-{client}", model, client)
            yield versus(
                f"Exactly once, {model}, {client} client",
                f"kafka-python, River's {peer}",
                1,
                ours,
                theirs,
                target,
            )
        for client in "python", "confluent":
            yield at_most(
                f"Produce to readable record at 1,000 a second, p99, {client} client",
                1000 * _p99(broker, bench, client),
                150,
                "ms",
            )


def _avro_loop(broker: Broker, decode: Any, rows: int) -> float:
    """Seconds for each event, with Confluent's client and deserializer, and River's naive Bayes."""
    servers, model = {"bootstrap.servers": broker.servers}, naive_bayes.GaussianNB()
    consumer, producer = (
        confluent_kafka.Consumer(servers | {"group.id": "loop"}),
        confluent_kafka.Producer(servers),
    )
    consumer.assign([confluent_kafka.TopicPartition("avro", 0, 0)])
    consumer.poll()
    started = time.perf_counter()
    for offset in range(rows):
        event = decode(consumer.poll().value())
        label, probabilities = event.pop("label"), model.predict_proba_one(event)
        producer.produce("loop-scores", json.dumps({"id": offset, "probabilities": probabilities}))
        model.learn_one(event, label)
    producer.flush()
    taken = time.perf_counter() - started
    consumer.close()
    return taken / rows


def avro(bench: Bench) -> Iterator[Row]:
    table, context = (
        numeric(bench.rows(1_000_000)),
        SerializationContext("avro", MessageField.VALUE),
    )
    fields = [
        {"name": name, "type": "long" if name == "label" else "double"} for name in table.columns
    ]
    schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
    with Broker(bench.folder) as broker, services.serving(services.Registry(broker)) as registry:
        login = {
            "basic.auth.user.info": f"{USER}:{PASSWORD}",
            "ssl.ca.location": str(broker.ca_file),
        }
        client, named = (
            SchemaRegistryClient({"url": registry.url} | login),
            {"subject.name.strategy": lambda *_: "avro-value"},
        )
        write, read = (
            AvroSerializer(client, schema, conf=named),
            AvroDeserializer(client, conf=named),
        )
        fill(broker, "avro", table, lambda event: write(event, context))
        fill(broker, "json", table)
        settings = {
            "": registry.url,
            "_username": USER,
            "_password": PASSWORD,
            "_ca_file": broker.ca_file,
        }
        flags = [f"--set=kafka.registry{name}={value}" for name, value in settings.items()]
        states = (bench.folder / f"job-{number}" for number in range(6))
        ours, as_json, theirs = by_turns(
            lambda: exactly_once(broker, "avro", next(states), "nb", "confluent", *flags),
            lambda: exactly_once(broker, "json", next(states), "nb", "confluent"),
            lambda: _avro_loop(
                broker, lambda value: read(value, context), min(30_000, len(table) - 1)
            ),
        )
    yield versus("Avro, nb, confluent client", "The same job on JSON", 1, ours, as_json, 0.5)
    yield versus(
        "Avro, nb, confluent client",
        "Confluent's deserializer, River's GaussianNB",
        1,
        ours,
        theirs,
        10,
    )


def kills(bench: Bench) -> Iterator[Row]:
    """Each raises unless every event has one record, and the model equals the journal's replay."""
    with Broker(bench.folder) as broker:
        for client in "python", "confluent":
            (folder := bench.folder / client).mkdir()
            count = max(int(100 * bench.scale), 2)
            kill_kafka_job(broker, folder, client, f"kills-{client}", count, restarts=2, seed=2)
            yield {"Exactly once": f"{client} client", "Kills": count, "Broker restarts": 2}


PARTS = (speed, avro, kills)
