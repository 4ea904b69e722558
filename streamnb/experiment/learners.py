"""Takes one learner through one stream, test then train: ours, River's, or a baseline."""

import importlib
import inspect
import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from river import base

from streamnb.config import delay_in_ticks, suggest
from streamnb.engine.delay import Delay
from streamnb.engine.plan import Plan, new_plan
from streamnb.errors import SettingsError
from streamnb.features.labels import Labels
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, OBSERVE, SCORE
from streamnb.metrics import Metrics
from streamnb.models import registry
from streamnb.models.steps import make_steps
from streamnb.runner.compiling import rehearse

from .streams import Stream

BASELINES = {"majority": "majority", "no-change": "previous"}  # and their fields in a guess
OURS = ("nb", "id3", "ensemble")


class Outcome(NamedTuple):
    predicted: Array  # places in the stream's labels, or -1
    probabilities: Array | None
    seconds: float | None = None
    model_bytes: int | None = None


def _class_of(model: str) -> Any:
    if model in OURS:
        return registry.class_of(model)
    module, _, name = model.removeprefix("river:").rpartition(".")
    try:
        found = (
            getattr(importlib.import_module(f"river.{module}"), name)
            if model.startswith("river:")
            else None
        )
    except ImportError, AttributeError:
        found = None
    if not (inspect.isclass(found) and issubclass(found, base.Classifier)):
        examples = [*OURS, "river:forest.ARFClassifier", "river:tree.HoeffdingTreeClassifier"]
        raise SettingsError(
            f"{model!r} is neither ours nor a River classifier; {suggest(model, examples)}"
        )
    return found


def check_model(model: str, parameters: Iterable[str]) -> None:
    accepted = [] if model in BASELINES else inspect.signature(_class_of(model)).parameters
    for name in set(parameters) - set(accepted):
        raise SettingsError(f"{model} has no parameter {name!r}; {suggest(name, accepted)}")


def _plan(stream: Stream, delay: int | str) -> Plan:
    """The labels that are left at the end teach nothing that could be judged, and are left out."""
    ticks = np.arange(len(stream.truth))
    plan = new_plan(stream.rows, make_steps(SCORE | LEARN, ticks, stream.truth))
    if isinstance(delay, str):
        ticks = np.fmax.accumulate(np.fmax(stream.rows.notes["times"], -1e11))
    if length := delay_in_ticks(delay, has_time=True):
        Delay(length).rearrange(plan, ticks)
    return plan


def baseline(stream: Stream, name: str, delay: int | str) -> Outcome:
    plan = _plan(stream, delay)
    Metrics(Labels()).update(plan.steps, plan.guesses)
    return Outcome(plan.guesses[BASELINES[name]].astype(np.int64), None)


def evaluate(
    stream: Stream, model: str, parameters: dict[str, Any], seed: int, delay: int | str
) -> Outcome:
    if model in BASELINES:
        return baseline(stream, model, delay)
    kind = _class_of(model)
    accepted = inspect.signature(kind).parameters
    offered = {
        "seed": seed,
        "nominal_attributes": stream.rows.string_names or None,
    }
    learner = kind(
        **{name: value for name, value in offered.items() if name in accepted} | parameters
    )
    if model in OURS:
        return _ours(learner, stream, _plan(stream, delay).steps)
    return _rivers(learner, stream, _plan(stream, delay).steps, "nominal_attributes" in accepted)


def _ours(learner: Any, stream: Stream, steps: Array) -> Outcome:
    learner.reader.adopt(stream.types)
    learner.reader.labels.renumber(stream.labels)
    learner.reader.time = stream.time
    steps["action"] |= (steps["action"] & SCORE) * (OBSERVE // SCORE) * learner.observes
    rehearse(learner.kind, len(stream.labels))  # loads the compiled code
    started = time.perf_counter()
    scored = learner.run_steps(stream.rows.take(slice(None)), steps, len(stream.truth))
    seconds = time.perf_counter() - started
    places = np.array([*map(stream.labels.index, learner.classes), -1])
    probabilities = np.zeros((len(scored), len(stream.labels)))
    probabilities[:, places[:-1]] = np.fmax(scored, 0)
    size = sum(array.nbytes for array in learner.export()[1].values())
    return Outcome(places[learner.choose(scored, learner.classes)], probabilities, seconds, size)


def _as_river_takes(
    event: dict[str, Any], types: dict[str, str], takes_categories: bool
) -> dict[str, Any]:
    """Text becomes word counts. Categories become one-hot, unless the model has a use for them."""
    features: dict[str, Any] = {}
    for name, value in event.items():
        if types.get(name) in ("text", "tags"):
            features |= Counter(f"{name}:{word}" for word in re.findall(r"\w+", value.lower()))
        elif isinstance(value, str) and not takes_categories:
            features[f"{name}={value}"] = 1
        else:
            features[name] = value
    return features


def _rivers(learner: Any, stream: Stream, steps: Array, takes_categories: bool) -> Outcome:
    events, labels = None if stream.rows.string_names else stream.originals, stream.labels
    events = events or [
        _as_river_takes(e, stream.types, takes_categories) for e in stream.rows.events()
    ]
    if not learner._multiclass and not set(labels) <= {False, True}:
        if len(labels) > 2:
            raise ValueError(f"it takes two classes, and the stream has {len(labels)}")
        labels = [label == max(labels, key=str) for label in labels]
    places = {label: place for place, label in enumerate(labels)}
    predicted, probabilities = np.full(len(events), -1), np.zeros((len(events), len(labels)))
    has_probabilities = type(learner).predict_proba_one is not base.Classifier.predict_proba_one
    own_prediction = type(learner).predict_one is not base.Classifier.predict_one
    started = time.perf_counter()
    for action, row, _, label, _ in steps.tolist():
        if action & SCORE:
            shares: Any = learner.predict_proba_one(events[row]) if has_probabilities else {}
            best = (
                learner.predict_one(events[row])
                if own_prediction
                else max(shares, key=shares.get, default=None)
            )
            predicted[row] = places.get(best, -1)
            probabilities[row] = [shares.get(each, 0.0) for each in labels]
        if action & LEARN:
            learner.learn_one(events[row], labels[label])
    seconds = time.perf_counter() - started
    return Outcome(
        predicted, probabilities if has_probabilities else None, seconds, learner._raw_memory_usage
    )
