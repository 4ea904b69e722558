"""Results in the same kind of table as the input."""

import sys
from typing import Any

import numpy as np
import polars as pl

from streamnb.encoding.events import text_of
from streamnb.encoding.tables import kind_of
from streamnb.kernels.shapes import Array


def probabilities_like(table: Any, probabilities: Array, classes: list[Any]) -> Any:
    np.fmax(probabilities, 0, out=probabilities)  # NaN marks a class not yet learned
    kind = kind_of(table)
    if kind == "pandas":
        return sys.modules["pandas"].DataFrame(probabilities, table.index, classes, copy=False)
    if kind == "numpy":
        return probabilities
    columns = dict(zip(map(str, classes), probabilities.T, strict=True))
    return pl.DataFrame(columns) if kind == "polars" else sys.modules["pyarrow"].table(columns)


def labels_like(table: Any, chosen: Array, classes: list[Any]) -> Any:
    """`chosen` indexes `classes`, and is -1 where there is no prediction."""
    kind = kind_of(table)
    labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
    one_type = len(set(map(type, labels))) == 1
    if kind in ("polars", "pyarrow"):
        column = pl.Series("prediction", [*(labels if one_type else map(text_of, labels)), None])
        return column.gather(chosen) if kind == "polars" else column.gather(chosen).to_arrow()
    if one_type and isinstance(labels[0], int | float) and (chosen >= 0).all():
        predictions = np.array(labels)[chosen]
    else:
        predictions = np.fromiter([*labels, None], object)[chosen]
    if kind == "numpy":
        return predictions
    return sys.modules["pandas"].Series(predictions, table.index, name="prediction")
