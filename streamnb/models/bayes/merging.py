"""Adds one naive Bayes model's counts to another's, matching classes and columns by name."""

import numpy as np

from streamnb.errors import SettingsError
from streamnb.features.rows import ranges
from streamnb.kernels.bayes import M2, MEAN, WEIGHT
from streamnb.kernels.features import COLUMN_STEP, FIRST_ROW, LAST_ROW, ROWS
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES, MAX_COLUMNS
from streamnb.models import vocabulary
from streamnb.models.learner import CLASS, NUMBER, STRING

from .arrays import BayesArrays


def merge(ours: BayesArrays, theirs: BayesArrays) -> None:
    """Neither may forget or have keys, so every scale is 1 and all is in slot 0."""
    labels = ours.reader.labels
    arrivals = [(0, NUMBER, name) for name in theirs.numbers if name not in ours.numbers]
    arrivals += [(0, STRING, name) for name in theirs.strings if name not in ours.strings]
    new_classes = [label for label in theirs.classes if labels.class_of[labels.find(label)] < 0]
    columns = len(ours.numbers) + len(ours.strings) + len(arrivals)
    if len(labels.values) + len(new_classes) > MAX_CLASSES or columns > MAX_COLUMNS:
        raise SettingsError("together they are over the limit of classes or of columns")
    _check_bins(ours, theirs)
    ours.reader.adopt(theirs.reader.types | ours.reader.types)
    ours.extend([(0, CLASS, n) for n in dict.fromkeys(map(labels.number, new_classes))] + arrivals)
    classes = labels.class_of[np.array(list(map(labels.find, theirs.classes)), np.int64)]
    numbers = np.array([ours.numbers[name] for name in theirs.numbers], np.int64)
    strings = np.array([ours.strings[name] for name in theirs.strings], np.int64)
    for name, places in ("number_use", numbers), ("string_use", strings):
        use, more = getattr(ours.features, name), getattr(theirs.features, name)[:, : len(places)]
        later, is_new = more + ours.rows_learned, use[ROWS, places] == 0
        use[FIRST_ROW:, places] = np.where(is_new, later[FIRST_ROW:], use[FIRST_ROW:, places])
        use[ROWS, places], use[LAST_ROW, places] = use[ROWS, places] + more[ROWS], later[LAST_ROW]
    _add_numbers(ours, theirs, classes, numbers)
    _add_values(ours, theirs, classes, strings)
    size = ours.features.size
    size["rows"] += theirs.rows_learned
    size["classes"], size["numbers"], size["strings"] = (
        len(ours.classes),
        len(ours.numbers),
        len(ours.strings),
    )
    ours.values_dropped += theirs.values_dropped
    ours.compact(vocabulary.survivors(ours.features, spare=0))
    if vocabulary.is_over_budget(ours.features, ours.features.terms[:0]):
        ours.compact(vocabulary.half_of(ours.features))


def _centres(model: BayesArrays, name: str) -> list[float]:
    f = model.numbers[name]
    return list(model.bayes.bins["centre"][0, f, : model.bayes.bins_used[0, f]])


def _check_bins(ours: BayesArrays, theirs: BayesArrays) -> None:
    for name in sorted(ours.numbers.keys() & theirs.numbers.keys()):
        if _centres(ours, name) != _centres(theirs, name):
            raise SettingsError(
                f"their bins for {name!r} are unequal, as each model placed its own"
            )


def _pooled(first: Array, second: Array) -> Array:
    """Chan's formula for the moments of two samples together, which lie along axis -2."""
    a, b = np.moveaxis(first, -2, 0), np.moveaxis(second, -2, 0)
    weight, gap = a[WEIGHT] + b[WEIGHT], b[MEAN] - a[MEAN]
    share = np.divide(b[WEIGHT], weight, out=np.zeros_like(weight), where=weight > 0)
    return np.stack(
        [weight, a[MEAN] + gap * share, a[M2] + b[M2] + gap * gap * share * a[WEIGHT]], -2
    )


def _add_numbers(ours: BayesArrays, theirs: BayesArrays, classes: Array, numbers: Array) -> None:
    into, other, k, n = ours.bayes, theirs.bayes, len(classes), len(numbers)
    into.classes["weight"][0, 0, classes] += other.classes["weight"][0, 0, :k]
    into.classes["scale"][0, 0, classes] = 1
    moments, overall, cells = (
        into.moments[0, 0],
        into.overall[0, 0],
        np.ix_(classes, np.arange(3), numbers),
    )
    moments[cells] = _pooled(moments[cells], other.moments[0, 0, :k, :, :n])
    overall[:, numbers] = _pooled(overall[:, numbers], other.overall[0, 0, :, :n])
    into.bins_used[0, numbers] = other.bins_used[0, :n]
    into.bins["centre"][0, numbers] = other.bins["centre"][0, :n]
    into.bins["weight"][0, numbers] += other.bins["weight"][0, :n]
    into.bin_counts[0][np.ix_(numbers, np.arange(ours.bins), classes)] += other.bin_counts[
        0, :n, :, :k
    ]


def _add_values(ours: BayesArrays, theirs: BayesArrays, classes: Array, strings: Array) -> None:
    values, names = (int(ours.features.size[field][0]) for field in ("values", "bytes"))
    entries = theirs.features.entries[1 : theirs.features.size["values"][0]].copy()
    moved = strings[entries["column"]]
    entries["hash"] += (moved - entries["column"]).astype(np.uint64) * COLUMN_STEP
    entries["column"] = moved
    entries["last_row"] += ours.rows_learned
    known = dict(
        zip(ours.features.entries["hash"][1:values].tolist(), range(1, values), strict=True)
    )
    places = np.array([known.get(value, 0) for value in entries["hash"].tolist()], np.int64)
    is_new = places == 0
    new, end = entries[is_new], values + int(is_new.sum())
    letters = theirs.features.names[ranges(new["name"], new["length"].astype(np.int64))]
    new["name"], new["weight"] = names + np.cumsum(new["length"]) - new["length"], 0
    ours.reserve(values=end, bytes=names + len(letters))
    features, places[is_new] = ours.features, np.arange(values, end)
    features.entries[values:end], features.names[names : names + len(letters)] = new, letters
    features.entries["weight"][places] += entries["weight"]
    features.entries["last_row"][places] = entries["last_row"]
    ours.bayes.counts[:, 0][np.ix_(places, classes)] += theirs.bayes.counts[
        1 : len(entries) + 1, 0, : len(classes)
    ]
    vocabulary.recount(features, end)
