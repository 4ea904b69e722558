"""One event at a time: a batch of one, written straight into reused arrays."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np

from streamnb.features.rows import Rows
from streamnb.features.shortcuts import RESPELLED
from streamnb.kernels.dicts import OBJECTS, DictReader, read_dict
from streamnb.kernels.features import Input
from streamnb.kernels.reference import Reference, ReferenceType
from streamnb.kernels.work import STEP, Work

NO_EFFECTS = np.zeros(0, np.int64), np.zeros((0, 0), np.float32)
_CONSTANTS = (dict, float, int, str, None, True, "true", False, "false")


@functools.cache
def _compiled() -> Callable[..., bool]:
    return read_dict.unchecked(ReferenceType(DictReader), *[numba.intp] * 3, numba.f8)


class _Columns:
    """The columns that a dict may have, by name, and the kernel's view of them."""

    def __init__(self, work: Work, respelled: Any, left: Any) -> None:
        self.number_at: dict[str, int] = {}
        self.string_at: dict[str, int] = {}
        numbers, strings = len(work.rows.number_at), len(work.rows.string_at)
        objects = np.array([tuple(map(id, (self.number_at, self.string_at, *_CONSTANTS)))], OBJECTS)
        self.names, self.is_text = np.zeros(numbers + 1, np.int64), np.zeros(strings, bool)
        last_place, returned = np.zeros(numbers + strings + 8, np.uint32), np.zeros(4, np.int64)
        reader = DictReader(
            work, objects, self.names, last_place, respelled, self.is_text, returned, left
        )
        self.reference = Reference(reader)


class SingleEventPath:
    """It takes an event `as_given` if the reader would leave it as it is, or else `as_read`."""

    def __init__(self, learner: Any, loop: Callable[..., int]) -> None:
        self.learner, self.loop, self.read = learner, loop, _compiled()
        numbers, strings = learner.room["numbers"], learner.room["strings"]
        rows = Input(
            np.zeros((1, numbers)),
            np.arange(numbers),
            np.zeros((1, strings, 2), np.int64),
            np.arange(strings),
            np.zeros(1 << 14 if strings else 0, np.uint8),
            learner.letters,
        )
        self.times, self.left = np.full(1, np.nan), np.zeros(1, np.int64)
        one = Rows([], rows.numbers, [], rows.spans, b"", {"times": self.times})
        out = np.zeros((1, learner.room["classes"]))
        times, opinions, codes = learner.notes_of(one)
        self.arrays = work = Work(rows, np.zeros(1, STEP), out, times, opinions, codes, *NO_EFFECTS)
        self.as_given = _Columns(work, RESPELLED, self.left)
        self.as_read = _Columns(work, RESPELLED[:0], self.left)
        self.work, self.model = Reference(work), learner.reference
        self.probabilities: Any = work.out[0].data  # a memory view gives Python floats at once
        self.note([*learner.numbers, *learner.strings])

    def note(self, names: Iterable[str]) -> None:
        """Take in columns that the model has learned."""
        learner = self.learner
        self.class_at = {label: at for at, label in enumerate(learner.classes)}
        for name in names:
            kind = learner.reader.types.get(name)
            if (at := learner.numbers.get(name)) is not None:
                self.as_read.number_at[name] = at
                is_plain = kind == "number" and not learner.reader.is_only_a_clock(name, kind)
                if is_plain and name not in self.as_given.number_at:
                    self.as_given.number_at[name], self.as_given.names[at] = at, id(name)
            if (at := learner.strings.get(name)) is not None:
                self.as_read.string_at[name] = at
                if kind in ("category", "code", "text"):
                    self.as_given.string_at[name], self.as_given.is_text[at] = at, kind == "text"

    def known(self, features: dict[str, Any]) -> dict[str, Any]:
        """Without the columns that the model has not learned, and so would skip."""
        numbers, strings = self.as_read.number_at, self.as_read.string_at
        return {n: v for n, v in features.items() if n in (strings if type(v) is str else numbers)}

    def run(
        self, columns: _Columns, event: Any, action: int, label: int = 0, weight: float = 1.0
    ) -> bool:
        """Take one step. False, with nothing learned, if the event needs the general path."""
        return (
            self.read(columns.reference.address, id(event), action, label, weight)
            and self.loop(self.model.address, self.work.address, 0) == 1
        )
