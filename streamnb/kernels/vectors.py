"""Arithmetic on 64 bytes of an array at once: 8 doubles, or 16 floats.

Our loops run over ten or twenty features, too few for the compiler to vectorise by itself. Vectors
take the usual operators, mixed with plain numbers, and LLVM maps them onto whatever the processor
has. Nothing is reordered, so every processor gives the same result. An array that is read this way
must be padded to a whole number of vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

DOUBLES, FLOATS = 8, 16


def padded(length: int, width: int) -> int:
    return -(-length // width) * width


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{count} x {dtype}")


@extending.register_model(Vector)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """A value as a vector: a plain number goes in every one."""
    if isinstance(kind, Vector):
        return value
    empty, index = ir.Constant(context.get_value_type(vector), None), ir.IntType(32)
    first = builder.insert_element(
        empty, context.cast(builder, value, kind, vector.dtype), index(0)
    )
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(index, vector.count), None)
    )


def _binary(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        vector = _vector_among(left, right)
        return Vector(types.boolean, vector.count) if vector and compares else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _vector_among(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, vector) for pair in pairs))

    extending.type_callable(function)(lambda _: result)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        extending.lower_builtin(function, *kinds)(lower)


def lesser(left: Any, right: Any) -> Any:
    """Element by element. Where `left` is NaN, `right`."""


def greater(left: Any, right: Any) -> Any:
    """Element by element. Where `left` is NaN, `right`."""


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _binary(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
    _binary(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _instruction))
_binary(operator.and_, ir.IRBuilder.and_)
_binary(operator.gt, lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_binary(operator.eq, lambda b, x, y: b.fcmp_ordered("==", x, y), compares=True)
_binary(lesser, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_binary(greater, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = extending.intrinsic(function)
    return compiled


def _address(context: Any, builder: Any, kinds: Any, values: Any, vector: Vector) -> Any:
    array, index = (
        context.make_array(kinds[0])(context, builder, values[0]),
        [(values[1], kinds[1])],
    )
    if isinstance(kinds[1], types.BaseTuple):
        index = list(zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True))
    places = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    pointer = cgutils.get_item_pointer(
        context, builder, kinds[0], array, places, boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`."""
    vector = Vector(array.dtype, 512 // array.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, vector), align=4)

    return vector(array, index), emit


@_intrinsic
def load_as(_: Any, lanes: Any, array: Any, index: Any) -> Any:
    """The same, for a vector as long as the tuple `lanes`."""
    vector = Vector(array.dtype, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args[1:], values[1:], vector)
        return builder.load(address, align=4)

    return vector(lanes, array, index), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    vector = _vector_among(value) or Vector(array.dtype, 512 // array.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        spread = _spread(context, builder, values[2], value, vector)
        builder.store(spread, _address(context, builder, signature.args, values, vector), align=4)

    return (types.void(array, index, value), emit) if vector.dtype == array.dtype else None


@_intrinsic
def like(_: Any, array: Any, number: Any) -> Any:
    """A number in every element, of the type that `load` gives for this array."""
    vector = Vector(array.dtype, 512 // array.dtype.bitwidth)
    return vector(array, number), lambda c, b, _, values: _spread(c, b, values[1], number, vector)


@_intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    vector = _vector_among(yes, no) or Vector(
        types.Float(f"float{512 // condition.count}"), condition.count
    )

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        chosen = _spread(context, builder, values[1], yes, vector)
        return builder.select(values[0], chosen, _spread(context, builder, values[2], no, vector))

    return vector(condition, yes, no), emit


@_intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind, name = values[0].type, f"llvm.sqrt.v{vector.count}f{vector.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), name
        )
        return builder.call(function, values)

    return vector(vector), emit


@_intrinsic
def split_float(_: Any, vector: Any) -> Any:
    """Positive numbers as (m, e), where each is m x 2^e and m is from 0.75 to 1.5."""
    width, pair = vector.dtype.bitwidth, types.UniTuple(vector, 2)
    fraction, three_quarters = (52, 0x3FE8 << 48) if width == 64 else (23, 0x3F40 << 16)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = ir.VectorType(ir.IntType(width), vector.count)
        bits, shift = builder.bitcast(values[0], whole), whole(fraction)
        exponent = builder.ashr(builder.sub(bits, whole(three_quarters)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), values[0].type)
        return context.make_tuple(
            builder, pair, [mantissa, builder.sitofp(exponent, mantissa.type)]
        )

    return pair(vector), emit


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value, index = values[0], ir.IntType(32)
            while (half := value.type.count // 2) > 0:
                orders = (ir.VectorType(index, half)([*range(at, at + half)]) for at in (0, half))
                value = combine(builder, *[builder.shuffle_vector(value, value, o) for o in orders])
            return builder.extract_element(value, index(0))

        return vector.dtype(vector), emit

    return _intrinsic(reduce)


total = _reduction(ir.IRBuilder.fadd)
product = _reduction(ir.IRBuilder.fmul)
least = _reduction(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
any_of = _reduction(ir.IRBuilder.or_)
