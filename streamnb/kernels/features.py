"""The row in hand, and the vocabulary of every category and word learned so far.

Every model reads its input from here: `x` for numbers, `terms` for categories and words. A term's
`entry` is its place in the vocabulary, or 0 if it has never been learned.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .jit import Entry, inline, kernel
from .maths import scramble
from .shapes import Array, Shape, record
from .terms import TERM, emit, hash_bytes, split_tags, split_words
from .vectors import DOUBLES, load, store, where

COLUMN_STEP = np.uint64(0x9E3779B97F4A7C15)
NAME_BYTES = 200  # names are for display only; longer ones are cut

# Arrays have spare room, and may hold columns and classes that later rows of the batch will bring.
# These counts cover only what has been learned, so the batch size cannot show in a result.
SIZE = record(rows="i8", classes="i8", numbers="i8", strings="i8", values="i8", bytes="i8")
COLUMN = record(held="i8", cap="i8", is_text="?", is_bag="?")  # a bag of tags is a text too
ENTRY = record(
    hash="u8", weight="f8", last_row="i8", generation="i8", name="i8", length="i4", column="u4",
    slot="i8",
)  # fmt: skip
HAND = record(terms="i8", fingerprint="u8", prepared="?", stands_for="f8")
# The memory budget: what a value takes beside its name, and what all values and names may take.
ALLOWANCE = record(value_bytes="i8", bytes="i8", terms_in_a_row="i8")
# A column's use: the rows that had a value, and the last and the first of them.
ROWS, LAST_ROW, FIRST_ROW = range(3)


class Features(NamedTuple):
    size: Annotated[Array, Shape(1, dtype=SIZE)]
    columns: Annotated[Array, Shape("strings", dtype=COLUMN)]
    entries: Annotated[Array, Shape("values", dtype=ENTRY)]
    names: Annotated[Array, Shape("bytes", dtype="u1")]
    distinct: Annotated[Array, Shape("slots", "strings")]
    # Goes up when a slot passes to another key, so that the old key's entries no longer match.
    generation: Annotated[Array, Shape("slots", dtype="i8")]
    number_use: Annotated[Array, Shape(3, "numbers")]
    string_use: Annotated[Array, Shape(2, "strings")]
    allowance: Annotated[Array, Shape(1, dtype=ALLOWANCE, scratch=True)]
    buckets: Annotated[Array, Shape("buckets", dtype="u4", scratch=True)]
    hand: Annotated[Array, Shape(1, dtype=HAND, scratch=True)]
    x: Annotated[Array, Shape("numbers", fill=np.nan, scratch=True)]
    terms: Annotated[Array, Shape("terms", dtype=TERM, scratch=True)]


class Input(NamedTuple):
    """Encoded rows. `number_at` and `string_at` give each model column's place here, or -1."""

    numbers: Annotated[Array, Shape("rows", "columns", strided=True)]
    number_at: Annotated[Array, Shape("numbers", dtype="i8")]
    spans: Annotated[Array, Shape("rows", "columns", 2, dtype="i8", strided=True)]
    string_at: Annotated[Array, Shape("strings", dtype="i8")]
    text: Annotated[Array, Shape("bytes", dtype="u1")]
    letters: Annotated[Array, Shape("characters", dtype="u4")]


@inline
def bucket_of(index: Array, entries: Array, value: Any) -> Any:
    """Where this hash is in the index, or the empty bucket where it belongs."""
    mask = np.uint64(len(index) - 1)
    at = value & mask
    while index[at] and entries[index[at]].hash != value:
        at = (at + np.uint64(1)) & mask
    return at


@Entry
def reindex(index: Array, entries: Array) -> None:
    for entry in range(1, len(entries)):
        index[bucket_of(index, entries, entries[entry].hash)] = entry


@inline
def read_numbers(features: Features, rows: Input, row: int) -> float:
    """Take a row's numbers in hand, and return the largest size among them."""
    x, largest, same = features.x, 0.0, True
    for f in range(len(rows.number_at)):
        at = rows.number_at[f]
        value = rows.numbers[row, at] if at >= 0 else np.nan
        same &= (value == x[f]) | (math.isnan(value) & math.isnan(x[f]))
        largest = abs(value) if abs(value) > largest else largest
        x[f] = value
    features.hand[0].prepared &= same
    return largest


@kernel
def read_strings(features: Features, rows: Input, row: int, slot: int) -> bool:
    """Take a row's terms in hand. False if `terms` is too short for them."""
    hand, terms = features.hand[0], features.terms
    salt = scramble(features.generation[slot] << 32 | slot)
    count, fingerprint = 0, np.uint64(0)
    for column in range(len(rows.string_at)):
        at, first = rows.string_at[column], count
        if at < 0:
            continue
        start, end = rows.spans[row, at, 0], rows.spans[row, at, 1]
        if features.columns[column].is_bag:
            count = split_tags(rows.text, start, end, terms, count)
        elif features.columns[column].is_text:
            count = split_words(rows.text, start, end, rows.letters, terms, count)
        elif end > start:
            count = emit(terms, count, hash_bytes(rows.text, start, end), start, end)
        count = min(count, features.allowance[0].terms_in_a_row)
        for t in range(first, min(count, len(terms))):
            term = terms[t]
            term.hash = salted(term.hash, salt, column)
            term.column = column
            term.entry = features.buckets[bucket_of(features.buckets, features.entries, term.hash)]
            fingerprint = fingerprint * np.uint64(31) + term.hash
    hand.prepared &= fingerprint == hand.fingerprint
    hand.terms, hand.fingerprint = count, fingerprint
    return count <= len(terms)


@inline
def salted(value: Any, salt: Any, column: int) -> Any:
    """One index serves all columns and keys. Adding keeps this easy to undo, for merging."""
    return scramble(value) + salt + np.uint64(column) * COLUMN_STEP


@inline
def has_room(features: Features) -> bool:
    """Whether the new terms in hand fit the arrays, their columns' caps and the budget."""
    values, letters = features.size[0].values, features.size[0].bytes
    for t in range(features.hand[0].terms):
        term = features.terms[t]
        if not term.entry:
            column = features.columns[term.column]
            if column.held >= column.cap:
                return False
            values += 1
            letters += min(term.end - term.start, NAME_BYTES)
    allowance = features.allowance[0]
    if (
        values > features.size[0].values
        and values * allowance.value_bytes + letters > allowance.bytes
    ):
        return False
    return values <= len(features.entries) and letters <= len(features.names)


@inline
def admit_numbers(features: Features, columns: int, label: int) -> None:
    """Count the row in hand as learned, with any class and numeric column that it brings."""
    size = features.size[0]
    size.rows += 1
    size.classes = max(size.classes, label + 1)
    for f in range(size.numbers, columns):
        if not math.isnan(features.x[f]):
            size.numbers = f + 1
    use = features.number_use
    for f in range(0, size.numbers, DOUBLES):
        present = load(features.x, f) == load(features.x, f)
        is_first = present & (load(use, (ROWS, f)) == 0.0)
        store(use, (FIRST_ROW, f), where(is_first, size.rows, load(use, (FIRST_ROW, f))))
        store(use, (ROWS, f), load(use, (ROWS, f)) + where(present, 1.0, 0.0))
        store(use, (LAST_ROW, f), where(present, size.rows, load(use, (LAST_ROW, f))))


@inline
def are_sparse(features: Features, f: int) -> Any:
    """For a vector of numeric columns, whether each has mostly been absent since it first came."""
    since = features.size[0].rows - load(features.number_use, (FIRST_ROW, f))
    rows = load(features.number_use, (ROWS, f))
    return (since * 0.25 > rows) & (rows > 0.0)


@kernel
def admit_strings(features: Features, rows: Input, row: int, slot: int, weight: float) -> None:
    """Give every term in hand an entry."""
    size = features.size[0]
    for column in range(len(rows.string_at)):
        at = rows.string_at[column]
        if at >= 0 and rows.spans[row, at, 1] > rows.spans[row, at, 0]:
            size.strings = max(size.strings, column + 1)
            features.string_use[ROWS, column] += 1
            features.string_use[LAST_ROW, column] = size.rows
    for t in range(features.hand[0].terms):
        term = features.terms[t]
        if not term.entry:
            bucket = bucket_of(features.buckets, features.entries, term.hash)
            if not features.buckets[bucket]:  # else the word came earlier in this same row
                features.buckets[bucket] = size.values
                entry = features.entries[size.values]
                entry.hash, entry.column = term.hash, term.column
                entry.slot, entry.generation = slot, features.generation[slot]
                entry.name, entry.length = size.bytes, min(term.end - term.start, NAME_BYTES)
                for b in range(entry.length):
                    features.names[size.bytes + b] = rows.text[term.start + b]
                size.bytes += entry.length
                size.values += 1
                features.columns[term.column].held += 1
                features.distinct[slot, term.column] += 1
            term.entry = features.buckets[bucket]
        features.entries[term.entry].weight += weight
        features.entries[term.entry].last_row = size.rows
