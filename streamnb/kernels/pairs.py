"""Logistic regression on an event's ids and on each pair of them, which also counts the pairs.

A hash has one place in the table. When two want the same place, the commoner one keeps it.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from .history import SEATS, TOGETHER, History, odds_ratio
from .jit import inline, kernel
from .maths import scramble
from .shapes import Array, Shape, record

PAIR = record(hash="u4", events="f4", weight="f4", squares="f4", first="f4", other="f4")
_KEEP = 0.99  # what each label of a pair leaves of those before it
TERMS = SEATS * (SEATS + 1) // 2
_RATES = 0.4 / np.maximum(np.arange(TERMS + 1), 1) ** 0.4  # by the number of terms


class Pairs(NamedTuple):
    table: Annotated[Array, Shape("pairs", dtype=PAIR)]
    hashes: Annotated[Array, Shape(TERMS, dtype="u4", scratch=True)]


@inline
def _terms(pairs: Pairs, history: History) -> int:
    """The hashes for the ids in hand. An id paired with seat 0 stands for itself."""
    seats, count = history.seats, 0
    for s in range(history.book[0].seats):
        for other in range(max(s, 1)):
            mixed = scramble(seats[s].hash + np.uint64(3) * seats[other].hash)
            pairs.hashes[count] = mixed if seats[s].hash and seats[other].hash else 0
            count += 1
    return count


@inline
def _sum(pairs: Pairs, count: int) -> float:
    total, mask = 0.0, np.uint32(len(pairs.table) - 1)
    for t in range(count):
        pair = pairs.table[pairs.hashes[t] & mask]
        total += pair.weight * np.float32(pair.hash == pairs.hashes[t])
    return total


@kernel
def recall_pairs(pairs: Pairs, history: History, observes: bool) -> float:
    """Write how often each pair has come, and its odds. Returns the log odds against the stream's first label."""
    odds, t = _sum(pairs, _terms(pairs, history)), 0
    for s in range(history.book[0].seats):
        for other in range(max(s, 1)):
            value, t = pairs.hashes[t], t + 1
            pair = pairs.table[value & np.uint32(len(pairs.table) - 1)]
            if value and other:
                features, is_held = (
                    history.features[s, TOGETHER + 2 * other - 2 :],
                    pair.hash == value,
                )
                features[0] = pair.events * is_held
                features[1] = odds_ratio(
                    history.book[0], pair.first * is_held, pair.other * is_held
                )
            if value and observes:
                pair.events += 1 if pair.hash == value else -1
                if pair.events <= 0:
                    pair.hash, pair.events = value, 1
                    pair.weight = pair.squares = pair.first = pair.other = 0
    return odds


@kernel
def train_pairs(pairs: Pairs, history: History, is_other: bool, weight: float) -> None:
    count = _terms(pairs, history)
    error = np.float32((1 / (1 + math.exp(-_sum(pairs, count))) - is_other) * weight)
    rate, damping = np.float32(_RATES[count]), np.float32(0.08)
    for t in range(count):
        pair = pairs.table[pairs.hashes[t] & np.uint32(len(pairs.table) - 1)]
        if pair.hash and pair.hash == pairs.hashes[t]:
            pair.squares = pair.squares * np.float32(0.9995) + error * error
            pair.weight -= rate * error / math.sqrt(pair.squares + damping)


@kernel
def reveal_to_pairs(pairs: Pairs, history: History, is_other: bool, change: float) -> None:
    for t in range(_terms(pairs, history)):
        pair = pairs.table[pairs.hashes[t] & np.uint32(len(pairs.table) - 1)]
        if pair.hash and pair.hash == pairs.hashes[t]:
            pair.first = max(pair.first * _KEEP + change * (not is_other), 1e-6)
            pair.other = max(pair.other * _KEEP + change * is_other, 1e-6)
