"""The ensemble's members, and which of them carry the weight."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from streamnb.features.rows import Rows
from streamnb.kernels import ensemble
from streamnb.kernels.adagrad import VALUE
from streamnb.kernels.forest import SPREAD
from streamnb.kernels.mixer import PACES, trust_in
from streamnb.kernels.neighbours import HORIZONS
from streamnb.kernels.network import UNITS
from streamnb.kernels.reference import Reference
from streamnb.kernels.shapes import Array
from streamnb.kernels.vectors import DOUBLES, padded
from streamnb.kernels.work import (
    BAYES,
    BOOSTED,
    LEARN,
    LINEAR,
    NEIGHBOURS,
    NETWORK,
    OBSERVE,
    PAIRS,
    RECENT,
    SCORE,
    TREES,
)
from streamnb.models.bayes.arrays import layer, uncount
from streamnb.models.learner import places_of
from streamnb.models.reasons import reason
from streamnb.models.single import SingleEventPath
from streamnb.models.steps import copy_of
from streamnb.models.windows import WindowArrays, plan_trees

from .credit import Credit
from .fences import review_fences
from .memory import LongMemory, compiled

# Each window's length, the fewest rows that its trees may split, and the rows between their rebuilds.
WINDOWS = {32: (2, 32), 256: (4, 512), 2048: (8, 8192), 16_384: (16, 32_768)}
# What each naive Bayes member keeps of a class at each row of that class. The last one's evidence
# per feature also goes to the mixer.
KEEPS = (0.9, 0.9995)
_RESERVE = 1024  # rows of rare classes, beyond the longest window
_MOST_NODES = 4096
_FIRST_FENCES, _FENCES_EVERY = 32, 8192  # rows
_LONGEST_STRETCH, _PIECE = 65_536, 1024  # steps


class EnsembleArrays(WindowArrays):
    State = ensemble.Ensemble
    observes = True

    def __init__(self, model: Any) -> None:
        self.seed, trees, seed = model.seed, model.trees, model.seed
        settings: list[dict[str, int]] = []
        for window, (min_rows, every) in WINDOWS.items():
            count = trees if window > 1000 else trees - trees // 3
            for place in range(count):
                # A window's trees are rebuilt in turn, so one of them is always fresh.
                tree = {"window": window, "every": every, "phase": every * place // count}
                tree |= {"max_depth": 14, "min_rows": min_rows, "tries": 1}
                tree |= {"capacity": min(2 * window + 3, _MOST_NODES)}
                tree |= {
                    "uses_reserve": window == max(WINDOWS),
                    "random": seed << 16 | len(settings),
                }
                settings.append(tree)
        self.members = [f"trees on {tree['window']:,} rows" for tree in settings]
        self.members += [f"naive Bayes, keeping {keep}" for keep in KEEPS] + ["linear", "network"]
        self.members += [f"neighbours in {rows:,} rows" for rows in HORIZONS for _ in range(2)]
        planned = plan_trees(settings, _RESERVE)
        super().__init__(model, planned, max(WINDOWS) + SPREAD, _RESERVE)
        for at, keep in enumerate(KEEPS):
            self.state.bayes.layers[at] = layer(1.0, 0.1, 1.0, keep, 0.9998)
        self.state.mixer.is_member[: len(self.members)] = 1
        self.state.mixer.members[:, VALUE, len(self.members)] = 1  # at first, the members' mean
        self.state.network.bias[:] = np.linspace(-0.5, 0.5, UNITS)
        self.memory = LongMemory(self, seed, model.history)
        self._fences_at = _FIRST_FENCES

    # The long memory follows the recent members, step for step.

    def notes_of(self, rows: Rows) -> tuple[Array, Array, Array]:
        return self.memory.notes_of(rows)

    def _until_review(self) -> tuple[int, int]:
        events, labels = self.memory.until_review()
        return events, min(labels, self._fences_at - self.rows_learned)

    def rows_before_review(self) -> int:
        return min(*self._until_review(), self.memory.room_left()) if self.memory.has_begun() else 0

    def steps_before_review(self, steps: Array) -> int:
        actions = steps["action"][:_LONGEST_STRETCH]
        count = len(actions)
        for flag, left in zip((OBSERVE, LEARN), self._until_review(), strict=True):
            places = np.flatnonzero(actions[:count] & flag)
            count = int(places[left - 1]) + 1 if len(places) >= left else count
        return count

    def review(self) -> None:
        if self.rows_learned == self._fences_at:
            self._fences_at += min(self._fences_at, _FENCES_EVERY)
            review_fences(self.state)
        self.memory.review()
        self.memory.reserve(min(self._until_review()))

    def _run_stretch(
        self, rows: Rows, steps: Array, keys: list[str] | None, out: Array, changes: bool
    ) -> None:
        if changes:
            self.memory.reserve(len(steps))
        if self.asked >= 0 and len(scored := steps["row"][steps["action"] & SCORE > 0]):
            self._credits.append((int(scored[0]), Credit(self.memory)))
        if len(steps) < 2 * _PIECE:
            super()._run_stretch(rows, copy_of(steps), keys, out, changes)
            return self.memory.follow(rows, steps, out)()
        # The long memory takes each piece on a second thread, while this one goes on to the next.
        with ThreadPoolExecutor(1) as second:
            calls = []
            for piece in np.array_split(steps, min(len(steps) // _PIECE, 16)):
                super()._run_stretch(rows, copy_of(piece), keys, out, changes)
                calls.append(second.submit(self.memory.follow(rows, piece, out)))
        for call in calls:
            call.result()

    def ask_about(self, label: int) -> None:
        super().ask_about(label)
        self._credits: list[tuple[int, Credit]] = []  # the trees in use from each of these rows on

    def reasons(self, rows: Rows, places: Array, most: int) -> list[Any]:
        """What the boosted trees went by where they carry weight, and else naive Bayes's evidence."""
        own, found = int(self.reader.labels.class_of[self.asked]), []
        stretches = np.split(places, np.searchsorted(places, [row for row, _ in self._credits[1:]]))
        for (_, credit), some in zip(self._credits, stretches, strict=True):
            if len(some) and credit.weight > 0.2 and own < credit.state.trees.scores.shape[1]:
                taken = rows.take(some)
                for event, causes in zip(
                    taken.events(), credit.causes(taken, own, most), strict=True
                ):
                    found.append([
                        reason(name, value if is_history else event.get(name), effect)
                        for name, value, effects, is_history in causes
                        if (effect := float(effects[own]) * len(effects) / (len(effects) - 1)) > 0
                    ])  # fmt: skip
            elif len(some):
                found += super().reasons(rows, some, most)
        return found

    def _new_single(self, run: Callable[..., int]) -> SingleEventPath:
        """Both loops read the event from the same arrays, each by its own list of columns."""
        single, places, follow = SingleEventPath(self, run), self.memory.places(), compiled()
        number_at, string_at = (
            places_of(places, list(names)) for names in (self.numbers, self.strings)
        )
        rows = single.arrays.rows._replace(number_at=number_at, string_at=string_at)
        work, memory = Reference(single.arrays._replace(rows=rows)), self.memory.reference

        def both(model: int, event: int, start: int) -> int:
            if done := run(model, event, start):
                follow(memory.address, work.address)
            return done

        single.loop = both
        if not places.keys() <= self.numbers.keys() | self.strings.keys():
            single.loop = lambda *_: 0  # only the general path reads a column that was dropped here
        return single

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        (header, arrays), (own, more) = super().export(), self.memory.export()
        header |= {"memory": own, "fences_at": self._fences_at}
        return header, arrays | {f"memory.{name}": array for name, array in more.items()}

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        own = {n.removeprefix("memory."): a for n, a in contents.items() if n.startswith("memory.")}
        super().restore(header, {n: a for n, a in contents.items() if not n.startswith("memory.")})
        self._fences_at = header.get("fences_at", max(self.rows_learned + 1, _FIRST_FENCES))
        self.memory.progress["classes"] = len(self.classes)  # an older format has no long memory
        if "memory" in header:
            self.memory.restore(header["memory"], own)

    # The recent members.

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        return super()._lengths(room) | {
            "ranked": 0,
            "pruned_nodes": 0,
            "bins": 0,
            "layers": len(KEEPS),
            "padded_members": padded(len(self.members) + 1, DOUBLES),
            "padded_classes": padded(room["classes"], DOUBLES),
            "padded_strings": padded(room["strings"], DOUBLES),
        }

    def _registered(self) -> None:
        """The network's first weights for a new column or class depend on its number alone."""
        super()._registered()
        self.forget_single()
        network = self.state.network
        layers = (
            (network.numbers[: len(self.numbers)], 0.3),
            (network.outputs[: len(self.classes)], 0.2),
        )
        for side, (weights, spread) in enumerate(layers):
            for at in np.flatnonzero(~weights.any(axis=1)).tolist():
                weights[at] = np.random.default_rng([self.seed, side, at]).normal(0, spread, UNITS)

    def _dropping_values(self, keep: Array) -> None:
        super()._dropping_values(keep)
        uncount(self.state.bayes, self.features, keep)
        near = self.state.near
        numbers, axes = near.counts[0].tolist()
        categories = near.points[: len(near.labels) * axes].reshape(-1, max(axes, 1), 16)[
            :, numbers:
        ]
        categories[:] = np.where(keep, np.cumsum(keep) - 1, 0).take(
            categories.astype(int), mode="clip"
        )

    def _dropping_columns(self, numbers: Array, strings: Array) -> None:
        super()._dropping_columns(numbers, strings)
        self.state.near.counts[:] = self.state.useful.favourite_count[:] = (
            0  # until the next review
        )

    def member_weights(self) -> dict[str, float]:
        """Each kind of member's weight in the sum of log probabilities."""
        mixer, count = self.state.mixer, len(self.members)
        trust = np.array([trust_in.py_func(mixer.loss, pace) for pace in range(PACES)])  # type: ignore[attr-defined]
        weights = trust @ mixer.members[:, VALUE] / trust.sum()
        own = weights[:count] + (weights[count] - weights[:count].sum()) / count
        names = np.array(self.members)
        # The last mix gives the recent members one weight together, and some of them more.
        last = self.memory.weights()
        own *= last[RECENT]
        long_trees = np.flatnonzero(self._trees["window"] > 1000)
        own[long_trees] += last[TREES] / len(long_trees)
        linear = self.members.index("linear")
        own[[linear - 1, linear, linear + 1, -1]] += last[[BAYES, LINEAR, NETWORK, NEIGHBOURS]]
        named = {name: float(own[names == name].sum()) for name in dict.fromkeys(self.members)}
        more = {
            "boosted trees on the long window": last[BOOSTED],
            "ids and their pairs": last[PAIRS],
        }
        return named | {name: float(weight) for name, weight in more.items() if weight}

    def importances(self) -> tuple[Array, Array]:
        """The gain that each has brought the trees lately."""
        return self.state.useful.numbers, self.state.useful.strings

    def describe(self) -> dict[str, Any]:
        return {"members": self.member_weights(), "history": self.memory.ids_in_use()}
