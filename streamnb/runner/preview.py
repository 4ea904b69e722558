"""Looks at a job's first rows without starting it, for `init` and `check`."""

import contextlib
from collections.abc import Iterator

from streamnb.config import Settings, suggest
from streamnb.engine.engine import Engine
from streamnb.engine.schema import Schema
from streamnb.errors import SettingsError
from streamnb_connectors.batch import Batch
from streamnb_connectors.files import expand
from streamnb_connectors.source import SAMPLE_ROWS, Source

from .feed import EVENTS, Feed
from .job import make_job, make_model, make_sink, make_source
from .watch import Watch


@contextlib.contextmanager
def sampled(source: Source, schema: Schema) -> Iterator[tuple[Feed, list[Batch]]]:
    """A feed of one source, and its first rows, from which `schema` has been settled."""
    feed = Feed({EVENTS: source}, lambda batch, _: schema.times(batch, {}))
    with contextlib.closing(feed):
        feed.open({}, frozenset())
        schema.settle(sample := feed.wait_for_sample(SAMPLE_ROWS))
        yield feed, sample


def preview(settings: Settings) -> tuple[Schema, list[Batch]]:
    schema = Schema(settings, make_model(settings))
    source = make_source(settings.source.path, settings, False)
    source.job = "streamnb-preview"
    with sampled(source, schema) as (_, sample):
        return schema, sample


def check(settings: Settings) -> list[str]:
    """Raises what starting the job would. Returns notes on what could not be checked."""
    settings.http.check()
    job = make_job(settings, follows=True, sink=lambda _: None)
    if settings.output.path:
        make_sink(settings.output.path, settings, resumes=bool(settings.checkpoint.state))
    engine = Engine(job.model, settings, None, learns=True)
    notes = list(_unread([settings.labels.source])) if settings.labels.source else []
    if not settings.source.path:
        return [
            *notes,
            "There is no source, so this is for `streamnb serve`, or a SOURCE must be given.",
        ]
    if unread := list(_unread(settings.source.path)):
        return unread + notes
    schema, sample = preview(settings)
    engine.schema = schema
    Watch(job, engine).check_sample(sample)
    for role in {"id", "time"} & schema.roles.keys() if sample else ():
        if not schema.roles.given(sample, role):
            name = schema.roles[role]
            raise SettingsError(
                f"columns.{role}: none of the first events has {name!r}; {suggest(name, schema.first_columns)}"
            )
    return [*notes, f"It fits the first {sum(map(len, sample)):,} events of the source."]


def _unread(names: list[str]) -> Iterator[str]:
    for name in names:
        if name == "-" or name.startswith("kafka://"):
            yield f"The source {name} was not read."
        elif not name.startswith("river:") and not expand(name):
            yield f"There is no file at {name} yet: `serve` would wait for one, and `run` would stop."
