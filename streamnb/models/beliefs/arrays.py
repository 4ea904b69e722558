"""Beliefs as rows of log probabilities: the prior in row 0, then one row per key."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamnb.errors import ModelFileError
from streamnb.kernels.belief import observe
from streamnb.kernels.shapes import Array
from streamnb.models.keys import Keys


def logs(probabilities: Any) -> Array:
    with np.errstate(divide="ignore"):
        values: Array = np.log(np.array(probabilities, np.float64))
    return values


class BeliefArrays:
    def __init__(self, prior: Sequence[float], max_keys: int) -> None:
        self.beliefs = logs([prior]) - np.log(sum(prior))
        self.keys = Keys(max_keys)

    def observe(
        self, steps: Array, log_likelihoods: Array, keys: list[str] | None = None
    ) -> tuple[Array, Array]:
        """Each step's posterior (NaN if it is impossible) and its observation's log probability."""
        if keys is not None:
            self.keys.assign(steps, keys)
            if len(self.keys.slots) >= len(self.beliefs):
                extra = np.tile(self.beliefs[0], (len(self.keys.slots), 1))
                self.beliefs = np.concatenate([self.beliefs, extra])
        out, totals = np.empty((len(steps), self.beliefs.shape[1])), np.empty(len(steps))
        observe(self.beliefs, steps, log_likelihoods, out, totals)
        return np.exp(out), totals

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {"keys": list(self.keys.slots.items()), "keys_expired": self.keys.expired}
        return header, {"beliefs": self.beliefs[: len(self.keys.slots) + 1]}

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        self.keys = Keys(self.keys.cap, header["keys"], header["keys_expired"])
        if contents["beliefs"].shape != (len(self.keys.slots) + 1, self.beliefs.shape[1]):
            raise ModelFileError("its arrays do not fit its settings")
        self.beliefs = np.array(contents["beliefs"])  # ours to write to
