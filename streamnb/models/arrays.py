"""Allocates, grows, exports and restores any kernel state, from the shapes that it declares."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamnb.kernels.shapes import Array, Shape, fields, walk

Lengths = Mapping[str, int]


def _build(kind: type, make: Callable[[str, Shape], Array], prefix: str = "") -> Any:
    return kind(*(
        make(prefix + name, field) if isinstance(field, Shape) else _build(field, make, f"{prefix}{name}.")
        for name, field in fields(kind).items()
    ))  # fmt: skip


def _extent(shape: Shape, lengths: Lengths) -> tuple[int, ...]:
    return tuple(lengths[axis] if isinstance(axis, str) else axis for axis in shape.axes)


def size_of(kind: type, lengths: Lengths) -> int:
    """The bytes that a state with axes of these lengths takes."""
    return sum(
        math.prod(_extent(field, lengths)) * field.dtype.itemsize
        if isinstance(field, Shape)
        else size_of(field, lengths)
        for field in fields(kind).values()
    )


def allocate(kind: type, lengths: Lengths, contents: Mapping[str, Array]) -> Any:
    """A state with axes of these lengths. Arrays in `contents` are kept, padded or cut to fit."""

    def make(name: str, shape: Shape) -> Array:
        extent, old = _extent(shape, lengths), contents.get(name)
        # `carray` also means writable, which the arrays that joblib hands to a worker are not.
        if old is not None and (old.shape, old.dtype) == (extent, shape.dtype) and old.flags.carray:
            # A file does not say that its records are aligned, and numba would compile anew for them.
            return old.view(shape.dtype) if old.dtype.names else old
        array = np.zeros(extent, shape.dtype)
        if shape.fill:
            array[...] = shape.fill
        if old is not None and not shape.scratch:
            shared = tuple(map(slice, map(min, old.shape, extent, strict=False)))
            for field in set(old.dtype.names or [...]) & set(shape.dtype.names or [...]):
                array[field][shared] = old[field][shared]  # an older format may lack a field
        return array

    return _build(kind, make)


def keep_along(state: Any, axis: str, keep: Array) -> None:
    """Move the places in `keep` to the front of an axis, in every array that has it."""
    kept = np.flatnonzero(keep)
    for _, shape, array in walk(state):
        for at in (at for at, name in enumerate(shape.axes) if name in (axis, f"padded_{axis}")):
            moved = np.moveaxis(array, at, 0)
            moved[: len(kept)] = moved[kept]
            moved[len(kept) :] = shape.fill


def export(state: Any, used: Lengths) -> dict[str, Array]:
    """The arrays worth saving, without their spare room. They are views, not copies."""
    return {
        name: array[tuple(map(slice, _extent(shape, used)))]
        for name, shape, array in walk(state)
        if not shape.scratch
    }


def shapes(state: Any, used: Lengths) -> dict[str, tuple[int, ...]]:
    """The shape of each array that `export` gives for these lengths."""
    return {name: _extent(shape, used) for name, shape, _ in walk(state) if not shape.scratch}
