"""The stream's own time, which never goes back, and the order of steps in that time."""

import math

from .jit import Entry
from .shapes import Array, record
from .work import SCORE

# The stream's time is `latest` + `offset`. `agreed` and `doubts` count the times since a leap.
TIME = record(latest="f8", offset="f8", before="f8", agreed="i8", doubts="i8", is_wary="?")
_ENOUGH = 3


@Entry
def advance(state: Array, times: Array, leap: float) -> None:
    """Put the stream's time in place of each of these.

    If a leap ahead turns out to be one stray time, the stream goes on from it at the pace of the
    true ones. After that, a leap counts only once the next times agree with it.
    """
    own = state[0]
    for row in range(len(times)):
        time = times[row]
        if time > own.latest + leap and own.is_wary and own.doubts < _ENOUGH - 1:
            own.doubts += 1
        elif time > own.latest + leap:
            own.before, own.latest, own.agreed, own.doubts = own.latest, time, own.doubts + 1, 0
        elif own.agreed < _ENOUGH and own.before - leap <= time < (own.before + own.latest) / 2:
            own.doubts += 1
            if own.doubts == _ENOUGH and own.before > -1e11:
                own.offset, own.latest = own.offset + own.latest - time, time
                own.agreed, own.doubts, own.is_wary = _ENOUGH, 0, True
        elif not math.isnan(time):
            own.latest, own.agreed, own.doubts = max(own.latest, time), own.agreed + 1, 0
        times[row] = own.latest + own.offset


@Entry
def merge_steps(steps: Array, ticks: Array, later: Array, due: Array, merged: Array) -> None:
    """Put each of the `later` steps just before the first scoring that it is due by, or at the end."""
    taken = 0
    for s in range(len(steps) + 1):
        while taken < len(later) and (
            s == len(steps) or (steps[s].action & SCORE and due[taken] <= ticks[steps[s].row])
        ):
            merged[s + taken] = later[taken]
            taken += 1
        if s < len(steps):
            merged[s + taken] = steps[s]
