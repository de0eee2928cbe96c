"""From LLVM IR to an object file."""

import llvmlite.binding as llvm

from befit.codegen.target import Target


def compile_object(text: str, target: Target) -> bytes:
    """Kernels arrive vectorised and unrolled, so LLVM has only to clean up and select instructions."""
    text = text.replace("attributes #0 = {", f'attributes #0 = {{ "tune-cpu"="{target.cpu}"')
    with target.machine() as machine, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()  # the wheel's LLVM aborts the process on invalid IR
        _optimize(module, machine)
        return bytes(machine.emit_object(module))


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = False
    with llvm.create_pass_builder(machine, options) as builder:
        manager = builder.getModulePassManager()
        manager.run(module, builder)
        # The manager's own `close` frees nothing in llvmlite 0.50. The misspelling is llvmlite's.
        llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
        manager.detach()
