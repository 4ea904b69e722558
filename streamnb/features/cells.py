"""Reads one cell of text as a number, a category or a time."""

import contextlib
import datetime
import re
import unicodedata
from typing import Any

from .values import plain

# The spellings of a missing value. `NA` is one too, except in a column of codes.
MISSING = frozenset(
    {"", "?", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "NaN", "nan", "NaT", "\\N"}
)
_NOT_A_NUMBER = MISSING | set("NA na N.A. NAN Null None none - -- – — .".split())  # noqa: SIM905
_SPREADSHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"})
_BOOLEANS = {
    spelling(word): word for word in ("true", "false") for spelling in (str.title, str.upper)
}
RESPELLED = sorted({*MISSING, "NA", *_BOOLEANS})  # all the plain ASCII that `category` changes
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MOST_SECONDS = 1e11  # since 1970; a larger time is in finer units

_DRESSING = re.compile(r"[$€£¥\s'’]")  # currency signs, and marks between thousands
_PLAIN = re.compile(
    r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]?inf(inity)?", re.ASCII | re.IGNORECASE
)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_POINT = re.compile(r"[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?|\d*\.\d+([eE][+-]?\d+)?)")
_WITH_COMMA = re.compile(r"[+-]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|\d*,\d+([eE][+-]?\d+)?)")
_SPACED_DIGITS = re.compile(r"\d\s+(?!\d{3}(\D|$))\d")  # "1 234" is a number, but "12 34" is not

_CLOCK = r"(?:[ T,]+(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?\s*([AaPp][Mm])?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_CLOCK}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|(?<=/)\d\d){_CLOCK}")
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
_WITH_A_NAMED_MONTH = re.compile(rf"([\w ,-]{{6,16}}?\d\d){_CLOCK}")
_NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")


class Ambiguous(ValueError):
    """A cell that can be read in two ways. The message names the setting that settles it."""


def category(text: str, is_code: bool = False) -> str | None:
    text = unicodedata.normalize("NFC", text.strip())
    if text in MISSING or (text == "NA" and not is_code):
        return None
    return _BOOLEANS.get(text, text)


def _bare(text: str) -> str:
    text = (
        _DRESSING.sub("", unicodedata.normalize("NFKC", text)).replace("−", "-").removesuffix("%")
    )
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def decimal_mark(text: str) -> str | None:
    """The mark that a number shows: "." or ",", "?" for 1,234 and its like, else None."""
    text = _bare(text)
    if _EITHER.fullmatch(text):
        return "?"
    return "." if _WITH_POINT.fullmatch(text) else "," if _WITH_COMMA.fullmatch(text) else None


def number(text: str, decimal: str | None) -> float | str | None:
    """A cell of a numeric column: its number, None if it is missing, or else the word itself."""
    text = text.strip()
    if text in _NOT_A_NUMBER or text in _SPREADSHEET_ERRORS:
        return None
    if decimal != "," and _PLAIN.fullmatch(text):
        return float(text)
    if len(text) > 400 or _SPACED_DIGITS.search(text):
        return text
    digits, mark = _bare(text), decimal_mark(text)
    if mark == "?":
        if decimal is None and "," in digits:
            raise Ambiguous(
                f"{text!r} may have a decimal comma or thousands; set source.decimal to ',' or '.'"
            )
        mark = decimal or "."
    if mark is not None:
        digits = digits.replace("," if mark == "." else ".", "").replace(",", ".")
    if not _PLAIN.fullmatch(digits):
        return category(text)
    return float(digits) / 100 if text.endswith("%") else float(digits)


def day_order(text: str) -> bool | None:
    """Whether a date shows that its day comes first. None if it does not show."""
    if match := _YEAR_LAST.fullmatch(text.strip()):
        return (
            True if int(match[1]) > 12 or match[2] == "." else False if int(match[3]) > 12 else None
        )
    return None


def moment(text: str, day_first: bool | None) -> datetime.date | datetime.time | None:
    """A cell as a date, a date and time, or a time of day. None if it is none of them."""
    text = text.strip()
    with contextlib.suppress(ValueError):
        if _ISO.match(text):
            kind: Any = datetime.time if text[2] == ":" else datetime.datetime
            parsed: datetime.date | datetime.time = kind.fromisoformat(text.removesuffix(" UTC"))
            return (
                datetime.date.fromisoformat(text) if len(text) == 10 and text[4] == "-" else parsed
            )
    if match := _YEAR_FIRST.fullmatch(text):
        return _assembled(*match.groups())
    if match := _YEAR_LAST.fullmatch(text):
        first, _, second, year, *clock = match.groups()
        if (shown := day_order(text)) is None and day_first is None and int(first) != int(second):
            raise Ambiguous(f"{text!r} may put the day or the month first; set source.day_first")
        day, month = (first, second) if (day_first if shown is None else shown) else (second, first)
        return _assembled(
            year if len(year) == 4 else f"{19 if year > '68' else 20}{year}", month, day, *clock
        )
    if match := _WITH_A_NAMED_MONTH.fullmatch(text):
        for layout in _NAMED_MONTHS:
            with contextlib.suppress(ValueError):
                date = datetime.datetime.strptime(match[1], layout)
                return _assembled(date.year, date.month, date.day, *match.groups()[1:])
    return None


def _assembled(*parts: Any) -> datetime.date | None:
    year, month, day, hour, minute, second, half = parts
    try:
        if hour is None:
            return datetime.date(int(year), int(month), int(day))
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        return datetime.datetime(
            int(year), int(month), int(day), hours, int(minute), int(second or 0)
        )
    except ValueError:
        return None


def epoch_seconds(value: Any, day_first: bool | None) -> float:
    """An event's time. Without a zone it is UTC; a number too large for seconds has finer units."""
    if (value := plain(value)) is None:
        return float("nan")
    if isinstance(value, str):
        if category(value) is None:
            return float("nan")
        value = (
            float(value) if _PLAIN.fullmatch(value.strip()) else moment(value, day_first) or value
        )
    if isinstance(value, datetime.datetime):
        return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(value, datetime.date):
        return (value - datetime.date(1970, 1, 1)).total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e20:
        raise ValueError(f"{str(value)[:40]!r} is neither a date nor seconds since 1970")
    while abs(value) > MOST_SECONDS:
        value /= 1000
    return float(value)
