"""A loaded model: finds the build for each call, and links it."""

import collections
import functools
import pickle
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex

from befit import limits
from befit.errors import Error
from befit.formats.bef.reader import BefFile
from befit.formats.model.layout import Build, Key, Scope, Shapes, Variable
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from befit.runtime import cpu, lapack
from befit.runtime.convention import ABI
from befit.runtime.entry import Code, Entry, Environment
from befit.runtime.linker import Library
from befit.runtime.locks import ProcessLock
from befit.runtime.plan import plan_of
from befit.runtime.signature import Signature
from befit.runtime.support import SpareArena
from befit.runtime.variables import Variables
from befit.shortage import shortage_reported

Rebuild = Callable[[ModelFile, Scope], Build]
"""Compiles a file's portable part for this machine. The runtime is handed one, since it imports no compiler."""


class RecompileWarning(UserWarning):
    """A file has no code that can run here, so it is compiled again."""


def incompatibility(key: Key) -> str | None:
    """Why code with this key cannot run here, if it cannot."""
    if key.abi != ABI:
        return "was compiled by another version of befit"
    if key.architecture != cpu.architecture():
        return f"was compiled for {key.architecture}, and this machine is {cpu.architecture()}"
    if missing := sorted(set(key.features) - cpu.features()):
        return f"was compiled for {key.cpu}, and this CPU lacks {', '.join(missing)}"
    return None


def thread_count(wanted: int | None) -> int:
    if wanted is None:
        return min(cpu.usable_cpus(), limits.THREADS)
    if not hasattr(wanted, "__index__") or not 1 <= wanted <= limits.THREADS:
        raise Error(f"threads must be a whole number from 1 to {limits.THREADS}, got {wanted!r}")
    return int(wanted)


class Model:
    def __init__(
        self,
        file: ModelFile,
        rebuild: Rebuild,
        threads: int | None,
        verify: bool,
        variables: Mapping[str, Variable] | None = None,
        originals: Sequence[Any] = (),
        result_tree: Any = None,
    ) -> None:
        """`originals` are the Python objects that the file's signatures can only spell. `result_tree` is JAX's."""
        self.result_tree = result_tree
        self._signature = functools.partial(Signature, originals=originals)
        self.file, self._rebuild, self._settings = file, rebuild, (threads, verify)
        threads = thread_count(threads)
        self.signatures = {name: self._signature(name, text) for name, text in file.description.signatures.items()}
        self.variables = Variables(file.variables if variables is None else variables)
        self.check = functools.partial(file.check, verify, threads)
        self._environment = Environment(file.weights, threads, self.check, SpareArena())
        fitting = [build for build in file.builds if not incompatibility(build.key)]
        self._builds = {build.scope: build for build in sorted(fitting, key=lambda build: len(build.key.features))}
        self._linked: collections.OrderedDict[Any, dict[str, Entry]] = collections.OrderedDict()
        self._linking = ProcessLock()
        self._preparing: weakref.WeakValueDictionary[Scope, ProcessLock] = weakref.WeakValueDictionary()

    def recompile_incompatible(self) -> None:
        """Replace now what the file has only for other machines, so that no call has to."""
        for build in self.file.builds:
            if build.scope not in self._builds:
                self._builds[build.scope] = self._compile(build.scope)

    def is_ready(self, name: str) -> bool:
        """Whether one entry, which needs no compile, serves every call."""
        return self.signatures[name].is_fixed and Scope() in self._builds

    def entry(self, name: str, shapes: Shapes = ()) -> Entry:
        scope = (None, ()) if self.signatures[name].is_fixed else (name, shapes)
        try:
            self._linked.move_to_end(scope)
            return self._linked[scope][name]
        except KeyError:
            pass
        return self._link_once(Scope(*scope))[name]

    def _link_once(self, scope: Scope) -> dict[str, Entry]:
        """A compile holds only the lock of its own scope, so that no call at other shapes waits for it."""
        with self._linking.current():
            preparing = self._preparing.setdefault(scope, ProcessLock())
        with preparing.current(), shortage_reported(f"compile and link {self.file.name}"):
            if entries := self._linked.get(scope):
                return entries
            self.file.check(weights=False)
            build = self._builds.get(scope) or self._compile(scope)
            with self._linking.current():
                entries = self._linked[scope] = self._link(build)
                while len(self._linked) > limits.SHAPES_IN_MEMORY:
                    self._linked.popitem(last=False)
            return entries

    def _compile(self, scope: Scope) -> Build:
        if self.file.builds and not self._builds and (reason := incompatibility(self.file.builds[0].key)):
            warnings.warn(f"{self.file.name} {reason}: compiling it for this machine", RecompileWarning, stacklevel=4)
        return self._rebuild(self.file, scope)

    def _link(self, build: Build) -> dict[str, Entry]:
        library, host = Library(build.objects), BefFile(build.host[0], self.file.name)
        code = Code(build, library, lapack.table() if library.defines(lapack.MARKER) else 0)
        return {
            name: Entry(plan_of(host, self._signature(name, record), self.variables.leaves), code, self._environment)
            for name, record in build.signatures.items()
        }

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """From protocol 5 on the file is not copied, so that Ray can share one copy among a node's workers."""
        self.check()
        view = self.file.storage.view
        data = pickle.PickleBuffer(view) if int(protocol) >= 5 else bytes(view)
        values = self.variables.stored()
        variables = {name: (element, shape, bytes(value)) for name, (element, shape, value) in values.items()}
        return _unpickled, (data, self.file.name, self._rebuild, *self._settings, variables)


def _unpickled(data: Any, name: str, rebuild: Rebuild, threads: int | None, verify: bool, variables: Any) -> Model:
    values = {name: Variable(*fields) for name, fields in variables.items()}
    return Model(ModelFile(Storage.of([data], name)), rebuild, threads, verify, values)
