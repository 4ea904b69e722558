"""The interface that naive Bayes, the tree and the ensemble share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from streamnb.encoding.events import encode_events, flatten, is_missing
from streamnb.encoding.rows import Rows
from streamnb.errors import EventError, SettingsError
from streamnb.kernels.loop import LEARN, SCORE
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_WEIGHT
from streamnb.models.learner import Learner
from streamnb.models.refusals import refusals
from streamnb.models.single import Single
from streamnb.models.steps import make_steps

from . import parameters
from .model import Model


class Classifier(Model, base.Classifier):
    _model: Learner

    def __init__(self, categorical: Any, text: Any, threshold: Any, max_values: int) -> None:
        super().__init__(threshold)
        self.categorical = parameters.columns("categorical", categorical)
        self.text = parameters.columns("text", text)
        if both := sorted(set(self.categorical) & set(self.text)):
            raise SettingsError(f"column {both[0]!r} is named as both categorical and text")
        self.max_values = parameters.whole("max_values", max_values, 8, 2**27)
        self.as_strings = frozenset([*self.categorical, *self.text])
        self._single: Single | None = None

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"threshold"}

    @property
    def classes(self) -> list[Any]:
        """The labels learned so far, in the order they came."""
        return list(self._model.classes)

    # One event.

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn one labelled event. Weight 3 counts as three rows."""
        self._lock.acquire()  # `with` would add a tenth to the cost of an event
        try:
            single, label = self._single, self._model.classes.get(y)
            usual = type(w) is float and 0.0 < w <= MAX_WEIGHT
            if usual and single and label is not None and single.run(x, LEARN, label, w):
                return
            if is_missing(y):
                raise EventError("the label is missing")
            self._one(x, LEARN, y, w)
        finally:
            self._lock.release()

    def predict_proba_one(self, x: Mapping[Any, Any], **_: Any) -> dict[Any, float]:
        """The probability of each class learned so far."""
        self._lock.acquire()
        try:
            single = self._single
            if single and single.run(x, SCORE):
                return dict(zip(single.classes, single.probabilities))  # noqa: B905 (strict is slow)
            scored = zip(self._model.classes, self._one(x, SCORE), strict=True)
            return {label: p for label, p in scored if p == p}
        finally:
            self._lock.release()

    def predict_one(self, x: Mapping[Any, Any], **_: Any) -> Any:
        """The likeliest class, or None before anything is learned."""
        probabilities = self.predict_proba_one(x)
        if not probabilities:
            return None
        if self.threshold is None:
            return max(probabilities, key=probabilities.__getitem__)
        labels = list(probabilities)
        return labels[self.choose(np.array([list(probabilities.values())]), labels)[0]]

    def _one(self, x: Mapping[Any, Any], action: int, y: Any = None, w: Any = 1.0) -> list[float]:
        """The general path: nested or unusual values, new columns and classes, keys, refusals."""
        model, flat = self._model, flatten(x, self.as_strings)
        weight = _weights([w], 1)
        single, label = self._single, model.classes.get(y) if action == LEARN else 0
        if single and label is not None and 0 < weight[0] <= MAX_WEIGHT:
            known = flat if action == LEARN else single.known(flat)
            if single.run(known, action, label, weight[0]):
                return list(single.probabilities)
        out = self._batch(encode_events([flat]), action, [y], np.zeros(1, np.int64), weight, "")
        if self._single is None and model.key is None:
            self._single = Single(model, self.as_strings)
        return out[0].tolist() if action == SCORE else []

    # Many events.

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a table's rows in order. Rows without a label are passed over."""
        self._many(X, LEARN, y, w)

    def predict_proba_many(self, X: Any) -> Any:
        """A table of the same kind as `X`, with one column per class."""
        from . import results

        return results.probabilities_like(X, self._many(X, SCORE), self.classes)

    def predict_many(self, X: Any) -> Any:
        """A column of predictions, of the same kind as `X`."""
        from . import results

        return results.labels_like(X, self.choose(self._many(X, SCORE), self.classes), self.classes)

    def test_then_train(self, X: Any, y: Any, w: Any = None) -> Any:
        """Score each row, then learn it. A class not learned by then has probability 0."""
        from . import results

        return results.probabilities_like(X, self._many(X, SCORE | LEARN, y, w), self.classes)

    def _many(self, X: Any, action: int, y: Any = None, w: Any = None) -> Array:
        from streamnb.encoding.tables import encode_table, factorise  # polars is slow to import

        rows = encode_table(X, self.as_strings)
        labels, codes = factorise(y) if action & LEARN else ([], np.full(len(rows), -1))
        if len(codes) != len(rows):
            raise EventError(f"X has {len(rows):,} rows, but y has {len(codes):,}")
        weights = None if w is None else _weights(w, len(rows))
        with self._lock:
            return self._batch(rows, action, labels, codes, weights, "row {}: ")

    def _batch(
        self,
        rows: Rows,
        action: int,
        labels: list[Any],
        codes: Array,
        weights: Array | None,
        place: str,
    ) -> Array:
        if causes := self.refusals(rows, (codes >= 0) & bool(action & LEARN), weights):
            raise EventError(place.format(min(causes)) + causes[min(causes)])
        steps = make_steps(action, np.arange(len(rows)), codes, 1.0 if weights is None else weights)
        steps["action"][(codes < 0) | (steps["weight"] == 0)] &= SCORE
        return self.run_steps(rows, steps, labels, len(rows) if action & SCORE else 0)

    # What the engine uses.

    def learned_type(self, column: str) -> str | None:
        model = self._model
        return (
            "number" if column in model.numbers else "category" if column in model.strings else None
        )

    def reads(self, column: str) -> bool:
        learned = (*self._model.numbers, *self._model.strings)
        return super().reads(column) or any(f"{name}.".startswith(f"{column}.") for name in learned)

    @property
    def text_columns(self) -> frozenset[str]:
        return self._model.text

    def treat_as_text(self, column: str) -> None:
        """Declare a column that has not been learned yet to be free text."""
        if column not in self._model.strings and column not in self.as_strings:
            self._model.text |= {column}
            self.as_strings |= {column}
            self._single = None

    def refusals(self, rows: Rows, learned: Array, weights: Array | None) -> dict[int, str]:
        return refusals(rows, learned, weights, self._model.key)

    def run_steps(self, rows: Rows, steps: Array, labels: Sequence[Any], scored: int) -> Array:
        out = self._model.run(rows, steps, labels, scored)
        if self._single and not self._single.fits():
            self._single = None
        return out

    def reliance(self) -> dict[str, float]:
        return self._model.reliance()

    def losses(self) -> dict[str, int]:
        return super().losses() | {"values_dropped": self._model.values_dropped}

    def _learned(self) -> dict[str, Any]:
        counts = {
            "rows_learned": self._model.rows_learned,
            "values_dropped": self._model.values_dropped,
        }
        return counts | self._model.describe()


def _weights(w: Any, length: int) -> Array:
    try:
        return np.broadcast_to(np.asarray(w, np.float64), length)
    except (TypeError, ValueError) as error:
        raise EventError(f"w must be a number, or one number per row: {error}") from error
