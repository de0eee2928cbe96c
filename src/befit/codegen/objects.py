"""From LLVM IR to an object file."""

import ctypes
import enum
from typing import Any

import llvmlite.binding as llvm

from befit.codegen.target import Target
from befit.shortage import require_room

_LEAST_BYTES, _BYTES_A_CHARACTER = 8 << 20, 64
"""LLVM aborts the process when memory runs out. It has taken 30 to 50 bytes for each character of IR."""


class Effort(enum.Enum):
    """LLVM's passes ahead of instruction selection. Kernels arrive vectorised and unrolled, so they only clean up."""

    AS_WRITTEN = ("sroa", "simplify_cfg")
    """Only puts variables into registers, which halves the time."""
    BRIEF = (*AS_WRITTEN, "instruction_combine", "loop_rotate", "simplify_cfg")
    """Moves nothing out of loops. That is enough for a large product, whose inner loop has nothing to move."""
    FULL = None
    """Those of -O1. An empty tuple would not do: Python 3.11.2 puts a bare object in its place."""


def compile_object(text: str, target: Target, effort: Effort = Effort.FULL) -> bytes:
    require_room(_LEAST_BYTES + _BYTES_A_CHARACTER * len(text))
    text = text.replace("attributes #0 = {", f'attributes #0 = {{ "tune-cpu"="{target.cpu}"')
    with target.machine() as machine, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()  # the wheel's LLVM aborts the process on invalid IR
        _optimize(module, machine, effort)
        return _emit(module, machine)


def _unlocked(name: str) -> Any:
    """A function of llvmlite's library, without the one lock that llvmlite holds around all of them.

    LLVM needs no lock between threads that each have a context and a target machine of their own.
    """
    return getattr(llvm.ffi.lib, f"LLVMPY_{name}")._cfn


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine, effort: Effort) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = False
    run_passes(module, machine, options, effort)


def run_passes(
    module: llvm.ModuleRef,
    machine: llvm.TargetMachine,
    options: llvm.PipelineTuningOptions,
    effort: Effort = Effort.FULL,
) -> None:
    with llvm.create_pass_builder(machine, options) as builder:
        manager = llvm.create_new_module_pass_manager() if effort.value else builder.getModulePassManager()
        for name in effort.value or ():
            getattr(manager, f"add_{name}_pass")()
        _unlocked("RunNewModulePassManager")(manager, module, builder)
        # The manager's own `close` frees nothing in llvmlite 0.50. The misspelling is llvmlite's.
        llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
        manager.detach()


def _emit(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        if not (buffer := _unlocked("TargetMachineEmitToMemory")(machine, module, True, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)
