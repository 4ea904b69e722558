"""What each id has done: how busy it has been, its usual amounts, and the labels that it has had.

Each id column has a seat, and seat 0 is the whole stream. An event's features are a block of
positive numbers for each seat. They are kept as one-byte codes of their logarithms, where 0 is
missing. Labels count as the stream's first one, or as any other.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .clock import CLOCK
from .features import Input, bucket_of
from .jit import inline, kernel
from .maths import fill, quick_exp, scramble
from .shapes import Array, Shape, record
from .terms import hash_bytes
from .vectors import DOUBLES, load, store

SEATS, PROFILES = 11, 5
HALF_LIVES = np.array([32.0, 256.0, 2048.0, 16_384.0, 131_072.0])  # in ticks
KEEPS = np.array([0.5, 0.9, 0.999])  # what each of an id's labels leaves of those before it
_TIMES, _KEEPS = len(HALF_LIVES), len(KEEPS)
_RATES = np.pad(-math.log(2) / HALF_LIVES, (0, DOUBLES - _TIMES))
_DOUBT = 2.0  # labels' worth of the stream's own odds in each id's
_PROFILE_MEMORY = 200.0  # events

# Where each kind of feature starts in a block. A profile has a ratio, a z-score and a trend.
EVENTS, GAP, BY_TIME, BY_LABELS, LABELS, LATEST, LEADING, PROFILE = 0, 5, 6, 11, 14, 15, 16, 17
TOGETHER = PROFILE + 3 * PROFILES  # the events and the odds with the id in each earlier seat
BLOCK = TOGETHER + 2 * (SEATS - 2)
PARTS = 2 + PROFILES + SEATS - 2  # that stand or fall together: activity, labels, profiles, pairs
TIME_OF_DAY, WEEKDAY, PAIRS_ODDS = range(PROFILE, PROFILE + 3)  # in seat 0, which has no profiles

# An id's tallies. The first part is laid out like a block, and counts the stream's first label.
OTHERS = PROFILE - BY_TIME  # added to a place, for the other labels
_LEAD = GAP  # by how many votes the leading class is ahead
MOMENTS = LABELS + OTHERS  # for each profile: its events, mean, variance and recent mean
TALLIES = MOMENTS + 4 * PROFILES
ID = record(hash="u8", active="f8", passed="f8")
BOOK = record(held="i8", most="i8", seats="i8", profiles="i8", first="f8", other="f8")
SEAT = record(column="i8", salt="u8", hash="u8", entry="u4")


class History(NamedTuple):
    """Entry 0 stands for an id that is not held, and stays empty."""

    clock: Annotated[Array, Shape(1, dtype=CLOCK)]
    book: Annotated[Array, Shape(1, dtype=BOOK)]
    seats: Annotated[Array, Shape(SEATS, dtype=SEAT)]
    profiled: Annotated[Array, Shape(PROFILES, dtype="i8")]
    ids: Annotated[Array, Shape("ids", dtype=ID)]
    tallies: Annotated[Array, Shape("ids", TALLIES, dtype="f4")]
    buckets: Annotated[Array, Shape("id_buckets", dtype="u4", scratch=True)]
    fading: Annotated[Array, Shape(2, DOUBLES, scratch=True)]
    features: Annotated[Array, Shape(SEATS, BLOCK, dtype="f4", scratch=True)]


# A float's own bits are a logarithm. Odds and ratios get 16 codes for each doubling, and counts 8.
_COUNT, _RATIO = (20, 121 * 8), (19, 119 * 16)
_SCALES = np.array(
    [_COUNT] * BY_TIME + [_RATIO] * (LABELS - BY_TIME) + [_COUNT] * 3
    + [_RATIO] * 3 * PROFILES + [_COUNT, _RATIO] * (SEATS - 2),
    np.int32,
).T.copy()  # fmt: skip


@kernel
def encode(history: History, codes: Array) -> None:
    for seat in range(history.book[0].seats):
        features, block = history.features[seat], codes[seat * BLOCK :]
        for at in range(TOGETHER + 2 * max(seat - 1, 0)):
            bits = np.float32(features[at]).view(np.int32)
            code = min(max((bits >> _SCALES[0, at]) - _SCALES[1, at], 1), 255)
            block[at] = code if bits >= 0 else 0


@inline
def number_in(rows: Input, row: int, column: int) -> float:
    at = rows.number_at[column]
    return rows.numbers[row, at] if at >= 0 else np.nan


@inline
def string_in(rows: Input, row: int, column: int) -> Any:
    """Its hash, or 0 if there is none."""
    at = rows.string_at[column]
    if at < 0 or rows.spans[row, at, 1] <= rows.spans[row, at, 0]:
        return np.uint64(0)
    return hash_bytes(rows.text, rows.spans[row, at, 0], rows.spans[row, at, 1])


@kernel
def find_ids(history: History, rows: Input, row: int, adds: bool) -> None:
    """Take a row's ids in hand: each seat's `hash`, or 0 if it has none, and its `entry`."""
    book = history.book[0]
    for s in range(book.seats):
        seat, value = history.seats[s], np.uint64(1)
        if s:
            x, value = number_in(rows, row, seat.column), string_in(rows, row, seat.column)
            value = value if math.isnan(x) else ~np.float64(x + 0.0).view(np.uint64)
        seat.hash = scramble(value + seat.salt) if value else np.uint64(0)
    for s in range(book.seats):
        seat = history.seats[s]
        bucket = bucket_of(history.buckets, history.ids, seat.hash)
        if adds and seat.hash and not history.buckets[bucket] and book.held < book.most:
            history.buckets[bucket], history.ids[book.held].hash = book.held, seat.hash
            book.held += 1
        seat.entry = history.buckets[bucket]


@inline
def _fade(history: History, which: int, ticks: float) -> None:
    store(history.fading, (which, 0), quick_exp(load(_RATES, 0) * max(ticks, 0.0)))


@inline
def odds_ratio(book: Any, first: float, other: float) -> float:
    """The odds of the other labels by these counts, against their odds in the whole stream."""
    usual = (book.other + 1) / (book.first + book.other + 2)
    return (other * (1 / usual) + _DOUBT) / (first * (1 / (1 - usual)) + _DOUBT)


@inline
def _profile(moments: Array, x: float, features: Array, observes: bool) -> None:
    """Welford's update, with a short enough memory and reach that a wild value is soon gone."""
    if not abs(x) < 1e18:
        return
    events, mean, variance, recent = moments[0], moments[1], moments[2], moments[3]
    spread = math.sqrt(variance + 0.25 * mean * mean / (events * events + 1)) + 1e-30
    z = min(max((x - mean) / spread, -1e3), 1e3)
    recent = recent + (x - recent) * 0.3 if events else x
    if events:
        features[1] = z + math.sqrt(z * z + 1)
        if mean > 0:
            features[0], features[2] = max(x / mean, 0.0), max(recent / mean, 0.0)
    if observes:
        distance = x - mean if events < 3 or not variance else spread * min(max(z, -3.0), 3.0)
        share = 1 / min(events + 1, _PROFILE_MEMORY)
        moments[0], moments[1], moments[3] = events + 1, mean + distance * share, recent
        moments[2] = (variance + distance * distance * share) * (1 - share)


@kernel
def _make_up_for(history: History, seat: int, lost: float, pace: float, passed: float) -> None:
    """Work an id's odds out again, as if the assumed labels of the last `lost` ticks had come.

    A job that starts from a model file has no waiting events. So for one wait, it hears reports but
    no assumed labels, and would take every reported id for far worse than it is.
    """
    book, entry, features = history.book[0], history.seats[seat].entry, history.features[seat]
    tallies, quiet = history.tallies[entry], min(passed - history.ids[entry].passed, lost)
    for at in range(BY_TIME, LABELS):
        if at < BY_LABELS:
            rate, left = _RATES[at - BY_TIME], history.fading[1, at - BY_TIME]
            more = pace * math.expm1(rate * lost) / rate
        else:
            left = KEEPS[at - BY_LABELS] ** (pace * quiet)
            more = (1 - left) / (1 - KEEPS[at - BY_LABELS])
        first = tallies[at] * left + more * (book.first > book.other)
        other = tallies[at + OTHERS] * left + more * (book.first <= book.other)
        features[at] = odds_ratio(book, first, other)


@kernel
def recall(
    history: History, rows: Input, row: int, active: float, passed: float, observes: bool
) -> None:
    """Write the `features` of the ids in hand, where -1 is missing. It may then count the event."""
    book, silence = history.book[0], max(passed - history.clock[0].labelled_at, 0.0)
    busy, told, clock = history.fading[0], history.fading[1], history.clock[0]
    lost = clock.labelled_at - clock.learned_at if clock.learned_at else 0.0
    for s in range(book.seats):
        seat, features = history.seats[s], history.features[s]
        fill(features, BLOCK, -1.0)
        if not seat.hash:
            continue
        id_, tallies = history.ids[seat.entry], history.tallies[seat.entry]
        counts = observes and seat.entry > 0
        _fade(history, 0, active - id_.active)
        _fade(history, 1, passed - id_.passed)
        features[GAP] = max(active - id_.active, 0.0) if tallies[_TIMES - 1] else 1e9
        for t in range(_TIMES):
            features[EVENTS + t] = tallies[EVENTS + t] * busy[t]
            first, other = tallies[BY_TIME + t] * told[t], tallies[BY_TIME + t + OTHERS] * told[t]
            features[BY_TIME + t] = odds_ratio(book, first, other)
        # While no labels come, an id's latest ones fade as if it had had its usual number.
        pace = features[EVENTS + _TIMES - 1] / min(active + 1, 1.44 * HALF_LIVES[-1])
        for k in range(_KEEPS):
            left = 1 / (1 + (silence * pace * (1 - KEEPS[k])) ** 2)
            first, other = tallies[BY_LABELS + k] * left, tallies[BY_LABELS + k + OTHERS] * left
            features[BY_LABELS + k] = odds_ratio(book, first, other)
        if lost > HALF_LIVES[0]:
            _make_up_for(history, s, lost, pace, passed)
        features[LABELS] = tallies[LABELS]
        for at in LATEST, LEADING:  # a power of two for each class
            features[at] = (1 << np.int64(tallies[at])) / 64
        for p in range(book.profiles if s else 0):
            x = number_in(rows, row, history.profiled[p])
            _profile(tallies[MOMENTS + 4 * p :], x, features[PROFILE + 3 * p :], counts)
        if counts:
            id_.active = active
            for t in range(_TIMES):
                tallies[EVENTS + t] = features[EVENTS + t] + 1
    stream = history.features[0]  # whose slow counts would only tell its age
    stream[LABELS] = stream[EVENTS + 2] = stream[EVENTS + 3] = stream[EVENTS + 4] = -1.0


@kernel
def reveal(history: History, is_other: bool, ago: float) -> None:
    """Count a label for the ids in hand or, unless `ago` is negative, take back one of that age."""
    book, clock, side = history.book[0], history.clock[0], OTHERS * is_other
    adds, sign = ago < 0, 1.0 if ago < 0 else -1.0
    told, worth = history.fading[0], history.fading[1]
    _fade(history, 1, ago)
    book.first = max(book.first * (1 - 1e-6) + sign * (not is_other), 0.0)
    book.other = max(book.other * (1 - 1e-6) + sign * is_other, 0.0)
    clock.labelled_at = clock.passed
    for s in range(book.seats):
        entry = history.seats[s].entry
        if not entry:
            continue
        id_, tallies = history.ids[entry], history.tallies[entry]
        _fade(history, 0, clock.passed - id_.passed)
        id_.passed = clock.passed
        for at in range(BY_TIME, LABELS):
            keep = told[at - BY_TIME] if at < BY_LABELS else KEEPS[at - BY_LABELS] if adds else 1.0
            tallies[at] = tallies[at] * keep if tallies[at] > 1e-20 else 0.0
            tallies[at + OTHERS] = (
                tallies[at + OTHERS] * keep if tallies[at + OTHERS] > 1e-20 else 0.0
            )
            change = sign * (worth[at - BY_TIME] if at < BY_LABELS else 1.0)
            tallies[at + side] = max(tallies[at + side] + change, 0.0)
        tallies[LABELS] = max(tallies[LABELS] + sign, 0.0)


@inline
def count_class(history: History, label: int) -> None:
    """Each id's latest class, and its leading one by Boyer and Moore's vote. Both count from 1."""
    for s in range(history.book[0].seats):
        if history.seats[s].entry:
            tallies = history.tallies[history.seats[s].entry]
            tallies[LATEST] = label + 1
            if not tallies[_LEAD]:
                tallies[LEADING] = label + 1
            tallies[_LEAD] = min(tallies[_LEAD] + (1 if tallies[LEADING] == label + 1 else -1), 8)


def decoded(at: Any, code: Any) -> Any:
    """The middle of the features that get this code at this place in a block."""
    shift, least = _SCALES[:, at]
    return ((2 * (code + least) + 1) << (shift - 1)).astype(np.int32).view(np.float32)
