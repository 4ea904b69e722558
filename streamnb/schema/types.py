"""Settles a column's type from its first values."""

import datetime
import re
from collections.abc import Iterable, Sequence
from typing import Any

from . import cells

SAMPLE_ROWS = 1000
_NOT_A_QUANTITY = re.compile(r"0\d+|\d{16,}")  # a postcode, or an id too long for a float
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_COUNTRY_CODE = re.compile(r"[A-Z]{2}")


def type_of(values: Sequence[Any], untyped: bool) -> str | None:
    """None if there is no value to go by. `untyped` says that a string may stand for a number."""
    strings = [v.strip() for v in values if isinstance(v, str) and cells.category(v) is not None]
    others = [v for v in values if v is not None and not isinstance(v, str) and v == v]
    if len(others) > len(strings):
        if isinstance(others[0], datetime.date | datetime.time):
            return "time"
        return "category" if isinstance(others[0], bool) else "number"
    read = [cells.number(text, ".") for text in strings]
    numbers, words = (sum(type(value) is kind for value in read) for kind in (float, str))
    if not numbers + words:
        return None
    # A format that has numbers of its own quotes codes, but sometimes amounts too.
    if numbers >= words and (untyped or others or (not words and any("." in s for s in strings))):
        return "category" if any(map(_NOT_A_QUANTITY.fullmatch, strings)) else "number"
    if 2 * sum(cells.moment(text, True) is not None for text in strings) > len(strings):
        return "time"
    length = sum(len(s.split()) + len(_UNSPACED.findall(s)) / 2 for s in strings) / len(strings)
    varied = len(strings) >= 20 and len(set(strings)) > len(strings) / 2
    if length >= 5 or (length >= 2.5 and varied):
        return "text"
    return "code" if all(map(_COUNTRY_CODE.fullmatch, strings)) else "category"


def decimal_of(texts: Sequence[str]) -> str | None:
    """The decimal mark that most of these numbers show."""
    if not any("," in text for text in texts):
        return "." if "." in map(cells.decimal_mark, texts) else None
    marks = [cells.decimal_mark(text) for text in texts]
    points, commas = marks.count("."), marks.count(",")
    return None if points == commas == 0 else "." if points >= commas else ","


def day_first_of(texts: Iterable[str]) -> bool | None:
    return next((order for text in texts if (order := cells.day_order(text)) is not None), None)
