"""Timing, inputs and tables for the suites."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

STREAMNB = (sys.executable, "-m", "streamnb")
TABULAR = ("elec", "weather", "insects", "rialto", "outdoor", "bank", "adult", "mushroom")
Row = dict[str, Any]


@dataclass
class Bench:
    folder: Path
    data: Path | None
    scale: float

    def rows(self, count: int) -> int:
        return max(int(count * self.scale), 100)

    def streams(self, names: Iterable[str] = TABULAR) -> dict[str, pl.DataFrame]:
        if self.data is None:
            print("(the real streams are left out: give --data)")
            return {}
        options: Any = {"infer_schema_length": None, "schema_overrides": {"label": pl.String}}
        return {name: pl.read_csv(self.data / f"{name}.csv.gz", **options) for name in names}


def numeric(rows: int, columns: int = 10, classes: int = 2, seed: int = 0) -> pl.DataFrame:
    """Overlapping Gaussian classes, to four decimals."""
    labels = np.random.default_rng(seed).integers(0, classes, rows)
    centres = np.random.default_rng(99).normal(0, 0.4, (classes, columns))
    values = np.random.default_rng(seed + 1).normal(size=(rows, columns)) + centres[labels]
    table = pl.DataFrame(values.round(4), [f"f{at}" for at in range(columns)], orient="row")
    return table.with_columns(label=labels)


def events(table: pl.DataFrame) -> list[tuple[Row, Any]]:
    """As River takes them: a missing value is left out."""
    rows = ({k: v for k, v in x.items() if v is not None} for x in table.drop("label").to_dicts())
    return list(zip(rows, table["label"], strict=True))


def one_by_one(model: Any, stream: list[tuple[Row, Any]]) -> None:
    for x, y in stream:
        model.predict_proba_one(x)
        model.learn_one(x, y)


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float = 0.0


def timed(work: Callable[[], Any]) -> Usage:
    started, cpu = time.perf_counter(), time.process_time()
    work()
    return Usage(time.perf_counter() - started, time.process_time() - cpu)


def seconds(work: Callable[[], Any], repeat: int = 3) -> float:
    return min(timed(work) for _ in range(repeat)).seconds


def by_turns(*sides: Callable[[], Any], repeat: int = 3) -> list[Any]:
    """Each side's least time. They take turns, since a machine's speed wanders."""
    tries = [[side() for side in sides] for _ in range(repeat)]
    return [min(own) for own in zip(*tries, strict=True)]


def process(*command: Any, repeat: int = 1, cwd: Path | None = None, **environment: str) -> Usage:
    """A whole process, from its start to its exit. Of several tries, the quickest."""
    tries = []
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # as in an installed package
    os.sync()  # or writing the inputs back to disk would be timed too
    for _ in range(repeat):
        started, before, peak = time.perf_counter(), os.times(), 0.0
        child = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.DEVNULL,
            cwd=cwd,
            env=os.environ | environment,
        )
        while child.returncode is None:
            peak = max(peak, peak_megabytes(child.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.02)
        if child.returncode:
            raise RuntimeError(f"{command} failed")
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        tries.append(Usage(time.perf_counter() - started, cpu, peak))
    return min(tries)


def peak_megabytes(pid: int) -> float:
    """From /proc, since `ru_maxrss` would count the parent's memory at the fork."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith("VmHWM")), 0.0)


def versus(
    work: str, peer: str, rows: int, ours: Usage | float, theirs: Usage | float, target: float
) -> Row:
    cpu = {}
    if isinstance(ours, Usage) and isinstance(theirs, Usage):
        cpu["By CPU time"] = f"{theirs.cpu_seconds / ours.cpu_seconds:,.1f}x"
        ours, theirs = ours.seconds, theirs.seconds
    return {
        "Work": work,
        "Ours, per second": f"{rows / ours:,.0f}",
        "Peer": peer,
        "Peer, per second": f"{rows / theirs:,.0f}",
        "Ratio": f"{theirs / ours:,.1f}x",
        **cpu,
        "Target": f"{target:g}x" + missed(theirs / ours >= target),
    }


def at_most(work: str, value: float, limit: float, unit: str) -> Row:
    return {
        "Measure": work,
        "Figure": f"{value:,.3g} {unit}",
        "Limit": f"{limit:g} {unit}" + missed(value <= limit),
    }


def missed(met: Any) -> str:
    return "" if met else " (missed)"


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def print_table(rows: Iterable[Row]) -> None:
    """As Markdown, row by row. A row with other columns starts a new table."""
    columns: list[str] = []
    for row in rows:
        if list(row) != columns:
            print("\n" * bool(columns) + f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
            columns = list(row)
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
