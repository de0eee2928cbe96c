"""The way of a model, phase by phase.

    import   one module of StableHLO functions; every argument and result carries its index path
    abi      shapes are fixed, and index paths become a public wrapper over nested lists
    tensor   inline, fold, simplify, choose layouts, fuse into dispatches
    stream   tensors become byte ranges: constant pools, planned arenas, updates in place; long loops that
             do not need each other become entries of their own
    host     a tfrt program whose kernels launch compiled modules, on streams

Each phase ends in a verifier. `compiler/builds.py` takes a model through them once for each set of shapes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from befit import dialects
from befit.codegen.program import generate
from befit.codegen.support import support_object
from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.compiler.abi import wrap_exported_functions
from befit.compiler.abi.names import free_name_of_kernels, settle_variable_names
from befit.compiler.host import lower_to_host, verify_host
from befit.compiler.lasting import pool_chunks
from befit.compiler.stream import Pool, derived_pool, lower_to_stream
from befit.compiler.stream.report import plan_of
from befit.compiler.stream.waves import split_into_waves
from befit.compiler.tensor import lower_to_dispatches
from befit.compiler.tensorflow import lower_tensorflow
from befit.dialects import flow, func
from befit.dialects.iree_input import ABI, public_name
from befit.formats.bef.emitter import emit
from befit.formats.model.layout import Build, Key, Scope
from befit.importers import import_model
from befit.ir import Module, Operation
from befit.ir.verifier import verify
from befit.runtime import convention


@dataclass(frozen=True)
class Pipeline:
    """Every phase but the first changes its module in place."""

    targets: Sequence[Target]
    exact: bool = False
    on_start: Callable[[str], None] = lambda step: None
    on_end: Callable[[str, Module], None] = lambda phase, module: None
    timers: Timers | None = None

    def import_model(self, source: Any) -> Module:
        self.on_start("import")
        module = import_model(source)
        lower_tensorflow(module)
        settle_variable_names(module)
        self._end("import", module)
        return module

    def lower_tensors(self, module: Module) -> None:
        """From a module of static shapes to dispatches. This much does not depend on where weights are stored."""
        self.on_start("abi")
        wrap_exported_functions(module)
        free_name_of_kernels(module)
        self._end("abi", module)

        self.on_start("tensor")
        lower_to_dispatches(module, self.exact)
        self._end("tensor", module)

    def build(self, module: Module, scope: Scope, weights: Pool) -> list[Build]:
        """From dispatches to a host program, with machine code for each target."""
        self.on_start("stream")
        if not self.timers:  # a profile times one dispatch at a time
            split_into_waves(module)
        lower_to_stream(module, weights)
        self._end("stream", module)

        self.on_start("machine code")
        codes = {target: generate(module, target, self.timers) for target in self.targets}
        constants, functions = pool_chunks(derived_pool(module)), func.functions(module)
        signatures = {public_name(each): each.string(ABI) for each in functions if ABI in each.attributes}
        plans = {func.name_of(each): _statistics(each) for each in functions if flow.ENTRY in each.attributes}

        self.on_start("host")
        lower_to_host(module)
        verify_host(module)
        self._end("host", module)

        host = [emit(module)]
        return [
            Build(
                scope,
                _key(target),
                signatures,
                code.symbols,
                plans,
                host,
                support_object(target.architecture),
                code.objects,
                constants,
            )
            for target, code in codes.items()
        ]

    def _end(self, phase: str, module: Module) -> None:
        verify(module, dialects.registry())
        self.on_end(phase, module)


def _statistics(entry: Operation) -> dict[str, Any]:
    ties = entry.integers("tied_operands", ())
    return vars(plan_of(entry)) | ({"tied_operands": list(ties)} if ties else {})


def _key(target: Target) -> Key:
    return Key(convention.ABI, target.architecture, target.cpu, tuple(sorted(target.features)))
