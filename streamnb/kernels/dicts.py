"""Reads a Python dict straight into a one-row `Input`, through CPython's C interface.

The same loop in Python would be most of the cost of a single event.
Objects are passed by `id`. The caller holds them, and this kernel keeps the interpreter lock.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import extending, types

from .cells import is_plain
from .jit import Entry
from .maths import fill
from .shapes import Array, Shape, record
from .work import LEARN, Work

_object = _address = types.intp
_next_item = types.ExternalFunction(
    "PyDict_Next", types.intc(_object, _address, _address, _address)
)
_get_item = types.ExternalFunction("PyDict_GetItem", _object(_object, _object))
_as_integer = types.ExternalFunction("PyLong_AsSsize_t", types.intp(_object))
_as_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(_object))
_as_utf8 = types.ExternalFunction("PyUnicode_AsUTF8AndSize", _address(_object, _address))
_failed = types.ExternalFunction("PyErr_Occurred", _object())
_clear_failure = types.ExternalFunction("PyErr_Clear", types.void())
_copy = types.ExternalFunction("memcpy", _address(_address, _address, types.intp))

OBJECTS = record(**dict.fromkeys(
    ["number_at", "string_at", "dict", "float", "int", "str", "none", "true", "true_text", "false",
     "false_text"], "i8",
))  # fmt: skip
_POSITION, _NAME, _VALUE, _LENGTH = range(4)


class DictReader(NamedTuple):
    work: Work
    objects: Annotated[Array, Shape(1, dtype=OBJECTS)]
    # The `id` of each numeric column's name, and the column that each item of the last event had.
    names: Annotated[Array, Shape("numbers", dtype="i8")]
    last_place: Annotated[Array, Shape("items", dtype="u4")]
    # The words that the reader would change, and which columns are texts. Empty for an event that
    # has been read already.
    respelled: Annotated[Array, Shape("words", dtype="i8")]
    is_text: Annotated[Array, Shape("strings", dtype="?")]
    returned: Annotated[Array, Shape(4, dtype="i8")]  # where the C functions write
    left: Annotated[Array, Shape(1, dtype="i8")]  # rows that may be learned before a review is due


@extending.intrinsic
def _type_of(_: Any, value: Any) -> Any:
    """`Py_TYPE`, which is a macro: the last word of an object's header."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = builder.add(values[0], values[0].type(object.__basicsize__ - 8))
        return builder.load(builder.inttoptr(address, address.type.as_pointer()))

    return _object(_object), emit


def _read_dict(reader: DictReader, event: int, action: int, label: int, weight: float) -> bool:
    """Set up one step. False if a column is new to the model, or a value is not plain."""
    rows, known, returned = reader.work.rows, reader.objects[0], reader.returned
    step = reader.work.steps[0]
    step.action, step.label, step.weight = action, label, weight
    reader.left[0] -= action & LEARN > 0
    if _type_of(event) != known.dict or (action & LEARN and reader.left[0] < 0):
        return False
    fill(rows.numbers[0], len(rows.number_at), np.nan)
    for column in range(len(rows.string_at)):
        rows.spans[0, column, 0] = rows.spans[0, column, 1] = 0
    returned[_POSITION] = end = 0
    out = np.intp(returned.ctypes.data)
    while _next_item(event, out + 8 * _POSITION, out + 8 * _NAME, out + 8 * _VALUE):
        name, value, item = returned[_NAME], returned[_VALUE], returned[_POSITION]
        if value == known.none:
            continue
        if value == known.true or value == known.false:
            value = known.true_text if value == known.true else known.false_text
        kind = _type_of(value)
        is_number = kind == known.float or kind == known.int
        at = np.intp(reader.last_place[item]) if item < len(reader.last_place) else 0
        if not (is_number and reader.names[at] == name):  # events mostly repeat their key objects
            if _type_of(name) != known.str or not (is_number or kind == known.str):
                return False
            place = _get_item(known.number_at if is_number else known.string_at, name)
            if not place:
                return False
            at = _as_integer(place)
            if is_number and item < len(reader.last_place):
                reader.last_place[item] = at
        if is_number:
            number = rows.numbers[0, at] = _as_float(value)
            if number == -1 and _failed():
                _clear_failure()
                return False
        else:
            utf8, start = _as_utf8(value, out + 8 * _LENGTH), end
            end += returned[_LENGTH]
            if not utf8 or end > len(rows.text):
                _clear_failure()
                return False
            _copy(np.intp(rows.text.ctypes.data) + start, utf8, end - start)
            rows.spans[0, at, 0], rows.spans[0, at, 1] = start, end
            respelled = reader.respelled
            if len(respelled) and not is_plain(
                rows.text, start, end, reader.is_text[at], respelled
            ):
                return False
    return True


read_dict = Entry(_read_dict, nogil=False)
