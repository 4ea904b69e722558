"""Scores events that are no part of the stream. Nothing changes."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from streamnb.encoding.tables import all_numbers
from streamnb.errors import EventError
from streamnb.estimators.model import as_json
from streamnb.kernels.loop import SCORE
from streamnb.kernels.shapes import Array
from streamnb.models.steps import make_steps
from streamnb.schema.messages import Messages, no_messages
from streamnb.schema.schema import Schema
from streamnb_connectors.batch import Batch, numbered
from streamnb_connectors.records import Records

from .classes import Classes
from .refusals import describe_refusals

_NO_LOCK = nullcontext()


class Scorer:
    def __init__(self, schema: Schema, classes: Classes) -> None:
        self.schema, self.classes, self.model = schema, classes, schema.model

    def score(self, batch: Batch, lock: AbstractContextManager[Any] = _NO_LOCK) -> Records:
        """`lock` is held only around the model, so that reading overlaps another batch's scoring."""
        return self._score(self.schema.read(batch, keep=False), batch, lock)

    def score_numbers(
        self, names: Sequence[str], numbers: Array, lock: AbstractContextManager[Any]
    ) -> Records:
        """For events that have nothing but `Schema.plain_numbers`."""
        batch, length = numbered([{}] * len(numbers)), len(numbers)
        messages = replace(
            no_messages(),
            rows=all_numbers(list(names), numbers),
            labels=np.full(length, -1),
            ids=[None] * length if "id" in self.schema.roles else None,
        )
        return self._score(messages, batch, lock)

    def _score(
        self, messages: Messages, batch: Batch, lock: AbstractContextManager[Any]
    ) -> Records:
        model, refused = self.model, np.zeros(len(batch), bool)
        errors = model.refusals(messages.rows, refused, None) | messages.errors
        refused[list(errors)] = True
        steps = make_steps(SCORE, np.flatnonzero(~refused))
        with lock:
            probabilities = model.run_steps(messages.rows, steps, (), len(batch))
            errors |= model.failures(steps, probabilities)
            classes = copy.copy(self.classes)  # as they are now; the stream may bring more
        chosen = model.choose(probabilities, classes.labels)
        refusals = describe_refusals(errors, [batch], None)
        return classes.records(messages, 0, probabilities, chosen, refusals)

    def score_plain(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The record that `score` would give, many times sooner. None if the event needs `score`."""
        model = self.model
        if (
            model.key
            or model.threshold
            or self.classes.asked is not None
            or not self.classes.labels
        ):
            return None
        if (features := self.schema.plain_features(event)) is None:
            return None
        try:
            probabilities = model.predict_proba_one(features)
        except EventError:
            return None
        return {
            "id": None if "id" in self.schema.roles else 0,
            "prediction": max(probabilities, key=probabilities.__getitem__),
            "probabilities": dict(zip(self.classes.names, probabilities.values(), strict=True)),
        }

    def explain(self, batch: Batch) -> list[Any]:
        explanations = []
        for features in self.schema.read(batch, keep=False).rows.events():
            try:
                explanation = self.model.explain_one(features)
            except EventError:  # its record says why
                explanation = {}
            explanations.append(
                as_json({k: v for k, v in explanation.items() if k != "probabilities"})
            )
        return explanations

    def warm_up(self) -> None:
        """Load the compiled code, so that the first request does not wait for it."""
        self.score(numbered([{}]))
        self.explain(numbered([{}]))
