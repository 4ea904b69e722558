"""The settings that a state only makes sense with."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamnb.config import split_names
from streamnb.errors import SettingsError
from streamnb.models.model import ADJUSTABLE, as_json

from .job import Job

_SECTIONS = {
    "columns": ("id", "time", "weight", "ignore", "types"),
    "labels": ("delay", "wait", "assume"),
    "source": ("format", "delimiter", "header", "encoding", "decimal", "day_first"),
}
_LATER_DEFAULTS = [("model.max_megabytes", 1024), ("model.history", None)]


def binding_settings(job: Job) -> dict[str, Any]:
    """A name that is left out is free: a source may be dropped, and `--load` is only a start."""
    settings = job.settings
    binding: dict[str, Any] = {
        f"the source of {role}": s.identity for role, s in job.sources.items()
    }
    binding["the output topic"] = job.sink.identity if job.sink else None
    binding["kafka.job"] = settings.kafka.job
    binding |= {"columns.label": settings.label, "model.kind": job.model.kind}
    for section, names in _SECTIONS.items():
        binding |= {
            f"{section}.{name}": getattr(getattr(settings, section), name) for name in names
        }
    if "load" not in settings.model:
        parameters = job.model.parameters().items()
        binding |= {f"model.{name}": value for name, value in parameters if name not in ADJUSTABLE}
    return dict(as_json(binding))


def job_name(job: Job) -> str:
    """The name that a broker knows a job by. Jobs that differ in what they do never share one."""
    settings = job.settings
    places = [*settings.source.path, settings.labels.source, settings.output.path]
    # A broker may be reached by several addresses, so only its topics count.
    whole = [
        name.rpartition("/")[2] if "://" in name else os.path.abspath(name)
        for name in places
        if name
    ]
    # A parameter that was added later counts only if it is set, so that no job changes its name.
    binding = {n: v for n, v in binding_settings(job).items() if (n, v) not in _LATER_DEFAULTS}
    facts = [binding, whole, settings.model.get("load"), job.learns]
    facts.append(
        as_json(
            [
                settings.model.get("threshold"),
                settings.model.get("priors"),
                settings.output.probability,
            ]
        )
    )
    facts += filter(None, [settings.output.budget, settings.output.keep, settings.output.reasons])
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
    return settings.kafka.job or f"streamnb-{digest[:12]}"


def _spelled(value: Any) -> Any:
    return split_names(value) if isinstance(value, list) else value


def check_unchanged(before: Mapping[str, Any], now: Mapping[str, Any], folder: Path) -> None:
    changes = [
        f"{name} was {before[name]!r} and is now {now[name]!r}"
        for name in sorted(before.keys() & now.keys())
        if _spelled(before[name]) != _spelled(now[name])
        and name != "labels.wait"  # it holds from now on
    ]
    if changes:
        raise SettingsError(
            f"the settings no longer fit the state in {folder}: {'; '.join(changes)}. "
            f"Put them back, or start a new state folder: --load {folder} keeps the model, the "
            "place in the input and the waiting events"
        )
