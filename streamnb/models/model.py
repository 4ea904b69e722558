"""What the engine needs of any model, and what all of them share: a reader, a lock and saving."""

import abc
import contextlib
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamnb import storage
from streamnb.errors import EventError, SettingsError
from streamnb.features.labels import class_name
from streamnb.features.reader import Reader
from streamnb.features.rows import Rows
from streamnb.features.values import text_of
from streamnb.kernels.judge import choose
from streamnb.kernels.shapes import Array
lazy from streamnb.pictures import Picture, draw_evidence, draw_nothing

from . import parameters

ADJUSTABLE = ("threshold", "priors")  # the parameters that a trained model may change
# JSON keys can only be strings, so parameters that are keyed by label are saved as pairs.
_BY_LABEL = ("priors", "prior", "threshold")

# A fork waits for work in other threads, so that the child gets whole models with free locks.
_LOCKS: weakref.WeakSet[Any] = weakref.WeakSet()
_held = contextlib.ExitStack()


def _before_fork() -> None:
    for lock in list(_LOCKS):
        _held.enter_context(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_held.close, after_in_child=_held.close
    )


class Model(abc.ABC):
    """A model is its constructor's parameters, its reader, and what it has learned."""

    kind: ClassVar[str]
    learns_unlabelled: ClassVar[bool] = False
    observes: ClassVar[bool] = False  # whether it keeps a history of the events, labelled or not
    forgets: ClassVar[bool] = False  # whether it always goes by the latest rows
    key: str | None = None
    _state: Any

    def __init__(self, threshold: Mapping[Any, float] | None, types: Mapping[str, str]) -> None:
        self.threshold = (
            None if threshold is None else parameters.probabilities("threshold", threshold)
        )
        if self.threshold and len(self.threshold) > 1:
            raise SettingsError("threshold takes one class, such as {'fraud': 0.2}")
        self.reader = Reader(types)
        self.lock = threading.RLock()  # even scoring uses the model's working space
        _LOCKS.add(self.lock)

    # What each kind of model fills in.

    @abc.abstractmethod
    def refusals(self, rows: Rows, learned: Array, weights: Array | None) -> dict[int, str]:
        """The rows that this model cannot take, each with the cause."""

    @abc.abstractmethod
    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """The probability of each class."""

    @abc.abstractmethod
    def _run(self, rows: Rows, steps: Array, scored: int) -> Array: ...

    @abc.abstractmethod
    def _explain(self, row: Rows) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _learned(self) -> dict[str, Any]:
        """This kind of model's part of `describe`."""

    @abc.abstractmethod
    def paragraphs(self, described: Mapping[str, Any]) -> Iterator[str]:
        """That part as text, for `streamnb inspect`."""

    @abc.abstractmethod
    def _draw(self, figure: Any, described: Mapping[str, Any]) -> None:
        """That part as a picture."""

    def _draw_explanation(self, figure: Any, explanation: Mapping[str, Any]) -> None:
        draw_evidence(figure, explanation)

    def failures(self, steps: Array, probabilities: Array) -> dict[int, str]:
        """The rows that turned out to be unusable only as the steps were taken."""
        return {}

    def reliance(self) -> dict[str, float]:
        """Each feature's share in what the model goes by, largest first."""
        return {}

    def has_learned(self, column: str) -> bool:
        return column in self.reader.declared

    def always_had(self, column: str) -> bool:
        """Whether every table or event that the model learned had this column."""
        return False

    @contextlib.contextmanager
    def giving_reasons(self, label: int) -> Iterator[Callable[[Rows, Array, int], list[Any]]]:
        """Steps taken meanwhile note why rows got the label of this number, unless that is -1.

        It gives a function of those rows, the places of some, and the most reasons wanted for each.
        """
        yield lambda rows, places, most: []

    def choices(self) -> dict[str, Any]:
        """What the model has decided for itself, for the summary."""
        return {}

    def losses(self) -> dict[str, int]:
        """What the caps and the memory budget have cost so far."""
        return {"keys_expired": self._state.keys.expired}

    # What they share.

    @property
    def classes(self) -> list[Any]:
        """The labels learned so far, in the order they came."""
        return list(self.reader.labels.classes)

    def run_steps(self, rows: Rows, steps: Array, scored: int) -> Array:
        """The way into the kernels. The steps' labels are numbers from `reader.labels`.

        Returns the first `scored` rows' probabilities, with NaN where there is none.
        """
        with self.lock:
            return self._run(rows, steps, scored)

    def _row_of(self, x: Any) -> Rows:
        row = Rows.of_events([self.reader.read_one(x)[0]])
        if self.reader.time:
            row.notes["times"] = np.array([self.reader.time_of(x)])
        if causes := self.refusals(row, np.zeros(1, bool), None):
            raise EventError(causes[0])
        return row

    def explain_one(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """Why the event gets its `probabilities`."""
        return self.explain_row(self._row_of(x))

    def explain_row(self, row: Rows) -> dict[str, Any]:
        with self.lock:
            return self._explain(row)

    def adopt_types(self, new_types: Mapping[str, str]) -> None:
        self.reader.adopt(new_types, self.has_learned)

    def reads(self, column: str) -> bool:
        """Whether this column, or anything inside it, can matter to a prediction."""
        inside = (name for name in self.reader.types if name.startswith(f"{column}."))
        names = [self.reader.known_name(column) or column, *inside]
        return any(map(self.has_learned, names)) or self.reader.is_only_a_clock(column, None)

    def check_columns(self, names: Collection[str]) -> None:
        """Refuse a table in which a column seems to have been renamed."""
        known = set(map(self.reader.known_name, names))
        absent = (
            n for n in self.reader.types if n not in known and n.partition(".")[0] not in names
        )
        name = next(filter(self.always_had, absent), None)
        if name and (unknown := [other for other in names if not self.reads(other)]):
            raise EventError(
                f"the column {name!r} is missing, and the model does not know "
                f"{', '.join(map(repr, unknown[:10]))}. If it was renamed, give it its old name"
            )

    def become(self, other: Model) -> None:
        """Take over another model's state. A threshold or priors that are set here stay."""
        with self.lock:
            for name in ADJUSTABLE:
                if getattr(self, name, None) is not None:
                    setattr(other, name, getattr(self, name))
            vars(self).update(vars(other), lock=self.lock)

    def choose(
        self,
        probabilities: Array,
        classes: Sequence[Any],
        favoured: tuple[int, Array] | None = None,
    ) -> Array:
        """Each row's predicted class by its place in `classes`, or -1 if it has none.

        `favoured` is a class and each row's threshold for it, in place of the model's own.
        """
        for label, bar in (self.threshold or {}).items():  # there is just one
            if class_name(label) in (names := list(map(class_name, classes))):
                favoured = favoured or (
                    names.index(class_name(label)),
                    np.full(len(probabilities), bar),
                )
        chosen = np.empty(len(probabilities), np.int64)
        choose(probabilities, *(favoured or (-1, np.zeros(0))), chosen)
        return chosen

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def describe(self) -> dict[str, Any]:
        """What the model has learned, as plain data: what `streamnb inspect --json` prints."""
        with self.lock:
            return {
                "model": self.kind,
                "settings": as_json(self.parameters()),
                "labels": as_json(self.classes),
                "column_types": dict(self.reader.types),
                **self._learned(),
            }

    def plot(self, x: Mapping[Any, Any] | None = None) -> Picture:
        """A picture of what the model has learned or, given an event, of why it gets its scores."""
        if x is None:
            return Picture(self._draw, self.describe()) if self.classes else Picture(draw_nothing)
        why = as_json(self.explain_one(x))
        return (
            Picture(self._draw_explanation, why) if why["probabilities"] else Picture(draw_nothing)
        )

    def _repr_html_(self) -> str:
        return self.plot().svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically. `streamnb.load` reads it."""
        with self.lock:
            storage.write(Path(path), *self.export(), compress=True)

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The arrays are views, so hold the lock for as long as they are in use."""
        state, arrays = self._state.export()
        settings = {
            name: list(value.items()) if name in _BY_LABEL and isinstance(value, Mapping) else value
            for name, value in self.parameters().items()
        }
        header = {"kind": self.kind, "parameters": settings, "reader": self.reader.export()}
        return header | {"state": state | {"classes": self.classes}}, arrays

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        settings: dict[str, Any] = {
            name: dict(value) if name in _BY_LABEL and isinstance(value, list) else value
            for name, value in header["parameters"].items()
        }
        model = cls(**settings)
        model.reader.restore(header["reader"], header["state"]["classes"])
        model._state.restore(header["state"], arrays)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            header, arrays = self.export()
            return self.restore, (header, {name: array.copy() for name, array in arrays.items()})


def as_json(value: Any) -> Any:
    """Nested data with only the types that JSON has."""
    if isinstance(value, Mapping):
        return {text_of(key): as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(member) for member in value]
    return value.item() if isinstance(value, np.generic) else value
