"""Checks the constructors' parameters, so that a wrong one fails at once and by name."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from streamnb.errors import SettingsError


def number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise SettingsError(f"{name} must be a number, not {value!r}")
    if not least <= float(value) <= most or math.isinf(value):
        bounds = f"at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise SettingsError(f"{name} must be {bounds}, not {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not number(name, value, least, most).is_integer():
        raise SettingsError(f"{name} must be a whole number, not {value!r}")
    return int(value)


def columns(name: str, value: Any) -> list[str]:
    """A list, as River cannot clone a model that has an empty tuple among its parameters."""
    if value is None or isinstance(value, str):
        return [value] if value else []
    if not isinstance(value, Iterable):
        raise SettingsError(f"{name} must be a list of column names, not {value!r}")
    return list(map(str, value))


def probabilities(name: str, value: Any) -> dict[Any, float]:
    if not isinstance(value, Mapping) or not value:
        raise SettingsError(
            f"{name} must give a probability for each class it names, not {value!r}"
        )
    return {label: number(f"{name} for {label!r}", share, 0, 1) for label, share in value.items()}


def distribution(name: str, value: Any) -> dict[Any, float]:
    shares = probabilities(name, value)
    if not math.isclose(total := math.fsum(shares.values()), 1, abs_tol=1e-6):
        raise SettingsError(f"{name} must sum to 1, but it sums to {total:.6g}")
    return shares
