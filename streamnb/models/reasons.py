"""Why a row got a class, from the effects that the kernels noted as they scored it."""

from typing import Any

import numpy as np

from streamnb.features.rows import Rows
from streamnb.kernels.shapes import Array
from streamnb.kernels.terms import TAG_SEPARATOR


def reason(feature: str, value: Any, effect: float) -> dict[str, Any]:
    shown = value.replace(chr(TAG_SEPARATOR), ", ") if isinstance(value, str) else value
    return {"feature": feature, "value": shown, "effect": round(effect, 3)}


def strongest(rows: Rows, numbers: list[str], strings: list[str], most: int) -> list[list[Any]]:
    """For each row, the columns that spoke most for the class. Effects alternate: number, string."""
    effects: Array = rows.notes["effects"]
    order = np.argsort(-effects, axis=1, kind="stable")[:, :most]
    names = [dict(enumerate(numbers)), dict(enumerate(strings))]
    sizes = np.take_along_axis(effects, order, axis=1).tolist()
    return [
        [
            reason(name, event.get(name), effect)
            for at, effect in zip(places, own, strict=True)
            if effect > 0 and (name := names[at % 2].get(at // 2))
        ]
        for event, places, own in zip(rows.events(), order.tolist(), sizes, strict=True)
    ]
