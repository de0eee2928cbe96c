"""What the tensor phase must leave.

- Outside kernels, only dispatches, views and control flow work on tensors in memory.
- A kernel is either one library op on the kernel's arguments, or stages, some of whose results it returns.
"""

from befit.compiler.abi import entries_of, wrapped_functions
from befit.dialects.flow import ENTRY, KERNELS, in_registers
from befit.ir import Module, Operation, SymbolRefAttr
from befit.ir.symbols import Symbols
from befit.passes.simplify.matching import is_ordinary

_ON_ANY_TENSOR = {
    "flow.dispatch", "flow.tensor.empty", "flow.tensor.slice", "flow.tensor.update", "func.call", "func.func",
    "func.return", "stablehlo.case", "stablehlo.constant", "stablehlo.return", "stablehlo.while",
}  # fmt: skip


def verify_dispatches(module: Module) -> None:
    symbols, kernels = Symbols(module), dict[Operation, None]()
    for entry in entries_of(module):
        if ENTRY not in entry.attributes:
            raise entry.error(f"is called by a wrapper, and so needs the attribute '{ENTRY}'")
    for op in (op for function in wrapped_functions(module) for op in function.walk()):
        if op.name == "flow.dispatch":
            kernel = symbols.callee(op, "kernel")
            if op.get("kernel", SymbolRefAttr).root != KERNELS or kernel.name != "func.func":
                raise op.error(f"must name a function in @{KERNELS}")
            kernels[kernel] = None
        elif op.name not in _ON_ANY_TENSOR:
            if not all(in_registers(value.type) and value.tensor.size > 0 for value in (*op.operands, *op.results)):
                raise op.error("was not lowered to a kernel")
            if op.regions and op.captures():
                raise op.error("has a body that uses a value from outside, which is not supported")
    for kernel in kernels:
        _verify_kernel(kernel)


def _verify_kernel(kernel: Operation) -> None:
    if not kernel.regions[0].blocks:
        raise kernel.error("is a kernel without a body")
    ops, returned = list(kernel.body), kernel.body.terminator.operands
    for op in ops:
        if not all(is_ordinary(result.type) for result in op.results):
            raise op.error("is in a kernel, where every value must be a tensor of static shape")
    if stored := {result for op in ops if op.name == "flow.stage" for result in op.results}:
        if len(stored.intersection(returned)) < len(returned):
            raise ops[-1].error("must return results of stages, each only once")
    elif ops[0].operands != tuple(kernel.body.arguments) or returned[: len(ops[0].results)] != ops[0].results:
        raise ops[0].error("is in a kernel without stages, and so must take its arguments and give its results")
