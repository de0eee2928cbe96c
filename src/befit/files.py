"""Reading and writing whole files, with failures reported as `befit.Error`."""

import contextlib
import mmap
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from befit.errors import Error

PathLike = str | os.PathLike[str]
Chunk = bytes | bytearray | memoryview
"""A piece of a file."""


def map_file(path: PathLike) -> memoryview:
    """The bytes of a file, read only where they are used. An empty file gives an empty view."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size == 0:
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise Error(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def write_file(path: PathLike, chunks: Iterable[Chunk]) -> None:
    """Replace a file atomically and durably: after any failure, it is the old file or the new one, whole."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:  # a pipe or a device must not be replaced by a file
                device.writelines(chunks)
        else:
            _replace(Path(path).resolve(), chunks)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _replace(target: Path, chunks: Iterable[Chunk]) -> None:
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            file.writelines(chunks)
            file.flush()
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
