"""Compiled models and builds in the cache. An entry is a model file, which so has its checksums."""

from befit.cache import Entry, is_enabled
from befit.errors import Error
from befit.files import Chunk
from befit.formats.model.layout import Build, Description, Scope
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from befit.formats.model.writer import model_chunks
from befit.runtime import cpu
from befit.runtime.model import runs_on_gpu


class BuildCache:
    """The place of one build for this machine, which `parts` determine."""

    def __init__(self, name: str, *parts: Chunk) -> None:
        machine = cpu.architecture(), sorted(cpu.features())
        self._name, self._entry = name, Entry(".bef", repr(machine).encode(), *parts)

    @staticmethod
    def of_scope(file: ModelFile, scope: Scope) -> "BuildCache":
        return BuildCache(
            file.name, repr((file.description, file.weight_checksums, scope, runs_on_gpu(file))).encode(), file.program
        )

    def get(self) -> Build | None:
        if not is_enabled():
            return None
        try:
            build = ModelFile(Storage.open(self._entry.path)).builds[0]
        except Error:
            return None
        self._entry.note_use()
        return build

    def put(self, build: Build) -> Build:
        stored = file_of(build, self._name)
        self._entry.write([stored.storage.view])
        return stored.builds[0]


def file_of(build: Build, name: str) -> ModelFile:
    """A file of this build alone, from which it comes back with its constants in one aligned piece."""
    return ModelFile(Storage.of(model_chunks(Description({}, {}, False), b"", [build], {}, []), name))
