"""The daemon's speed: HTTP, following a file, checkpoints and restarts. It needs `wrk`."""

import contextlib
import json
import re
import selectors
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.processes import Daemon, append, free_port, json_lines, until

from .common import STREAMNB, Bench, Row, at_most, numeric, process, versus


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


def _p99_at_rate(port: int, event: Any, rate: float) -> float:
    """Requests go out on schedule over 64 connections, and are timed from when they were due."""
    body = json.dumps(event)
    request = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    count, sent, latencies = int(5 * rate), 0, []
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as answers:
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
            for key, _ in answers.select(0):
                if key.fileobj.recv(1 << 16).endswith(b"}}"):
                    latencies.append(time.perf_counter() - due[key.fileobj])
                    idle.append(key.fileobj)
    return float(np.quantile(latencies, 0.99))


def http(bench: Bench) -> Iterator[Row]:
    table = numeric(10_000)
    events = table.drop("label")[:1000].to_dicts()
    with Daemon() as ours, river_service() as theirs:
        for port in ours.port, theirs:
            post(port, "/learn", table.to_dicts())
        rates = {}
        for name, body, connections, target in (
            ("one event", events[0], 16, 2),
            ("lists of 1,000", events, 4, 5),
        ):
            tries = [  # by turns; the best of each counts
                [
                    _requests_a_second(port, body, bench.folder, connections)
                    for port in (ours.port, theirs)
                ]
                for _ in range(3)
            ]
            rates[name] = np.max(tries, axis=0)
            yield versus(
                f"`/predict` requests, {name}",
                "River's forest, FastAPI",
                1,
                *(1 / rate for rate in rates[name]),
                target,
            )
        half = rates["one event"][0] / 2
        yield at_most(
            f"p99 at {half:,.0f} requests a second",
            1000 * _p99_at_rate(ours.port, events[0], half),
            5,
            "ms",
        )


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


PARTS = (http, following_and_restarting, checkpoints)
