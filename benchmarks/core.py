"""Naive Bayes and the tree, against the fastest peer for each kind of work."""

from collections.abc import Iterator

from river.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from streamnb import NaiveBayes, WindowedID3

from . import peers
from .common import (
    STREAMNB,
    Bench,
    Row,
    at_most,
    by_turns,
    events,
    numeric,
    one_by_one,
    process,
    seconds,
    timed,
    versus,
)


def whole_process(bench: Bench) -> Iterator[Row]:
    rows, folder = bench.rows(1_000_000), bench.folder
    with (folder / "10.csv").open("w") as csv, (folder / "10.vw").open("w") as vowpal:
        for part in range(10):
            table = numeric(rows, seed=2 * part)
            table.write_csv(csv, include_header=not part)
            peers.vowpal_lines(table).write_csv(vowpal, include_header=False)
    table.write_csv(folder / "1.csv")
    table[:1000].write_csv(folder / "small.csv")
    small = (*STREAMNB, "run", folder / "small.csv")
    cold = process(*small, NUMBA_CACHE_DIR=str(folder / "cache"))
    warm = process(*small, repeat=3, NUMBA_CACHE_DIR=str(folder / "cache"))
    one = process(*STREAMNB, "run", folder / "1.csv", "--model", "nb", repeat=2)
    ten, theirs = by_turns(
        lambda: process(*STREAMNB, "run", folder / "10.csv", "--model", "nb"),
        lambda: process(*peers.vowpal_wabbit(), folder / "10.vw"),
    )
    yield versus(
        f"`run --model nb`, {10 * rows:,} rows", "Vowpal Wabbit", 10 * rows, ten, theirs, 3
    )
    wide = numeric(rows // 50, 2000)
    wide.write_csv(folder / "wide.csv")
    peers.vowpal_lines(wide).write_csv(folder / "wide.vw", include_header=False)
    times = by_turns(
        lambda: process(*STREAMNB, "run", folder / "wide.csv", "--model", "nb"),
        lambda: process(*peers.vowpal_wabbit(), folder / "wide.vw"),
    )
    yield versus(
        f"The same, {len(wide):,} rows of 2,000 columns", "Vowpal Wabbit", len(wide), *times, 1.5
    )
    yield at_most(f"Peak memory at {rows:,} rows", one.megabytes, 400, "MB")
    yield at_most(f"Peak memory at {10 * rows:,} rows", ten.megabytes, 400, "MB")
    yield at_most("`--help`", process(*STREAMNB, "--help", repeat=3).seconds, 0.3, "s")
    yield at_most("1,000 rows, default model", warm.seconds, 1.5, "s")
    before = process(*small, NUMBA_CACHE_DIR=str(folder / "old"), **peers.last_release()).seconds
    yield at_most(
        "The same with the first compile, against 0.2.0's", cold.seconds, round(before, 1), "s"
    )


def in_python(bench: Bench) -> Iterator[Row]:
    table = numeric(bench.rows(1_000_000))
    times = by_turns(
        lambda: (
            timed(lambda: NaiveBayes().test_then_train(table.drop("label"), table["label"])).seconds
        ),
        lambda: peers.moa_usage("bayes.NaiveBayes", table, bench.folder).seconds,
    )
    yield versus("`NaiveBayes.test_then_train`", "MOA NaiveBayes", len(table), *times, 5)

    cases = [("10 numbers", table[:50_000], "River GaussianNB", GaussianNB, 25)]
    if real := bench.streams(["adult", "sms"]):
        cases.append(
            ("adult", real["adult"], "River one-hot, MultinomialNB", peers.river_mixed_bayes, 10)
        )
        cases.append(
            ("sms", real["sms"], "River BagOfWords, MultinomialNB", peers.river_text_bayes, 10)
        )
    for name, rows, peer, make, target in cases:
        stream = events(rows)
        ours = seconds(lambda stream=stream: one_by_one(NaiveBayes(text=["text"]), stream))
        theirs = seconds(lambda stream=stream, make=make: one_by_one(make(), stream))
        yield versus(f"One dict at a time, {name}", peer, len(rows), ours, theirs, target)

    X, y = table[:200_000].drop("label").to_numpy(), table[:200_000]["label"].to_numpy()

    def refit() -> None:
        for end in range(1000, len(y), 1000):
            window, tree = (
                slice(max(end - 2000, 0), end),
                DecisionTreeClassifier(criterion="entropy", max_depth=8),
            )
            tree.fit(X[window], y[window]).predict_proba(X[end : end + 1000])

    ours = seconds(lambda: WindowedID3(2000, 1000, 8).test_then_train(X, y))
    yield versus(
        "Tree: window 2,000, every 1,000, depth 8", "scikit-learn", len(y), ours, seconds(refit), 5
    )


PARTS = (whole_process, in_python)
