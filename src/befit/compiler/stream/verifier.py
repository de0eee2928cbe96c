"""What must be gone at the end of the stream phase.

- No tensor lies in memory: every value is a resource, an index, a condition or a tensor in registers.
- Nothing is allocated, in a loop or elsewhere, and no op that served only the planner is left.
- No StableHLO control flow, and no `flow.dispatch`.
- No wrapper calls an entry; it launches it.

It does not check that ranges are in bounds, since offsets may depend on data.
"""

from befit.dialects import flow, func, stream
from befit.ir import Operation, SymbolRefAttr, TensorType

_GONE = frozenset(
    {"flow.dispatch", "flow.ensemble", "stablehlo.case", "stablehlo.while"}
    | {"stream.discard", "stream.invoke", "stream.resource.alloc"}
)


def verify_stream(module: Operation) -> None:
    functions = func.functions(module)
    planned = {func.name_of(function) for function in functions if stream.PLAN in function.attributes}
    for function in functions:
        if func.name_of(function) in planned:
            _verify_planned(function)
        elif flow.ENTRY in function.attributes:
            raise function.error("is an entry whose memory has not been planned")
        else:
            for op in function.walk():
                if op.name == "func.call" and op.get("callee", SymbolRefAttr).root in planned:
                    raise op.error("must have become a launch by the end of the stream phase")


def _verify_planned(function: Operation) -> None:
    for op in function.walk():
        if op.name in _GONE:
            raise op.error("must be gone by the end of the stream phase")
        arguments = (argument for region in op.regions for block in region.blocks for argument in block.arguments)
        for value in (*op.results, *arguments):
            if isinstance(value.type, TensorType) and not flow.in_registers(value.type):
                raise op.error(f"has a {value.type}, which must be a resource by the end of the stream phase")
