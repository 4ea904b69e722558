"""Finds where a followed file's lines have gone, after a rename, a copy or compression."""

import contextlib
import os
import re
from collections.abc import Container
from pathlib import Path

from .errors import ConnectorError
from .files import identity_of, open_reader
from .formats.base import Dialect
from .reader import COMPRESSIONS, Mark, Shorter

_SUFFIX = re.compile(r"([.-]\d+|_\d{8}|_\d{4}-\d+)([._:T-]\d+)*Z?$")
# Before the extension, a bare number after a dash is more likely a shard's, so it must be a date.
_INFIX = re.compile(r"([._-]\d{4}-?\d\d(-?\d\d)?([._:T-]?\d+)*Z?|\.\d{1,4})(?=\.[A-Za-z]\w*$)")


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in COMPRESSIONS else path


def original(path: Path, followed: Container[str] = ()) -> Path:
    """`e.log`, for `e.log.2.gz` and `e.log.2026-03-01_10`.

    Also for `e.2026-03-01.log`, if `e.log` is there or is followed. Else that is a file of its own.
    """
    name = uncompressed(path).name
    if (stem := _SUFFIX.sub("", name)) != name:
        return path.with_name(stem or path.name)
    plain = path.with_name(_INFIX.sub("", name) or name)
    return (
        plain
        if plain.name == name or str(plain) in followed or plain.exists()
        else path.with_name(name)
    )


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

    def __init__(self, path: Path, followed: Container[str]) -> None:
        self.followed = followed
        self.by_inode: dict[int, Path] = {}
        self._copies: dict[Path, list[Path]] = {}
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            for entry in filter(os.DirEntry.is_file, entries):
                with contextlib.suppress(FileNotFoundError):
                    self.by_inode[identity_of(entry.stat())] = file = Path(entry)
                    if (origin := original(file, followed)) != file:
                        self._copies.setdefault(origin, []).append(file)

    def copies(self, path: Path) -> list[Path]:
        """The rotated files that came from this one, oldest first."""
        return sorted(self._copies.get(original(path, self.followed), []), key=_age)


def _age(path: Path) -> tuple[int, list[int]]:
    """Files that changed in the same tick go by name: dates rise with time, and counts fall."""
    numbers = list(map(int, re.findall(r"\d+", path.name)))
    order = numbers if max(numbers, default=0) > 999 else [-number for number in numbers]
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns, order
    return 0, order
