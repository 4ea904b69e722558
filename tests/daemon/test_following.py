import gzip
import os
import shutil
import time

import pytest

from tests.support.live import live_and_as_a_backlog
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
        os.rename("in/bad.csv", "in/worse.csv")
        time.sleep(0.2)
        for name in "in/worse.csv", "in/b.csv":
            os.remove(name)
        assert until(lambda: daemon.request("/health")[0] == 200)
    append("in/c.jsonl", lines(4))
    with Daemon("in", *FLAGS):
        has_records(0, 1, 2, 3, 4)


def compress(name):
    with open(name, "rb") as plain, gzip.open(f"{name}.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)
    os.remove(name)


def test_rotated_copies_in_a_followed_folder_are_not_read_again(here):
    (here / "in").mkdir()
    with Daemon("in", *FLAGS):
        append("in/e.log", lines(*range(300)))
        has_records(*range(300))
        shutil.copy("in/e.log", "in/e.log.1")
        append("in/e.log", lines(300))  # so the copy is shorter than what has been read
        has_records(*range(301))
        (here / "in/e.log").write_text(lines(301))
        time.sleep(1.5)
        compress("in/e.log.1")
        time.sleep(1.5)
        append("in/e.log", lines(302))
        has_records(*range(303))
    os.rename("in/e.log.1.gz", "in/e.log.2.gz")
    with Daemon("in", *FLAGS):
        append("in/e.log", lines(303))
        has_records(*range(304))
        time.sleep(0.5)
        has_records(*range(304))


def test_a_file_that_is_replaced_by_a_longer_copy_goes_on(here):
    with Daemon("in.log", *FLAGS) as daemon:
        for count in 3, 5, 9:
            (here / "new").write_text(lines(*range(count)))
            os.replace("new", "in.log")
            has_records(*range(count))
        (here / "new").write_text(lines(9))
        os.replace("new", "in.log")
        has_records(*range(10))
        assert daemon.log.count("was replaced") == 1


def test_rotated_twice_and_compressed_while_down(here):
    append("in.log", lines(0))
    with Daemon("in.log", *FLAGS) as daemon:
        has_records(0)
        daemon.stop()
    append("in.log", lines(1))
    os.rename("in.log", "in.log.2")
    compress("in.log.2")
    time.sleep(1.1)
    append("in.log.1", lines(2))
    append("in.log", lines(3))
    with Daemon("in.log", *FLAGS):
        has_records(0, 1, 2, 3)


@pytest.mark.parametrize("kept", [False, True], ids=["replaced", "rotated"])
def test_a_stop_inside_a_block_skips_nothing_of_another_file(here, kept):
    append("in.log", lines(*range(5000)))
    with Daemon("in.log", *FLAGS, "--set", "source.batch_size=1") as daemon:
        until(lambda: read_records("out.jsonl"))
        daemon.stop()
    done = len(read_records("out.jsonl"))
    assert done < 5000
    if kept:
        shutil.copy("in.log", "in.log.1")
    (here / "in.log").write_text(lines(*range(5000, 9000)))
    with Daemon("in.log", *FLAGS) as daemon:
        has_records(*range(5000 if kept else done), *range(5000, 9000))
        assert ("were never read" in daemon.log) != kept


def test_an_unreadable_file_is_still_reported_after_a_restart(here):
    (here / "in").mkdir()
    (here / "in/a.jsonl").write_bytes(lines(9).encode("utf-16"))
    for count in 1, 2:
        append("in/b.jsonl", lines(count - 1))
        with Daemon("in", *FLAGS) as daemon:
            has_records(*range(count))
            assert until(lambda daemon=daemon: daemon.request("/health")[0] == 503)
            daemon.stop()


def test_a_mistyped_source_is_named_and_erases_nothing(here):
    append("out.jsonl", "earlier\n")
    with Daemon("nowhere/*.jsonl", *FLAGS) as daemon:
        assert "there is no file at" in daemon.log
        until(lambda: daemon.request("/health")[0] == 503, every=0.5)
        daemon.stop()
    assert (here / "out.jsonl").read_text() == "earlier\n"


def test_the_journal_does_not_list_every_file_for_every_batch(here):
    (here / "in").mkdir()
    for n in range(400):
        append(f"in/{n:03}.jsonl", lines(n))
    flags = (*FLAGS, "--set", "checkpoint.every_seconds=600")
    with Daemon("in", *flags):
        has_records(*range(400))
    assert sum(path.stat().st_size for path in here.glob("state/journal-*")) < 400 * 1000
    append("in/000.jsonl", lines(400))
    with Daemon("in", *flags):
        has_records(*range(401))


@pytest.mark.parametrize("rotate", [os.rename, lambda a, b: (shutil.copy(a, b), os.truncate(a, 0))])
def test_the_output_can_be_rotated(here, rotate):
    def after(*ids):
        append("in.log", lines(*ids))
        has_records(*ids)
        time.sleep(0.2)

    with Daemon("in.log", *FLAGS):
        after(0, 1, 2)
        rotate("out.jsonl", "out.1")
        after(3)
    with Daemon("in.log", *FLAGS):
        append("in.log", lines(4))
        has_records(3, 4)
        time.sleep(0.2)
    rotate("out.jsonl", "out.2")
    with Daemon("in.log", *FLAGS):
        after(5)
    assert [len(read_records(f"out.{n}")) for n in (1, 2)] == [3, 2]


def test_labels_that_always_lag_do_not_hold_up_scoring(here):
    with Daemon("in.log", *FLAGS, "--labels", "labels.log", "--time", "t"):
        for n in range(1, 200):
            append("labels.log", json_lines([{"id": -n, "t": n, "label": "a"}]))
            append("in.log", json_lines([{"id": n, "t": 1000 + n, "x": 1}]))
            time.sleep(0.1)
            if read_records("out.jsonl"):
                break
        assert read_records("out.jsonl")


def test_a_label_that_came_in_time_while_the_daemon_was_down_is_joined(here):
    flags = (
        *FLAGS,
        "--labels",
        "labels.log",
        "--set",
        "labels.wait=3s",
        "--set",
        "labels.assume=ok",
    )
    append("in.log", json_lines([{"id": 1, "x": 1}, {"id": 2, "x": 2}]))
    with Daemon("in.log", *flags) as daemon:
        has_records(1, 2)
        daemon.stop()
    append("labels.log", json_lines([{"id": 1, "label": "fraud"}]))
    time.sleep(3)
    with Daemon("in.log", *flags) as daemon:
        until(lambda: daemon.summary()["labelled"] == 2)
        assert [daemon.summary()["labels"][name] for name in ("joined", "assumed")] == [1, 1]


def test_live_gives_the_same_records_as_a_backlog(here):
    events, reports, _ = fraud(6000, rate=0.02)
    live, backlog = live_and_as_a_backlog(here, events, reports, "nb")
    assert (len(live), live) == (6000, backlog)
