"""The state folder: its lock, and the two newest checkpoints."""

from pathlib import Path

import filelock

from streamnb import storage
from streamnb.errors import SettingsError, StreamNBError
from streamnb.storage import Sections


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_dir():
            raise SettingsError(f"--state needs a folder, and {path} is a file")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds events
        self._lock = filelock.FileLock(path / "lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise StreamNBError(
                f"another streamnb process is using the state folder {path}"
            ) from None
        for leftover in path.glob(".checkpoint-*.partial"):
            leftover.unlink()
        self.number = 0  # of the checkpoint that was read or written last

    def read(self) -> Sections | None:
        """The newest whole checkpoint, or None if there has never been one."""
        if not storage.checkpoints_in(self.path):
            return None
        path, sections = storage.read_checkpoint(self.path)
        self.number = _number(path)
        return sections

    def write(self, sections: Sections) -> int:
        """Add a checkpoint, and keep one more: the last known to be whole. Returns its number."""
        others = storage.checkpoints_in(self.path)
        kept, number = self.number, max(map(_number, others), default=0) + 1
        storage.write_sections(self._file(number), sections)
        self.number = number
        for path in others:
            if _number(path) != kept:
                path.unlink()
        return kept

    def _file(self, number: int) -> Path:
        return self.path / f"checkpoint-{number:010}.snb"

    @property
    def newest(self) -> Path:
        return self._file(self.number)

    def close(self) -> None:
        self._lock.release()


def _number(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])
