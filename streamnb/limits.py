"""Input past these limits is refused. `docs/input.md` lists them for users."""

MAX_CLASSES = 2_000
MAX_COLUMNS = 20_000
MAX_NESTING = 32
MAX_WEIGHT = 1e30
# Rows x columns, or rows x classes, that are worked on at once. Larger batches are cut up.
MAX_CELLS = 1 << 22
MAX_BODY_BYTES = 8 << 20
MAX_BODY_EVENTS = 10_000
MAX_EXPLAINED_EVENTS = 100
