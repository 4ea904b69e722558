"""The ensemble's recent members: trees and naive Bayes, with three small helpers, under a mixer."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from . import linear, mixer, neighbours, network
from .bayes import Bayes, count, note_evidence, weigh
from .features import Features
from .forest import tend
from .grow import is_due
from .maths import fill, quick_log, uniform
from .nodes import Forest, add_along, read_path, walk
from .shapes import Array, Shape, record
from .splits import Workshop
from .tails import FENCE, WEIGHTS, squash, tamed
from .usefulness import Usefulness, rank_columns
from .vectors import DOUBLES, greater, load, store
from .window import Window, lay_out, push
from .work import (
    ASKED,
    BAYES,
    LEARN,
    LINEAR,
    NEIGHBOURS,
    NETWORK,
    OBSERVE,
    RECENT,
    SCORE,
    TREES,
    Work,
)

_SMOOTHING = 3.0  # rows' worth of a parent's probabilities in each node's
_REVIEW_EVERY = 512  # rows between fresh looks at which columns are useful

_CERTAIN, _FEW = 0.02, 8.0
SAMPLE_ROWS = 256
NOTES = record(classes="i8", observed="i8", is_unsettled="?")


class Ensemble(NamedTuple):
    """The mixer's members are, in order: trees, naive Bayes layers, linear, network, votes."""

    features: Features
    bayes: Bayes
    window: Window
    forest: Forest
    shop: Workshop
    useful: Usefulness
    near: neighbours.Neighbours
    linear: linear.Linear
    network: network.Network
    mixer: mixer.Mixer
    notes: Annotated[Array, Shape(1, dtype=NOTES)]
    weighing: Annotated[Array, Shape(1, dtype=WEIGHTS)]
    fences: Annotated[Array, Shape("numbers", dtype=FENCE)]
    # The latest events, labelled or not, from which id columns are picked. Strings are hashes.
    sample_numbers: Annotated[Array, Shape(SAMPLE_ROWS, "numbers", fill=np.nan)]
    sample_strings: Annotated[Array, Shape(SAMPLE_ROWS, "strings", fill=np.nan)]
    logs: Annotated[Array, Shape("padded_classes", scratch=True)]
    answer: Annotated[Array, Shape("padded_classes", scratch=True)]


def take_in(model: Ensemble, work: Work, step: Any) -> None:
    features, notes = model.features, model.notes[0]
    if step.action & OBSERVE:
        numbers = model.sample_numbers[notes.observed % SAMPLE_ROWS]
        strings = model.sample_strings[notes.observed % SAMPLE_ROWS]
        for f in range(len(numbers)):
            numbers[f] = features.x[f]
        fill(strings, len(strings), np.nan)
        for t in range(features.hand[0].terms):
            strings[features.terms[t].column] = features.terms[t].hash >> np.uint64(12)
    # A late label that was all but certain teaches the mixer little, so few are asked about again.
    features.hand[0].stands_for, opinions = 1.0, work.opinions[step.row]
    is_late = (
        step.action & (LEARN | SCORE | OBSERVE | ASKED) == LEARN and features.size[0].rows > 2000
    )
    if is_late and step.label < len(opinions) and -_CERTAIN < opinions[step.label, RECENT] < 0:
        features.hand[0].stands_for = _FEW * (uniform(features.size[0].rows) < 1 / _FEW)


def count_event(model: Ensemble) -> None:
    model.notes[0].observed += 1


def prepare(model: Ensemble, slot: int) -> None:
    """Ask every member. A label that comes late asks again, as the members have moved on."""
    features, forest, answer = model.features, model.forest, model.answer
    size, inputs, trees = features.size[0], model.mixer.member_inputs, len(forest.trees)
    squash(features.x, model.fences, size.numbers)
    if size.classes and not features.hand[0].prepared:
        if size.strings:
            lay_out(model.window, features)
        for t in range(trees):
            root, path = forest.trees[t].root, forest.path[t]
            forest.path_length[t] = walk(forest.nodes, root, features.x, model.window.hand, path)
        if not features.hand[0].stands_for:
            return
        members = trees + len(model.bayes.layers)
        for member in range(members):
            if member < trees:
                fill(answer, size.classes, 0.0)
                read_path(forest, member, size.classes, _SMOOTHING, 1e-3, answer)
            else:
                weigh(model.bayes, features, 0, member - trees, answer)
            for c in range(size.classes):
                inputs[c, member] = answer[c]
        linear.predict(model.linear, features, model.bayes.overall[0, 0])
        network.predict(model.network, features, model.linear.standard)
        for c in range(size.classes):
            inputs[c, members] = model.linear.probabilities[c]
            inputs[c, members + 1] = model.network.probabilities[c]
        neighbours.vote(model.near, model.window, features, inputs, members + 2)
        mixer.mix(model.mixer, model.bayes, size, members + 2 + neighbours.VOTES)
        features.hand[0].prepared = True


def opine(model: Ensemble, work: Work, row: int) -> None:
    """The mixer's answer, and those of the members with long memories. None is ever exactly 0."""
    classes, opinions, trees = (
        model.features.size[0].classes,
        work.opinions[row],
        model.forest.trees,
    )
    mixer.blend(model.mixer, classes, model.answer)
    linear_at = len(trees) + len(model.bayes.layers)
    mean_at, first_long = linear_at + 2 + neighbours.VOTES, 0
    while trees[first_long].window < 1000:
        first_long += 1
    classes = classes if classes <= len(opinions) else 0
    for c in range(0, classes, DOUBLES):
        store(model.logs, c, quick_log(greater(load(model.answer, c), 1e-300)))
    for c in range(classes):
        logs, whole = model.mixer.member_inputs[c], 0.0
        for t in range(first_long, len(trees)):
            whole += logs[t]
        opinions[c, RECENT] = model.logs[c] - 1e-6
        opinions[c, TREES] = logs[mean_at] + whole / (len(trees) - first_long)
        opinions[c, BAYES] = logs[mean_at] + logs[linear_at - 1]
        opinions[c, LINEAR] = logs[mean_at] + logs[linear_at]
        opinions[c, NETWORK] = logs[mean_at] + logs[linear_at + 1]
        opinions[c, NEIGHBOURS] = logs[mean_at] + logs[mean_at - 1]


def score(model: Ensemble, slot: int, out: Array) -> None:
    for c in range(model.features.size[0].classes):
        out[c] = model.answer[c]


def blame(model: Ensemble, asked: int, scores: Array, effects: Array) -> None:
    note_evidence(model.bayes, model.features.size[0], asked, scores, effects)


def learn(model: Ensemble, slot: int, label: int, weight: float) -> None:
    features, forest, window, notes = model.features, model.forest, model.window, model.notes[0]
    size = features.size[0]
    weight, pull = tamed(model.weighing[0], weight)  # gradient steps go by the pull
    if notes.classes:
        if label < notes.classes and features.hand[0].stands_for:
            pull *= features.hand[0].stands_for
            mixer.train(model.mixer, size, notes.classes, label, pull)
            gentle = pull if pull < 1 else math.sqrt(pull)  # plain descent overshoots
            network.train(model.network, features, model.linear.standard, label, gentle)
            linear.train(model.linear, features, label, pull)
        for t in range(len(forest.trees)):
            add_along(forest, forest.path[t], forest.path_length[t], label, weight)
    features.hand[0].prepared, notes.classes = False, size.classes
    for layer in range(len(model.bayes.layers)):
        count(model.bayes, features, 0, layer, label, weight)
    if size.strings:
        lay_out(window, features)
    push(window, features, label, weight)
    for t in range(len(forest.trees)):
        if forest.trees[t].grown or is_due(forest.trees[t], size.rows):
            tend(forest, model.shop, window, features, model.useful, t)
    early = size.rows <= 16 or (size.rows < _REVIEW_EVERY and size.rows % 32 == 0)
    first = size.rows - 1
    if early or size.rows % _REVIEW_EVERY == 0 or notes.is_unsettled:
        notes.is_unsettled = False
        rank_columns(model.useful, features)
        neighbours.choose_axes(model.near, window, features, model.useful)
        first = max(size.rows - neighbours.MEMORY, 0)
    neighbours.remember(model.near, window, first, size.rows)
