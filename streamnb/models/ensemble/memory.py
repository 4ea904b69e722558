"""The ensemble's long memory: its arrays, and what is reviewed and rebuilt when.

Everything happens after a set number of events or of labels, never after a set time. So a replay,
or another batch size, gives the same result.
"""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamnb.errors import ModelFileError
from streamnb.features.labels import class_name
from streamnb.features.rows import Rows
from streamnb.kernels import memory
from streamnb.kernels.ensemble import SAMPLE_ROWS
from streamnb.kernels.history import BLOCK, MOMENTS, PROFILE, SEATS
from streamnb.kernels.reference import Reference, ReferenceType
from streamnb.kernels.shapes import Array, walk
from streamnb.kernels.work import (
    BOOSTED,
    LEARN,
    MOST_CLASSES,
    OPINIONS,
    PAIRS,
    RECENT,
    RETRACT,
    REVEAL,
    Work,
)
from streamnb.models import arrays, budget
from streamnb.models.learner import Learner, input_of
from streamnb.models.single import NO_EFFECTS

from . import building, ids
from .seating import Seating
from .survey import likeness_within_ids, survey

_FIRST_BUILD = 512  # labels
_WORK_PER_ROW, _WORK_BESIDE_A_ROW = 1000, 5000  # the least, and what a second core does meanwhile
_LONGEST_WINDOW = 400_000  # rows
_SURVEY_EVERY = 16_384  # events, after the first few surveys
_WINDOW = ("values", "codes", "labels", "weights")


class Schedule(msgspec.Struct):
    """In events observed for the survey, and in labels learned for the rest."""

    survey: int = 64
    build: int = _FIRST_BUILD
    swap: int | None = None  # while a build is under way, with its rows, classes and work
    order: tuple[int, int, float, bool] | None = None
    scouted: int = 0
    weight: float = 0.0


@functools.cache
def compiled() -> Callable[..., None]:
    return memory.run.unchecked(ReferenceType(memory.Memory), ReferenceType(Work))


class LongMemory:
    state: memory.Memory

    def __init__(self, learner: Learner, seed: int, declared: list[str] | None) -> None:
        self.learner, self.seed, self.declared = learner, seed, declared
        self.seating, self.schedule, self.ids_dropped = Seating(), Schedule(), 0
        self.first_label: str | None = None
        self._build: building.Build | None = None
        self.lengths = dict.fromkeys((*building.SIZES, "columns", "codes", "window"), 0)
        self.lengths |= {"ids": 1, "pairs": 1}
        self._allocate({})
        self.progress["first_class"], self.state.history.book["held"] = -1, 1
        self.state.history.book["most"] = self._share(budget.IDS) // ids.ID_BYTES
        self.state.history.seats["salt"] = np.arange(SEATS, dtype=np.uint64) << 56
        panel = self.state.panel
        np.fill_diagonal(panel.doubt, 0.002)
        panel.weights[RECENT], panel.doubt[BOOSTED, BOOSTED] = 1, 0.05
        if declared:
            self.seating.columns += declared
            self.seating.ids.offer(declared, 0)
            self._take_seats({})

    @property
    def progress(self) -> Any:
        return self.state.progress[0]

    def _share(self, share: float) -> int:
        return int(share * self.learner.budget)

    def weights(self) -> Array:
        """The weight of each opinion in the last mix."""
        weights: Array = self.state.panel.weights.copy()
        weights[BOOSTED] *= len(self.state.trees.roots) > 0
        weights[PAIRS] *= bool(self.seating.ids.names) and self.progress["classes"] == 2
        weights[RECENT] -= weights[RECENT + 1 :].sum()
        return weights

    @property
    def weight_of_trees(self) -> float:
        """As it was when they came into use, so that no explanation depends on where a batch began."""
        return self.schedule.weight * (len(self.state.trees.roots) > 0)

    def ids_in_use(self) -> list[str]:
        return list(self.seating.chosen if self.declared is None else self.declared)

    # Running.

    def notes_of(self, rows: Rows) -> tuple[Array, Array, Array]:
        classes = min(max(len(self.learner.reader.labels.values), 2), MOST_CLASSES)
        times = rows.notes.get("times")
        return (
            np.full(len(rows), np.nan) if times is None else np.ascontiguousarray(times),
            rows.widen_notes("opinions", (classes, OPINIONS), np.float32),
            rows.widen_notes("codes", (self.lengths["codes"],), np.uint8),
        )

    def places(self) -> dict[str, int]:
        """Each column's place, by the name that the reader gives it."""
        known = self.learner.reader.known_name
        return {known(name) or name: at for at, name in enumerate(self.seating.columns)}

    def follow(self, rows: Rows, steps: Array, out: Array) -> Callable[[], None]:
        """The call that takes steps which the recent members have just taken. It changes `steps`."""
        labels, actions = self.learner.reader.labels, steps["action"]
        tells = np.flatnonzero(actions & (LEARN | REVEAL | RETRACT))
        if len(tells) and self.progress["first_class"] < 0:
            self.first_label = self.first_label or class_name(
                labels.values[steps["label"][tells[0]]]
            )
            self.progress["first_class"] = labels.class_of[labels.find(self.first_label)]
        if len(tells):
            is_other = steps["label"] != labels.find(self.first_label)
            steps["label"] = np.where(
                actions & LEARN, labels.class_of.take(steps["label"]), is_other
            )
            self._resume_build()
        places = self.places()
        work = Reference(
            Work(input_of(rows, places, places), steps, out, *self.notes_of(rows), *NO_EFFECTS)
        )
        return lambda: compiled()(self.reference.address, work.address)

    def until_review(self) -> tuple[int, int]:
        """The events and the labels that may come before the next review."""
        schedule, progress = self.schedule, self.progress
        return (
            schedule.survey - int(progress["observed"]),
            (schedule.swap or schedule.build) - int(progress["learned"]),
        )

    def has_begun(self) -> bool:
        return bool(self.progress["first_class"] >= 0)

    def room_left(self) -> int:
        """The steps that need no `reserve`."""
        book, lengths = self.state.history.book[0], self.lengths
        ids_left = (lengths["ids"] - book["held"]) // max(book["seats"], 1)
        rows_left = lengths["window"] - self.progress["kept"]
        is_full = (
            lengths["ids"] >= book["most"] or not book["seats"],
            lengths["window"] >= self._most_rows(),
        )
        return int(
            min(
                1 << 62 if full else left
                for full, left in zip(is_full, (ids_left, rows_left), strict=True)
            )
        )

    def reserve(self, steps: int) -> None:
        """Make room for what so many steps can add."""
        book, lengths = self.state.history.book[0], self.lengths
        wanted = {
            "ids": (int(book["held"] + steps * book["seats"]), int(book["most"])),
            "window": (int(self.progress["kept"]) + steps, self._most_rows()),
        }
        grown = {
            axis: min(max(needed, lengths[axis] * 2), most)
            for axis, (needed, most) in wanted.items()
            if min(needed, most) > lengths[axis]
        }
        if grown:
            self._resize(grown)

    # Reviews.

    def review(self) -> None:
        events, labels = self.until_review()
        if not labels and self.schedule.swap:
            self._swap()
        if not events:
            self._survey()
        if self.progress["learned"] == self.schedule.build:
            self._order_build()

    def _survey(self) -> None:
        events, history = self.schedule.survey, self.state.history
        self.schedule.survey += min(events, _SURVEY_EVERY)
        if events & (events - 1) == 0:  # the clock's scale soon settles, and then seldom changes
            clock = history.clock[0]
            usual = (clock["seconds"] - clock["longest_gap"]) or clock["seconds"]
            clock["seconds_per_tick"] = usual / max(clock["timed"], 1)
        if events & (events - 1) == 0 or events % (2 * _SURVEY_EVERY) == 0:
            found = survey(self.learner, min(events, SAMPLE_ROWS), history.clock["has_time"][0])
            before = copy.deepcopy(self.seating)
            self.seating.update(found, self.declared, self.learner.reliance(), events)
            if self.seating != before:  # a build starts again, as it would after a kill
                self._build = None
            self._take_seats(found.numbers)
        history, seats = self.state.history, int(self.state.history.book["seats"][0])
        if history.book["held"] > 0.8 * history.book["most"]:
            self.ids_dropped += ids.drop_quiet_ids(history)
        coming = (self.schedule.survey - events) * seats * (seats - 1) // 4
        self._set_pairs(coming + 16 * seats)

    def _set_pairs(self, coming: int) -> None:
        table = ids.roomier_pairs(self.state.pairs.table, coming, self._share(budget.PAIRS))
        if table is not self.state.pairs.table:
            self._resize({"pairs": len(table)}, {"pairs.table": table})

    def _take_seats(self, medians: Mapping[str, float]) -> None:
        """Bring the arrays in line with the seating."""
        seating, known = self.seating, self.lengths["columns"]
        has_time = self.state.history.clock["has_time"][0] and self.declared != []
        seats = len(seating.ids.names) + 1 if seating.ids.names or has_time else 0
        if (len(seating.columns), seats * BLOCK) != (known, self.lengths["codes"]):
            self.lengths |= {"columns": len(seating.columns), "codes": seats * BLOCK}
            self.learner.forget_single()
            self._trim(self._most_rows())
            self._resize({"window": min(self.lengths["window"], self._most_rows())})
        for at, name in enumerate(seating.columns[known:], known):
            column = self.state.columns[at]
            column["origin"], column["is_category"] = medians.get(name, 0.0), name not in medians
        history, place = self.state.history, seating.columns.index
        history.book["seats"], history.book["profiles"] = seats, len(seating.profiles.names)
        history.seats["column"][1:seats] = list(map(place, seating.ids.names))
        history.profiled[: len(seating.profiles.names)] = list(map(place, seating.profiles.names))
        self._set_pairs(64 * seats**2)

    def _most_rows(self) -> int:
        row_bytes = 4 * self.lengths["columns"] + self.lengths["codes"] + 5
        return min(self._share(budget.WINDOW) // row_bytes, _LONGEST_WINDOW)

    def _trim(self, rows: int) -> None:
        """Keep the window's newest rows. A build under way would lose some of its own, so it is dropped."""
        kept = int(self.progress["kept"])
        if kept > rows:
            self.schedule.swap = self.schedule.order = self._build = None
            self.progress["kept"] = rows
            newest = {
                name: getattr(self.state, name)[kept - rows : kept].copy() for name in _WINDOW
            }
            self._resize({"window": rows}, newest)

    def _order_build(self) -> None:
        """The more weight the trees earn, the more work they get, and the sooner they are rebuilt."""
        schedule, progress, seating = self.schedule, self.progress, self.seating
        learned, classes = schedule.build, int(progress["classes"])
        earned = min(max(float(self.state.panel.weights[BOOSTED]), 0), 1)
        # With late labels the weight lags far behind, so ids in use or on trial count for some.
        earned = max(earned, 0.8 if seating.chosen else 0.5 if seating.ids.names else 0)
        interval = min(
            learned * (1 - 0.75 * earned), 65_536 / (earned + 0.125), self._most_rows() / 3
        )
        if seating.ids.names:  # a window that is thinned for a rare class is quick to build
            interval = min(interval, int(progress["kept"]))
        interval = max(int(interval), 256)
        schedule.build += interval
        self._trim(max(self._most_rows() - interval, self._most_rows() // 2))
        if not 2 <= classes <= MOST_CLASSES or (rows := int(self.progress["kept"])) < 64:
            return
        # The recent members cannot do what needs a history, a long stream or old labels.
        effort = 1 + earned**2 * (12 if seating.chosen or learned > 100_000 else 3)
        work = interval * _WORK_PER_ROW * max(effort, 3.0 * (progress["observed"] > learned + 256))
        scouts = (
            learned >= min(1.6 * schedule.scouted, schedule.scouted + 25_000) or not seating.chosen
        )
        schedule.scouted = learned if scouts else schedule.scouted
        # The trees come into use when they should be ready, even if events come at full speed.
        # With late labels the trees matter more, most of all for ids early on, so they are waited for.
        haste = 5 if seating.chosen and learned <= 30_000 else 2
        pace = _WORK_BESIDE_A_ROW * (haste if progress["observed"] > learned + 16 else 1)
        schedule.swap = learned + min(interval, 1 + int(min(work, 6000 * rows) / pace))
        schedule.order = rows, classes, float(work), scouts
        self._resume_build()

    def _resume_build(self) -> None:
        """A model that was loaded or forked while it was building starts that build again."""
        if self.schedule.order and (self._build is None or self._build.process != os.getpid()):
            self._build = building.Build(self._order(*self.schedule.order))

    def _order(self, rows: int, classes: int, work: float, scouts: bool) -> building.Order:
        state, place = self.state, self.seating.columns.index
        return building.Order(
            building.Window(*(getattr(state, name)[:rows] for name in _WINDOW)),
            classes,
            work,
            scouts,
            state.columns["is_category"].copy(),
            list(map(place, self.seating.ids.names)),
            list(map(place, self.seating.profiles.names)),
            self.declared is not None,
            np.concatenate(
                [state.column_evidence, *state.part_evidence[: self.lengths["codes"] // BLOCK]]
            ),
            max(self._share(budget.BOOSTED) // (8 + 4 * classes), 64),
            self.seed << 16,
        )

    def _swap(self) -> None:
        self._resume_build()
        assert self._build is not None
        built, seating = self._build.future.result(), self.seating
        self.schedule.swap = self.schedule.order = self._build = None
        trees = built.trees
        sizes = len(trees.inputs), len(trees.roots), *trees.scores.shape
        self._resize(
            dict(zip(building.SIZES, sizes, strict=True)),
            {name: array for name, _, array in walk(trees, "trees.")},
        )
        seating.chosen = [
            n for n, is_so in zip(seating.ids.names, built.chosen[1:], strict=False) if is_so
        ]
        own, parts = np.split(built.evidence, [len(seating.columns)])
        self.state.column_evidence[:] = own
        self.state.part_evidence.reshape(-1, 2)[: len(parts)] = parts
        self.state.panel.doubt[BOOSTED, BOOSTED] += 0.004  # these trees are new
        self.schedule.weight = min(
            max(float(self.weights()[BOOSTED]), 0.5 * bool(seating.chosen)), 1.0
        )
        self._rotate(built)
        self._rest_if_no_id_helps()

    def _rest_if_no_id_helps(self) -> None:
        """That saves time, and leaves the window more room. The ids get another try much later."""
        seating, rows, events = self.seating, self.state.class_rows, int(self.progress["observed"])
        trial = self.progress["learned"] - max(seating.ids.since.values(), default=np.inf)
        has_tried_all = all(name in seating.ids.since for name in seating.ids.waiting)
        is_sure = trial >= 8192 and rows.sum() - rows.max() >= 1000 and has_tried_all
        if is_sure and seating.ids.names and not seating.chosen and self.declared is None:
            self.seating = Seating(
                seating.columns, rests_until=min(32 * events, events + 4_000_000)
            )
            self.state.part_evidence[:] = 0
            self.state.history.seats["salt"][1:] += 1
            self._take_seats({})

    def _rotate(self, built: building.Built) -> None:
        state, seating = self.state, self.seating
        counts = int(self.progress["observed"]), int(self.progress["learned"])
        codes = state.codes.reshape(len(state.codes), state.codes.shape[1] // BLOCK, BLOCK)
        for at in seating.ids.rotate(built.chosen[1:], *counts):
            state.history.seats["salt"][at + 1] += 1
            codes[:, at + 1] = state.part_evidence[at + 1] = 0
        earned, profiles = (
            built.holds_up[1:, building.FIRST_PROFILE : building.FIRST_PAIR].any(axis=0),
            seating.profiles,
        )
        if profiles.waiting:  # a number is only worth a profile if it differs from id to id
            place, names = seating.columns.index, profiles.names + profiles.waiting
            latest = state.values[: self.progress["kept"]][-2048:]
            likeness = likeness_within_ids(
                latest, *(list(map(place, some)) for some in (seating.ids.names, names))
            )
            likeness[: len(profiles.names)] += 0.1 + earned
            best = [names[at] for at in np.argsort(-likeness, kind="stable")]
            profiles.waiting = [name for name in best if name in profiles.waiting]
            earned = np.isin(profiles.names, best[: profiles.most])
        for at in profiles.rotate(earned, counts[0], np.inf):
            state.history.tallies[:, MOMENTS + 4 * at :][:, :4] = 0
            codes[:, 1:, PROFILE + 3 * at :][:, :, :3] = 0
            state.part_evidence[:, building.FIRST_PROFILE + at] = 0
        self._take_seats({})

    # Arrays.

    def _resize(self, lengths: Mapping[str, int], new: Mapping[str, Array] = {}) -> None:
        self.lengths |= lengths
        self._allocate({name: array for name, _, array in walk(self.state)} | dict(new))

    def _all_lengths(self, lengths: Mapping[str, int]) -> dict[str, int]:
        return {**lengths, "id_buckets": 2 << lengths["ids"].bit_length()}

    def _allocate(self, contents: Mapping[str, Array]) -> None:
        self.state = arrays.allocate(memory.Memory, self._all_lengths(self.lengths), contents)
        self.reference = Reference(self.state)
        self.learner.forget_single()
        if contents.get("history.buckets") is not self.state.history.buckets:
            ids.index_ids(self.state.history)

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        self.state.history.seats[["hash", "entry"]] = 0  # of the row in hand, which is not saved
        used = self.lengths | {"ids": int(self.state.history.book["held"][0])}
        used["window"] = int(self.progress["kept"])
        header = {
            name: getattr(self, name)
            for name in ("seating", "schedule", "first_label", "ids_dropped")
        }
        return msgspec.to_builtins(header | {"lengths": used}), arrays.export(
            self.state, self._all_lengths(used)
        )

    def restore(self, header: Mapping[str, Any], contents: Mapping[str, Array]) -> None:
        self.seating = msgspec.convert(header["seating"], Seating)
        self.schedule = msgspec.convert(header["schedule"], Schedule)
        self.first_label, self.ids_dropped = header["first_label"], header["ids_dropped"]
        self.lengths = dict(header["lengths"])
        expected = arrays.shapes(self.state, self._all_lengths(self.lengths))
        if expected != {name: array.shape for name, array in contents.items()}:
            raise ModelFileError("its arrays do not fit its settings")
        self._allocate(contents)
