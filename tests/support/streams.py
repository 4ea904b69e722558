"""Generated streams."""

import random

import numpy as np

WORDS = {"a": "sun warm beach sand 太阳", "b": "snow cold ski ice 下雪", "c": "rain wet mud fog"}


def mixed(rows, seed=0):
    """Pairs of features and label: numbers, categories, text and gaps, with a late class and column."""
    draw, stream = random.Random(seed), []
    for row in range(rows):
        label = draw.choice("abc" if row > rows // 3 else "ab")
        shift = "abc".index(label)
        features = {
            "x": round(draw.gauss(shift, 1), 3),
            "y": round(draw.gauss(0, 1 + shift), 3),
            "colour": draw.choice(["red", "green", "blue", "grey"][shift : shift + 3]),
            "note": " ".join(draw.choices(f"{WORDS[label]} the a of it is".split(), k=6)),
            "late": round(draw.gauss(-shift, 2), 3) if row > rows // 2 else None,
        }
        stream.append(
            ({k: v for k, v in features.items() if v is not None and draw.random() > 0.1}, label)
        )
    return stream


def labelled(rows, seed=0):
    return [{**x, "label": y} for x, y in mixed(rows, seed)]


def with_late_labels(rows, seed=0):
    """Events one second apart, and their labels up to a minute later, each list in order of time."""
    draw, events, labels = random.Random(seed), [], []
    for number, (x, y) in enumerate(mixed(rows, seed)):
        events.append({"id": number, "t": 1_700_000_000 + number, **x})
        if draw.random() < 0.9:
            labels.append(
                {"id": number, "t": 1_700_000_000 + number + draw.uniform(0, 60), "label": y}
            )
    return events, sorted(labels, key=lambda label: label["t"])


def fraud(rows, rate=0.002, seed=0):
    """Payments over 60 days. Only the frauds are reported, one to six days later."""
    draw = np.random.default_rng(seed)
    times = 1_700_000_000 + np.arange(rows) * (60 * 86_400 / rows)
    is_fraud = draw.random(rows) < rate
    amounts = np.exp(draw.normal(3 + 1.5 * is_fraud, 1)).round(2)
    abroad = draw.random(rows) < 0.1 + 0.5 * is_fraud
    columns = zip(times.tolist(), amounts.tolist(), abroad.tolist(), strict=True)
    events = [{"id": n, "time": t, "amount": a, "abroad": b} for n, (t, a, b) in enumerate(columns)]
    reports = [
        {
            "id": n,
            "time": float(times[n] + draw.uniform(1, 6) * 86_400),
            "label": "fraud",
            "reason": "chargeback",
        }
        for n in np.flatnonzero(is_fraud).tolist()
    ]
    return (
        events,
        sorted((r for r in reports if r["time"] <= times[-1]), key=lambda r: r["time"]),
        is_fraud.mean(),
    )


def one_by_one(model, stream):
    scores = []
    for x, y in stream:
        scores.append(model.predict_proba_one(x))
        model.learn_one(x, y)
    return scores


def trained(model, stream):
    for x, y in stream:
        model.learn_one(x, y)
    return model
