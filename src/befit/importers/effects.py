"""Putting effects in order: a value passes from each to the next, through loops, branches and calls, to a result."""

from collections import defaultdict
from collections.abc import Iterable

from befit.dialects import func
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.host_calls import ORDER
from befit.ir import I1, I32, Block, Module, Operation, SymbolRefAttr, Value

_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_BRANCHES = ("stablehlo.case", "stablehlo.if")


def order_effects(module: Module, main: Operation, effects: list[Operation]) -> None:
    """`main` gives the last order as one more result, unless it has no effects and does have results."""
    holders = _holders(module, effects)
    for function in func.functions(module):
        body = function.body
        if function is main and (main in holders or not body.terminator.operands):
            _pass_through(body, Hlo(body, body.first, main.location).constant(0, ORDER.element), holders)
        elif function in holders:
            _pass_through(body, body.add_argument(ORDER), holders)
        else:
            continue
        func.retype(function)
        func.set_argument_attributes(function, [])
        func.set_result_attributes(function, [])


def _holders(module: Module, effects: Iterable[Operation]) -> set[Operation]:
    """The effects, and every op that holds or calls one."""
    holders, pending = set[Operation](), list(effects)
    calls: dict[str, list[Operation]] = defaultdict(list)
    for op in module.walk() if pending else ():
        if op.name in _CALLEES:
            calls[op.get(_CALLEES[op.name], SymbolRefAttr).root].append(op)
    while pending:
        if (op := pending.pop()) not in holders:
            holders.add(op)
            assert op.parent_op
            pending += calls[func.name_of(op)] if op.name == "func.func" else [op.parent_op]
    return holders


def _pass_through(block: Block, order: Value, holders: set[Operation]) -> None:
    for op in block:
        if op not in holders:
            continue
        if op.name == "stablehlo.while":
            if any(inner in holders for inner in op.body):
                _move_condition_into_body(op, holders)
            condition, body = (region.blocks[0] for region in op.regions)
            condition.add_argument(ORDER)
            _pass_through(body, body.add_argument(ORDER), holders)
        elif op.name in _BRANCHES:
            for region in op.regions:
                _pass_through(region.blocks[0], order, holders)
        elif op.regions:
            raise op.error("has a callback in its body, which is not supported")
        if op.name not in _BRANCHES:
            op.set_operands([*op.operands, order])
        order = Value(ORDER, op, 0)
        op.set_results([*op.results, order])
    block.terminator.set_operands([*block.terminator.operands, order])


def _move_condition_into_body(loop: Operation, holders: set[Operation]) -> None:
    """A condition can pass no order on. So `while c(s): s = b(s)` becomes `while go: go = c(s); if go: s = b(s)`."""
    old_condition, old_body = (region.blocks[0] for region in loop.regions)
    hlo = Hlo.ahead_of(loop)

    def body(inner: Hlo, *arguments: Value) -> list[Value]:
        state = arguments[:-1]
        (go,) = inner.splice(old_condition, state)
        following = inner.case(inner.convert(go, I32), [lambda _: state, lambda taken: taken.splice(old_body, state)])
        assert inner.block.last
        holders.add(inner.block.last)
        return [*following, go]

    loop.set_operands([*loop.operands, hlo.constant(True, I1)])
    types = [value.type for value in loop.operands]
    loop.regions = hlo.region(types, lambda _, *arguments: arguments[-1]), hlo.region(types, body)
    for region in loop.regions:
        region.parent = loop
    for block in old_condition, old_body:
        block.terminator.erase()
    loop.set_results([*loop.results, Value(types[-1], loop, 0)])
