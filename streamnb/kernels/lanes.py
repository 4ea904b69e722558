"""Arithmetic on 64 bytes of an array at once: 8 doubles, or 16 floats.

Our loops run over ten or twenty features, too few for the compiler to vectorise by itself. Lanes
take the usual operators, mixed with plain numbers, and LLVM maps them onto whatever the processor
has. Nothing is reordered, so every processor gives the same result. An array that is read this way
must be padded to a whole number of lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

DOUBLES, FLOATS = 8, 16


def padded(length: int, lanes: int) -> int:
    return -(-length // lanes) * lanes


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{count} x {dtype}")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """A value as lanes: a plain number goes in every one."""
    if isinstance(kind, Lanes):
        return value
    empty, index = ir.Constant(context.get_value_type(lanes), None), ir.IntType(32)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), index(0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(index, lanes.count), None)
    )


def _binary(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        lanes = _lanes_among(left, right)
        return Lanes(types.boolean, lanes.count) if lanes and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _lanes_among(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, lanes) for pair in pairs))

    extending.type_callable(function)(lambda _: result)
    for kinds in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        extending.lower_builtin(function, *kinds)(lower)


def lesser(left: Any, right: Any) -> Any:
    """Lane by lane. Where `left` is NaN, `right`."""


def greater(left: Any, right: Any) -> Any:
    """Lane by lane. Where `left` is NaN, `right`."""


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


def _address(context: Any, builder: Any, kinds: Any, values: Any, lanes: Lanes) -> Any:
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
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at `array[index]`."""
    lanes = Lanes(array.dtype, 512 // array.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, lanes), align=4)

    return lanes(array, index), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    lanes = Lanes(array.dtype, 512 // array.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        spread = _spread(context, builder, values[2], value, lanes)
        builder.store(spread, _address(context, builder, signature.args, values, lanes), align=4)

    return (types.void(array, index, value), emit) if _lanes_among(value) in (None, lanes) else None


@_intrinsic
def like(_: Any, array: Any, number: Any) -> Any:
    """A number in every lane, of the type that `load` gives for this array."""
    lanes = Lanes(array.dtype, 512 // array.dtype.bitwidth)
    return lanes(array, number), lambda c, b, _, values: _spread(c, b, values[1], number, lanes)


@_intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    lanes = _lanes_among(yes, no) or Lanes(
        types.Float(f"float{512 // condition.count}"), condition.count
    )

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        chosen = _spread(context, builder, values[1], yes, lanes)
        return builder.select(values[0], chosen, _spread(context, builder, values[2], no, lanes))

    return lanes(condition, yes, no), emit


@_intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind, name = values[0].type, f"llvm.sqrt.v{lanes.count}f{lanes.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), name
        )
        return builder.call(function, values)

    return lanes(lanes), emit


@_intrinsic
def split_float(_: Any, lanes: Any) -> Any:
    """Positive numbers as (m, e), where each is m x 2^e and m is from 0.75 to 1.5."""
    width, pair = lanes.dtype.bitwidth, types.UniTuple(lanes, 2)
    fraction, three_quarters = (52, 0x3FE8 << 48) if width == 64 else (23, 0x3F40 << 16)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = ir.VectorType(ir.IntType(width), lanes.count)
        bits, shift = builder.bitcast(values[0], whole), whole(fraction)
        exponent = builder.ashr(builder.sub(bits, whole(three_quarters)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), values[0].type)
        return context.make_tuple(
            builder, pair, [mantissa, builder.sitofp(exponent, mantissa.type)]
        )

    return pair(lanes), emit


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value, index = values[0], ir.IntType(32)
            while (half := value.type.count // 2) > 0:
                orders = (ir.VectorType(index, half)([*range(at, at + half)]) for at in (0, half))
                value = combine(builder, *[builder.shuffle_vector(value, value, o) for o in orders])
            return builder.extract_element(value, index(0))

        return lanes.dtype(lanes), emit

    return _intrinsic(reduce)


total = _reduction(ir.IRBuilder.fadd)
product = _reduction(ir.IRBuilder.fmul)
least = _reduction(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
any_of = _reduction(ir.IRBuilder.or_)
