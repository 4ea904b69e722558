"""ID3 by recursion, trying every split. Rows are triples of features, label and weight."""

import math
from collections import Counter
from itertools import pairwise


def counts(rows):
    tally = Counter()
    for _, label, weight in rows:
        tally[label] += weight
    return tally


def _cost(rows):
    tally = counts(rows)
    return -sum(count * math.log2(count / tally.total()) for count in tally.values())


def _branch(threshold, value):
    return value if threshold is None else value > threshold


def _candidates(rows, name):
    values = sorted({x[name] for x, _, _ in rows if name in x})
    if len(values) > 1 and isinstance(values[0], str):
        return [None]
    return [(low + high) / 2 for low, high in pairwise(values)]


def grow(rows, names, depth):
    node, best = {"counts": counts(rows), "children": {}}, -1
    for name in names if depth and len(node["counts"]) > 1 else ():
        present = [row for row in rows if name in row[0]]
        for threshold in _candidates(rows, name):
            groups = {}
            for row in present:
                groups.setdefault(_branch(threshold, row[0][name]), []).append(row)
            gain = (_cost(present) - sum(map(_cost, groups.values()))) / node["counts"].total()
            if gain > best + 1e-10:
                best, chosen = gain, groups
                node |= {"feature": name, "threshold": threshold, "gain": gain}
    if best > -1:
        node["children"] = {
            branch: grow(group, names, depth - 1) for branch, group in chosen.items()
        }
    return node


def probabilities(node, x, classes):
    shares = dict.fromkeys(classes, 1 / len(classes))
    while node is not None:
        shares = {
            c: (node["counts"][c] + shares[c]) / (node["counts"].total() + 1) for c in classes
        }
        goes_on = node["children"] and node["feature"] in x
        node = (
            node["children"].get(_branch(node["threshold"], x[node["feature"]]))
            if goes_on
            else None
        )
    return shares
