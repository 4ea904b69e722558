"""Makes records, and scores events that are no part of the stream. Nothing changes."""

import functools
import time
from typing import Any

import numpy as np

from streamnb.errors import EventError
from streamnb.features.labels import class_name
from streamnb.features.tables import as_list
from streamnb.features.values import text_of
from streamnb.kernels.work import SCORE
from streamnb.models.model import as_json
from streamnb.models.steps import make_steps
from streamnb_connectors.batch import Batch, numbered
from streamnb_connectors.records import Records, Refusal

from .alerts import Alerts, Scored
from .messages import Messages
from .refusals import describe_refusals
from .roles import Columns
from .schema import Schema


class Scorer:
    def __init__(self, schema: Schema, alerts: Alerts) -> None:
        self.schema, self.model, self.asked = schema, schema.model, alerts.asked
        self._of_the_stream = alerts

    @functools.cached_property
    def alerts(self) -> Alerts:
        return self._of_the_stream.apart()

    def records(
        self,
        messages: Messages,
        first: int,
        scored: Scored,
        refusals: dict[int, Refusal],
        classes: list[Any],
    ) -> Records:
        """Without an id column, the records are numbered from `first`."""
        ids = np.arange(first, first + len(messages)) if messages.ids is None else messages.ids
        keys, names = (
            None if messages.keys is None else as_list(messages.keys),
            list(map(text_of, classes)),
        )
        if (asked := self.asked) is not None:
            asked = next(
                (name for name in names if class_name(name) == class_name(asked)), str(asked)
            )
        records = Records(
            ids, classes, names, scored.probabilities, scored.chosen, refusals, keys, asked
        )
        records.fields = messages.fields
        records.reasons = scored.reasons if self._of_the_stream.most_reasons else None
        return records

    def score(self, batch: Batch, columns: Columns | None = None) -> Records:
        """The model is locked only while it scores, so reading overlaps another batch's scoring."""
        model, refused = self.model, np.zeros(len(batch), bool)
        messages = self.schema.read(batch, keep=False, columns=columns)
        errors = model.refusals(messages.rows, refused, None) | messages.errors
        refused[list(errors)] = True
        steps = make_steps(SCORE, np.flatnonzero(~refused))
        with model.lock:
            times = np.where(np.isnan(messages.times), time.time(), messages.times)
            scored, classes = self.alerts.run(messages.rows, steps, times), model.classes
        refusals = describe_refusals(
            errors | model.failures(steps, scored.probabilities), [batch], None
        )
        return self.records(messages, 0, scored, refusals, classes)

    @property
    def has_short_cut(self) -> bool:
        """Whether the job's records are plain enough for `score_one`."""
        return (
            not (self.model.key or self.model.threshold or self.schema.kept) and self.asked is None
        )

    def score_one(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The record that `score` would give, many times sooner. None if the event needs `score`."""
        model, schema = self.model, self.schema
        if not self.has_short_cut:
            return None
        if not (event.keys() <= schema.types.keys() and schema.left_out.isdisjoint(event)):
            return None
        try:
            probabilities = model.predict_proba_one(event)
        except EventError:
            return None
        return {
            "id": None if "id" in schema.roles else 0,
            "prediction": max(probabilities, key=probabilities.__getitem__, default=None),
            "probabilities": dict(
                zip(map(text_of, probabilities), probabilities.values(), strict=True)
            ),
        }

    def explain(self, batch: Batch) -> list[Any]:
        rows, explanations = self.schema.read(batch, keep=False).rows, []
        for at in range(len(rows)):
            try:
                explanation = self.model.explain_row(rows.take(slice(at, at + 1)))
            except EventError:  # its record says why
                explanation = {}
            explanations.append(
                as_json({k: v for k, v in explanation.items() if k != "probabilities"})
            )
        return explanations

    def warm_up(self) -> None:
        """Load the compiled code, so that the first request does not wait for it."""
        self.score_one({})
        self.score(numbered([{"number": "1.5", "word": "a", "time": "2000-01-01T00:00"}]))
        vars(self).pop("alerts")
