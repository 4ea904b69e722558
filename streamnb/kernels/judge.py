"""Turns probabilities into predictions, and keeps the score of a run beside two baselines."""

import math
from typing import Any

from .jit import Entry, kernel
from .shapes import Array, record
from .work import LEARN, SCORE

BLOCK = 50  # labelled rows
BLOCKS = 100  # the latest blocks are kept, for rolling figures and for the drift detector
_RECENT = 5  # blocks that are compared with the ones before them
LEAST_PROBABILITY = 1e-15  # as in River's log loss

# What was said of an event when it was scored. Labels go by their numbers; -1 is none.
GUESS = record(row="i8", probability="f8", predicted="i4", majority="i2", previous="i2")
_SUMS = dict.fromkeys(["wrong", "loss", "majority_wrong", "previous_wrong"], "f8")
BLOCK_SUMS = record(**_SUMS)
# The sums cover the finished blocks. `likelihood` is a product whose logarithm is still to be taken.
TALLY = record(
    labelled="i8", majority="i8", previous="i8", calm_since="i8", likelihood="f8", **_SUMS
)
DRIFT = record(row="i8", error_before="f8", error_after="f8")


@Entry
def choose(probabilities: Array, favoured: int, threshold: float, chosen: Array) -> None:
    """The likeliest class, except that `favoured` wins exactly when it reaches `threshold`."""
    for row in range(len(probabilities)):
        best, top = -1, -1.0
        for c in range(probabilities.shape[1]):
            p = probabilities[row, c]
            if c == favoured and not math.isnan(p):
                p = 2.0 if p >= threshold else -0.5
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
) -> None:
    """`labels` gives the number of each class's label, and `classes` the reverse."""
    for row in range(len(chosen)):
        c = classes[truth[row]]
        guesses[row].predicted, guesses[row].row = labels[chosen[row]], positions[row]
        guesses[row].probability = (
            probabilities[row, c] if c >= 0 and probabilities[row, c] > 0 else 0
        )


@kernel
def _drifted(tally: Any, blocks: Array, drift: Any) -> bool:
    """Whether the recent error is clearly above that of the calm before it.

    Errors on real streams come in bursts, so "clearly" goes by how much the blocks really vary.
    """
    done = tally.labelled // BLOCK
    calm = min(done - tally.calm_since, BLOCKS - 1) - _RECENT
    if calm < 2 * _RECENT:
        return False
    before = after = squares = 0.0
    for age in range(calm + _RECENT):
        error = blocks[(done - 1 - age) % BLOCKS].wrong / BLOCK
        if age < _RECENT:
            after += error / _RECENT
        else:
            before += error / calm
            squares += error * error / calm
    middle = (before + after) / 2
    variance = max(squares - before * before, middle * (1 - middle) / BLOCK)
    if after - before <= 4.5 * math.sqrt(variance * (1 / _RECENT + 1 / calm)):
        return False
    drift.error_before, drift.error_after, tally.calm_since = before, after, done
    return True


@Entry
def judge(
    tallies: Array, per_class: Array, blocks: Array, steps: Array, guesses: Array, drifts: Array
) -> int:
    """Follow the steps, so that the baselines know only what the model knew. Counts the drifts.

    `per_class` has each class's rows, predictions and correct predictions.
    """
    tally, found = tallies[0], 0
    in_block, block = tally.labelled % BLOCK, blocks[tally.labelled // BLOCK % BLOCKS]
    for s in range(len(steps)):
        guess, label = guesses[steps[s].row], steps[s].label
        if steps[s].action & SCORE:
            guess.majority, guess.previous = tally.majority, tally.previous
        if not steps[s].action & LEARN:
            continue
        right = guess.predicted == label
        per_class[label, 0] += 1
        per_class[label, 2] += right
        if guess.predicted >= 0:
            per_class[guess.predicted, 1] += 1
        block.wrong += not right
        block.majority_wrong += guess.majority != label
        block.previous_wrong += guess.previous != label
        tally.likelihood *= max(guess.probability, LEAST_PROBABILITY)
        tally.labelled, tally.previous, in_block = tally.labelled + 1, label, in_block + 1
        if tally.majority < 0 or per_class[label, 0] > per_class[tally.majority, 0]:
            tally.majority = label
        if in_block == BLOCK or tally.likelihood < 1e-280:
            block.loss -= math.log(tally.likelihood)
            tally.likelihood = 1.0
        if in_block == BLOCK:
            tally.wrong, tally.loss = tally.wrong + block.wrong, tally.loss + block.loss
            tally.majority_wrong += block.majority_wrong
            tally.previous_wrong += block.previous_wrong
            in_block, block = 0, blocks[tally.labelled // BLOCK % BLOCKS]
            block.wrong = block.loss = block.majority_wrong = block.previous_wrong = 0.0
            if _drifted(tally, blocks, drifts[found]):
                drifts[found].row = guess.row
                found += 1
    return found
