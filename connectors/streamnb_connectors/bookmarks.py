"""The resume token of a source of files. `run` and `serve` share it, so one can take over."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .batch import Position
from .reader import Mark


class Bookmark(NamedTuple):
    current: int | None = None  # the inode of the file in hand
    # Each file's inode, path, mark, stamp, and perhaps `seen` and header. One without a path is forgotten.
    files: Sequence[Sequence[Any]] = ()
    ahead: Mark | None = None  # the end of the batch that starts here
    partial: bool = False  # it has only the files that changed, since a folder may hold thousands


def accumulate(tokens: Sequence[Any]) -> Bookmark:
    """One whole bookmark from these, which came in this order."""
    files: dict[int, Sequence[Any]] = {}
    for token in tokens:
        last = Bookmark(*token or ())
        files = files if last.partial else {}
        files |= {entry[0]: entry for entry in last.files}
    return Bookmark(last.current, [entry for entry in files.values() if entry[1]], last.ahead)


def adopted(positions: Mapping[str, Position], paths: Iterable[Path]) -> dict[str, Position]:
    """The positions, if they are bookmarks that name any of these files."""
    token = positions[""].token if "" in positions else None
    names = (
        {entry[1] for entry in Bookmark(*token).files} if isinstance(token, list | tuple) else set()
    )
    return {} if names.isdisjoint(map(os.path.abspath, paths)) else dict(positions)
