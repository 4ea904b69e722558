"""The default model: trees and naive Bayes, with three small helpers, under an online mixer."""

import math
from typing import Annotated, NamedTuple

from . import linear, mixer, neighbours, network
from .bayes import Bayes, count, weigh
from .features import Features
from .forest import tend
from .grow import is_due
from .maths import fill
from .nodes import Forest, add_along, read_path, walk
from .shapes import Array, Shape, record
from .splits import Workshop
from .usefulness import Usefulness, rank_columns
from .window import Window, lay_out, push

_SMOOTHING = 3.0  # rows' worth of a parent's probabilities in each node's
_REVIEW_EVERY = 512  # rows between fresh looks at which columns are useful

NOTES = record(usual_weight="f8", classes="i8")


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
    answer: Annotated[Array, Shape("padded_classes", scratch=True)]


def prepare(model: Ensemble, slot: int) -> None:
    """Ask every member. A label that comes late asks again, as the members have moved on."""
    features, forest, answer = model.features, model.forest, model.answer
    size, inputs, trees = features.size[0], model.mixer.member_inputs, len(forest.trees)
    if size.classes and not features.hand[0].prepared:
        if size.strings:
            lay_out(model.window, features)
        for t in range(trees):
            root, path = forest.trees[t].root, forest.path[t]
            forest.path_length[t] = walk(forest.nodes, root, features.x, model.window.hand, path)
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


def score(model: Ensemble, slot: int, out: Array) -> None:
    mixer.blend(model.mixer, model.features.size[0].classes, out)


def learn(model: Ensemble, slot: int, label: int, weight: float) -> None:
    features, forest, window, notes = model.features, model.forest, model.window, model.notes[0]
    size = features.size[0]
    # Gradient steps go by a weight's size beside the others', whatever their unit.
    notes.usual_weight += (weight - notes.usual_weight) / min(size.rows, 1000)
    pull = weight / notes.usual_weight
    if features.hand[0].prepared:
        if label < notes.classes:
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
    if early or size.rows % _REVIEW_EVERY == 0:
        rank_columns(model.useful, features)
        neighbours.choose_axes(model.near, window, features, model.useful)
        first = max(size.rows - neighbours.MEMORY, 0)
    neighbours.remember(model.near, window, first, size.rows)
