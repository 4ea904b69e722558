"""Reads a request's events, within the limits."""

import functools
import re
from itertools import chain
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamnb.features.values import fits_one_table
from streamnb.limits import MAX_BODY_BYTES, MAX_BODY_EVENTS, MAX_CELLS, MAX_NESTING
from streamnb_connectors.formats.json import decode

_MOST_NAMES = 256  # the decoder searches for a key that is out of order
_TOO_LARGE = f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB"


async def read_body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "0")
    if len(declared) > 12 or int(declared) > MAX_BODY_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    body, more = bytearray(), True
    while more:
        message = await request.receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
    return bytes(body)


def read_events(body: bytes) -> dict[str, Any] | list[Any]:
    """One event, or a list that may have other things among its events."""
    try:
        value = decode(body)
    except ValueError as error:
        raise HTTPException(400, f"the body cannot be read: {error}") from None
    if not isinstance(value, dict | list):
        raise HTTPException(400, "the body must be a JSON object, or a list of them")
    events = value if isinstance(value, list) else [value]
    if len(events) > MAX_BODY_EVENTS:
        raise HTTPException(413, f"the list is over the limit of {MAX_BODY_EVENTS:,} events")
    brackets = body.count(b"{") + body.count(b"[") - (events is value)
    flat = brackets == len(events) and set(map(type, events)) == {dict}
    if flat and len(events) * len(set().union(*events)) <= MAX_CELLS:
        return value
    if _depth(events) > MAX_NESTING:
        raise HTTPException(400, f"the body is nested over the limit of {MAX_NESTING} levels")
    if not fits_one_table(events):
        raise HTTPException(413, f"events x columns is over the limit of {MAX_CELLS:,}")
    return value


def _depth(values: list[Any]) -> int:
    depth = 0
    while depth <= MAX_NESTING and not {dict, list}.isdisjoint(map(type, values)):
        inner: list[Any] = []
        for value in values:
            inner += value.values() if type(value) is dict else value if type(value) is list else ()
        values, depth = inner, depth + 1
    return depth


def read_known_columns(body: bytes, names: tuple[str, ...]) -> dict[str, list[Any]] | None:
    """A short cut for a list of flat events, whose dicts would take most of the time.

    None if the body holds anything but plain values under these names.
    """
    if re.search(r'[\\"\x00-\x1f]', "".join(names)):  # a struct cannot have such a field
        return None
    if not (0 < len(names) <= _MOST_NAMES and 0 < body.count(b"{") <= MAX_BODY_EVENTS):
        return None
    try:
        events = _decoder(names).decode(body)
    except msgspec.DecodeError, ValueError:  # the general path says why, if it is a fault
        return None
    cells = list(chain.from_iterable(map(msgspec.structs.astuple, events)))
    return {name: cells[at :: len(names)] for at, name in enumerate(names)}


@functools.lru_cache(1)
def _decoder(names: tuple[str, ...]) -> Any:
    fields = {f"f{at}": name for at, name in enumerate(names)}
    members = [(field, float | int | str | bool | None, None) for field in fields]
    event: Any = msgspec.defstruct(
        "Event", members, rename=fields, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(list[event])
