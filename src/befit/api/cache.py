"""Builds made at run time, kept on disk for other processes.

An entry is a model file with one build and nothing else, so it has a checksum and is written atomically. The cache is
only ever a help: one that cannot be read or written is passed over.
"""

import contextlib
import functools
import hashlib
import os
from pathlib import Path

import platformdirs

import befit
from befit import limits
from befit.errors import Error
from befit.files import write_file
from befit.formats.model.layout import Build, Description, Scope
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from befit.formats.model.writer import model_chunks
from befit.runtime import cpu


class BuildCache:
    """The place of one build."""

    def __init__(self, file: ModelFile, scope: Scope) -> None:
        machine = cpu.architecture(), sorted(cpu.features())
        key = hashlib.sha256(repr((_compiler(), machine, file.description, file.weight_checksums, scope)).encode())
        key.update(file.program)
        self._name = file.name
        self._path = platformdirs.user_cache_path("befit") / f"{key.hexdigest()}.bef"

    def get(self) -> Build | None:
        try:
            build = ModelFile(Storage.open(self._path)).builds[0]
        except Error:
            return None
        with contextlib.suppress(OSError):
            self._path.touch()
        return build

    def put(self, build: Build) -> Build:
        stored = file_of(build, self._name)
        with contextlib.suppress(OSError, Error):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(self._path, [stored.storage.view])
            _trim(self._path.parent)
        return stored.builds[0]


def file_of(build: Build, name: str) -> ModelFile:
    """A file of this build alone, from which it comes back with its constants in one aligned piece."""
    return ModelFile(Storage.of(model_chunks(Description({}, {}, False), b"", [build], {}, []), name))


def _trim(folder: Path) -> None:
    entries = sorted((entry.stat().st_mtime, entry.stat().st_size, entry.path) for entry in os.scandir(folder))
    excess = sum(size for _, size, _ in entries) - limits.CACHE_BYTES
    for _, size, path in entries:
        if excess > 0:
            Path(path).unlink(missing_ok=True)
            excess -= size


@functools.cache
def _compiler() -> tuple[str, float]:
    """Changes with every release, and with every edit of a working copy."""
    sources = Path(befit.__file__).parent.rglob("*.py")
    return befit.__version__, max((source.stat().st_mtime for source in sources), default=0)
