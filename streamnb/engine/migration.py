"""Brings the waiting events of formats 1 and 2, which SQLite held, into the ledger."""

import contextlib
import sqlite3
from typing import Any

import msgspec
import numpy as np

from streamnb.errors import StreamNBError
from streamnb.features.rows import Rows
from streamnb.kernels.joining import ENTRY, JOINED, WAITING
from streamnb.kernels.judge import GUESS
from streamnb.kernels.shapes import Array

from .ledger import Ledger
from .plan import hashes_of, keep_with_events

_AT_ONCE = 200
_QUERY = """
    SELECT number, id, kind, deadline, label, event,
        (SELECT max(number) FROM facts WHERE id = f.id AND number <= f.number AND kind = 0)
    FROM facts AS f ORDER BY number
"""


def upgraded_guesses(old: Any) -> Array:
    """They had no scores to rank by."""
    guesses = np.zeros(len(old), GUESS)
    guesses["first"] = guesses["second"] = np.nan
    for name in old.dtype.names:
        guesses[name] = old[name]
    return guesses


def move_waiting_events(ledger: Ledger, wait: float) -> None:
    """The old file goes only once the new ones are safe, so a kill meanwhile loses nothing."""
    if ledger.folder is None or not (path := ledger.folder / "waiting.sqlite").exists():
        return
    ledger.rewind(0, 0)
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            cursor = database.execute(_QUERY)
            while facts := cursor.fetchmany(_AT_ONCE):
                _add(ledger, facts, wait)
    except sqlite3.Error as error:
        raise StreamNBError(f"{path}: {error}") from error
    ledger.sync()
    path.unlink()


def _add(ledger: Ledger, facts: list[Any], wait: float) -> None:
    numbers, ids, kinds, deadlines, labels, events, holders = zip(*facts, strict=True)
    entries = np.zeros(len(facts), ENTRY)
    entries["number"], entries["kind"], entries["label"] = numbers, kinds, labels
    entries["hash"] = hashes_of([name.replace("\u2400", "\0") for name in ids])
    entries["deadline"], entries["time"], entries["revealed"] = (
        deadlines,
        np.subtract(deadlines, wait),
        np.nan,
    )
    entries["event"] = np.isin(kinds, (WAITING, JOINED)) * [holder or 0 for holder in holders]
    stored = [msgspec.msgpack.decode(event) for event in events if event]
    rows = Rows.of_events([features for features, *_ in stored])
    probabilities = np.zeros((len(stored), max((len(each[3]) for each in stored), default=0)))
    for at, (*_, shares) in enumerate(stored):
        probabilities[at, : len(shares)] = shares
    old = [(name, "f8") for name in ("row", "probability", "predicted", "majority", "previous")]
    guesses = upgraded_guesses(np.array([tuple(each[2]) for each in stored], old))
    keep_with_events(rows, np.array([each[1] for each in stored], float), guesses, probabilities)
    ledger.add(entries, np.flatnonzero(entries["kind"] == WAITING), rows, 0)
