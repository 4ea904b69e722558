"""A streaming classifier: it scores each event, then learns from it."""

# Each is imported on first use, so that `streamnb --help` does not wait for numba.
lazy from streamnb.api import run
lazy from streamnb.errors import EventError, SettingsError, StreamNBError
lazy from streamnb.experiment.api import compare
lazy from streamnb.models.bayes.model import NaiveBayes
lazy from streamnb.models.beliefs.belief import Belief
lazy from streamnb.models.beliefs.model import Beliefs
lazy from streamnb.models.ensemble.model import Ensemble
lazy from streamnb.models.registry import load
lazy from streamnb.models.tree.model import WindowedID3

__version__ = "0.3.0"
__all__ = [
    "Belief", "Beliefs", "Ensemble", "EventError", "NaiveBayes", "SettingsError", "StreamNBError",
    "WindowedID3", "compare", "load", "run",
]  # fmt: skip
