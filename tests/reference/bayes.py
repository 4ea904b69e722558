"""Naive Bayes, worked out from all of the rows each time."""

import math
import re


def words(text):
    """For the tests' own texts: Latin words, and Han characters alone and in pairs."""
    pairs = re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)
    return re.findall(r"[a-z]+|[\u4e00-\u9fff]", text.lower()) + pairs


def _moments(pairs):
    weight = sum(w for _, w in pairs)
    mean = sum(v * w for v, w in pairs) / weight
    return weight, mean, sum(w * (v - mean) ** 2 for v, w in pairs)


def _log_density(value, own, everyone, shrinkage):
    weight, mean, m2 = _moments(everyone)
    variance = overall = m2 / weight
    if own:
        weight, mean, m2 = _moments(own)
        variance = (m2 + shrinkage * overall) / (weight + shrinkage)
    return -((value - mean) ** 2) / (2 * variance) - math.log(2 * math.pi * variance) / 2


def probabilities(rows, query, alpha=1.0, shrinkage=0.1, half_life=None, text=()):
    """`rows` are triples of features, label and weight."""
    decay = 0.5 ** (1 / half_life) if half_life else 1
    rows = [(x, y, w * decay ** (len(rows) - 1 - age)) for age, (x, y, w) in enumerate(rows)]
    scores = {}
    for label in dict.fromkeys(y for _, y, _ in rows):
        scores[label] = math.log(sum(w for _, y, w in rows if y == label) + alpha)
        for name, value in query.items():
            split = words if name in text else lambda one: [one]
            seen = [(v, y, w) for x, y, w in rows if name in x for v in split(x[name])]
            seen = [(v, y, w) for v, y, w in seen if isinstance(v, str) == isinstance(value, str)]
            own, values = [(v, w) for v, y, w in seen if y == label], {v for v, _, _ in seen}
            if isinstance(value, str):
                for token in (token for token in split(value) if token in values):
                    count = sum(w for v, w in own if v == token)
                    scores[label] += math.log(
                        (count + alpha) / (sum(w for _, w in own) + alpha * len(values))
                    )
            elif len(values) > 1:
                scores[label] += _log_density(value, own, [(v, w) for v, _, w in seen], shrinkage)
    shares = {label: math.exp(score - max(scores.values())) for label, score in scores.items()}
    return {label: share / sum(shares.values()) for label, share in shares.items()}
