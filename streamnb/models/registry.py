"""Every kind of model, by name: made anew from settings, or loaded from a file."""

import importlib
import inspect
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamnb import storage
from streamnb.config import suggest
from streamnb.errors import ModelFileError, SettingsError
from streamnb.kernels.shapes import Array

from .migration import upgraded, upgraded_checkpoint
from .model import Model

DEFAULT = "ensemble"
KINDS = {
    "nb": "bayes.model.NaiveBayes",
    "id3": "tree.model.WindowedID3",
    "ensemble": "ensemble.model.Ensemble",
    "belief": "beliefs.model.Beliefs",
}


def class_of(kind: str) -> Any:
    module, name = KINDS[kind].rsplit(".", 1)
    return getattr(importlib.import_module(f"streamnb.models.{module}"), name)


def create(kind: str, parameters: Mapping[str, Any]) -> Any:
    """A new model from the names that settings use."""
    if kind not in KINDS:
        raise SettingsError(f"there is no model {kind!r}; choose from {', '.join(KINDS)}")
    known = list(inspect.signature(class_of(kind)).parameters)
    for name in parameters.keys() - known:
        hint = suggest(f"model.{name}", [f"model.{other}" for other in known])
        raise SettingsError(f"the {kind} model has no setting model.{name}; {hint}")
    return class_of(kind)(**parameters)


def restore(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Model:
    """The model that `Model.export` gave these for."""
    model: Model = class_of(header["kind"]).restore(*upgraded(header, arrays))
    return model


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved model of any kind, or the one in a state folder's newest checkpoint."""
    file = Path(path)
    if not storage.checkpoints_in(file):
        sections = storage.read_sections(file)
    elif (file / storage.ROLLBACK).exists():
        sections = storage.read_sections(file / storage.ROLLBACK)
    else:
        _, sections = storage.read_checkpoint(file)
        if storage.has_later_batches(file):  # only the job itself can replay them
            logging.getLogger("streamnb").warning(
                "The job in %s is running or was killed, so this model lacks its last few seconds. "
                "Stopping the job with SIGTERM saves them; if it was killed, start it first.",
                path,
            )
    try:
        return restore(*upgraded_checkpoint(sections)["model"])
    except (KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is not a whole streamnb model: {error}") from error
