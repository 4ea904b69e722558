"""Tells a report, such as {"id": 7, "label": "fraud", "reason": "chargeback"}, from an event."""

import numpy as np

from streamnb.features.rows import Rows
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_COLUMNS
from streamnb.models.model import Model


def are_reports(rows: Rows, labelled: Array, model: Model, event_columns: dict[str, None]) -> Array:
    """Which rows have a label, and none of the columns that earlier events have had.

    It adds the other rows' columns to `event_columns`. The key and the time are in reports too.
    """
    time = model.reader.time and model.reader.known_name(model.reader.time)
    names = rows.number_names + rows.string_names
    kept = [
        at
        for at, name in enumerate(names)
        if name not in (model.key, f"{time}.hour", f"{time}.weekday")
    ]
    if not (kept and len(rows)):
        return labelled
    strings = rows.has_strings(list(range(len(rows.string_names))))
    present = np.hstack([rows.numbers == rows.numbers, strings]).T[kept]
    is_old = np.array([names[at] in event_columns for at in kept])
    is_event, places = ~labelled | present[is_old].any(axis=0), np.arange(len(rows))
    if not event_columns:  # the first message that has any column is taken for an event
        is_event[present.any(axis=0).argmax()] |= present.any()
    new = present[~is_old]
    while len(new):
        in_events = new & is_event
        since = np.where(in_events.any(axis=1), in_events.argmax(axis=1), len(rows))
        more = (new & (places > since[:, None])).any(axis=0) & ~is_event
        if not more.any():
            found = np.array(kept)[~is_old][since < len(rows)][
                : 2 * MAX_COLUMNS - len(event_columns)
            ]
            event_columns |= dict.fromkeys(names[at] for at in found)
            break
        is_event |= more
    reports: Array = ~is_event
    return reports
