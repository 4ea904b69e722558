"""Finds where a followed file's lines have gone, after a rename, a copy or compression."""

import contextlib
import os
import re
from pathlib import Path

from .errors import ConnectorError
from .files import open_reader
from .formats.base import Dialect
from .reader import COMPRESSIONS, Mark, Shorter

_NUMBER = re.compile(r"([.-]\d+)+$")


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in COMPRESSIONS else path


def original(path: Path) -> Path:
    """`events.log`, for `events.log.2.gz` and `events.log-20260301`."""
    return path.with_name(_NUMBER.sub("", uncompressed(path).name) or path.name)


def reached(path: Path, mark: Mark, dialect: Dialect) -> Mark | None:
    """The mark, if this file has what was read up to it. A copy made sooner gives its own end."""
    with contextlib.suppress(ConnectorError, OSError, ValueError):
        reader = open_reader(path, dialect, named=False)
        with reader.file, contextlib.suppress(Shorter):
            reader.skip_to(mark)
        return reader.mark()
    return None


class Folder:
    """A folder's files at one moment."""

    def __init__(self, path: Path) -> None:
        self.by_inode: dict[int, Path] = {}
        self._copies: dict[Path, list[Path]] = {}
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            for entry in filter(os.DirEntry.is_file, entries):
                self.by_inode[entry.inode()] = file = Path(entry)
                if original(file) != file:
                    self._copies.setdefault(original(file), []).append(file)

    def copies(self, path: Path) -> list[Path]:
        """The rotated files that came from this one, oldest first."""
        return sorted(self._copies.get(original(path), []), key=_changed_at)


def _changed_at(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
