"""The config that `streamnb init` writes."""

import json
from typing import Any

from streamnb.config import Settings
from streamnb.runner.preview import preview
from streamnb.schema.roles import match
from streamnb.schema.settling import missing_label

from .messages import printable

_LABEL_NAMES = ("label", "class", "target", "y")


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _line(name: str, value: Any, example: Any, comment: str) -> str:
    """A setting, or an example of it that is commented out."""
    return (
        f"{name} = {_toml(value)}  # {comment}"
        if value
        else f"# {name} = {_toml(example)}  # {comment}"
    )


def starter_config(settings: Settings) -> str:
    schema, sample = preview(settings)
    columns, given, guessed = schema.first_columns, settings.columns, ""
    if given.label is None and columns:
        named = next(filter(None, (match(name, columns) for name in _LABEL_NAMES)), None)
        given.label, guessed = named or columns[-1], "" if named else ": a guess, so check it"
    given.id = given.id or match("id", columns)
    schema, sample = preview(settings)
    if not schema.saw_label:
        raise missing_label(schema)
    classes = list(dict.fromkeys(map(str, schema.roles.given(sample, "label"))))
    shown = printable(", ".join(name[:30] for name in classes[:5])) + (
        ", ..." if len(classes) > 5 else ""
    )
    reading = {
        key.removeprefix("source."): v
        for key, v in settings.shown().items()
        if key.startswith("source.")
    }
    return "\n".join([
        "# Run it with `streamnb run --config FILE`, or keep it running with `streamnb serve`.",
        "",
        "[source]",
        *(f"{name} = {_toml(value)}" for name, value in reading.items()),
        "",
        "[columns]",
        _line("label", schema.roles["label"], None, f"what to predict ({shown}){guessed}"),
        _line("id", given.id, "id", "identifies an event, so that its label can come later"),
        _line("time", given.time, "time", "when it happened"),
        _line("weight", given.weight, "weight", "how many rows it counts as"),
        _line("ignore", given.ignore, ["notes"], "columns to leave out"),
        "",
        f"# From the first {sum(map(len, sample)):,} rows. Each is number, category, code, text or time.",
        "[columns.types]",
        *(f"{_toml(name)} = {_toml(kind)}" for name, kind in schema.types.items()),
        "",
        "[model]",
        _line("kind", schema.model.kind, None, "or nb, which is the fastest, or id3, which reads as rules"),
        _line("save", None, "model.snb", "for `streamnb predict` and `streamnb inspect`"),
        "",
        "[output]",
        _line("path", None, "scores.jsonl", "one record per event"),
        "",
        "[checkpoint]",
        _line("state", None, "state", "a folder that lets the job carry on after a kill"),
        "",
    ])  # fmt: skip
