"""Compiles the kernels ahead of need, by running small made-up jobs that use them."""

import copy
import functools
from typing import Any

import numpy as np
import polars as pl

from streamnb.config import load_settings
from streamnb.engine.engine import Engine, Part
from streamnb.engine.ledger import Ledger
from streamnb.kernels.decimals import split_decimals
from streamnb.models import registry
from streamnb_connectors.batch import numbered

from .job import Job

_BELIEF = {"prior": {0: 0.5, 1: 0.5}, "tests": {"t": {0: {"a": 1.0}, 1: {"a": 1.0}}}}


@functools.cache
def rehearse(kind: str, classes: int, joins: bool = False, alerts: bool = False) -> None:
    """Enough rows for the ensemble to build its boosted trees, whose code depends on the classes."""
    rows, flags = (
        800,
        dict[str, Any]({"id": "id", "labels.assume": "0", "labels.wait": "1s"} if joins else {}),
    )
    flags |= {"probability": 1, "budget": "50%", "reasons": 1} if alerts else {}
    model, numbers = registry.create(kind, {}), np.arange(rows)
    label, who = numbers % 20 % max(classes, 2), numbers % 20
    table = pl.DataFrame({"id": numbers, "t": numbers, "x": who + 0.5, "who": who, "label": label})
    ledger = Ledger(None) if joins else None
    engine = Engine(
        model, load_settings(flags=flags | {"time": "t", "delay": 1}), ledger, learns=True
    )
    for part in table[:700].with_columns(word=pl.lit("a")), table[700:]:
        engine.process([Part(numbered(part))], None, 0.0)
    copy.deepcopy(model).explain_one({"x": 1, "who": 1})
    if ledger:
        ledger.close()


def warm_up(job: Job) -> None:
    """A daemon must not stop to compile once it has said that it is ready."""
    if job.learns and not job.model.learns_unlabelled:
        output, classes = job.settings.output, len(job.model.classes)
        rehearse(
            job.model.kind,
            classes,
            bool(job.settings.columns.id),
            bool(output.budget or output.reasons),
        )


def compile_everything() -> None:
    for kind in "nb", "id3", "ensemble":
        rehearse(kind, 2, True, True)
    for classes in 3, 10, 20:
        rehearse("ensemble", classes)
    registry.create("belief", _BELIEF).predict_proba_one({})
    model = registry.create("nb", {})
    model.learn_one({"number": "1.5", "time": "2000-01-01T00:00"}, 0)
    for numbers in np.empty((2, 2)), np.empty((2, 2)).T:  # of a narrow table, and of a wide one
        block = np.frombuffer(b"1,2\n3,4\n", np.uint8)
        split_decimals(block, ord(","), np.arange(2), numbers, np.empty(8, np.uint8))
