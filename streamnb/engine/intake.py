"""Prepares messages for the model: their times and labels, and the limits over the whole stream."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.encoding.rows import Rows
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES, MAX_COLUMNS
from streamnb.metrics import Metrics
from streamnb.schema.messages import Messages

_DAY = 86_400.0  # more than any time zone is ahead
_TEN_YEARS = 3650 * _DAY
_NEVER = -1e11  # the time of messages that come before the first that has one


class Intake:
    def __init__(self, has_event_times: bool) -> None:
        self.has_event_times = has_event_times
        self.now = -np.inf  # the latest time of any message
        self._columns: set[str] = set()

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

    def limit_columns(self, messages: Messages) -> None:
        rows = messages.rows
        names = [f"n{name}" for name in rows.number_names] + [
            f"s{name}" for name in rows.string_names
        ]
        if self._columns.issuperset(names):
            return
        new = [at for at, name in enumerate(names) if name not in self._columns]
        present = np.hstack([~np.isnan(rows.numbers), np.diff(rows.spans)[..., 0] > 0])[:, new]
        if len(self._columns) + len(new) <= MAX_COLUMNS:
            self._columns.update(names[new[at]] for at in np.flatnonzero(present.any(axis=0)))
            return
        for row in np.flatnonzero(present.any(axis=1)).tolist():
            wanted = {names[new[at]] for at in np.flatnonzero(present[row])} - self._columns
            if len(self._columns) + len(wanted) > MAX_COLUMNS:
                messages.errors.setdefault(row, f"more columns than the limit of {MAX_COLUMNS:,}")
            else:
                self._columns |= wanted

    def export(self) -> dict[str, Any]:
        return {
            "has_event_times": self.has_event_times,
            "now": self.now,
            "columns": sorted(self._columns),
        }

    def restore(self, header: Mapping[str, Any]) -> None:
        self.has_event_times, self.now = header["has_event_times"], header["now"]
        self._columns = set(header["columns"])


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


def number_labels(messages: Messages, metrics: Metrics) -> None:
    """Renumber the labels as the metrics do. New ones are taken in the order they come."""
    codes, values = messages.labels, messages.label_values
    if messages.errors:
        codes = codes.copy()
        codes[list(messages.errors)] = -1
    numbers = np.array([*map(metrics.find, values), -1])
    if (numbers[:-1] < 0).any():
        found, first = np.unique(codes[codes >= 0], return_index=True)
        for code in found[np.argsort(first)].tolist():
            numbers[code] = metrics.number(values[code])
        for row in np.flatnonzero((codes >= 0) & (numbers[codes] < 0)).tolist():
            messages.errors[row] = f"more classes than the limit of {MAX_CLASSES:,}"
    messages.labels, messages.label_values = numbers[codes], metrics.labels


def are_bare(rows: Rows, key: str | None) -> Array:
    """Which rows have no features."""
    strings = [at for at, name in enumerate(rows.string_names) if name != key]
    bare = np.asarray(np.isnan(rows.numbers[:, :1]).all(axis=1))
    suspects = np.flatnonzero(bare)
    no_strings = ~np.diff(rows.spans[suspects][:, strings]).any(axis=(1, 2))
    bare[suspects] = np.isnan(rows.numbers[suspects]).all(axis=1) & no_strings
    return bare
