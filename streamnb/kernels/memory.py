"""The ensemble's long memory: a second loop over the steps that its recent members have taken.

It adds the history of each id, boosted trees on a long window of rows, and the last mix.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from . import panel
from .boosted import Boosted, add_scores, log_sum, put_in_bins
from .clock import read_clock
from .features import Input
from .history import (
    PAIRS_ODDS,
    PARTS,
    SEATS,
    TIME_OF_DAY,
    WEEKDAY,
    History,
    count_class,
    encode,
    find_ids,
    number_in,
    recall,
    reveal,
    string_in,
)
from .jit import Entry, inline, kernel
from .maths import scramble, uniform
from .pairs import Pairs, recall_pairs, reveal_to_pairs, train_pairs
from .shapes import Array, Shape, record
from .tails import WEIGHTS, tamed
from .work import (
    BOOSTED,
    LEARN,
    MOST_CLASSES,
    OBSERVE,
    PAIRS,
    RECENT,
    RETRACT,
    REVEAL,
    REVEALED,
    SCORE,
    Work,
)

MIXES_FROM = 256  # rows; until then the recent members answer alone
# A model that has missed so many ticks of the stream, as a replica may, trusts its history less.
_STALE, _STALE_TRUST = 256.0, 0.6
# `first_class` is the class of the stream's first label, or -1 while that has not been learned.
PROGRESS = record(observed="i8", learned="i8", kept="i8", classes="i8", first_class="i8", mixed="?")
COLUMN = record(origin="f8", is_category="?")


class Memory(NamedTuple):
    progress: Annotated[Array, Shape(1, dtype=PROGRESS)]
    weighing: Annotated[Array, Shape(1, dtype=WEIGHTS)]
    class_rows: Annotated[Array, Shape(MOST_CLASSES)]
    columns: Annotated[Array, Shape("columns", dtype=COLUMN)]
    history: History
    pairs: Pairs
    trees: Boosted
    panel: panel.Panel
    # The long window. A value is a number less its column's origin, or a category's hash.
    values: Annotated[Array, Shape("window", "columns", dtype="f4", fill=np.nan)]
    codes: Annotated[Array, Shape("window", "codes", dtype="u1")]
    labels: Annotated[Array, Shape("window", dtype="u1")]
    weights: Annotated[Array, Shape("window", dtype="f4")]
    # What the scouting trees have found for each column and each part of the history.
    column_evidence: Annotated[Array, Shape("columns", 2)]
    part_evidence: Annotated[Array, Shape(SEATS, PARTS, 2)]
    hand: Annotated[Array, Shape("columns", dtype="f4", scratch=True)]
    scores: Annotated[Array, Shape(MOST_CLASSES, scratch=True)]


@kernel
def _read_values(columns: Array, rows: Input, row: int, values: Array) -> None:
    for at in range(len(values)):
        if columns[at].is_category:
            value = string_in(rows, row, at)
            values[at] = scramble(value) >> np.uint64(42) if value else np.nan
        else:
            x = number_in(rows, row, at) - columns[at].origin
            values[at] = np.nan if math.isnan(x) else min(max(x, -1e38), 1e38)


@Entry
def read_many(rows: Input, columns: Array, values: Array) -> None:
    for row in range(len(values)):
        _read_values(columns, rows, row, values[row])


@kernel
def _recall(
    memory: Memory, work: Work, row: int, active: float, passed: float, observes: bool
) -> float:
    """Write a row's codes. Returns the log odds that its ids give against the first label."""
    history, time = memory.history, work.times[row]
    if not history.book[0].seats:
        return 0.0
    recall(history, work.rows, row, active, passed, observes)
    odds, stream = recall_pairs(memory.pairs, history, observes), history.features[0]
    stream[PAIRS_ODDS] = math.exp(odds / 2)
    if time > 1e8:  # else it is no time since 1970. Powers of two make even steps of code.
        days = np.floor(time / 86_400)
        stream[TIME_OF_DAY] = math.exp2(12 * (time / 86_400 - days) - 6)
        stream[WEEKDAY] = 1 << np.int64(days + 3) % 7
    encode(history, work.codes[row])
    return odds


@kernel
def _opine(memory: Memory, work: Work, row: int, odds: float) -> None:
    """Add the two opinions of the long memory. Where it has none, it repeats `RECENT`."""
    progress, trees, opinions = memory.progress[0], memory.trees, work.opinions[row]
    known, whole = trees.scores.shape[1] if len(trees.roots) else 0, 0.0
    if known:
        _read_values(memory.columns, work.rows, row, memory.hand)
        put_in_bins(trees, memory.hand, work.codes[row], trees.bins)
        add_scores(trees, trees.bins, memory.scores)
        whole = log_sum(memory.scores, known)
    has_pairs = memory.history.book[0].seats > 1 and progress.classes == 2
    for c in range(progress.classes):
        recent = opinions[c, RECENT]
        opinions[c, BOOSTED] = max(memory.scores[c] - whole, -12.0) if c < known else recent
        opinions[c, PAIRS] = odds * (c != progress.first_class) if has_pairs else recent


@inline
def _learn(memory: Memory, work: Work, row: int, label: int, weight: float) -> None:
    progress, opinions, surprise = memory.progress[0], work.opinions[row], 0.0
    pull = tamed(memory.weighing[0], weight)[1]
    classes = 0
    while classes < len(opinions) and opinions[classes, RECENT]:  # those known when it was scored
        classes += 1
    if label < classes and classes > 1 and progress.learned >= MIXES_FROM:
        panel.train(memory.panel, opinions, classes, label, pull)
        progress.mixed, surprise = True, 1 - memory.panel.probabilities[label]
    if memory.history.book[0].seats:
        train_pairs(memory.pairs, memory.history, label != progress.first_class, pull)
    if memory.history.book[0].seats and progress.classes > 2:
        count_class(memory.history, label)
    # Where one class is most of the rows, the window keeps only some of its easy ones.
    whole = 0.0
    for c in range(progress.classes):
        memory.class_rows[c] = memory.class_rows[c] * (1 - 1e-5) + (c == label)
        whole += memory.class_rows[c]
    chance = min(
        max(8 * ((whole + 250) / memory.class_rows[label] - 1), 20 * surprise, 1 / 16), 1.0
    )
    at = progress.kept
    if at < len(memory.labels) and uniform(progress.learned) < chance:
        _read_values(memory.columns, work.rows, row, memory.values[at])
        kept, codes = memory.codes[at], work.codes[row]
        for code in range(len(kept)):
            kept[code] = codes[code]
        memory.labels[at], memory.weights[at] = label, pull / chance
        progress.kept += 1


@Entry
def run(memory: Memory, work: Work) -> None:
    """A step that only reveals or retracts has 0 for the stream's first label, and 1 for others."""
    progress, history = memory.progress[0], memory.history
    for step in work.steps:
        action, row, label = step.action, step.row, step.label
        if progress.classes <= MOST_CLASSES:
            find_ids(history, work.rows, row, action != SCORE)
        if action & (SCORE | OBSERVE) and progress.classes <= MOST_CLASSES:
            observes, before = action & OBSERVE > 0, history.clock[0].passed
            active, passed = read_clock(history.clock[0], work.times[row], observes)
            _opine(memory, work, row, _recall(memory, work, row, active, passed, observes))
            if action & SCORE and progress.mixed:
                trust = max(min(1.1 - 0.5 * (passed - before) / _STALE, 1.0), _STALE_TRUST)
                panel.weigh(memory.panel, work.opinions[row], progress.classes, trust)
                for c in range(progress.classes):
                    work.out[row, c] = memory.panel.probabilities[c]
        progress.observed += action & OBSERVE > 0
        if action & LEARN:
            progress.classes = max(progress.classes, label + 1)
            if progress.classes <= MOST_CLASSES:
                _learn(memory, work, row, label, step.weight)
            progress.learned, label = progress.learned + 1, label != progress.first_class
            history.clock[0].learned_at = history.clock[0].passed
        tells = action & (LEARN | REVEAL | RETRACT) and not action & REVEALED
        if tells and progress.classes <= MOST_CLASSES:
            unit = history.clock[0].seconds_per_tick
            ago = (step.weight / unit if unit else 0.0) if action & RETRACT else -1.0
            reveal(history, label > 0, ago)
            reveal_to_pairs(memory.pairs, history, label > 0, -1.0 if action & RETRACT else 1.0)
