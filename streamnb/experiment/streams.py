"""A whole stream in memory, read as `run` would read it."""

import hashlib
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamnb.config import Settings, split_names
from streamnb.engine.intake import number_labels
from streamnb.engine.schema import Schema
from streamnb.errors import SettingsError
from streamnb.features.rows import Rows, concatenate
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES
from streamnb.models import registry
from streamnb.runner.job import make_source
from streamnb.runner.preview import sampled
from streamnb_connectors.iterables import Events, river_data_set
from streamnb_connectors.source import Source

from .generators import generate

log = logging.getLogger("streamnb")


@dataclass
class Stream:
    """Only the usable rows that have a label."""

    rows: Rows
    truth: Array  # places in `labels`
    labels: list[Any]
    types: dict[str, str]
    drifts: list[int]
    time: str | None  # the column
    positive: int | None  # the class that is asked for, or else the rarer of two
    originals: list[dict[Any, Any]] | None  # River's own dicts, for River's models

    def digest(self) -> str:
        rows, digest = (
            self.rows.compacted(),
            hashlib.sha256(repr((self.labels, self.types)).encode()),
        )
        digest.update(repr((rows.number_names, rows.string_names)).encode() + rows.text)
        for array in rows.numbers, rows.spans, self.truth, *rows.notes.values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]


def load_stream(name: str, settings: Settings, seed: int, source: Source | None = None) -> Stream:
    pairs: list[Any] | None = None
    drifts: list[int] = []
    if name.startswith("synth:"):
        pairs, drifts = generate(name, seed)
    elif name.startswith("river:"):
        pairs = list(river_data_set(name.removeprefix("river:")))
    source = source or (
        make_source([name], settings, False) if pairs is None else Events(pairs, settings.label)
    )
    source.job = "streamnb-experiment"
    model = registry.create(
        "nb", {n: split_names(settings.model.get(n, [])) for n in ("categorical", "text")}
    )
    schema, labels, parts, truths, left_out = (
        Schema(settings, model),
        model.reader.labels,
        [],
        [],
        0,
    )
    with sampled(source, schema) as (feed, _):
        source.numeric = schema.numeric
        while not feed.has_ended():
            if take := feed.take(32_768):
                messages = schema.read_merged(take.parts, take.order)
                messages.errors |= model.refusals(messages.rows, messages.labels >= 0, None)
                number_labels(messages, labels)
                usable = messages.labels >= 0
                parts.append(messages.rows.take(usable))
                truths.append(messages.labels[usable])
                left_out += int((~usable).sum())
    if not schema.saw_label or not labels.values:
        raise SettingsError(f"{name}: {schema.missing_label()}")
    if len(labels.values) >= MAX_CLASSES:
        raise SettingsError(f"{name} has more classes than the limit of {MAX_CLASSES:,}")
    if left_out:
        log.warning(
            "%s: %d rows are bad or have no label, and are left out; `run` names them.",
            name,
            left_out,
        )
    counts, asked = np.bincount(np.concatenate(truths)), settings.output.probability
    positive = int(counts.argmin()) if len(counts) == 2 else None
    if asked is not None and (positive := labels.find(asked)) < 0:
        raise SettingsError(f"--probability: {name} has no class {asked!r}")
    originals = (
        None
        if pairs is None or left_out or settings.columns.ignore or settings.columns.time
        else [x for x, _ in pairs]
    )
    return Stream(
        concatenate(parts),
        np.concatenate(truths),
        labels.values,
        dict(schema.types),
        drifts,
        settings.columns.time,
        positive,
        originals,
    )
