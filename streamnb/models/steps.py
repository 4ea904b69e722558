"""Lists of steps for the kernels' loop."""

from typing import Any

import numpy as np

from streamnb.kernels.shapes import Array
from streamnb.kernels.timeline import merge_steps
from streamnb.kernels.work import LEARN, SCORE, STEP


def make_steps(actions: Any, rows: Array, labels: Any = -1, weights: Any = 1.0) -> Array:
    steps = np.empty(len(rows), STEP)
    steps["action"] = actions
    steps["row"], steps["slot"], steps["label"], steps["weight"] = rows, 0, labels, weights
    return steps


def take_out_learning(steps: Array, ticks: Array, delay: float) -> tuple[Array, Array]:
    """Leave only the scoring in steps that score and learn. Returns the learning, and when it is due."""
    own = np.flatnonzero(steps["action"] & (SCORE | LEARN) == SCORE | LEARN)
    later = steps.take(own)
    later["action"] = LEARN
    steps["action"][own] ^= LEARN
    return later, ticks[later["row"]] + delay


def put_in_learning(steps: Array, ticks: Array, later: Array, due: Array) -> Array:
    merged = np.empty(len(steps) + len(later), STEP)
    merge_steps(
        steps, np.ascontiguousarray(ticks, np.float64), later, due.astype(np.float64), merged
    )
    return merged


def copy_of(steps: Array) -> Array:
    return np.array(steps.view(np.int64)).view(STEP)  # far quicker than copying field by field
