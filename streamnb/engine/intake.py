"""Prepares messages for the model: their times and their labels' numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.engine.messages import Messages
from streamnb.features.labels import TOO_MANY, Labels
from streamnb.features.rows import Rows
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES
from streamnb.models.model import Model

_DAY = 86_400.0  # more than any time zone is ahead
_TEN_YEARS = 3650 * _DAY
_NEVER = -1e11  # the time of messages that come before the first that has one


class Intake:
    def __init__(self, has_event_times: bool) -> None:
        self.has_event_times = has_event_times
        self.now = -np.inf  # the latest time of any message

    def advance_time(self, messages: Messages, clock: float) -> None:
        times = messages.times.copy()
        times[list(messages.errors)] = np.nan
        wild = are_wild(times, self.now, clock)
        for row in np.flatnonzero(wild).tolist():
            messages.errors[row] = "its time is far in the future"
        times[wild] = np.nan
        self.has_event_times |= not np.isnan(times).all()
        if not self.has_event_times:
            self.now = max(self.now, clock)
        messages.times = np.fmax.accumulate(np.fmax(times, max(self.now, _NEVER)))
        if len(times):
            self.now = float(messages.times[-1])

    def export(self) -> dict[str, Any]:
        return {"has_event_times": self.has_event_times, "now": self.now}

    def restore(self, header: Mapping[str, Any]) -> None:
        self.has_event_times, self.now = header["has_event_times"], header["now"]


def are_wild(times: Array, now: float, clock: float) -> Array:
    """Which times to refuse. The stream's time never goes back, so one would end every wait.

    A simulation may start in the future, or walk into it, but no stream may leap there.
    """
    wild = times > clock + _TEN_YEARS
    ahead = (times > clock + _DAY) & ~wild
    if ahead.any():
        before = np.fmax.accumulate(np.r_[now, np.where(ahead | wild, np.nan, times)])[:-1]
        arrives = ahead & ((times <= before + _DAY) | (before > clock + _DAY) | (before <= _NEVER))
        wild |= ahead & ~np.logical_or.accumulate(arrives)
    return wild


def number_labels(messages: Messages, labels: Labels) -> None:
    """Put the labels' numbers in place of their places in the batch."""
    places = messages.labels.copy()
    places[list(messages.errors)] = -1
    messages.labels, messages.label_values = (
        labels.numbers(messages.label_values, places),
        labels.values,
    )
    if len(labels.values) >= MAX_CLASSES:
        refused = np.flatnonzero((places >= 0) & (messages.labels < 0))
        messages.errors |= dict.fromkeys(refused.tolist(), TOO_MANY)


def are_bare(rows: Rows, model: Model) -> Array:
    """Which rows have no features, apart from their key and the parts of their time."""
    time = model.reader.time and model.reader.known_name(model.reader.time)
    passed_over = (model.key, f"{time}.hour", f"{time}.weekday")
    numbers, strings = (
        [at for at, name in enumerate(names) if name not in passed_over]
        for names in (rows.number_names, rows.string_names)
    )
    bare = np.asarray(np.isnan(rows.numbers[:, numbers[:1]]).all(axis=1))
    suspects = rows.take(np.flatnonzero(bare))
    no_numbers = np.isnan(suspects.numbers[:, numbers]).all(axis=1)
    bare[bare] = no_numbers & ~suspects.has_strings(strings).any(axis=1)
    return bare
