"""Bins for probabilities, fine enough near 0, near 1 and between for average precision."""

import numpy as np

from .jit import inline

_FINE = 10  # bits: 1,024 bins for each doubling of a probability's logarithm
_HALF, _FAR = 0x3FE0 << 48, 10 << _FINE
BINS = 2 * _FAR + 2


@inline
def bin_of(p: float) -> int:
    """A float's bits are a logarithm, so this is about log(-log(p)), mirrored from 0.5 on."""
    if p <= 0 or p >= 1:
        return 0 if p <= 0 else BINS - 1
    halvings = 1.0 + (_HALF - np.float64(min(p, 1 - p)).view(np.int64)) * 2.0**-52
    far = (np.float64(halvings).view(np.int64) - (0x3FF << 52)) >> (52 - _FINE)
    return _FAR - far if p < 0.5 else _FAR + 1 + far
