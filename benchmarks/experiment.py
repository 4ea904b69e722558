"""A whole experiment, against River's forest alone on the same streams."""

from collections.abc import Iterator

from . import peers
from .common import STREAMNB, Bench, Row, events, one_by_one, process, seconds, versus


def three_models_and_a_report(bench: Bench) -> Iterator[Row]:
    if not (streams := bench.streams()) or bench.data is None:
        return
    ours = process(
        *STREAMNB,
        "experiment",
        *(bench.data / f"{name}.csv.gz" for name in streams),
        "--out",
        bench.folder,
    )
    theirs = 0.0
    for table in streams.values():
        stream, forest = events(table), peers.river_forest(table)
        theirs += seconds(lambda forest=forest, stream=stream: one_by_one(forest, stream), 1)
    rows = sum(map(len, streams.values()))
    yield versus(
        f"`experiment`, eight streams, in {ours.seconds:.1f} s",
        "River's forest",
        rows,
        ours.seconds,
        theirs,
        10,
    )


PARTS = (three_models_and_a_report,)
