"""The model's classes beside the metrics' labels, which may number them in another order."""

from typing import Any

import numpy as np

from streamnb.encoding.events import text_of
from streamnb.estimators.model import Model
from streamnb.kernels.shapes import Array
from streamnb.metrics import Metrics
from streamnb.models.labels import label_text
from streamnb.schema.messages import Messages, as_list
from streamnb_connectors.records import Records, Refusal


class Classes:
    def __init__(self, model: Model, metrics: Metrics, asked: Any) -> None:
        self.model, self.metrics, self.asked = model, metrics, asked
        self.refresh(always=True)

    def refresh(self, always: bool = False) -> None:
        labels = self.model.classes
        if always or len(labels) != len(self.labels):
            self.labels: list[Any] = labels
            self.names = list(map(text_of, labels))
            self.label_of_class = np.array([*map(self.metrics.number, labels), -1])

    def class_of_label(self) -> Array:
        places = np.full(len(self.metrics.labels) + 1, -1)
        places[self.label_of_class[:-1]] = np.arange(len(self.labels))
        return places

    def records(
        self,
        messages: Messages,
        first: int,
        probabilities: Array,
        chosen: Array,
        refusals: dict[int, Refusal],
    ) -> Records:
        """Without an id column, the records are numbered from `first`."""
        ids = np.arange(first, first + len(messages)) if messages.ids is None else messages.ids
        keys, asked = None if messages.keys is None else as_list(messages.keys), self.asked
        if asked is not None:
            asked = next(
                (name for name in self.names if label_text(name) == label_text(asked)), str(asked)
            )
        return Records(ids, self.labels, self.names, probabilities, chosen, refusals, keys, asked)
