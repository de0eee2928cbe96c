"""Compiling a model into the contents of a file, and a file's portable part into one more build."""

import dataclasses
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.compiler import cache, checkpoints
from befit.compiler.abi import exported_functions
from befit.compiler.phases import Phase
from befit.compiler.pipeline import Job, key_of
from befit.compiler.portable import (
    fold_weights,
    pool_chunks,
    read_program,
    share_derived_weights,
    store_program,
    take_variables,
)
from befit.compiler.scopes import declared_record
from befit.compiler.simplify import recognition
from befit.compiler.sizes import ShapeRequest, requested_scopes, trial_scopes
from befit.compiler.tensor.weights import in_stored_layouts
from befit.dialects import tf
from befit.errors import Error
from befit.files import Chunk
from befit.float_mode import standard_float_mode
from befit.formats.collection import collection_paused
from befit.formats.model.layout import Build, Description, Scope
from befit.formats.model.reader import ModelFile
from befit.formats.model.writer import model_chunks
from befit.formats.text import print_module
from befit.importers import import_model
from befit.importers.stablehlo import checkpoint_of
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

    def targets(self) -> list[Target]:
        return list(dict.fromkeys(map(Target.named, self.cpus or ["host"])))


def compile_model(source: Any, options: Options) -> list[Chunk]:
    """The pieces of the model's file."""
    with _compiling():
        chunks = _compile(source, options)
        _free_copies_of_weights(sum(map(len, chunks)))
    return chunks


def build_alone(source: Any, exact: bool) -> Build:
    """For a model of fixed shapes that runs on this machine and is never saved. The build holds the weights too."""
    with _compiling():
        build = Job(import_model(source), Target.host(), exact).build()
        _free_copies_of_weights(sum(map(len, build.constants)))
    return build


def module_after(phase: str, source: Any, options: Options) -> Module:
    """The first build as that phase leaves it."""
    return _stop_after(Phase(phase), source, options)[0].module


def text_after(phase: Phase, source: Any, options: Options, resumable: bool = True) -> str:
    """`module_after` as text that can be compiled. Past import, that takes a checkpoint, unless not `resumable`."""
    job, program = _stop_after(phase, source, options)
    # Locations are clutter, unless the simplify phase is still to recognise a function by them.
    needs_locations = Phase.SIMPLIFY.follows(phase) and bool(recognition.candidates(job.module))
    text = print_module(job.module, locations=needs_locations)
    return text + checkpoints.checkpoint_text(job, program) if resumable and phase != Phase.IMPORT else text


def _stop_after(phase: Phase, source: Any, options: Options) -> tuple[Job, Module]:
    """Also gives the imported program, with its weights in the layouts that are known by then."""
    with _compiling():
        model, resumed = _import(source, options)
        if resumed and resumed.is_past(phase):
            raise Error(f"the text was printed after the phase '{resumed.finished}', which is later than '{phase}'")
        if phase == Phase.IMPORT:
            return model, model.module
        scopes, trials = ([], [resumed]) if resumed else _plan(model, options)
        if not (jobs := [_specialised(model, scope) for scope in scopes] + trials):
            raise Error(f"the phase '{phase}' needs fixed shapes: give some")
        with checkpoints.failures_reported() if resumed else nullcontext():
            if not Phase.TENSOR.follows(phase):
                _lay_out_weights(model, jobs)
            if phase.follows(Phase.TENSOR):
                jobs[0].weights = store_program(model.module.clone())[1]
            return jobs[0].run(phase), model.module


def rebuild(file: ModelFile, scope: Scope, timers: Timers | None = None) -> Build:
    """For this machine. The new code reads the file's weights where they lie."""
    with _compiling():
        build = _rebuild(file, scope, timers)
        _free_copies_of_weights(len(file.weights))
    return build


def _rebuild(file: ModelFile, scope: Scope, timers: Timers | None) -> Build:
    module, weights = read_program(file)
    model = Job(module, Target.host(), file.description.exact, timers=timers, weights=weights, finished=Phase.IMPORT)
    return _specialised(model, scope).build()


def _free_copies_of_weights(size: int) -> None:
    """IR has cycles, and a process that only makes calls may never give the collector a reason to run."""
    if size > _WORTH_COLLECTING:
        gc.collect(0)  # nothing has been collected since the compile began, so all that it made is still young


@contextmanager
def _compiling() -> Iterator[None]:
    with _COMPILING, collection_paused(), standard_float_mode():
        yield


def _import(source: Any, options: Options) -> tuple[Job, Job | None]:
    """The imported model. If the source is a printed phase, also the job that goes on from there."""
    targets = options.targets()
    options.on_start(Phase.IMPORT)
    job = Job(import_model(source), targets[0], options.exact, options.on_start)
    if (checkpoint := checkpoint_of(job.module)) is None:
        return job.run(Phase.IMPORT), None
    model, resumed = checkpoints.resume(job, checkpoint)
    if resumed and options.shapes:
        raise Error("a printed phase has its shapes already: give them where it is printed")
    if resumed and options.cpus and resumed.is_past(Phase.TENSOR) and targets != [resumed.target]:
        raise Error(f"the text was printed for the CPU {resumed.target.cpu}, and can be compiled for no other")
    return model, resumed


def _compile(source: Any, options: Options) -> list[Chunk]:
    model, resumed = _import(source, options)
    if resumed:
        with checkpoints.failures_reported():
            _lay_out_weights(model, [resumed])
            return _file(model, [resumed], options.targets())
    scopes, trials = _plan(model, options)
    entry = cache.entry_of(model.module, list(map(key_of, options.targets())), scopes, options.exact)
    if entry and (stored := cache.stored_file(entry)):
        return [stored]
    jobs = [_specialised(model, scope) for scope in scopes]
    _lay_out_weights(model, jobs + trials)
    chunks = _file(model, jobs, options.targets())
    if entry:
        entry.write(chunks)
    return chunks


def _records(model: Job) -> dict[str, str]:
    return {name: declared_record(function) for name, function in exported_functions(model.module).items()}


def _plan(model: Job, options: Options) -> tuple[list[Scope], list[Job]]:
    """The scopes to build, and a trial for each function that none of them holds.

    A trial lowers the function at some shape, to refuse it early and to learn the layouts of its weights.
    """
    fold_weights(model.module)
    signatures = [Signature(name, record) for name, record in _records(model).items()]
    scopes = [Scope()] * any(each.is_fixed for each in signatures) + requested_scopes(signatures, options.shapes)
    untried = [each for each in signatures if not each.is_fixed and all(each.name != one.function for one in scopes)]
    return scopes, [trial for each in untried if (trial := _trial(model, each))]


def _lay_out_weights(model: Job, jobs: Sequence[Job]) -> None:
    """Take the jobs through the tensor phase, and give the model's weights the layouts that their kernels read."""
    for job in jobs:
        in_stored_layouts(model.module, job.run(Phase.TENSOR).module)
    for job in jobs:
        if job.scope.function is not None:
            share_derived_weights(model.module, job.module)


def _file(model: Job, jobs: Sequence[Job], targets: Sequence[Target]) -> list[Chunk]:
    records, variables = _records(model), take_variables(model.module)
    program, weights = store_program(model.module)
    builds = []
    for job in jobs:
        job.weights = weights
        builds += [each.build() for each in (job, *[job.fork(target=target) for target in targets[1:]])]
    if builds and builds[0].scope == Scope():
        records |= builds[0].signatures
    description = Description(records, _refusals(model.module), model.exact)
    return model_chunks(description, program, builds, variables, pool_chunks(weights))


def _specialised(model: Job, scope: Scope) -> Job:
    try:
        return model.fork(scope=scope).run(Phase.ABI)
    except Error as error:
        if scope.function is None:
            raise
        raise Error(f"{scope.function} cannot take the shapes {', '.join(map(str, scope.shapes))}: {error}") from None


def _trial(model: Job, signature: Signature) -> Job | None:
    failures: list[str] = []
    for scope in trial_scopes(signature):
        try:
            return model.fork(scope=scope).run(Phase.ABI)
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
