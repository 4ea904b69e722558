"""What a model has learned, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamnb.config import Settings
from streamnb.errors import SettingsError
from streamnb.estimators.model import Model
from streamnb.schema.schema import Schema
from streamnb_connectors.batch import numbered
from streamnb_connectors.formats.json import decode_event

from .messages import printable
from .summary import column_lines
from .tables import listed, percent, table


def features_of(text: str, model: Model) -> dict[str, Any]:
    """An event in JSON, read by the model's column types."""
    if isinstance(event := decode_event(text.encode(errors="surrogateescape")), str):
        raise SettingsError(f"--event: {event}")
    messages = Schema(Settings(), model).read(numbered([event]), keep=False)
    if messages.errors:
        raise SettingsError(f"--event: {messages.errors[0]}")
    return messages.rows.events()[0]


def description_text(model: Model) -> str:
    described = model.describe()
    learned = (
        f" that has learned {described['rows_learned']:,} rows"
        if "rows_learned" in described
        else ""
    )
    settings = ", ".join(
        f"{n}={v}" for n, v in described["settings"].items() if v not in (None, [], {})
    )
    head = [
        f"A model of kind {described['model']}{learned}",
        f"Classes: {listed([str(label) for label in described['labels']], 20) or 'none yet'}",
        printable(f"Settings: {settings}"),
        *column_lines(described["column_types"]),
    ]
    return "\n\n".join(["\n".join(head), *_BODIES[described["model"]](model, described)])


def _naive_bayes(model: Model, described: Mapping[str, Any]) -> Iterator[str]:
    yield from _classes(described.get("classes", {}), "")
    if "keys" in described:
        yield f"{described['keys']:,} keys are held, and {described['keys_expired']:,} have expired. The latest:"
        for key, classes in list(described["latest_keys"].items())[:5]:
            yield from _classes(classes, f"{model.key} {key}, ")


def _classes(classes: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for label, facts in classes.items():
        rows = [(f"  {name}", _feature(feature)) for name, feature in facts["features"].items()]
        title = printable(
            f"{prefix}class {label}: weight {facts['weight']:,.6g} ({facts['share']:.1%})"
        )
        yield "\n".join(filter(None, [title[0].upper() + title[1:], table(rows, left=2)]))


def _feature(feature: Mapping[str, Any]) -> str:
    parts = (
        [f"mean {feature['mean']:.6g}, variance {feature['variance']:.6g}"]
        if "mean" in feature
        else []
    )
    if shares := [
        f"{value} {share:.1f}%" for value, share in feature.get("percent", {}).items() if share
    ]:
        parts.append(", ".join(shares[:6]) + (", …" if len(shares) > 6 else ""))
    return "; ".join(parts)


def _tree(model: Model, described: Mapping[str, Any]) -> Iterator[str]:
    validation = described["validation"]
    if validation["weight"]:
        yield table([
            ("", "Nodes", "Validation error"),
            ("Before pruning", f"{described['nodes_before_pruning']:,}", percent(validation["error_before_pruning"])),
            ("After pruning", f"{described['nodes']:,}", percent(validation["error_after_pruning"])),
        ])  # fmt: skip
    yield "\n".join(map(printable, str(model).split("\n")))


def _ensemble(model: Model, described: Mapping[str, Any]) -> Iterator[str]:
    members = sorted(described["members"].items(), key=lambda member: -member[1])
    yield table([("Member", "Weight"), *((name, f"{weight:.3f}") for name, weight in members)])
    features = [(name, percent(share)) for name, share in described["features"].items()]
    yield table([("Feature", "Share of gain"), *features[:30]])


def _beliefs(model: Model, described: Mapping[str, Any]) -> Iterator[str]:
    yield f"{described['keys']:,} keys are held, and {described['keys_expired']:,} have expired. The latest:"
    rows = [
        (key, *(f"{p:.6f}" for p in belief.values()))
        for key, belief in described["latest_keys"].items()
    ]
    yield table([(model.key or "", *map(str, described["labels"])), *rows])


_BODIES = {"nb": _naive_bayes, "id3": _tree, "ensemble": _ensemble, "belief": _beliefs}
