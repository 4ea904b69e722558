"""What Python hands to a loop: rows, the steps to take on them, and room for the results."""

from typing import Annotated, NamedTuple

from .features import Input
from .shapes import Array, Shape, record

# A step's action is a set of these flags.
CLEAR = 1  # give the slot to another key
SCORE = 2
LEARN = 4
OBSERVE = 8  # the event joins the stream, and so the history of its ids
REVEAL = 16  # its label joins that history. LEARN does so too, unless the label was REVEALED.
REVEALED = 32
RETRACT = 64  # a label that was revealed `weight` seconds ago was wrong
ASK, ASKED = 128, 256  # the two halves of a step that must make room after its opinions are given
STEP = record(action="i8", row="i8", slot="i8", label="i8", weight="f8")

# The ensemble's opinions of an event: log probabilities, for up to `MOST_CLASSES` classes.
RECENT, TREES, BAYES, LINEAR, NETWORK, NEIGHBOURS, BOOSTED, PAIRS = range(8)
OPINIONS, MOST_CLASSES = 8, 31


class Work(NamedTuple):
    """`opinions` and `codes` are written when a row is scored, and read when it is learned."""

    rows: Input
    steps: Annotated[Array, Shape("steps", dtype=STEP)]
    out: Annotated[Array, Shape("rows", "classes")]
    times: Annotated[Array, Shape("rows")]
    opinions: Annotated[Array, Shape("rows", "classes", OPINIONS, dtype="f4")]
    codes: Annotated[Array, Shape("rows", "codes", dtype="u1")]
    # If a class is `asked` about: each column's effect on its log odds, numbers and strings in turn.
    asked: Annotated[Array, Shape("asked", dtype="i8")]
    effects: Annotated[Array, Shape("rows", "effects", dtype="f4")]
