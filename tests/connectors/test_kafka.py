"""Against a real broker, with each client."""

import json
import os
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from kafka import TopicPartition

import streamnb
from streamnb_connectors.errors import Outage
from streamnb_connectors.kafka.cluster import Cluster
from streamnb_connectors.kafka.options import KafkaSettings
from tests.support.broker import PASSWORD, USER
from tests.support.kills import kill_kafka_job
from tests.support.processes import (
    Daemon,
    Process,
    append,
    free_port,
    json_lines,
    read_records,
    until,
)
from tests.support.streams import labelled, mixed, trained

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


def to_scores(broker, client, topic):
    """The arguments of a job from the topic to the one that `scores` reads."""
    return broker.url(topic), *client, "--out", broker.url(f"{topic}-out")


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
            *to_scores(broker, client, topic),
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
    result = command("run", *to_scores(broker, client, topic), "--state", "state")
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
    job = (*to_scores(broker, client, topic), "--state")
    broker.produce(topic, encoded(labelled(10)))
    with Daemon(*job, "first") as first:
        until(lambda: len(scores(broker, topic)) == 10)
        refused = command("run", *job, "empty")
        assert (refused.status, "kafka.job" in refused.err) == (2, True)
        shutil.copytree("first", "second")
        with Daemon(*job, "second") as second:
            broker.produce(topic, encoded(labelled(10)))
            assert (first.wait(), "fenced" in first.log, "Traceback" in first.log) == (
                2,
                True,
                False,
            ), first.log
            until(lambda: len(scores(broker, topic)) >= 20)
            second.stop()
    assert [record["id"] for record in scores(broker, topic)] == list(range(20))
    assert command("run", *job, "other", "--set", "model.alpha=2").status == 0  # another job


def test_new_partitions_lag_and_group_offsets(broker, client, topic, here):
    broker.produce(topic, encoded(labelled(10)))
    with (
        Daemon(
            *to_scores(broker, client, topic),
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
        with Daemon(*to_scores(broker, client, topic)) as daemon:
            until(lambda total=total: len(scores(broker, topic)) >= total)
            daemon.stop()
            assert "at least once" in daemon.log
    assert len(scores(broker, topic)) == 20


def test_without_state_a_restart_neither_skips_nor_repeats_nor_erases(broker, client, topic, here):
    broker.create(source := f"{topic}-in", 3)
    broker.produce(source, encoded(labelled(30)), partitions=3)
    job = (broker.url(source), *client, "--out", "out.jsonl", "--set", "kafka.start=latest")
    for total in range(3):
        with Daemon(*job) as daemon:
            until(lambda total=total: len(read_records("out.jsonl")) >= total)
            time.sleep(0.5)
            daemon.stop()
        assert len(read_records("out.jsonl")) == total
        broker.produce(source, encoded(labelled(1)))


def test_without_state_an_outage_loses_nothing_and_leaks_nothing(broker, client, topic):
    def holds(what):
        return len(os.listdir(f"/proc/{daemon.process.pid}/{what}"))

    broker.produce(topic, encoded([{"id": 1, "x": 1}]))
    job = (broker.url(topic), *client, "--id", "id", "--out", broker.url(f"{topic}-out"))
    with Daemon(*job) as daemon, ThreadPoolExecutor() as threads:
        until(lambda: scores(broker, topic))
        broker.stop()
        try:
            before, asked = holds("fd"), threads.submit(daemon.post, "/predict", {"id": 2, "x": 2})
            until(lambda: daemon.log.count("retrying") > 1)  # the source's, and then the sink's
            assert (daemon.request("/learn", {"label": "a"})[0], daemon.request("/health")[0]) == (
                503,
                503,
            )
            assert holds("fd") < before + 30
        finally:
            broker.start()
        assert asked.result()["id"] == 2
        broker.produce(topic, encoded({"id": n, "label": "a"} for n in (1, 2)))
        until(lambda: daemon.summary()["labels"]["joined"] == 2)
    assert {record["id"] for record in scores(broker, topic)} == {1, 2}


def test_a_failed_connection_leaves_no_thread():
    before = threading.active_count()
    with pytest.raises(Outage):
        Cluster(f"127.0.0.1:{free_port()}", KafkaSettings())
    assert threading.active_count() <= before


def test_expired_transaction_markers_are_no_loss(broker, client, topic, command):
    job = ("run", *to_scores(broker, client, topic), "--state", "state")
    broker.produce(topic, encoded(labelled(50)), transactional_id=topic)
    until(lambda: len(broker.read(topic)) == 50)
    assert command(*job, "--json").json["rows"] == 50
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 51})
    assert command(*job, "--json").json["rows"] == 50


def test_a_topic_that_is_made_anew_is_named_and_a_new_job_can_go_on(broker, client, topic, command):
    def rows(state, *flags):
        return command("run", broker.url(topic), *client, "--json", "--state", state, *flags)

    broker.produce(topic, encoded(labelled(10)))
    rows("first")
    broker.produce(topic, encoded(labelled(5)))
    assert rows("second", "--load", "first").json["rows_this_run"] == 5
    with Daemon(broker.url(topic), *client, "--state", "second") as daemon, broker.admin() as admin:
        admin.delete_topics([topic])
        until(lambda: "is gone" in daemon.log)
        time.sleep(1)
        broker.create(topic)
        broker.produce(topic, encoded(labelled(40)))
        assert (daemon.wait(), "made anew" in daemon.log) == (1, True), daemon.log
    assert "made anew" in rows("second").err
    assert rows("third", "--load", "second").json["rows_this_run"] == 40
    assert streamnb.load("third").describe()["rows_learned"] == 55


@pytest.mark.parametrize("state", [(), ("--state", "state")], ids=["plain", "exact"])
def test_what_a_topic_refuses_never_stalls_the_stream(broker, client, topic, command, state):
    broker.create(f"{topic}-out-dead-letters", configs={"max.message.bytes": "100000"})
    broker.produce(topic, [b"x" * 200_000] * 3 + encoded(labelled(30)))
    job = ("run", broker.url(topic), *client, "--out")
    assert command(*job, broker.url(f"{topic}-out"), *state).status == 0
    assert (len(scores(broker, topic)), len(broker.read(f"{topic}-out-dead-letters"))) == (33, 3)
    broker.create(f"{topic}-compact", configs={"cleanup.policy": "compact"})
    refused = command(*job, broker.url(f"{topic}-compact"), *(state and ("--state", "other")))
    assert (refused.status, f"{topic}-compact" in refused.err, "needs a key" in refused.err) == (
        1,
        True,
        True,
    )


def test_a_new_job_repeats_no_record_of_a_killed_one(broker, client, topic, command):
    job = (
        *to_scores(broker, client, topic),
        "--set",
        "kafka.start=latest",
    )
    with Daemon(*job, "--state", "old", "--set", "checkpoint.every_seconds=600"):
        broker.produce(topic, encoded(labelled(20)))
        until(lambda: len(scores(broker, topic)) == 20)
    broker.produce(topic, encoded(labelled(5)))
    assert (
        "lacks its last 20 messages" in command("run", *job, "--load", "old", "--state", "new").err
    )
    assert [record["id"] for record in scores(broker, topic)] == list(range(25))


def test_a_new_job_repeats_no_line_that_a_killed_one_sent(broker, client, topic, command, here):
    job = ("in.jsonl", *client, "--out", broker.url(f"{topic}-out"))
    append("in.jsonl", json_lines(labelled(20)))
    with Daemon(*job, "--state", "old", "--set", "checkpoint.every_seconds=600"):
        until(lambda: len(scores(broker, topic)) == 20)
    append("in.jsonl", json_lines(labelled(5)))
    assert command("run", *job, "--load", "old", "--state", "new").status == 0
    assert [record["id"] for record in scores(broker, topic)] == list(range(25))


def test_slips_are_refused_before_any_harm(broker, topic, command):
    def error(source, out, *settings):
        flags = (part for setting in settings for part in ("--set", f"kafka.{setting}"))
        result = command("run", source, "--out", out, "--state", "state", *flags)
        assert result.status == 2
        return result.err

    source, out = broker.url(topic), broker.url(f"{topic}-out")
    assert "would feed it" in error(source, source.replace("127.0.0.1", "localhost"))
    assert "apart from --out" in error(source, out, f"dead_letters={topic}-out")
    assert "kafka.job" in error(source, out, "job=fraud scores")
    assert "cannot read no.pem" in error(source, out, "security_protocol=SSL", "ca_file=no.pem")
    assert "has no topic" in error(f"{source}-typo", out)
    with broker.admin() as admin:
        assert f"{topic}-out" not in admin.list_topics()


def test_replicas_start_where_they_are_told(broker, client, topic, here):
    trained(streamnb.NaiveBayes(), mixed(10)).save("m.snb")
    broker.produce(topic, encoded([{"id": "old"}]))
    time.sleep(0.01)
    start = f"kafka.start={datetime.now(UTC).isoformat()}"
    broker.produce(topic, encoded([{"id": "new"}]))
    replica = (
        "--score-only",
        "--load",
        "m.snb",
        "--id",
        "id",
        "--out",
        "out.jsonl",
        "--set",
        start,
    )
    with Daemon(broker.url(topic), *client, *replica):
        assert [record["id"] for record in until(lambda: read_records("out.jsonl"))] == ["new"]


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
