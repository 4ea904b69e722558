"""Decides which events get the class that was asked for, and says why."""

import copy
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamnb.config import OutputSettings, seconds_in
from streamnb.errors import SettingsError
from streamnb.features.rows import Rows
from streamnb.kernels import alerts
from streamnb.kernels.reference import call
from streamnb.kernels.shapes import Array
from streamnb.models import arrays
from streamnb.models.model import Model

_BUDGET = re.compile(r"(\d*\.?\d+)\s*(?:(%)|/\s*(\d*\.?\d*)\s*([a-z]+))")


class Scored(NamedTuple):
    probabilities: Array
    chosen: Array  # each prediction's place among the classes, or -1
    reasons: dict[int, list[dict[str, Any]]]


def _budget(text: str) -> tuple[float, float]:
    """A share and 0, or a number of alerts and the seconds that they are for."""
    match = _BUDGET.fullmatch(text.strip())
    if not match or not 0 < float(match[1]) <= (100 if match[2] else np.inf):
        raise SettingsError(
            f"--budget takes a share such as 1% or a rate such as 200/d, not {text!r}"
        )
    if match[2]:
        return float(match[1]) / 100, 0.0
    return float(match[1]), max(seconds_in("--budget's period", f"{match[3] or 1}{match[4]}"), 1e-3)


class Alerts:
    def __init__(self, model: Model, settings: OutputSettings) -> None:
        self.model, self.asked, self.most_reasons = model, settings.probability, settings.reasons
        self.budget = _budget(settings.budget) if settings.budget else None
        self.state = arrays.allocate(alerts.Budget, {}, {}) if self.budget else None
        if (self.budget or self.most_reasons) and self.asked is None:
            raise SettingsError(
                "--budget and --reasons go with --probability, which names their class"
            )
        if self.budget and model.threshold:
            raise SettingsError(
                "--budget sets the threshold itself, so it cannot go with --threshold"
            )
        if self.most_reasons and model.learns_unlabelled:
            raise SettingsError(
                "--reasons needs a classifier; a belief goes by its test results alone"
            )

    @property
    def needs_times(self) -> bool:
        return bool(self.budget and self.budget[1])

    def apart(self) -> Alerts:
        """A copy with a budget of its own, for events that are no part of the stream."""
        twin = copy.copy(self)
        twin.state = copy.deepcopy(self.state)
        return twin

    def run(self, rows: Rows, steps: Array, times: Array) -> Scored:
        """Take the steps. The first rows are scored, and have these `times`."""
        model, labels = self.model, self.model.reader.labels
        with model.lock:
            asked = -1 if self.asked is None else labels.find(self.asked)
            with model.giving_reasons(asked if self.most_reasons else -1) as reasons_for:
                probabilities = model.run_steps(rows, steps, len(times))
                own = int(labels.class_of[asked])
                chosen = self._choose(probabilities, own, times)
                flagged = np.flatnonzero((chosen == own) & (own >= 0) if self.most_reasons else [])
                reasons = reasons_for(rows, flagged, self.most_reasons)
        return Scored(probabilities, chosen, dict(zip(flagged.tolist(), reasons, strict=True)))

    def _choose(self, probabilities: Array, own: int, times: Array) -> Array:
        if self.budget is None or own < 0:
            return self.model.choose(probabilities, self.model.classes)
        scores, bars = probabilities[:, own].copy(), np.full(len(times), 2.0)
        call(alerts.spend, self.state, scores, np.ascontiguousarray(times), *self.budget, bars)
        return self.model.choose(probabilities, self.model.classes, (own, bars))

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return {"asked": self.asked}, arrays.export(self.state, {}) if self.state else {}

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        if self.state and header["asked"] == self.asked:
            self.state = arrays.allocate(alerts.Budget, {}, contents)
