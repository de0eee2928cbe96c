"""What the tensor phase must leave.

- Outside kernels, only dispatches, views and control flow work on tensors in memory.
- A kernel is either one library op on the kernel's arguments, or stages, some of whose results it returns. A scatter's
  updates may be computed from further arguments.
"""

from befit.compiler.abi import entries_of, wrapped_functions
from befit.compiler.tensor.fusion.scatters import may_feed_scatter
from befit.dialects.flow import ENTRY, KERNELS, in_registers
from befit.ir import Module, Operation, SymbolRefAttr
from befit.ir.symbols import Symbols
from befit.kernels.library import library_op_of
from befit.passes.simplify.matching import is_ordinary, made_by

_ON_ANY_TENSOR = {
    "flow.dispatch", "flow.ensemble", "flow.tensor.empty", "flow.tensor.slice", "flow.tensor.update", "func.call",
    "func.func", "func.return", "stablehlo.case", "stablehlo.constant", "stablehlo.return", "stablehlo.while",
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
        if len(stored.intersection(returned)) < sum(not made_by(x, "flow.tensor.empty") for x in returned):
            raise ops[-1].error("must return results of stages, each only once")
    else:
        op, arguments = library_op_of(kernel), tuple(kernel.body.arguments)
        ahead, direct = ops[: ops.index(op)], slice(None) if op is ops[0] else slice(len(op.operands) - 1)
        if (
            op.operands[direct] != arguments[direct]
            or returned[: len(op.results)] != op.results
            or not all(map(may_feed_scatter, ahead))
        ):
            raise op.error("is in a kernel without stages, and so must take its arguments and give its results")
