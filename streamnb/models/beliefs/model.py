"""One belief per key, as a stream model."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamnb.errors import EventError, SettingsError
from streamnb.features.labels import Labels, by_label_text, label_text
from streamnb.features.rows import Rows
from streamnb.features.values import text_of
from streamnb.kernels.shapes import Array
from streamnb.kernels.work import LEARN, SCORE
from streamnb.models import parameters
from streamnb.models.keys import keyless
from streamnb.models.model import Model
from streamnb.models.steps import make_steps
from streamnb.text import table

from .arrays import BeliefArrays, logs
lazy from . import picture

_IMPOSSIBLE = "this result is impossible under every class still believed in"


class Beliefs(Model):
    """One belief per key. Each event names a test and its result, and updates its key's belief.

    Parameters
    ----------
    prior
        The probability of each class, before any test.
    tests
        For each kind of test and each class, the probability of each outcome.
    key
        The column that says whose event it is. Without it, all events update one belief.
    test_column, result_column
        Where an event names its test and its outcome. With one kind of test, it need not be named.
    max_keys
        The most keys held. Past it, the one quiet longest returns to the prior, and is counted.
    threshold
        One class and a probability: that class is predicted when it reaches it, and only then.

    Examples
    --------
    >>> pcr = {"ill": {"pos": 0.98, "neg": 0.02}, "well": {"pos": 0.02, "neg": 0.98}}
    >>> beliefs = Beliefs({"ill": 0.008, "well": 0.992}, {"pcr": pcr}, key="patient")
    >>> round(beliefs.update_one({"patient": 7, "test": "pcr", "result": "pos"})["ill"], 6)
    0.283237
    """

    kind = "belief"
    learns_unlabelled = True
    _state: BeliefArrays

    def __init__(
        self,
        prior: Mapping[Any, float] | None = None,
        tests: Mapping[str, Mapping[Any, Mapping[Any, float]]] | None = None,
        key: str | None = None,
        test_column: str = "test",
        result_column: str = "result",
        max_keys: int = 1_000_000,
        threshold: Mapping[Any, float] | None = None,
    ) -> None:
        keys = dict.fromkeys(parameters.columns("key", key), "code")
        super().__init__(threshold, {test_column: "category", result_column: "category"} | keys)
        if not prior or not isinstance(tests, Mapping) or not tests:
            raise SettingsError(
                "the belief model needs model.prior and model.tests; "
                "configs/medical-tests.toml shows both"
            )
        self.prior = parameters.distribution("the prior", prior)
        self.tests = {text_of(name): self._checked(name, rows) for name, rows in tests.items()}
        self.key, self.test_column, self.result_column = key, test_column, result_column
        self.max_keys = parameters.whole("max_keys", max_keys, 1, 2**31)
        self.reader.labels = Labels(self.prior)
        self._state = BeliefArrays(list(self.prior.values()), self.max_keys)
        likelihoods = {
            (test.casefold(), outcome.casefold()): [row.get(outcome, 0.0) for row in table.values()]
            for test, table in self.tests.items()
            for outcomes in table.values()
            for outcome in outcomes
        }
        self._log_likelihoods = logs([*likelihoods.values(), [1.0] * len(self.prior)])
        self._observations = {pair: place for place, pair in enumerate(likelihoods)}

    def _checked(self, test: str, table: Any) -> dict[str, dict[str, float]]:
        rows = by_label_text(table) if isinstance(table, Mapping) else {}
        classes = list(map(label_text, self.prior))
        if set(rows) != set(classes):
            raise SettingsError(
                f"test {test!r} needs one row for each of {classes}, not {list(rows)}"
            )
        return {
            label: by_label_text(
                parameters.distribution(f"test {test!r} for {label!r}", rows[label])
            )
            for label in classes
        }

    def update_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """Take in one event, and return its key's posterior."""
        return self._one(self._row_of(x), SCORE | LEARN)

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """What the posterior would be after this event. Without a result, what it is now."""
        return self._one(self._row_of(x), SCORE)

    def _explain(self, row: Rows) -> dict[str, Any]:
        """The key's belief `before` this event, and the `likelihoods` of its result."""
        (observation,), _ = self._read(row)
        likelihoods = np.exp(self._log_likelihoods[observation]).tolist()
        return {
            "probabilities": self._one(row, SCORE),
            "before": self._one(
                Rows.of_events([row.events()[0] | {self.result_column: None}]), SCORE
            ),
            "likelihoods": dict(zip(self.prior, likelihoods, strict=True)),
        }

    def _one(self, rows: Rows, action: int) -> dict[Any, float]:
        if causes := self.refusals(rows, np.full(1, bool(action & LEARN)), None):
            raise EventError(causes[0])
        (posterior,) = self.run_steps(rows, make_steps(action, np.zeros(1, np.int64), 0), 1)
        if np.isnan(posterior[0]):
            raise EventError(_IMPOSSIBLE)
        return dict(zip(self.prior, posterior.tolist(), strict=True))

    def _read(self, rows: Rows) -> tuple[list[int], dict[int, str]]:
        """Each row's place in the table of likelihoods, and why some rows have none."""
        pairs = list(
            zip(rows.strings(self.test_column), rows.strings(self.result_column), strict=True)
        )
        found = {pair: self._find(*pair) for pair in set(pairs)}
        causes = {pair: cause for pair, cause in found.items() if isinstance(cause, str)}
        places = {pair: place for pair, place in found.items() if isinstance(place, int)}
        refused = (
            {row: causes[pair] for row, pair in enumerate(pairs) if pair in causes}
            if causes
            else {}
        )
        return [places.get(pair, len(self._observations)) for pair in pairs], refused

    def _find(self, test: str, result: str) -> int | str:
        if not result:
            return len(self._observations)
        if not test and len(self.tests) == 1:
            (test,) = self.tests
        name, outcome = test.strip().casefold(), label_text(result).casefold()
        outcomes = [known for of, known in self._observations if of == name]
        if not outcomes:
            return f"column {self.test_column!r} is {test!r}; the tests are {', '.join(self.tests)}"
        if outcome not in outcomes:
            return (
                f"column {self.result_column!r} is {result!r}; {test} gives {', '.join(outcomes)}"
            )
        return self._observations[name, outcome]

    def refusals(self, rows: Rows, learned: Array, weights: Array | None) -> dict[int, str]:
        observations, causes = self._read(rows)
        for row in np.flatnonzero(learned & (np.array(observations) == len(self._observations))):
            causes.setdefault(int(row), f"column {self.result_column!r} is missing")
        return causes | keyless(rows, self.key)

    def _run(self, rows: Rows, steps: Array, scored: int) -> Array:
        steps["label"] = np.array(self._read(rows)[0], np.int64)[steps["row"]]
        keys = [""] * len(rows) if self.key is None else rows.strings(self.key)
        out = np.full((scored, len(self.prior)), np.nan)
        out[steps["row"]], _ = self._state.observe(steps, self._log_likelihoods, keys)
        return out

    def failures(self, steps: Array, probabilities: Array) -> dict[int, str]:
        return dict.fromkeys(
            steps["row"][np.isnan(probabilities[steps["row"], 0])].tolist(), _IMPOSSIBLE
        )

    def paragraphs(self, described: Mapping[str, Any]) -> Iterator[str]:
        yield f"{described['keys']:,} keys are held, and {described['keys_expired']:,} have expired. The latest:"
        rows = [
            (key, *(f"{p:.6f}" for p in belief.values()))
            for key, belief in described["latest_keys"].items()
        ]
        yield table([(self.key or "", *map(str, described["labels"])), *rows])

    def _draw(self, figure: Any, described: Mapping[str, Any]) -> None:
        picture.draw(figure, described)

    def _learned(self) -> dict[str, Any]:
        keys, labels = self._state.keys, list(map(text_of, self.prior))
        return {
            "keys": len(keys.slots),
            "keys_expired": keys.expired,
            "latest_keys": {
                key: dict(zip(labels, np.exp(self._state.beliefs[slot]).tolist(), strict=True))
                for key, slot in keys.latest()
            },
        }
