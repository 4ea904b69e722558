"""Settles a column's type from its first values."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from . import cells
from .values import Tags

_NOT_A_QUANTITY = re.compile(r"0\d+|\d{16,}")  # a postcode, or an id too long for a float
_USUAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_COUNTRY_CODE = re.compile(r"[A-Z]{2}")


def type_of(values: Sequence[Any], untyped: bool) -> str | None:
    """None if there is no value to go by. `untyped` says that a string may stand for a number."""
    if untyped and values and all(type(v) is str and _USUAL_NUMBER.fullmatch(v) for v in values):
        return "number"
    texts = Counter(v.strip() for v in values if isinstance(v, str))
    strings = Counter({text: n for text, n in texts.items() if cells.category(text) is not None})
    others = [v for v in values if v is not None and not isinstance(v, str) and v == v]
    if len(others) > (count := strings.total()):
        if isinstance(others[0], datetime.date | datetime.time):
            return "time"
        return {bool: "category", Tags: "tags"}.get(type(others[0]), "number")
    read = [(type(cells.number(text, ".")), n) for text, n in strings.items()]
    numbers, words = (sum(n for its, n in read if its is kind) for kind in (float, str))
    if not numbers + words:
        return None
    # JSON and Python have numbers of their own, so "123" in quotes is a code. "1.50" is an amount.
    amounts = not words and any("." in text or "Infinity" in text for text in strings)
    if numbers >= words and (untyped or others or amounts):
        return "category" if any(map(_NOT_A_QUANTITY.fullmatch, strings)) else "number"
    if 2 * sum(n for text, n in strings.items() if cells.moment(text, True) is not None) > count:
        return "time"
    length = (
        sum(n * (len(s.split()) + len(_UNSPACED.findall(s)) / 2) for s, n in strings.items())
        / count
    )
    varied = count >= 20 and len(strings) > count / 2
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
