"""Schema registries, OAuth, and clusters that are not as the defaults would have them."""

import datetime
import decimal
import json
import random
import time
import uuid

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)
from kafka import KafkaAdminClient

from tests.support import services
from tests.support.broker import PASSWORD, USER, Broker
from tests.support.processes import Daemon, json_lines, read_records, until
from tests.support.streams import labelled

from .test_kafka import client, encoded, scores, to_scores, topic  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.xdist_group("broker")
CARD = {"type": "record", "name": "Card", "fields": [{"name": "land", "type": ["null", "string"]}]}
FLAT = [
    {"name": "id", "type": {"type": "string", "logicalType": "uuid"}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "x", "type": "float"},
    {"name": "n", "type": ["null", "long"]},
    {"name": "label", "type": "string"},
]
NESTED = [
    {"name": "card", "type": "Card"},
    {"name": "tags", "type": {"type": "array", "items": "string"}},
    {
        "name": "price",
        "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    },
]
PROTO = [
    """name: "card.proto" package: "shop" syntax: "proto3"
    message_type {name: "Card" field {name: "land" number: 1 type: TYPE_STRING}}""",
    """name: "payment.proto" package: "shop" syntax: "proto3"
    dependency: "card.proto" dependency: "google/protobuf/timestamp.proto"
    message_type {name: "Other"}
    message_type {name: "Payment"
      enum_type {name: "Label" value {name: "ok" number: 0} value {name: "fraud" number: 1}}
      field {name: "id" number: 1 type: TYPE_STRING}
      field {name: "at" number: 2 type_name: ".google.protobuf.Timestamp"}
      field {name: "x" number: 3 type: TYPE_FLOAT}
      field {name: "n" number: 4 type: TYPE_INT64 oneof_index: 0} oneof_decl {name: "maybe"}
      field {name: "label" number: 5 type_name: "Label"}
      field {name: "card" number: 6 type_name: ".shop.Card"}
      field {name: "tags" number: 7 type: TYPE_STRING label: LABEL_REPEATED}
      field {name: "price" number: 8 type: TYPE_DOUBLE}}""",
]


def payments(rows):
    draw, start = random.Random(0), datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)
    return [
        {
            "id": str(uuid.UUID(int=n)),
            "at": start + datetime.timedelta(minutes=17 * n),
            "x": round(draw.gauss(n % 2, 1), 1),
            "n": draw.choice([None, 0, 7]),
            "label": ["ok", "fraud"][n % 2],
            "card": {"land": draw.choice(["SE", "NO"])},
            "tags": draw.sample("abc", 1 + n % 2),
            "price": decimal.Decimal(draw.randrange(999)) / 100,
        }
        for n in range(rows)
    ]


def as_json(event):
    return (
        event
        | {"at": event["at"].isoformat()}
        | ({"price": float(event["price"])} if "price" in event else {})
    )


def serialized(form, events, registry, topic):
    """By Confluent's own serializers. The Avro schema changes halfway."""
    context = SerializationContext(topic, MessageField.VALUE)
    options = {"subject.name.strategy": lambda *_: f"{topic}-value"}
    if form == "json":
        write = JSONSerializer('{"title": "payment", "type": "object"}', registry, conf=options)
        return [write(as_json(event), context) for event in events]
    if form == "protobuf":
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
        for text in PROTO:
            pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
        payment = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Payment"))
        write = ProtobufSerializer(payment, registry, options)
        return [
            write(payment(**event | {"price": float(event["price"])}), context) for event in events
        ]
    registry.register_schema("card", Schema(json.dumps(CARD), "AVRO"))
    flat, nested = (
        json.dumps({"type": "record", "name": "Payment", "fields": f})
        for f in (FLAT, FLAT + NESTED)
    )
    first = AvroSerializer(registry, flat, conf=options)
    second = AvroSerializer(
        registry, Schema(nested, "AVRO", [SchemaReference("Card", "card", 1)]), conf=options
    )
    return [(second if "card" in event else first)(event, context) for event in events]


@pytest.fixture
def registry(broker):
    with services.serving(services.Registry(broker)) as server:
        settings = {
            "": server.url,
            "_username": USER,
            "_password": PASSWORD,
            "_ca_file": broker.ca_file,
        }
        server.flags = [f"--set=kafka.registry{name}={value}" for name, value in settings.items()]
        login = {
            "basic.auth.user.info": f"{USER}:{PASSWORD}",
            "ssl.ca.location": str(broker.ca_file),
        }
        server.client = SchemaRegistryClient({"url": server.url} | login)
        yield server


def flat(events):
    return [{field["name"]: event[field["name"]] for field in FLAT} for event in events]


@pytest.mark.parametrize("form", ["avro", "flat-avro", "protobuf", "json"])
def test_framed_messages_give_the_records_of_json(
    broker, client, topic, registry, form, command, here
):
    events = payments(600)
    changes_at = {"avro": 300, "flat-avro": 600}.get(form, 0)
    events[:changes_at] = flat(events[:changes_at])
    broker.produce(topic, serialized(form, events, registry.client, topic))
    (here / "a.jsonl").write_text(json_lines(map(as_json, events)))
    flags = (*client, "--id", "id", "--time", "at", "--out", "-")
    assert (
        command("run", broker.url(topic), *flags, *registry.flags).records
        == command("run", "a.jsonl", *flags).records
    )


def test_only_bad_messages_are_refused(broker, client, topic, registry, command):
    values = serialized("avro", flat(payments(400)), registry.client, topic)
    bad = {
        9: values[9][:-3],
        99: values[99] + b"\0",
        150: values[0][:5] + b"\xfe" * 8 + b"\x7f",
        399: b"\0\0\0\1\0a",
    }
    broker.produce(topic, [bad.get(at, value) for at, value in enumerate(values)])
    records = command("run", broker.url(topic), *client, *registry.flags, "--out", "-").records
    assert [at for at, record in enumerate(records) if "error" in record] == list(bad)


def test_the_job_waits_for_the_registry(broker, client, topic, registry, here):
    values = serialized("avro", payments(50), registry.client, topic)
    registry.is_down = True
    broker.produce(topic, values)
    job = (*to_scores(broker, client, topic), *registry.flags, "--state", "state")
    with Daemon(*job) as daemon:
        until(lambda: "registry" in str(daemon.request("/health")[1]["problems"]))
        registry.is_down = False
        until(lambda: len(scores(broker, topic)) == 50)
    with Daemon(*job) as daemon:  # which replays them
        assert (daemon.summary()["labelled"], daemon.summary()["rejected"]) == (50, 0)
        assert (daemon.request("/health")[0], PASSWORD in daemon.log) == (200, False)


def test_oauth_outlasts_its_tokens(broker, client, topic, command):
    with services.serving(services.Tokens()) as tokens:
        login = {
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "OAUTHBEARER",
            "token_url": tokens.url,
        }
        login |= {"client_id": USER, "client_secret": PASSWORD, "options.linger.ms": 5}
        url, flags = (
            f"kafka://{broker.oauth_servers}/{topic}",
            [f"--set=kafka.{k}={v}" for k, v in login.items()],
        )
        with Daemon(url, *client, *flags, "--out", f"{url}-out", "--state", "state") as daemon:
            for rows in 10, 20:
                time.sleep(10 * (rows == 20))
                broker.produce(topic, encoded(labelled(10)))
                until(lambda rows=rows: len(scores(broker, topic)) == rows)
            assert PASSWORD not in daemon.log
        refused = command("run", url, *client, *flags, "--set=kafka.client_secret=wrong")
        assert (refused.status, "401" in refused.err) == (2, True)


@pytest.mark.parametrize(
    "option", ["enable.auto.commit=true", "isolation_level=x", "acks=0", "lingering=1"]
)
def test_client_settings_that_cannot_be_had(broker, client, topic, command, option):
    refused = command("run", broker.url(topic), *client, f"--set=kafka.options.{option}")
    assert (refused.status, "kafka.options" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        ({"partitions": 2}, "partitions is 2"),
        ({}, "retention.ms"),
        ({"configs": {"cleanup.policy": "compact"}}, "compact"),
    ],
)
def test_a_journal_that_was_made_beforehand_is_checked(broker, topic, command, made, cause):
    broker.create(f"{topic}-journal", **made)
    refused = command(
        "run", *to_scores(broker, (), topic), "--state", "state", f"--set=kafka.job={topic}"
    )
    assert (refused.status, cause in refused.err) == (2, True)


@pytest.mark.parametrize("topic_id", [None, uuid.UUID(int=0)])
def test_a_broker_without_topic_ids(broker, topic, command, monkeypatch, topic_id):
    asked, describe = [], KafkaAdminClient.describe_topics

    def without_ids(admin, topics):
        asked.append(topics)
        return [each | {"topic_id": topic_id} for each in describe(admin, topics)]

    monkeypatch.setattr(KafkaAdminClient, "describe_topics", without_ids)
    monkeypatch.setattr(KafkaAdminClient, "list_topics", lambda _: asked.append([]))
    for rows in 10, 20:
        broker.produce(topic, encoded(labelled(10)))
        assert (
            command(
                "run", *to_scores(broker, ("--model", "nb"), topic), "--state", "state", "--json"
            ).json["rows"]
            == rows
        )
    assert {len(topics) for topics in asked} == {1}


def test_brokers_that_come_back_at_another_address(tmp_path, here):
    with Broker(tmp_path) as broker, services.forwarder(broker) as bootstrap:
        broker.create("moving")
        url = f"kafka://127.0.0.1:{bootstrap.server_address[1]}/moving"
        python, confluent = (
            Daemon(
                url,
                "--model",
                "nb",
                "--out",
                f"{name}.jsonl",
                "--state",
                name,
                f"--set=kafka.client={name}",
            )
            for name in ("python", "confluent")
        )
        with python, confluent:
            for rows in 10, 20:
                rows == 20 and broker.move()
                broker.produce("moving", encoded(labelled(10)))
                until(
                    lambda rows=rows: (
                        {len(read_records(f"{n}.jsonl")) for n in ("python", "confluent")} == {rows}
                    )
                )
