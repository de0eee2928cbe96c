"""The whole way from a model to a build, as a table of phases.

    import    one module of StableHLO functions; every argument and result carries its index path
    abi       every size becomes a number or an expression, and index paths a public wrapper over nested lists;
              a function is cut into stages where a size depends on data
    simplify  expand into core ops, inline, fold and simplify
    tensor    choose layouts, pack weights, fuse into dispatches
    schedule  each kernel's loops, tiles, vectors, scratch memory and parallel units, as attributes
    stream    tensors become byte ranges: constant pools, planned arenas, updates in place; long loops that
              do not need each other become entries of their own
    host      a tfrt program whose kernels launch compiled modules, on streams

Machine code is then generated for those modules. `compiler/builds.py` runs `import` once for a model, the phases up
to `tensor` once for each set of shapes, and the later ones once for each CPU as well.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from befit import dialects
from befit.codegen.program import generate
from befit.codegen.support import support_objects
from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.compiler import scopes
from befit.compiler.abi import exported_functions, wrap_exported_functions
from befit.compiler.abi.names import free_name_of_kernels, settle_variable_names
from befit.compiler.abi.stages import call_stages, cut_into_stages
from befit.compiler.abi.verifier import verify_exports, verify_wrappers
from befit.compiler.conditions import conditions_of, needs_of_ops
from befit.compiler.host import lower_to_host, verify_host
from befit.compiler.host.compiled_modules import merge_compiled_modules
from befit.compiler.phases import Phase
from befit.compiler.recipes import stored_and_made
from befit.compiler.schedule.kernels import schedule_kernels
from befit.compiler.schedule.verifier import verify_schedules
from befit.compiler.simplify import simplify_program, verify_simplified
from befit.compiler.stream import Pool, derived_pool, lower_to_stream
from befit.compiler.stream.report import plan_of
from befit.compiler.stream.verifier import verify_stream
from befit.compiler.stream.waves import split_into_waves
from befit.compiler.tensor import lower_to_dispatches
from befit.compiler.tensor.verifier import verify_dispatches
from befit.dialects import flow, func
from befit.dialects.iree_input import ABI
from befit.errors import Error
from befit.files import Chunk
from befit.formats.bef.emitter import emit
from befit.formats.model.layout import Build, Key, Recipe, Scope
from befit.importers.lowering import lower_graphs
from befit.ir import Module, Operation
from befit.ir.verifier import verify
from befit.passes.shapes import specialize
from befit.runtime import convention
from befit.runtime.signature import Signature
from befit.sizes import Facts, NeedsNumber, current_facts


@dataclass
class Job:
    """A module on its way through the phases, which change it in place."""

    module: Module
    target: Target
    exact: bool = False
    on_start: Callable[[str], None] = lambda step: None
    timers: Timers | None = None
    scope: Scope = field(default_factory=Scope)
    weights: Pool = field(default_factory=Pool)
    """The constants that the file stores already. The stream phase reads them where they lie."""
    constants: Sequence[Chunk] = ()
    """All other constants, which the host phase takes out of the module."""
    recipes: Sequence[Recipe] = ()
    finished: Phase | None = None
    facts: Facts = field(default_factory=Facts)
    needs: dict[str, list[int]] = field(default_factory=dict)
    """What the ops of each function need of the open sizes."""

    def fork(self, **changes: Any) -> Self:
        facts = Facts(**{name: copy.copy(value) for name, value in vars(self.facts).items()})
        return replace(replace(self, module=self.module.clone(), facts=facts), **changes)

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with self.facts.in_force():
                yield
        except Error as error:
            raise Failure(error, self) from None

    def is_past(self, phase: Phase) -> bool:
        return self.finished is not None and self.finished.follows(phase)

    def run(self, last: Phase) -> Self:
        """Go on until the phase `last` has finished."""
        for phase in Phase:
            if phase.follows(self.finished) and not phase.follows(last):
                self.on_start(phase)
                with self._working():
                    PHASES[phase].run(self)
                    self.finish(phase)
        return self

    def finish(self, phase: Phase) -> None:
        with self.facts.in_force():
            verify(self.module, dialects.registry())
            PHASES[phase].verify(self.module)
        self.finished = phase

    def build(self) -> Build:
        """Run the remaining phases, and generate machine code. That uses the module up."""
        host = emit(self.run(Phase.HOST).module)
        self.on_start("machine code")
        signatures = {func.name_of(each): each.string(ABI) for each in func.functions(self.module) if each.string(ABI)}
        native = merge_compiled_modules(self.module)
        plans = {func.name_of(op): _statistics(op) for op in func.functions(native) if flow.ENTRY in op.attributes}
        sizes = [name for name in (*self.facts.typical, *self.facts.found) if not name.startswith("_")]
        with self._working():
            if self.target.is_gpu:
                from befit.codegen import cuda

                code = cuda.generate(native, self.target, sizes)
            else:
                code = generate(native, self.target, self.timers, sizes)
            support = support_objects(self.target.launcher().architecture)
        opened = (Signature(name, record) for name, record in signatures.items() if sizes)
        conditions = {each.name: conditions_of(each, self.needs.get(each.name, ()), self.facts) for each in opened}
        parts = [host], support, code.objects, self.constants
        key = key_of(self.target)
        return Build(
            self.scope, key, signatures, code.symbols, plans, *parts, sizes, conditions, self.recipes, code.ptx
        )


class Failure(Error):
    """An error, with the job that it has ended. With fewer sizes open, another job may succeed."""

    def __init__(self, cause: Error, job: Job) -> None:
        super().__init__(f"{cause}: {cause.reason}" if isinstance(cause, NeedsNumber) and cause.reason else str(cause))
        self.cause, self.job = cause, job

    def __reduce__(self) -> tuple[Any, ...]:
        return Error, self.args


def _import(job: Job) -> None:
    lower_graphs(job.module)  # a graph with open sizes waits for `fix_shapes`
    settle_variable_names(job.module)


def _abi(job: Job) -> None:
    job.facts.typical, job.facts.is_learning = scopes.typical_sizes(job.scope), True
    fix_shapes(job.module, job.scope)
    if job.facts.found:
        cut_into_stages(job.module, list(exported_functions(job.module).values()))
    wrap_exported_functions(job.module)
    call_stages(job.module)
    if job.facts.typical or job.facts.found:
        job.needs = needs_of_ops(job.module)
    job.facts.require_settled()
    job.facts.is_learning = False
    free_name_of_kernels(job.module)


def fix_shapes(module: Module, scope: Scope) -> None:
    """Afterwards only the functions of the scope are exported, and they are StableHLO with static shapes."""
    types = scopes.select_exports(module, scope)
    lower_graphs(module, types)
    for function in dict.fromkeys(exported_functions(module).values()):
        specialize(module, function, types[func.name_of(function)])
        scopes.forget_named_sizes(function)
    current_facts().require_settled()


def _stream(job: Job) -> None:
    if not job.timers and not job.target.is_gpu:  # a profile times one dispatch at a time
        split_into_waves(job.module, job.target)
    lower_to_stream(job.module, job.weights, machine=job.target)


def _host(job: Job) -> None:
    job.constants, job.recipes = stored_and_made(derived_pool(job.module), job.weights)
    lower_to_host(job.module)


class Step(NamedTuple):
    run: Callable[[Job], None]
    verify: Callable[[Module], None]
    """Raises if something is left that must be gone by the end of the phase."""


PHASES = {
    Phase.IMPORT: Step(_import, verify_exports),
    Phase.ABI: Step(_abi, verify_wrappers),
    Phase.SIMPLIFY: Step(lambda job: simplify_program(job.module, job.exact), verify_simplified),
    Phase.TENSOR: Step(lambda job: lower_to_dispatches(job.module, job.target, job.exact), verify_dispatches),
    Phase.SCHEDULE: Step(lambda job: schedule_kernels(job.module, job.target, job.exact), verify_schedules),
    Phase.STREAM: Step(_stream, verify_stream),
    Phase.HOST: Step(_host, verify_host),
}


def _statistics(entry: Operation) -> dict[str, Any]:
    ties = {name: list(entry.integers(name)) for name in ("tied_operands", flow.IN_PLACE) if name in entry.attributes}
    return vars(plan_of(entry)) | ties


def key_of(target: Target) -> Key:
    return Key(convention.ABI, target.launcher().architecture, target.cpu, tuple(sorted(target.features)))
