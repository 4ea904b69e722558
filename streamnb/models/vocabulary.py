"""Keeps the vocabulary within its caps, and reads names out of it."""

import numpy as np

from streamnb.features.rows import ranges
from streamnb.kernels.features import NAME_BYTES, Features
from streamnb.kernels.shapes import Array


def is_live(features: Features) -> Array:
    """Which entries in use belong to a key that is still held. Entry 0 stands for "unknown"."""
    entries = features.entries[: features.size["values"][0]]
    live: Array = entries["generation"] == features.generation[entries["slot"]]
    live[0] = False
    return live


def survivors(features: Features, spare: int = 1) -> Array:
    """Which entries stay when columns without `spare` room are cut to half of their caps.

    The heaviest stay, but so do the latest: a column full of old favourites must still be able to
    learn a new one.
    """
    keep = is_live(features)
    entries = features.entries[: len(keep)]
    for column in np.flatnonzero(features.columns["held"] + spare > features.columns["cap"]):
        cap = features.columns["cap"][column]
        members = np.flatnonzero(keep & (entries["column"] == column))
        if cap and len(members) > cap // 2:
            newest_first = members[np.argsort(-entries["last_row"][members], kind="stable")]
            others = newest_first[cap // 8 :]
            heaviest_first = others[np.argsort(-entries["weight"][others], kind="stable")]
            keep[heaviest_first[cap // 2 - cap // 8 :]] = False
    keep[0] = True
    return keep


def half_of(features: Features) -> Array:
    """Which entries stay when the budget is reached: the latest and the heaviest, up to half of it."""
    keep, allowance = is_live(features), features.allowance[0]
    live = np.flatnonzero(keep)
    entries = features.entries[live]
    by_age, by_weight = (
        np.argsort(np.argsort(-entries[field], kind="stable")) for field in ("last_row", "weight")
    )
    best_first = np.argsort(np.minimum(3 * by_age, by_weight), kind="stable")
    spent = np.cumsum(entries["length"][best_first] + allowance["value_bytes"])
    keep[live[best_first[spent > allowance["bytes"] // 2]]] = False
    keep[0] = True
    return keep


def is_over_budget(features: Features, new_terms: Array) -> bool:
    size, allowance = features.size[0], features.allowance[0]
    letters = size["bytes"] + np.minimum(new_terms["end"] - new_terms["start"], NAME_BYTES).sum()
    spent = (size["values"] + len(new_terms)) * allowance["value_bytes"] + letters
    return bool(spent > allowance["bytes"])


def recount(features: Features, values: int) -> None:
    """Bring sizes, names and tallies in line after the entries were compacted to `values`."""
    entries = features.entries[1:values]
    lengths = entries["length"].astype(np.int64)
    names = features.names[ranges(entries["name"], lengths)]
    features.names[: len(names)] = names
    entries["name"] = np.cumsum(lengths) - lengths
    features.size["values"], features.size["bytes"] = values, len(names)
    features.columns["held"] = np.bincount(entries["column"], minlength=len(features.columns))
    cells = entries["slot"] * features.distinct.shape[1] + entries["column"]
    features.distinct.reshape(-1)[:] = np.bincount(cells, minlength=features.distinct.size)


def name_of(features: Features, entry: int) -> str:
    record = features.entries[entry]
    raw = features.names[record["name"] : record["name"] + record["length"]].tobytes()
    name = raw.decode(errors="ignore")
    if len(raw) == NAME_BYTES:
        name += f"… #{record['hash'] % 0x10000:04x}"
    column = features.columns[record["column"]]
    return name.lower() if column["is_text"] and not column["is_bag"] else name
