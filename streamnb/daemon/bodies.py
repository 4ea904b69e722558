"""Reads a request's events, within the limits."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamnb.encoding.events import fits_one_table
from streamnb.limits import MAX_BODY_BYTES, MAX_BODY_EVENTS, MAX_CELLS, MAX_NESTING
from streamnb_connectors.formats.json import decode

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
