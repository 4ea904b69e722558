"""Naive Bayes: its settings, and what it has learned in plain terms."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.features.labels import class_name
from streamnb.features.values import text_of
from streamnb.kernels import bayes
from streamnb.kernels.bayes import M2, MEAN, WEIGHT, Bayes
from streamnb.kernels.features import Features
from streamnb.kernels.shapes import Array
from streamnb.models import vocabulary
from streamnb.models.learner import Learner

_LEAST_ALPHA = 1e-50  # stands in for 0, so that a value which no class has is not 0 / 0
_VALUES_SHOWN = 50


def layer(alpha: float, shrinkage: float, *decays: float) -> tuple[float, ...]:
    return max(alpha, _LEAST_ALPHA), shrinkage, *decays


def uncount(counts: Bayes, features: Features, keep: Array) -> None:
    """Take dropped values out of the totals, so that each class's shares still sum to 1."""
    kept = np.flatnonzero(keep)[1:]
    entries, (slots, layers, strings, classes) = features.entries[kept], counts.totals.shape
    cells = entries["slot"] * strings + entries["column"]
    for at, c in np.ndindex(layers, classes):
        totals = np.bincount(cells, counts.counts[kept, at, c], slots * strings)
        counts.totals[:, at, :, c] = totals.reshape(slots, strings)


class BayesArrays(Learner):
    State = bayes.NaiveBayes

    def __init__(self, model: Any) -> None:
        self.bins = model.bins or 0
        self._priors: Mapping[Any, float] | str | None = None
        keys = model.max_keys if model.key else 0
        super().__init__(model.reader, model.max_values, model.max_megabytes, model.key, keys)
        decay = 0.5 ** (1 / model.half_life) if model.half_life else 1.0
        self.bayes.layers[0] = layer(model.alpha, model.shrinkage, decay, 1.0, decay)

    @property
    def bayes(self) -> Bayes:
        state: Bayes = self.state.bayes
        return state

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        return {"layers": 1, "bins": self.bins}

    def _dropping_values(self, keep: Array) -> None:
        uncount(self.bayes, self.features, keep)

    def set_priors(self, priors: Mapping[Any, float] | str | None) -> None:
        self._priors = priors
        self._registered()

    def _registered(self) -> None:
        given = self._priors if isinstance(self._priors, Mapping) else {}
        by_name = {class_name(label): prior for label, prior in given.items()}
        # The kernel only needs ratios, so one small value serves however many classes there are.
        default = 1e-6 if self._priors == "uniform" else math.nan
        for c, label in enumerate(self.classes):
            self.bayes.priors[c] = by_name.get(class_name(label), default)

    def evidence(self) -> tuple[dict[Any, float], dict[str, dict[Any, float]]]:
        """The log prior and each feature's log likelihood, for the row that was just scored."""
        state, features = self.bayes, self.features
        log_prior = np.log(state.prior[: len(self.classes)])
        known = {label: c for c, label in enumerate(self.classes) if not np.isnan(log_prior[c])}
        if not known:
            return {}, {}
        log_prior = log_prior - np.logaddexp.reduce(log_prior[list(known.values())])
        columns = {}
        for name, f in self.numbers.items():
            inverse = state.inverse_variance[f]
            if (self.bins or not inverse) and state.exponent[: len(self.classes), f].any():
                columns[name] = state.exponent[:, f]
            elif not self.bins and inverse:
                precision = state.precision[: len(self.classes), f] * inverse
                exponent = state.exponent[: len(self.classes), f]
                columns[name] = exponent + np.log(precision / (2 * math.pi)) / 2
        terms = features.terms[: features.hand["terms"][0]]
        learned = set(terms["column"][terms["entry"] > 0].tolist())
        columns |= {n: state.string_evidence[:, s] for n, s in self.strings.items() if s in learned}

        def by_class(values: Array) -> dict[Any, float]:
            return {label: float(values[c]) for label, c in known.items()}

        return by_class(log_prior), {name: by_class(columns[name]) for name in sorted(columns)}

    def importances(self) -> tuple[Array, Array]:
        """About the information, in nats, that each one alone gives on the class, over all keys."""
        state, features = self.bayes, self.features
        overall, within = state.overall[:, 0, M2], state.moments[:, 0, :, M2].sum(axis=1)
        spread = np.log((overall + 1e-300) / np.maximum(within + 1e-300, overall * 1e-3)) / 2
        numbers = (spread * state.overall[:, 0, WEIGHT]).sum(axis=0)
        live = np.flatnonzero(vocabulary.is_live(features))
        slots, columns = features.entries["slot"][live], features.entries["column"][live]
        scales = state.classes["scale"][slots, 0]
        counts, totals = state.counts[live, 0] * scales, state.totals[slots, 0, columns] * scales
        rows = counts.sum(axis=1, keepdims=True)
        by_chance = rows * totals / (totals.sum(axis=1, keepdims=True) + 1e-300)
        # Less what a value seen so seldom would show by chance, or an id would top the list.
        nats = (counts * np.log((counts + 1e-300) / (by_chance + 1e-300))).sum(axis=1)
        nats = np.where(rows[:, 0] >= 5, nats - (len(self.classes) - 1) / 2, 0)
        return np.maximum(numbers, 0), np.maximum(np.bincount(columns, nats, len(self.strings)), 0)

    def describe(self) -> dict[str, Any]:
        if self.key is None:
            return {"classes": self._describe_slot(0)}
        return {
            "keys": len(self.keys.slots),
            "keys_expired": self.keys.expired,
            "latest_keys": {key: self._describe_slot(slot) for key, slot in self.keys.latest()},
        }

    def _describe_slot(self, slot: int) -> dict[str, Any]:
        known = self.bayes.classes[slot, 0]
        classes = {label: c for c, label in enumerate(self.classes) if known["scale"][c]}
        live = np.flatnonzero(vocabulary.is_live(self.features))
        live = live[self.features.entries["slot"][live] == slot]
        columns = self.features.entries["column"][live]
        entries = {name: live[columns == s] for name, s in self.strings.items()}
        total = known["weight"].sum()
        described = {}
        for label, c in classes.items():
            features = {name: self._describe_number(slot, c, f) for name, f in self.numbers.items()}
            for name, members in entries.items():
                features[name] = features.get(name, {}) | self._describe_values(c, members)
            described[text_of(label)] = {
                "weight": float(known["weight"][c]),
                "share": float(known["weight"][c] / total),
                "features": {name: features[name] for name in sorted(features) if features[name]},
            }
        return described

    def _describe_number(self, slot: int, c: int, f: int) -> dict[str, Any]:
        moments = self.bayes.moments[slot, 0, c, :, f].tolist()
        if not moments[WEIGHT]:
            return {}
        described = {"mean": moments[MEAN], "variance": moments[M2] / moments[WEIGHT]}
        if used := self.bayes.bins_used[slot, f]:
            counts = self.bayes.bin_counts[slot, f, :used, c]
            centres = self.bayes.bins["centre"][slot, f, :used].tolist()
            shares = (100 * counts / counts.sum()).tolist()
            described["bins"] = [
                {"centre": centre, "percent": share}
                for centre, share in zip(centres, shares, strict=True)
            ]
        return described

    def _describe_values(self, c: int, entries: Array) -> dict[str, Any]:
        counts = self.bayes.counts[entries, 0, c]
        if not counts.any():
            return {}
        shown = np.argsort(-counts, kind="stable")[:_VALUES_SHOWN]
        shares = 100 * counts / counts.sum()
        return {
            "values": len(entries),
            "percent": {
                vocabulary.name_of(self.features, entries[i]): float(shares[i]) for i in shown
            },
        }
