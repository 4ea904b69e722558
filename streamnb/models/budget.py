"""How `max_megabytes` is shared out.

Every limit follows from what has been learned, never from how the rows were cut into batches.
"""

from streamnb.kernels.vectors import DOUBLES, padded

COLUMNS = 0.5  # for everything that grows with columns, classes and keys
TREES = 0.2  # the part of that which trees' nodes may take
WITH_VALUES = 0.7  # for the same, together with categories and words
VALUES = 0.4  # the most for categories and words alone
# The ensemble's long memory has shares of its own.
IDS, PAIRS, WINDOW, BOOSTED = 0.1, 0.03, 0.12, 0.02
FEWEST_COLUMNS = DOUBLES  # a model keeps so many, whatever its budget


def room_for(counts: dict[str, int]) -> dict[str, int]:
    """The lengths of the axes that hold so many classes and columns. They grow in small steps."""
    room = {axis: padded(n, 1 << max(n.bit_length() - 3, 0)) for axis, n in counts.items()}
    return room | {"classes": max(room["classes"], 2), "numbers": padded(room["numbers"], DOUBLES)}
