"""That the values which enter and leave the regions of structured control flow have matching types."""

from collections.abc import Sequence

from befit.dialects.common import check_types, sole_block, types_of
from befit.ir import DYNAMIC, I1, I64, INDEX, DenseArrayAttr, IndexType, IntegerType, Operation, Type, Value
from befit.ir.arity import Arity

STATIC_BOUNDS = ("staticLowerBound", "staticUpperBound", "staticStep")
_LOOP_OPERANDS = Arity("operand", "lower* upper* step* initial*")


def loop_operands(op: Operation) -> list[Sequence[Value]]:
    """The lower bounds, upper bounds, steps and initial values of a parallel loop."""
    return list(_LOOP_OPERANDS.split(op, op.operands).values())


def _check_region(
    op: Operation, index: int, arguments: Sequence[Type], yielded: Sequence[Type], end: str = "scf.yield"
) -> None:
    block = sole_block(op, index)
    check_types(op, f"in region {index} the arguments", block.arguments, arguments)
    if block.terminator.name != end:
        raise block.terminator.error(f"ends a region of '{op.name}', where '{end}' is needed")
    check_types(block.terminator, "the operands", block.terminator.operands, yielded)


def verify_execute_region(op: Operation) -> None:
    if not op.regions[0].blocks or op.body.arguments:
        raise op.error("needs an entry block without arguments")
    for end in (block.terminator for block in op.regions[0].blocks):
        if end.name == "scf.yield":
            check_types(end, "the operands", end.operands, types_of(op.results))


def verify_if(op: Operation) -> None:
    check_types(op, "the condition", op.operands, [I1])
    for index in range(2 if op.results or op.regions[1].blocks else 1):
        _check_region(op, index, (), types_of(op.results))


def verify_switch(op: Operation) -> None:
    check_types(op, "the operand", op.operands, [INDEX])
    cases = op.get("cases", DenseArrayAttr)
    if cases.element is not I64 or not len(set(cases.values)) == len(cases.values) == len(op.regions) - 1:
        raise op.error("needs a distinct i64 case for each region but the first")
    for index in range(len(op.regions)):
        _check_region(op, index, (), types_of(op.results))


def verify_for(op: Operation) -> None:
    counter, state = op.operands[0].type, types_of(op.results)
    if not isinstance(counter, IndexType | IntegerType):
        raise op.error(f"cannot count in {counter}")
    check_types(op, "the operands", op.operands, [counter] * 3 + list(state))
    _check_region(op, 0, (counter, *state), state)


def verify_while(op: Operation) -> None:
    _check_region(op, 0, types_of(op.operands), (I1, *types_of(op.results)), "scf.condition")
    _check_region(op, 1, types_of(op.results), types_of(op.operands))


def verify_parallel(op: Operation) -> None:
    *bounds, initial = loop_operands(op)
    counters = [INDEX] * max(1, len(bounds[0]))
    for values in bounds:
        check_types(op, "the bounds", values, counters)
    check_types(op, "the initial values", initial, types_of(op.results))
    _check_region(op, 0, counters, types_of(op.results), "scf.reduce")


def verify_reduce(op: Operation) -> None:
    if len(op.regions) != len(op.operands):
        raise op.error("needs one region for each operand")
    for index, type in enumerate(types_of(op.operands)):
        _check_region(op, index, (type, type), (type,), "scf.reduce.return")


def verify_forall(op: Operation) -> None:
    *bounds, outputs = loop_operands(op)
    rank = len(op.integers("staticStep"))
    for name, values in zip(STATIC_BOUNDS, bounds):
        static = op.get(name, DenseArrayAttr)
        if static.element is not I64 or len(static.values) != rank:
            raise op.error(f"needs {rank} i64 values in '{name}'")
        check_types(op, "the bounds", values, [INDEX] * static.values.count(DYNAMIC))
    check_types(op, "the outputs", outputs, types_of(op.results))
    _check_region(op, 0, [INDEX] * rank + list(types_of(outputs)), (), "scf.forall.in_parallel")
