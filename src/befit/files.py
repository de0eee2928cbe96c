"""Reading and writing whole files, with failures reported as `befit.Error`."""

import contextlib
import mmap
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from befit.errors import Error

PathLike = str | os.PathLike[str]
Chunk = bytes | bytearray | memoryview
"""A piece of a file."""

_DRAFT = ".befit-*.tmp"
_ABANDONED_SECONDS = 3600
"""A draft that nobody has written to for so long has lost its process, on whichever machine that ran."""
_DESCRIPTORS = Path("/proc/self/fd")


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
    """The draft gets its name only when it is whole, so a process that is killed leaves nothing behind."""
    draft, unnamed = target.with_name(_DRAFT.replace("*", os.urandom(8).hex())), _unnamed_file(target.parent)
    if unnamed is None:
        _remove_abandoned_drafts(target.parent)
    try:
        with open(draft if unnamed is None else unnamed, "xb") as file:
            file.writelines(chunks)
            file.flush()
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            os.fsync(file.fileno())
            if unnamed is not None:  # only with a descriptor, here unused, does Python 3.11 follow the link
                os.link(_DESCRIPTORS / str(unnamed), draft, src_dir_fd=unnamed, follow_symlinks=True)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _unnamed_file(folder: Path) -> int | None:
    """None where the file system has no such files, as NFS has not."""
    try:
        return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666) if _DESCRIPTORS.is_dir() else None
    except OSError:
        return None


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()
