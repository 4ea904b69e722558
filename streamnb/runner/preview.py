"""Looks at a job's first rows without starting it, for `init` and `check`."""

import contextlib
from collections.abc import Iterator

from streamnb.config import Settings
from streamnb.engine.engine import Engine
from streamnb.schema.schema import Schema
from streamnb.schema.settling import settle
from streamnb_connectors.batch import Batch
from streamnb_connectors.files import expand
from streamnb_connectors.source import SAMPLE_ROWS

from .feed import EVENTS, Feed
from .job import make_job, make_model, make_source
from .watch import Watch


def preview(settings: Settings) -> tuple[Schema, list[Batch]]:
    schema, source = (
        Schema(settings, make_model(settings)),
        make_source(settings.source.path, settings, False),
    )
    source.job = "streamnb-preview"
    with contextlib.closing(Feed({EVENTS: source}, schema.times, 0)) as feed:
        feed.open({}, frozenset())
        sample = feed.wait_for_sample(SAMPLE_ROWS)
    settle(schema, sample)
    return schema, sample


def check(settings: Settings) -> list[str]:
    """Raises what starting the job would. Returns notes on what could not be checked."""
    settings.http.check()
    job = make_job(settings, follows=True, sink=lambda _: None)
    make_job(settings, job.model, source=[]) if settings.output.path else None
    engine = Engine(job.model, settings, None, learns=True)
    if not settings.source.path:
        return ["There is no source, so this is for `streamnb serve`, or a SOURCE must be given."]
    if notes := list(_unread(settings.source.path)):
        return notes
    engine.schema, sample = preview(settings)
    Watch(job, engine).check_sample(sample)
    return [f"It fits the first {sum(map(len, sample)):,} events of the source."]


def _unread(names: list[str]) -> Iterator[str]:
    for name in names:
        if name == "-" or name.startswith("kafka://"):
            yield f"The source {name} was not read."
        elif not name.startswith("river:") and not expand(name):
            yield f"There is no file at {name} yet: `serve` would wait for one, and `run` would stop."
