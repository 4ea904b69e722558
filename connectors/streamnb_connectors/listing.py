"""Which files a daemon's paths, folders and globs name at present."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

from .files import WILD, identity_of, names_of, stamp_of

log = logging.getLogger("streamnb")

_MISSING_IS_STUCK_AFTER = 10.0  # seconds; a rotation leaves a gap


class Listing:
    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = list(map(os.path.abspath, patterns))
        self.is_of_many = len(patterns) > 1 or any(Path(p).is_dir() or "*" in p for p in patterns)
        fixed = (WILD.split(p, 1)[0] + "/" * os.path.isdir(p) for p in self.patterns)
        self.folders = [Path(os.path.dirname(start)) for start in fixed]
        self._problem: str | None = None
        self._well_at = self._taken_at = time.monotonic()
        self._is_first = True
        self._paths: dict[str, Path] = {}  # making them anew would be most of a listing's time
        self.stamps: dict[int, tuple[int, int]] = {}  # at the last listing

    def take(self) -> dict[int, Path]:
        """By inode."""
        listed, names, problem, self.stamps = dict[int, Path](), {}, None, {}
        for pattern in self.patterns:
            try:
                paths = names_of(pattern)
            except OSError as error:
                paths, problem = [], f"cannot list {pattern}: {error.strerror}"
            for name in paths:
                try:
                    facts = os.stat(name)
                except OSError:  # removed while being listed
                    continue
                listed[inode := identity_of(facts)] = self._paths.get(name) or Path(name)
                self.stamps[inode], names[name] = stamp_of(facts), listed[inode]
            # A folder or a glob may have no files for a while, but its folder must be there.
            fixed, *wild = WILD.split(pattern, 1)
            if not paths and not os.path.isdir(os.path.dirname(fixed) if wild else pattern):
                problem = f"there is no file at {pattern}"
        self._paths, self._taken_at = names, time.monotonic()
        if problem and self._is_first:
            log.warning("So far %s; waiting for it", problem)
        if not self._problem:
            self._well_at = self._taken_at
        self._problem, self._is_first = problem, False
        return listed

    def covers(self, path: Path) -> bool:
        """Whether a file at this path would be listed."""
        return any(p in (str(path), str(path.parent)) or path.match(p) for p in self.patterns)

    def is_in_its_folders(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.folders))

    def trouble(self) -> str | None:
        return self._problem if self._taken_at - self._well_at > _MISSING_IS_STUCK_AFTER else None
