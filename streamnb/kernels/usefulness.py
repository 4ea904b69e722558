"""Which columns the trees find useful. Wide trees and the neighbours look at those first."""

from typing import Annotated, NamedTuple

from .features import Features
from .jit import inline, kernel
from .shapes import Array, Shape

FAVOURITES = 32
_DECAY = 0.95  # at each ranking


class Usefulness(NamedTuple):
    """The gain that each column has brought the trees lately, beyond what chance would."""

    numbers: Annotated[Array, Shape("numbers")]
    strings: Annotated[Array, Shape("strings")]
    # The most useful columns, best first: a number's place, or -1 - a string's place.
    favourites: Annotated[Array, Shape(FAVOURITES, dtype="i8")]
    favourite_count: Annotated[Array, Shape(1, dtype="i8")]


@kernel
def rank_columns(useful: Usefulness, features: Features) -> None:
    size, favourites, count = features.size[0], useful.favourites, 0
    for column in range(size.numbers + size.strings):
        code = column if column < size.numbers else size.numbers - 1 - column
        if code >= 0:
            useful.numbers[code] = useful.numbers[code] * _DECAY + 1e-12
        else:
            useful.strings[-1 - code] = useful.strings[-1 - code] * _DECAY + 1e-12
        at, count = count, min(count + 1, FAVOURITES)
        while at and usefulness_of(useful, favourites[at - 1]) < usefulness_of(useful, code):
            if at < FAVOURITES:
                favourites[at] = favourites[at - 1]
            at -= 1
        if at < FAVOURITES:
            favourites[at] = code
    useful.favourite_count[0] = count


@inline
def usefulness_of(useful: Usefulness, code: int) -> float:
    return useful.numbers[code] if code >= 0 else useful.strings[-1 - code]
