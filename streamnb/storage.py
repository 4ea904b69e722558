"""The file format of saved models and checkpoints: arrays and a JSON header in a zip archive."""

import contextlib
import io
import json
import logging
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamnb.errors import ModelFileError, NewerFormatError, StreamNBError
from streamnb.kernels.shapes import Array

log = logging.getLogger("streamnb")

FORMAT = 3  # `docs/design.md` says what each one holds
ROLLBACK = "rollback.snb"  # in a state folder: a model that the job is to go back to
_PIECE = 1 << 18  # bytes
PRIVATE = 0o600  # for the files of a state folder, which hold events

Sections = dict[str, tuple[dict[str, Any], dict[str, Array]]]  # the parts of a checkpoint


class _Steady(io.BufferedWriter):
    """Syncs as it goes. One sync of a large file at its end would stall the whole machine."""

    _unsynced = 0

    def write(self, data: Any) -> int:
        self._unsynced += len(data)
        if self._unsynced > 16 * _PIECE:
            os.fsync(self.fileno())
            self._unsynced = 0
        return super().write(data)


def write(
    path: Path,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
    compress: bool,
    mode: int = 0o666,
) -> None:
    """Replace `path` in one step: after a crash it holds the old contents or the new."""
    temporary = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        temporary.touch(mode)
        with _Steady(io.FileIO(temporary, "w")) as file:
            write_to(file, header, arrays, compress)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_to(
    file: IO[bytes], header: Mapping[str, Any], arrays: Mapping[str, Array], compress: bool
) -> None:
    document = json.dumps({"format": FORMAT, **header}, default=_plain).encode()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        # Members opened by name carry no clock time, so equal contents give equal files.
        with archive.open("header.json", "w") as member:
            member.write(document)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def _write_array(file: IO[bytes], array: Array) -> None:
    """As `np.save` does, but in small pieces, since other threads wait while each is copied."""
    header = np.lib.format.header_data_from_array_1_0(array) | {"fortran_order": False}
    np.lib.format.write_array_header_1_0(file, header)
    pending = [array]
    while pending:
        part = pending.pop()
        if part.nbytes <= _PIECE:
            file.write(np.ascontiguousarray(part).tobytes())
        else:
            pending += [part[0]] if len(part) == 1 else reversed(np.array_split(part, 2))


def sync_folder(folder: Path) -> None:
    """Make a rename or a new file survive a power cut. Not every system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read(path: Path | IO[bytes]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read a whole file. The archive's own checksums cover the header and every array."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            if header["format"] > FORMAT:
                raise NewerFormatError(
                    f"{path} has format {header['format']}, and this release reads up to {FORMAT}: "
                    "upgrade streamnb"
                )
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
                if name != "header.json"
            }
    except ModelFileError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelFileError(f"cannot open {path}: {error.strerror}") from error
    except _DAMAGE as error:
        raise ModelFileError(
            f"{path} is damaged, or was not saved by streamnb ({error})"
        ) from error
    return header, arrays


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    OSError,
    RuntimeError,
)


def write_sections(path: Path, sections: Sections) -> None:
    headers = {name: header for name, (header, _) in sections.items()}
    arrays = {f"{name}/{key}": a for name, (_, some) in sections.items() for key, a in some.items()}
    write(path, {"sections": headers}, arrays, compress=False, mode=PRIVATE)


def read_header(path: Path) -> dict[str, Any]:
    """Without the arrays, and so without a check of the whole."""
    with zipfile.ZipFile(path) as archive:
        header: dict[str, Any] = json.loads(archive.read("header.json"))
    return header


def fingerprint(path: Path) -> int:
    """Tells one saved model from another, by the checksums of its arrays."""
    with zipfile.ZipFile(path) as archive:
        return zlib.crc32(repr([(m.filename, m.CRC) for m in archive.infolist()]).encode())


def read_sections(path: Path) -> Sections:
    """A checkpoint's parts. A saved model is a file whose only part is the model."""
    header, arrays = read(path)
    if "sections" not in header:
        return {"model": (header, arrays)}
    sections: Sections = {name: (own, {}) for name, own in header["sections"].items()}
    for full_name, array in arrays.items():
        name, _, key = full_name.partition("/")
        sections[name][1][key] = array
    return sections


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("checkpoint-*.snb"))


def read_checkpoint(folder: Path) -> tuple[Path, Sections]:
    """The newest one that is whole."""
    for path in reversed(checkpoints_in(folder)):
        try:
            return path, read_sections(path)
        except NewerFormatError:
            raise
        except ModelFileError as error:
            log.error("%s; falling back to the checkpoint before it", error)
    raise StreamNBError(
        f"every checkpoint in {folder} is damaged; restore the folder from a backup, "
        "or remove it to start afresh"
    )


def has_later_batches(folder: Path) -> bool:
    """Whether a state folder's journal has batches that its newest checkpoint lacks."""
    return any(path.stat().st_size for path in sorted(folder.glob("journal-*.log"))[-1:])


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise ModelFileError(f"cannot save {value!r}: labels must be strings, numbers or bools")
