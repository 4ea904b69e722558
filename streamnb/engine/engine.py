"""Takes batches in and gives records out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamnb.config import Settings, delay_in_ticks, seconds_in
from streamnb.features.labels import Labels
from streamnb.features.tables import as_list
from streamnb.kernels import joining
from streamnb.kernels.judge import note_guesses
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, OBSERVE, RETRACT, SCORE, STEP
from streamnb.metrics import Metrics
from streamnb.models.model import Model
from streamnb.models.steps import copy_of, make_steps
from streamnb.storage import Sections
from streamnb_connectors.batch import Batch
from streamnb_connectors.records import Records

from .alerts import Alerts, Scored
from .delay import Delay
from .inputs import InputWatch
from .intake import Intake, are_wild, number_labels
from .join import Join
from .leaks import Leaks
from .ledger import Ledger
from .messages import Messages, no_messages
from .plan import Plan, new_plan
from .refit import Refit
from .refusals import describe_refusals
from .reports import are_reports
from .schema import Schema
from .scorer import Scorer

_UNUSED = {
    joining.TOO_LATE: "it came after its event's wait had ended",
    joining.ALREADY_LEARNED: "its event has already been learned with another label",
}
_COUNTS = ("position", "rejected", "rejected_labels", "untaught", "paused")


class Part(NamedTuple):
    batch: Batch
    only_labels: bool = False


class Engine:
    """Unless it `learns`, it scores with a model that stays as it is, and still keeps the score."""

    def __init__(
        self, model: Model, settings: Settings, ledger: Ledger | None, learns: bool
    ) -> None:
        self.model, self.settings, self.learns = model, settings, learns
        model.reader.labels.renumber(model.classes)
        self.schema, self.alerts = Schema(settings, model), Alerts(model, settings.output)
        self.metrics = Metrics(self.labels, settings.output.probability)
        self.scorer, self.inputs, self.leaks = (
            Scorer(self.schema, self.alerts),
            InputWatch(),
            Leaks(),
        )
        self.position = self.rejected = self.rejected_labels = self.untaught = 0
        self.paused = False
        self.predicted: Counter[str] = Counter()
        is_new = learns and model.forgets and not model.classes
        self.refit = Refit() if is_new and "save" in settings.model else None

        labels, has_time = settings.labels, settings.columns.time is not None
        ticks, self._delays_by_time = (
            delay_in_ticks(labels.delay, has_time),
            isinstance(labels.delay, str),
        )
        self.delay = Delay(ticks) if ticks else None
        wait = max(seconds_in("labels.wait", labels.wait), 1e-3)
        self.join = None
        if ledger:
            self.join = Join(ledger, wait, self._assumed(), model.observes, bool(ticks))
        self.intake = Intake(has_time, min(ticks, wait) if self._delays_by_time else wait)

    @property
    def labels(self) -> Labels:
        return self.model.reader.labels

    def _assumed(self) -> int:
        assume = self.settings.labels.assume
        return -1 if assume is None else self.labels.number(assume)

    def process(
        self, parts: Sequence[Part], order: Array | None, clock: float, is_late: bool = False
    ) -> Records:
        """Score and learn. `order` interleaves several parts, and `clock` is when they were taken.

        A batch `is_late` if it came while the job was down. The clock then ends no wait, since the
        label may have come in time, and be in the next batch.
        """
        messages, join, kinds = self.schema.read_merged(parts, order), self.join, None
        if not (self.learns or self.schema.saw_label or self.settings.labels.source):
            join = None  # bulk scoring by id has no labels to wait for
        if join or self._delays_by_time or self.alerts.needs_times:
            self.intake.advance_time(messages, clock)
        learned = (messages.labels >= 0) | (join is not None) | self.model.learns_unlabelled
        unfit = self.model.refusals(messages.rows, learned & self.learns, messages.weights)
        if join and join.is_needed(messages, reports := self._are_reports(messages)):
            number_labels(messages, self.labels)  # a label's other fields are no matter
            kinds = np.where(messages.only_labels, joining.FROM_LABELS, reports).astype(np.uint8)
            scored = self._join(
                join, messages, kinds, unfit, self.intake.has_event_times or not is_late
            )
        else:
            messages.errors = unfit | messages.errors
            number_labels(messages, self.labels)
            scored = self._carry_out(_test_then_train(messages), messages, 0, None)
        return self._records(messages, scored, kinds, [part.batch for part in parts], order)

    def _are_reports(self, messages: Messages) -> Array:
        return are_reports(
            messages.rows, messages.labels >= 0, self.model, self.schema.event_columns
        )

    def usable_times(self, batch: Batch, after: float, clock: float) -> Array:
        """The times to merge a batch by: NaN for those that `process` will refuse."""
        times = self.schema.times(batch, {})
        return np.where(are_wild(times, max(after, self.intake.latest), clock), np.nan, times)

    def is_due(self, clock: float) -> bool:
        """Whether the clock alone has ended some event's wait, or has been put back."""
        if self.join is None or self.intake.has_event_times:
            return False
        return clock < self.intake.latest - 1 or self.join.is_due(self.intake.at(clock))

    def finish(self) -> None:
        """The stream has ended, so the labels that `--delay` still holds are learned now."""
        if self.delay is not None:
            self.learn_held(self.delay)
        self.leaks.look()

    def learn_held(self, delay: Delay) -> None:
        plan = new_plan(no_messages().rows, np.zeros(0, STEP))
        plan.steps, _ = delay.release(plan, np.inf)
        self.model.run_steps(plan.rows, self._for_model(plan), 0)
        self.metrics.update(plan.steps, plan.guesses)

    def replace_model(self, model: Model) -> None:
        model.reader.labels.renumber(self.labels.values)
        model.reader.adopt(self.model.reader.types | model.reader.types)
        self.metrics.labels = model.reader.labels
        self.model.become(model)
        self.schema.refresh()

    def _join(
        self, join: Join, messages: Messages, kinds: Array, unfit: dict[int, str], ends_waits: bool
    ) -> Scored:
        pieces, reasons, is_unfit = [], dict[int, Any](), np.zeros(len(kinds), bool)
        kinds[list(messages.errors)], is_unfit[list(unfit)] = joining.REFUSED, True
        for round_ in join.rounds(messages, kinds, is_unfit, self.intake.now, ends_waits):
            plan = round_.plan(self.labels.class_of)
            pieces.append(
                self._carry_out(plan, messages, round_.start, _are_events(messages, kinds))
            )
            reasons |= {round_.start + row: why for row, why in pieces[-1].reasons.items()}
            round_.close(plan, pieces[-1].probabilities)
        for at in np.flatnonzero(kinds >= joining.INCOMPLETE).tolist():
            missing = f"the {'label' if messages.labels[at] < 0 else 'id'} is missing"
            messages.errors[at] = unfit[at] if kinds[at] == joining.UNFIT else missing
        probabilities = np.full((len(kinds), len(self.labels.classes)), np.nan)
        for piece, end in zip(pieces, np.cumsum([len(p.chosen) for p in pieces]), strict=True):
            rows, classes = piece.probabilities.shape
            probabilities[end - rows : end, :classes] = piece.probabilities
        return Scored(probabilities, np.concatenate([piece.chosen for piece in pieces]), reasons)

    def _carry_out(
        self, plan: Plan, messages: Messages, start: int, is_event: Array | None
    ) -> Scored:
        """Run a plan for the messages from `start` on, and judge what it learns."""
        count, here, labels = plan.scored, slice(start, start + plan.scored), self.labels
        counted = np.arange(count) if is_event is None else np.cumsum(is_event[here]) - 1
        positions, truth = self.position + counted, messages.labels[here]
        self.position += int(counted[-1]) + 1 if count else 0
        events = counted
        if len(plan.steps) != count or is_event is not None:
            events = plan.steps["row"][plan.steps["action"] & SCORE > 0]
        if is_event is not None:
            truth, learning = np.full(len(plan.rows), -1), plan.steps["action"] & LEARN > 0
            truth[plan.steps["row"][learning]] = plan.steps["label"][learning]
        if self.delay is not None:
            self.delay.rearrange(plan, messages.times[here] if self._delays_by_time else positions)
        steps = self._for_model(plan)
        scored = self.alerts.run(plan.rows, steps, messages.times[here])
        probabilities, ranked = scored.probabilities, self.metrics.ranked()
        messages.errors |= {
            start + row: why for row, why in self.model.failures(steps, probabilities).items()
        }
        note_guesses(
            plan.guesses,
            probabilities,
            scored.chosen,
            positions,
            truth,
            labels.number_of,
            labels.class_of,
            ranked,
        )
        self.metrics.update(plan.steps, plan.guesses)
        watched = labels.class_of[ranked[0]]
        scores = probabilities[:, watched] if watched >= 0 else np.full(count, np.nan)
        self.inputs.see(plan.rows, events, scores, positions, self.schema.types)
        if self.delay is not None:
            self.delay.hold(plan)
        return scored

    def _for_model(self, plan: Plan) -> Array:
        """The steps that the metrics follow, as the model is to take them."""
        learns = self.learns and not self.paused
        if self.paused:
            self.untaught += int(np.count_nonzero(plan.steps["action"] & LEARN))
        if self.model.learns_unlabelled:
            steps = np.asarray(plan.steps[plan.steps["action"] & SCORE > 0])
            steps["action"] = SCORE | LEARN * learns
            return steps
        actions = (steps := copy_of(plan.steps))["action"]
        if not learns:
            actions &= SCORE
        elif not steps["weight"].all():
            actions[steps["weight"] == 0] &= SCORE | RETRACT
        # A replica sees only its share of the stream, which would make every id seem quiet.
        if self.model.observes and not self.settings.model.get("score_only"):
            actions |= (actions & SCORE) * (OBSERVE // SCORE)
        self.leaks.note(plan.rows, steps)
        if self.refit:
            self.refit.note(plan.rows, steps)
        return steps

    def _records(
        self,
        messages: Messages,
        scored: Scored,
        kinds: Array | None,
        batches: list[Batch],
        order: Array | None,
    ) -> Records:
        refusals = describe_refusals(messages.errors, batches, order)
        first = self.position - len(messages)
        records = self.scorer.records(messages, first, scored, refusals, self.model.classes)
        if any(batch.keys is not None for batch in batches):
            sent = [key for batch in batches for key in batch.keys or [None] * len(batch)]
            records.message_keys = (
                sent if order is None else list(map(sent.__getitem__, order.tolist()))
            )
        counts = np.bincount(scored.chosen + 1, minlength=len(records.names) + 1)[1:]
        self.predicted.update(dict(zip(records.names, counts.tolist(), strict=True)))
        self.rejected += len(refusals)
        if kinds is None or (is_event := _are_events(messages, kinds)).all():
            return records
        # A bad label gets an error record without an id, so that each event still has just one.
        if bad_labels := [at for at in refusals if not is_event[at]]:
            records.ids = list(as_list(records.ids))
            for at in bad_labels:
                records.ids[at], is_event[at] = None, True
            self.rejected_labels += len(bad_labels)
        records.unused = {
            at: why
            for kind, why in _UNUSED.items()
            for at in np.flatnonzero(kinds == kind).tolist()
        }
        return records.take(np.flatnonzero(is_event))

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "model": self.model.kind,
            "rows": self.position,
            "rejected": self.rejected,
        }
        summary |= self.metrics.summary() | self.model.losses() | self.model.choices()
        summary["alerts"] = self.predicted.get(summary["positive_class"])
        summary["input_changes"], summary["input_change_count"] = (
            list(self.inputs.changes),
            self.inputs.count,
        )
        summary["paused"], summary["untaught"] = self.paused, self.untaught
        summary["column_types"] = dict(self.schema.types)
        summary["words_in_numeric_columns"] = dict(self.schema.words_in_numbers)
        if self.join is not None:
            summary["labels"] = self.join.summary()
        return summary

    def export(self) -> Sections:
        return {
            "engine": ({name: getattr(self, name) for name in (*_COUNTS, "predicted")}, {}),
            "model": self.model.export(),
            "metrics": self.metrics.export(),
            "alerts": self.alerts.export(),
            "inputs": self.inputs.export(),
            "schema": (self.schema.export(), {}),
            "intake": (self.intake.export(), {}),
            "delay": self.delay.export() if self.delay else ({}, {}),
            "join": (self.join.export() if self.join else {}, {}),
        }

    def restore(self, sections: Sections) -> None:
        """Take over all but the model, which this engine was made with."""
        own = sections["engine"][0]
        vars(self).update({name: own[name] for name in _COUNTS if name in own})
        self.predicted, self.refit = Counter(own["predicted"]), None
        self.metrics.restore(*sections["metrics"])
        self.schema.restore(sections["schema"][0])
        if "inputs" in sections:  # formats 1 and 2 lack them
            self.inputs.restore(*sections["inputs"])
        self.take_over_waiting(sections)

    def take_over_waiting(self, sections: Sections) -> None:
        """The events that wait for their labels, and all that those go by."""
        self.labels.renumber(sections["metrics"][0]["labels"])
        self.intake.restore(sections["intake"][0])
        if "alerts" in sections:
            self.alerts.restore(*sections["alerts"])
        if self.delay:
            self.delay.restore(*sections["delay"])
        if self.join:
            self.join.assumed = self._assumed()
            self.join.restore(sections["join"][0])


def _are_events(messages: Messages, kinds: Array) -> Array:
    """An event that is refused is still one."""
    is_label = messages.only_labels | ((kinds >= joining.LABEL) & (kinds <= joining.INCOMPLETE))
    events: Array = ~is_label
    return events


def _test_then_train(messages: Messages) -> Plan:
    labels, weights = messages.labels, 1.0 if messages.weights is None else messages.weights
    steps = make_steps(SCORE | LEARN * (labels >= 0), np.arange(len(labels)), labels, weights)
    return new_plan(
        messages.rows, np.delete(steps, list(messages.errors)) if messages.errors else steps
    )
