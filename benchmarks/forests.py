"""The default model's speed against the 10-tree adaptive random forests, on one core."""

import gc
import time
from collections.abc import Iterator

from streamnb import Ensemble

from . import peers
from .common import (
    Bench,
    Row,
    at_most,
    events,
    geometric_mean,
    missed,
    numeric,
    one_by_one,
    seconds,
)


def speed(bench: Bench) -> Iterator[Row]:
    batch, single = [], []
    for name, table in bench.streams().items():
        stream, X, y = events(table), table.drop("label"), table["label"]
        ours = seconds(lambda X=X, y=y: Ensemble().test_then_train(X, y))
        ours_single = seconds(lambda stream=stream: one_by_one(Ensemble(), stream))
        river = seconds(lambda t=table, stream=stream: one_by_one(peers.river_forest(t), stream), 1)
        moa = peers.moa_seconds(peers.MOA_FOREST, table, bench.folder)
        batch.append(min(river, moa) / ours)
        single.append(river / ours_single)
        rates = {"Table": ours, "One dict at a time": ours_single, "MOA": moa, "River": river}
        yield {
            "Rows a second": name,
            **{who: f"{len(table) / taken:,.0f}" for who, taken in rates.items()},
            "Table against the faster (target 5x)": f"{batch[-1]:.1f}x" + missed(batch[-1] >= 5),
            "Dicts against River": f"{single[-1]:.1f}x",
        }
    for name, ratios, target in ("Table", batch, 12), ("One dict at a time", single, 4):
        if ratios:
            mean = geometric_mean(ratios)
            yield {
                "Geometric mean": name,
                "Ratio": f"{mean:.1f}x",
                "Target": f"{target}x" + missed(mean >= target),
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
