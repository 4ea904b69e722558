"""How a kernel declares the arrays that it works on.

A state is a named tuple of arrays, each annotated with a `Shape`. Axes have names, so one piece of
code (`models.arrays`) can allocate, grow and save the state of every model.
"""

import functools
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


class Shape:
    """Axes by name or fixed length.

    A `scratch` array is working space, and is never saved. A `strided` one may lie in any order.
    """

    def __init__(
        self,
        *axes: str | int,
        dtype: Any = "f8",
        fill: float = 0,
        scratch: bool = False,
        strided: bool = False,
    ) -> None:
        self.strided = strided
        self.axes = axes
        self.dtype = np.dtype(dtype)
        self.fill = fill
        self.scratch = scratch


def record(**fields: str) -> np.dtype[Any]:
    """A struct type, whose fields kernels read as attributes."""
    # Widest first, and the gap at the end named: NumPy copies no gaps, so they would hold junk.
    members = sorted(fields.items(), key=lambda member: -np.dtype(member[1]).itemsize)
    gap = np.dtype(members, align=True).itemsize - np.dtype(members).itemsize
    return np.dtype([*members, *((f"gap{byte}", "u1") for byte in range(gap))], align=True)


@functools.cache
def fields(state: type) -> dict[str, Any]:
    """Each field's `Shape`, or its class if it is a state of its own."""
    hints = typing.get_type_hints(state, include_extras=True)
    return {name: getattr(hint, "__metadata__", [hint])[0] for name, hint in hints.items()}


def walk(state: Any, prefix: str = "") -> Iterator[tuple[str, Shape, Array]]:
    """Every array in a state, with its dotted name and its declared shape."""
    for (name, field), value in zip(fields(state.__class__).items(), state, strict=True):
        if isinstance(field, Shape):
            yield prefix + name, field, value
        else:
            yield from walk(value, f"{prefix}{name}.")


def concatenated(records: list[Array]) -> Array:
    """NumPy would copy them field by field, which is many times slower."""
    whole = f"V{records[0].itemsize}"
    joined: Array = np.concatenate([some.view(whole) for some in records]).view(records[0].dtype)
    return joined
