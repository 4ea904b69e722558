"""The config that `streamnb init` writes."""

import json
from typing import Any

from streamnb.config import Settings
from streamnb.engine.roles import columns_in, find_column, match
from streamnb.features.tables import as_list
from streamnb.runner.preview import preview
from streamnb.text import printable
from streamnb_connectors.batch import Batch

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


def _has_classes(sample: list[Batch], name: str) -> bool:
    columns = (find_column(columns_in(batch), name) for batch in sample)
    values = [str(value) for column in columns if column is not None for value in as_list(column)]
    return len(set(values)) <= max(len(values) // 4, 3)


def starter_config(settings: Settings) -> str:
    schema, sample = preview(settings)
    columns, given, guessed = schema.first_columns, settings.columns, ""
    given.id = given.id or match("id", columns)
    if given.label is None and columns:
        given.label = next(filter(None, (match(name, columns) for name in _LABEL_NAMES)), None)
        if given.label is None and _has_classes(sample, columns[-1]):
            given.label, guessed = columns[-1], ": a guess, so check it"
    comes_later = given.label is None and given.id is not None
    schema, sample = preview(settings)
    if not (schema.saw_label or comes_later):
        raise schema.missing_label()
    classes = list(dict.fromkeys(map(str, schema.roles.given(sample, "label"))))
    shown = printable(", ".join(name[:30] for name in classes[:5])) + ", ..." * (len(classes) > 5)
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
        _line("label", schema.roles["label"], None, f"what to predict ({shown or 'it comes later'}){guessed}"),
        _line("id", given.id, "id", "identifies an event, so that its label can come later"),
        _line("time", given.time, "time", "when it happened"),
        _line("weight", given.weight, "weight", "how many rows it counts as"),
        _line("ignore", given.ignore, ["notes"], "columns to leave out"),
        "",
        f"# From the first {sum(map(len, sample)):,} rows. Each is number, category, code, text, tags or time.",
        "[columns.types]",
        *(f"{_toml(name)} = {_toml(kind)}" for name, kind in schema.types.items()),
        "",
        "# For labels that come later than their events.",
        "[labels]",
        _line("source", None, "labels.jsonl", "unless they come in the same stream"),
        _line("wait", None, "30d", "how long an event waits for its label"),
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
