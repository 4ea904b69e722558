"""Watches each column, and the scores, for a lasting change from one block of rows to the next."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .jit import Entry, kernel
from .shapes import Array, Shape, record

BLOCK = 250  # rows
# What is measured in a block: the share of rows with a value, the share of those that look like
# numbers, and the mean log2 of the numbers' sizes. For the scores, column 0, it is their mean.
PRESENCE, TYPE, SCALE = range(3)
GAUGE = record(sum="f8", rows="f8", blocks="f8", mean="f8", variance="f8", is_odd="?")
CHANGE = record(column="i8", measure="i8", row="i8", before="f8", after="f8")
_LEAST = np.array([0.4, 0.3, 1.0])  # the smallest change of each measure that is worth a report
_SURE, _SURE_OF_SCORES = 6.0, 4.0  # standard deviations between blocks
_MEMORY = 64.0  # blocks
_FIRST_SCORES = 500  # are passed over, as a new model's are still settling


class Gauges(NamedTuple):
    counts: Annotated[Array, Shape(2, dtype="i8")]  # rows, and scores
    gauges: Annotated[Array, Shape("columns", 3, dtype=GAUGE)]


@kernel
def _compare(gauge: Any, least: float, sure: float, change: Any) -> bool:
    """A change is two odd blocks in a row. It widens what counts as usual, so a rhythm soon goes quiet."""
    value = gauge.sum / gauge.rows
    gap, was_odd = value - gauge.mean, gauge.is_odd
    gauge.is_odd = gauge.blocks >= 3 and abs(gap) > max(least, sure * math.sqrt(gauge.variance))
    if gauge.is_odd and was_odd:
        change.before, change.after = gauge.mean, value
        gauge.mean, gauge.variance, gauge.is_odd = value, gauge.variance + gap * gap / 25, False
        return True
    if not gauge.is_odd:
        gauge.blocks = min(gauge.blocks + 1, _MEMORY)
        gauge.mean += gap / gauge.blocks
        gauge.variance += (gap * (value - gauge.mean) - gauge.variance) / gauge.blocks
    return False


@Entry
def watch(
    state: Gauges, rows: Array, numbers: Array, number_at: Array, spans: Array, string_at: Array,
    text: Array, scores: Array, changes: Array,
) -> int:  # fmt: skip
    """Take in these `rows`. Their columns have the gauges at these places, or -1. Counts the changes."""
    gauges, start, found = state.gauges, 0, 0
    while start < len(rows):
        some = rows[start : start + BLOCK - state.counts[0] % BLOCK]
        start, state.counts[0] = start + len(some), state.counts[0] + len(some)
        for f in range(len(number_at)):
            present = sized = size = 0
            for row in some if number_at[f] >= 0 else some[:0]:
                bits = np.float64(numbers[np.uint64(row), f]).view(np.int64) >> 44 & 0x7FFFF
                has_size = 0 < bits < 0x7FF00
                present, sized, size = (
                    present + (bits < 0x7FF00),
                    sized + has_size,
                    size + bits * has_size,
                )
            own = gauges[max(number_at[f], 0)]
            own[PRESENCE].sum, own[TYPE].sum = own[PRESENCE].sum + present, own[TYPE].sum + present
            own[SCALE].sum, own[SCALE].rows = own[SCALE].sum + size / 256, own[SCALE].rows + sized
        for s in range(len(string_at)):
            present = digits = 0
            for row in some if string_at[s] >= 0 else some[:0]:
                if spans[row, s, 1] > spans[row, s, 0]:
                    present, digits = present + 1, digits + (text[spans[row, s, 0]] ^ 48 < 10)
            own = gauges[max(string_at[s], 0)]
            own[PRESENCE].sum, own[TYPE].sum = own[PRESENCE].sum + present, own[TYPE].sum + digits
        for row in some:
            state.counts[1] += scores[row] >= 0
            if scores[row] >= 0 and state.counts[1] > _FIRST_SCORES:
                gauges[0, SCALE].sum += scores[row]
                gauges[0, SCALE].rows += 1
        for column in range(0 if state.counts[0] % BLOCK else len(gauges)):
            own = gauges[column]
            own[TYPE].rows, own[PRESENCE].rows = own[PRESENCE].sum, BLOCK
            for measure in range(3):
                gauge, least, change = (
                    own[measure],
                    _LEAST[measure],
                    changes[min(found, len(changes) - 1)],
                )
                if measure == PRESENCE and gauge.sum < BLOCK * gauge.mean:
                    least = max(0.5 * gauge.mean, 0.1)
                if not column:
                    least = max(0.4 * min(gauge.mean, 1 - gauge.mean), 0.01)
                if gauge.rows >= 25 and _compare(
                    gauge, least, _SURE if column else _SURE_OF_SCORES, change
                ):
                    change.column, change.measure, change.row = column, measure, start - 1
                    found += 1
                gauge.sum = gauge.rows = 0.0
    return min(found, len(changes))
