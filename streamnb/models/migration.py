"""Brings a model of format 1 or 2 up to format 3."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamnb.kernels.bayes import WEIGHT
from streamnb.kernels.shapes import Array
from streamnb.storage import Sections


def upgraded_checkpoint(sections: Sections) -> Sections:
    """Formats 1 and 2 kept the decimal mark and the order of dates with the job."""
    header, arrays = upgraded(*sections["model"])
    job = sections["schema"][0] if "schema" in sections else {}
    spelling = {name: job[name] for name in ("decimal", "day_first") if name in job}
    return sections | {"model": ({**header, "reader": header["reader"] | spelling}, dict(arrays))}


def upgraded(
    header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> tuple[Mapping[str, Any], Mapping[str, Array]]:
    if "reader" in header:
        return header, arrays
    prior = header["parameters"].get("prior", ())
    state = {"classes": [label for label, _ in prior], "numbers": [], "strings": []}
    state |= header["state"] | {"columns_dropped": 0, "closed_until": 0}
    # Only the commands kept types. A column that was learned in Python gets the one that it had there.
    types, strings = dict(header["column_types"]), state["strings"]
    times = [name.removesuffix(".weekday") for name in strings if name.endswith(".weekday")]
    layout = list(types)
    for name, kind in [
        *((name, "text") for name in header["text_columns"]),
        *((name, "time") for name in times),
        *((name, "number") for name in state["numbers"]),
        *((name, "code") for name in strings),
    ]:
        if name.rpartition(".")[0] not in times:
            types.setdefault(name, kind)
    reader = {"types": types, "layout": layout, "decimal": None, "day_first": None}
    return {**header, "state": state, "reader": reader}, {**arrays, **_column_use(arrays)}


def _column_use(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """How many rows had each column, as far as the old arrays show it."""
    if "features.size" not in arrays:
        return {}
    rows = int(arrays["features.size"]["rows"][0])
    if "window.numbers" in arrays:
        held = max(min(rows, int(arrays["window.ring"]["length"][0])), 1)
        numbers = (~np.isnan(arrays["window.numbers"][:, :held])).mean(axis=1)
        strings = (arrays["window.cells"][arrays["window.first_cell"], :held] > 0).mean(axis=1)
    else:
        classes = arrays["bayes.classes"][:, 0]
        whole = classes["weight"].sum() or 1
        numbers = arrays["bayes.overall"][:, 0, WEIGHT].sum(axis=0) / whole
        strings = (arrays["bayes.totals"][:, 0] * classes["scale"][:, None]).sum(
            axis=(0, 2)
        ) / whole
    # No old column counts as sparse, so that the model predicts what it did.
    uses = [np.ceil(np.minimum(shares, 1) * rows) for shares in (numbers, strings)]
    return {
        "features.number_use": np.stack([uses[0], np.full(len(numbers), rows), rows + 1 - uses[0]]),
        "features.string_use": np.stack([uses[1], np.full(len(strings), rows)]),
    }
