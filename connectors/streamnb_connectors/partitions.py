"""Folders named like `region=north`, whose value Spark and Hive leave out of the files inside."""

import datetime
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import polars as pl

from .batch import Event


def partition_of(path: str) -> dict[str, Any]:
    """The columns that the folders right above a file give it."""
    pairs: list[tuple[str, str]] = []
    for folder in reversed(PurePath(path).parts[:-1]):
        name, equals, value = folder.partition("=")
        if not (name and equals):
            break
        pairs.insert(0, (unquote(name), unquote(value)))
    return {name: _typed(value) for name, value in pairs}


def _typed(text: str) -> Any:
    if text in ("__HIVE_DEFAULT_PARTITION__", "NULL", ""):
        return None
    if re.fullmatch(r"-?\d{1,18}(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        return text


def with_columns(events: list[Event] | pl.DataFrame, values: dict[str, Any]) -> Any:
    if isinstance(events, list):
        plain = {n: v.isoformat() if isinstance(v, datetime.date) else v for n, v in values.items()}
        return [event | plain for event in events]
    return events.with_columns(pl.lit(value).alias(name) for name, value in values.items())
