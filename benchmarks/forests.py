"""The default model's speed against the 10-tree adaptive random forests."""

import gc
import time
from collections.abc import Iterator

import polars as pl

from streamnb import Ensemble

from . import peers
from .common import (
    Bench,
    Row,
    Usage,
    at_most,
    by_turns,
    events,
    geometric_mean,
    missed,
    numeric,
    one_by_one,
    timed,
)


def _usages(table: pl.DataFrame, bench: Bench) -> list[Usage]:
    stream, X, y = events(table), table.drop("label"), table["label"]
    # With categories River would take minutes, so its rate on the first rows stands for all of them.
    first = stream[:4000] if pl.String in X.dtypes else stream
    gc.collect()
    gc.freeze()  # or Python's walk over the test data would be timed

    def river() -> Usage:
        usage = timed(lambda: one_by_one(peers.river_forest(table), first))
        return Usage(*(value * len(stream) / len(first) for value in usage))

    return by_turns(
        lambda: timed(lambda: Ensemble().test_then_train(X, y)),
        lambda: timed(lambda: one_by_one(Ensemble(), stream)),
        lambda: peers.moa_usage(peers.MOA_FOREST, table, bench.folder),
        river,
    )


def speed(bench: Bench) -> Iterator[Row]:
    batch, by_cpu, single = [], [], []
    streams = bench.streams()
    for table in streams.values():  # loads the compiled code
        Ensemble().test_then_train(table.drop("label")[:2000], table["label"][:2000])
    for name, table in streams.items():
        ours, ours_single, moa, river = usages = _usages(table, bench)
        batch.append(min(river, moa).seconds / ours.seconds)
        by_cpu.append(min(river, moa).cpu_seconds / ours.cpu_seconds)
        single.append(river.seconds / ours_single.seconds)
        sides = zip(("Table", "One dict at a time", "MOA", "River"), usages, strict=True)
        yield {
            "Rows a second": name,
            **{who: f"{len(table) / usage.seconds:,.0f}" for who, usage in sides},
            "Table against the faster (target 5x)": f"{batch[-1]:.1f}x" + missed(batch[-1] >= 5),
            "Dicts against River": f"{single[-1]:.1f}x",
        }
    means = (
        ("Table", batch, 20),
        ("Table, by CPU time", by_cpu, 0),
        ("One dict at a time", single, 4),
    )
    for name, ratios, target in means if streams else ():
        mean = geometric_mean(ratios)
        yield {
            "Geometric mean": name,
            "Ratio": f"{mean:.1f}x",
            "Target": f"{target}x" + missed(mean >= target) if target else "",
        }


def slowest_event_and_memory(bench: Bench) -> Iterator[Row]:
    model, slowest, sizes = Ensemble(), 0.0, []
    one_by_one(Ensemble(), events(numeric(10)))  # loads the compiled code
    for part in range(4):
        stream = events(numeric(20_000, 50, 10, 2 * part))
        gc.collect()
        gc.freeze()  # or Python's walk over the test data would be timed
        for event in stream:
            started = time.perf_counter()
            one_by_one(model, [event])
            slowest = max(slowest, time.perf_counter() - started)
        sizes.append(model._raw_memory_usage / 1e6)
    yield at_most("Slowest of 80,000 events, 50 features, 10 classes", 1000 * slowest, 20, "ms")
    yield at_most("Model state after 20,000 rows", sizes[0], 100, "MB")
    yield at_most("Model state after 80,000 rows", sizes[-1], 100, "MB")


PARTS = (speed, slowest_event_and_memory)
