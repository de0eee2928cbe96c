"""Branches and loops. A subgraph takes the random state first, and Python numbers leave it as tensors."""

from collections.abc import Sequence
from typing import Any

from befit.importers.graphs import control
from befit.importers.graphs.interpreter import Lowering, Subgraph
from befit.importers.graphs.shared.shapes import expand_dims
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Symbolic, TensorList
from befit.importers.pytorch.rules.operands import Operand, cast, tensor
from befit.ir import F32, I1, I32, I64, Operation, Value

RULES = Rules()


def _giving_tensors(graph: Subgraph) -> Subgraph:
    return lambda b, *arguments: [tensor(b, result) for result in b.call(graph, arguments)]


def _truth(b: Lowering, condition: Operand) -> Value:
    return b.reshape(cast(b, condition, I1), ())


@RULES.op("higher_order.cond")
def _cond(b: Lowering, random: Any, condition: Operand, operands: list[Any], *, graphs: list[Operation]) -> list[Any]:
    branches = [_giving_tensors(graph) for graph in reversed(graphs)]
    return control.case(b, b.convert(_truth(b, condition), I32), random, *operands, branches=branches)


@RULES.op("higher_order.while_loop")
def _while(b: Lowering, random: Any, carried: list[Any], fixed: list[Any], *, graphs: list[Operation]) -> list[Any]:
    def goes_on(b: Lowering, *state: Symbolic) -> list[Symbolic]:
        return [_truth(b, b.call(graphs[0], [*state, *fixed])[0])]

    def step(b: Lowering, *state: Symbolic) -> list[Symbolic]:
        return [random, *b.call(_giving_tensors(graphs[1]), [*state, *fixed])]

    return control.loop(b, random, *(tensor(b, x) for x in carried), cond=goes_on, body=step)[1:]


@RULES.op("higher_order.scan")
def _scan(
    b: Lowering, random: Any, carried: list[Any], rows: list[Value], fixed: list[Any], *, graphs: list[Operation]
) -> list[Any]:
    def body(b: Lowering, *arguments: Symbolic) -> list[Symbolic]:
        return b.call(graphs[0], [*arguments, *fixed])

    return scan(b, random, body, carried, rows, len(graphs[0].body.terminator.operands) - len(carried))


def scan(b: Lowering, random: Any, body: Subgraph, carried: list[Any], rows: list[Value], outputs: int) -> list[Any]:
    """`body` takes the random state, what is carried and a row of each. It gives what is carried, and rows to stack."""
    length, count = rows[0].shape[0], len(carried)
    if not b.holds(length >= 1):
        raise b.error("scans over no rows")

    def goes_on(b: Lowering, random: Any, at: Value, *_: Symbolic) -> list[Symbolic]:
        return [b.compare("LT", at, length)]

    def step(b: Lowering, random: Any, at: Value, *state: Symbolic) -> list[Symbolic]:
        taken = [b.reshape(b.dynamic_slice(x, _start(at, x), (1, *x.shape[1:])), x.shape[1:]) for x in rows]
        results = b.call(_giving_tensors(body), [random, *state[:count], *taken])
        stacks = [_stored(b, stack, at, row) for stack, row in zip(state[count:], results[count:], strict=True)]
        return [random, b.add(at, 1), *results[:count], *stacks]

    # The first row that a list gets tells its shape and its type.
    stacks = [TensorList(length, F32) for _ in range(outputs)]
    state = [random, b.constant(0, I64), *(tensor(b, x) for x in carried), *stacks]
    results = control.loop(b, *state, cond=goes_on, body=step)[2:]
    return [*results[:count], *(stack.items for stack in results[count:])]


def _start(at: Value, x: Value) -> Sequence[Value | int]:
    return [at, *[0] * (len(x.shape) - 1)]


def _stored(b: Lowering, stack: TensorList, at: Value, row: Value) -> TensorList:
    items = stack.items or b.full((stack.length, *row.shape), 0, row.element)
    return TensorList(
        stack.length, row.element, b.dynamic_update_slice(items, expand_dims(b, row, 0), _start(at, items))
    )


@RULES.op("higher_order.map_impl")
def _map(b: Lowering, random: Any, rows: list[Value], fixed: list[Any], *, graphs: list[Operation]) -> list[Any]:
    return _scan(b, random, [], rows, fixed, graphs=graphs)


@RULES.op("higher_order.invoke_subgraph")
def _invoke(b: Lowering, random: Any, name: str, *operands: Any, graphs: list[Operation]) -> list[Any]:
    return b.call(graphs[0], [random, *operands])
