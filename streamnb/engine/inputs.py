"""Notices changes in the inputs and the scores, which show long before the labels come."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from streamnb.features.rows import Rows
from streamnb.kernels import changes
from streamnb.kernels.changes import BLOCK, CHANGE, PRESENCE, SCALE
from streamnb.kernels.reference import Reference, call
from streamnb.kernels.shapes import Array
from streamnb.models import arrays

SCORES = "(scores)"
_MOST_COLUMNS, _MOST_KEPT = 512, 1000


class InputWatch:
    def __init__(self) -> None:
        self.places = {SCORES: 0}
        self.changes: list[dict[str, Any]] = []
        self.count = 0
        self._take({})

    def _take(self, contents: Mapping[str, Array]) -> None:
        self.state = arrays.allocate(changes.Gauges, {"columns": len(self.places)}, contents)
        self._reference = Reference(self.state)

    def _place_columns(self, names: list[str], types: Mapping[str, str]) -> Array:
        """A column of times is watched under its own name, by its weekday."""
        watched: list[str | None] = list(names)
        for at, name in enumerate(names):
            if name not in types:
                watched[at] = name.removesuffix(".weekday") if name.endswith(".weekday") else None
        # A column of times that also holds a word is there twice.
        unknown = dict.fromkeys(name for name in watched if name and name not in self.places)
        if new := list(unknown)[: _MOST_COLUMNS - len(self.places)]:
            self.places |= {name: at for at, name in enumerate(new, len(self.places))}
            self._take(arrays.export(self.state, {"columns": len(self.state.gauges)}))
            blocks = min(self.state.counts[0] // BLOCK, 64)  # in which they were absent
            self.state.gauges["blocks"][-len(new) :, PRESENCE] = blocks
        return np.array([self.places.get(name or "", -1) for name in watched], np.int64)

    def see(
        self, rows: Rows, events: Array, scores: Array, positions: Array, types: Mapping[str, str]
    ) -> None:
        """`events` are the places of the rows that were scored."""
        number_at, string_at = (
            self._place_columns(names, types) for names in (rows.number_names, rows.string_names)
        )
        found, text = np.zeros(64 + len(events) // 16, CHANGE), np.frombuffer(rows.text, np.uint8)
        count = call(
            changes.watch, self._reference, events, rows.numbers, number_at, rows.spans,
            string_at, text, scores, found,
            strided=True,
        )  # fmt: skip
        for row, group in groupby(found[:count], lambda change: change["row"]):
            told = self._in_words(
                sorted(group, key=lambda change: list(self.places)[change["column"]])
            )
            self.changes += (
                {"column": c, "row": int(positions[events[row]]), "change": w} for c, w in told
            )
            self.count += len(told)
        del self.changes[:-_MOST_KEPT]

    def _in_words(self, together: list[Any]) -> list[tuple[str, str]]:
        names, told = list(self.places), []
        presences = [change for change in together if change["measure"] == PRESENCE]
        come = [names[change["column"]] for change in presences if change["before"] < 0.01]
        for change in together:
            name, before, after = names[change["column"]], change["before"], change["after"]
            if name == SCORES:
                told.append((name, f"shifted: their mean went from {before:.3g} to {after:.3g}"))
            elif change["measure"] == SCALE:
                told.append(
                    (
                        name,
                        f"changed scale: it is about {float(f'{2 ** (after - before):.2g}'):g} times what it was",
                    )
                )
            elif change["measure"] != PRESENCE:
                told.append(
                    (name, f"changed type: it now has {'words' if after < before else 'numbers'}")
                )
            elif after < 0.01 and come:
                told.append(
                    (
                        name,
                        f"vanished, and seems to have been renamed to {' or '.join(map(repr, come[:3]))}",
                    )
                )
            elif after < before:
                told.append(
                    (
                        name,
                        f"is missing or null: {after:.0%} of rows have it, down from {before:.0%}",
                    )
                )
        return told

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {"columns": list(self.places), "changes": self.changes, "count": self.count}
        return header, arrays.export(self.state, {"columns": len(self.places)})

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        self.places = {name: at for at, name in enumerate(header["columns"])}
        self.changes, self.count = list(header["changes"]), header["count"]
        self._take(contents)
