"""What the engine needs of any model, and what all of them share: saving and choosing a class."""

import abc
import inspect
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from streamnb import storage
from streamnb.encoding.events import text_of
from streamnb.encoding.rows import Rows
from streamnb.errors import SettingsError
from streamnb.kernels.judge import choose
from streamnb.kernels.shapes import Array
from streamnb.models.labels import by_label_text, label_text

from . import parameters

if TYPE_CHECKING:
    from streamnb.pictures.canvas import Picture

ADJUSTABLE = ("threshold", "priors")  # the parameters that a trained model may change
# JSON keys can only be strings, so parameters that are keyed by label are saved as pairs.
_BY_LABEL = ("priors", "prior", "threshold")


class Model(abc.ABC):
    """A model is its constructor's parameters, its learned state, and its columns' types."""

    kind: ClassVar[str]
    learns_unlabelled: ClassVar[bool] = False
    key: str | None = None
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    as_strings: frozenset[str]  # the columns whose values are never numbers
    _model: Any

    def __init__(self, threshold: Mapping[Any, float] | None) -> None:
        self.threshold = (
            None if threshold is None else parameters.probabilities("threshold", threshold)
        )
        if self.threshold and len(self.threshold) > 1:
            raise SettingsError("threshold takes one class, such as {'fraud': 0.2}")
        self.column_types: dict[str, str] = {}
        self._lock = threading.RLock()  # even scoring uses the model's working space

    @property
    @abc.abstractmethod
    def classes(self) -> list[Any]:
        """The labels learned so far, in the order they came."""

    @abc.abstractmethod
    def refusals(self, rows: Rows, learned: Array, weights: Array | None) -> dict[int, str]:
        """The rows that this model cannot take, each with the cause."""

    @abc.abstractmethod
    def run_steps(self, rows: Rows, steps: Array, labels: Sequence[Any], scored: int) -> Array:
        """Take the steps. Returns the first `scored` rows' probabilities, NaN where there is none."""

    @abc.abstractmethod
    def explain_one(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """Why the event gets its probabilities."""

    @abc.abstractmethod
    def _learned(self) -> dict[str, Any]:
        """This kind of model's part of `describe`."""

    @abc.abstractmethod
    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """The probability of each class."""

    def failures(self, steps: Array, probabilities: Array) -> dict[int, str]:
        """The rows that turned out to be unusable only as the steps were taken."""
        return {}

    def reliance(self) -> dict[str, float]:
        """Each feature's share in what the model goes by, largest first."""
        return {}

    def become(self, other: "Model") -> None:
        """Take over another model's state. A threshold or priors that are set here stay."""
        for name in ADJUSTABLE:
            if getattr(self, name, None) is not None:
                setattr(other, name, getattr(self, name))
        vars(self).update(vars(other))

    def learned_type(self, column: str) -> str | None:
        """Whether the model has learned this column as a number or as a category."""
        return None

    def reads(self, column: str) -> bool:
        """Whether this column, or anything inside it, can matter to a prediction."""
        return column in self.as_strings

    @property
    def text_columns(self) -> frozenset[str]:
        """Those that were declared as text, and those that a run has found to be."""
        return frozenset()

    def treat_as_text(self, column: str) -> None:  # noqa: B027 (only classifiers read text)
        """Declare a column that has not been learned yet to be free text."""

    def choose(self, probabilities: Array, classes: Sequence[Any]) -> Array:
        """Each row's predicted class by its place in `classes`, or -1 if it has none."""
        favoured, threshold = -1, 0.0
        for text, bar in by_label_text(self.threshold or {}).items():
            texts = [label_text(label) for label in classes]
            favoured, threshold = texts.index(text) if text in texts else -1, bar
        chosen = np.empty(len(probabilities), np.int64)
        choose(probabilities, favoured, threshold, chosen)
        return chosen

    def losses(self) -> dict[str, int]:
        """What the caps have cost so far."""
        return {"keys_expired": self._model.keys.expired}

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def describe(self) -> dict[str, Any]:
        """What the model has learned, as plain data: what `streamnb inspect --json` prints."""
        with self._lock:
            return {
                "model": self.kind,
                "settings": as_json(self.parameters()),
                "labels": as_json(self.classes),
                "column_types": dict(self.column_types),
                **self._learned(),
            }

    def plot(self, x: Mapping[Any, Any] | None = None) -> "Picture":
        """A picture of what the model has learned or, given an event, of why it gets its scores."""
        from streamnb.pictures import models  # matplotlib is slow to import

        if x is None:
            return models.model_picture(self.describe(), self.reliance())
        return models.evidence_picture(as_json(self.explain_one(x)))

    def _repr_html_(self) -> str:
        return self.plot().svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically. `streamnb.load` reads it."""
        with self._lock:
            storage.write(Path(path), *self.export(), compress=True)

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        state, arrays = self._model.export()
        settings = {
            name: list(value.items()) if name in _BY_LABEL and isinstance(value, Mapping) else value
            for name, value in self.parameters().items()
        }
        header = {"kind": self.kind, "parameters": settings, "column_types": self.column_types}
        return header | {"text_columns": sorted(self.text_columns), "state": state}, arrays

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        settings: dict[str, Any] = {
            name: dict(value) if name in _BY_LABEL and isinstance(value, list) else value
            for name, value in header["parameters"].items()
        }
        model = cls(**settings)
        for column in header["text_columns"]:
            model.treat_as_text(column)
        model._model.restore(header["state"], arrays)
        model.column_types = dict(header["column_types"])
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        header, arrays = self.export()
        return self.restore, (header, {name: array.copy() for name, array in arrays.items()})


def as_json(value: Any) -> Any:
    """Nested data with only the types that JSON has."""
    if isinstance(value, Mapping):
        return {text_of(key): as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(member) for member in value]
    return value.item() if isinstance(value, np.generic) else value
