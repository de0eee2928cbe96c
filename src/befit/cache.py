"""The folder in which processes share what they have compiled.

The cache is only ever a help: one that cannot be read or written is passed over. Entries are written atomically, and
each carries a checksum.
"""

import contextlib
import functools
import hashlib
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from befit import limits
from befit.errors import Error
from befit.files import Chunk, write_file

_SCANS_TO_FILL = 16
"""Listing a large folder takes longer than a small compile, so a process does it only this often while it fills one."""

_room: dict[Path, int] = {}
"""For each folder, the bytes that this process may write before it lists the folder again."""


def is_enabled() -> bool:
    return not os.environ.get("BEFIT_NO_CACHE")


class Entry:
    """The place of whatever these parts determine, for this very version of befit."""

    def __init__(self, suffix: str, *parts: Chunk) -> None:
        self._suffix, self._parts = suffix, parts

    @functools.cached_property
    def path(self) -> Path:
        """Worked out on first use, so that a cache that is off costs nothing."""

        key = hashlib.sha256(own_version())
        for part in self._parts:
            key.update(hashlib.sha256(part).digest())
        return (
            Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "befit")
            / f"{key.hexdigest()}{self._suffix}"
        )

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def write(self, chunks: Sequence[Chunk]) -> None:
        if not is_enabled():
            return
        size, folder = sum(map(len, chunks)), self.path.parent
        with contextlib.suppress(OSError, Error):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(self.path, chunks)
            _room[folder] = min(_room.get(folder, 0), limits.CACHE_BYTES) - size
            if _room[folder] < 0:
                _room[folder] = min(_trim(folder), limits.CACHE_BYTES // _SCANS_TO_FILL)


def cached_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, which must depend on nothing but the name and befit itself."""
    entry = Entry(".bin", name.encode())
    with contextlib.suppress(OSError):
        stored = entry.path.read_bytes() if is_enabled() else b""
        if len(stored) > 4 and stored[:4] == _checksum(stored[4:]):
            entry.note_use()
            return stored[4:]
    data = make()
    entry.write([_checksum(data), data])
    return data


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _trim(folder: Path) -> int:
    """Delete the least recently used entries until the rest keep the bound. Gives the room that is left."""
    entries = sorted((entry.stat().st_mtime, entry.stat().st_size, entry.path) for entry in os.scandir(folder))
    room = limits.CACHE_BYTES - sum(size for _, size, _ in entries)
    for _, size, path in entries:
        if room < 0:
            Path(path).unlink(missing_ok=True)
            room += size
    return room


@functools.cache
def own_version() -> bytes:
    """Changes with every release, and with every edit of a working copy. Installers do not all keep files' times."""
    version = hashlib.sha256()
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        version.update(source.read_bytes())
    return version.digest()
