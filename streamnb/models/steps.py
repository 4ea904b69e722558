"""Lists of steps for the kernels' loop."""

from typing import Any

import numpy as np

from streamnb.kernels.shapes import Array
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
    """Put each of the `later` steps just before the first scoring that it is due by, or at the end."""
    scoring = np.flatnonzero(steps["action"] & SCORE)
    before = np.r_[scoring, len(steps)][np.searchsorted(ticks[steps["row"][scoring]], due)]
    whole = f"V{STEP.itemsize}"  # NumPy would copy records field by field
    merged: Array = np.insert(steps.view(whole), before, later.view(whole)).view(STEP)
    return merged


def copy_of(steps: Array) -> Array:
    return np.array(steps.view(np.int64)).view(STEP)  # far quicker than copying field by field
