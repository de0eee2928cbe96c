"""Calls, branches, loops and returns. Regions use nothing from outside: what they need is passed to the op."""

from typing import NamedTuple

from befit.dialects import func
from befit.dialects.common import types_of
from befit.dialects.tfrt import syntax
from befit.dialects.tfrt.scalars import CHAIN
from befit.ir import I1, I32, ArrayAttr, FunctionType, OpDefinition, Operation, SymbolRefAttr, Trait, Type
from befit.ir.syntax import OpSyntax

RETURN = "tfrt.return"


class ControlOp(NamedTuple):
    """An op that passes all but its leading operands to functions or regions, and gives their results."""

    syntax: OpSyntax
    leading: tuple[Type, ...] = ()
    references: str = ""
    """The names of the attributes that refer to functions, in order."""
    regions: str = ""
    other_attributes: str = ""


CONTROL_OPS = {
    "tfrt.call": ControlOp(syntax.Call(), references="callee"),
    "tfrt.once": ControlOp(syntax.Call(), references="function"),
    "tfrt.cond": ControlOp(syntax.Call(I1), (I1,), "a_true_fn b_false_fn"),
    "tfrt.case": ControlOp(syntax.Call(I32), (I32,), "branches"),
    "tfrt.while": ControlOp(syntax.Call(I1), (I1,), "body_fn", other_attributes="parallel_iterations?"),
    "tfrt.if": ControlOp(syntax.IF, (I1,), regions="then_region else_region"),
    "tfrt.repeat.i32": ControlOp(syntax.REPEAT, (I32,), regions="region"),
    "tfrt.parallel_for.i32": ControlOp(syntax.PARALLEL_FOR, (I32, I32, I32), regions="region"),
    "tfrt.parallel_call.i32": ControlOp(syntax.PARALLEL_CALL, (I32, I32, I32), "callee"),
}

_PARALLEL = ("tfrt.parallel_for.i32", "tfrt.parallel_call.i32")


def check_callee(op: Operation, callee: FunctionType, name: str = "") -> None:
    """Refuse a function or region that `op` cannot call. Ops of other dialects may call anything."""
    if op.name not in CONTROL_OPS:
        return
    inputs = tuple(operand.type for operand in op.operands[len(CONTROL_OPS[op.name].leading) :])
    results = types_of(op.results)
    if op.name in _PARALLEL:
        inputs, results = (I32, I32, *inputs), results if callee.results else ()
    elif op.name == "tfrt.while":
        results += (I1,)
    if callee is not FunctionType(inputs, results):
        subject = f"@{name}" if name else "its region"
        raise op.error(f"needs {subject} to have the type {FunctionType(inputs, results)}, but it has {callee}")


def _verify(op: Operation) -> None:
    control = CONTROL_OPS[op.name]
    operands, results = (types_of(values) for values in (op.operands, op.results))
    if operands[: len(control.leading)] != control.leading:
        raise op.error(f"needs its first operands to be ({', '.join(map(str, control.leading))})")
    if op.name in ("tfrt.while", "tfrt.repeat.i32") and results != operands[1:]:
        raise op.error("needs results of the types that it carries from one iteration to the next")
    if op.name in _PARALLEL and results != (CHAIN,):
        raise op.error("needs one result, a chain")
    for name in control.references.split():
        references = op.get(name, ArrayAttr).values if op.name == "tfrt.case" else [op.attributes.get(name)]
        if not references or not all(isinstance(each, SymbolRefAttr) and not each.nested for each in references):
            raise op.error(f"needs '{name}' to refer to functions")
    for region in op.regions:
        if len(region.blocks) != 1 or not (end := region.blocks[0].last) or end.name != RETURN:
            raise op.error(f"needs each region to be one block that ends in '{RETURN}'")
        arguments = tuple(argument.type for argument in region.blocks[0].arguments)
        check_callee(op, FunctionType(arguments, types_of(end.operands)))


def _verify_return(op: Operation) -> None:
    if (function := op.parent_op) and function.name == "func.func":
        returned, declared = (operand.type for operand in op.operands), func.type_of(function).results
        if (types := tuple(returned)) != declared:
            found, wanted = (", ".join(map(str, each)) for each in (types, declared))
            raise op.error(f"gives ({found}), but @{func.name_of(function)} returns ({wanted})")


def _verify_merge(op: Operation) -> None:
    if op.result.type is not CHAIN:
        raise op.error("needs one result, a chain")


DEFINITIONS = [
    OpDefinition(RETURN, "values*", traits=Trait.TERMINATOR, syntax=syntax.RETURN, verify=_verify_return),
    OpDefinition("tfrt.merge.chains", "inputs*", "chain", traits=Trait.PURE, syntax=syntax.MERGE, verify=_verify_merge),
    OpDefinition("tfrt.alias.value", "chain value", "result", traits=Trait.PURE),
    *(
        OpDefinition(
            name,
            "operands*",
            "results*",
            f"{op.references} {op.other_attributes}",
            op.regions,
            Trait.ISOLATED if op.regions else Trait.NONE,
            op.syntax,
            _verify,
        )
        for name, op in CONTROL_OPS.items()
    ),
]
