"""The row in hand, and the vocabulary of every category and word learned so far.

Every model reads its input from here: `x` for numbers, `tokens` for categories and words. A token's
`entry` is its place in the vocabulary, or 0 if it has never been learned.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .jit import Entry, inline, kernel
from .maths import scramble
from .shapes import Array, Shape, record
from .tokens import TOKEN, emit, hash_bytes, split_words

COLUMN_STEP = np.uint64(0x9E3779B97F4A7C15)
NAME_BYTES = 200  # names are for display only; longer ones are cut

# Arrays have spare room, and may hold columns and classes that later rows of the batch will bring.
# These counts cover only what has been learned, so the batch size cannot show in a result.
SIZE = record(rows="i8", classes="i8", numbers="i8", strings="i8", values="i8", bytes="i8")
COLUMN = record(held="i8", cap="i8", is_text="?")
ENTRY = record(
    hash="u8", weight="f8", last_row="i8", generation="i8", name="i8", length="i4", column="u4",
    slot="i8",
)  # fmt: skip
HAND = record(tokens="i8", fingerprint="u8", prepared="?")


class Features(NamedTuple):
    size: Annotated[Array, Shape(1, dtype=SIZE)]
    columns: Annotated[Array, Shape("strings", dtype=COLUMN)]
    entries: Annotated[Array, Shape("values", dtype=ENTRY)]
    names: Annotated[Array, Shape("bytes", dtype="u1")]
    distinct: Annotated[Array, Shape("slots", "strings")]
    # Raised when a slot passes to another key, which orphans the old key's entries.
    generation: Annotated[Array, Shape("slots", dtype="i8")]
    buckets: Annotated[Array, Shape("buckets", dtype="u4", scratch=True)]
    hand: Annotated[Array, Shape(1, dtype=HAND, scratch=True)]
    x: Annotated[Array, Shape("numbers", fill=np.nan, scratch=True)]
    tokens: Annotated[Array, Shape("tokens", dtype=TOKEN, scratch=True)]


class Input(NamedTuple):
    """Encoded rows. `number_at` and `string_at` give each model column's place here, or -1."""

    numbers: Annotated[Array, Shape("rows", "columns", strided=True)]
    number_at: Annotated[Array, Shape("numbers", dtype="i8")]
    spans: Annotated[Array, Shape("rows", "columns", 2, dtype="i8", strided=True)]
    string_at: Annotated[Array, Shape("strings", dtype="i8")]
    text: Annotated[Array, Shape("bytes", dtype="u1")]
    letters: Annotated[Array, Shape("characters", dtype="u4")]


@inline
def _bucket(index: Array, entries: Array, value: Any) -> Any:
    """Where this hash is in the index, or the empty bucket where it belongs."""
    mask = np.uint64(len(index) - 1)
    at = value & mask
    while index[at] and entries[index[at]].hash != value:
        at = (at + np.uint64(1)) & mask
    return at


@Entry
def reindex(index: Array, entries: Array) -> None:
    for entry in range(1, len(entries)):
        index[_bucket(index, entries, entries[entry].hash)] = entry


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
    """Take a row's tokens in hand. False if `tokens` is too short for them."""
    hand, tokens = features.hand[0], features.tokens
    salt = scramble(features.generation[slot] << 32 | slot)
    count, fingerprint = 0, np.uint64(0)
    for column in range(len(rows.string_at)):
        at, first = rows.string_at[column], count
        if at < 0:
            continue
        start, end = rows.spans[row, at, 0], rows.spans[row, at, 1]
        if features.columns[column].is_text:
            count = split_words(rows.text, start, end, rows.letters, tokens, count)
        elif end > start:
            count = emit(tokens, count, hash_bytes(rows.text, start, end), start, end)
        for t in range(first, min(count, len(tokens))):
            token = tokens[t]
            token.hash = salted(token.hash, salt, column)
            token.column = column
            token.entry = features.buckets[_bucket(features.buckets, features.entries, token.hash)]
            fingerprint = fingerprint * np.uint64(31) + token.hash
    hand.prepared &= fingerprint == hand.fingerprint
    hand.tokens, hand.fingerprint = count, fingerprint
    return count <= len(tokens)


@inline
def salted(value: Any, salt: Any, column: int) -> Any:
    """One index serves all columns and keys. Adding keeps this easy to undo, for merging."""
    return scramble(value) + salt + np.uint64(column) * COLUMN_STEP


@inline
def has_room(features: Features) -> bool:
    """Whether the new tokens in hand fit the arrays and their columns' caps."""
    values, letters = features.size[0].values, features.size[0].bytes
    for t in range(features.hand[0].tokens):
        token = features.tokens[t]
        if not token.entry:
            column = features.columns[token.column]
            if column.held >= column.cap:
                return False
            values += 1
            letters += min(token.end - token.start, NAME_BYTES)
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


@kernel
def admit_strings(features: Features, rows: Input, row: int, slot: int, weight: float) -> None:
    """Give every token in hand an entry."""
    size = features.size[0]
    for column in range(size.strings, len(rows.string_at)):
        at = rows.string_at[column]
        if at >= 0 and rows.spans[row, at, 1] > rows.spans[row, at, 0]:
            size.strings = column + 1
    for t in range(features.hand[0].tokens):
        token = features.tokens[t]
        if not token.entry:
            bucket = _bucket(features.buckets, features.entries, token.hash)
            if not features.buckets[bucket]:  # else the word came earlier in this same row
                features.buckets[bucket] = size.values
                entry = features.entries[size.values]
                entry.hash, entry.column = token.hash, token.column
                entry.slot, entry.generation = slot, features.generation[slot]
                entry.name, entry.length = size.bytes, min(token.end - token.start, NAME_BYTES)
                for b in range(entry.length):
                    features.names[size.bytes + b] = rows.text[token.start + b]
                size.bytes += entry.length
                size.values += 1
                features.columns[token.column].held += 1
                features.distinct[slot, token.column] += 1
            token.entry = features.buckets[bucket]
        features.entries[token.entry].weight += weight
        features.entries[token.entry].last_row = size.rows
