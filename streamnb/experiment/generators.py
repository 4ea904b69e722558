"""River's generators, with drift at chosen rows: `synth:SEA:drift=gradual:at=5000,10000`."""

import inspect
from typing import Any, Literal

import msgspec
import numpy as np
lazy from river.datasets import synth

from streamnb.config import convert, parse_value, suggest
from streamnb.errors import SettingsError

# The parameter that picks a generator's concept, and how many concepts there are to go through.
_CONCEPTS = {
    "SEA": ("variant", 4),
    "Agrawal": ("classification_function", 10),
    "Sine": ("classification_function", 4),
    "STAGGER": ("classification_function", 3),
    "Mixed": ("classification_function", 2),
    "RandomRBF": ("seed_model", 2**20),
    "RandomRBFDrift": ("seed_model", 2**20),
    "RandomTree": ("seed_tree", 2**20),
    "Hyperplane": ("seed", 2**20),
    "LEDDrift": ("n_drift_features", 8),
}
_WITHOUT_CONCEPTS = ("LED", "Waveform")


class _Shape(msgspec.Struct):
    rows: int = 10_000
    drift: Literal["sudden", "gradual", "recurring"] | None = None
    at: list[int] = []
    width: int = 1000  # of a gradual drift


def generate(name: str, seed: int) -> tuple[list[tuple[dict[Any, Any], Any]], list[int]]:
    """The stream's pairs of features and label, and the rows where it drifts."""
    _, kind, *options = name.split(":")
    if kind not in (known := [*_CONCEPTS, *_WITHOUT_CONCEPTS]):
        raise SettingsError(f"{name}: there is no generator {kind!r}; {suggest(kind, known)}")
    given = {key: text for key, _, text in (option.partition("=") for option in options)}
    own = {key: given.pop(key) for key in _Shape.__struct_fields__ if key in given}
    shape = convert(own | {"at": own["at"].split(",") if "at" in own else []}, _Shape)
    points = sorted(shape.at) or ([shape.rows // 3, 2 * shape.rows // 3] if shape.drift else [])
    if points and (kind not in _CONCEPTS or points[0] <= 0 or points[-1] >= shape.rows):
        raise SettingsError(
            f"{name}: drift needs rows inside the stream, and one of {', '.join(_CONCEPTS)}"
        )
    accepted = inspect.signature(getattr(synth, kind)).parameters
    for key in given.keys() - accepted.keys():
        raise SettingsError(
            f"{name}: there is no option {key!r}; {suggest(key, [*accepted, *_Shape.__struct_fields__])}"
        )
    parameters = {key: seed for key in accepted if key.startswith("seed")}
    parameters |= {key: parse_value(text) for key, text in given.items()}

    # In a gradual drift, each row is from the new concept with a chance that rises steadily.
    rows = np.arange(shape.rows)
    jitter = (np.random.default_rng(seed).random(shape.rows) - 0.5) * shape.width
    concepts = np.searchsorted(points, rows + jitter * (shape.drift == "gradual"), "right")
    concepts %= 2 if shape.drift == "recurring" else len(points) + 1
    streams = []
    for concept in range(concepts.max(initial=0) + 1):
        changed = dict(parameters)
        if concept:
            key, count = _CONCEPTS[kind]
            changed[key] = (parameters.get(key, 0) + concept) % count
            for sampler in changed.keys() & {"seed", "seed_sample"}:  # or the same rows would recur
                changed[sampler] += 1000 * concept
        try:
            streams.append(iter(getattr(synth, kind)(**changed)))
        except (TypeError, ValueError) as error:
            raise SettingsError(f"{name}: {error}") from error
    return [next(streams[concept]) for concept in concepts.tolist()], points
