"""Turns probabilities into predictions, and keeps the score of a run beside two baselines."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from streamnb.limits import MAX_CLASSES

from . import ranks
from .jit import Entry, inline, kernel
from .shapes import Array, Shape, record
from .work import LEARN, SCORE

BLOCK = 50  # labelled rows
BLOCKS = 100  # the latest blocks are kept, for rolling figures and for the drift detector
_RECENT = 5  # blocks that are compared with the ones before them
LEAST_PROBABILITY = 1e-15  # as in River's log loss

ROLLING_BLOCKS, POINTS = 20, 400
THRESHOLDS = np.array([0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01])

# What was said of an event when it was scored. Labels go by their numbers, and -1 is none. `first`
# and `second` are the probabilities of the two labels that rows are ranked for.
GUESS = record(
    row="i8",
    probability="f8",
    first="f8",
    second="f8",
    predicted="i4",
    majority="i2",
    previous="i2",
)
_SUMS = dict.fromkeys(["wrong", "loss", "majority_wrong", "previous_wrong"], "f8")
BLOCK_SUMS = record(**_SUMS)
# The sums cover the finished blocks. `likelihood` is a product whose logarithm is still to be taken.
TALLY = record(
    labelled="i8", unanswered="i8", unjudged="i8", majority="i8", previous="i8", calm_since="i8",
    likelihood="f8", points="i8", blocks_per_point="i8", row="i8", **_SUMS,
)  # fmt: skip
ROWS, PREDICTED, RIGHT, SEEN = range(4)  # of a class. Only SEEN includes unanswered rows.
# A point on the curve has the worst rolling accuracy since the one before, and counts so far.
POINT = ("row", "accuracy", "majority", "no_change")
POINT_WIDTH = len(POINT) + 2 * SEEN
DRIFT = record(row="i8", error_before="f8", error_after="f8")


class Scores(NamedTuple):
    tally: Annotated[Array, Shape(1, dtype=TALLY)]
    per_class: Annotated[Array, Shape(MAX_CLASSES, 4, dtype="i8")]
    blocks: Annotated[Array, Shape(BLOCKS, dtype=BLOCK_SUMS)]
    curve: Annotated[Array, Shape(POINTS, POINT_WIDTH)]
    # For the two labels that rows are ranked for: other rows and its own, by their probabilities.
    ranked: Annotated[Array, Shape(2, dtype="i8", scratch=True)]
    ranks: Annotated[Array, Shape(2, ranks.BINS, 2, dtype="i8")]
    reached: Annotated[Array, Shape(2, len(THRESHOLDS), 2, dtype="i8")]


@Entry
def choose(probabilities: Array, favoured: int, thresholds: Array, chosen: Array) -> None:
    """The likeliest class, except that `favoured` wins exactly when it reaches the row's threshold."""
    for row in range(len(probabilities)):
        best, top = -1, -1.0
        for c in range(probabilities.shape[1]):
            p = probabilities[row, c]
            if c == favoured and not math.isnan(p):
                p = 2.0 if p >= thresholds[row] else -0.5
            best, top = (c, p) if p > top else (best, top)
        chosen[row] = best


@Entry
def note_guesses(
    guesses: Array,
    probabilities: Array,
    chosen: Array,
    positions: Array,
    truth: Array,
    labels: Array,
    classes: Array,
    ranked: Array,
) -> None:
    """`labels` gives the number of each class's label, and `classes` the reverse."""
    first, second = classes[ranked[0]], classes[ranked[1]]
    for row in range(len(chosen)):
        shares = probabilities[row]
        guesses[row].first = shares[first] if first >= 0 and shares[first] > 0 else 0
        guesses[row].second = shares[second] if second >= 0 and shares[second] > 0 else 0
        c = classes[truth[row]]
        guesses[row].predicted, guesses[row].row = labels[chosen[row]], positions[row]
        guesses[row].probability = (
            probabilities[row, c] if c >= 0 and probabilities[row, c] > 0 else 0
        )


@kernel
def _drifted(tally: Any, blocks: Array, drift: Any, recent: int, sureness: float) -> bool:
    """Whether the recent error is clearly above that of the calm before it.

    Errors on real streams come in bursts, so "clearly" goes by how much the blocks really vary.
    """
    done = tally.labelled // BLOCK
    calm = min(done - tally.calm_since, BLOCKS - 1) - recent
    if calm < 2 * _RECENT:
        return False
    before = after = squares = 0.0
    at = done % BLOCKS
    for age in range(calm + recent):
        at = (at or BLOCKS) - 1
        wrong = blocks[np.uint64(at)].wrong
        if age < recent:
            after += wrong
        else:
            before, squares = before + wrong, squares + wrong * wrong
    after, before, squares = (
        after / (BLOCK * recent),
        before / (BLOCK * calm),
        squares / (BLOCK**2 * calm),
    )
    middle = (before + after) / 2
    variance = max(squares - before * before, middle * (1 - middle) / BLOCK)
    if after - before <= sureness * math.sqrt(variance * (1 / recent + 1 / calm)):
        return False
    drift.error_before, drift.error_after, tally.calm_since = before, after, done
    return True


@kernel
def _plot(scores: Scores) -> None:
    """Add the finished block to the curve. When that is full, each two points become one."""
    tally, curve, done = scores.tally[0], scores.curve, scores.tally[0].labelled // BLOCK
    count, wrong, majority, previous = min(done, ROLLING_BLOCKS), 0.0, 0.0, 0.0
    for age in range(count):
        block = scores.blocks[(done - 1 - age) % BLOCKS]
        wrong, majority = wrong + block.wrong, majority + block.majority_wrong
        previous += block.previous_wrong
    if tally.points == POINTS and (done - 1) % tally.blocks_per_point == 0:
        for at in range(POINTS // 2):
            worst = min(curve[2 * at, 1], curve[2 * at + 1, 1])
            for part in range(POINT_WIDTH):
                curve[at, part] = worst if part == 1 else curve[2 * at + 1, part]
        tally.points, tally.blocks_per_point = POINTS // 2, 2 * tally.blocks_per_point
    if not tally.points or (done - 1) % tally.blocks_per_point == 0:
        curve[tally.points, 1], tally.points = 1.0, tally.points + 1
    point, rows = curve[tally.points - 1], count * BLOCK
    point[0], point[1] = tally.row, min(point[1], 1 - wrong / rows)
    point[2], point[3] = 1 - majority / rows, 1 - previous / rows
    for which in range(2):
        for part in range(SEEN if scores.ranked[which] >= 0 else 0):
            point[len(POINT) + SEEN * which + part] = scores.per_class[scores.ranked[which], part]


@inline
def _rank(scores: Scores, which: int, p: float, is_own: int) -> None:
    scores.ranks[which, np.uint64(ranks.bin_of(p)), is_own] += 1
    above = 0
    for threshold in THRESHOLDS:
        above += p < threshold
    if above < len(THRESHOLDS):
        scores.reached[which, np.uint64(above), is_own] += 1


@Entry
def judge(scores: Scores, steps: Array, guesses: Array, drifts: Array, rankings: int) -> int:
    """Follow the steps, so that the baselines know only what the model knew. Counts the drifts."""
    tally, per_class, blocks, found = scores.tally[0], scores.per_class, scores.blocks, 0
    in_block, block = tally.labelled % BLOCK, blocks[tally.labelled // BLOCK % BLOCKS]
    for s in range(len(steps)):
        guess, label = guesses[steps[s].row], steps[s].label
        if steps[s].action & SCORE:
            guess.majority, guess.previous = tally.majority, tally.previous
            tally.unanswered += guess.predicted < 0
        if not steps[s].action & LEARN:
            continue
        per_class[label, SEEN], tally.previous = per_class[label, SEEN] + 1, label
        if tally.majority < 0 or per_class[label, SEEN] > per_class[tally.majority, SEEN]:
            tally.majority = label
        if guess.predicted < 0:
            tally.unjudged += 1
            continue
        right = guess.predicted == label
        per_class[label, ROWS] += 1
        per_class[label, RIGHT] += right
        per_class[guess.predicted, PREDICTED] += 1
        for which in range(0 if math.isnan(guess.first) else rankings):
            _rank(
                scores,
                which,
                guess.second if which else guess.first,
                1 * (label == scores.ranked[which]),
            )
        block.wrong += not right
        block.majority_wrong += guess.majority != label
        block.previous_wrong += guess.previous != label
        tally.likelihood *= max(guess.probability, LEAST_PROBABILITY)
        tally.labelled, tally.row, in_block = (
            tally.labelled + 1,
            max(tally.row, guess.row),
            in_block + 1,
        )
        if in_block == BLOCK or tally.likelihood < 1e-280:
            block.loss -= math.log(tally.likelihood)
            tally.likelihood = 1.0
        if in_block == BLOCK:
            tally.wrong, tally.loss = tally.wrong + block.wrong, tally.loss + block.loss
            tally.majority_wrong += block.majority_wrong
            tally.previous_wrong += block.previous_wrong
            is_bad = block.wrong > BLOCK / 5
            in_block, block = 0, blocks[tally.labelled // BLOCK % BLOCKS]
            block.wrong = block.loss = block.majority_wrong = block.previous_wrong = 0.0
            _plot(scores)
            # A model that soon recovers shows a drift only as a short, sharp rise.
            drift = drifts[found]
            if _drifted(tally, blocks, drift, _RECENT, 4.5) or (
                is_bad and _drifted(tally, blocks, drift, 2, 5.5)
            ):
                drift.row = guess.row
                found += 1
    return found
