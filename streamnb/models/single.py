"""One event at a time: a batch of one, written straight into reused arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from streamnb.kernels.dicts import OBJECTS, DictReader, read_dict
from streamnb.kernels.features import Input
from streamnb.kernels.loop import STEP, Job
from streamnb.kernels.reference import Reference, ReferenceType

from .learner import Learner

_CONSTANTS = (dict, float, int, str, None, True, "true", False, "false")


@functools.cache
def _reader() -> Callable[..., bool]:
    return read_dict.unchecked(
        ReferenceType(DictReader), numba.intp, numba.intp, numba.intp, numba.f8
    )


class Single:
    """Fits the model as it was when made. Anything unusual is left to the general path."""

    def __init__(self, model: Learner, as_strings: frozenset[str]) -> None:
        self.model, self.shape = model, _shape(model)
        self.classes = list(model.classes)
        self.number_at = {name: at for name, at in model.numbers.items() if name not in as_strings}
        self.string_at = dict(model.strings)
        _, numbers, strings = self.shape
        rows = Input(
            np.zeros((1, numbers)),
            np.arange(numbers),
            np.zeros((1, strings, 2), np.int64),
            np.arange(strings),
            np.zeros(1 << 14 if strings else 0, np.uint8),
            model.letters,
        )
        objects = np.array([tuple(map(id, (self.number_at, self.string_at, *_CONSTANTS)))], OBJECTS)
        job = Job(rows, np.zeros(1, STEP), np.zeros((1, len(self.classes))))
        names = np.zeros(numbers + 1, np.int64)
        names[list(self.number_at.values())] = list(map(id, self.number_at))
        last_place = np.zeros(numbers + strings + 8, np.uint32)
        reader = DictReader(job, objects, names, last_place, np.zeros(4, np.int64))
        self.read, self.reader = _reader(), Reference(reader)
        self.loop, self.job = model.loop, Reference(job)
        self.probabilities: Any = job.out[0].data  # a memory view gives Python floats at once

    def fits(self) -> bool:
        return self.shape == _shape(self.model)

    def known(self, event: dict[str, Any]) -> dict[str, Any]:
        """A flat event without the columns that the model has not learned, and so would skip."""
        return {
            name: value
            for name, value in event.items()
            if name in (self.string_at if type(value) is str else self.number_at)
        }

    def run(self, event: Any, action: int, label: int = 0, weight: float = 1.0) -> bool:
        """Take one step. False, with nothing done, if the event needs the general path."""
        return (
            self.read(self.reader.address, id(event), action, label, weight)
            and self.loop(self.model.reference.address, self.job.address, 0) == 1
        )


def _shape(model: Learner) -> tuple[int, int, int]:
    return len(model.classes), len(model.numbers), len(model.strings)
