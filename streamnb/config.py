"""Settings: their sections, and how a TOML file, `--set` and flags combine into one value."""

import contextlib
import datetime
import difflib
import ipaddress
import os
import re
import tomllib
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from streamnb.errors import SettingsError
from streamnb_connectors.kafka.options import KafkaSettings

ColumnType = Literal["number", "category", "code", "text", "tags", "time"]
Seconds = Annotated[float, Meta(ge=0)]


class SourceSettings(Struct):
    path: list[str] = []
    format: Literal["csv", "tsv", "jsonl", "json", "arff", "parquet"] | None = None
    delimiter: Annotated[str, Meta(pattern=r"^[\t\x20-\x21\x23-\x7e]$")] | None = None
    header: bool = True
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    batch_size: Annotated[int, Meta(ge=1)] | None = None
    idle_seconds: Seconds = 1.0


class ColumnSettings(Struct):
    label: str | None = None
    id: str | None = None
    time: str | None = None
    weight: str | None = None
    ignore: list[str] = []
    types: dict[str, ColumnType] = {}


class LabelSettings(Struct):
    source: str | None = None
    delay: int | str = 0
    wait: str = "30d"
    assume: str | int | bool | None = None


class OutputSettings(Struct):
    path: str | None = None
    format: Literal["jsonl", "csv", "tsv", "parquet"] | None = None
    probability: str | int | bool | None = None
    budget: str | None = None
    keep: list[str] = []
    reasons: Annotated[int, Meta(ge=0, le=100)] = 0


class CheckpointSettings(Struct):
    state: str | None = None
    every_seconds: Seconds = 10.0
    keep: str = "14d"
    keep_megabytes: Annotated[float, Meta(ge=0)] = 2048


class HttpSettings(Struct):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8000
    token: str | None = field(default_factory=lambda: os.environ.get("STREAMNB_TOKEN"))

    def check(self) -> None:
        if not is_loopback(self.host) and not self.token:
            raise SettingsError(
                f"listening on {self.host or 'every address'} needs a token: set STREAMNB_TOKEN in "
                'the environment, or http.token = "${YOUR_VARIABLE}" in the config'
            )


@lru_cache(64)
def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class ExperimentSettings(Struct):
    models: list[str] = field(default_factory=lambda: ["nb", "id3", "ensemble"])
    grid: dict[str, dict[str, Any]] = {}  # by model, each parameter's value or list of values
    seeds: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1)] = field(
        default_factory=lambda: [0]
    )
    delays: Annotated[list[Annotated[int, Meta(ge=0)] | str], Meta(min_length=1)] = field(
        default_factory=lambda: [0]
    )
    window: Annotated[int, Meta(ge=1)] | None = None  # of the curves
    jobs: Annotated[int, Meta(ge=1)] | None = None
    out: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class LogSettings(Struct):
    format: Literal["text", "json"] = "text"


class Settings(Struct):
    source: SourceSettings = field(default_factory=SourceSettings)
    columns: ColumnSettings = field(default_factory=ColumnSettings)
    # `kind`, `load`, `save`, `score_only`, and the parameters of that kind's class.
    model: dict[str, Any] = {}
    labels: LabelSettings = field(default_factory=LabelSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    log: LogSettings = field(default_factory=LogSettings)

    experiment: ExperimentSettings = field(default_factory=ExperimentSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)

    def secrets(self) -> list[str]:
        return [*filter(None, [self.http.token]), *self.kafka.secrets()]

    def shown(self) -> dict[str, Any]:
        """The settings that differ from the defaults, by dotted name, with secrets hidden."""
        defaults, secrets = msgspec.to_builtins(Settings()), self.secrets()

        def hidden(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: hidden(member) for name, member in value.items()}
            return "***" if str(value) in secrets else value

        return {
            f"{section}.{name}": hidden(value)
            for section, values in msgspec.to_builtins(self).items()
            for name, value in values.items()
            if value != defaults[section].get(name)
        }

    @property
    def label(self) -> str:
        return self.columns.label or "label"


# Each flag of the command line, and each keyword of `streamnb.run`, is one of these settings.
FLAGS = {
    "source": "source.path",
    "header": "source.header",
    "label": "columns.label",
    "id": "columns.id",
    "time": "columns.time",
    "weight": "columns.weight",
    "ignore": "columns.ignore",
    "model": "model.kind",
    "load": "model.load",
    "save": "model.save",
    "key": "model.key",
    "categorical": "model.categorical",
    "text": "model.text",
    "history": "model.history",
    "threshold": "model.threshold",
    "labels": "labels.source",
    "delay": "labels.delay",
    "out": "output.path",
    "probability": "output.probability",
    "budget": "output.budget",
    "keep": "output.keep",
    "reasons": "output.reasons",
    "state": "checkpoint.state",
    "host": "http.host",
    "port": "http.port",
    "score_only": "model.score_only",
}
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_in(setting: str, duration: str) -> float:
    if not (match := _DURATION.fullmatch(duration.strip())):
        raise SettingsError(
            f"{setting} must be a duration such as 90s, 15m, 6h or 2d, not {duration!r}"
        )
    return float(match[1]) * _UNITS[match[2]]


def delay_in_ticks(delay: int | str, has_time: bool) -> float:
    """A delay in rows, or a duration in seconds."""
    ticks = seconds_in("--delay", delay) if isinstance(delay, str) else delay
    if ticks < 0 or (isinstance(delay, str) and not has_time):
        raise SettingsError("--delay takes a number of rows or, with --time, a duration such as 2d")
    return ticks


def load_settings(
    config: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
    flags: Mapping[str, Any] | None = None,
) -> Settings:
    """Flags win over `section.key=value` overrides, which win over the file."""
    tree = read_toml(Path(config)) if config else {}
    apply_overrides(tree, overrides)
    for flag, value in (flags or {}).items():
        if flag not in FLAGS and "." not in flag:
            raise SettingsError(f"there is no option {flag!r}; {suggest(flag, FLAGS)}")
        if value is not None and value != ():
            _put(
                tree, FLAGS.get(flag, flag), os.fspath(value) if isinstance(value, Path) else value
            )
    settings: Settings = convert(tree, Settings)
    if isinstance(delay := settings.labels.delay, str) and delay.removeprefix("-").isdigit():
        settings.labels.delay = int(delay)
    delays = settings.experiment.delays
    delays[:] = [int(d) if isinstance(d, str) and d.isdigit() else d for d in delays]
    return settings


def read_toml(path: Path) -> dict[str, Any]:
    try:
        tree: dict[str, Any] = _expand(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise SettingsError(f"cannot read the config {path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}") from error
    return tree


def apply_overrides(tree: dict[str, Any], overrides: Iterable[str]) -> None:
    for override in overrides:
        name, equals, text = override.partition("=")
        if not equals:
            raise SettingsError("--set takes section.key=value, as in --set model.alpha=0.5")
        is_secret = name.endswith(
            ("token", "password", "secret")
        )  # as typed, even if it looks like TOML
        _put(tree, name.strip(), _expand(text) if is_secret else parse_value(_expand(text)))


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself, so that words need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return None if text.lower() == "none" else text.replace("\\t", "\t")


def convert(tree: dict[str, Any], kind: Any) -> Any:
    """A tree of settings as a struct. An unknown key is an error that suggests the nearest one."""
    try:
        return msgspec.convert(_tidy(tree, msgspec.inspect.type_info(kind), ""), kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).rpartition(" - at `$.")
        raise SettingsError(f"setting {place.rstrip('`')}: {problem}") from None


def _tidy(value: Any, kind: Any, place: str) -> Any:
    """Check the keys, and take a lone value where a list is wanted, or a number for a name."""
    info = msgspec.inspect
    if isinstance(kind, info.StructType) and isinstance(value, dict):
        known = {member.name: member.type for member in kind.fields}
        for name in value.keys() - known.keys():
            names = [place + key for key in known] + _all_keys(kind, place)
            raise SettingsError(
                f"there is no setting {place}{name}; {suggest(place + name, names)}"
            )
        return {
            name: _tidy(member, known[name], f"{place}{name}.") for name, member in value.items()
        }
    if isinstance(kind, info.ListType):
        members = value if isinstance(value, list | tuple | range) else [value]
        return [_tidy(member, kind.item_type, place) for member in members]
    options = [type(option) for option in getattr(kind, "types", [kind])]
    if info.StrType in options and info.IntType not in options and type(value) in (int, float):
        return str(value)
    return str(value) if isinstance(value, Path | datetime.date) else value


def _all_keys(kind: Any, place: str) -> list[str]:
    return [
        f"{place}{s.name}.{key.name}" for s in kind.fields for key in getattr(s.type, "fields", ())
    ]


COLUMN_LISTS = ("categorical", "text", "history")  # the model's parameters that take columns


def split_names(given: Any, columns: Container[str] = ()) -> list[str]:
    """Names with commas between them, one by one. One of `columns` keeps its own commas."""
    names = []
    for text in given if isinstance(given, list | tuple) else [given or "none"]:
        parts = str(text).split(",")
        while parts:
            runs = (",".join(parts[:n]).strip() for n in range(len(parts), 1, -1))
            names.append(next((run for run in runs if run in columns), parts[0].strip()))
            del parts[: names[-1].count(",") + 1]
    return list(filter(None, names))


def suggest(name: str, known: Iterable[str]) -> str:
    known = list(dict.fromkeys(known))
    close = difflib.get_close_matches(name, known, 1, 0.7)
    return f"did you mean {close[0]}?" if close else f"there are {', '.join(known[:40])}"


def _put(tree: dict[str, Any], name: str, value: Any) -> None:
    # Column names and labels may have dots of their own.
    *sections, key = name.split(".", -1 if name.startswith("model.tests.") else 2)
    for section in sections:
        if not isinstance(tree := tree.setdefault(section, {}), dict):
            raise SettingsError(f"cannot set {name}: {section} is not a section")
    tree[key] = value


def _expand(value: Any) -> Any:
    """Put each `${NAME}`'s value from the environment in its place."""
    if isinstance(value, dict):
        return {name: _expand(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_expand(member) for member in value]
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if name not in os.environ:
            raise SettingsError(
                f"the settings use ${{{name}}}, which is not set in the environment"
            )
    return _VARIABLE.sub(lambda match: os.environ[match[1]], value)
