"""Turns UTF-8 bytes into terms. A category is one term, and so is each word or tag."""

import functools
import unicodedata
from typing import Any

import numpy as np

from .jit import inline, kernel
from .maths import scramble
from .shapes import Array, record

TERM = record(hash="u8", start="i8", end="i8", column="u4", entry="u4")

TAG_SEPARATOR = 0x1F

_GAP, _LETTER, _UNSPACED, _SYMBOL = range(4)
_KIND_SHIFT = 24
# Scripts written without spaces: Thai and Lao, Myanmar, Khmer, kana, and Han.
_UNSPACED_BLOCKS = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
)
_PRIME = np.uint64(0x100000001B3)


@functools.cache
def alphabet() -> Array:
    """For each character of the basic plane, its kind above its plain lower-case form."""
    kinds = {"L": _LETTER, "M": _LETTER, "N": _LETTER, "S": _SYMBOL}
    codes = []
    for character in map(chr, range(0x10000)):
        plain = unicodedata.normalize("NFKC", character).casefold()
        if len(plain) != 1:
            plain = character.lower()[0]
        codes.append(kinds.get(unicodedata.category(plain)[0], _GAP) << _KIND_SHIFT | ord(plain))
    table = np.array(codes, np.uint32)
    plain_codes, letters = table & 0xFFFFFF, table >> _KIND_SHIFT == _LETTER
    for first, last in _UNSPACED_BLOCKS:
        block = letters & (plain_codes >= first) & (plain_codes <= last)
        table[block] = plain_codes[block] | _UNSPACED << _KIND_SHIFT
    return table


@inline
def hash_bytes(text: Array, start: int, end: int) -> Any:
    """FNV-1a. Saved models hold these hashes, so it must never change."""
    value = np.uint64(0xCBF29CE484222325)
    for at in range(start, end):
        value = (value ^ np.uint64(text[np.uint64(at)])) * _PRIME
    return value


@inline
def emit(terms: Array, count: int, value: Any, start: int, end: int) -> int:
    """Append a term. Past the array's end it is only counted, so the caller can make room."""
    if count < len(terms):
        term = terms[count]
        term.hash, term.start, term.end = value, start, end
    return count + 1


@inline
def split_tags(text: Array, start: int, end: int, terms: Array, count: int) -> int:
    for at in range(start, end + 1):
        if at == end or text[at] == TAG_SEPARATOR:
            if at > start:
                count = emit(terms, count, hash_bytes(text, start, at), start, at)
            start = at + 1
    return count


@inline
def _character(text: Array, at: int, letters: Array) -> tuple[int, int, int]:
    """The kind, the folded code and the length in bytes of the character at `at`."""
    code = int(text[at])
    length = 1 + (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
    if length > 1:
        code &= 0x7F >> length
        for follower in range(at + 1, at + length):
            code = code << 6 | (text[follower] & 0x3F)
    if code < len(letters):
        return letters[code] >> _KIND_SHIFT, letters[code] & 0xFFFFFF, length
    if code >= 0x20000:
        return _UNSPACED, code, length
    return _SYMBOL if code >= 0x1F000 else _LETTER, code, length


@kernel
def split_words(text: Array, start: int, end: int, letters: Array, terms: Array, count: int) -> int:
    """Append the words, the symbols, and for unspaced scripts each character and each pair."""
    word, word_start = np.uint64(0), -1
    previous, previous_start = 0, -1
    at = start
    while at < end:
        kind, code, length = _character(text, at, letters)
        if kind == _LETTER:
            if word_start < 0:
                word, word_start = np.uint64(0xCBF29CE484222325), at
            word = (word ^ np.uint64(code)) * _PRIME
        else:
            if word_start >= 0:
                count, word_start = emit(terms, count, word, word_start, at), -1
            if kind != _GAP:
                count = emit(terms, count, scramble(code), at, at + length)
            if kind == _UNSPACED and previous_start >= 0:
                pair = scramble(previous << 32 | code)
                count = emit(terms, count, pair, previous_start, at + length)
        previous, previous_start = code, at if kind == _UNSPACED else -1
        at += length
    if word_start >= 0:
        count = emit(terms, count, word, word_start, end)
    return count
