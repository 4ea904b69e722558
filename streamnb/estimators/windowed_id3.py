"""An ID3 tree, rebuilt from a sliding window."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamnb.models.trees import DEEPEST, ID3Model

from . import parameters
from .classifier import Classifier


class WindowedID3(Classifier):
    """An ID3 tree over the latest rows, rebuilt on a schedule. `print` shows it as rules.

    Parameters
    ----------
    window
        How many of the latest labelled rows the tree is built from.
    rebuild_every
        Rows between rebuilds. It rebuilds sooner at the start, and counts every row in between.
    max_depth
        The most tests on any path.
    validation
        The share of the window held out for reduced-error pruning. 0 turns pruning off.
    categorical, text
        Columns to treat so, whatever they look like.
    threshold
        One class and a probability: that class is predicted when it reaches it, and only then.
    max_values
        The most categories or words kept per column.

    Examples
    --------
    >>> model = WindowedID3()
    >>> for hair, sex in (10, "M"), (20, "M"), (30, "F"):
    ...     model.learn_one({"hair": hair}, sex)
    >>> print(model)
    hair <= 25: M (2 of 2)
    hair > 25: F (1 of 1)
    """

    kind = "id3"
    _model: ID3Model

    def __init__(
        self,
        window: int = 2000,
        rebuild_every: int = 250,
        max_depth: int | None = 12,
        validation: float = 0.25,
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        threshold: Mapping[Any, float] | None = None,
        max_values: int = 100_000,
    ) -> None:
        super().__init__(categorical, text, threshold, max_values)
        self.window = parameters.whole("window", window, 1, 10_000_000)
        self.rebuild_every = parameters.whole("rebuild_every", rebuild_every, 1, 2**62)
        self.max_depth = (
            None if max_depth is None else parameters.whole("max_depth", max_depth, 0, DEEPEST)
        )
        self.validation = parameters.number("validation", validation, 0, 0.9)
        self._model = ID3Model(
            self.window,
            self.rebuild_every,
            self.max_depth,
            self.validation,
            self.text,
            self.max_values,
        )

    def explain_one(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """Why: the `path` through the tree, with each node's counts and the branch taken."""
        with self._lock:
            return {"probabilities": self.predict_proba_one(x), "path": self._model.path()}

    def __str__(self) -> str:
        if not self.classes:
            return super().__str__()
        root = self.describe()["root"]
        return "\n".join(_rules(root, "")) if root["children"] else f"always: {_verdict(root)}"


def _rules(node: dict[str, Any], indent: str) -> Iterator[str]:
    for child in node["children"]:
        condition = f"{indent}{node['feature']} {child['branch']}"
        yield condition if child["children"] else f"{condition}: {_verdict(child)}"
        yield from _rules(child, indent + "|   ")


def _verdict(node: dict[str, Any]) -> str:
    counts = node["counts"]
    label = max(counts, key=counts.get)
    return f"{label} ({counts[label]:g} of {sum(counts.values()):g})"
