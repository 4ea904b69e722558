"""Allocates, grows, exports and restores any kernel state, from the shapes that it declares."""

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


def allocate(kind: type, lengths: Lengths, contents: Mapping[str, Array]) -> Any:
    """A state with axes of these lengths. Arrays in `contents` are kept, and padded if short."""

    def make(name: str, shape: Shape) -> Array:
        extent, old = _extent(shape, lengths), contents.get(name)
        if old is not None and old.shape == extent and old.flags.c_contiguous:
            return old
        array = np.zeros(extent, shape.dtype)
        if shape.fill:
            array[...] = shape.fill
        if old is not None and not shape.scratch:
            array[tuple(map(slice, old.shape))] = old
        return array

    return _build(kind, make)


def export(state: Any, used: Lengths) -> dict[str, Array]:
    """The arrays worth saving, without their spare room. They are views, not copies."""
    return {
        name: array[tuple(map(slice, _extent(shape, used)))]
        for name, shape, array in walk(state)
        if not shape.scratch
    }


def layout(state: Any, used: Lengths) -> dict[str, tuple[tuple[int, ...], Any]]:
    """The shape and type of each array that `export` gives for these lengths."""
    return {
        name: (_extent(shape, used), shape.dtype)
        for name, shape, _ in walk(state)
        if not shape.scratch
    }
