"""Lists of steps for the kernels' loop."""

from typing import Any

import numpy as np

from streamnb.kernels.loop import STEP
from streamnb.kernels.shapes import Array


def make_steps(actions: Any, rows: Array, labels: Any = -1, weights: Any = 1.0) -> Array:
    steps = np.empty(len(rows), STEP)
    steps["action"] = actions
    steps["row"], steps["slot"], steps["label"], steps["weight"] = rows, 0, labels, weights
    return steps
