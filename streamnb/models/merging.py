"""Adds one naive Bayes model's counts to another's, matching classes and columns by name."""

import numpy as np

from streamnb.encoding.rows import ranges
from streamnb.errors import SettingsError
from streamnb.kernels.bayes import M2, MEAN, WEIGHT
from streamnb.kernels.features import COLUMN_STEP
from streamnb.kernels.shapes import Array
from streamnb.limits import MAX_CLASSES, MAX_COLUMNS

from . import vocabulary
from .bayes import BayesModel
from .labels import label_text


def merge(ours: BayesModel, theirs: BayesModel) -> None:
    """Neither may forget or have keys, so every scale is 1 and all is in slot 0."""
    same = {label_text(label): label for label in ours.classes}
    labels = [
        label if label in ours.classes else same.get(label_text(label), label)
        for label in theirs.classes
    ]
    pairs = (labels, ours.classes), (theirs.numbers, ours.numbers), (theirs.strings, ours.strings)
    new_classes, new_numbers, new_strings = (
        [n for n in names if n not in known] for names, known in pairs
    )
    columns = len(ours.numbers) + len(ours.strings) + len(new_numbers) + len(new_strings)
    if len(ours.classes) + len(new_classes) > MAX_CLASSES or columns > MAX_COLUMNS:
        raise SettingsError("together they are over the limit of classes or of columns")
    _check_bins(ours, theirs)
    ours.extend(new_classes, new_numbers, new_strings)
    classes, numbers, strings = (
        np.array([known[n] for n in names], np.int64) for names, known in pairs
    )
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


def _centres(model: BayesModel, name: str) -> list[float]:
    f = model.numbers[name]
    return list(model.bayes.bins["centre"][0, f, : model.bayes.bins_used[0, f]])


def _check_bins(ours: BayesModel, theirs: BayesModel) -> None:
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


def _add_numbers(ours: BayesModel, theirs: BayesModel, classes: Array, numbers: Array) -> None:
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


def _add_values(ours: BayesModel, theirs: BayesModel, classes: Array, strings: Array) -> None:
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
