"""What naive Bayes, the tree and the ensemble share: their arrays, and the way into the kernels."""

import bisect
import functools
from collections.abc import Callable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar

import numba
import numpy as np

from streamnb.errors import ModelFileError, SettingsError
from streamnb.features.reader import Reader
from streamnb.features.rows import Rows
from streamnb.kernels import ensemble, loop
from streamnb.kernels.features import (
    COLUMN_STEP,
    LAST_ROW,
    NAME_BYTES,
    ROWS,
    Features,
    Input,
    reindex,
)
from streamnb.kernels.reference import Reference, ReferenceType
from streamnb.kernels.shapes import Array, walk
from streamnb.kernels.terms import alphabet
from streamnb.kernels.work import ASK, ASKED, LEARN, OBSERVE, OPINIONS, SCORE, Work
from streamnb.limits import MAX_COLUMNS

from . import arrays, budget, vocabulary
from .keys import Keys
from .reasons import strongest
from .single import NO_EFFECTS, SingleEventPath

CLASS, NUMBER, STRING = range(3)
_NO_LETTERS = np.zeros(0, np.uint32)
_NO_NOTES = np.zeros(0), np.zeros((0, 0, OPINIONS), np.float32), np.zeros((0, 0), np.uint8)
_CROWD = 1000  # new columns in one event
_CLOSED_FOR = 1000  # rows in which a model that is full of columns in use takes no new one
_FEW = {"slots": 0, "values": 512, "bytes": 1 << 15, "terms": 0}  # worth having at once
_EMPTY = {"slots": 1, "values": 16, "bytes": 256, "terms": 32}

type Arrival = tuple[int, int, Any]  # a step, what it brings, and that label's number or that name


@functools.cache
def _compiled(state: type) -> Callable[..., int]:
    others = "streamnb.models.ensemble.ahead" if state is ensemble.Ensemble else None
    return loop.run.unchecked(
        ReferenceType(state), ReferenceType(Work), numba.intp, meanwhile=others
    )


class Learner:
    """Columns and classes are numbered in the order they were first learned, then by name."""

    State: ClassVar[type]
    observes: ClassVar[bool] = False  # if so, an event without a label can bring a column too
    _single: SingleEventPath | None
    asked = -1  # the number of the label whose reasons are being noted

    def __init__(
        self,
        reader: Reader,
        max_values: int,
        max_megabytes: float,
        key: str | None = None,
        max_keys: int = 0,
    ) -> None:
        self.reader, self.max_values, self.budget = reader, max_values, max_megabytes * 1e6
        self.key, self.max_keys, self.keys = key, max_keys, Keys(max_keys)
        self.numbers: dict[str, int] = {}
        self.strings: dict[str, int] = {}
        self.values_dropped = self.columns_dropped = self._texts = self._closed_until = 0
        self.room = budget.room_for(self._counts()) | _EMPTY
        self._economise(self.room)
        if (least := self._size(self.room | {"numbers": budget.FEWEST_COLUMNS})) > self.budget:
            raise SettingsError(
                f"with these settings, max_megabytes must be over {least / 1e6:,.1f}"
            )
        self._allocate({})
        self.features.size["values"] = 1

    # What each kind of model fills in.

    def _lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        """The lengths of the model's own axes, given those of the shared ones."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def importances(self) -> tuple[Array, Array]:
        """How much the model goes by each numeric and each string column, in any one unit."""
        raise NotImplementedError

    def notes_of(self, rows: Rows) -> tuple[Array, Array, Array]:
        """The `times`, `opinions` and `codes` of the `Work` on these rows."""
        return _NO_NOTES

    def steps_before_review(self, steps: Array) -> int:
        """How many of these steps may be taken before `review` must be called."""
        # New columns are looked for in a whole stretch, and mostly come in the first rows.
        return min(len(steps), max(8 * self.rows_learned, 4096))

    def rows_before_review(self) -> int:
        """The same for steps that each observe and learn a row."""
        return 1 << 62

    def review(self) -> None:
        """Do what is due after the steps so far. Which steps those are never depends on batches."""

    def _registered(self) -> None:
        """Called after new classes or columns have been given their numbers."""

    def _economise(self, room: Mapping[str, int]) -> None:
        """Called before the arrays grow to this room, to shrink what would crowd out columns."""

    def _dropping_values(self, keep: Array) -> None:
        """Called before the vocabulary is cut down to the entries in `keep`."""

    def _dropping_columns(self, numbers: Array, strings: Array) -> None:
        """Called before the columns are cut down to these."""

    # What it has learned.

    @property
    def features(self) -> Features:
        features: Features = self.state.features
        return features

    @property
    def classes(self) -> list[Any]:
        return self.reader.labels.classes

    @property
    def rows_learned(self) -> int:
        return int(self.features.size["rows"][0])

    def reliance(self) -> dict[str, float]:
        """Each feature's share of the `importances`, largest first."""
        shares: dict[str, float] = {}
        for names, values in zip((self.numbers, self.strings), self.importances(), strict=True):
            for name, value in zip(names, values.tolist(), strict=False):
                shares[name] = shares.get(name, 0.0) + value
        total = sum(shares.values()) or 1.0
        return {name: shares[name] / total for name in sorted(shares, key=lambda n: -shares[n])}

    def rows_with(self, name: str) -> float:
        """How many of the learned rows had a value in this column."""
        uses = (self.numbers, self.features.number_use), (self.strings, self.features.string_use)
        return float(sum(use[ROWS, known[name]] for known, use in uses if name in known))

    # Running.

    @property
    def letters(self) -> Array:
        return alphabet() if self._texts else _NO_LETTERS

    def single(self) -> SingleEventPath:
        """The short cut for one event. It lasts until the arrays grow."""
        if self._single is None:
            self._single = self._new_single(_compiled(self.State))
            self._single.left[0] = self.rows_before_review() - 1
        return self._single

    def forget_single(self) -> None:
        self._single = None

    def _new_single(self, run: Callable[..., int]) -> SingleEventPath:
        return SingleEventPath(self, run)

    def run(self, rows: Rows, steps: Array, scored: int) -> Array:
        """Take the steps, on rows that the model does not refuse. It changes `steps`.

        Returns the probabilities of the first `scored` rows: NaN for a class not learned by then.
        """
        changes = bool((steps["action"] & (LEARN | OBSERVE)).any())
        out = np.full((scored, len(self.reader.labels.values if changes else self.classes)), np.nan)
        keys = None if self.key is None else rows.strings(self.key)
        if changes and len(steps) > 1:
            self._grow_ahead(rows, steps)
        while len(steps):
            count = self.steps_before_review(steps) if changes else len(steps)
            self._run_stretch(rows, steps[:count], keys, out, changes)
            steps = steps[count:]
            if changes:
                self.review()
        if self._single is not None:
            self._single.left[0] = self.rows_before_review() - 1
        return np.ascontiguousarray(out[:, : len(self.classes)])

    def _run_stretch(
        self, rows: Rows, steps: Array, keys: list[str] | None, out: Array, changes: bool
    ) -> None:
        while len(steps):
            count = self._admit(rows, steps, keys, out) if changes else len(steps)
            self._take(rows, steps[:count], keys, out)
            steps = steps[count:]

    def ask_about(self, label: int) -> None:
        self.asked = label

    def _effects_of(self, rows: Rows) -> tuple[Array, Array]:
        if self.asked < 0:
            return NO_EFFECTS
        width = 2 * max(len(self.numbers), len(self.strings))
        return self.reader.labels.class_of[[self.asked]], rows.widen_notes(
            "effects", (width,), np.float32
        )

    def reasons(self, rows: Rows, places: Array, most: int) -> list[Any]:
        return strongest(rows.take(places), list(self.numbers), list(self.strings), most)

    def _take(self, rows: Rows, steps: Array, keys: list[str] | None, out: Array) -> None:
        steps["label"] = self.reader.labels.class_of.take(steps["label"])
        if keys is not None:
            self.keys.assign(steps, keys)
            self.reserve(slots=len(self.keys.slots) + 1)
        source = input_of(rows, self.numbers, self.strings, self.letters)
        work = Reference(Work(source, steps, out, *self.notes_of(rows), *self._effects_of(rows)))
        run, done = _compiled(self.State), 0
        while (done := run(self.reference.address, work.address, done)) < len(steps):
            assert done != loop.TOO_LARGE
            self._make_room_for_terms()

    # New classes and columns.

    def _admit(self, rows: Rows, steps: Array, keys: list[str] | None, out: Array) -> int:
        """Number what the first steps bring, until the arrays would have to grow. Counts the steps."""
        learning, stop = np.flatnonzero(steps["action"] & LEARN), len(steps)
        closed_for = self._closed_until - self.rows_learned
        if 0 < closed_for <= len(learning):
            learning, stop = learning[:closed_for], int(learning[closed_for - 1]) + 1
        counts, admitted = self._counts(), list[Arrival]()
        found = self._arrivals(rows, steps[:stop], learning, closed_for <= 0)
        for step, group in groupby(found, itemgetter(0)):
            arrivals = list(group)
            if len(arrivals) > _CROWD and (
                self.rows_learned or (len(learning) and step > learning[0])
            ):
                if step == 0:
                    admitted = self._take_in_part(rows, steps, keys, out, arrivals)
                stop = step or 1
                break
            counts = self._counts(arrivals, counts)
            if self._has_room_for(counts):
                admitted += arrivals
                continue
            if step == 0:
                self._score_first(rows, steps, keys, out)
                admitted, step = self._make_room_for(arrivals), 1
            stop = step
            break
        if admitted:
            self.extend(admitted)
        return stop

    def _score_first(self, rows: Rows, steps: Array, keys: list[str] | None, out: Array) -> None:
        """Score the first step before room is made for it, as it would be if it came alone."""
        first, action = steps[:1].copy(), steps["action"][0]
        is_asked = bool(action & (SCORE | OBSERVE))
        first["action"] = action & SCORE | ASK * is_asked
        self._take(rows, first, keys, out)
        steps["action"][0] = action & ~SCORE | ASKED * is_asked

    def _take_in_part(
        self, rows: Rows, steps: Array, keys: list[str] | None, out: Array, arrivals: list[Arrival]
    ) -> list[Arrival]:
        """Every column slows every later event, so one event with a crowd of new ones may only double
        their number. If more such events follow, all of the columns are soon in.
        """
        self._score_first(rows, steps, keys, out)
        some = arrivals[: max(len(self.numbers) + len(self.strings), budget.FEWEST_COLUMNS)]
        self.columns_dropped += len(arrivals) - len(some)
        return some if self._has_room_for(self._counts(some)) else self._make_room_for(some)

    def _arrivals(self, rows: Rows, steps: Array, learning: Array, columns: bool) -> list[Arrival]:
        """The new classes and, if asked for, the new columns that these steps bring, in order."""
        labels, found = self.reader.labels, list[Arrival]()
        if len(labels.values) > len(labels.classes):
            fresh = learning[labels.class_of[steps["label"][learning]] < 0]
            numbers, first = np.unique(steps["label"][fresh], return_index=True)
            found += [(int(fresh[at]), CLASS, int(n)) for n, at in zip(numbers, first, strict=True)]
        if self.observes:
            learning = np.flatnonzero(steps["action"] & (LEARN | OBSERVE))
        for kind, names, known in (
            (NUMBER, rows.number_names, self.numbers),
            (STRING, rows.string_names, self.strings),
        ):
            new = [at for at, name in enumerate(names) if name not in known and name != self.key]
            if new and columns and len(learning):
                used = steps["row"][learning]
                some = rows.take(slice(used.min(), used.max() + 1))
                present = (
                    some.has_strings(new) if kind == STRING else ~np.isnan(some.numbers[:, new])
                )
                present = present[used - used.min()]
                firsts = zip(
                    learning[present.argmax(axis=0)].tolist(), new, present.any(axis=0), strict=True
                )
                found += [(step, kind, names[at]) for step, at, has_any in firsts if has_any]
        return sorted(found)

    def _is_text(self, name: str) -> bool:
        return self.reader.types.get(name) in ("text", "tags")

    def _counts(self, more: Any = (), counts: Mapping[str, int] | None = None) -> dict[str, int]:
        """The classes and columns that are known, or those `counts`, with `more` arrivals."""
        known = len(self.classes), len(self.numbers), len(self.strings), self._texts
        sums = list(counts.values() if counts else known)
        for _, kind, name in more:
            sums[kind] += 1
            sums[-1] += kind == STRING and self._is_text(name)
        return dict(zip(("classes", "numbers", "strings", "texts"), sums, strict=True))

    def _has_room_for(self, counts: Mapping[str, int]) -> bool:
        within_limit = counts["numbers"] + counts["strings"] <= MAX_COLUMNS
        return within_limit and all(count <= self.room[axis] for axis, count in counts.items())

    def _grow_ahead(self, rows: Rows, steps: Array) -> None:
        """Far from the budget, the arrays can grow once for all steps, with no effect on results."""
        first = steps[:4096]
        counts = self._counts(
            self._arrivals(rows, first, np.flatnonzero(first["action"] & LEARN), True)
        )
        values = int(self.features.size["values"][0]) + len(first) * counts["strings"]
        room = budget.room_for(counts) | _EMPTY | {"values": values, "bytes": values * NAME_BYTES}
        if (
            not (self._has_room_for(counts) or self.key or counts["texts"])
            and counts["numbers"] + counts["strings"] <= _CROWD
            and self._size(room) <= budget.TREES * self.budget
        ):
            self._resize(counts)

    def _can_afford(self, counts: dict[str, int]) -> bool:
        room = budget.room_for(counts) | _EMPTY | {"slots": min(self.max_keys, 100) + 1}
        columns = counts["numbers"] + counts["strings"]
        return columns <= budget.FEWEST_COLUMNS or (
            columns <= MAX_COLUMNS and self._size(room) <= budget.COLUMNS * self.budget
        )

    def _make_room_for(self, arrivals: list[Arrival]) -> list[Arrival]:
        """Drop the columns that have been unused longest, if need be. Returns the arrivals that fit."""
        classes = [arrival for arrival in arrivals if arrival[1] == CLASS]
        self._economise(budget.room_for(self._counts(classes)))
        if self._can_afford(self._counts(arrivals)):
            return arrivals
        self._drop_columns(unused_since=self.rows_learned)
        while not self._can_afford(self._counts(classes)):  # a class always gets its room
            self._drop_columns(unused_since=np.inf)
        fitting = bisect.bisect(
            range(1, len(arrivals) + 1),
            False,
            len(classes),
            key=lambda n: not self._can_afford(self._counts(arrivals[:n])),
        )
        if fitting < len(arrivals):
            self._closed_until = self.rows_learned + _CLOSED_FOR
            self.columns_dropped += len(arrivals) - fitting
        self._resize()
        return arrivals[:fitting]

    def _drop_columns(self, unused_since: float) -> None:
        """Up to half of them."""
        features, numbers = self.features, len(self.numbers)
        last = np.r_[
            features.number_use[LAST_ROW, :numbers],
            features.string_use[LAST_ROW, : len(self.strings)],
        ]
        oldest = np.argsort(-last, kind="stable")[len(last) // 2 :]
        keep = ~np.isin(np.arange(len(last)), oldest[last[oldest] < unused_since])
        if keep.all():
            return
        kept_numbers, kept_strings = keep[:numbers], keep[numbers:]
        entries = features.entries[: features.size["values"][0]]
        self.compact(np.r_[True, kept_strings[entries["column"][1:]]])
        self._dropping_columns(kept_numbers, kept_strings)
        entries = features.entries[1 : features.size["values"][0]]
        moved = (np.cumsum(kept_strings) - 1)[entries["column"]]
        entries["hash"] += (moved - entries["column"]).astype(np.uint64) * COLUMN_STEP
        entries["column"] = moved
        for axis, kept in {"numbers": kept_numbers, "strings": kept_strings}.items():
            arrays.keep_along(self.state, axis, kept)
            names = (name for name, at in getattr(self, axis).items() if kept[at])
            setattr(self, axis, {name: at for at, name in enumerate(names)})
            features.size[axis] = kept.sum()
        self._texts = int(features.columns["is_text"].sum())
        self.columns_dropped += int((~keep).sum())
        self._reindex()
        self._registered()

    def extend(self, arrivals: list[Arrival]) -> None:
        counts = self._counts(arrivals)
        self._texts = counts["texts"]
        if not self._has_room_for(counts):
            self._resize(counts)
        for _, kind, name in arrivals:
            if kind == CLASS:
                self.reader.labels.make_class(name)
            elif kind == NUMBER:
                self.numbers[name] = len(self.numbers)
            else:
                column = self.features.columns[self.strings.setdefault(name, len(self.strings))]
                column["cap"], column["is_text"] = self.max_values, self._is_text(name)
                column["is_bag"] = self.reader.types.get(name) == "tags"
        if self._single is not None:
            self._single.note([name for _, kind, name in arrivals if kind != CLASS])
        self._registered()

    # Room.

    def _all_lengths(self, room: Mapping[str, int]) -> dict[str, int]:
        return {**room, "buckets": 2 << room["values"].bit_length(), **self._lengths(room)}

    def _size(self, room: Mapping[str, int]) -> int:
        return arrays.size_of(self.State, self._all_lengths(room))

    def _allowances(self, room: Mapping[str, int]) -> tuple[int, int, int]:
        """The most keys, the bytes of one value, and the bytes of all values, beside this room."""
        empty = {**room, **_EMPTY}
        fixed, keys = self._size(empty), self.max_keys
        if keys:
            each = self._size(empty | {"slots": 2}) - fixed
            keys = min(keys, max(int(budget.COLUMNS * self.budget - fixed) // each, 1))
            fixed += keys * each
        value = (self._size(empty | {"values": 16 + 4096}) - self._size(empty)) // 4096
        share = min(max(budget.WITH_VALUES - fixed / self.budget, 0.1), budget.VALUES)
        return keys, value, max(int(share * self.budget), 64 * (value + NAME_BYTES))

    def _resize(self, counts: dict[str, int] | None = None) -> None:
        """Give the arrays the room for so many classes and columns, at the cost of keys and values."""
        features, room = self.features, self.room | budget.room_for(counts or self._counts())
        keys, value, allowed = self._allowances(room)
        features.allowance[0] = value, allowed, 0
        self.keys.limit_to(keys)
        if (features.entries["slot"] > keys).any():
            self.compact(features.entries["slot"][: features.size["values"][0]] <= keys)
        if vocabulary.is_over_budget(features, features.terms[:0]):
            self.compact(vocabulary.half_of(features))
        room["slots"], room["values"] = (
            min(room["slots"], keys + 1),
            min(room["values"], allowed // value),
        )
        self.room = room
        self._allocate({name: array for name, _, array in walk(self.state)})

    def _allocate(self, contents: Mapping[str, Array]) -> None:
        self.state = arrays.allocate(self.State, self._all_lengths(self.room), contents)
        self.reference = Reference(self.state)
        self._single = None
        keys, value, allowed = self._allowances(self.room)
        self.keys.cap = max(keys, len(self.keys.slots))
        self.features.allowance[0] = value, allowed, allowed // (2 * (value + NAME_BYTES)) - 1
        self.features.hand["prepared"] = False
        if contents.get("features.buckets") is not self.features.buckets:
            self._reindex()

    def _reindex(self) -> None:
        self.features.buckets[:] = 0
        if (values := self.features.size["values"][0]) > 1:
            reindex(self.features.buckets, self.features.entries[:values])

    def reserve(self, **needed: int) -> None:
        """Make these axes at least so long. Growing by half again keeps the copying linear."""
        allowance = self.features.allowance[0]
        most = {
            "slots": self.keys.cap + 1,
            "values": int(allowance["bytes"] // allowance["value_bytes"]),
        }
        grown = {
            axis: max(
                length, min(max(self.room[axis] * 3 // 2, _FEW[axis]), most.get(axis, 1 << 62))
            )
            for axis, length in needed.items()
            if length > self.room[axis]
        }
        if grown:
            self.room |= grown
            self._allocate({name: array for name, _, array in walk(self.state)})

    def _make_room_for_terms(self) -> None:
        """Called when the loop has stopped at a row whose terms do not fit."""
        features = self.features
        terms = int(features.hand["terms"][0])
        if terms <= len(features.terms):
            new = (in_hand := features.terms[:terms])[in_hand["entry"] == 0]
            columns = features.columns[new["column"]]
            if (columns["held"] >= columns["cap"]).any():
                self.compact(vocabulary.survivors(features))
            elif vocabulary.is_over_budget(features, new):
                self.compact(vocabulary.half_of(features))
            size = features.size[0]
            self.reserve(
                values=int(size["values"]) + len(new),
                bytes=int(size["bytes"]) + len(new) * NAME_BYTES,
            )
        self.reserve(terms=terms)

    def compact(self, keep: Array) -> None:
        """Drop the vocabulary entries that are not in `keep`."""
        self._dropping_values(keep)
        self.values_dropped += int((~keep).sum())
        arrays.keep_along(self.state, "values", keep)
        vocabulary.recount(self.features, int(keep.sum()))
        self.features.hand["prepared"] = False
        self._reindex()

    # Saving.

    def _used(self) -> dict[str, int]:
        size = self.features.size[0]
        held = {"values": int(size["values"]), "bytes": int(size["bytes"]), "terms": 0}
        return self._counts() | held | {"slots": len(self.keys.slots) + 1}

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {
            "numbers": list(self.numbers),
            "strings": list(self.strings),
            "keys": list(self.keys.slots.items()),
            "keys_expired": self.keys.expired,
            "values_dropped": self.values_dropped,
            "columns_dropped": self.columns_dropped,
            "closed_until": self._closed_until,
        }
        return header, arrays.export(self.state, self._all_lengths(self._used()))

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        """Take over an exported state. The kernels trust their arrays, so each is checked."""
        self.numbers, self.strings = (
            {name: place for place, name in enumerate(header[part])}
            for part in ("numbers", "strings")
        )
        self.keys = Keys(self.max_keys, header["keys"], header["keys_expired"])
        self.values_dropped, self.columns_dropped = (
            header["values_dropped"],
            header["columns_dropped"],
        )
        self._closed_until = header["closed_until"]
        self._texts = int(contents["features.columns"]["is_text"].sum())
        self.features.size[:] = contents["features.size"]
        used = self._used()
        expected = arrays.shapes(self.state, self._all_lengths(used))
        if any(expected[name] != array.shape for name, array in contents.items()):
            raise ModelFileError("its arrays do not fit its settings")
        self.room = {axis: max(used[axis], least) for axis, least in _EMPTY.items()}
        self.room |= budget.room_for(self._counts())
        # An older format lacks some arrays, which then start as they do in a new model.
        self._allocate(
            {name: a for name, shape, a in walk(self.state) if not shape.scratch} | dict(contents)
        )


def input_of(
    rows: Rows, numbers: dict[str, int], strings: dict[str, int], letters: Array = _NO_LETTERS
) -> Input:
    number_at, string_at = (
        places_of(numbers, rows.number_names),
        places_of(strings, rows.string_names),
    )
    return Input(
        rows.numbers, number_at, rows.spans, string_at, np.frombuffer(rows.text, np.uint8), letters
    )


def places_of(known: dict[str, int], names: list[str]) -> Array:
    """For each of the model's columns, its place among `names`, or -1."""
    places = np.full(len(known) + 1, -1)
    places[[known.get(name, -1) for name in names]] = np.arange(len(names))
    return places[:-1]
