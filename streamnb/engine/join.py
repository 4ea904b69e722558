"""Joins late labels to their events by id.

With an assumed class, every event is learned when its wait ends, labelled or not. Learning the
reported ones sooner would show the model too many of them, and inflate its scores. A report joins
the history of its event's ids at once all the same.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamnb.errors import StreamNBError
from streamnb.kernels import joining
from streamnb.kernels.joining import AGES, BOOK, COUNTS, ENTRY, MADE, RULES, WAITING
from streamnb.kernels.judge import GUESS
from streamnb.kernels.reference import call
from streamnb.kernels.shapes import Array, concatenated
from streamnb.kernels.work import LEARN, RETRACT, STEP
from streamnb.limits import MAX_CELLS

from .ledger import Ledger
from .messages import Messages
from .migration import move_waiting_events
from .plan import Plan, hashes_of, keep_with_events, new_plan

_MOST_DUE = 32_768  # entries that end their wait in one plan, which bounds memory after a long gap


class Join:
    """If it `reveals`, the model has a history, which is to hear of each label as it comes."""

    def __init__(
        self, ledger: Ledger, wait: float, assumed: int, reveals: bool, delays: bool
    ) -> None:
        self.ledger, self.wait, self.assumed = ledger, wait, assumed
        self.reveals, self.delays = reveals, delays
        self.book, self.ages = np.zeros(1, BOOK), np.zeros(AGES, np.int64)
        self.least_deadline = -np.inf  # deadlines must rise, even if the wait has been shortened
        self.width = 1  # the most cells that an event has had lately
        self._next_deadline = -np.inf  # no wait ends before it

    @property
    def last(self) -> int:
        """The number of the newest entry."""
        return int(self.book["last"][0])

    @property
    def ended(self) -> int:
        """The number of the newest entry whose wait has ended."""
        return int(self.book["ended"][0])

    def is_needed(self, messages: Messages, reports: Array) -> bool:
        """Labelled events need no join, unless something is waiting."""
        plain = (messages.labels >= 0) & ~messages.only_labels & ~reports
        return self.ended < self.last or self.assumed >= 0 or not plain.all()

    def is_due(self, now: float) -> bool:
        return bool(len(self._due(now, 1)))

    def _due(self, until: float, most: int) -> Array:
        """The next entries, as far as their deadlines are reached by `until`."""
        entries, count = np.zeros(0, ENTRY), min(most, 256)
        while until >= self._next_deadline and self.ended < self.last:
            entries = self.ledger.entries(
                np.arange(self.ended, min(self.ended + count, self.last)) + 1
            )
            self._next_deadline = float(entries["deadline"][0])
            if len(entries) < count or count == most or entries["deadline"][-1] > until:
                break
            count = min(16 * count, most)
        return entries[: np.searchsorted(entries["deadline"], until, "right")]

    def rounds(
        self, messages: Messages, kinds: Array, unfit: Array, now: float, ends_waits: bool
    ) -> Iterator[Round]:
        """Rounds that cover the messages, and fill in their `kinds`. Close each before the next."""
        hashes, times, start = hashes_of(messages.ids), messages.times, 0
        until = times[-1] if len(times) else now
        self.width = max(
            len(messages.rows.number_names) + len(messages.rows.string_names), self.width
        )
        while True:
            most = min(max(MAX_CELLS // self.width, 256), _MOST_DUE)
            due = self._due(until if ends_waits else -np.inf, most)
            # If more waits end than one round may take, it stops at the last of its own.
            horizon = due["deadline"][-1] if len(due) == most else np.inf
            here = slice(start, max(int(np.searchsorted(times, horizon)), start))
            yield Round(
                self,
                messages,
                here,
                hashes[here],
                kinds[here],
                unfit[here],
                due,
                min(until, horizon),
                ends_waits,
            )
            start = here.stop
            if len(due) < most:
                return

    def wait_for(self, share: float) -> float:
        """The wait, in seconds, that would have caught this share of the labels so far."""
        return float(
            2 ** ((np.searchsorted(np.cumsum(self.ages), share * self.ages.sum()) + 1) / 8) - 1
        )

    def summary(self) -> dict[str, Any]:
        counts = {name: int(self.book[name][0]) for name in COUNTS}
        decided = counts["joined"] + counts["expired"] + counts["assumed"] + counts["waiting"]
        advice = {"wait_for_95_percent": self.wait_for(0.95)} if counts["late_labels"] else {}
        return {**counts, "join_rate": counts["joined"] / decided if decided else None, **advice}

    def export(self) -> dict[str, Any]:
        counts = {name: int(self.book[name][0]) for name in COUNTS}
        return {
            "last": self.last,
            "ended": self.ended,
            "counts": counts,
            "ages": self.ages.tolist(),
        }

    def restore(self, header: Mapping[str, Any]) -> None:
        """Go back to where a checkpoint stood, or with an empty `header` to the start."""
        for name, count in ({"last": 0, "ended": 0} | header.get("counts", {})).items():
            self.book[name] = header.get(name, count)
        self.ages[:] = header.get("ages", 0)
        move_waiting_events(self.ledger, self.wait)
        self.ledger.rewind(self.last, self.ended)
        if not self.ledger.holds(self.ended + 1, self.last):
            raise StreamNBError(
                f"{self.ledger.folder} has lost waiting events that the checkpoint needs"
            )
        if self.ended < self.last:
            self.least_deadline = self.ledger.entries(np.array([self.last]))["deadline"][0]


class Round:
    """What is to be done for one stretch of messages."""

    def __init__(
        self, join: Join, messages: Messages, here: slice, hashes: Array, kinds: Array, unfit: Array,
        due: Array, until: float, ends_waits: bool,
    ) -> None:  # fmt: skip
        self.join, self.start, rows = join, here.start, len(hashes)
        ids, places = np.unique_inverse(
            np.concatenate([hashes, due["hash"], np.zeros(1, np.uint64)])
        )
        latest, rules, made = join.ledger.latest(ids), np.zeros(1, RULES), np.zeros(1, MADE)
        latest["hash"], made["due"] = ids, len(due)
        rules["wait"], rules["least_deadline"], rules["assumed"] = (
            join.wait,
            join.least_deadline,
            join.assumed,
        )
        rules["reveals"], rules["reveals_own"] = join.reveals, join.reveals and not join.delays
        rules["ends_waits"], most = ends_waits, 3 * rows + len(due)
        self.state = state = joining.Round(
            join.book, rules, join.ages, latest, kinds, unfit, np.where(hashes, places[:rows], -1),
            np.ascontiguousarray(messages.times[here]), np.ascontiguousarray(messages.labels[here]),
            concatenated([due, np.zeros(rows, ENTRY)]), np.r_[places[rows:-1], np.zeros(rows, np.int64)],
            made, np.zeros(most, STEP), np.zeros(rows, ENTRY), np.zeros(rows, np.int64), np.zeros(most, np.int64),
        )  # fmt: skip
        call(joining.decide, state, float(until))
        self.rows = messages.rows.take(here)
        self.weights = np.ones(rows) if messages.weights is None else messages.weights[here]

    def plan(self, class_of_label: Array) -> Plan:
        """`class_of_label` gives each label's place among the model's classes, or -1."""
        made, weights = self.state.made[0], self.weights
        plan = new_plan(self.rows, steps := self.state.steps[: made["steps"]])
        if made["recalled"]:
            rows = self.join.ledger.events(self.state.recalled[: made["recalled"]])
            guesses, shares = (
                rows.notes.pop("guesses").view(GUESS)[:, 0],
                rows.notes.pop("probabilities"),
            )
            is_judged = (steps["row"] >= plan.scored) & (steps["action"] & LEARN > 0)
            judged, classes = (
                steps["row"][is_judged] - plan.scored,
                class_of_label[steps["label"][is_judged]],
            )
            known = (classes >= 0) & (classes < shares.shape[1])
            guesses["probability"] = 0
            guesses["probability"][judged[known]] = shares[judged[known], classes[known]]
            weights = np.r_[weights, rows.notes.pop("weights")]
            plan.attach([rows], [guesses])
        steps["weight"] = np.where(
            steps["action"] == RETRACT, steps["weight"], weights[steps["row"]]
        )
        return plan

    def close(self, plan: Plan, probabilities: Array) -> None:
        """Store the new entries, now that their events have been scored."""
        added, join = self.state.added[: self.state.made["added"][0]], self.join
        if len(added):
            holders = np.flatnonzero((added["kind"] == WAITING) & (added["number"] > join.ended))
            rows = self.state.added_rows[holders]
            events = plan.rows.take(rows)
            keep_with_events(
                events, self.weights[rows], plan.guesses.take(rows), probabilities[rows]
            )
            join.ledger.add(added, holders, events, join.ended)
