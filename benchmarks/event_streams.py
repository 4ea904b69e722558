"""Generated event streams. Each has ids, a rare class, and one reason why history matters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

START = 1_767_225_600  # 2026-01-01


class Stream(NamedTuple):
    table: pl.DataFrame
    ids: list[str]  # for the peers, which must be told
    delay: int | str


def _ids(draw: np.random.Generator, rows: int, count: int, skew: float = 1.0) -> np.ndarray:
    """Some ids are much busier than others."""
    busy = draw.lognormal(0, skew, count)
    return draw.choice(count, rows, p=busy / busy.sum())


def _spells(draw: np.random.Generator, ids: np.ndarray, share: float, length: float) -> np.ndarray:
    """Whether each event falls in a bad spell of its id. `length` is a share of the stream."""
    spell = np.arange(len(ids)) / len(ids) / length + draw.random(ids.max() + 1)[ids]
    return (draw.random((ids.max() + 1, int(1 / length) + 2)) < share)[ids, spell.astype(int)]


def _table(
    draw: np.random.Generator, seconds: float | None, odds: np.ndarray, **columns
) -> pl.DataFrame:
    if seconds:
        times = START + np.sort(draw.random(len(odds))) * seconds
        columns = {"time": (times * 1000).astype("M8[ms]")} | columns
    return pl.DataFrame(columns | {"label": 1 * (draw.logistic(size=len(odds)) < odds)})


def payments(rows: int, seed: int = 0) -> Stream:
    """Shops are taken over for a while, and stolen cards pay far more than their owners do."""
    draw = np.random.default_rng(seed)
    customer, shop = _ids(draw, rows, rows // 80), _ids(draw, rows, rows // 150)
    stolen = _spells(draw, customer, 0.02, 0.1) & (draw.random(rows) < 0.4)
    usual = draw.normal(3.3, 0.9, rows)[customer]
    amount = np.exp(draw.normal(usual + 1.8 * stolen, 0.4)).round(2)
    odds = -7 + 10 * stolen + 7.5 * _spells(draw, shop, 0.01, 0.3)
    table = _table(draw, 60 * 86_400, odds, customer=customer, shop=shop, amount=amount)
    return Stream(table, ["customer", "shop"], "3d")


def bursts(rows: int, seed: int = 0) -> Stream:
    """An afternoon of logins. An attack is a few dozen tries from one address within seconds."""
    draw = np.random.default_rng(seed)
    address, attack = _ids(draw, rows, rows // 20), np.zeros(rows, bool)
    for start in draw.integers(0, rows - 600, rows // 1000):
        tries = start + draw.integers(0, 600, draw.integers(5, 40))
        address[tries], attack[tries] = draw.integers(rows // 20), True
    columns = {"address": np.char.add("a", address.astype(str)), "user": _ids(draw, rows, 3000)}
    columns |= {"request": draw.permutation(rows), "bytes": draw.poisson(np.exp(5 + 0.03 * attack))}
    return Stream(_table(draw, 4 * 3600, -6.0 + 8 * attack, **columns), ["address", "user"], "10m")


def pairs(rows: int, seed: int = 0) -> Stream:
    """No times. Some pairs of a team and a resource are refused, and each alone says little."""
    draw = np.random.default_rng(seed)
    team, resource, badge = _ids(draw, rows, 60), _ids(draw, rows, 150), _ids(draw, rows, 5000)
    odds = (
        -4.5 + 5 * (draw.random((60, 150)) < 0.05)[team, resource] + draw.normal(0, 0.5, 60)[team]
    )
    table = _table(draw, None, odds, team=team, resource=resource, badge=badge)
    return Stream(table, ["team", "resource", "badge"], 200)


def new_devices(rows: int, seed: int = 0) -> Stream:
    """A known user on a device that they have never used is risky, and more so at night."""
    draw = np.random.default_rng(seed)
    user, stranger = _ids(draw, rows, rows // 60, 0.6), draw.random(rows) < 0.03
    own = draw.integers(0, 2000, (rows, 2))[user, draw.integers(0, 2, rows)]
    night = np.arange(rows) / rows * 30 % 1 < 0.25
    columns = {"user": user, "device": np.where(stranger, draw.integers(0, 2000, rows), own)}
    odds = -6 + 5.5 * stranger + 1.5 * night
    return Stream(_table(draw, 30 * 86_400, odds, **columns), ["user", "device"], "1d")


def useless_ids(rows: int, seed: int = 0) -> Stream:
    """Only the quantities matter. One id never repeats, and the others say nothing."""
    draw = np.random.default_rng(seed)
    age, x = draw.integers(18, 80, rows), draw.normal(size=rows)
    columns = {"order": np.char.add("o", draw.permutation(rows).astype(str)), "age": age, "x": x}
    columns |= {"clerk": _ids(draw, rows, 300), "account": _ids(draw, rows, 9000)}
    odds = -5 + 1.5 * x + np.abs(age - 45) / 12
    return Stream(_table(draw, 365 * 86_400, odds, **columns), ["order", "clerk", "account"], "2d")


def crowded(rows: int, seed: int = 0) -> Stream:
    """Fourteen id columns and twelve numbers. One machine's wear, and one of its readings, matter."""
    draw = np.random.default_rng(seed)
    columns = {f"code{n}": _ids(draw, rows, 200 + 90 * n) for n in range(13)}
    machine, fault = _ids(draw, rows, 80), draw.random(rows) < 0.015
    columns |= {f"reading{n}": draw.normal(100, 30, rows) for n in range(11)} | {"unit": machine}
    columns["torque"] = draw.normal(100, 30, 80)[machine] + draw.normal(10 * fault, 2)
    odds = -6 + 6 * fault + 5 * _spells(draw, machine, 0.04, 0.03)
    ids = [name for name in columns if name.startswith(("code", "unit"))]
    return Stream(_table(draw, 7 * 86_400, odds, **columns), ids, "30m")


GENERATORS: dict[str, Callable[..., Stream]] = {
    each.__name__: each for each in (payments, bursts, pairs, new_devices, useless_ids, crowded)
}


def terrain(rows: int, seed: int = 0) -> pl.DataFrame:
    """Hard, and without drift: 54 columns that describe a place on a map, and small patches of 7 classes."""
    draw = np.random.default_rng(seed)
    places = draw.random((rows, 2))

    def field(frequency: float, waves: int = 24) -> np.ndarray:
        phases = places @ draw.normal(0, frequency, (2, waves)) + draw.uniform(0, 6.3, waves)
        return np.cos(phases).sum(axis=1) / np.sqrt(waves / 2)

    numbers = [field(frequency) for frequency in (5, 4, 6, 8, 10, 14, 20, 30, 40, 60)]
    area = np.argmax([field(3) for _ in range(4)], axis=0)
    soil = np.argmax([field(9, 8) for _ in range(40)], axis=0)
    likings = zip((2, 2.3, 0, -1.5, -0.5, -0.6, -0.4), (1.2, 0, -1.6, -1.8, 0, -1, 2), strict=True)
    label = np.argmax([field(60) + base + slope * numbers[0] for base, slope in likings], axis=0)
    flags = [*(area == k for k in range(4)), *(soil == k for k in range(40))]
    columns = [*((300 * x).round() for x in numbers), *(1.0 * flag for flag in flags)]
    return pl.DataFrame({f"f{at}": column for at, column in enumerate(columns)} | {"label": label})
