"""Takes batches in and gives records out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamnb.config import Settings, delay_in_ticks, seconds_in
from streamnb.features.labels import Labels
from streamnb.features.tables import as_list
from streamnb.kernels.judge import note_guesses
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, OBSERVE, RETRACT, SCORE, STEP
from streamnb.metrics import Metrics
from streamnb.models.model import Model
from streamnb.models.steps import copy_of, make_steps
from streamnb.storage import Sections
from streamnb_connectors.batch import Batch
from streamnb_connectors.records import Records

from .delay import Delay
from .intake import Intake, are_bare, are_wild, number_labels
from .join import Join
from .ledger import Ledger
from .messages import Messages, no_messages
from .plan import Plan, new_plan
from .refit import Refit
from .refusals import describe_refusals
from .schema import Schema
from .scorer import Scorer


class Part(NamedTuple):
    batch: Batch
    only_labels: bool = False


class _Scored(NamedTuple):
    probabilities: Array
    chosen: Array


class Engine:
    """Unless it `learns`, it scores with a model that stays as it is, and still keeps the score."""

    def __init__(
        self, model: Model, settings: Settings, ledger: Ledger | None, learns: bool
    ) -> None:
        self.model, self.settings, self.learns = model, settings, learns
        model.reader.labels.renumber(model.classes)
        self.schema, self.metrics = Schema(settings, model), Metrics(self.labels)
        self.intake = Intake(has_event_times=settings.columns.time is not None)
        self.scorer = Scorer(self.schema, settings.output.probability)
        self.position = self.rejected = self.rejected_labels = 0
        self.predicted: Counter[str] = Counter()
        labels = settings.labels
        self._delays_by_time = isinstance(labels.delay, str)
        ticks = delay_in_ticks(labels.delay, settings.columns.time is not None)
        is_new = learns and model.forgets and not model.classes
        self.refit = Refit() if is_new and "save" in settings.model else None
        self.delay = Delay(ticks) if ticks else None
        wait = max(seconds_in("labels.wait", labels.wait), 1e-3)
        self.join = None if ledger is None else Join(ledger, wait, self._assumed())

    @property
    def labels(self) -> Labels:
        return self.model.reader.labels

    def _assumed(self) -> int:
        assume = self.settings.labels.assume
        return -1 if assume is None else self.labels.number(assume)

    def process(
        self, parts: Sequence[Part], order: Array | None, clock: float, is_late: bool = False
    ) -> Records:
        """Score and learn. `order` interleaves several parts; `clock` is when they were taken.

        A batch `is_late` if it came while the job was down. The clock then ends no wait, since the
        label may have come in time, and be in the next batch.
        """
        messages, join = self.schema.read_merged(parts, order), self.join
        if not (self.learns or self.schema.saw_label or self.settings.labels.source):
            join = None  # bulk scoring by id has no labels to wait for
        if join or self._delays_by_time:
            self.intake.advance_time(messages, clock)
        learned = (messages.labels >= 0) | (join is not None) | self.model.learns_unlabelled
        unfit = self.model.refusals(messages.rows, learned & self.learns, messages.weights)
        is_event = None
        if join and join.is_needed(messages, bare := are_bare(messages.rows, self.model)):
            number_labels(messages, self.labels)  # a label's other fields are no matter
            ends_waits = self.intake.has_event_times or not is_late
            scored, is_event = self._join(join, messages, bare, unfit, ends_waits)
        else:
            messages.errors = unfit | messages.errors
            number_labels(messages, self.labels)
            scored = self._carry_out(_test_then_train(messages), messages, 0, None)
        return self._records(messages, scored, is_event, [part.batch for part in parts], order)

    def usable_times(self, batch: Batch, after: float, clock: float) -> Array:
        """The times to merge a batch by: NaN for those that `process` will refuse."""
        times = self.schema.times(batch, {})
        return np.where(are_wild(times, max(after, self.intake.now), clock), np.nan, times)

    def is_due(self, clock: float) -> bool:
        """Whether the clock alone has ended some event's wait."""
        return self.join is not None and not self.intake.has_event_times and self.join.is_due(clock)

    def finish(self) -> None:
        """The stream has ended, so the labels that `--delay` still holds are learned now."""
        if self.delay is not None:
            plan = new_plan(no_messages().rows, np.zeros(0, STEP))
            plan.steps, _ = self.delay.release(plan, np.inf)
            if self.refit:
                self.refit.note(plan.rows, self._for_model(plan.steps))
            self.model.run_steps(plan.rows, self._for_model(plan.steps), 0)
            self.metrics.update(plan.steps, plan.guesses)

    def replace_model(self, model: Model) -> None:
        model.reader.labels.renumber(self.labels.values)
        self.metrics.labels = model.reader.labels
        self.model.become(model)
        self.schema.refresh()

    def _join(
        self, join: Join, messages: Messages, bare: Array, unfit: dict[int, str], ends_waits: bool
    ) -> tuple[_Scored, Array]:
        pieces, is_event = [], ~messages.only_labels
        for round_ in join.rounds(messages, bare, unfit, self.intake.now, ends_waits):
            is_event[round_.not_events] = False
            plan = round_.plan(self.labels.class_of)
            pieces.append(self._carry_out(plan, messages, round_.start, is_event))
            round_.close(plan, pieces[-1].probabilities)
        width = len(self.labels.classes)
        widened = [
            np.pad(p, ((0, 0), (0, width - p.shape[1])), constant_values=np.nan) for p, _ in pieces
        ]
        return _Scored(
            np.vstack(widened), np.concatenate([piece.chosen for piece in pieces])
        ), is_event

    def _carry_out(
        self, plan: Plan, messages: Messages, start: int, is_event: Array | None
    ) -> _Scored:
        """Run a plan for the messages from `start` on, and judge what it learns."""
        count, here, labels = plan.scored, slice(start, start + plan.scored), self.labels
        counted = np.arange(count) if is_event is None else np.cumsum(is_event[here]) - 1
        positions = self.position + counted
        self.position += int(counted[-1]) + 1 if count else 0
        truth = messages.labels[here]
        if is_event is not None:
            truth, learning = (
                np.full(len(plan.rows), -1),
                plan.steps[plan.steps["action"] & LEARN > 0],
            )
            truth[learning["row"]] = learning["label"]
        if self.delay is not None:
            self.delay.rearrange(plan, messages.times[here] if self._delays_by_time else positions)
        steps = self._for_model(plan.steps)
        if self.refit:
            self.refit.note(plan.rows, steps)
        probabilities = self.model.run_steps(plan.rows, steps, count)
        messages.errors |= {
            start + row: cause for row, cause in self.model.failures(steps, probabilities).items()
        }
        chosen = self.model.choose(probabilities, labels.classes)
        note_guesses(
            plan.guesses, probabilities, chosen, positions, truth, labels.number_of, labels.class_of
        )
        self.metrics.update(plan.steps, plan.guesses)
        if self.delay is not None:
            self.delay.hold(plan)
        return _Scored(probabilities, chosen)

    def _for_model(self, steps: Array) -> Array:
        """The steps that the metrics follow, as the model is to take them."""
        if self.model.learns_unlabelled:
            steps = np.asarray(steps[steps["action"] & SCORE > 0])
            steps["action"] = SCORE | LEARN * self.learns
            return steps
        steps = copy_of(steps)
        actions = steps["action"]
        if not self.learns:
            actions &= SCORE
        elif not steps["weight"].all():
            actions[steps["weight"] == 0] &= SCORE | RETRACT
        # A replica sees only its share of the stream, which would make every id seem quiet.
        if self.model.observes and not self.settings.model.get("score_only"):
            actions |= (actions & SCORE) * (OBSERVE // SCORE)
        return steps

    def _records(
        self,
        messages: Messages,
        scored: _Scored,
        is_event: Array | None,
        batches: list[Batch],
        order: Array | None,
    ) -> Records:
        refusals = describe_refusals(messages.errors, batches, order)
        records = self.scorer.records(
            messages, self.position - len(messages), *scored, refusals, self.model.classes
        )
        if any(batch.keys is not None for batch in batches):
            sent = [key for batch in batches for key in batch.keys or [None] * len(batch)]
            records.message_keys = sent if order is None else [sent[at] for at in order.tolist()]
        counts = np.bincount(scored.chosen + 1, minlength=len(records.names) + 1)[1:]
        self.predicted.update(dict(zip(records.names, counts.tolist(), strict=True)))
        self.rejected += len(refusals)
        if is_event is None or is_event.all():
            return records
        # A bad label gets an error record without an id, so that each event still has just one.
        records.ids = list(as_list(messages.ids if messages.ids is not None else []))
        for at in (at for at in refusals if not is_event[at]):
            records.ids[at], is_event[at] = None, True
            self.rejected_labels += 1
        return records.take(np.flatnonzero(is_event))

    def summary(self) -> dict[str, Any]:
        summary = {"model": self.model.kind, "rows": self.position, "rejected": self.rejected}
        summary |= self.metrics.summary() | self.model.losses() | self.model.choices()
        summary["column_types"] = dict(self.schema.types)
        summary["words_in_numeric_columns"] = dict(self.schema.words_in_numbers)
        if self.join is not None:
            summary["labels"] = self.join.summary()
        return summary

    def export(self) -> Sections:
        counts = {
            "position": self.position,
            "rejected": self.rejected,
            "rejected_labels": self.rejected_labels,
        }
        return {
            "engine": (counts | {"predicted": self.predicted}, {}),
            "model": self.model.export(),
            "metrics": self.metrics.export(),
            "schema": (self.schema.export(), {}),
            "intake": (self.intake.export(), {}),
            "delay": self.delay.export() if self.delay else ({}, {}),
            "join": (self.join.export() if self.join else {}, {}),
        }

    def restore(self, sections: Sections) -> None:
        """Take over all but the model, which this engine was made with."""
        own = sections["engine"][0]
        self.position, self.predicted = own["position"], Counter(own["predicted"])
        self.rejected, self.rejected_labels = own["rejected"], own["rejected_labels"]
        self.metrics.restore(*sections["metrics"])
        self.schema.restore(sections["schema"][0])
        self.intake.restore(sections["intake"][0])
        if self.delay:
            self.delay.restore(*sections["delay"])
        if self.join:
            self.join.restore(sections["join"][0], self._assumed())


def _test_then_train(messages: Messages) -> Plan:
    labels, weights = messages.labels, 1.0 if messages.weights is None else messages.weights
    steps = make_steps(SCORE | LEARN * (labels >= 0), np.arange(len(labels)), labels, weights)
    return new_plan(
        messages.rows, np.delete(steps, list(messages.errors)) if messages.errors else steps
    )
