"""An alert budget: flags the events whose scores are the highest among those that came before."""

import math
from typing import Annotated, NamedTuple

from .jit import Entry
from .maths import uniform
from .ranks import BINS, bin_of
from .shapes import Array, Shape, record

# `debt` is the alerts raised beyond the budget so far. `above` counts the recent scores past `bar`.
ACCOUNT = record(
    scored="i8", oldest="i8", bar="i8", above="i8", debt="f8", events="f8", seconds="f8", time="f8"
)
RECENT = 1 << 17
_ALERTS_REMEMBERED = 50
_MOST_DEBT = 40.0


class Budget(NamedTuple):
    account: Annotated[Array, Shape(1, dtype=ACCOUNT)]
    recent: Annotated[Array, Shape(RECENT, dtype="u2")]  # the bins of the latest scores, as a ring
    counts: Annotated[Array, Shape(BINS, dtype="i4")]


@Entry
def spend(
    budget: Budget, scores: Array, times: Array, amount: float, period: float, out: Array
) -> None:
    """`amount` is a share of the events or, with a `period`, the alerts for so many seconds.

    Each row's threshold in `out` becomes 0 if it is flagged. Among equal scores, chance decides.
    """
    own, counts = budget.account[0], budget.counts
    for row in range(len(scores)):
        if math.isnan(scores[row]):
            continue
        share = amount
        if (
            period
        ):  # the traffic is averaged over three periods, so that nights raise no false alarms
            gap = min(times[row] - own.time, period) if own.scored and own.time > -1e11 else 0.0
            keep = 1 - gap / (3 * period + 20 * gap)
            own.events, own.seconds, own.time = (
                own.events * keep + 1,
                own.seconds * keep + gap,
                times[row],
            )
            share = min(amount / period * own.seconds / own.events, 1.0)
        held = own.scored - own.oldest
        wanted = min(share * math.exp(-own.debt / 10), 1.0) * (held + 1)
        while own.above > wanted:
            own.bar += 1
            own.above -= counts[own.bar]
        while own.bar and own.above + counts[own.bar] <= wanted:
            own.above += counts[own.bar]
            own.bar -= 1
        at = bin_of(scores[row])
        higher, equal = (own.above, counts[at]) if at == own.bar else (0, 0)
        is_flagged = at >= own.bar and higher + uniform(own.scored) * (equal + 1) < wanted
        # Until there are enough scores to rank it among, an event that is likelier than not is flagged.
        is_flagged |= own.scored * share < 1 and scores[row] > 0.5 and own.debt < 0.5
        out[row] = 0.0 if is_flagged else 2.0
        own.debt = min(max(own.debt + is_flagged - share, -_MOST_DEBT), _MOST_DEBT)
        while own.scored - own.oldest >= min(
            max(_ALERTS_REMEMBERED / (share + 1e-12), 500), RECENT
        ):
            leaving, own.oldest = budget.recent[own.oldest % RECENT], own.oldest + 1
            counts[leaving], own.above = counts[leaving] - 1, own.above - (leaving > own.bar)
        budget.recent[own.scored % RECENT], own.scored = at, own.scored + 1
        counts[at], own.above = counts[at] + 1, own.above + (at > own.bar)
