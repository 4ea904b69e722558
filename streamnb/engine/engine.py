"""Takes batches in and gives records out."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamnb.config import Settings, seconds_in
from streamnb.encoding.events import encode_events, text_of
from streamnb.errors import SettingsError
from streamnb.estimators.beliefs import Beliefs
from streamnb.estimators.model import Model
from streamnb.kernels.judge import note_guesses
from streamnb.kernels.loop import LEARN, SCORE, STEP
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES, MAX_COLUMNS
from streamnb.metrics import Metrics
from streamnb.models.labels import label_text
from streamnb.models.steps import make_steps
from streamnb.schema.messages import Messages, as_list, interleave
from streamnb.schema.schema import Schema
from streamnb.storage import Sections
from streamnb_connectors.batch import Batch
from streamnb_connectors.records import Records

from .delay import Delay
from .join import Join
from .ledger import Ledger
from .plan import Plan, new_plan
from .refusals import describe_refusals

log = logging.getLogger("streamnb")

_TEN_YEARS = 10 * 365 * 86_400.0


class Part(NamedTuple):
    batch: Batch
    only_labels: bool = False


class Engine:
    """Unless it `learns`, it scores with a model that stays as it is, and still keeps the score."""

    def __init__(
        self, model: Model, settings: Settings, ledger: Ledger | None, learns: bool
    ) -> None:
        self.model, self.settings, self.learns = model, settings, learns
        self.schema, self.metrics = Schema(settings, model), Metrics()
        self.position = self.rejected = self.rejected_labels = 0
        self.predicted: Counter[str] = Counter()
        self.now = -np.inf  # the latest time of any message
        self.has_event_times = settings.columns.time is not None
        self._columns: set[str] = set()
        self._classes: tuple[list[Any], list[str], Array] = [], [], np.array([-1])
        delay, labels = settings.labels.delay, settings.labels
        self._delays_by_time = isinstance(delay, str) and not delay.isdigit()
        ticks = seconds_in("--delay", str(delay)) if self._delays_by_time else int(delay)
        if ticks < 0 or (self._delays_by_time and not self.has_event_times):
            raise SettingsError(
                "--delay takes a number of rows or, with --time, a duration such as 2d"
            )
        self.delay = Delay(ticks) if ticks else None
        self._number_classes()
        self.join = None
        if ledger is not None:
            assumed = -1 if labels.assume is None else self.metrics.number(labels.assume)
            self.join = Join(ledger, max(seconds_in("labels.wait", labels.wait), 1e-3), assumed)

    def process(self, parts: Sequence[Part], order: Array | None, clock: float) -> Records:
        """Score and learn. `order` interleaves several parts; `clock` is when they were taken."""
        read = [self.schema.read(*part) for part in parts] or [self._no_messages()]
        messages = read[0] if order is None else interleave(read, order)
        self._advance_time(messages, clock)
        self._refuse_columns_past_limit(messages)
        waits = self.join is not None
        learned = (messages.labels >= 0) | waits | self.model.learns_unlabelled
        unfit = self.model.refusals(messages.rows, learned & self.learns, messages.weights)
        if not waits:
            messages.errors = unfit | messages.errors
        self._number_labels(messages)
        if self.join is not None and self.join.is_needed(
            messages, bare := self._are_bare(messages)
        ):
            pieces, is_event = self._join(self.join, messages, bare, unfit)
        else:
            messages.errors = unfit | messages.errors
            usable = np.ones(len(messages), bool)
            usable[list(messages.errors)] = False
            labels, weights = messages.labels, 1.0 if messages.weights is None else messages.weights
            steps = make_steps(
                (SCORE | LEARN * (labels >= 0)), np.arange(len(labels)), labels, weights
            )
            plan = new_plan(messages.rows, steps[usable] if messages.errors else steps)
            pieces, is_event = [self._carry_out(plan, messages, 0, None)], None
        return self._records(messages, pieces, is_event, parts, order)

    def score(self, batch: Batch) -> Records:
        """Records for events that are no part of the stream. Nothing changes."""
        messages = self.schema.read(batch, keep=False)
        nothing = np.zeros(len(batch), bool)
        messages.errors = self.model.refusals(messages.rows, nothing, None) | messages.errors
        nothing[list(messages.errors)] = True
        steps = make_steps(SCORE, np.flatnonzero(~nothing))
        probabilities = self._run_model(messages, 0, new_plan(messages.rows, steps), steps)
        classes, names, _ = self._classes
        ids = np.arange(len(batch)) if messages.ids is None else messages.ids
        refusals = describe_refusals(messages.errors, [batch], None)
        chosen = self.model.choose(probabilities, classes)
        keys = None if messages.keys is None else as_list(messages.keys)
        return Records(ids, classes, names, probabilities, chosen, refusals, keys, self._asked())

    def is_due(self, clock: float) -> bool:
        """Whether the clock alone has ended some event's wait."""
        return self.join is not None and not self.has_event_times and self.join.is_due(clock)

    def finish(self) -> None:
        """The stream has ended, so the labels that `--delay` still holds are learned now."""
        if self.delay is not None:
            messages = self._no_messages()
            plan = new_plan(messages.rows, np.zeros(0, STEP))
            plan.steps, _ = self.delay.release(plan, np.inf)
            self._run_model(messages, 0, plan, self._for_model(plan.steps))
            self.metrics.update(plan.steps, plan.guesses)

    # Before the model.

    def _no_messages(self) -> Messages:
        none = np.zeros(0, np.int64)
        return Messages(encode_events([]), [], none, None, none * 0.0, [], None, none > 0, {})

    def _advance_time(self, messages: Messages, clock: float) -> None:
        """Time never goes back, so one wild time would end every wait, and is refused."""
        if self.join is None and not self._delays_by_time:
            return
        times = messages.times.copy()
        for row in np.flatnonzero(times > clock + _TEN_YEARS).tolist():
            messages.errors.setdefault(row, "its time is more than ten years ahead")
        times[list(messages.errors)] = np.nan
        self.has_event_times |= not np.isnan(times).all()
        if not self.has_event_times:
            self.now = max(self.now, clock)
        elif self.now == -np.inf and len(times):  # untimed messages that come first
            timed = times[~np.isnan(times)]
            self.now = timed[0] if len(timed) else self.now
        messages.times = np.fmax.accumulate(
            np.fmax(times, self.now if self.now > -np.inf else clock)
        )
        if len(times) and self.now > -np.inf:
            self.now = float(messages.times[-1])

    def _refuse_columns_past_limit(self, messages: Messages) -> None:
        rows = messages.rows
        names = [f"n{name}" for name in rows.number_names] + [
            f"s{name}" for name in rows.string_names
        ]
        if self._columns.issuperset(names):
            return
        new = [at for at, name in enumerate(names) if name not in self._columns]
        present = np.hstack([~np.isnan(rows.numbers), np.diff(rows.spans)[..., 0] > 0])[:, new]
        if len(self._columns) + len(new) <= MAX_COLUMNS:
            self._columns.update(names[new[at]] for at in np.flatnonzero(present.any(axis=0)))
            return
        for row in np.flatnonzero(present.any(axis=1)).tolist():
            wanted = {names[new[at]] for at in np.flatnonzero(present[row])} - self._columns
            if len(self._columns) + len(wanted) > MAX_COLUMNS:
                messages.errors.setdefault(row, f"more columns than the limit of {MAX_COLUMNS:,}")
            else:
                self._columns |= wanted

    def _number_labels(self, messages: Messages) -> None:
        """Renumber the labels as the metrics do. New ones are taken in the order they come."""
        codes, values = messages.labels, messages.label_values
        if messages.errors:
            codes = codes.copy()
            codes[list(messages.errors)] = -1
        numbers = np.array([*map(self.metrics.find, values), -1])
        if (numbers[:-1] < 0).any():
            found, first = np.unique(codes[codes >= 0], return_index=True)
            for code in found[np.argsort(first)].tolist():
                numbers[code] = self.metrics.number(values[code])
            for row in np.flatnonzero((codes >= 0) & (numbers[codes] < 0)).tolist():
                messages.errors[row] = (
                    f"more classes than the limit of {MAX_CLASSES:,}; is the label a number?"
                )
        messages.labels, messages.label_values = numbers[codes], self.metrics.labels

    def _are_bare(self, messages: Messages) -> Array:
        """Which messages have no features."""
        rows = messages.rows
        strings = [at for at, name in enumerate(rows.string_names) if name != self.model.key]
        bare = np.isnan(rows.numbers[:, :1]).all(axis=1)
        suspects = np.flatnonzero(bare)
        no_strings = ~np.diff(rows.spans[suspects][:, strings]).any(axis=(1, 2))
        bare[suspects] = np.isnan(rows.numbers[suspects]).all(axis=1) & no_strings
        return bare

    # The model.

    def _join(
        self, join: Join, messages: Messages, bare: Array, unfit: dict[int, str]
    ) -> tuple[list[tuple[Array, Array]], Array]:
        pieces, is_event = [], ~messages.only_labels
        for round_ in join.plans(messages, bare, unfit, self.now):
            is_event[round_.not_events] = False
            plan = round_.plan(self._class_of_label())
            pieces.append(self._carry_out(plan, messages, round_.start, is_event))
            round_.close(plan, pieces[-1][0])
        return pieces, is_event

    def _carry_out(
        self, plan: Plan, messages: Messages, start: int, is_event: Array | None
    ) -> tuple[Array, Array]:
        """Run a plan for the messages from `start` on. Returns probabilities and predictions."""
        count, here = plan.scored, slice(start, start + plan.scored)
        counted = np.arange(1, count + 1) if is_event is None else np.cumsum(is_event[here])
        plan.guesses["row"][:count] = positions = self.position - 1 + counted
        self.position += int(counted[-1]) if count else 0
        truth = messages.labels[here]
        if is_event is not None:
            truth, learning = (
                np.full(len(plan.rows), -1),
                plan.steps[plan.steps["action"] & LEARN > 0],
            )
            truth[learning["row"]] = learning["label"]
        if self.delay is not None:
            self.delay.rearrange(plan, messages.times[here] if self._delays_by_time else positions)
        probabilities = self._run_model(messages, start, plan, self._for_model(plan.steps))
        classes, _, label_of_class = self._classes
        chosen = self.model.choose(probabilities, classes)
        note_guesses(
            plan.guesses, probabilities, chosen, truth, label_of_class, self._class_of_label()
        )
        self.metrics.update(plan.steps, plan.guesses)
        if self.delay is not None:
            self.delay.hold(plan)
        return probabilities, chosen

    def _for_model(self, steps: Array) -> Array:
        """The steps that the metrics follow, as the model is to take them."""
        if self.model.learns_unlabelled:
            steps = steps[steps["action"] & SCORE > 0]
            steps["action"] = SCORE | LEARN * self.learns
            return steps
        steps = steps.copy()
        if not self.learns:
            steps["action"] &= SCORE
        elif not steps["weight"].all():
            steps["action"][steps["weight"] == 0] &= SCORE
        return steps

    def _run_model(self, messages: Messages, start: int, plan: Plan, steps: Array) -> Array:
        probabilities = self.model.run_steps(plan.rows, steps, self.metrics.labels, plan.scored)
        if len(steps) != plan.scored or len(plan.rows) != plan.scored:
            unscored = np.ones(plan.scored, bool)
            unscored[steps["row"][steps["action"] & SCORE > 0]] = False
            probabilities[unscored] = np.nan
        if isinstance(self.model, Beliefs):
            for row in steps["row"][np.isnan(probabilities[steps["row"], 0])].tolist():
                messages.errors[start + row] = Beliefs.IMPOSSIBLE
        self._number_classes()
        return probabilities

    def _number_classes(self) -> None:
        if len(classes := self.model.classes) != len(self._classes[0]):
            numbers = np.array([*map(self.metrics.number, classes), -1])
            self._classes = classes, list(map(text_of, classes)), numbers

    def _class_of_label(self) -> Array:
        label_of_class = self._classes[2][:-1]
        places = np.full(len(self.metrics.labels) + 1, -1)
        places[label_of_class] = np.arange(len(label_of_class))
        return places

    # After the model.

    def _asked(self) -> str | None:
        if (asked := self.settings.output.probability) is None:
            return None
        return next((n for n in self._classes[1] if label_text(n) == label_text(asked)), str(asked))

    def _records(
        self,
        messages: Messages,
        pieces: list[tuple[Array, Array]],
        is_event: Array | None,
        parts: Sequence[Part],
        order: Array | None,
    ) -> Records:
        classes, names, _ = self._classes
        probabilities, chosen = pieces[0]
        if len(pieces) > 1:
            widen = [((0, 0), (0, len(classes) - piece.shape[1])) for piece, _ in pieces]
            probabilities = np.vstack(
                [
                    np.pad(p, w, constant_values=np.nan)
                    for (p, _), w in zip(pieces, widen, strict=True)
                ]
            )
            chosen = np.concatenate([piece for _, piece in pieces])
        batches = [part.batch for part in parts]
        ids = (
            np.arange(self.position - len(messages), self.position)
            if messages.ids is None
            else messages.ids
        )
        keys = None if messages.keys is None else as_list(messages.keys)
        refusals = describe_refusals(messages.errors, batches, order)
        records = Records(ids, classes, names, probabilities, chosen, refusals, keys, self._asked())
        if any(batch.keys is not None for batch in batches):
            sent = [key for batch in batches for key in batch.keys or [None] * len(batch)]
            records.message_keys = sent if order is None else [sent[at] for at in order.tolist()]
        counts = np.bincount(chosen + 1, minlength=len(names) + 1)[1:]
        self.predicted.update(dict(zip(names, counts.tolist(), strict=True)))
        bad_labels = [] if is_event is None else [at for at in refusals if not is_event[at]]
        self.rejected += len(refusals)
        self.rejected_labels += len(bad_labels)
        if is_event is None or is_event.all():
            return records
        # A bad label gets an error record without an id, so that each event still has just one.
        records.ids = list(as_list(ids))
        for at in bad_labels:
            records.ids[at], is_event[at] = None, True
        return records.take(np.flatnonzero(is_event))

    def summary(self) -> dict[str, Any]:
        summary = {"model": self.model.kind, "rows": self.position, "rejected": self.rejected}
        summary |= self.metrics.summary() | self.model.losses()
        summary |= {
            "column_types": dict(self.schema.types),
            "words_in_numeric_columns": dict(self.schema.words_in_numbers),
        }
        if self.join is not None:
            summary["labels"] = self.join.summary()
        return summary

    # Checkpoints.

    _KEPT = ("position", "rejected", "rejected_labels", "has_event_times")

    def export(self) -> Sections:
        own = {name: getattr(self, name) for name in self._KEPT}
        own |= {"now": self.now, "predicted": self.predicted, "columns": sorted(self._columns)}
        sections = {"engine": (own, {}), "schema": (self.schema.export(), {})}
        sections |= {"model": self.model.export(), "metrics": self.metrics.export()}
        sections["delay"] = self.delay.export() if self.delay else ({}, {})
        sections["join"] = (self.join.export() if self.join else {}), {}
        return sections

    def restore(self, sections: Sections) -> None:
        """Take over all but the model, which this engine was made with."""
        own: Mapping[str, Any] = sections["engine"][0]
        vars(self).update({name: own[name] for name in self._KEPT})
        self.now, self.predicted, self._columns = (
            own["now"],
            Counter(own["predicted"]),
            set(own["columns"]),
        )
        self.schema.restore(sections["schema"][0])
        self.metrics.restore(*sections["metrics"])
        self._classes = [], [], np.array([-1])
        self._number_classes()
        if self.delay:
            self.delay.restore(*sections["delay"])
        if self.join:
            if self.join.assumed >= 0:
                self.join.assumed = self.metrics.number(self.settings.labels.assume)
            self.join.restore(sections["join"][0])
