"""The daemon's speed: HTTP, following a file, checkpoints and restarts. It needs `wrk`."""

import contextlib
import json
import re
import selectors
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import streamnb
from tests.support.processes import Daemon, append, free_port, json_lines, until

from .common import STREAMNB, Bench, Row, at_most, by_turns, numeric, process, versus
from .event_streams import payments


def post(port: int, path: str, body: Any) -> None:
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()


@contextlib.contextmanager
def river_service() -> Iterator[int]:
    def is_up() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port, quiet = free_port(), ("--no-access-log", "--log-level", "warning")
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "uvicorn",
            "benchmarks.river_service:app",
            "--port",
            str(port),
            *quiet,
        ]
    ) as server:
        try:
            until(is_up)
            yield port
        finally:
            server.kill()


def _requests_a_second(port: int, body: Any, folder: Path, connections: int) -> float:
    script = folder / "post.lua"
    script.write_text(
        f'wrk.method="POST" wrk.headers["Content-Type"]="application/json" wrk.body=[=[{json.dumps(body)} ]=]'
    )
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        "-d5s",
        "-s",
        script,
        f"http://127.0.0.1:{port}/predict",
    ]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in output, output
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", output)[0])


def _p99(port: int, event: Any, rate: float) -> float:
    """The median of five spells, since a shared machine has stalls of its own."""
    return float(np.median([_p99_at_rate(port, event, rate) for _ in range(5)]))


def _p99_at_rate(port: int, event: Any, rate: float) -> float:
    """Requests go out on schedule over 64 connections, and are timed from when they were due."""
    body = json.dumps(event)
    request = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    count, sent, latencies = int(5 * rate), 0, []
    with contextlib.ExitStack() as stack, selectors.SelectSelector() as answers:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(64)
        ]
        for connection in idle:
            answers.register(connection, selectors.EVENT_READ)
        started, due = time.perf_counter(), {}
        while len(latencies) < count:
            while idle and sent < count and started + sent / rate <= time.perf_counter():
                due[connection := idle.pop()], sent = started + sent / rate, sent + 1
                connection.sendall(request)
            # To spin here would take one of the two cores from the server.
            for key, _ in answers.select(
                max(started + sent / rate - time.perf_counter(), 0 if idle else 0.001)
            ):
                if key.fileobj.recv(1 << 16).endswith(b"}}"):
                    latencies.append(time.perf_counter() - due[key.fileobj])
                    idle.append(key.fileobj)
    return float(np.quantile(latencies, 0.99))


def _against_river(bench: Bench, table: pl.DataFrame, flags: Any, *bodies: Any) -> Iterator[Row]:
    with Daemon(*flags) as ours, river_service() as theirs:
        for port in ours.port, theirs:
            post(port, "/learn", table.to_dicts())
        for name, body, connections, target in bodies:
            sides = (
                lambda port=port, body=body, many=connections: (
                    1 / _requests_a_second(port, body, bench.folder, many)
                )
                for port in (ours.port, theirs)
            )
            times = by_turns(*sides)
            yield versus(f"`/predict`, {name}", "River's forest, FastAPI", 1, *times, target)


def http(bench: Bench) -> Iterator[Row]:
    table = numeric(10_000)
    events = table.drop("label")[:1000].to_dicts()
    bodies = (
        ("one event of ten numbers", events[0], 16, 2),
        ("lists of 1,000 of them", events, 4, 5),
    )
    yield from _against_river(bench, table, (), *bodies)
    table = payments(10_000).table.with_columns(
        pl.col("time").dt.strftime("%FT%T"), pl.format("c{}", "customer"), pl.format("s{}", "shop")
    )
    body = "lists of 1,000 with strings and a time", table.drop("label")[-1000:].to_dicts(), 4, 8
    yield from _against_river(bench, table, ("--time", "time"), body)


def latency(bench: Bench) -> Iterator[Row]:
    """At half of the requests that the daemon can take, with a small model and with a large one."""
    table = numeric(10_000)
    with Daemon() as daemon:
        post(daemon.port, "/learn", table.to_dicts())
        event = table.drop("label").row(0, named=True)
        half = _requests_a_second(daemon.port, event, bench.folder, 16) / 2
        yield at_most(
            f"p99 at {half:,.0f} requests a second",
            1000 * _p99(daemon.port, event, half),
            5,
            "ms",
        )

    draw, rows = np.random.default_rng(0), 200_000
    table = numeric(rows, 10, 30).with_columns(
        ("v" + pl.Series(draw.integers(0, 45_000, rows)).cast(pl.String)).alias(f"c{at}")
        for at in range(3)
    )
    (model := streamnb.Ensemble()).learn_many(table.drop("label"), table["label"])
    megabytes, event = model._raw_memory_usage / 1e6, table.drop("label").row(0, named=True)
    model.save(bench.folder / "large.snb")
    flags = ("--load", bench.folder / "large.snb", "--state", bench.folder / "state")
    with Daemon(*flags, "--set", "checkpoint.every_seconds=2") as daemon:
        half, done = _requests_a_second(daemon.port, event, bench.folder, 16) / 2, threading.Event()

        def teach() -> None:
            for row in table.iter_rows(named=True):
                post(daemon.port, "/learn", row)
                if done.wait(0.1):
                    return

        (teacher := threading.Thread(target=teach)).start()
        p99 = _p99(daemon.port, event, half)
        done.set()
        teacher.join()
    work = f"p99 at {half:,.0f} a second, while a model of {megabytes:,.0f} MB learns and is saved every 2 s"
    yield at_most(work, 1000 * p99, 10, "ms")


def many_files(bench: Bench) -> Iterator[Row]:
    folder, out, line = bench.folder / "in", bench.folder / "out.jsonl", numeric(1).write_ndjson()
    folder.mkdir()
    for number in range(10_000):
        (folder / f"part-{number:05}.jsonl").write_text(line)
    with Daemon(folder, "--model", "nb", "--out", out, "--state", bench.folder / "state") as daemon:
        until(lambda: daemon.summary()["rows"] == 10_000, 300, 0.5)
        time.sleep(12)
        before = _cpu_seconds(daemon.process.pid)
        time.sleep(5)
        yield at_most(
            "Of a core, idle beside 10,000 finished files",
            20 * (_cpu_seconds(daemon.process.pid) - before),
            10,
            "%",
        )
        waits = []
        for name in "part-00007", "part-09999", "part-10000", "part-05000":
            size, started = out.stat().st_size, time.perf_counter()
            append(folder / f"{name}.jsonl", line)
            until(lambda size=size: out.stat().st_size > size, every=0.002)
            waits.append(time.perf_counter() - started)
        yield at_most("From a new line in one of them to its record, at worst", max(waits), 1, "s")


def _cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100


def following_and_restarting(bench: Bench) -> Iterator[Row]:
    source, out = bench.folder / "in.jsonl", bench.folder / "out.jsonl"
    arguments, latencies = (source, "--out", out, "--state", bench.folder / "state"), []
    numeric(20_000).write_ndjson(source)
    with Daemon(*arguments) as daemon:
        until(lambda: daemon.summary()["rows"] == 20_000)
        for event in numeric(1000, seed=2).to_dicts():
            size, started = out.stat().st_size, time.perf_counter()
            append(source, json_lines([event]))
            until(lambda size=size: out.stat().st_size > size, every=0.0002)
            latencies.append(time.perf_counter() - started)
            time.sleep(np.random.uniform(0, 0.02))
        append(source, numeric(1_000_000, seed=4).write_ndjson())
        until(lambda: daemon.summary()["rows"] > 400_000)
    yield at_most(
        "From an appended line to its record, p99", 1000 * np.quantile(latencies, 0.99), 50, "ms"
    )
    size, started = out.stat().st_size, time.perf_counter()
    with Daemon(*arguments):
        until(lambda: out.stat().st_size > size, every=0.002)
        yield at_most(
            "From a kill under full load to new records", time.perf_counter() - started, 3, "s"
        )


def checkpoints(bench: Bench) -> Iterator[Row]:
    numeric(bench.rows(6_000_000)).write_csv(source := bench.folder / "in.csv")
    command = (*STREAMNB, "run", source, "--out", bench.folder / "out.jsonl")
    pairs = [  # by turns, since the machine's own speed wanders by more than the cost
        (
            process(*command).seconds,
            process(*command, "--state", bench.folder / f"state-{n}").seconds,
        )
        for n in range(4)
    ]
    without, with_state = np.min(pairs, axis=0)
    yield at_most(
        f"Cost of `--state` on a {without:.0f} s run", 100 * (with_state / without - 1), 5, "%"
    )


PARTS = (http, latency, many_files, following_and_restarting, checkpoints)
