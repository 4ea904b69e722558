"""The main job, from Python."""

import os
import threading
from collections.abc import Mapping
from typing import Any

from streamnb.config import load_settings
from streamnb.errors import SettingsError
from streamnb.models.model import Model
from streamnb.runner.job import make_job
from streamnb.runner.supervise import supervise


def run(
    source: Any = None,
    model: Model | str | None = None,
    out: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Score each event, then learn from it if it has a label. Returns the summary.

    `source` is what the command takes, a table, an iterable of dicts or of (dict, label) pairs, or
    a `Source`. `model` is a model, which is trained in place, or the name of a kind. `out` is what
    `--out` takes, a list or a function to be given each record, or a `Sink`. The command's other
    flags are keywords, and `settings` holds what `--set` would.

    >>> records = []
    >>> summary = run([({"x": 1}, "a"), ({"x": 2}, "a")], "nb", records)
    >>> records[1]
    {'id': 1, 'prediction': 'a', 'probabilities': {'a': 1.0}}
    """
    flags |= settings or {}
    names = source if isinstance(source, list | tuple) and source else [source]
    if all(isinstance(name, str | os.PathLike) for name in names):
        flags["source"], source = list(map(os.fspath, names)), None
    if isinstance(out, str | os.PathLike):
        flags["out"], out = os.fspath(out), None
    if isinstance(model, str):
        flags["model"], model = model, None
    chosen = load_settings(config, (), flags)
    if model is not None and not isinstance(model, Model):
        raise SettingsError(
            f"model must be a streamnb model or its kind, not {type(model).__name__}"
        )
    if model is not None and (given := sorted(chosen.model.keys() - {"save"})):
        raise SettingsError(f"model.{given[0]} cannot apply to a model that is already made")
    summary = supervise(lambda: make_job(chosen, model, source, out), threading.Event())
    assert summary is not None
    return summary
