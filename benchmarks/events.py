"""The default model on event streams, against LightGBM that is retrained, with and without history.

The score is average precision over the second half of the rows. The peers are told which columns
are ids, and we are not.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

import streamnb

from . import rival
from .common import STREAMNB, Bench, Row, Usage, at_most, by_turns, events, missed, process, versus
from .event_streams import GENERATORS, Stream, terrain

# Each real stream's ids, its delay, and its targets for average precision and for speed.
_REAL = {
    "cards": (["customer", "terminal"], "7d", 66, 6),
    "flights": (["carrier", "flight", "plane", "origin", "dest"], "1h", 63.5, 30),
    "access": (None, 100, 47, 2),
}


def _real(bench: Bench, name: str) -> Stream:
    table = pl.read_csv(bench.data / f"{name}.csv.gz")
    ids, delay, *_ = _REAL[name]
    return Stream(table, ids or table.columns[:-1], delay)


def _precision(table: pl.DataFrame, scores: Any) -> float:
    half = len(table) // 2
    return 100 * average_precision_score(
        table["label"][half:], np.nan_to_num(np.array(scores[half:]))
    )


def _flags(stream: Stream) -> list[Any]:
    return ["--delay", stream.delay, "--probability", 1] + ["--time", "time"] * (
        "time" in stream.table
    )


def _ours(stream: Stream, model: Any = None) -> Any:
    table, time = stream.table, "time" if "time" in stream.table else None
    model = model or streamnb.Ensemble()
    return model.test_then_train(table.drop("label"), table["label"], None, time, stream.delay)["1"]


def _scores(name: str, stream: Stream, ours: Any, with_history: Any, target: float = 0) -> Row:
    plain = rival.scores(*stream, history=False, start=len(stream.table) // 2)
    own, *others = (_precision(stream.table, scores) for scores in (ours, with_history, plain))
    return {
        "Average precision, %": name,
        "Ours": f"{own:.1f}",
        "LightGBM with history": f"{others[0]:.1f}",
        "LightGBM": f"{others[1]:.1f}",
        "Target": (f"{target:g}" if target else "the best peer")
        + missed(own >= max(target, *others)),
    }


def _race(stream: Stream, source: Path, outs: tuple[Path, Path]) -> tuple[Usage, Usage]:
    stream.table.write_csv(source)
    ours = process(*STREAMNB, "run", source, "--out", outs[0], *_flags(stream))
    return ours, process(
        sys.executable, "-m", "benchmarks.rival", source, outs[1], stream.delay, *stream.ids
    )


def real_streams(bench: Bench) -> Iterator[Row]:
    """Both sides are whole processes that score the whole file once, after a run that compiles."""
    if bench.data is None:
        return
    speeds, source = [], bench.folder / "in.csv"
    outs = bench.folder / "ours.parquet", bench.folder / "theirs.parquet"
    _race(GENERATORS["payments"](10_000), source, outs)
    for name, (*_, floor, target) in _REAL.items():
        ours, theirs = _race(stream := _real(bench, name), source, outs)
        yield _scores(name, stream, *(pl.read_parquet(out)["probability"] for out in outs), floor)
        speeds.append(
            versus(name, "LightGBM with history", len(stream.table), ours, theirs, target)
        )
    yield from speeds


def generated_streams(bench: Bench) -> Iterator[Row]:
    """With another seed than the model was developed on."""
    for name, generate in GENERATORS.items():
        stream = generate(bench.rows(100_000), seed=11)
        theirs = rival.scores(*stream, history=True, start=len(stream.table) // 2)
        yield _scores(name, stream, _ours(stream), theirs)


def long_memory(bench: Bench) -> Iterator[Row]:
    table = terrain(bench.rows(320_000), seed=11)
    X, y, known = table.drop("label").to_numpy(), table["label"].to_numpy(), len(table) * 15 // 16
    (model := streamnb.Ensemble()).learn_many(X[:known], y[:known])
    batch = lightgbm.LGBMClassifier(
        n_estimators=300, num_leaves=255, min_child_weight=1, verbose=-1
    )
    theirs = 100 * batch.fit(X[:known], y[:known]).score(X[known:], y[known:])
    ours = 100 * np.mean(model.predict_many(X[known:]) == y[known:])
    yield at_most(
        f"Ours ({ours:.1f}%) behind batch LightGBM after {known:,} rows", theirs - ours, 3, "points"
    )


def without_observing(bench: Bench) -> Iterator[Row]:
    """What the uses that cannot observe lose. Each is beside the same use with no history."""
    for name in ("cards", "flights") if bench.data else ():
        table, ids, delay = _real(bench, name)
        day = table["time"].str.to_datetime().dt.epoch("d")
        last, figures = table.filter(day > day.max() - 7), {}
        for use, age in {
            "The learner": 0,
            "A saved model": 7,
            "One that is a month older": 37,
        }.items():
            known = Stream(table.filter(day <= day.max() - age), ids, delay)
            for history in None, []:
                scores = _ours(known, model := streamnb.Ensemble(history=history))[-len(last) :]
                scores = model.predict_proba_many(last.drop("label"))["1"] if age else scores
                figures.setdefault(use, []).append(average_precision_score(last["label"], scores))
        times = table["time"].str.to_datetime().dt.epoch("s").to_numpy()
        ready = np.searchsorted(times + rival.seconds_in("delay", delay), times, "right")
        for history in None, []:
            scores = _as_river_validates(streamnb.Ensemble(history=history), events(table), ready)
            figures.setdefault("River's delayed validation", []).append(
                average_precision_score(last["label"], scores[-len(last) :])
            )
        yield {"Average precision in the last week, %": name} | {
            use: f"{100 * own:.1f} ({100 * plain:.1f})" for use, (own, plain) in figures.items()
        }


def _as_river_validates(model: Any, stream: list[tuple[Row, Any]], ready: Any) -> list[float]:
    """`ready` counts the labels that have come by each event."""
    scores, learned = [], 0
    for (x, _), count in zip(stream, ready.tolist(), strict=True):
        for pair in stream[learned:count]:
            model.learn_one(*pair)
        learned = count
        scores.append(model.predict_proba_one(x).get(1, 0.0))
    return scores


def cost_of_reasons(bench: Bench) -> Iterator[Row]:
    stream = GENERATORS["payments"](bench.rows(500_000), seed=11)
    stream.table.write_csv(source := bench.folder / "in.csv")
    command = (
        *STREAMNB,
        "run",
        source,
        *_flags(stream),
        "--budget",
        "1%",
        "--out",
        bench.folder / "o.jsonl",
    )
    without, with_reasons = by_turns(
        lambda: process(*command), lambda: process(*command, "--reasons", 3)
    )
    yield at_most(
        "Cost of `--reasons 3` with a 1% budget",
        100 * (with_reasons.seconds / without.seconds - 1),
        25,
        "%",
    )


PARTS = (real_streams, generated_streams, long_memory, without_observing, cost_of_reasons)
