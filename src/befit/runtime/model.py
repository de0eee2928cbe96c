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
from befit.runtime.conversion import dense_array
from befit.runtime.cuda.convention import FEATURE
from befit.runtime.derived import derived_constants
from befit.runtime.entry import Code, Entry, Environment, StagedEntry
from befit.runtime.linker import Library
from befit.runtime.locks import ProcessLock
from befit.runtime.plan import Plan, plan_of
from befit.runtime.signature import Signature
from befit.runtime.sizes import OpenSizes, open_shapes, with_values
from befit.runtime.stages import Stages
from befit.runtime.support import SpareArena
from befit.runtime.trees import spelled_path
from befit.runtime.variables import Variables
from befit.shortage import shortage_reported

Rebuild = Callable[[ModelFile, Scope, str], Build]
"""Compiles a file's portable part for this machine, for a cause. The runtime is handed one, since it imports no
compiler."""
_MOST_READY = 16
_MOST_REMEMBERED = 1024


class RecompileWarning(UserWarning):
    """A file has no code that can run here, so it is compiled again."""


def incompatibility(key: Key) -> str | None:
    """Why code with this key cannot run here, if it cannot."""
    if key.abi != ABI:
        return "was compiled by another version of befit"
    if key.architecture != cpu.architecture():
        return f"was compiled for {key.architecture}, and this machine is {cpu.architecture()}"
    if FEATURE in key.features:
        return _no_gpu()
    if missing := sorted(set(key.features) - cpu.features()):
        return f"was compiled for {key.cpu}, and this CPU lacks {', '.join(missing)}"
    return None


def _no_gpu() -> str | None:
    from befit.runtime.cuda.driver import absence

    return (reason := absence()) and f"was compiled for a GPU, but {reason}"


def runs_on_gpu(file: ModelFile) -> bool:
    """A model goes to a CPU instead only if it was compiled for one too."""
    return "cuda" in file.description.devices and ("cpu" not in file.description.devices or not _no_gpu())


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
        rebuild: Rebuild | None,
        threads: int | None,
        verify: bool,
        variables: Mapping[str, Variable] | None = None,
        originals: Sequence[Any] = (),
        result_tree: Any = None,
    ) -> None:
        """`originals` are the Python objects that the file's signatures can only spell. `result_tree` is JAX's.

        Without `rebuild`, whatever would need a compile is an error.
        """
        self.result_tree = result_tree
        self._signature = functools.partial(Signature, originals=originals)
        self.file, self._rebuild, self._settings = file, rebuild, (threads, verify)
        threads = thread_count(threads)
        self.signatures = {name: self._signature(name, text) for name, text in file.description.signatures.items()}
        self.variables = Variables(file.variables if variables is None else variables)
        self.check = functools.partial(file.check, verify, threads)
        self._environment = Environment(file.weights, threads, self.check, SpareArena())
        self.is_on_gpu, self.convert = runs_on_gpu(file), dense_array
        if self.is_on_gpu:
            from befit.runtime.cuda.arrays import array_anywhere

            self.convert = array_anywhere
        self._own = [build for build in file.builds if (FEATURE in build.key.features) == self.is_on_gpu]
        fitting = [build for build in self._own if not incompatibility(build.key)]
        self._builds = {build.scope: build for build in sorted(fitting, key=lambda build: len(build.key.features))}
        self._linked: collections.OrderedDict[Any, dict[str, Entry]] = collections.OrderedDict()
        self._general: dict[tuple[str, Shapes], Entry] = {}
        """The general build that has served these shapes."""
        self._failed: dict[Scope, str] = {}
        self._linking = ProcessLock()
        self._preparing: weakref.WeakValueDictionary[Scope, ProcessLock] = weakref.WeakValueDictionary()

    def recompile_incompatible(self) -> None:
        """Replace now what the file has only for other machines, so that no call has to."""
        for build in self._own:
            if build.scope not in self._builds:
                self._builds[build.scope] = self._compile(build.scope, str(incompatibility(build.key)))

    def ready_entries(self, name: str) -> list[Entry]:
        """If the file has code for all of a function's calls, the entries to try in turn, the general one last."""
        if self.signatures[name].is_fixed:
            return [self.entry(name)] if Scope() in self._builds else []
        general = Scope(name, open_shapes(self.signatures[name]) or ())
        scopes = [scope for scope in self._builds if scope.function == name and scope != general]
        if general not in self._builds or len(scopes) > _MOST_READY:
            return []
        return [self._entries(scope, "")[name] for scope in (*scopes, general)]

    def is_first_choice(self, entry: Entry) -> bool:
        """Whether no other build of the file is to be preferred for shapes that this entry takes."""
        signature = entry.plan.signature
        return signature.is_fixed or all(scope.function != signature.name for scope in self._builds)

    def entry(self, name: str, shapes: Shapes = ()) -> Entry:
        """A build for just these shapes if there is one, else a general one whose conditions hold, else a new one."""
        if self.signatures[name].is_fixed:
            return self._entries(Scope(), "has no code for it that runs here")[name]
        if entry := self._general.get((name, shapes)):
            return entry
        scope, cause = Scope(name, shapes), "has no general build of it"
        if scope not in self._builds and scope not in self._linked and name in self.file.description.specialised:
            entry, cause = self._general_entry(name, shapes)
            if entry:
                if len(self._general) >= _MOST_REMEMBERED:
                    self._general = {}
                self._general[name, shapes] = entry
                return entry
        return self._entries(scope, cause)[name]

    def _general_entry(self, name: str, shapes: Shapes) -> tuple[Entry | None, str]:
        """Or else why there is none."""
        signature, reasons = self.signatures[name], self.file.description.specialised[name]
        pattern = open_shapes(signature) or ()
        values = OpenSizes(signature, pattern).values(shapes) if reasons else {}
        scope = Scope(name, with_values(pattern, {size: values[size] for size in reasons}))
        cause = "; ".join(f"specialises {size} = {values[size]}, since {reason}" for size, reason in reasons.items())
        if not any(isinstance(size, str) for shape in scope.shapes for size in shape) or scope in self._failed:
            return None, self._failed.get(scope, cause)
        try:
            entry = self._entries(scope, cause or "has no general build of it that runs here")[name]
        except Error as error:
            if self._rebuild is None:
                raise
            self._failed[scope] = f"can have no general build of it: {error}"
            return None, self._failed[scope]
        if objection := entry.sizes.objection(shapes):
            return None, f"has a general build of it that does not fit, since {objection}"
        entry.require_room(shapes)
        return entry, ""

    def _entries(self, scope: Scope, cause: str) -> dict[str, Entry]:
        try:
            self._linked.move_to_end(scope)
            return self._linked[scope]
        except KeyError:
            pass
        return self._link_once(scope, cause)

    def _link_once(self, scope: Scope, cause: str) -> dict[str, Entry]:
        """A compile holds only the lock of its own scope, so that no call at other shapes waits for it."""
        with self._linking.current():
            preparing = self._preparing.setdefault(scope, ProcessLock())
        with preparing.current(), shortage_reported(f"compile and link {self.file.name}"):
            if entries := self._linked.get(scope):
                return entries
            self.file.check(weights=False)
            build = self._builds.get(scope) or self._compile(scope, cause)
            with self._linking.current():
                entries = self._linked[scope] = self._link(build)
                while len(self._linked) > limits.SHAPES_IN_MEMORY:
                    self._linked.popitem(last=False)
                    self._general = {}
            return entries

    def _compile(self, scope: Scope, cause: str) -> Build:
        if self.is_on_gpu and (absence := _no_gpu()):
            raise Error(f"{self.file.name} {absence}")
        signature = self.signatures.get(str(scope.function))
        count = len(signature.arguments) if signature else 0
        shapes = ", ".join(f"[{', '.join(map(str, shape))}]" for shape in scope.shapes[:count])
        if signature and signature.decisive:
            names = (spelled_path(list(signature.arguments)[at]) for at in signature.decisive)
            cause = f"needs a build for each value of {', '.join(names)}"
        wanted = f"{scope.function} for the shapes {shapes}" if scope.function else "the model"
        if self._rebuild is None:
            raise Error(f"compiling is switched off, but {wanted} needs it: {self.file.name} {cause}")
        if self._own and not self._builds and (reason := incompatibility(self._own[0].key)):
            warnings.warn(f"{self.file.name} {reason}: compiling it for this machine", RecompileWarning, stacklevel=4)
        return self._rebuild(self.file, scope, f"{wanted}: {self.file.name} {cause}")

    def _link(self, build: Build) -> dict[str, Entry]:
        library, host = Library(build.objects), BefFile(build.host[0], self.file.name)
        routines = lapack.table() if library.defines(lapack.MARKER) else 0
        code = Code(build, library, routines, derived_constants(build, self.file.weights))
        entries: dict[str, Entry] = {}
        kind: Callable[[Plan, Code, Environment], Entry] = Entry
        if self.is_on_gpu:
            from befit.runtime.cuda.entry import CudaEntry, Resident

            kind = functools.partial(CudaEntry, resident=Resident(code, self.file.weights))
        for name, record in build.signatures.items():
            plan = plan_of(host, self._signature(name, record), self.variables.leaves)
            if not plan.stages:
                entries[name] = kind(plan, code, self._environment)
                continue
            stages = Stages(host, name, lambda stage: entries[stage].stage)
            entries[name] = StagedEntry(plan, code, self._environment, stages)
        return entries

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """From protocol 5 on the file is not copied, so that Ray can share one copy among a node's workers."""
        self.check()
        view = self.file.storage.view
        data = pickle.PickleBuffer(view) if int(protocol) >= 5 else bytes(view)
        values = self.variables.stored()
        variables = {name: (element, shape, bytes(value)) for name, (element, shape, value) in values.items()}
        return _unpickled, (data, self.file.name, self._rebuild, *self._settings, variables)


def _unpickled(
    data: Any, name: str, rebuild: Rebuild | None, threads: int | None, verify: bool, variables: Any
) -> Model:
    values = {name: Variable(*fields) for name, fields in variables.items()}
    return Model(ModelFile(Storage.of([data], name)), rebuild, threads, verify, values)
