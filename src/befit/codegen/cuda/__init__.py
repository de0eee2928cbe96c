"""From a module at the end of the stream phase to PTX for a GPU, and object code that starts its kernels."""

import functools
import re
from collections.abc import Sequence

import llvmlite.binding as llvm

from befit.codegen.cuda.device import DeviceCode
from befit.codegen.cuda.host import HostDriver
from befit.codegen.driver import Linkage, emit_entry, emit_function
from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object, run_passes
from befit.codegen.program import NativeCode
from befit.codegen.target import Target
from befit.dialects import flow, func
from befit.errors import Error
from befit.formats.model.ptx import local_bytes
from befit.ir import Operation
from befit.ir.symbols import Symbols

_MOST_LOCAL_BYTES = 64 << 10
"""The driver sets so much aside for every thread that the GPU can hold, which is some 270,000 on a large one."""
_LONG_LOAD = re.compile(r"^  %([\w.]+) = (load (<\d\d+ x \w+>),.*)", re.MULTILINE)
"""Where 128 bytes or more are loaded only to be stored, LLVM's `NVPTXLowerAggrCopies` copies them at the store instead,
although the source may have changed by then. A `freeze` between the two hides the pair from it."""


def generate(module: Operation, target: Target, sizes: Sequence[str]) -> NativeCode:
    symbols, host = Symbols(module), target.launcher()
    unit, linkage, device = Unit(sizes), Linkage(symbols), DeviceCode(target, symbols, sizes)
    functions = (function for function in func.functions(module) if flow.ENTRY in function.attributes)
    entries = {func.name_of(function): emit_entry(unit, function, linkage) for function in functions}
    for function in linkage.mentioned():
        emit_function(unit, host, function, linkage, functools.partial(HostDriver, device))
    ptx = compile_ptx(device.text(), target)
    if (most := max(local_bytes(ptx).values(), default=0)) > _MOST_LOCAL_BYTES:
        raise Error(
            f"a sort, an FFT or a factorisation needs {most:,} bytes for each thread of a GPU, and the limit is "
            f"{_MOST_LOCAL_BYTES:,}: make it smaller, or compile for a CPU"
        )
    return NativeCode([compile_object(unit.text(), host)], entries, ptx)


def compile_ptx(text: str, target: Target) -> bytes:
    with target.machine() as machine, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        run_passes(module, machine, options)
        text = _LONG_LOAD.sub(r"  %loaded.\1 = \2\n  %\1 = freeze \3 %loaded.\1", str(module))
        with llvm.parse_assembly(text, context) as safe:
            return str(machine.emit_assembly(safe)).encode()
