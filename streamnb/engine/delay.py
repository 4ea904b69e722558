"""`--delay`: labels that came with their events are held back, as if they had come late."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamnb.features.rows import Rows, concatenate
from streamnb.kernels.shapes import Array, concatenated
from streamnb.kernels.work import SCORE
from streamnb.models.steps import put_in_learning, take_out_learning

from .migration import upgraded_guesses
from .plan import Plan


class _Held(NamedTuple):
    rows: Rows
    steps: Array
    guesses: Array
    due: Array

    def part(self, which: slice) -> _Held:
        return _Held(self.rows.take(which), self.steps[which], self.guesses[which], self.due[which])


class Delay:
    """It counts in ticks, which are positions or seconds, and never go back."""

    def __init__(self, ticks: float) -> None:
        self.ticks = ticks
        self._queue: deque[_Held] = deque()

    def rearrange(self, plan: Plan, ticks: Array) -> None:
        """Move each row's learning to just before the first row that is scored a delay later."""
        scoring = np.flatnonzero(plan.steps["action"] & SCORE)
        now = ticks[plan.steps["row"][scoring[-1]]] if len(scoring) else -np.inf
        later, due = take_out_learning(plan.steps, ticks, self.ticks)
        ready = int(np.searchsorted(due, now, "right"))
        self._to_hold = plan.rows, later[ready:], due[ready:]
        earlier, earlier_due = self.release(plan, now)
        plan.steps = put_in_learning(
            plan.steps,
            ticks,
            concatenated([earlier, later[:ready]]),
            np.r_[earlier_due, due[:ready]],
        )

    def release(self, plan: Plan, now: float) -> tuple[Array, Array]:
        """Attach the held rows that are due by `now`. Returns their steps, and when each is due."""
        taken = []
        while self._queue and self._queue[0].due[0] <= now:
            held = self._queue.popleft()
            count = int(np.searchsorted(held.due, now, "right"))
            taken.append(held.part(slice(count)))
            if count < len(held.due):
                self._queue.appendleft(held.part(slice(count, None)))
        first = plan.attach([held.rows for held in taken], [held.guesses for held in taken])
        steps = concatenated([plan.steps[:0], *(held.steps for held in taken)])
        steps["row"] = first + np.arange(len(steps))
        return steps, np.concatenate([np.zeros(0), *(held.due for held in taken)])

    def hold(self, plan: Plan) -> None:
        """Keep the rows that were not due yet, now that the plan has scored them."""
        own, steps, due = self._to_hold
        if not len(steps):
            return
        places = steps["row"]
        if len(places) == len(own):  # then nothing else is kept alive with their text
            notes = {name: array[: len(own)].copy() for name, array in plan.rows.notes.items()}
            rows = replace(own, notes=notes)
        else:
            rows = plan.rows.take(places).compacted()
        self._queue.append(_Held(rows, steps, plan.guesses.take(places), due))

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        if not self._queue:
            return {}, {}
        parts, *others = zip(*self._queue, strict=True)
        rows = concatenate(parts)
        arrays = dict(zip(_Held._fields[1:], map(np.concatenate, others), strict=True))
        arrays |= {
            "numbers": rows.numbers,
            "spans": rows.spans,
            "text": np.frombuffer(rows.text, np.uint8),
        }
        arrays |= {f"notes.{name}": array for name, array in rows.notes.items()}
        return {"number_names": rows.number_names, "string_names": rows.string_names}, arrays

    def restore(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        if header:
            numbers, spans, text = arrays["numbers"], arrays["spans"], arrays["text"].tobytes()
            notes = {
                n.removeprefix("notes."): a for n, a in arrays.items() if n.startswith("notes.")
            }
            rows = Rows(header["number_names"], numbers, header["string_names"], spans, text, notes)
            self._queue.append(
                _Held(rows, arrays["steps"], upgraded_guesses(arrays["guesses"]), arrays["due"])
            )
