"""An experiment, from Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from streamnb.config import load_settings
from streamnb.runner.job import as_source

from .conduct import conduct


def compare(
    streams: Sequence[Any] | Mapping[str, Any] | str = (),
    models: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    grid: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: Sequence[int] | None = None,
    delays: Sequence[int | str] | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> pl.DataFrame:
    """What `streamnb experiment` does. Returns the table of `results.csv`.

    `streams` are sources by name, or a dict of names to tables and iterables of events.

    >>> results = compare(["river:Phishing"], ["nb"])
    >>> results["model"].to_list()
    ['nb', 'majority', 'no-change']
    """
    design = {"models": models, "out": out, "grid": grid, "seeds": seeds, "delays": delays}
    flags |= {f"experiment.{name}": value for name, value in design.items()} | dict(settings or {})
    own = streams if isinstance(streams, Mapping) else {}
    chosen = load_settings(config, (), flags | {"source": None if own else streams})
    sources = {name: as_source(source, chosen) for name, source in own.items()}
    return conduct(chosen, sources, lambda done, runs: None)
