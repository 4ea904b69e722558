"""Naive Bayes: Welford moments or bins for numbers, Laplace counts for categories and words.

Arrays are stacked by `slot` (one per key) and `layer` (one per rate of forgetting), so a single
model, models per key and an ensemble's members share these kernels.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .bins import BIN, nearest, place
from .features import ROWS, Features, are_sparse
from .jit import inline, kernel
from .maths import fill, quick_log
from .shapes import Array, Shape, record
from .vectors import (
    DOUBLES,
    any_of,
    greater,
    lesser,
    like,
    load,
    product,
    sqrt,
    store,
    total,
    where,
)

WEIGHT, MEAN, M2 = range(3)
_FADED = 1e-150  # weights below this become 0, before they turn into slow subnormal numbers
_NARROWEST = 1e9  # no class's variance is further than this factor from the feature's own
_WILD, _RUN = 100.0, 8  # standard deviations; wild values that come near each other
_NEAR, _YOUNG = 250, 200  # rows of a class
_FURTHEST = 1e8  # in standard deviations; past it, squares would lose the classes' differences

# Each row learned multiplies all weights by `row_decay`, and its own class's by `class_decay`.
# The moments over all classes fade by `overall_decay`.
LAYER = record(alpha="f8", shrinkage="f8", row_decay="f8", class_decay="f8", overall_decay="f8")
# Counts are stored divided by `scale`, so forgetting one row does not have to visit them all.
# A scale of 0 marks a class that this slot has not learned.
CLASS = record(weight="f8", scale="f8")


class Bayes(NamedTuple):
    layers: Annotated[Array, Shape("layers", dtype=LAYER)]
    priors: Annotated[Array, Shape("classes", fill=np.nan)]
    classes: Annotated[Array, Shape("slots", "layers", "classes", dtype=CLASS)]
    moments: Annotated[Array, Shape("slots", "layers", "classes", 3, "numbers")]
    overall: Annotated[Array, Shape("slots", "layers", 3, "numbers")]
    counts: Annotated[Array, Shape("values", "layers", "classes")]
    totals: Annotated[Array, Shape("slots", "layers", "strings", "classes")]
    bins: Annotated[Array, Shape("slots", "numbers", "bins", dtype=BIN)]
    bin_counts: Annotated[Array, Shape("slots", "numbers", "bins", "classes")]
    bins_used: Annotated[Array, Shape("slots", "numbers", dtype="i8")]
    # What `weigh` leaves behind. A number's evidence is exponent + log(precision) / 2, up to a
    # term that all classes share.
    inverse_variance: Annotated[Array, Shape("numbers", scratch=True)]
    exponent: Annotated[Array, Shape("classes", "numbers", scratch=True)]
    precision: Annotated[Array, Shape("classes", "numbers", fill=1, scratch=True)]
    string_evidence: Annotated[Array, Shape("classes", "strings", scratch=True)]
    difference: Annotated[Array, Shape("numbers", scratch=True)]
    factor: Annotated[Array, Shape("classes", scratch=True)]
    prior: Annotated[Array, Shape("classes", scratch=True)]


@kernel
def _count_sparse(bayes: Bayes, features: Features, slot: int, layer: int) -> None:
    """Put in `factor` one more than the number of sparse columns that a row of each class has."""
    for c in range(features.size[0].classes):
        rows = like(bayes.factor, 0.0)
        for f in range(0, features.size[0].numbers, DOUBLES):
            rows += where(
                are_sparse(features, f), load(bayes.moments[slot, layer], (c, WEIGHT, f)), 0.0
            )
        bayes.factor[c] = 1 + total(rows) / (bayes.classes[slot, layer, c].weight + _FADED)


@inline
def _weigh_presence(bayes: Bayes, classes: int, slot: int, layer: int, f: int, sparse: Any) -> None:
    """Each class's rate of having the column, smoothed by one row at the rate of all classes.

    As with words, it is a share of the class's columns, or a class with long rows would always win.
    """
    known, whole = bayes.classes[slot, layer], _FADED
    for c in range(classes):
        whole += known[c].weight
    for c in range(classes):
        rate = (
            load(bayes.moments[slot, layer], (c, WEIGHT, f)) / (known[c].weight + _FADED)
            + 1 / whole
        )
        store(
            bayes.exponent,
            (c, f),
            load(bayes.exponent, (c, f)) + where(sparse, quick_log(rate / bayes.factor[c]), 0.0),
        )


@inline
def _weigh_gaussians(bayes: Bayes, features: Features, slot: int, layer: int) -> None:
    """A class's variance, (M2 + kV) / (weight + k), is worked out in units of the overall V."""
    size, shrinkage = features.size[0], bayes.layers[layer].shrinkage
    overall, moments, has_counted = bayes.overall[slot, layer], bayes.moments[slot, layer], False
    for f in range(0, size.numbers, DOUBLES):
        x, centre = load(features.x, f), load(overall, (MEAN, f))
        rows, m2 = load(overall, (WEIGHT, f)), load(overall, (M2, f))
        # The few values of a sparse column say little about their spread, but much by being there.
        sparse = are_sparse(features, f) & (x == x)
        k = where(sparse, max(shrinkage, 8.0), shrinkage)
        usable = (x == x) & (m2 > rows * 1e-280)
        inverse = where(usable, rows / m2, 0.0)
        x = where(usable, x, centre)
        if any_of((x - centre) * (x - centre) * inverse > _FURTHEST**2):
            reach = _FURTHEST / sqrt(inverse)
            x = greater(lesser(x, centre + reach), centre - reach)
        store(bayes.inverse_variance, f, inverse)
        for c in range(size.classes):
            weight = load(moments, (c, WEIGHT, f))
            ratio = (weight + k) / (load(moments, (c, M2, f)) * inverse + k)
            ratio = lesser(greater(ratio, 1 / _NARROWEST), _NARROWEST)
            ratio = where(usable & (weight > 0), ratio, 1.0)
            distance = x - where(weight > 0, load(moments, (c, MEAN, f)), centre)
            store(bayes.exponent, (c, f), -0.5 * ratio * (distance * distance * inverse))
            store(bayes.precision, (c, f), ratio)
        if any_of(sparse):
            if not has_counted:
                _count_sparse(bayes, features, slot, layer)
            has_counted = True
            _weigh_presence(bayes, size.classes, slot, layer, f, sparse)


@kernel
def _weigh_bins(bayes: Bayes, features: Features, slot: int) -> None:
    size, alpha = features.size[0], bayes.layers[0].alpha
    for f in range(size.numbers):
        used = 0 if math.isnan(features.x[f]) else bayes.bins_used[slot, f]
        at = nearest(bayes.bins[slot, f], used, features.x[f])
        for c in range(size.classes):
            count = bayes.bin_counts[slot, f, at, c] * bayes.classes[slot, 0, c].scale
            share = (count + alpha) / (bayes.moments[slot, 0, c, WEIGHT, f] + alpha * used)
            bayes.exponent[c, f] = math.log(share) if used > 1 else 0.0
            bayes.precision[c, f] = 1.0


@kernel
def _weigh_strings(bayes: Bayes, features: Features, slot: int, layer: int) -> None:
    size, alpha = features.size[0], bayes.layers[layer].alpha
    for c in range(size.classes):
        fill(bayes.string_evidence[c], size.strings, 0.0)
    for t in range(features.hand[0].terms):
        entry, column = features.terms[t].entry, features.terms[t].column
        if entry:
            smoothing = alpha * features.distinct[slot, column]
            for c in range(size.classes):
                scale = bayes.classes[slot, layer, c].scale
                count = bayes.counts[entry, layer, c] * scale
                whole = bayes.totals[slot, layer, column, c] * scale
                bayes.string_evidence[c, column] += math.log((count + alpha) / (whole + smoothing))


@inline
def _weigh_priors(bayes: Bayes, classes: int, slot: int, layer: int) -> None:
    """Classes without a set prior share what the set ones leave, by their smoothed weights."""
    alpha, known = bayes.layers[layer].alpha, bayes.classes[slot, layer]
    left, shared = 1.0, 0.0
    for c in range(classes):
        if known[c].scale and math.isnan(bayes.priors[c]):
            shared += known[c].weight + alpha
        elif known[c].scale:
            left -= bayes.priors[c]
    for c in range(classes):
        prior = bayes.priors[c]
        if math.isnan(prior):
            prior = left * (known[c].weight + alpha) / shared
        bayes.prior[c] = max(prior, 1e-100) if known[c].scale else np.nan


@inline
def weigh(bayes: Bayes, features: Features, slot: int, layer: int, out: Array) -> None:
    """The probabilities for the row in hand; NaN for a class that the slot has not learned.

    A class's score is kept as factor x e^exponent, which saves taking logarithms.
    """
    size, factors, top = features.size[0], bayes.factor, -np.inf
    _weigh_priors(bayes, size.classes, slot, layer)
    if bayes.bins.shape[2]:
        _weigh_bins(bayes, features, slot)
    else:
        _weigh_gaussians(bayes, features, slot, layer)
    if size.strings:
        _weigh_strings(bayes, features, slot, layer)
    for c in range(size.classes):
        exponent, precision, extra = like(out, 0.0), like(out, 1.0), 0.0
        for f in range(0, size.numbers, DOUBLES):
            if f and f % 16 == 0:  # so few bounded ratios cannot overflow
                extra += math.log(product(precision)) / 2
                precision = like(out, 1.0)
            exponent += load(bayes.exponent, (c, f))
            precision *= load(bayes.precision, (c, f))
        for column in range(size.strings):
            extra += bayes.string_evidence[c, column]
        factors[c] = bayes.prior[c] * math.sqrt(product(precision))
        out[c] = total(exponent) + extra + 0 * factors[c]
        top = out[c] if out[c] > top else top
    whole = 0.0
    for c in range(size.classes):
        out[c] = factors[c] * math.exp(max(out[c] - top, -700.0))
        whole += out[c] if out[c] > 0 else 0.0
    for c in range(size.classes):
        out[c] /= whole


@inline
def welford(moments: Array, values: Array, n: int, weight: float) -> None:
    for f in range(0, n, DOUBLES):
        x, before, mean = load(values, f), load(moments, (WEIGHT, f)), load(moments, (MEAN, f))
        distance, share = where(x == x, x - mean, 0.0), weight / (before + weight)
        store(moments, (WEIGHT, f), where(x == x, before + weight, before))
        store(moments, (MEAN, f), mean + distance * share)
        store(moments, (M2, f), load(moments, (M2, f)) + distance * distance * share * before)


@inline
def fade(moments: Array, n: int, decay: float) -> None:
    """Forgetting multiplies; subtracting old rows from these sums would cancel badly."""
    for f in range(0, n, DOUBLES):
        weight, m2 = load(moments, (WEIGHT, f)) * decay, load(moments, (M2, f)) * decay
        store(moments, (WEIGHT, f), where(weight > _FADED, weight, 0.0))
        store(moments, (M2, f), where((weight > _FADED) & (m2 > 1e-290), m2, 0.0))


@kernel
def _rescale(bayes: Bayes, features: Features, slot: int, layer: int, c: int) -> None:
    """Fold a class's scale into its counts before they overflow."""
    size, known = features.size[0], bayes.classes[slot, layer, c]
    for entry in range(1, size.values):
        if features.entries[entry].slot == slot:
            bayes.counts[entry, layer, c] *= known.scale
    for column in range(size.strings):
        bayes.totals[slot, layer, column, c] *= known.scale
    for f in range(size.numbers):
        for b in range(bayes.bins_used[slot, f]):
            bayes.bin_counts[slot, f, b, c] *= known.scale
    known.scale = 1.0


@kernel
def _count_bins(bayes: Bayes, features: Features, slot: int, label: int, weight: float) -> None:
    size, x = features.size[0], features.x
    for f in range(size.numbers):
        bins, counts, used = (
            bayes.bins[slot, f],
            bayes.bin_counts[slot, f],
            bayes.bins_used[slot, f],
        )
        for b in range(used):
            bins[b].weight *= bayes.layers[0].row_decay * (bins[b].weight > _FADED)
        if not math.isnan(x[f]):
            at, bayes.bins_used[slot, f] = place(bins, counts, used, size.classes, x[f], weight)
            counts[at, label] += weight / bayes.classes[slot, 0, label].scale


@kernel
def count(
    bayes: Bayes, features: Features, slot: int, layer: int, label: int, weight: float
) -> None:
    """Learn the row in hand."""
    size, rates, known = features.size[0], bayes.layers[layer], bayes.classes[slot, layer]
    if rates.overall_decay < 1:
        fade(bayes.overall[slot, layer], size.numbers, rates.overall_decay)
    for c in range(size.classes):
        decay = rates.row_decay * (rates.class_decay if c == label else 1.0)
        if decay < 1 and known[c].scale:
            known[c].weight *= decay * (known[c].weight > _FADED)
            known[c].scale *= decay
            fade(bayes.moments[slot, layer, c], size.numbers, decay)
            if known[c].scale < _FADED:
                _rescale(bayes, features, slot, layer, c)
    if not known[label].scale:
        known[label].scale = 1.0
    known[label].weight += weight
    welford(bayes.moments[slot, layer, label], features.x, size.numbers, weight)
    welford(bayes.overall[slot, layer], features.x, size.numbers, weight)
    if bayes.bins.shape[2]:
        _count_bins(bayes, features, slot, label, weight)
    stored = weight / known[label].scale
    for t in range(features.hand[0].terms):
        term = features.terms[t]
        bayes.counts[term.entry, layer, label] += stored
        bayes.totals[slot, layer, term.column, label] += stored


class NaiveBayes(NamedTuple):
    features: Features
    bayes: Bayes
    suspicion: Annotated[Array, Shape("slots", "classes", 2, "numbers")]


@kernel
def _pass_over_wild_values(model: NaiveBayes, slot: int, label: int) -> None:
    """One value such as 4294967295 would flatten a bell curve for ever, so it is not learned.

    Several close together are a real change, and are learned. So are a class's first few values.
    """
    x, size, overall = model.features.x, model.features.size[0], model.bayes.overall[slot, 0]
    own, marks, runs = (
        model.bayes.moments[slot, 0, label],
        model.suspicion[slot, label, 0],
        model.suspicion[slot, label, 1],
    )
    is_young = model.bayes.classes[slot, 0, label].weight < _YOUNG
    for first in range(0, size.numbers, DOUBLES):
        distance, m2 = load(x, first) - load(overall, (MEAN, first)), load(overall, (M2, first))
        if not (
            is_young or any_of(distance * distance * load(overall, (WEIGHT, first)) > m2 * _WILD**2)
        ):
            continue
        for f in range(first, min(first + DOUBLES, size.numbers)):
            squares, spread = (x[f] - overall[MEAN, f]) ** 2 * overall[WEIGHT, f], overall[M2, f]
            if (
                squares > spread * _WILD**2 > 0
                and model.features.number_use[ROWS, f] > 16
                and own[WEIGHT, f] >= 3
            ):
                is_next = runs[f] > 0 and own[WEIGHT, f] <= marks[f] + _NEAR
                marks[f], runs[f] = own[WEIGHT, f], runs[f] + 1 if is_next else 1
                x[f] = x[f] if runs[f] > _RUN else np.nan
            elif is_young and not math.isnan(x[f]):
                # A wild value among the very first shows later, when all the others lie too close.
                is_close = 0 < (x[f] - marks[f]) ** 2 * _WILD**2 * own[WEIGHT, f] < own[M2, f]
                marks[f], runs[f] = (
                    x[f],
                    min(runs[f], 0) - is_close if is_close or x[f] == marks[f] else 0,
                )
                if runs[f] < -2 * _RUN:
                    own[WEIGHT, f] = own[MEAN, f] = own[M2, f] = runs[f] = 0
                    _pool_classes(model.bayes, size.classes, slot, f)


@inline
def _pool_classes(bayes: Bayes, classes: int, slot: int, f: int) -> None:
    overall, moments = bayes.overall[slot, 0], bayes.moments[slot, 0]
    weight = mean = m2 = 0.0
    for c in range(classes):
        more, gap = moments[c, WEIGHT, f], moments[c, MEAN, f] - mean
        share = more / (weight + more) if more else 0.0
        m2 += moments[c, M2, f] + gap * gap * share * weight
        weight, mean = weight + more, mean + gap * share
    overall[WEIGHT, f], overall[MEAN, f], overall[M2, f] = weight, mean, m2


def score(model: NaiveBayes, slot: int, out: Array) -> None:
    weigh(model.bayes, model.features, slot, 0, out)


@kernel
def note_evidence(bayes: Bayes, size: Any, asked: int, scores: Array, effects: Array) -> None:
    """Each feature's evidence for a class, against the likeliest of the others."""
    rival = asked
    for c in range(size.classes):
        rival = (
            c
            if c != asked and scores[c] >= 0 and (rival == asked or scores[c] > scores[rival])
            else rival
        )
    for f in range(0, size.numbers, DOUBLES):
        width = quick_log(load(bayes.precision, (asked, f)) / load(bayes.precision, (rival, f)))
        difference = load(bayes.exponent, (asked, f)) - load(bayes.exponent, (rival, f))
        store(bayes.difference, f, difference + 0.5 * width)
    for f in range(size.numbers):
        effects[2 * f] = bayes.difference[f]
    for s in range(size.strings):
        effects[2 * s + 1] = bayes.string_evidence[asked, s] - bayes.string_evidence[rival, s]


def blame(model: NaiveBayes, asked: int, scores: Array, effects: Array) -> None:
    note_evidence(model.bayes, model.features.size[0], asked, scores, effects)


def learn(model: NaiveBayes, slot: int, label: int, weight: float) -> None:
    if not model.bayes.bins.shape[2]:
        _pass_over_wild_values(model, slot, label)
    count(model.bayes, model.features, slot, 0, label, weight)


def clear(model: NaiveBayes, slot: int) -> None:
    """Empty a slot for another key."""
    features, bayes = model.features, model.bayes
    size = features.size[0]
    features.generation[slot] += 1
    fill(features.distinct[slot], size.strings, 0.0)
    fill(bayes.bins_used[slot], size.numbers, 0)
    for column in range(size.strings):
        fill(bayes.totals[slot, 0, column], size.classes, 0.0)
    for c in range(size.classes):
        fill(model.suspicion[slot, c, 1], size.numbers, 0.0)
    for moment in range(3):
        fill(bayes.overall[slot, 0, moment], size.numbers, 0.0)
        for c in range(size.classes):
            fill(bayes.moments[slot, 0, c, moment], size.numbers, 0.0)
            bayes.classes[slot, 0, c].weight = bayes.classes[slot, 0, c].scale = 0.0
