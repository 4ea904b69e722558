"""Hands a state to the kernels as one address.

Numba would pass a named tuple by value: some 300 words into every kernel that takes a model. By
reference, a call from Python takes a quarter of the time. The address points
at a directory that lists, array by array, where its data is, its shape and its strides.
"""

import functools
from typing import Any

import numba
import numpy as np
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.np.arrayobj import populate_array

from .shapes import Shape, fields, walk


class Reference:
    """Keeps a state's arrays alive for as long as its `address` is in use."""

    __slots__ = ("_directory", "_state", "address", "kind")

    def __init__(self, state: Any) -> None:
        words: list[int] = []
        for name, shape, array in walk(state):
            if array.dtype != shape.dtype or array.ndim != len(shape.axes):
                raise TypeError(f"{name} is not the array that its kernel declares")
            words += (array.ctypes.data, *array.shape, *array.strides)
        self._state, self._directory = state, np.array(words, np.int64)
        self.kind: Any = type(state)
        self.address: int = self._directory.ctypes.data


def call(entry: Any, state: Any, *arguments: Any, strided: bool = False) -> Any:
    """Call a kernel whose first argument is a state, or a reference to one.

    If its arrays are `strided`, it is compiled once for every order that they may lie in.
    """
    held = state if isinstance(state, Reference) else Reference(state)
    kinds = tuple(
        (each.dtype, each.ndim, each.flags.c_contiguous and not strided)
        if type(each) is np.ndarray
        else numba.typeof(each)
        for each in arguments
    )
    return _compiled(entry, held.kind, kinds)(held.address, *arguments)


@functools.cache
def _compiled(entry: Any, state: type, kinds: tuple[Any, ...]) -> Any:
    def typed(dtype: Any, axes: int, is_in_order: bool) -> Any:
        return types.Array(numba.from_dtype(dtype), axes, "C" if is_in_order else "A")

    own = (typed(*kind) if type(kind) is tuple else kind for kind in kinds)
    return entry.unchecked(ReferenceType(state), *own)


class ReferenceType(types.Type):
    def __init__(self, state: type) -> None:
        self.state = state
        super().__init__(f"&{state.__name__}")


extending.register_model(ReferenceType)(extending.models.OpaqueModel)


@extending.unbox(ReferenceType)
def _from_address(_: Any, address: Any, c: Any) -> Any:
    return extending.NativeValue(c.pyapi.long_as_voidptr(address))


def _type_of(field: Any) -> Any:
    if isinstance(field, Shape):
        layout = "A" if field.strided else "C"
        return types.Array(numba.from_dtype(field.dtype), len(field.axes), layout)
    return ReferenceType(field)


def _words(field: Any) -> int:
    if isinstance(field, Shape):
        return 1 + 2 * len(field.axes)
    return sum(map(_words, fields(field).values()))


@infer_getattr
class _Fields(AttributeTemplate):
    key = ReferenceType

    def generic_resolve(self, reference: ReferenceType, name: str) -> Any:
        return _type_of(fields(reference.state)[name])


@extending.lower_getattr_generic(ReferenceType)
def _read_field(
    context: Any, builder: Any, reference: ReferenceType, address: Any, name: str
) -> Any:
    declared = fields(reference.state)
    first = sum(map(_words, list(declared.values())[: list(declared).index(name)]))
    directory = builder.bitcast(address, context.get_value_type(types.intp).as_pointer())
    places = [
        builder.gep(directory, [context.get_constant(types.intp, first + word)])
        for word in range(_words(declared[name]) if isinstance(declared[name], Shape) else 1)
    ]
    if not isinstance(declared[name], Shape):
        return builder.bitcast(places[0], address.type)
    data, *extent = words = [builder.load(place) for place in places]
    for word in words:  # lets the compiler move these loads out of loops
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    array = context.make_array(_type_of(declared[name]))(context, builder)
    populate_array(
        array,
        data=builder.inttoptr(data, array.data.type),
        shape=extent[: len(extent) // 2],
        strides=extent[len(extent) // 2 :],
        itemsize=declared[name].dtype.itemsize,
        meminfo=None,
    )
    return array._getvalue()
