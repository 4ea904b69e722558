"""Spells an experiment's settings out as runs."""

import json
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from streamnb.config import ExperimentSettings
from streamnb.errors import SettingsError

from .learners import BASELINES, check_model


class Run(NamedTuple):
    stream: str
    model: str
    parameters: str  # as JSON
    seed: int
    delay: int | str


def title_of(model: str, parameters: str) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in json.loads(parameters).items())
    return f"{model} ({settings})" if settings else model


def _variants(grid: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    choices = (values if isinstance(values, list | tuple) else [values] for values in grid.values())
    return (dict(zip(grid, chosen, strict=True)) for chosen in product(*choices))


def runs_of(streams: list[str], design: ExperimentSettings) -> list[Run]:
    models = list(dict.fromkeys([*design.models, *BASELINES]))
    for name in design.grid.keys() - set(models):
        raise SettingsError(f"the grid is for {name!r}, which is not among the models")
    for model in models:
        check_model(model, design.grid.get(model, {}))
    runs = (
        Run(stream, model, json.dumps(parameters), seed, delay)
        for stream, delay, model in product(streams, design.delays, models)
        for parameters in _variants(design.grid.get(model, {}))
        for seed in design.seeds
    )
    return list(dict.fromkeys(runs))
