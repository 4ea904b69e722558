"""Kills a job again and again, and compares it with an unbroken one. Benchmarks run it at length."""

import json
import random
import time

import msgspec
import numpy as np

import streamnb
from streamnb.config import load_settings
from streamnb.engine.engine import Engine, Part
from streamnb.engine.ledger import Ledger
from streamnb.runner.journal import decode_entry
from streamnb_connectors.formats.json import batch_of

from .processes import Daemon, Process, append, json_lines, until
from .streams import with_late_labels

LATE = ("--id", "id", "--time", "t", "--set", "labels.wait=40s")
# Small batches and a checkpoint after nearly each, so that many kills land inside a write.
RESTLESS = ("--set", "source.batch_size=97", "--set", "checkpoint.every_seconds=0.01")
_TEST = "{a={red=0.5,green=0.3,blue=0.1,grey=0.1},b={red=0.1,green=0.3,blue=0.3,grey=0.3}}"
MODELS = {
    "nb": ("--model", "nb", "--set", "model.half_life=500"),
    "nb per key": ("--model", "nb", "--key", "colour", "--set", "model.max_keys=3"),
    "id3": ("--model", "id3", "--delay", "50"),
    "ensemble": ("--model", "ensemble"),
    "assumed": ("--model", "nb", "--set", "labels.assume=a"),
    "belief": (
        *("--model", "belief", "--key", "note", "--set", "model.result_column=colour"),
        *(
            "--set",
            "model.prior={a=0.5,b=0.5}",
            "--set",
            f"model.tests={{t={_TEST}}}",
            "--set",
            "model.max_keys=50",
        ),
    ),
}


def same_model(first, second):
    (header, arrays), (other_header, others) = first.export(), second.export()
    assert json.dumps(header["state"]) == json.dumps(other_header["state"])
    for name, array in arrays.items():
        for field in array.dtype.names or [...]:
            np.testing.assert_array_equal(array[field], others[name][field], err_msg=name)


def kill_file_job(folder, command, model, kills, seed):
    """Returns how many kills hit a live process. `serve`'s input grows between them."""
    draw, (events, labels) = random.Random(seed), with_late_labels(1500 * (kills + 1), seed)
    merged = sorted(events + labels * (model != "belief"), key=lambda message: message["t"])
    source, whole = folder / "in.jsonl", json_lines(merged)
    flags = (*LATE, *MODELS[model])
    source.write_text(whole)
    with Process(
        "run", source, *flags, "--out", folder / "whole.jsonl", "--state", folder / "whole"
    ) as unbroken:
        assert unbroken.wait(300) == 0, unbroken.log
    expected, out, hits = (folder / "whole.jsonl").read_bytes(), folder / "out.jsonl", 0
    arguments = (source, *flags, *RESTLESS, "--out", out, "--state", folder / "state")
    start = Daemon if command == "serve" else lambda *a: Process("run", *a)
    cuts = [len(whole) * (part + 2) // (kills + 2) for part in range(kills + 1)]
    if command == "serve":
        source.write_text(whole[: cuts[0]])
    for kill in range(kills):
        process, goal = start(*arguments), len(expected) * (kill + draw.random()) / (kills + 1)
        try:
            until(
                lambda p=process, goal=goal: _size(out) > goal or p.process.poll() is not None,
                every=0.002,
            )
            time.sleep(draw.uniform(0, 0.02))
            hits += process.process.poll() is None
            assert process.process.poll() in (None, 0), process.log
        finally:
            process.kill()
        if command == "serve":
            append(source, whole[cuts[kill] : cuts[kill + 1]])
    with start(*arguments) as last:
        if command == "serve":
            until(
                lambda: _size(out) >= len(expected) and last.summary()["rows"] >= len(events), 300
            )
            time.sleep(0.5)  # the last labels give no record to wait for
            last.stop()
        assert last.wait(300) == 0, last.log
    assert out.read_bytes() == expected
    same_model(streamnb.load(folder / "state"), streamnb.load(folder / "whole"))
    return hits


def _size(path):
    return path.stat().st_size if path.exists() else 0


def kill_kafka_job(broker, folder, client, name, kills, restarts, seed):
    """On three partitions with a label topic, fed between the kills."""
    draw, (events, labels) = random.Random(seed), with_late_labels(600 * (kills + 1), seed)
    topics = {"events": f"{name}-events", "labels": f"{name}-labels"}
    broker.create(topics["events"], 3)
    broker.create(topics["labels"])
    arguments = (
        *(
            broker.url(topics["events"]),
            "--labels",
            broker.url(topics["labels"]),
            *LATE,
            "--model",
            "ensemble",
        ),
        *("--out", broker.url(f"{name}-scores"), "--state", folder / "state"),
        *(
            "--set",
            f"kafka.client={client}",
            "--set",
            f"kafka.job={name}",
            "--set",
            "source.batch_size=61",
        ),
        *("--set", "checkpoint.every_seconds=0.15", "--set", "source.idle_seconds=0.05"),
    )
    restart_at = draw.sample(range(kills), restarts)
    for part in range(kills + 1):
        some = events[600 * part : 600 * (part + 1)]
        due = [label for label in labels if some[0]["t"] <= label["t"] < some[-1]["t"] + 1]
        broker.produce(topics["events"], list(map(msgspec.json.encode, some)), partitions=3)
        broker.produce(topics["labels"], list(map(msgspec.json.encode, due)))
        with Daemon(*arguments) as daemon:
            if part in restart_at:
                time.sleep(draw.uniform(0, 0.1))
                broker.stop()
                until(lambda: daemon.request("/health")[0] == 503)
                broker.start()
            if part in restart_at or part == kills:
                until(lambda some=some: daemon.summary()["rows"] > some[-1]["id"], 180)
            time.sleep(1 if part == kills else draw.uniform(0, 0.4))
            assert daemon.process.poll() is None, daemon.log
            if part == kills:
                daemon.stop()
    records = [json.loads(message.value) for message in broker.read(f"{name}-scores")]
    assert sorted(record["id"] for record in records) == list(range(len(events)))
    replayed, model = _replay_journal(broker, name, topics)
    assert records == replayed
    same_model(streamnb.load(folder / "state"), model)


def _replay_journal(broker, name, topics):
    """A fresh engine, given the topics' messages in the order that the journal records."""
    messages = {}
    for role, topic in topics.items():
        for message in broker.read(topic):
            messages.setdefault(f"{role}/{topic}:{message.partition}", []).append(
                json.loads(message.value)
            )
    settings = load_settings(None, ["labels.wait=40s"], {"id": "id", "time": "t"})
    engine, records = Engine(streamnb.Ensemble(), settings, Ledger(None), learns=True), []
    engine.schema.settle([batch_of(messages[f"events/{topics['events']}:0"][:200], range(200))])
    for message in broker.read(f"{name}-journal"):
        if message.key == b"entry":
            entry, parts = decode_entry(message.value), []
            for part in entry.parts:
                taken, messages[part.lane] = (
                    messages[part.lane][: part.count],
                    messages[part.lane][part.count :],
                )
                parts.append(
                    Part(batch_of(taken, range(part.count)), part.lane.startswith("labels"))
                )
            records += engine.process(
                parts, entry.order and np.array(entry.order), entry.clock
            ).dicts()
    return records, engine.model
