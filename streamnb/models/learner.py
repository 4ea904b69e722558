"""What naive Bayes, the tree and the ensemble share: columns, classes, and room to grow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numba
import numpy as np

from streamnb.encoding.rows import Rows
from streamnb.errors import EventError, ModelFileError
from streamnb.kernels import loop
from streamnb.kernels.features import NAME_BYTES, Features, Input, reindex
from streamnb.kernels.lanes import DOUBLES, padded
from streamnb.kernels.reference import Reference, ReferenceType
from streamnb.kernels.shapes import Array, walk
from streamnb.kernels.tokens import alphabet
from streamnb.limits import MAX_CLASSES, MAX_COLUMNS

from . import arrays, vocabulary
from .keys import Keys

_LOOPS: dict[type, Callable[..., int]] = {}
_NO_LETTERS = np.zeros(0, np.uint32)


class Learner:
    """Columns and classes are numbered in the order they were first learned, then by name."""

    State: ClassVar[type]

    def __init__(
        self, text: Sequence[str], max_values: int, key: str | None = None, max_keys: int = 0
    ):
        self.text = frozenset(text)
        self.max_values = max_values
        self.key = key
        self.keys = Keys(max_keys)
        self.classes: dict[Any, int] = {}
        self.numbers: dict[str, int] = {}
        self.strings: dict[str, int] = {}
        self.values_dropped = 0
        self._room = {"classes": 2, "numbers": 0, "strings": 0, "texts": 0, "slots": 1}
        self._room |= {"values": 16, "bytes": 256, "tokens": 32}
        self._allocate({})
        self.features.size["values"] = 1

    # What each kind of model fills in.

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        """The lengths of the model's own axes, given those of the shared ones."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def importances(self) -> tuple[Array, Array]:
        """How much the model goes by each numeric and each string column, in any one unit."""
        raise NotImplementedError

    def reliance(self) -> dict[str, float]:
        """Each feature's share of those, largest first."""
        shares: dict[str, float] = {}
        for names, values in zip((self.numbers, self.strings), self.importances(), strict=True):
            for name, value in zip(names, values.tolist(), strict=False):
                shares[name] = shares.get(name, 0.0) + value
        total = sum(shares.values()) or 1.0
        return {
            name: shares[name] / total for name in sorted(shares, key=lambda name: -shares[name])
        }

    def _registered(self) -> None:
        """Called after new classes or columns have been given their numbers."""

    def _dropping(self, keep: Array) -> None:
        """Called before the vocabulary is compacted to the entries in `keep`."""

    # Running.

    @property
    def features(self) -> Features:
        features: Features = self.state.features
        return features

    @property
    def letters(self) -> Array:
        return alphabet() if self.text else _NO_LETTERS

    @property
    def rows_learned(self) -> int:
        return int(self.features.size["rows"][0])

    @property
    def loop(self) -> Callable[..., int]:
        if self.State not in _LOOPS:
            types = ReferenceType(self.State), ReferenceType(loop.Job), numba.intp
            _LOOPS[self.State] = loop.run.unchecked(*types)
        return _LOOPS[self.State]

    def run(self, rows: Rows, steps: Array, labels: Sequence[Any] = (), scored: int = 0) -> Array:
        """Take the steps, whose labels index `labels`, on rows that have passed `refusals`.

        Returns the probabilities of the first `scored` rows: NaN for a class not learned by then.
        """
        learning = steps["action"] & loop.LEARN != 0
        if learning.any():
            self._register(rows, steps, learning, labels)
        if self.key is not None:
            self.keys.assign(steps, rows.strings(self.key))
            self.reserve(slots=len(self.keys.slots) + 1)
        source = Input(
            rows.numbers,
            _places(self.numbers, rows.number_names),
            rows.spans,
            _places(self.strings, rows.string_names),
            np.frombuffer(rows.text, np.uint8),
            self.letters,
        )
        out = np.full((scored, len(self.classes)), np.nan)
        job, done = Reference(loop.Job(source, steps, out)), 0
        while (done := self.loop(self.reference.address, job.address, done)) < len(steps):
            assert done != loop.TOO_LARGE
            self.make_room()
        return out

    def _register(self, rows: Rows, steps: Array, learning: Array, labels: Sequence[Any]) -> None:
        """Number the classes and columns that these steps will learn, or refuse them all."""
        codes = steps["label"]
        fresh = [code for code, label in enumerate(labels) if label not in self.classes]
        if fresh:
            learned, first = np.unique(codes[learning], return_index=True)
            fresh = [
                c for c in learned[np.argsort(first)].tolist() if labels[c] not in self.classes
            ]
        classes = list(dict.fromkeys(labels[code] for code in fresh))
        at = steps["row"] if learning.all() else steps["row"][learning]
        numbers = _newcomers(
            rows.number_names, self.numbers, lambda new: ~np.isnan(rows.numbers[:, new][at])
        )
        strings = _newcomers(
            rows.string_names,
            self.strings if self.key is None else self.strings | {self.key: -1},
            lambda new: np.diff(rows.spans[:, new])[at, :, 0] > 0,
        )
        if len(self.classes) + len(classes) > MAX_CLASSES:
            raise EventError(
                f"more classes than the limit of {MAX_CLASSES:,}; is the label a number?"
            )
        if len(self.numbers) + len(self.strings) + len(numbers) + len(strings) > MAX_COLUMNS:
            raise EventError(f"more columns than the limit of {MAX_COLUMNS:,}")
        if classes or numbers or strings:
            self.extend(classes, numbers, strings)
        steps["label"] = np.array([*(self.classes.get(label, -1) for label in labels), -1])[codes]

    def extend(self, classes: list[Any], numbers: list[str], strings: list[str]) -> None:
        for known, new in (self.classes, classes), (self.numbers, numbers), (self.strings, strings):
            known.update({name: len(known) + offset for offset, name in enumerate(new)})
        self.reserve(**self._used())
        for name in strings:
            column = self.features.columns[self.strings[name]]
            column["is_text"], column["cap"] = name in self.text, self.max_values
        self._registered()

    # Room.

    def _used(self) -> dict[str, int]:
        size = self.features.size[0]
        return {
            "classes": len(self.classes),
            "numbers": len(self.numbers),
            "strings": len(self.strings),
            "texts": len(self.text & self.strings.keys()),
            "slots": len(self.keys.slots) + 1,
            "values": int(size["values"]),
            "bytes": int(size["bytes"]),
            "tokens": 0,
        }

    def _all_lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        return {**room, "buckets": 2 << room["values"].bit_length(), **self._lengths(room)}

    def _allocate(self, contents: Mapping[str, Array]) -> None:
        self._room["numbers"] = padded(self._room["numbers"], DOUBLES)
        self.state = arrays.allocate(self.State, self._all_lengths(self._room), contents)
        self.reference = Reference(self.state)
        self.features.hand["prepared"] = False
        if (
            "features.buckets" not in contents
            or contents["features.buckets"] is not self.features.buckets
        ):
            self._reindex()

    def _reindex(self) -> None:
        self.features.buckets[:] = 0
        if (values := self.features.size["values"][0]) > 1:
            reindex(self.features.buckets, self.features.entries[:values])

    def reserve(self, **needed: int) -> None:
        """Make these axes at least so long. Growing by half again keeps the copying linear."""
        grown = {
            axis: max(length, self._room[axis] * 3 // 2)
            for axis, length in needed.items()
            if length > self._room[axis]
        }
        if grown:
            self._room |= grown
            self._allocate({name: array for name, _, array in walk(self.state)})

    def make_room(self) -> None:
        """Called when the loop has stopped at a row whose tokens do not fit."""
        features = self.features
        tokens = int(features.hand["tokens"][0])
        if tokens <= len(features.tokens):
            in_hand = features.tokens[:tokens]
            columns = features.columns[in_hand["column"][in_hand["entry"] == 0]]
            if (columns["held"] >= columns["cap"]).any():
                self.compact(vocabulary.survivors(features))
            size = features.size[0]
            self.reserve(
                values=int(size["values"]) + tokens, bytes=int(size["bytes"]) + tokens * NAME_BYTES
            )
        self.reserve(tokens=tokens)

    def compact(self, keep: Array) -> None:
        """Drop the vocabulary entries that are not in `keep`."""
        self._dropping(keep)
        kept = int(keep.sum())
        self.values_dropped += len(keep) - kept
        for _, shape, array in walk(self.state):
            if shape.axes[0] == "values":
                array[:kept] = array[: len(keep)][keep]
                array[kept : len(keep)] = 0
        vocabulary.recount(self.features, kept)
        self.features.hand["prepared"] = False
        self._reindex()

    # Saving.

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {
            "classes": list(self.classes),
            "numbers": list(self.numbers),
            "strings": list(self.strings),
            "keys": list(self.keys.slots.items()),
            "keys_expired": self.keys.expired,
            "values_dropped": self.values_dropped,
        }
        return header, arrays.export(self.state, self._all_lengths(self._used()))

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        """Take over an exported state. The kernels trust their arrays, so each is checked."""
        self.classes, self.numbers, self.strings = (
            {name: place for place, name in enumerate(header[part])}
            for part in ("classes", "numbers", "strings")
        )
        self.keys = Keys(self.keys.cap, header["keys"], header["keys_expired"])
        self.values_dropped = header["values_dropped"]
        self.features.size[:] = contents["features.size"]
        self._room = {axis: max(length, self._room[axis]) for axis, length in self._used().items()}
        expected = arrays.layout(self.state, self._all_lengths(self._used()))
        if expected != {name: (array.shape, array.dtype) for name, array in contents.items()}:
            raise ModelFileError("its arrays do not fit its settings")
        self._allocate(contents)


def _places(known: dict[str, int], names: list[str]) -> Array:
    """For each of the model's columns, its place among `names`, or -1."""
    places = np.full(len(known) + 1, -1)
    places[[known.get(name, -1) for name in names]] = np.arange(len(names))
    return places[:-1]


def _newcomers(
    names: list[str], known: Mapping[str, int], present: Callable[[list[int]], Array]
) -> list[str]:
    """The unknown columns that have a value in some row, by that first row and then by name."""
    new = [place for place, name in enumerate(names) if name not in known]
    if not new:
        return []
    has_value: Any = present(new)
    found = zip(has_value.argmax(axis=0).tolist(), has_value.any(axis=0), new, strict=True)
    return [name for _, name in sorted((row, names[place]) for row, any_, place in found if any_)]
