"""Decides what each message is, and what is learned when, for events and labels that share ids."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .jit import Entry, inline, kernel
from .maths import scramble
from .shapes import Array, Shape, record
from .terms import hash_bytes
from .work import LEARN, RETRACT, REVEAL, REVEALED, SCORE, STEP

WAITING, EARLY_LABEL, JOINED = range(3)
# All that is known of an id from one message on. `deadline` rises with `number`. `event` is the
# number of the entry that holds the event, and `revealed` is when its label joined the history.
ENTRY = record(
    number="i8", hash="u8", deadline="f8", time="f8", revealed="f8", event="i8",
    layout="i8", offset="i8", label="i4", kind="u1",
)  # fmt: skip
REMEMBERED = 1_000_000  # entries whose wait has ended, so that a late label can be told as such
COUNTS = (
    "waiting", "joined", "expired", "assumed", "early_labels", "unmatched_labels",
    "repeated_labels", "corrected_labels", "late_labels", "late_corrections",
    "repeated_events", "events_without_id",
)  # fmt: skip
BOOK = record(last="i8", ended="i8", **dict.fromkeys(COUNTS, "i8"))
RULES = record(
    wait="f8",
    least_deadline="f8",
    assumed="i8",
    reveals="?",
    reveals_own="?",
    taken="i8",
    ends_waits="?",
)
MADE = record(steps="i8", added="i8", recalled="i8", due="i8")
# What a message may be, and then what it turned out to be.
EVENT, REPORT, FROM_LABELS, REFUSED = range(4)
LABEL, TOO_LATE, ALREADY_LEARNED, INCOMPLETE, UNFIT = range(4, 9)
AGES = 256  # of labels, eight bins for each doubling of the seconds since their events


class Round(NamedTuple):
    """A stretch of messages. Each distinct id in it has a place in `latest`, or -1 if it is missing."""

    book: Annotated[Array, Shape(1, dtype=BOOK)]
    rules: Annotated[Array, Shape(1, dtype=RULES)]
    ages: Annotated[Array, Shape(AGES, dtype="i8")]
    latest: Annotated[Array, Shape("ids", dtype=ENTRY)]
    kinds: Annotated[Array, Shape("rows", dtype="u1")]
    unfit: Annotated[Array, Shape("rows", dtype="?")]
    places: Annotated[Array, Shape("rows", dtype="i8")]
    times: Annotated[Array, Shape("rows")]
    labels: Annotated[Array, Shape("rows", dtype="i8")]
    # The entries whose waits may end, with room for this round's own after them.
    due: Annotated[Array, Shape("due", dtype=ENTRY)]
    due_places: Annotated[Array, Shape("due", dtype="i8")]
    made: Annotated[Array, Shape(1, dtype=MADE)]
    steps: Annotated[Array, Shape("steps", dtype=STEP)]
    added: Annotated[Array, Shape("rows", dtype=ENTRY)]
    added_rows: Annotated[Array, Shape("rows", dtype="i8")]
    recalled: Annotated[Array, Shape("steps", dtype="i8")]  # events' numbers. Their rows follow.


@Entry
def hash_ids(text: Array, spans: Array, hashes: Array) -> None:
    for row in range(len(spans)):
        start, end = spans[row, 0], spans[row, 1]
        hashes[row] = scramble(hash_bytes(text, start, end)) if end > start else np.uint64(0)


@Entry
def look_up(index: Array, hashes: Array, numbers: Array, stores: bool) -> None:
    """Read or store each hash's number. `index` holds pairs of the two, and has room to spare."""
    mask = np.uint64(len(index) - 1)
    for i in range(len(hashes)):
        at = hashes[i] & mask
        while index[at, 0] and index[at, 0] != hashes[i]:
            at = (at + np.uint64(1)) & mask
        if stores:
            index[at, 0], index[at, 1] = hashes[i], numbers[i]
        numbers[i] = index[at, 1]


@inline
def _step(round_: Round, action: int, row: int, label: int, weight: float) -> None:
    step = round_.steps[round_.made[0].steps]
    step.action, step.row, step.label, step.weight = action, row, label, weight
    round_.made[0].steps += 1


@kernel
def _row_of(round_: Round, event: int) -> int:
    made = round_.made[0]
    own = event - (round_.book[0].last - made.added) - 1
    if own >= 0:
        return round_.added_rows[own]
    round_.recalled[made.recalled] = event
    made.recalled += 1
    return len(round_.kinds) + made.recalled - 1


@kernel
def _add(round_: Round, row: int, kind: int, label: int) -> None:
    book, rules, made, place = round_.book[0], round_.rules[0], round_.made[0], round_.places[row]
    entry, book.last = round_.latest[place], book.last + 1
    entry.number, entry.kind, entry.label = book.last, kind, label
    entry.deadline = max(round_.times[row] + rules.wait, rules.least_deadline)
    if kind != JOINED:
        entry.event, entry.time = book.last * (kind == WAITING), round_.times[row]
    round_.added[made.added], round_.added_rows[made.added] = round_.latest[place], row
    made.added += 1
    if book.last == book.ended + 1 + made.due - round_.rules[0].taken:
        round_.due[made.due], round_.due_places[made.due] = round_.latest[place], place
        made.due += 1


@kernel
def _end_waits(round_: Round, now: float) -> None:
    book, rules = round_.book[0], round_.rules[0]
    while (
        rules.ends_waits
        and rules.taken < round_.made[0].due
        and round_.due[rules.taken].deadline <= now
    ):
        entry, latest = round_.due[rules.taken], round_.latest[round_.due_places[rules.taken]]
        book.ended, rules.taken = entry.number, rules.taken + 1
        if entry.kind == EARLY_LABEL:
            book.unmatched_labels += latest.number == entry.number
        elif entry.kind == WAITING:
            if latest.label < 0:
                book.expired += rules.assumed < 0
                book.assumed += rules.assumed >= 0
                book.waiting -= 1
            if rules.assumed >= 0:
                action = LEARN if math.isnan(latest.revealed) else LEARN | REVEALED
                label = rules.assumed if latest.label < 0 else latest.label
                _step(round_, action, _row_of(round_, entry.number), label, 0.0)


@kernel
def _take_label(round_: Round, row: int) -> int:
    book, rules, entry = round_.book[0], round_.rules[0], round_.latest[round_.places[row]]
    label, now, holds = round_.labels[row], round_.times[row], rules.assumed >= 0
    is_known = entry.number > max(book.ended - REMEMBERED * (entry.kind != EARLY_LABEL), 0)
    if is_known and entry.label == label:
        book.repeated_labels += 1
        return LABEL
    if not is_known or entry.kind == EARLY_LABEL:
        book.corrected_labels += is_known
        book.early_labels += not is_known
        _add(round_, row, EARLY_LABEL, label)
        return LABEL
    if entry.label < 0:
        round_.ages[min(int(8 * math.log2(max(now - entry.time, 0.0) + 1)), AGES - 1)] += 1
    if entry.event <= book.ended and entry.label < 0:
        book.late_labels += 1
        return TOO_LATE
    if entry.label >= 0 and (entry.event <= book.ended or not holds):
        book.late_corrections += 1
        return ALREADY_LEARNED
    book.corrected_labels += entry.label >= 0
    book.joined, book.waiting = book.joined + (entry.label < 0), book.waiting - (entry.label < 0)
    if not holds:
        _step(round_, LEARN, _row_of(round_, entry.event), label, 0.0)
    elif rules.reveals:
        event = _row_of(round_, entry.event)
        if not math.isnan(entry.revealed):
            _step(round_, RETRACT, event, entry.label, now - entry.revealed)
        _step(round_, REVEAL, event, label, 0.0)
        entry.revealed = now
    _add(round_, row, JOINED, label)
    return LABEL


@kernel
def _take_event(round_: Round, row: int, entry: Any) -> None:
    book, rules, label = round_.book[0], round_.rules[0], round_.labels[row]
    has_id, holds = round_.places[row] >= 0, rules.assumed >= 0
    is_known = has_id and entry.number > book.ended
    if is_known and entry.kind == EARLY_LABEL:
        book.joined += label < 0
        book.repeated_labels += label == entry.label
        book.corrected_labels += label >= 0 and label != entry.label
        label = entry.label if label < 0 else label
        if not holds:
            _add(round_, row, JOINED, label)
    elif is_known:
        book.repeated_events, has_id = book.repeated_events + 1, False
    elif label < 0:
        book.waiting, book.events_without_id = (
            book.waiting + has_id,
            book.events_without_id + (not has_id),
        )
    if not (has_id and (label < 0 or holds)):
        _step(round_, SCORE | LEARN * (label >= 0), row, label, 0.0)
        return
    reveals = label >= 0 and rules.reveals_own
    entry.revealed = round_.times[row] if reveals else np.nan
    _add(round_, row, WAITING, label)
    _step(round_, SCORE, row, -1, 0.0)
    if reveals:
        _step(round_, REVEAL, row, label, 0.0)


@Entry
def decide(round_: Round, until: float) -> None:
    """Fill in the steps, all but their weights. Waits that end by `until` end after the messages."""
    for row in range(len(round_.kinds)):
        _end_waits(round_, round_.times[row])
        kind, place, has_label = round_.kinds[row], round_.places[row], round_.labels[row] >= 0
        entry = round_.latest[max(place, 0)]
        is_waiting = entry.number > round_.book[0].ended and entry.kind != EARLY_LABEL
        if kind == REFUSED:
            continue
        if has_label and place >= 0 and (kind != EVENT or is_waiting):
            round_.kinds[row] = _take_label(round_, row)
        elif kind == FROM_LABELS or round_.unfit[row]:
            round_.kinds[row] = INCOMPLETE if kind == FROM_LABELS else UNFIT
        else:
            round_.kinds[row] = EVENT
            _take_event(round_, row, entry)
    _end_waits(round_, until)
