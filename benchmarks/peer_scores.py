"""Makes the `peers.csv` that the accuracy suite reads: python -m benchmarks.peer_scores FOLDER

It has each peer's test-then-train accuracy, with default settings and one seed. A row that is scored
before anything has been learned counts as wrong. All of it takes some hours.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from . import peers
from .common import TABULAR, Bench, Row, events

_MOA = {
    "NaiveBayes": "bayes.NaiveBayes",
    "HoeffdingTree": "trees.HoeffdingTree",
    "HoeffdingAdaptiveTree": "trees.HoeffdingAdaptiveTree",
    "AdaptiveRandomForest-10": peers.MOA_FOREST,
    "AdaptiveRandomForest-100": "(meta.AdaptiveRandomForest -s 100 -j 1)",
    "StreamingRandomPatches-10": "(meta.StreamingRandomPatches -s 10)",
    "SAMkNN": "lazy.SAMkNN",
}
_ALSO_LATE = ("elec", "weather", "insects", "bank", "adult")


def _river_right(model: Any, table: pl.DataFrame, delay: int) -> int:
    stream, right, delay = events(table), 0, max(delay, 1)
    for row, (x, y) in enumerate(stream):
        if row >= delay:
            model.learn_one(*stream[row - delay])
            right += model.predict_one(x) == y
    return right


def _moa_right(learner: str, table: pl.DataFrame, arff: Path, delay: int) -> float:
    """An untrained MOA learner answers with the first class, so those lucky rows are taken off."""
    report = peers.moa(learner, arff, delay)
    right = float(report["classifications correct (percent)"]) * float(
        report["classified instances"]
    )
    return right / 100 - (table["label"][: max(delay, 1)] == table["label"][0]).sum()


def _scores(name: str, table: pl.DataFrame, arff: Path) -> Iterator[Row]:
    peers.write_arff(table, arff)
    for delay in (0, 1000) if name in _ALSO_LATE else (0,):
        right: dict[str, float] = {
            "River ARF-10": _river_right(peers.river_forest(table), table, delay),
            "River softmax regression": _river_right(peers.river_softmax(), table, delay),
        }
        for peer, learner in _MOA.items():
            try:
                right[f"MOA {peer}"] = _moa_right(learner, table, arff, delay)
            except subprocess.CalledProcessError, ValueError:  # SAMkNN fails on missing values
                print(f"MOA's {peer} fails on {name}")
        for peer, count in right.items():
            yield {
                "stream": name,
                "delay": delay,
                "peer": peer,
                "accuracy": round(100 * count / len(table), 2),
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME.csv.gz streams")
    parser.add_argument("streams", nargs="*", default=TABULAR)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        streams = Bench(Path(folder), arguments.data, 1).streams(arguments.streams)
        rows = [row for pair in streams.items() for row in _scores(*pair, Path(folder, "in.arff"))]
    pl.DataFrame(rows).write_csv(arguments.data / "peers.csv")
