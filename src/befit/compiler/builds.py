"""Compiling a model into the contents of a file, and a file's lasting part into one more build."""

import dataclasses
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.compiler import cache
from befit.compiler.abi import exported_functions
from befit.compiler.lasting import pool_chunks, read_program, share_derived_weights, store_program, take_variables
from befit.compiler.phases import Phase
from befit.compiler.pipeline import Pipeline
from befit.compiler.scopes import declared_record, narrowed
from befit.compiler.sizes import ShapeRequest, requested_scopes, trial_scopes
from befit.compiler.stream import Pool
from befit.compiler.tensor.weights import in_stored_layouts
from befit.dialects import tf
from befit.errors import Error
from befit.files import Chunk
from befit.float_mode import standard_float_mode
from befit.formats.collection import collection_paused
from befit.formats.model.layout import Build, Description, Scope
from befit.formats.model.reader import ModelFile
from befit.formats.model.writer import model_chunks
from befit.ir import DictionaryAttr, Module, StringAttr
from befit.runtime.signature import Signature

_WORTH_COLLECTING = 32 << 20

# A child that was forked in the middle of a compile would find LLVM locked for ever, so a fork waits.
_COMPILING = threading.RLock()
os.register_at_fork(before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release)


@dataclasses.dataclass(frozen=True)
class Options:
    cpus: Sequence[str] = ()
    """Without any, this machine's."""
    shapes: ShapeRequest | Sequence[ShapeRequest] = ()
    exact: bool = False
    on_start: Callable[[str], None] = lambda step: None
    """Is told of each step as it begins."""

    def pipeline(self) -> Pipeline:
        return Pipeline([Target.named(name) for name in self.cpus or ["host"]], self.exact, self.on_start)


def compile_model(source: Any, options: Options) -> list[Chunk]:
    """The pieces of the model's file."""
    with _compiling():
        chunks = _compile(source, options, options.pipeline())
    _free_copies_of_weights(sum(map(len, chunks)))
    return chunks


def build_alone(source: Any, exact: bool) -> Build:
    """For a model of fixed shapes that runs on this machine and is never saved. The build holds the weights too."""
    with _compiling():
        pipeline = Pipeline([Target.host()], exact)
        module = narrowed(pipeline.import_model(source), Scope())
        pipeline.lower_tensors(module)
        (build,) = pipeline.build(module, Scope(), Pool())
    _free_copies_of_weights(sum(map(len, build.constants)))
    return build


def module_after(phase: str, source: Any, options: Options) -> Module:
    """The first build as that phase leaves it."""
    if phase not in list(Phase):
        raise Error(f"there is no phase '{phase}': choose from {', '.join(Phase)}")

    def stop(finished: str, module: Module) -> None:
        if finished == phase:
            raise _Stop(module)

    try:
        with _compiling():
            _compile(source, options, dataclasses.replace(options.pipeline(), on_end=stop), is_rehearsal=True)
    except _Stop as stopped:
        return stopped.module
    raise Error(f"the phase '{phase}' needs fixed shapes: give some")


def rebuild(file: ModelFile, scope: Scope, timers: Timers | None = None) -> Build:
    """For this machine. The new code reads the file's weights where they lie."""
    with _compiling():
        build = _rebuild(file, scope, timers)
    _free_copies_of_weights(len(file.weights))
    return build


def _rebuild(file: ModelFile, scope: Scope, timers: Timers | None) -> Build:
    model, weights = read_program(file)
    pipeline, module = Pipeline([Target.host()], file.description.exact, timers=timers), _narrowed(model, scope)
    pipeline.lower_tensors(module)
    return pipeline.build(module, scope, weights)[0]


def _free_copies_of_weights(size: int) -> None:
    """IR has cycles, and a process that only makes calls may never give the collector a reason to run."""
    if size > _WORTH_COLLECTING:
        gc.collect()


class _Stop(Exception):
    def __init__(self, module: Module) -> None:
        self.module = module


@contextmanager
def _compiling() -> Iterator[None]:
    with _COMPILING, collection_paused(), standard_float_mode():
        yield


def _compile(source: Any, options: Options, pipeline: Pipeline, is_rehearsal: bool = False) -> list[Chunk]:
    """A rehearsal goes through every phase, with the trials too, and so passes the cache by."""
    model = pipeline.import_model(source)
    records = {name: declared_record(function) for name, function in exported_functions(model).items()}
    signatures = [Signature(name, record) for name, record in records.items()]
    if not signatures:
        raise Error("the model has no public function to compile")
    scopes = [Scope()] * any(each.is_fixed for each in signatures) + requested_scopes(signatures, options.shapes)

    jobs = [(scope, _narrowed(model, scope)) for scope in scopes]
    # A function that is not built ahead is tried at some shape: to refuse it early, and to learn its weights' layouts.
    untried = [each for each in signatures if not each.is_fixed and all(each.name != one.function for one in scopes)]
    trials = [trial for each in untried if (trial := _trial(model, each))]
    targets = [(target.triple, target.cpu, sorted(target.features)) for target in pipeline.targets]
    entry = None if is_rehearsal else cache.entry_of(model, targets, scopes, options.exact)
    if entry and (stored := cache.stored_file(entry)):
        return [stored]

    for _, module in jobs + trials:
        pipeline.lower_tensors(module)
        in_stored_layouts(model, module)
    for scope, module in jobs + trials:
        if scope.function is not None:
            share_derived_weights(model, module)

    variables = take_variables(model)
    program, weights = store_program(model)
    builds = [
        build for scope, module in jobs + trials * is_rehearsal for build in pipeline.build(module, scope, weights)
    ]
    if builds and builds[0].scope == Scope():
        records |= builds[0].signatures
    description = Description(records, _refusals(model), options.exact)
    chunks = model_chunks(description, program, builds, variables, pool_chunks(weights))
    if entry:
        entry.write(chunks)
    return chunks


def _narrowed(model: Module, scope: Scope) -> Module:
    try:
        return narrowed(model, scope)
    except Error as error:
        if scope.function is None:
            raise
        raise Error(f"{scope.function} cannot take the shapes {', '.join(map(str, scope.shapes))}: {error}") from None


def _trial(model: Module, signature: Signature) -> tuple[Scope, Module] | None:
    failures: list[str] = []
    for scope in trial_scopes(signature):
        try:
            return scope, narrowed(model, scope)
        except Error as error:
            failures.append(str(error))
    if len(failures) > 1 and len(set(failures)) == 1:
        raise Error(failures[0])  # it does not depend on the shapes
    if failures:
        warnings.warn(f"'{signature.name}' is unchecked until a call gives it shapes: {failures[0]}", stacklevel=2)
    return None


def _refusals(model: Module) -> dict[str, str]:
    entries = model.get(tf.REFUSED, DictionaryAttr, DictionaryAttr(())).entries
    return {name: message.value for name, message in entries if isinstance(message, StringAttr)}
