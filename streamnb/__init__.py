"""A streaming classifier: it scores each event, then learns from it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamnb.api import run as run
    from streamnb.errors import EventError as EventError
    from streamnb.errors import SettingsError as SettingsError
    from streamnb.errors import StreamNBError as StreamNBError
    from streamnb.estimators.belief import Belief as Belief
    from streamnb.estimators.beliefs import Beliefs as Beliefs
    from streamnb.estimators.ensemble import Ensemble as Ensemble
    from streamnb.estimators.kinds import load as load
    from streamnb.estimators.naive_bayes import NaiveBayes as NaiveBayes
    from streamnb.estimators.windowed_id3 import WindowedID3 as WindowedID3
    from streamnb.experiment.api import compare as compare

__version__ = "0.2.0"

# Imported on first use, so that `streamnb --help` does not wait for numba.
_HOMES = {
    "Belief": "estimators.belief",
    "Beliefs": "estimators.beliefs",
    "Ensemble": "estimators.ensemble",
    "EventError": "errors",
    "NaiveBayes": "estimators.naive_bayes",
    "SettingsError": "errors",
    "StreamNBError": "errors",
    "WindowedID3": "estimators.windowed_id3",
    "compare": "experiment.api",
    "load": "estimators.kinds",
    "run": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamnb' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streamnb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
