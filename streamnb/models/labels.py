"""When two labels from different places name the same class."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, TypeVar

from streamnb.encoding.events import text_of

T = TypeVar("T")
_WHOLE = re.compile(r"(-?\d+)\.0+")


def label_text(label: Any) -> str:
    """One spelling for 1, "1" and "1.0", and one for True, "true" and "TRUE"."""
    text = unicodedata.normalize("NFKC", text_of(label)).strip()
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def by_label_text(values: Mapping[Any, T]) -> dict[str, T]:
    return {label_text(label): value for label, value in values.items()}
