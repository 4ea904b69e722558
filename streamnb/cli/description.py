"""What a model has learned, as text."""

from streamnb.models.model import Model
from streamnb.text import listed, printable

from .summary import column_lines


def description_text(model: Model) -> str:
    described = model.describe()
    learned = (
        f" that has learned {described['rows_learned']:,} rows"
        if "rows_learned" in described
        else ""
    )
    settings = ", ".join(
        f"{n}={v}" for n, v in described["settings"].items() if v not in (None, [], {})
    )
    head = [
        f"A model of kind {described['model']}{learned}",
        f"Classes: {listed([str(label) for label in described['labels']], 20) or 'none yet'}",
        printable(f"Settings: {settings}"),
        *column_lines(described["column_types"]),
    ]
    return "\n\n".join(["\n".join(head), *model.paragraphs(described)])
