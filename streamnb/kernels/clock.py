"""The history's clock. It counts in usual gaps between events, so that it suits any time scale.

Events without a time are one tick apart.
"""

import math
from typing import Any

from .jit import inline
from .shapes import record

# `active` ticks by at most `_LEAP` for each event, and `passed` by the whole gap. So a model that has
# missed a month of events takes its ids to be as busy as they were, while their labels fade.
CLOCK = record(
    active="f8", passed="f8", labelled_at="f8", learned_at="f8", latest="f8", has_time="?", doubts="i8",
    seconds_per_tick="f8", seconds="f8", longest_gap="f8", timed="i8",
)  # fmt: skip
_LEAP = 256.0
# One wrong time must not move the clock, so a leap counts once so many events in a row agree.
_DOUBTS_AHEAD, _DOUBTS_BEHIND = 4, 256


@inline
def read_clock(clock: Any, time: float, advances: bool) -> tuple[float, float]:
    """The `active` and the `passed` time of an event."""
    seconds = time - clock.latest if clock.has_time else 0.0
    is_scaled = clock.seconds_per_tick > 0 and not math.isnan(time)
    gap = seconds / clock.seconds_per_tick if is_scaled else 1.0
    active, passed = clock.active + min(max(gap, 0.0), _LEAP), clock.passed + max(gap, 0.0)
    if not advances:
        return active, passed
    clock.doubts = clock.doubts + 1 if abs(gap) > _LEAP else 0
    if 0 < clock.doubts < (_DOUBTS_AHEAD if gap > 0 else _DOUBTS_BEHIND):
        return clock.active, passed
    clock.active, clock.passed = active, passed
    if not math.isnan(time):
        if seconds >= 0 or clock.doubts:
            clock.latest, clock.has_time = time, True
        clock.seconds, clock.timed = clock.seconds + max(seconds, 0.0), clock.timed + 1
        clock.longest_gap = max(clock.longest_gap, seconds)
    clock.doubts = 0
    return active, passed
