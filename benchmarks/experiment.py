"""A whole experiment, against River's forest alone on the same streams."""

from collections.abc import Iterator

from . import peers
from .common import STREAMNB, Bench, Row, events, one_by_one, process, timed, versus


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
    pairs = [(peers.river_forest(table), events(table)) for table in streams.values()]
    theirs = timed(lambda: [one_by_one(*pair) for pair in pairs])
    rows = sum(map(len, streams.values()))
    yield versus(
        f"`experiment`, eight streams, in {ours.seconds:.1f} s",
        "River's forest",
        rows,
        ours,
        theirs,
        10,
    )


PARTS = (three_models_and_a_report,)
