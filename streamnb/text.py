"""Plain text for the terminal."""

import math
import re
from collections.abc import Iterable, Sequence

lazy from rich.cells import cell_len

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def table(rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """Aligned columns: the first `left` to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            c + gap if at < left else gap + c
            for at, (c, gap) in enumerate(zip(row, gaps, strict=True))
        )
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def duration(seconds: float) -> str:
    """As settings spell it, rounded up."""
    unit, size = next(
        ((u, s) for u, s in (("d", 86_400), ("h", 3600), ("m", 60)) if seconds >= 3 * s), ("s", 1)
    )
    return f"{math.ceil(seconds / size)}{unit}"
