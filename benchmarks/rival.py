"""The usual way to score an event stream: history features made by hand, and LightGBM, retrained.

As a program it scores a whole file: python -m benchmarks.rival FILE OUT DELAY ID...
"""

import sys

import lightgbm
import numba
import numpy as np
import polars as pl

from streamnb.config import seconds_in

WEEK = 7 * 86_400
SETTINGS = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 31, "verbose": -1}
SETTINGS |= {"min_sum_hessian_in_leaf": 1, "num_threads": 1}
_KEEPS = np.array([0.5, 0.9, 0.999])


@numba.njit(cache=True)
def _history(ids, times, numbers, labels, delay, half_lives):
    """For each event, what a feature store would know of its id at that moment."""
    count, rates = ids.max() + 1, np.log(2) / half_lives
    events, seen, told = np.zeros((count, 3)), np.full(count, np.nan), np.zeros(count)
    tallies, moments = np.zeros((count, 2, 7)), np.zeros((count, numbers.shape[1], 3))
    out, arrived, positives = np.full((len(ids), 11 + 2 * numbers.shape[1]), np.nan), 0, 0.0
    for row in range(len(ids)):
        while arrived < row and times[arrived] + delay <= times[row]:
            who, when = ids[arrived], times[arrived] + delay
            for k in range(6):
                keep = np.exp((told[who] - when) * rates[k]) if k < 3 else _KEEPS[k - 3]
                tallies[who, 0, k], tallies[who, 1, k] = (
                    tallies[who, 0, k] * keep,
                    tallies[who, 1, k] * keep,
                )
            tallies[who, labels[arrived]] += 1
            told[who], positives, arrived = when, positives + labels[arrived], arrived + 1
        who, now, base = ids[row], times[row], (positives + 1) / (arrived + 2)
        for k in range(6):
            fade = np.exp((told[who] - now) * rates[k]) if k < 3 else 1.0
            odds = (tallies[who, 1, k] * fade + 2 * base) / (
                tallies[who, 0, k] * fade + 2 - 2 * base
            )
            out[row, k] = np.log(odds * (1 - base) / base)
        out[row, 6], out[row, 7] = tallies[who, 0, 6] + tallies[who, 1, 6], now - seen[who]
        for k in range(3):
            out[row, 8 + k] = (
                events[who, k] * np.exp(-out[row, 7] * rates[k]) if events[who, k] else 0
            )
            events[who, k] = out[row, 8 + k] + 1
        seen[who] = now
        for f in range(numbers.shape[1]):
            x, (n, mean, m2) = numbers[row, f], moments[who, f]
            if n > 1 and m2 > 0 and mean:
                out[row, 11 + 2 * f], out[row, 12 + 2 * f] = (x - mean) / np.sqrt(m2 / n), x / mean
            moments[who, f] = n + 1, mean + (x - mean) / (n + 1), m2 + (x - mean) ** 2 * n / (n + 1)
    return out


def scores(
    table: pl.DataFrame, ids: list[str], delay: int | str, history: bool, start: int = 0
) -> np.ndarray:
    """Each row's score from `start` on. Half-lives and retraining shrink to suit a short stream."""
    rows, labels = len(table), table["label"].to_numpy()
    numbers = table.drop("label", "time", *ids, strict=False).cast(pl.Float64).to_numpy()
    numbers = numbers.reshape(rows, -1) if numbers.size else np.zeros((rows, 0))
    codes = [table[name].rank("dense").fill_null(0).to_numpy().astype(np.int64) for name in ids]
    parts, times, every = [numbers], np.arange(rows, dtype=float), 1500.0
    half_lives = np.array([100.0, 1500.0, 20_000.0])
    if "time" in table.columns:
        moments = (
            table["time"].str.to_datetime() if table["time"].dtype == pl.String else table["time"]
        )
        times = moments.dt.epoch("ms").to_numpy() / 1000
        parts += [moments.dt.hour().to_numpy(), moments.dt.weekday().to_numpy()]
        every = min(WEEK, (times[-1] - times[0]) / 8)
        half_lives = np.array([3600, 86_400, 2 * WEEK]) * every / WEEK
    late = float(seconds_in("delay", delay) if isinstance(delay, str) else delay)
    if history:
        parts += [_history(code, times, numbers, labels, late, half_lives) for code in codes]
    X, out = np.column_stack(parts if history else codes + parts), np.zeros(rows)
    for moment in np.arange(times[start], times[-1] + 1e-9, every):
        first, end, known = np.searchsorted(times, [moment, moment + every, moment - late])
        train = slice(max(known - (150_000 if history else 300_000), 0), known)
        if labels[train].any() and end > first:
            categories = [] if history else list(range(len(ids)))
            data = lightgbm.Dataset(X[train], labels[train], categorical_feature=categories)
            out[first:end] = lightgbm.train(SETTINGS, data, 200).predict(
                X[first:end], num_threads=1
            )
    return out


if __name__ == "__main__":
    path, out, delay, *names = sys.argv[1:]
    late = int(delay) if delay.isdigit() else delay
    pl.DataFrame(
        {"probability": scores(pl.read_csv(path), names, late, history=True)}
    ).write_parquet(out)
