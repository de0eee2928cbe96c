"""What must be gone at the end of the tensor phase: every op on a tensor in memory that is not a dispatch or a view."""

from befit.compiler.abi import wrapped_functions
from befit.dialects.flow import in_registers
from befit.ir import Module

_ON_ANY_TENSOR = {
    "flow.dispatch", "flow.tensor.empty", "flow.tensor.slice", "flow.tensor.update", "func.call", "func.func",
    "func.return", "stablehlo.case", "stablehlo.constant", "stablehlo.return", "stablehlo.while",
}  # fmt: skip


def verify_dispatches(module: Module) -> None:
    for op in (op for function in wrapped_functions(module) for op in function.walk() if op.name not in _ON_ANY_TENSOR):
        if not all(in_registers(value.type) and value.tensor.size for value in (*op.operands, *op.results)):
            raise op.error("was not lowered to a kernel")
        if op.regions and op.captures():
            raise op.error("has a body that uses a value from outside, which is not supported")
