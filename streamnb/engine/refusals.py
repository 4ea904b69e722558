"""Error records: each names the place and the cause, and keeps the event so that nothing is lost."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec
import polars as pl

from streamnb.kernels.shapes import Array
from streamnb_connectors.batch import RAW_CHARACTERS, Batch
from streamnb_connectors.records import Refusal


def describe_refusals(
    errors: Mapping[int, str], batches: Sequence[Batch], order: Array | None
) -> dict[int, Refusal]:
    starts, refusals = list(accumulate(map(len, batches), initial=0)), {}
    for place in sorted(errors):
        counted = place if order is None else int(order[place])
        part = bisect_right(starts, counted) - 1
        batch, at = batches[part], counted - starts[part]
        error = f"{batch.place(at)}: {errors[place]}"
        if batch.payloads is None:
            refusals[place] = Refusal(error, {"raw": batch.raw(at) or _as_json(batch, at)})
        else:  # a broker's message may be sensitive, so only the dead-letter topic gets it
            topic, _, partition = batch.lane.rpartition(":")
            details = {"topic": topic, "partition": int(partition), "offset": int(batch.places[at])}
            refusals[place] = Refusal(error, details, batch.payloads[at])
    return refusals


def _as_json(batch: Batch, at: int) -> str | None:
    events = batch.events
    event: Any = events.row(at, named=True) if isinstance(events, pl.DataFrame) else events[at]
    try:
        return msgspec.json.encode(event, enc_hook=str).decode()[:RAW_CHARACTERS] if event else None
    except TypeError, ValueError, RecursionError:
        return None
