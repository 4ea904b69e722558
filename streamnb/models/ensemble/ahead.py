"""Compiles the long memory's kernels. A second process runs this while the first compiles the rest."""

import numpy as np

from streamnb.kernels.history import BLOCK, PARTS

from . import building, memory

if __name__ == "__main__":
    memory.compiled()
    rows = np.arange(256, dtype=np.uint8)
    codes = rows.repeat(BLOCK).reshape(-1, BLOCK)
    window = building.Window(
        rows[:, None].astype(np.float32), codes, rows % 2, np.ones(256, np.float32)
    )
    evidence = np.zeros((1 + PARTS, 2))
    building.build(
        building.Order(window, 2, 1e5, True, np.zeros(1, bool), [], [], False, evidence, 1000, 0)
    )
