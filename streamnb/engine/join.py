"""Joins late labels to their events by id.

With an assumed class, every event is learned when its wait ends, labelled or not. Learning the
reported ones sooner would show the model too many of them, and inflate its scores.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from streamnb.errors import StreamNBError
from streamnb.features.rows import Rows
from streamnb.features.tables import as_list
from streamnb.features.values import Flat, is_missing, text_of
from streamnb.kernels.judge import GUESS
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, SCORE, STEP

from .ledger import EARLY_LABEL, JOINED, WAITING, Ledger, WaitingEntry
from .messages import Column, Messages
from .plan import Plan, new_plan

COUNTS = (
    "waiting", "joined", "expired", "assumed", "early_labels", "unmatched_labels",
    "repeated_labels", "repeated_events", "events_without_id",
)  # fmt: skip
_MOST_DUE = 8192  # entries that end their wait in one plan, which bounds memory after a long gap


class Stored(msgspec.Struct, array_like=True, gc=False):
    """An event as it was scored."""

    features: Flat
    weight: float
    guess: tuple[int, float, int, int, int]
    probabilities: tuple[float, ...]


class Join:
    def __init__(self, ledger: Ledger, wait: float, assumed: int) -> None:
        self.ledger, self.wait, self.assumed = ledger, wait, assumed
        self.last = self.ended = 0  # the newest entry, and the newest whose wait has ended
        self.least_deadline = -np.inf  # deadlines must rise, even if the wait has been shortened
        self.counts = Counter(dict.fromkeys(COUNTS, 0))
        self._decode = msgspec.msgpack.Decoder(Stored).decode

    def is_needed(self, messages: Messages, bare: Array) -> bool:
        """Labelled events need no join, unless something is waiting."""
        plain = (messages.labels >= 0) & ~messages.only_labels & ~bare
        return self.ended < self.last or self.assumed >= 0 or not plain.all()

    def is_due(self, now: float) -> bool:
        return self.ended < self.last and bool(self.ledger.following(self.ended, now, 1))

    def rounds(
        self,
        messages: Messages,
        bare: Array,
        unfit: Mapping[int, str],
        now: float,
        ends_waits: bool,
    ) -> Iterator[Round]:
        """Rounds that cover the messages. Each must be closed before the next is asked for.

        A round is shorter than the wait, so that nothing both starts and ends its wait in one.
        """
        assert messages.ids is not None
        ids = _as_keys(messages.ids)
        times, start = messages.times, 0
        while True:
            until = times[-1] if len(times) else now
            due = (
                self.ledger.following(self.ended, until, _MOST_DUE)
                if ends_waits and self.ended < self.last
                else []
            )
            horizon = times[start] + self.wait if len(times) else np.inf
            if len(due) == _MOST_DUE:
                horizon = min(horizon, due[-1].deadline)
            stop = max(int(np.searchsorted(times, horizon)), start)
            round_ = Round(self, messages, start, stop, ids, due)
            for at in range(start, stop):
                round_.take(at, bool(bare[at]), unfit.get(at))
            if stop == start:
                round_.end_waits(times[start] if len(times) else now)
            yield round_
            if (start := stop) == len(times) and (len(times) or len(due) < _MOST_DUE):
                return

    def summary(self) -> dict[str, Any]:
        counts = self.counts
        decided = counts["joined"] + counts["expired"] + counts["assumed"] + counts["waiting"]
        return {**counts, "join_rate": counts["joined"] / decided if decided else None}

    def export(self) -> dict[str, Any]:
        return {"last": self.last, "ended": self.ended, "counts": self.counts}

    def restore(self, header: Mapping[str, Any], assumed: int) -> None:
        self.assumed = assumed
        self.last, self.ended, self.counts = (
            header["last"],
            header["ended"],
            Counter(header["counts"]),
        )
        if newest := self.ledger.following(self.last - 1, np.inf, 1):
            self.least_deadline = newest[0].deadline
        if self.ended < self.last and self.ledger.last() < self.last:
            raise StreamNBError(
                f"{self.ledger.path} has lost waiting events that the checkpoint needs"
            )


def _as_keys(ids: Column) -> list[str | None]:
    """Ids as the ledger holds them. SQLite would end a text at a NUL."""
    if not isinstance(ids, list) and ids.dtype.is_integer():
        return ids.cast(str).to_list()
    return [None if is_missing(i) else text_of(i).replace("\0", "\u2400") for i in as_list(ids)]


class Round:
    """Decides what each message in a stretch is, and what is learned when."""

    def __init__(
        self,
        join: Join,
        messages: Messages,
        start: int,
        stop: int,
        ids: list[Any],
        due: list[WaitingEntry],
    ) -> None:
        self.join, self.messages, self.start, self.stop, self.ids = join, messages, start, stop, ids
        self.due, self.counts = deque(due), join.counts
        self.times, self.labels = (
            messages.times[start:stop].tolist(),
            messages.labels[start:stop].tolist(),
        )
        self.only_labels = messages.only_labels[start:stop].tolist()
        weights = messages.weights
        self.weights = [1.0] * (stop - start) if weights is None else weights[start:stop].tolist()
        wanted = {*ids[start:stop], *(entry.id for entry in due if entry.kind != JOINED)} - {None}
        known = join.ledger.about(wanted, join.ended) if join.ended < join.last else []
        self.latest = {entry.id: entry for entry in known}
        self.steps: list[tuple[int, int, int, int, float]] = []
        self.recalled: list[tuple[Stored, int]] = []
        self.added: list[WaitingEntry] = []
        self.rows_of: dict[int, int] = {}  # the rows of the entries that start waiting here
        self.not_events: list[int] = []

    def take(self, at: int, bare: bool, unfit: str | None) -> None:
        row, key = at - self.start, self.ids[at]
        label, now = self.labels[row], self.times[row]
        if self.due:
            self.end_waits(now)
        if at in self.messages.errors:
            return
        entry = self.latest.get(key)
        known_event = entry is not None and entry.kind != EARLY_LABEL
        if self.only_labels[row] or (label >= 0 and key is not None and (bare or known_event)):
            if label < 0 or key is None:
                self.messages.errors[at] = f"the {'label' if label < 0 else 'id'} is missing"
            else:
                self.not_events.append(at)
                self._take_label(key, entry, label, now)
        elif unfit:
            self.messages.errors[at] = unfit
        else:
            self._take_event(row, key, entry, label, now)

    def _take_label(self, key: str, entry: WaitingEntry | None, label: int, now: float) -> None:
        if entry is None:
            self.counts["early_labels"] += 1
            self._add(key, EARLY_LABEL, now, label)
        elif entry.kind != WAITING or entry.label >= 0:
            self.counts["repeated_labels"] += 1
        else:
            self.counts["joined"] += 1
            self.counts["waiting"] -= 1
            self._add(key, JOINED, now, label)
            if self.join.assumed < 0:
                self._learn(entry, label)

    def _take_event(
        self, row: int, key: str | None, entry: WaitingEntry | None, label: int, now: float
    ) -> None:
        holds = self.join.assumed >= 0
        if entry is not None and entry.kind == EARLY_LABEL:
            self.counts["joined" if label < 0 else "repeated_labels"] += 1
            label = entry.label if label < 0 else label
            if not holds:
                self._add(entry.id, JOINED, now, label)
        elif entry is not None:
            self.counts["repeated_events"] += 1
            key = None
        elif label < 0:
            self.counts["events_without_id" if key is None else "waiting"] += 1
        if key is not None and (label < 0 or holds):
            self.rows_of[self._add(key, WAITING, now, label)], label = row, -1
        self.steps.append((SCORE | LEARN * (label >= 0), row, 0, label, self.weights[row]))

    def end_waits(self, now: float) -> None:
        while self.due and self.due[0].deadline <= now:
            entry = self.due.popleft()
            self.join.ended, latest = entry.number, self.latest.get(entry.id, entry)
            alone = latest.number == entry.number
            if alone:
                self.latest.pop(entry.id, None)
            if entry.kind == EARLY_LABEL:
                self.counts["unmatched_labels"] += alone
            elif entry.kind == WAITING:
                label = latest.label
                if label < 0:
                    label = self.join.assumed
                    self.counts["expired" if label < 0 else "assumed"] += 1
                    self.counts["waiting"] -= 1
                if self.join.assumed >= 0:
                    self._learn(entry, label)

    def _add(self, key: str, kind: int, now: float, label: int) -> int:
        self.join.last += 1
        deadline = max(now + self.join.wait, self.join.least_deadline)
        self.latest[key] = entry = WaitingEntry(self.join.last, key, kind, deadline, label, None)
        self.added.append(entry)
        return entry.number

    def _learn(self, entry: WaitingEntry, label: int) -> None:
        if entry.event is None:
            row = self.rows_of[entry.number]
            weight = self.weights[row]
        else:
            stored = self.join._decode(entry.event)
            row, weight = self.stop - self.start + len(self.recalled), stored.weight
            self.recalled.append((stored, label))
        self.steps.append((LEARN, row, 0, label, weight))

    def plan(self, class_of_label: Array) -> Plan:
        """`class_of_label` gives each label's place among the model's classes, or -1."""
        plan = new_plan(
            self.messages.rows.take(slice(self.start, self.stop)), np.array(self.steps, STEP)
        )
        if self.recalled:
            guesses = np.array([stored.guess for stored, _ in self.recalled], GUESS)
            places = class_of_label.tolist()
            guesses["probability"] = [
                stored.probabilities[places[label]]
                if 0 <= places[label] < len(stored.probabilities)
                else 0
                for stored, label in self.recalled
            ]
            plan.attach(
                [Rows.of_events([stored.features for stored, _ in self.recalled])], [guesses]
            )
        return plan

    def close(self, plan: Plan, probabilities: Array) -> None:
        """Store the new entries, now that their events have been scored."""
        rows = np.fromiter(self.rows_of.values(), np.int64)
        columns = (
            plan.rows.take(rows).events(),
            [self.weights[row] for row in self.rows_of.values()],
            plan.guesses[rows].tolist(),
            zip(*np.fmax(probabilities[rows], 0).T.tolist(), strict=True)
            if probabilities.size
            else repeat(()),
        )
        events = map(msgspec.msgpack.Encoder().encode, map(Stored, *columns, strict=False))
        for entry in self.added:
            entry.event = next(events) if entry.kind == WAITING else None
        self.join.ledger.add(self.added)
