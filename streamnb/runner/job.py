"""Builds a job's parts from its settings, and refuses what would overwrite an input."""

import fnmatch
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamnb.config import COLUMN_LISTS, Settings, split_names
from streamnb.errors import SettingsError
from streamnb.features.tables import as_polars
from streamnb.kernels.decimals import split_decimals
from streamnb.models import registry
from streamnb.models.model import ADJUSTABLE, Model, as_json
from streamnb_connectors import file_sinks, files, iterables, sinks
from streamnb_connectors.follow import Follower
from streamnb_connectors.formats.base import Dialect
from streamnb_connectors.source import Source

from .feed import EVENTS, LABELS
lazy from .brokers import kafka_sink, kafka_source, with_dead_letters


@dataclass
class Job:
    settings: Settings
    model: Model
    sources: dict[str, Source]
    sink: sinks.Sink | None
    learns: bool = True
    follows: bool = False

    @property
    def output_name(self) -> str | None:
        """Records go on in the same output, or start a new one. Moving it changes nothing."""
        path = self.settings.output.path
        return path and Path(path).name


def model_parameters(settings: Settings) -> dict[str, Any]:
    return {
        name: split_names(value) if name in COLUMN_LISTS else value
        for name, value in settings.model.items()
        if name not in ("kind", "load", "save", "score_only")
    }


def make_model(settings: Settings) -> Model:
    kind, parameters = settings.model.get("kind"), model_parameters(settings)
    if "load" not in settings.model:
        if kind is None and "key" in parameters:
            kind = "belief" if "tests" in parameters else "nb"
        elif "key" in parameters and kind in ("id3", "ensemble"):
            raise SettingsError(
                "--key keeps one model per key, which needs --model nb or --model belief"
            )
        new: Model = registry.create(kind or registry.DEFAULT, parameters)
        return new
    model: Model = registry.load(settings.model["load"])
    if kind not in (None, model.kind):
        raise SettingsError(
            f"{settings.model['load']} is a model of kind {model.kind}, not {kind}; drop --model"
        )
    wanted = registry.create(model.kind, model.parameters() | parameters)
    for name in parameters:
        ours, theirs = as_json(getattr(wanted, name)), as_json(getattr(model, name))
        if name in ADJUSTABLE:
            setattr(model, name, getattr(wanted, name))
        elif name == "text" and all(model.reader.types.get(column) == "text" for column in ours):
            continue
        elif ours != (split_names(theirs) if name in COLUMN_LISTS and theirs else theirs):
            raise SettingsError(
                f"model.{name} is {theirs!r} in {settings.model['load']}, and cannot become {ours!r} "
                "once a model is trained"
            )
    return model


def make_source(names: list[str], settings: Settings, follows: bool, named: bool = False) -> Source:
    """If `named`, a file's errors give its name even if it is the only one."""
    given = settings.source
    try:
        "".encode(given.encoding)
    except LookupError:
        raise SettingsError(f"source.encoding: there is no encoding {given.encoding!r}") from None
    dialect = Dialect(
        given.format, given.delimiter, given.header, given.encoding, settings.label, split_decimals
    )
    special = [name for name in names if name == "-" or name.startswith("river:") or "://" in name]
    if not special:
        is_pipe = any(
            Path(name).exists() and not Path(name).is_dir() and not Path(name).is_file()
            for name in names
        )
        return (Follower if follows and not is_pipe else files.Files)(names, dialect, named)
    if len(names) > 1:
        raise SettingsError("only files can be read one after another; give any other source alone")
    if names[0].startswith("kafka://"):
        return kafka_source(names[0], settings, follows)
    if names == ["-"]:
        return files.StandardInput(dialect)
    if names[0].startswith("river:"):
        return iterables.Events(
            iterables.river_data_set(names[0].removeprefix("river:")), settings.label
        )
    raise SettingsError(
        f"a source is a path, -, kafka://HOST:PORT/TOPIC or river:NAME, not {names[0].partition('://')[0]}://"
    )


def as_source(source: Any, settings: Settings) -> Source:
    """A user's own source: a `Source`, a table, or any iterable of events."""
    if isinstance(source, Source):
        return source
    if hasattr(source, "columns") and hasattr(source, "shape"):
        return iterables.Table(as_polars(source))
    if not isinstance(source, Iterable) or isinstance(source, Mapping):
        raise SettingsError(
            f"a source must be a path, a table or an iterable of events, not {type(source).__name__}"
        )
    return iterables.Events(source, settings.label)


def as_sink(sink: Any) -> sinks.Sink:
    """A user's own sink: a `Sink`, a function, a list, or anything with `write(record)`."""
    if isinstance(sink, sinks.Sink):
        return sink
    take = sink if callable(sink) else getattr(sink, "append", None) or getattr(sink, "write", None)
    if take is None:
        raise SettingsError(f"out must be a path, a function or a list, not {type(sink).__name__}")
    return sinks.Callback(take)


def make_sink(name: str, settings: Settings, resumes: bool) -> sinks.Sink:
    """It `resumes` if the job may be killed while the output is in use."""
    if name.startswith("kafka://"):
        return kafka_sink(name, settings)
    sink = file_sinks.file_sink(name, settings.output.format)
    if isinstance(sink, file_sinks.ParquetFile) and resumes:
        raise SettingsError(
            "a Parquet file is only whole once it is closed; with --state or serve, write .jsonl or .csv"
        )
    return sink


def make_job(
    settings: Settings,
    model: Model | None = None,
    source: Any = None,
    sink: Any = None,
    learns: bool = True,
    follows: bool = False,
) -> Job:
    check_settings(settings, has_source=source is not None or follows)
    model = model or make_model(settings)
    sources = {} if source is None else {EVENTS: as_source(source, settings)}
    if source is None and settings.source.path:
        sources[EVENTS] = make_source(settings.source.path, settings, follows)
    if settings.labels.source:
        sources[LABELS] = make_source([settings.labels.source], settings, follows, named=True)
    if sink is not None:
        sink = as_sink(sink)
    elif settings.output.path:
        sink = make_sink(settings.output.path, settings, follows or bool(settings.checkpoint.state))
    if isinstance(sink, file_sinks.TextFile | file_sinks.ParquetFile) and not follows:
        sink = file_sinks.WriteBehind(sink)
    if settings.kafka.dead_letters and not (settings.output.path or "").startswith("kafka://"):
        sink = with_dead_letters(sink, settings)
    return Job(settings, model, sources, sink, learns, follows)


def check_settings(settings: Settings, has_source: bool) -> None:
    """What can be told without opening anything."""
    columns, labels = settings.columns, settings.labels
    if not has_source and not settings.source.path:
        raise SettingsError("name a SOURCE: a file, -, kafka://HOST:PORT/TOPIC or river:NAME")
    if columns.id is None and (labels.source or labels.assume is not None):
        raise SettingsError(
            "late labels are joined to their events by id; name that column with --id"
        )
    roles = [name for name in (settings.label, columns.id, columns.weight) if name]
    if len(set(roles)) < len(roles) or settings.label in (
        *split_names(columns.ignore),
        settings.model.get("key"),
    ):
        raise SettingsError("the label, the id and the weight must be columns of their own")
    out, save = settings.output.path, settings.model.get("save")
    inputs = [*settings.source.path, *filter(None, [labels.source])]
    if labels.source in settings.source.path:
        raise SettingsError(
            "--labels names the source itself; labels in the same stream need only --id"
        )
    topics = {name.rpartition("/")[2] for name in inputs if "://" in name}
    if out in set(inputs) - {"-"} or settings.kafka.dead_letters in topics:
        raise SettingsError("the output or the dead letters would overwrite or feed an input")
    if out and "://" in out and settings.kafka.dead_letters == out.rpartition("/")[2]:
        raise SettingsError(
            "dead letters hold the messages' own bytes, so they need a topic apart from --out"
        )
    for flag, target, others in (
        ("--out", out, [*inputs, settings.model.get("load"), save]),
        ("--save", save, inputs),
    ):
        if target is None or target == "-" or "://" in str(target):
            continue
        if Path(target).is_dir() or not Path(target).resolve().parent.is_dir():
            raise SettingsError(f"{flag} {target} must be a file in a folder that exists")
        for other in filter(None, others):
            if _overlaps(Path(target), str(other)):
                raise SettingsError(
                    f"{flag} {target} would overwrite or feed {other}; choose another path"
                )


def _overlaps(target: Path, source: str) -> bool:
    if source == "-":
        return target.exists() and os.path.samestat(target.stat(), os.fstat(0))
    if target.exists() and any(target.samefile(path) for path in files.expand(source)):
        return True
    resolved, pattern = target.resolve(), Path(source).resolve()
    return pattern in (resolved, resolved.parent) or (
        resolved.match(str(pattern))
        or ("**" in source and fnmatch.fnmatch(str(resolved), str(pattern)))
    )
