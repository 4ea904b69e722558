"""Against a real broker, with each client."""

import json
import re
import shutil
import time

import pytest
from kafka import TopicPartition

from tests.support.broker import PASSWORD, USER
from tests.support.kills import kill_kafka_job
from tests.support.processes import Daemon, Process, free_port, json_lines, until
from tests.support.streams import labelled

pytestmark = pytest.mark.xdist_group("broker")


@pytest.fixture(params=["python", "confluent"])
def client(request):
    return ("--set", f"kafka.client={request.param}", "--model", "nb")


@pytest.fixture
def topic(request, broker):
    name = re.sub(r"\W+", "-", request.node.name.partition("@")[0]).strip("-").replace("_", "-")
    broker.create(name)
    return name


def encoded(events):
    return [json.dumps(event).encode() for event in events]


def scores(broker, topic):
    return [json.loads(message.value) for message in broker.read(f"{topic}-out")]


def test_a_topic_gives_the_same_records_as_a_file(broker, client, topic, command, here):
    events, keys = labelled(3000), [str(n).encode() for n in range(3000)]
    (here / "a.jsonl").write_text(json_lines(events))
    broker.produce(topic, encoded(events), keys, transactional_id=topic, compression_type="zstd")
    expected = command("run", "a.jsonl", *client, "--out", "-").records
    assert command("run", broker.url(topic), *client, "--out", "-").records == expected
    for _ in range(2):
        result = command(
            "run",
            broker.url(topic),
            *client,
            "--out",
            broker.url(f"{topic}-out"),
            "--state",
            "state",
            "--set",
            "kafka.compression=lz4",
        )
        assert result.status == 0, result.err
    assert scores(broker, topic) == expected
    assert [message.key for message in broker.read(f"{topic}-out")] == keys
    assert (
        command(
            "run", "a.jsonl", *client, "--out", broker.url(f"{topic}-file-out"), "--state", "file"
        ).status
        == 0
    )
    assert scores(broker, f"{topic}-file") == expected


@pytest.mark.parametrize("name", ["python", "confluent"])
def test_kills_and_a_broker_restart(broker, tmp_path, name):
    kill_kafka_job(broker, tmp_path, name, f"kills-{name}", kills=5, restarts=1, seed=1)


def test_unusable_messages(broker, client, topic, command):
    bad = [b"secret, not JSON", b"", None, b'["secret"]', b"\0\0\0\0\x01secret"]
    broker.produce(topic, [*bad, *encoded(labelled(1))], [b"key"] * 6)
    result = command(
        "run", broker.url(topic), *client, "--out", broker.url(f"{topic}-out"), "--state", "state"
    )
    records = scores(broker, topic)
    for offset, cause in enumerate(
        ["not JSON", "empty", "tombstone", "not an array", "Avro or Protobuf"]
    ):
        assert cause in records[offset].pop("error")
        assert records[offset] == {"id": offset, "topic": topic, "partition": 0, "offset": offset}
    assert (len(records), "secret" in result.err + str(scores(broker, topic))) == (6, False)
    assert [message.value for message in broker.read(f"{topic}-out-dead-letters")] == list(
        filter(None, bad)
    )


def test_fencing_and_an_empty_state(broker, client, topic, command, here):
    job = (broker.url(topic), *client, "--out", broker.url(f"{topic}-out"), "--state")
    broker.produce(topic, encoded(labelled(10)))
    with Daemon(*job, "first") as first:
        until(lambda: len(scores(broker, topic)) == 10)
        refused = command("run", *job, "empty")
        assert (refused.status, "kafka.job" in refused.err) == (2, True)
        shutil.copytree("first", "second")
        with Daemon(*job, "second") as second:
            broker.produce(topic, encoded(labelled(10)))
            assert (first.wait(), "fenced" in first.log) == (1, True), first.log
            until(lambda: len(scores(broker, topic)) >= 20)
            second.stop()
    assert [record["id"] for record in scores(broker, topic)] == list(range(20))
    assert command("run", *job, "other", "--set", "model.alpha=2").status == 0  # another job


def test_new_partitions_lag_and_group_offsets(broker, client, topic, here):
    broker.produce(topic, encoded(labelled(10)))
    with (
        Daemon(
            broker.url(topic),
            *client,
            "--out",
            broker.url(f"{topic}-out"),
            "--state",
            "state",
            "--set",
            f"kafka.job={topic}",
        ) as daemon,
        broker.admin() as admin,
    ):
        admin.create_partitions({topic: 2})
        until(lambda: "new partitions" in daemon.log or print(daemon.log), every=1)
        broker.produce(topic, encoded(labelled(10)), partitions=2)
        until(lambda: len(scores(broker, topic)) == 20)
        assert (
            f'streamnb_kafka_lag{{partition="1",topic="{topic}"}} 0.0'
            in daemon.request("/metrics")[1]
        )
        offsets = admin.list_group_offsets(topic)[topic]
        assert {partition.partition: at.offset for partition, at in offsets.items()} == {
            0: 15,
            1: 5,
        }


def test_where_to_start_and_deleted_offsets(broker, client, topic, command):
    def rows(*flags):
        return command("run", broker.url(topic), *client, "--json", *flags)

    broker.produce(topic, encoded(labelled(10)))
    assert rows("--set", "kafka.start=2001-01-01T00:00:00").json["rows"] == 10
    assert rows("--set", "kafka.start=latest", "--state", "state").json["rows"] == 0
    broker.produce(topic, encoded(labelled(10)))
    assert rows("--set", "kafka.start=latest", "--state", "state").json["rows"] == 10
    broker.produce(topic, encoded(labelled(10)))
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 25})
    assert "offsets 20 to 24 were deleted" in rows("--state", "state").err


def test_without_state_a_daemon_goes_on_from_the_groups_offsets(broker, client, topic):
    for total in 10, 20:
        broker.produce(topic, encoded(labelled(10)))
        with Daemon(broker.url(topic), *client, "--out", broker.url(f"{topic}-out")) as daemon:
            until(lambda total=total: len(scores(broker, topic)) >= total)
            daemon.stop()
            assert "at least once" in daemon.log
    assert len(scores(broker, topic)) == 20


def test_tls_and_a_login(broker, client, topic, command):
    def run(password):
        settings = {
            "security_protocol": "SASL_SSL",
            "ca_file": broker.ca_file,
            "username": USER,
            "password": password,
        }
        flags = (
            part for name, value in settings.items() for part in ("--set", f"kafka.{name}={value}")
        )
        secure = f"kafka://{broker.secure_servers}/{topic}"
        return command(
            "run", secure, "--out", f"{secure}-out", "--state", password, *client, *flags
        )

    broker.produce(topic, encoded(labelled(10)))
    assert (run(PASSWORD).status, len(scores(broker, topic))) == (0, 10)
    refused = run("wrong-password")
    assert (
        refused.status,
        "refused the login" in refused.err,
        "wrong-password" in refused.err,
    ) == (1, True, False), refused.err


def test_a_missing_topic_or_broker(broker, command):
    missing = command("run", broker.url("no-such-topic"))
    assert (missing.status, "has no topic 'no-such-topic'" in missing.err) == (2, True)
    with Process("serve", f"kafka://127.0.0.1:{free_port()}/events", "--port", 0) as unreachable:
        assert (unreachable.wait(), "cannot reach Kafka" in unreachable.log) == (1, True)


def test_replicas_share_a_topic_and_pick_up_new_models(broker, client, topic, here):
    broker.create(f"{topic}-in", 4)
    replica = (
        broker.url(f"{topic}-in"),
        *client,
        "--score-only",
        "--load",
        "m.snb",
        "--out",
        broker.url(f"{topic}-out"),
    )
    with Daemon(
        "--model", "nb", "--save", "m.snb", "--set", "checkpoint.every_seconds=0.1"
    ) as learner:
        learner.post("/learn", {"x": 1, "label": "old"})
        until((here / "m.snb").exists)
        with Daemon(*replica) as one, Daemon(*replica) as two:
            learner.post("/learn", [{"x": 9, "label": "new"}] * 3)
            until(
                lambda: all(
                    each.post("/predict", {"x": 9})["prediction"] == "new" for each in (one, two)
                )
            )
            assert one.request("/learn", {"label": "a"})[0] == 403
            sent = 0
            while not (
                one.summary()["rows"] and two.summary()["rows"]
            ):  # until the group has split
                broker.produce(f"{topic}-in", encoded([{"x": 9}] * 8), partitions=4)
                time.sleep(0.5)
                sent += 8
                assert sent < 1000
            until(lambda: len(scores(broker, topic)) >= sent)
    assert {record["prediction"] for record in scores(broker, topic)} == {"new"}
