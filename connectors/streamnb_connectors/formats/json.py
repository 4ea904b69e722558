"""JSON: one event, JSON Lines, and an array of events."""

import json
import math
import re
from typing import Any

import msgspec
import numpy as np

from streamnb_connectors.batch import Batch, Event, numbered

from .base import NOT_UTF8, Format
from .json_table import read_table

_TYPE_NAMES = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}
_TOO_DEEP = "nested far over the limit"
_decode = msgspec.json.Decoder().decode


def _number(text: str) -> float | str | None:
    """What is not finite stays a word, since JSON cannot write it as a number."""
    if math.isnan(value := float(text)):
        return None
    return value if math.isfinite(value) else "Infinity" if value > 0 else "-Infinity"


# Python's own JSON writer puts NaN and Infinity, so people's files have them.
_lenient = json.JSONDecoder(parse_float=_number, parse_constant=_number)


def as_event(value: Any) -> Event | str:
    """A decoded value as an event, or why it is not one."""
    if isinstance(value, dict):
        return value
    return f"an event must be a JSON object, not {_TYPE_NAMES.get(type(value), 'a number')}"


def decode(data: bytes) -> Any:
    """Any JSON value. The `ValueError` for other bytes never repeats a value from them."""
    try:
        return _decode(data)
    except ValueError, RecursionError, msgspec.DecodeError:
        pass
    try:
        value = _lenient.decode(data.decode("utf-8-sig"))
    except UnicodeError:
        raise ValueError(NOT_UTF8) from None
    except json.JSONDecodeError as error:
        cause = error.msg.lower().removesuffix(" at").removesuffix(" starting")
        raise ValueError(f"not JSON: {cause} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError:
        raise ValueError("a number has too many digits") from None
    try:
        msgspec.json.encode(value)
    except UnicodeError, RecursionError:
        raise ValueError("a string has half of a surrogate pair") from None
    return value


def decode_event(data: bytes) -> Event | str:
    """An event, or why these bytes are not one."""
    try:
        return as_event(decode(data))
    except ValueError as error:
        return str(error)


def batch_of(decoded: list[Event | str], places: Any) -> Batch:
    """A batch in which each string is the cause of a fault."""
    faults = {at: cause for at, cause in enumerate(decoded) if type(cause) is str}
    events: list[Any] = [{} if type(e) is str else e for e in decoded] if faults else decoded
    return Batch(events, np.asarray(places, np.int64), faults=faults)


class JsonLines(Format):
    def parse(
        self, block: bytes, line: int, final: bool, numeric: frozenset[str]
    ) -> tuple[Batch, int]:
        if (table := read_table(block, numeric)) is not None:
            return numbered(table, line), len(block)
        lines = block.split(b"\n")
        kept = [at for at, text in enumerate(lines) if text and not text.isspace()]
        return batch_of([decode_event(lines[at]) for at in kept], np.array(kept) + line), len(block)


class JsonArray(Format):
    """`[{...}, {...}]`, or objects one after another, read without holding the whole file."""

    whole_lines = False
    _between = re.compile(r"[\s,\]]*")
    _loose = json.JSONDecoder()

    def start(self, head: bytes, final: bool) -> int | None:
        return head.index(b"[") + 1 if head.lstrip().startswith(b"[") else 0

    def parse(
        self, block: bytes, line: int, final: bool, numeric: frozenset[str]
    ) -> tuple[Batch, int]:
        text, done = block.decode(errors="surrogateescape"), 0
        decoded: list[Event | str] = []
        places = []
        while (start := self._between.match(text, done).end()) < len(text):  # type: ignore[union-attr]
            try:
                end = self._loose.raw_decode(text, start)[1]
            except (ValueError, RecursionError) as error:
                # Cut short, or broken? More bytes will tell, unless some records came first.
                if decoded or not (final or len(text) - getattr(error, "pos", 0) > 1 << 20):
                    break
                line += text.count("\n", 0, getattr(error, "pos", start))
                raise ValueError(
                    f"line {line} is not JSON: {getattr(error, 'msg', _TOO_DEEP)}"
                ) from None
            if end == len(text) and not final:
                break
            line += text.count("\n", done, start)
            places.append(line)
            decoded.append(decode_event(text[start:end].encode(errors="surrogateescape")))
            line, done = line + text.count("\n", start, end), end
        else:
            done = len(text)
        return batch_of(decoded, places), len(text[:done].encode(errors="surrogateescape"))
