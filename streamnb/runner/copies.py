"""Dated copies of the model, and the request that puts one back.

A copy is a second name for a checkpoint's file, so making one writes nothing. Copies thin out with
age: the gap between two is about half of their age.
"""

import datetime
import math
import os
import time
from pathlib import Path

from streamnb import storage
from streamnb.errors import SettingsError

_NAME = "model-%Y-%m-%dT%H-%M-%S.%fZ"


def dated_copies(state: Path) -> dict[Path, float]:
    """Each copy with its time in seconds since 1970, oldest first."""
    return {
        path: datetime.datetime.strptime(path.stem, _NAME).replace(tzinfo=datetime.UTC).timestamp()
        for path in sorted(state.glob("model-????-??-??T??-??-??.??????Z.snb"))
    }


def keep_a_copy(checkpoint: Path, seconds: float, most_bytes: float) -> None:
    """The oldest copy within `seconds` stays for as long as the disk budget has room for two."""
    now, folder = time.time(), checkpoint.parent
    if seconds and most_bytes:
        checkpoint_time = datetime.datetime.fromtimestamp(now, datetime.UTC)
        _link(checkpoint, folder / f"{checkpoint_time:{_NAME}}.snb")
    copies = dated_copies(checkpoint.parent)
    recent = [path for path, made in copies.items() if now - made <= seconds]
    kept = list(copies)[-len(recent) - 1 :] if seconds else []  # one more covers the span's start
    for coarseness in 0.25, 0.5, 1, 2, 4, 16, 256:
        first_in_span: dict[tuple[int, float], Path] = {}
        for path in kept[1:-1]:
            doublings = math.floor(math.log2(max(now - copies[path], 1e-3) * coarseness))
            key = (
                doublings // max(int(coarseness), 1),
                copies[path] // 2.0**doublings * (coarseness < 1),
            )
            first_in_span.setdefault(key, path)
        kept = list(dict.fromkeys([*kept[:1], *first_in_span.values(), *kept[-1:]]))
        if sum(path.stat().st_size for path in kept) <= most_bytes:
            break
    while sum(path.stat().st_size for path in kept) > most_bytes:
        kept.pop()
    for path in copies.keys() - set(kept):
        path.unlink()


def _link(source: Path, target: Path) -> None:
    partial = target.with_name(f".{target.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        os.link(source, partial)
    except OSError:  # some file systems have no links
        source.copy(partial, preserve_metadata=True)
    partial.replace(target)
    storage.sync_folder(target.parent)


def request_rollback(state: Path, moment: float) -> Path:
    """Leave the last copy from before this time for the job to take up. Returns that copy."""
    earlier = [path for path, made in dated_copies(state).items() if made <= moment + 1e-6]
    if not earlier:
        raise SettingsError(
            f"{state} has no copy from before then; `streamnb rollback {state}` lists them"
        )
    storage.read(earlier[-1])  # which refuses a damaged one
    _link(earlier[-1], state / storage.ROLLBACK)
    return earlier[-1]
