"""Long runs: many kills, and streams that never stop bringing new values."""

import threading
import time
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import load_settings
from streamnb.runner.job import make_job
from streamnb.runner.runner import Runner
from streamnb_connectors.batch import Batch, numbered
from streamnb_connectors.source import Prefetching
from tests.support.kills import MODELS, kill_file_job
from tests.support.live import live_and_as_a_backlog
from tests.support.streams import fraud

from .common import Bench, Row, at_most, missed


def kills(bench: Bench) -> Iterator[Row]:
    """Each raises unless the output and the model equal those of an unbroken run."""
    for model in MODELS:
        hits = {}
        for command in "run", "serve":
            (folder := bench.folder / f"{model}-{command}").mkdir()
            hits[f"Kills of `{command}`"] = kill_file_job(
                folder, command, model, max(int(18 * bench.scale), 1), seed=2
            )
        yield {"Identical output and model": model, **hits}


class _Endless(Prefetching):
    """Ever-new ids and categories, a second apart."""

    def __init__(self, rows: int, labelled: float) -> None:
        self.rows, self.labelled = rows, labelled

    def batches(self, token: Any) -> Iterator[Batch]:
        draw = np.random.default_rng(0)
        for first in range(0, self.rows, 25_000):
            numbers, x = pl.Series(np.arange(first, first + 25_000)), draw.normal(size=25_000)
            table = pl.DataFrame(
                {"id": numbers, "t": numbers, "x": x, "device": "d" + numbers.cast(pl.String)}
            )
            label = pl.Series((x > 0).astype(int)).set(
                pl.Series(draw.random(25_000) >= self.labelled), None
            )
            yield numbered(table.with_columns(label=label), first)


def _watch(
    folder: Path, rows: int, labelled: float, flags: dict[str, Any]
) -> list[tuple[int, int, float, float, float]]:
    """At each fifth of the run: rows, waiting events, memory, the folder's size, a checkpoint's time."""
    settings, points = (
        load_settings(None, (), {"id": "id", "time": "t", "state": folder} | flags),
        [],
    )

    def look(runner: Runner) -> None:
        if runner.engine.position >= max(len(points) * rows // 5, 1):
            times = []
            for _ in range(5):
                started = time.perf_counter()
                runner.checkpoint()
                times.append(time.perf_counter() - started)
                runner._step()
            memory = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
            size = sum({(s := path.stat()).st_ino: s.st_size for path in folder.iterdir()}.values())
            points.append(
                (
                    runner.engine.position,
                    runner.summary()["labels"]["waiting"],
                    memory / 1e6,
                    size / 1e6,
                    1000 * np.median(times),
                )
            )

    with Runner(make_job(settings, source=_Endless(rows, labelled)), threading.Event()) as runner:
        runner.run(look)
    return points


def _in_a_fresh_process(*arguments: Any) -> Iterator[Row]:
    with get_context("spawn").Pool(1) as pool:
        for rows, waiting, memory, size, checkpoint in pool.apply(_watch, arguments):
            yield {
                "Events": f"{rows:,}",
                "Waiting": f"{waiting:,}",
                "Memory, MB": f"{memory:.0f}" + missed(memory < 500),
                "State folder, MB": f"{size:,.0f}",
                "Checkpoint, ms": f"{checkpoint:.0f}",
            }


def ever_new_values(bench: Bench) -> Iterator[Row]:
    """One event in twenty is never labelled, and waits a day."""
    yield from _in_a_fresh_process(
        bench.folder, bench.rows(50_000_000), 0.95, {"model": "nb", "labels.wait": "1d"}
    )


def many_waiting(bench: Bench) -> Iterator[Row]:
    yield from _in_a_fresh_process(
        bench.folder, bench.rows(20_000_000), 0.0, {"model": "nb", "labels.wait": "1000d"}
    )


def only_fraud_is_reported(bench: Bench) -> Iterator[Row]:
    events, reports, rate = fraud(bench.rows(300_000), seed=3)
    live, backlog = live_and_as_a_backlog(bench.folder, events, reports, "ensemble")
    mean = np.mean([record["probability"] for record in live[-len(events) // 5 :]])
    differing = sum(ours != theirs for ours, theirs in zip(live, backlog, strict=True))
    yield at_most(
        f"Of {len(live):,} live records, those that differ in a backlog", differing, 0, ""
    )
    yield at_most(
        f"Last fifth's mean score ({mean:.3%}) against the true rate ({rate:.3%})",
        max(mean / rate, rate / mean),
        1.5,
        "x",
    )


PARTS = (kills, ever_new_values, many_waiting, only_fraud_is_reported)
