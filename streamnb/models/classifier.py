"""The interface that naive Bayes, the tree and the ensemble share."""

import abc
import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from river import base

from streamnb.config import delay_in_ticks, suggest
from streamnb.errors import EventError, SettingsError
from streamnb.features import tables
from streamnb.features.labels import TOO_MANY, class_name
from streamnb.features.reader import folded
from streamnb.features.rows import Rows
from streamnb.features.values import as_mapping
from streamnb.kernels.loop import LARGEST
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, OBSERVE, SCORE
from streamnb.limits import MAX_CLASSES, MAX_WEIGHT

from . import parameters
from .keys import keyless
from .learner import Learner
from .model import ADJUSTABLE, Model
from .steps import make_steps, put_in_learning, take_out_learning

type Delay = tuple[float, bool]  # its length, and whether that is in seconds or in rows


class Classifier(Model, base.Classifier):
    _state: Learner

    def __init__(
        self,
        categorical: Any,
        text: Any,
        threshold: Any,
        max_values: int,
        max_megabytes: float,
        key: str | None = None,
    ) -> None:
        self.categorical = parameters.columns("categorical", categorical)
        self.text = parameters.columns("text", text)
        if both := sorted(set(self.categorical) & set(self.text)):
            raise SettingsError(f"column {both[0]!r} is named as both categorical and text")
        types = dict.fromkeys(self.categorical, "category") | dict.fromkeys(self.text, "text")
        super().__init__(threshold, types | dict.fromkeys(parameters.columns("key", key), "code"))
        self.max_values = parameters.whole("max_values", max_values, 8, 2**27)
        self.max_megabytes = parameters.whole("max_megabytes", max_megabytes, 1)

    # What River asks.

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return self.parameters().keys() & ADJUSTABLE

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """An untrained model with the same parameters or, with its attributes, a trained copy."""
        if not include_attributes:
            return super().clone(new_params)
        twin = copy.deepcopy(self)
        twin.mutate(new_params or {})
        return twin

    # One event.

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn one labelled event. Weight 3 counts as three rows."""
        self.lock.acquire()  # `with` would add a tenth to the cost of an event
        try:
            single = self._state.single()
            label = single.class_at.get(y) if self.key is None else None
            if label is not None and isinstance(w, float | int) and 0 < w <= MAX_WEIGHT:
                if self.reader.time:
                    single.times[0] = self.reader.time_of(x)
                if single.run(single.as_given, x, LEARN | OBSERVE, label, w):
                    return
                features, all_known = self.reader.read_one(x)
                if all_known and single.run(single.as_read, features, LEARN | OBSERVE, label, w):
                    return
            if (fields := as_mapping(x)) is None:
                self.reader.read_one(x)  # which says why it is no event
            columns = {str(name): [value] for name, value in (fields or {}).items()}
            if not self.reader.labels.read([y])[0]:
                raise EventError("the label is missing")
            self._batch(columns, 1, LEARN, [y], [w], "")
        finally:
            self.lock.release()

    def predict_proba_one(self, x: Mapping[Any, Any], **_: Any) -> dict[Any, float]:
        """The probability of each class learned so far."""
        self.lock.acquire()
        try:
            single = self._state.single()
            if self.reader.time:
                single.times[0] = self.reader.time_of(x)
            if self.key is None and (
                single.run(single.as_given, x, SCORE)
                or single.run(single.as_read, single.known(self.reader.read_one(x)[0]), SCORE)
            ):
                return dict(zip(self.reader.labels.classes, single.probabilities))  # noqa: B905
            return self._probabilities(self._row_of(x))
        finally:
            self.lock.release()

    def _probabilities(self, row: Rows) -> dict[Any, float]:
        (scores,) = self.run_steps(row, make_steps(SCORE, np.zeros(1, np.int64)), 1).tolist()
        return {label: p for label, p in zip(self.classes, scores, strict=True) if p == p}

    def predict_one(self, x: Mapping[Any, Any], **_: Any) -> Any:
        """The likeliest class, or None before anything is learned."""
        probabilities = self.predict_proba_one(x)
        if not probabilities or self.threshold is None:
            return max(probabilities, key=probabilities.__getitem__, default=None)
        labels = list(probabilities)
        return labels[self.choose(np.array([list(probabilities.values())]), labels)[0]]

    # Many events.

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a table's rows in order. Rows without a label are passed over."""
        self._many(X, LEARN, y, w)

    def predict_proba_many(self, X: Any) -> Any:
        """A table of the same kind as `X`, with one column per class."""
        return tables.probabilities_like(X, *self._many(X, SCORE))

    def predict_many(self, X: Any) -> Any:
        """A column of predictions, of the same kind as `X`."""
        probabilities, classes = self._many(X, SCORE)
        return tables.labels_like(X, self.choose(probabilities, classes), classes)

    def test_then_train(
        self, X: Any, y: Any, w: Any = None, time: str | None = None, delay: int | str = 0
    ) -> Any:
        """Score each row, then learn it. A class not learned by then has probability 0.

        `time` names the column that says when each row happened, and the model remembers it. Labels
        are learned `delay` rows late or, with a time, a duration such as "7d" late. Those that are
        left at the end are learned then.
        """
        ticks = delay_in_ticks(delay, bool(time or self.reader.time))
        if time is not None and folded(time) not in map(folded, names := tables.columns_of(X)):
            raise SettingsError(f"time: there is no column {time!r}; {suggest(time, names)}")
        with self.lock:
            before, self.reader.time = self.reader.time, time or self.reader.time
            try:
                scores = self._many(X, SCORE | LEARN, y, w, (ticks, isinstance(delay, str)))
            except EventError:
                self.reader.time = before
                raise
        return tables.probabilities_like(X, *scores)

    def _many(
        self, X: Any, action: int, y: Any = None, w: Any = None, delay: Delay = (0, False)
    ) -> tuple[Array, list[Any]]:
        columns = tables.columns_of(X)
        length = len(next(iter(columns.values()), X))
        with self.lock:
            if tables.is_unnamed(X):
                columns = self.reader.by_position(columns)
            if action == SCORE:
                self.check_columns(columns)
            probabilities = self._batch(columns, length, action, y, w, "row {}: ", delay)
            if action & LEARN:
                self.reader.layout = list(columns)
            return probabilities, self.classes

    def _batch(
        self,
        columns: Mapping[str, Any],
        length: int,
        action: int,
        y: Any,
        w: Any,
        place: str,
        delay: Delay = (0, False),
    ) -> Array:
        """Nothing changes unless every row can be taken."""
        labels, weights = self.reader.labels, None if w is None else _weights(w, length)
        values, places = labels.read(y) if action & LEARN else ([], np.full(length, -1))
        if len(places) != length:
            raise EventError(f"X has {length:,} rows, but y has {len(places):,}")
        if weights is not None:
            places = np.where(weights == 0, -1, places)
        observes = self.observes and action & LEARN
        deciding = places >= 0 if action & LEARN and not observes else None
        reading = self.reader.read(columns, length, deciding=deciding)
        if causes := self.refusals(reading.rows, places >= 0, weights) | reading.errors:
            raise EventError(place.format(min(causes)) + causes[min(causes)])
        if (
            len(labels.values) + len({class_name(v) for v in values if labels.find(v) < 0})
            > MAX_CLASSES
        ):
            raise EventError(TOO_MANY)
        if action & LEARN:
            self.adopt_types(reading.new_types)
        actions, numbers = (
            np.where(places < 0, action & SCORE, action) | (OBSERVE if observes else 0),
            labels.numbers(values, places),
        )
        steps = make_steps(actions, np.arange(length), numbers, 1.0 if weights is None else weights)
        if delay[0]:
            ticks = np.arange(length)
            if delay[1]:
                ticks = np.fmax.accumulate(np.fmax(reading.rows.notes["times"], -1e11))
            steps = put_in_learning(steps, ticks, *take_out_learning(steps, ticks, delay[0]))
        return self.run_steps(reading.rows, steps, length if action & SCORE else 0)

    # What the engine uses.

    def refusals(self, rows: Rows, learned: Array, weights: Array | None) -> dict[int, str]:
        causes, numbers = {}, rows.numbers
        if (
            numbers.size
            and learned.any()
            and max(np.fmax.reduce(numbers, None), -np.fmin.reduce(numbers, None)) > LARGEST
        ):
            for row, at in np.argwhere((np.abs(numbers) > LARGEST) & learned[:, None])[
                ::-1
            ].tolist():
                name, value = rows.number_names[at], numbers[row, at]
                causes[row] = f"column {name!r} is {value:g}, too large to learn (over {LARGEST:g})"
        if weights is not None:
            for row in np.flatnonzero(
                learned & ~((weights >= 0) & (weights <= MAX_WEIGHT))
            ).tolist():
                causes[row] = f"the weight is {weights[row]:g}; it must be from 0 to {MAX_WEIGHT:g}"
        return causes | keyless(rows, self.key)

    def _run(self, rows: Rows, steps: Array, scored: int) -> Array:
        return self._state.run(rows, steps, scored)

    @contextlib.contextmanager
    def giving_reasons(self, label: int) -> Iterator[Callable[[Rows, Array, int], list[Any]]]:
        def reasons(rows: Rows, places: Array, most: int) -> list[Any]:
            found = self._state.reasons(rows, places, most) if len(places) else []
            rows.notes.pop("effects", None)
            return found

        self._state.ask_about(label)
        try:
            yield reasons
        finally:
            self._state.ask_about(-1)

    def _rows_with(self, column: str) -> float:
        return max(self._state.rows_with(column), self._state.rows_with(f"{column}.weekday"))

    def has_learned(self, column: str) -> bool:
        return self._rows_with(column) > 0 or column == self.key

    def always_had(self, column: str) -> bool:
        rows = self._rows_with(column)
        return rows > 0 and (rows >= self._state.rows_learned or column in self.reader.layout)

    def reliance(self) -> dict[str, float]:
        with self.lock:
            return self._state.reliance()

    def losses(self) -> dict[str, int]:
        state = self._state
        dropped = {"values_dropped": state.values_dropped, "columns_dropped": state.columns_dropped}
        return super().losses() | dropped

    def _learned(self) -> dict[str, Any]:
        return {"rows_learned": self._state.rows_learned} | self.losses() | self._state.describe()


class Traceable(Classifier):
    """A classifier whose scoring leaves its whole explanation behind in its arrays."""

    @abc.abstractmethod
    def _account_for(self, probabilities: dict[Any, float]) -> dict[str, Any]:
        """The explanation of the event that was just scored."""

    def explain_one(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """Why the event gets its `probabilities`."""
        with self.lock:
            return self._account_for(self.predict_proba_one(x))

    def _explain(self, row: Rows) -> dict[str, Any]:
        return self._account_for(self._probabilities(row))


def _weights(w: Any, length: int) -> Array:
    try:
        return np.broadcast_to(np.asarray(w, np.float64), length)
    except (TypeError, ValueError) as error:
        raise EventError(f"w must be a number, or one number per row: {error}") from error
