"""Puts the history's features into words that an analyst can read."""

import math
from dataclasses import dataclass

import numpy as np

from streamnb.features.cells import WEEKDAYS
from streamnb.kernels import history
from streamnb.kernels.history import BLOCK, HALF_LIVES, KEEPS

from .building import ACTIVITY, FIRST_PAIR, FIRST_PROFILE, LABELS

_UNITS = {"weeks": 604_800, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"


def _holds_odds(seat: int, at: int) -> bool:
    of_a_pair = at >= history.TOGETHER and (at - history.TOGETHER) % 2 == 1
    return (
        history.BY_TIME <= at < history.LABELS or of_a_pair or (seat, at) == (0, history.PAIRS_ODDS)
    )


@dataclass(frozen=True)
class Wording:
    ids: list[str]
    profiles: list[str]
    classes: list[str]
    other: str  # what the labels' odds are for
    is_inverted: bool  # whether the history keeps them for the opposite class
    seconds_per_tick: float

    def part(self, seat: int, part: int) -> str:
        """A name for a part of the history, whatever the event."""
        who = f"each {self.ids[seat - 1]}" if seat else "the whole stream"
        if part in (ACTIVITY, LABELS):
            return f"how busy {who} is" if part == ACTIVITY else f"past labels of {who}"
        if not seat:
            return "time of day, and ids' odds"
        if part < FIRST_PAIR:
            return f"{self.profiles[part - FIRST_PROFILE]} against the {self.ids[seat - 1]}'s usual"
        return f"{self.ids[seat - 1]} with {self.ids[part - FIRST_PAIR]}"

    def _span(self, ticks: float) -> str:
        if not (seconds := ticks * self.seconds_per_tick):
            return f"{_rounded(ticks)} events"
        unit = next((name for name, size in _UNITS.items() if seconds >= 2 * size), "seconds")
        return f"{_rounded(seconds / _UNITS[unit])} {unit}"

    def feature(self, place: int, code: int) -> tuple[str, float | str | None]:
        """A sentence for one event's code at this place, and the value that it speaks of."""
        seat, at = divmod(place, BLOCK)
        who = f"this {self.ids[seat - 1]}" if seat else "the stream"
        value = float(history.decoded(at, np.int32(code))) if code > 1 else 0.0
        if self.is_inverted and _holds_odds(seat, at):
            value = 1 / max(value, 2**-8)
        shown, number = _rounded(value), float(f"{value:.3g}")
        odds = f"{shown} times the usual odds of {self.other}"
        if not code:
            return f"{who} has no history to go by", None
        if at < history.GAP:  # a count that fades is about that of 1.44 half-lives
            span = self._span(1.44 * HALF_LIVES[at])
            return f"{who} had about {shown} events in the last {span}", number
        if at == history.GAP:
            return (
                (f"{who} is new", None)
                if value > 2e7
                else (f"{who} was last seen {self._span(value)} ago", number)
            )
        if at < history.BY_LABELS:
            span = self._span(1.44 * HALF_LIVES[at - history.BY_TIME])
            return f"{who}'s labels of the last {span} show {odds}", number
        if at < history.LABELS:
            return (
                f"{who}'s last {1 / (1 - KEEPS[at - history.BY_LABELS]):,.0f} labels show {odds}",
                number,
            )
        if at == history.LABELS:
            return f"{who} has had {value:,.0f} labels", round(value)
        if at < history.PROFILE:
            label = ["unknown", *self.classes][round(math.log2(max(64 * value, 1)))]
            return (
                f"{who}'s {'latest' if at == history.LATEST else 'usual'} label is {label}",
                label,
            )
        if not seat:
            return self._of_the_stream(at, value)
        if at >= history.TOGETHER:
            pair = f"{who} with this {self.ids[(at - history.TOGETHER) // 2]}"
            if (at - history.TOGETHER) % 2:
                return f"{pair} shows {odds}", number
            return f"{pair} was seen {value:,.0f} times before", round(value)
        profile, kind = divmod(at - history.PROFILE, 3)
        name = self.profiles[profile]
        if kind == 1:
            z = math.sinh(math.log(max(value, 2**-8)))
            side = "above" if z > 0 else "below"
            return f"{name} is {_rounded(abs(z))} standard deviations {side} {who}'s usual", round(
                z, 1
            )
        return f"{name} {'has lately been' if kind else 'is'} {shown} times {who}'s usual", number

    def _of_the_stream(self, at: int, value: float) -> tuple[str, float | str]:
        if at == history.TIME_OF_DAY:
            hour = int(2 * (math.log2(value) + 6)) % 24
            return f"the hour is {hour} in UTC", hour
        if at == history.WEEKDAY:
            return f"the day is {(day := WEEKDAYS[int(math.log2(value))])}", day
        return f"its ids together give {self.other} odds of {_rounded(value**2)}", float(
            f"{value**2:.3g}"
        )
