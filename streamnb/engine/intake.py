"""Prepares messages for the model: their times and their labels' numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.engine.messages import Messages
from streamnb.features.labels import TOO_MANY, Labels
from streamnb.kernels import timeline
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES

_DAY = 86_400.0  # more than any time zone is ahead
_TEN_YEARS = 3650 * _DAY
_NEVER = -1e11  # the time of messages that come before the first that has one


class Intake:
    """A time that is more than `leap` seconds after the one before may be a stray one."""

    def __init__(self, has_event_times: bool, leap: float) -> None:
        self.has_event_times, self.leap = has_event_times, leap
        self._time = np.zeros(1, timeline.TIME)
        self._time["latest"], self._time["agreed"] = _NEVER, 1 << 30

    @property
    def latest(self) -> float:
        """The latest time that a message has had."""
        return float(self._time["latest"][0])

    @property
    def now(self) -> float:
        """The time that waits go by."""
        return self.latest + float(self._time["offset"][0])

    def advance_time(self, messages: Messages, clock: float) -> None:
        times = messages.times.astype(np.float64)
        times[list(messages.errors)] = np.nan
        wild = are_wild(times, self.latest, clock)
        for row in np.flatnonzero(wild).tolist():
            messages.errors[row] = "its time is far in the future"
        times[wild] = np.nan
        self.has_event_times = self.has_event_times or not np.isnan(times).all()
        if (
            not self.has_event_times
        ):  # when the clock is put back, the waits go on from where they are
            self._time["offset"] += max(self.latest - clock, 0)
            self._time["latest"] = clock
        timeline.advance(self._time, times, self.leap)
        messages.times = times

    def at(self, clock: float) -> float:
        """What `now` would be at this time by the clock."""
        return self.now + max(clock - self.latest, 0)

    def export(self) -> dict[str, Any]:
        return {"has_event_times": self.has_event_times, "time": self._time[0].tolist()}

    def restore(self, header: Mapping[str, Any]) -> None:
        self.has_event_times = header["has_event_times"]
        if "time" in header:
            self._time[0] = tuple(header["time"])
        else:  # formats 1 and 2
            self._time["latest"] = max(header["now"], _NEVER)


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
