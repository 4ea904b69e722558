"""Runs the examples in the docs and in `configs/`."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import polars as pl
import pytest

from streamnb.cli import cli
from streamnb.config import Settings
from tests.support.processes import Daemon, json_lines, read_records, until
from tests.support.streams import fraud

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def beside_the_configs(here):
    shutil.copytree(ROOT / "configs", "configs")


@each_page
def test_examples(path):
    assert doctest.testfile(str(path), module_relative=False).failed == 0
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for example in re.split(r"^\$ ", "".join(blocks(path, "console")), flags=re.MULTILINE)[1:]:
        line, _, expected = example.partition("\n")
        done = subprocess.run(line, shell=True, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        assert doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS), (
            done.stdout
        )
    # These never end or need a broker. Other tests run their like, so here they are only parsed.
    for line in "".join(blocks(path, "sh")).splitlines():
        if line.startswith("streamnb "):
            _, name, *arguments = shlex.split(line, comments=True)
            cli.get_command(None, name).make_context(name, arguments)


@each_page
def test_links(path):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_in_the_docs():
    text = "".join(path.read_text() for path in PAGES)
    names = [
        f"{section}.{key}"
        for section, keys in msgspec.to_builtins(Settings()).items()
        for key in keys
    ]
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize(("name", "runs"), [("drift-study", 18), ("window-sweep", 24)])
def test_the_experiments(command, name, runs):
    assert command("experiment", "--config", f"configs/{name}.toml", "--seeds", "0").status == 0
    assert pl.read_csv("report/results.csv")["accuracy"].count() == runs


def test_the_payments_tutorial_goes_live(command):
    page = ROOT / "docs/payments.md"
    assert doctest.testfile(str(page), module_relative=False).failed == 0
    back_test = blocks(page, "console")[0].splitlines()[0]
    summary = command(*shlex.split(back_test)[2:], "--json").json
    assert sorted(summary["history"]) == ["customer", "shop"]
    serve, predict, learn = map(shlex.split, "".join(blocks(page, "sh")).splitlines())
    with Daemon(*serve[2:]) as daemon:
        record = daemon.post("/predict", json.loads(predict[-1]))
        assert record["prediction"] == "fraud"
        assert "this customer's usual" in record["reasons"][0]["feature"]
        assert daemon.post("/learn", json.loads(learn[-1])) == {"id": 100_000, "accepted": True}


def test_the_fraud_job(here):
    events, reports, _ = fraud(5000, rate=0.02)
    (here / "payments.jsonl").write_text(json_lines(events))
    (here / "reports.jsonl").write_text(json_lines(reports))
    with Daemon("--config", "configs/fraud.toml"):
        until(lambda: len(read_records("scores.jsonl")) == 5000)
    for record in read_records("scores.jsonl")[-1000:]:
        assert (record["prediction"] == "fraud") == (record["probability"] >= 0.05)


@pytest.mark.xdist_group("broker")
def test_the_kafka_job(broker):
    for topic, message in {
        "events": b'{"id": 7, "x": 1}',
        "labels": b'{"id": 7, "label": "a"}',
    }.items():
        broker.create(topic)
        broker.produce(topic, [message])
    with Daemon("--config", "configs/kafka.toml", env={"KAFKA_SERVERS": broker.servers}) as daemon:
        until(lambda: daemon.summary()["labelled"] == 1 and len(broker.read("scores")) == 1)


@pytest.mark.xdist_group("broker")
def test_the_kafka_demo(broker, capsys):
    from tests.support.kafka_demo import main

    main()
    assert "49,097 events in, 49,097 records out, 0 repeated" in capsys.readouterr().out


def test_it_runs_from_a_wheel_outside_the_checkout(here):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", "site", *here.glob("*.whl")], check=True
    )
    script = "import streamnb.cli, streamnb_connectors as c; print(streamnb.__file__, c.__file__); streamnb.cli.main()"
    arguments = [sys.executable, "-c", script, "run", "river:Shuttle", "--model", "nb"]
    done = subprocess.run(
        arguments, env=os.environ | {"PYTHONPATH": "site"}, capture_output=True, text=True
    )
    assert (done.stdout.count(f"{here}/site/"), "49,097 labelled" in done.stdout) == (2, True), (
        done.stderr
    )
    assert (here / "site/streamnb/daemon/dashboard.js").exists()
