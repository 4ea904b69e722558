"""An ID3 tree, rebuilt from a sliding window."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamnb.models import parameters
from streamnb.models.classifier import Traceable

from .arrays import DEEPEST, TreeArrays
lazy from . import description, picture


class WindowedID3(Traceable):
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
    max_megabytes
        The most memory that the model's state may take.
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
    forgets = True
    _state: TreeArrays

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
        max_megabytes: int = 1024,
    ) -> None:
        super().__init__(categorical, text, threshold, max_values, max_megabytes)
        self.window = parameters.whole("window", window, 1, 10_000_000)
        self.rebuild_every = parameters.whole("rebuild_every", rebuild_every, 1, 2**62)
        self.max_depth = (
            None if max_depth is None else parameters.whole("max_depth", max_depth, 0, DEEPEST)
        )
        self.validation = parameters.number("validation", validation, 0, 0.9)
        self._state = TreeArrays(self)

    def _account_for(self, probabilities: dict[Any, float]) -> dict[str, Any]:
        """The `path` through the tree, with each node's counts and the branch taken."""
        return {"probabilities": probabilities, "path": self._state.path()}

    def paragraphs(self, described: Mapping[str, Any]) -> Iterator[str]:
        return description.paragraphs(described)

    def _draw(self, figure: Any, described: Mapping[str, Any]) -> None:
        picture.draw_tree(figure, described)

    def _draw_explanation(self, figure: Any, explanation: Mapping[str, Any]) -> None:
        picture.draw_path(figure, explanation)

    def __str__(self) -> str:
        return "\n".join(description.rules(self.describe()["root"])) or super().__str__()
