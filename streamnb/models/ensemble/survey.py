"""Says from the latest events which columns could be ids, and which are quantities."""

from typing import Any, NamedTuple

import numpy as np

from streamnb.kernels.shapes import Array


class Survey(NamedTuple):
    """Each list has the likeliest first."""

    numbers: dict[str, float]  # each numeric column's median
    categories: list[str]
    ids: list[str]
    quantities: list[str]


def _distinct(ranked: Array) -> Array:
    counts: Array = (np.diff(ranked, axis=0) > 0).sum(axis=0) + (ranked[0] == ranked[0])
    return counts


def survey(learner: Any, events: int, has_times: bool) -> Survey:
    """Only the values count. A column's name just settles ties."""
    state, types = learner.state, learner.reader.types
    numbers = np.roll(state.sample_numbers[:events], -state.notes["observed"][0], axis=0)
    ranked, strings = np.sort(numbers, axis=0), np.sort(state.sample_strings[:events], axis=0)
    present, distinct = np.count_nonzero(ranked == ranked, axis=0), _distinct(ranked)
    medians = ranked[present // 2, np.arange(len(present))] if len(ranked) > 1 else ranked[0]
    is_whole = ~(numbers != np.floor(numbers)).any(axis=0, where=numbers == numbers)
    counts_up = (np.diff(numbers, axis=0) > 0).all(axis=0)  # a row number, or a time
    words, have_words = _distinct(strings), np.count_nonzero(strings == strings, axis=0)
    # The recent trees follow a column of few values well enough, unless its pace in time matters.
    fewest = 3 if has_times else 16
    found, ids, quantities = Survey({}, [], [], []), [], []
    for name, f in learner.numbers.items():
        if 20 * present[f] >= len(ranked):
            found.numbers[name] = float(medians[f])
        if types.get(name) == "number" and name in found.numbers and not counts_up[f]:
            ids += [(-distinct[f], name)] * bool(is_whole[f] and distinct[f] >= fewest)
            quantities += [(is_whole[f], -distinct[f], name)] * bool(distinct[f] >= 8)
    for name, s in learner.strings.items():
        if 20 * have_words[s] >= len(ranked) and types.get(name) not in ("text", "tags", "number"):
            found.categories.append(name)
            ids += [(-8 * words[s], name)] * bool(name in types and words[s] >= fewest)
    found.ids.extend(name for *_, name in sorted(ids))
    found.quantities.extend(name for *_, name in sorted(quantities))
    return found


def likeness_within_ids(values: Array, ids: list[int], quantities: list[int]) -> Array:
    """For each quantity, how alike it is in one id's successive rows, for the best of the ids."""
    ranks = values[:, quantities].argsort(axis=0, kind="stable").argsort(axis=0) / len(values) - 0.5
    best = np.zeros(len(quantities))
    for column in ids:
        order = values[:, column].argsort(kind="stable")
        repeats = np.flatnonzero(np.diff(values[order, column]) == 0)
        products = (ranks[order[repeats]] * ranks[order[repeats + 1]]).sum(axis=0)
        others = np.array(quantities) != column
        best = np.maximum(best, 12 * products / (len(repeats) + 200) * others)
    return best
