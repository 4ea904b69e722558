import gzip
import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import polars as pl
import pytest

import streamnb
from tests.support.kills import MODELS, RESTLESS, kill_file_job, same_model
from tests.support.processes import (
    COMMAND,
    Daemon,
    Process,
    append,
    json_lines,
    read_records,
    until,
)
from tests.support.streams import labelled, with_late_labels

RUN = ("run", "in.jsonl", "--model", "nb", "--state", "state", "--out", "out.jsonl")


@pytest.fixture
def unbroken(command, here):
    (here / "in.jsonl").write_text(json_lines(labelled(20_000)))
    command("run", "in.jsonl", "--model", "nb", "--out", "whole.jsonl", "--save", "whole.snb")
    return (here / "whole.jsonl").read_bytes()


@pytest.mark.parametrize("how", ["run", "serve"])
@pytest.mark.parametrize("model", MODELS)
def test_kills_change_nothing(tmp_path, how, model):
    assert kill_file_job(tmp_path, how, model, kills=3, seed=1) >= 1


def test_sigterm_saves_and_exits_0(command, here, unbroken):
    with Process(*RUN, *RESTLESS) as first:
        until(lambda: read_records("out.jsonl"), every=0.002)
        first.stop()
    assert (
        streamnb.load("state").describe()["rows_learned"] == len(read_records("out.jsonl")) < 20_000
    )
    assert command(*RUN, "--json").json["rows"] == 20_000
    assert command(*RUN, "--json").json["rows_this_run"] == 0
    assert (here / "out.jsonl").read_bytes() == unbroken


@pytest.mark.parametrize("name", ["in.csv.gz", "in.parquet", "in.json"])
def test_every_format_resumes(command, here, name):
    table = pl.DataFrame(labelled(20_000), infer_schema_length=None)
    (here / "in.csv.gz").write_bytes(gzip.compress(table.write_csv().encode()))
    (here / "in.json").write_text(json.dumps(labelled(20_000)))
    table.write_parquet("in.parquet", row_group_size=3000)
    arguments = ("run", name, *RUN[2:])
    with Process(*arguments, *RESTLESS):
        until(lambda: len(read_records("out.jsonl")) > 7000, every=0.002)
    command(*arguments)
    assert read_records("out.jsonl") == command("run", name, "--model", "nb", "--out", "-").records


def test_a_damaged_checkpoint_falls_back_loudly(command, here):
    events, labels = with_late_labels(3000)
    (here / "in.jsonl").write_text(
        json_lines(sorted(events + labels, key=lambda message: message["t"]))
    )
    arguments = (*RUN, "--id", "id", "--time", "t", "--set", "labels.wait=40s", *RESTLESS)
    command(*arguments)
    expected, model = (here / "out.jsonl").read_bytes(), streamnb.load("state")
    older, newest = sorted((here / "state").glob("checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-50])
    assert "falling back" in command(*arguments).err
    assert (here / "out.jsonl").read_bytes() == expected
    same_model(streamnb.load("state"), model)
    for path in (here / "state").glob("checkpoint-*"):
        path.write_bytes(b"")
    assert "every checkpoint" in command(*arguments).err
    assert older.name < newest.name


def test_a_second_process_is_refused(command, unbroken):
    with Daemon(*RUN[1:]):
        result = command(*RUN)
    assert (result.status, "another streamnb process" in result.err) == (1, True)


def test_a_full_disk_stops_the_daemon_and_harms_nothing(here, unbroken):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))

    with Daemon(*RUN[1:], *RESTLESS, preexec_fn=small_disk) as daemon:
        assert daemon.wait() == 1
        assert "File too large" in daemon.log and "Traceback" not in daemon.log
    with Daemon(*RUN[1:]) as daemon:
        until(lambda: daemon.summary()["rows"] == 20_000)
        daemon.stop()
    assert (here / "out.jsonl").read_bytes() == unbroken


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--set", "model.alpha=2"), "model.alpha was 1.0 and is now 2.0"),
        (("--model", "id3"), "model.kind"),
        (("--label", "colour"), "columns.label"),
        (("--delay", "5"), "labels.delay"),
    ],
)
def test_changed_settings_are_named(command, unbroken, change, named):
    command(*RUN)
    result = command(*RUN, *change)
    assert (result.status, named in result.err) == (2, True)
    assert (
        command(
            *RUN, "--set", "http.port=1", "--set", "source.batch_size=9", "--threshold", "a=0.3"
        ).status
        == 0
    )


def test_a_slip_on_the_first_start_leaves_no_state(command, here):
    (here / "in.jsonl").write_text(json_lines(labelled(50)))
    assert command(*RUN, "--label", "lable").status == 2
    assert command(*RUN).status == 0


def test_from_python_with_the_same_model_again(here):
    model = streamnb.NaiveBayes()
    for rows in 1200, 1500:
        streamnb.run(labelled(1500)[:rows], model, state="state")
    assert model.describe()["rows_learned"] == 1500


def test_a_state_of_every_format_still_opens(here):
    """Never make this folder again. It has a journal to replay, and an event that is waiting."""
    shutil.copytree(Path(__file__).parents[1] / "saved/state-1", "state")
    with Daemon(
        "--model", "nb", "--id", "id", "--set", "labels.wait=100000d", "--state", "state"
    ) as daemon:
        daemon.post("/learn", {"id": "waiting", "label": "a"})
        assert (daemon.summary()["labelled"], daemon.summary()["labels"]["joined"]) == (41, 1)


@pytest.mark.parametrize("number", [1, 2])
def test_a_killed_follower_of_every_format_carries_on(here, number):
    """Never make these folders again. Each was killed with a journal, in another folder."""
    shutil.copytree(
        Path(__file__).parents[1] / f"saved/following-{number}", ".", dirs_exist_ok=True
    )
    append("in.jsonl", json_lines({"x": n, "label": n % 2} for n in range(25, 30)))
    with Daemon(*RUN[1:]) as daemon:
        until(lambda: daemon.summary()["rows"] >= 30)
        daemon.stop()
    assert [record["id"] for record in read_records("out.jsonl")] == list(range(30))


def test_a_default_job_of_format_2_carries_on_with_its_waiting_events(command, here):
    """Never make this archive again. Twenty events wait by id, and --delay holds three labels."""
    shutil.unpack_archive(Path(__file__).parents[1] / "saved/waiting-2.tar.xz")
    append("in.jsonl", json_lines({"id": n, "t": 60, "label": "a"} for n in range(0, 60, 3)))
    flags = ("--id", "id", "--time", "t", "--delay", 5, "--set", "model.trees=1", "--json")
    summary = command("run", "in.jsonl", "--state", "state", "--out", "out.jsonl", *flags).json
    assert (summary["rows"], summary["labelled"], summary["labels"]["waiting"]) == (60, 60, 0)


def test_a_grown_input_goes_on_and_a_replaced_one_is_named(command, here, unbroken):
    (here / "in.jsonl").write_text(json_lines(labelled(20_000)[:12_000]))
    command(*RUN)
    append("in.jsonl", json_lines(labelled(20_000)[12_000:]))
    command(*RUN)
    assert (here / "out.jsonl").read_bytes() == unbroken
    (here / "in.jsonl").write_text(json_lines(labelled(30_000, seed=1)))
    assert "is not the file that was read" in command(*RUN).err


def test_a_run_that_stopped_in_its_first_block_knows_a_replaced_input(command, here):
    (here / "in.jsonl").write_text(json_lines(labelled(1500)))
    with Process(
        *RUN, "--set", "source.batch_size=1", "--set", "checkpoint.every_seconds=0"
    ) as first:
        until(lambda: read_records("out.jsonl"), every=0.002)
        first.stop()
    (here / "in.jsonl").write_text(json_lines(labelled(1500, seed=1)))
    assert "is not the file that was read" in command(*RUN).err


def test_a_run_takes_over_from_a_killed_daemon(command, here, unbroken):
    with Daemon(*RUN[1:]) as daemon:
        until(lambda: daemon.summary()["rows"] == 20_000)
    assert command(*RUN, "--json").json["rows"] == 20_000
    assert (here / "out.jsonl").read_bytes() == unbroken


def test_a_new_job_goes_on_from_the_state_that_it_loads(command, here, unbroken):
    (here / "in.jsonl").write_text(json_lines(labelled(20_000)[:12_000]))
    command(*RUN)
    append("in.jsonl", json_lines(labelled(20_000)[12_000:]))
    changed = ("--load", "state", "--set", "source.day_first=true", "--json")
    assert command(*RUN, *changed, "--state", "new").json["rows_this_run"] == 8000
    assert (here / "out.jsonl").read_bytes() == unbroken
    shutil.copy("in.jsonl", "other.jsonl")
    assert command("run", "other.jsonl", *changed, "--state", "other").json["rows"] == 20_000
    command("run", "other.jsonl", *RUN[2:], "--load", "new", "--state", "third")
    assert len(read_records("out.jsonl")) == 40_000


def test_a_killed_jobs_model_is_not_loaded_in_silence(command, here, unbroken):
    with Daemon(*RUN[1:], "--set", "checkpoint.every_seconds=600") as daemon:
        until(lambda: daemon.summary()["rows"] == 20_000)
        daemon.post("/learn", {"x": 1, "label": "a"})
    assert "lacks its last few seconds" in command("inspect", "state").err
    assert "was killed" in command(*RUN, "--load", "state", "--state", "new").err
    assert len(read_records("out.jsonl")) == 20_001


def test_an_earlier_output_is_never_erased(command, here, unbroken):
    command(*RUN)
    assert command(*RUN, "--out", "next.jsonl").status == 0
    assert "would be erased" in command(*RUN).err
    append("in.jsonl", json_lines(labelled(5)))
    command(*RUN, "--out", "next.jsonl")
    shutil.copy("whole.jsonl", "next.jsonl")
    assert "would be erased" in command(*RUN, "--out", "next.jsonl").err
    assert (here / "out.jsonl").read_bytes() == unbroken


def test_the_wait_can_change(command, here):
    def waiting(wait, *times):
        append("in.jsonl", json_lines({"id": t, "t": t, "x": 1} for t in times))
        flags = ("--id", "id", "--time", "t", "--set", f"labels.wait={wait}s", "--json")
        return command(*RUN, *flags).json["labels"]["waiting"]

    assert [waiting(100, 0, 1), waiting(10, 50, 99), waiting(10, 102), waiting(10, 120)] == [
        2,
        4,
        2,
        1,
    ]


def test_only_the_owner_can_read_the_state(here):
    (here / "state").mkdir(0o755)
    with Daemon("--id", "id", "--model", "nb", "--state", "state") as daemon:
        daemon.post("/predict", {"id": 1, "card": "4111"})
        files = [path for path in (here / "state").iterdir() if path.name != "lock"]
        assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_standard_input_keeps_the_model_and_says_so(here):
    for _ in range(2):
        done = subprocess.run(
            [*COMMAND, "run", "-", *RUN[2:]],
            input=json_lines(labelled(50)),
            capture_output=True,
            text=True,
            check=True,
        )
    assert "keeps the model" in done.stderr
    assert (
        streamnb.load("state").describe()["rows_learned"] == len(read_records("out.jsonl")) == 100
    )
