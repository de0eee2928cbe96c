"""Compiling a model into the contents of a file, and a file's portable part into one more build."""

import dataclasses
import functools
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.compiler import cache, checkpoints
from befit.compiler.abi import exported_functions
from befit.compiler.narrowing import WIDTH, require_width, share_narrow_weights, weights_of
from befit.compiler.phases import Phase
from befit.compiler.pipeline import Failure, Job, key_of
from befit.compiler.portable import (
    fold_weights,
    pool_chunks,
    read_program,
    share_derived_weights,
    store_program,
    take_variables,
)
from befit.compiler.recipes import recipe_for
from befit.compiler.scopes import declared_record
from befit.compiler.simplify import recognition
from befit.compiler.sizes import TRIAL_SIZES, ShapeRequest, requested_scopes, trial_scopes
from befit.compiler.tensor.weights import in_stored_layouts
from befit.dialects import graph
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
from befit.passes.cse import cse
from befit.runtime.model import runs_on_gpu
from befit.runtime.signature import Signature
from befit.runtime.sizes import open_shapes, size_of, with_values
from befit.sizes import NeedsNumber, symbols_in, until_settled

T = TypeVar("T")
Specialised = dict[str, dict[str, str]]
"""For each function with open sizes: those that its general build must have as numbers, and why."""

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
    weights: str | None = None
    device: str = "cpu"

    def targets(self) -> list[Target]:
        """With a GPU, that comes first, and only the CPUs that are named follow."""
        if self.device not in ("cpu", "cuda"):
            raise Error(f"device must be 'cpu' or 'cuda', got {self.device!r}")
        if self.device == "cuda" and self.weights:
            raise Error("weights narrows a model for a CPU, so it cannot go with device='cuda'")
        gpus = [Target.gpu()] * (self.device == "cuda")
        return list(dict.fromkeys([*gpus, *map(Target.named, self.cpus or ["host"] * (not gpus))]))


def compile_model(source: Any, options: Options) -> list[Chunk]:
    """The pieces of the model's file."""
    with _compiling():
        chunks = _compile(source, options)
        _free_copies_of_weights(sum(map(len, chunks)))
    return chunks


def build_alone(source: Any, exact: bool, weights: str | None = None) -> Build:
    """For a model of fixed shapes that runs on this machine and is never saved. The build holds the weights too."""
    with _compiling():
        build = Job(_imported(source, exact, weights), Target.host(), exact).build()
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
        if resumed:
            with checkpoints.failures_reported():
                return _first_after(phase, model, [resumed])
        scopes = _fixed_scopes(model, options)
        return _as_open_as_possible(
            model, scopes, lambda model, jobs, trials, _: _first_after(phase, model, jobs + trials)
        )


def _first_after(phase: Phase, model: Job, jobs: Sequence[Job]) -> tuple[Job, Module]:
    if not jobs:
        raise Error(f"the phase '{phase}' needs fixed shapes: give some")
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
    target = Target.gpu() if runs_on_gpu(file) else Target.host()
    if timers and target.is_gpu:
        raise Error("only a CPU's dispatches can be timed one by one")
    model = Job(module, target, file.description.exact, timers=timers, weights=weights, finished=Phase.IMPORT)
    return _specialised(model, scope).build()


def _free_copies_of_weights(size: int) -> None:
    """IR has cycles, and a process that only makes calls may never give the collector a reason to run."""
    if size > _WORTH_COLLECTING:
        gc.collect(0)  # nothing has been collected since the compile began, so all that it made is still young


@contextmanager
def _compiling() -> Iterator[None]:
    with _COMPILING, collection_paused(), standard_float_mode():
        yield


def _imported(source: Any, exact: bool, weights: str | None) -> Module:
    require_width(weights, exact)
    module = import_model(source)
    if weights and checkpoint_of(module) is not None and module.string(WIDTH, "") != weights:
        raise Error("a printed phase has its weights already: give their width where it is printed")
    if weights:
        module.attributes[WIDTH] = StringAttr(weights)
    return module


def _import(source: Any, options: Options) -> tuple[Job, Job | None]:
    """The imported model. If the source is a printed phase, also the job that goes on from there."""
    targets = options.targets()
    options.on_start(Phase.IMPORT)
    job = Job(_imported(source, options.exact, options.weights), targets[0], options.exact, options.on_start)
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
            is_general = resumed.scope.function and _open_names(resumed.scope)
            targets = [resumed.target] if resumed.target.is_gpu else options.targets()
            return _file(model, [resumed], targets, {str(resumed.scope.function): {}} if is_general else {})
    scopes = _fixed_scopes(model, options)
    entry = cache.entry_of(model.module, list(map(key_of, options.targets())), scopes, options.exact)
    if entry and (stored := cache.stored_file(entry)):
        return [stored]

    def attempt(model: Job, jobs: list[Job], trials: list[Job], specialised: Specialised) -> list[Chunk]:
        first, *others = options.targets()
        if first.is_gpu and others:  # a GPU and a CPU part ways at the tensor phase
            jobs = jobs + [job.fork(target=others[0]) for job in jobs]
        _lay_out_weights(model, jobs + trials)
        for trial in trials:
            trial.run(Phase.SCHEDULE)
        return _file(model, jobs, options.targets(), specialised)

    chunks = _as_open_as_possible(model, scopes, attempt)
    if entry:
        entry.write(chunks)
    return chunks


def _records(model: Job) -> dict[str, str]:
    return {name: declared_record(function) for name, function in exported_functions(model.module).items()}


def _signatures(model: Job) -> list[Signature]:
    return [Signature(name, record) for name, record in _records(model).items()]


def _fixed_scopes(model: Job, options: Options) -> list[Scope]:
    fold_weights(model.module)
    signatures = _signatures(model)
    if not all(each.is_fixed for each in signatures):
        cse(model.module)  # JAX works a shape out anew for each op that takes one
    return [Scope()] * any(each.is_fixed for each in signatures) + requested_scopes(signatures, options.shapes)


def _open_names(scope: Scope) -> set[str]:
    return symbols_in(*(size_of(size) for shape in scope.shapes for size in shape))


def _as_open_as_possible(
    model: Job, scopes: Sequence[Scope], work: Callable[[Job, list[Job], list[Job], Specialised], T]
) -> T:
    """Do the work with a job for each scope, and one for each function's general build. A size that stands in the way
    of that is specialised, and all starts again.

    A function with such sizes gets a trial instead. That lowers it at some values, to refuse it early and to learn the
    layouts of its weights.
    """
    opened = [each for each in _signatures(model) if not each.is_fixed]
    general = {each.name: Scope(each.name, shapes) for each in opened if (shapes := open_shapes(each)) is not None}
    specialised: Specialised = {name: {} for name in general}
    while True:
        copy = model.fork() if general else model
        try:
            jobs = [_specialised(copy, scope) for scope in scopes]
            jobs += [_specialised(copy, scope) for name, scope in general.items() if not specialised[name]]
            untried = [each for each in opened if all(each.name != job.scope.function for job in jobs)]
            trials = [_trial(copy, each, general.get(each.name), specialised.get(each.name, {})) for each in untried]
            return work(copy, jobs, [trial for trial in trials if trial], specialised)
        except Failure as failure:
            if not (names := _open_names(failure.job.scope)):
                raise
            cause, reasons = failure.cause, specialised[str(failure.job.scope.function)]
            if isinstance(cause, NeedsNumber):
                reasons |= dict.fromkeys(sorted(names & cause.names or names), cause.reason or str(cause))
            else:
                reasons |= dict.fromkeys(sorted(names), str(cause))


def _lay_out_weights(model: Job, jobs: Sequence[Job]) -> None:
    """Take the jobs through the tensor phase, and give the model's weights the layouts that their kernels read."""
    share_narrow_weights(model.module, [job.run(Phase.SIMPLIFY).module for job in jobs])
    for job in jobs:
        in_stored_layouts(model.module, job.run(Phase.TENSOR).module)
    for job in jobs:
        if job.scope.function is not None:
            sources = [(0, weight) for _, weight in weights_of(job.module)]
            share_derived_weights(model.module, job.module, functools.partial(recipe_for, sources))


def _file(model: Job, jobs: Sequence[Job], targets: Sequence[Target], specialised: Specialised) -> list[Chunk]:
    records, variables = _records(model), take_variables(model.module)
    program, weights = store_program(model.module)
    builds = []
    for job in jobs:
        job.weights = weights
        alike = [target for target in targets if target.is_gpu == job.target.is_gpu]
        builds += [each.build() for each in (job, *[job.fork(target=target) for target in alike[1:]])]
    if builds and builds[0].scope == Scope():
        records = {name: builds[0].signatures.get(name, record) for name, record in records.items()}
    devices = list(dict.fromkeys("cuda" if x.is_gpu else "cpu" for x in (*(job.target for job in jobs), *targets)))
    description = Description(records, _refusals(model.module), model.exact, specialised, devices)
    return model_chunks(description, program, builds, variables, pool_chunks(weights))


def _after_abi(model: Job, scope: Scope) -> Job:
    try:
        return until_settled(lambda facts: model.fork(scope=scope, facts=facts).run(Phase.ABI))
    except Failure:
        raise
    except Error as error:
        raise Failure(error, dataclasses.replace(model, scope=scope)) from None


def _specialised(model: Job, scope: Scope) -> Job:
    try:
        return _after_abi(model, scope)
    except Failure as error:
        if scope.function is None or _open_names(scope):
            raise
        raise Error(f"{scope.function} cannot take the shapes {', '.join(map(str, scope.shapes))}: {error}") from None


def _trial(model: Job, signature: Signature, general: Scope | None, specialised: Iterable[str]) -> Job | None:
    failures: list[str] = []
    scopes: Iterable[Scope] = trial_scopes(signature)
    if general and _open_names(general).difference(specialised):
        scopes = (
            general._replace(shapes=with_values(general.shapes, dict.fromkeys(specialised, n))) for n in TRIAL_SIZES
        )
    for scope in scopes:
        try:
            return _after_abi(model, scope)
        except Failure as error:
            if isinstance(error.cause, NeedsNumber) and _open_names(scope):
                raise
            failures.append(str(error))
    if len(failures) > 1 and len(set(failures)) == 1:
        raise Error(failures[0])  # it does not depend on the shapes
    if failures:
        warnings.warn(f"'{signature.name}' is unchecked until a call gives it shapes: {failures[0]}", stacklevel=2)
    return None


def _refusals(model: Module) -> dict[str, str]:
    entries = model.get(graph.REFUSED, DictionaryAttr, DictionaryAttr(())).entries
    return {name: message.value for name, message in entries if isinstance(message, StringAttr)}
