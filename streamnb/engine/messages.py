"""A batch after the schema has read it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from streamnb.features.rows import Rows, concatenate
from streamnb.features.tables import as_list
from streamnb.kernels.shapes import Array

Column = pl.Series | list[Any]


@dataclass(slots=True)
class Messages:
    """Events, and labels for earlier events. Which is which is the engine's to decide."""

    rows: Rows
    label_values: list[Any]
    labels: Array  # places in `label_values`, or -1
    weights: Array | None
    times: Array  # seconds since 1970, or NaN
    ids: Column | None
    keys: Column | None
    only_labels: Array  # whether each came from the label source
    errors: dict[int, str]
    fields: dict[str, Column] = field(default_factory=dict)  # the columns that records are to keep

    def __len__(self) -> int:
        return len(self.labels)


def interleave(parts: Sequence[Messages], order: Array) -> Messages:
    """One run of messages from several. `order` counts through the parts, end to end."""
    starts = list(accumulate(map(len, parts), initial=0))
    firsts = accumulate((len(part.label_values) for part in parts), initial=0)
    labels = [
        np.where(p.labels < 0, -1, p.labels + first)
        for p, first in zip(parts, firsts, strict=False)
    ]
    weights = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
    new_place = np.argsort(order)

    def joined(columns: list[Any]) -> Any:
        if columns[0] is None:
            return None
        if (
            len({getattr(column, "dtype", at) for at, column in enumerate(columns)})
            == 1
            < len(columns)
        ):
            return pl.concat(columns).gather(order)
        values = [value for column in columns if column is not None for value in as_list(column)]
        return list(map(values.__getitem__, order.tolist()))

    return Messages(
        concatenate([part.rows for part in parts]).take(order),
        [value for part in parts for value in part.label_values],
        np.concatenate(labels)[order],
        np.concatenate(weights)[order],
        np.concatenate([part.times for part in parts])[order],
        joined([part.ids for part in parts]),
        joined([part.keys for part in parts]),
        np.concatenate([part.only_labels for part in parts])[order],
        {
            int(new_place[s + at]): e
            for p, s in zip(parts, starts, strict=False)
            for at, e in p.errors.items()
        },
        {name: joined([part.fields[name] for part in parts]) for name in parts[0].fields},
    )


def no_messages() -> Messages:
    none = np.zeros(0, np.int64)
    return Messages(Rows.of_events([]), [], none, None, none * 0.0, [], None, none > 0, {})
