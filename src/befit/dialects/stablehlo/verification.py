"""Verifies StableHLO ops: the shape of their regions here, and the specification's constraints by `inference`."""

from befit.dialects import func
from befit.dialects.common import check_types, sole_block
from befit.dialects.stablehlo.inference import verify_types
from befit.ir import Operation
from befit.ir.symbols import Symbols


def verify_op(op: Operation) -> None:
    for index in range(len(op.regions)):
        if (end := sole_block(op, index).terminator).name != "stablehlo.return":
            raise end.error(f"ends a region of '{op.name}', where 'stablehlo.return' is needed")
    if op.name == "stablehlo.return" and op.parent_op and op.parent_op.name == "func.func":
        func.verify_return(op)
    verify_types(op)


def verify_references(composite: Operation, symbols: Symbols) -> None:
    type = func.type_of(symbols.callee(composite, "decomposition"))
    check_types(composite, "the operands", composite.operands, type.inputs)
    check_types(composite, "the results", composite.results, type.results)
