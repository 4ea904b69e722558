import gzip
import os
import time

import pytest

import streamnb
from tests.support.processes import Daemon, append, json_lines, read_records, until
from tests.support.streams import fraud

FLAGS = ("--model", "nb", "--id", "id", "--out", "out.jsonl", "--state", "state")


def lines(*ids):
    return json_lines({"id": n, "x": n, "label": n % 2} for n in ids)


def has_records(*ids):
    until(lambda: len(read_records("out.jsonl")) >= len(ids))
    assert [int(record["id"]) for record in read_records("out.jsonl")] == list(ids)


def test_growth_rotation_and_truncation(here):
    with Daemon("in.log", *FLAGS):
        append("in.log", lines(0, 1) + lines(2)[:9])
        has_records(0, 1)
        time.sleep(0.2)
        append("in.log", lines(2)[9:])
        has_records(0, 1, 2)
        os.rename("in.log", "in.log.1")
        append("in.log.1", lines(3))
        append("in.log", lines(4, 5))
        has_records(*range(6))
        (here / "in.log").write_text(lines(6, 7, 8))  # truncated, and at once longer than before
        has_records(*range(9))


@pytest.mark.parametrize("rotation", ["renamed", "truncated"])
def test_rotation_while_killed(here, rotation):
    append("in.log", lines(0, 1))
    with Daemon("in.log", *FLAGS):
        has_records(0, 1)
        time.sleep(0.2)
    if rotation == "renamed":
        append("in.log", lines(2))
        os.rename("in.log", "in.log.1")
    (here / "in.log").write_text(lines(3) if rotation == "renamed" else lines(2, 3))
    with Daemon("in.log", *FLAGS) as daemon:
        has_records(0, 1, 2, 3)
        assert until(lambda: daemon.summary()["labelled"] == 4)


def test_a_folder_where_files_come_and_go(here):
    (here / "in").mkdir()
    with Daemon("in", *FLAGS) as daemon:
        append("in/b.csv", "id,x,label\n0,1,a\n")
        has_records(0)
        (here / "in/a.jsonl.gz").write_bytes(gzip.compress(lines(1, 2).encode()))
        has_records(0, 1, 2)
        (here / "in/bad.csv").write_bytes("x,label\n".encode("utf-16"))
        assert until(lambda: daemon.request("/health")[0] == 503)
        append("in/b.csv", "3,1,a\n")
        has_records(0, 1, 2, 3)
        for name in "in/bad.csv", "in/b.csv":
            os.remove(name)
        assert until(lambda: daemon.request("/health")[0] == 200)
    append("in/c.jsonl", lines(4))
    with Daemon("in", *FLAGS):
        has_records(0, 1, 2, 3, 4)


def test_live_gives_the_same_records_as_a_backlog(here):
    events, reports, _ = fraud(6000, rate=0.02)
    flags = (
        "--labels",
        "labels.jsonl",
        "--time",
        "time",
        "--set",
        "labels.assume=ok",
        "--set",
        "labels.wait=7d",
        "--set",
        "source.idle_seconds=0.05",
    )
    with Daemon("events.jsonl", *FLAGS, *flags):
        for at, message in enumerate(sorted(events + reports, key=lambda message: message["time"])):
            append("labels.jsonl" if "label" in message else "events.jsonl", json_lines([message]))
            time.sleep(0.1 * (at % 500 == 0))
        has_records(*range(6000))
    backlog = []
    settings = {"labels.assume": "ok", "labels.wait": "7d"}
    streamnb.run(
        "events.jsonl",
        "nb",
        backlog,
        labels="labels.jsonl",
        id="id",
        time="time",
        settings=settings,
    )
    assert read_records("out.jsonl") == backlog
