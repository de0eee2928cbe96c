"""Branches and loops. Variables that one assigns are threaded through it as values."""

import contextlib
import dataclasses
from collections.abc import Sequence

from befit import limits
from befit.dialects.common import types_of
from befit.importers.graphs.interpreter import DataDependent, Lowering, Subgraph
from befit.importers.graphs.values import Opaque, Symbolic, TensorList, Variable
from befit.ir import I1, I64, Block, Region, Type, Value
from befit.passes.shapes.varying import branch_types, differ, mark, new_size, with_sizes
from befit.sizes import indicator, unify


class _State:
    """The operands of a branch or a loop, followed by the values of the variables among them."""

    def __init__(self, operands: Sequence[Symbolic]) -> None:
        self.variables = list(dict.fromkeys(x for x in operands if isinstance(x, Variable) and x.mutable))
        self.initial: list[Symbolic] = [*operands, *(variable.value for variable in self.variables)]

    def leave(self, b: Lowering, state: Sequence[Symbolic]) -> list[Symbolic]:
        """Store the variables' values, and give the rest."""
        count = len(state) - len(self.variables)
        for variable, value in zip(self.variables, state[count:]):
            variable.value = b.tensor(value)
        return list(state[:count])

    def run(self, b: Lowering, function: Subgraph, state: Sequence[Symbolic]) -> list[Symbolic]:
        results = b.call(function, self.leave(b, state))
        return [*results, *(variable.value for variable in self.variables)]


def _tensor_in(b: Lowering, value: Symbolic, other: Symbolic) -> Value:
    """The tensor that holds a value, where it meets `other`. A list that is still empty takes its shape from that."""
    if isinstance(value, TensorList) and isinstance(other, TensorList):
        if value.items is None and other.items is not None:
            return b.full((value.length, *other.items.shape[1:]), 0, other.items.element)
        if value.items is not None:
            other = other.items or value.items
            value = value.items
    if isinstance(value, Value) and isinstance(other, Value) and _kind(value) == _kind(other):
        return value
    raise b.error("gives a rank or a type that depends on the path taken, which is not supported", DataDependent)


def _kind(tensor: Value) -> tuple[int, Type]:
    return len(tensor.shape), tensor.element


def _holding(value: Symbolic, tensor: Value) -> Symbolic:
    return dataclasses.replace(value, length=tensor.shape[0], items=tensor) if isinstance(value, TensorList) else tensor


def _differ(values: Sequence[Symbolic]) -> bool:
    return any(value is not values[0] and not isinstance(value, Opaque) for value in values)


def truth(b: Lowering, condition: Symbolic) -> Value:
    """Any tensor serves as a condition: a scalar is true unless zero, any other unless empty."""
    value = b.tensor(condition)
    if value.shape:
        return b.compare("GT", b.constant(value.tensor.size, I64), 0)
    return value if value.element is I1 else b.compare("NE", value, 0)


def case(b: Lowering, index: Value, *operands: Symbolic, branches: list[Subgraph]) -> list[Symbolic]:
    if b.is_known(index):
        return b.call(branches[b.integer(index) if 0 <= b.integer(index) < len(branches) else -1], operands)
    state = _State(operands)
    (chosen,) = b.entries(index)
    runs = [
        0 if isinstance(chosen, Value) else indicator(chosen >= at) - indicator(chosen > at)
        for at in range(len(branches))
    ]
    builders = [b.nested(Block(), each) for each in runs]
    outcomes = [state.run(inner, branch, state.initial) for inner, branch in zip(builders, branches)]
    merged = list(outcomes[0])
    varying = [at for at, values in enumerate(zip(*outcomes, strict=True)) if _differ(values)]
    # Of several lists, one that has items tells the others their shape.
    models = [max((outcome[at] for outcome in outcomes), key=lambda x: bool(getattr(x, "items", 1))) for at in varying]
    for inner, outcome in zip(builders, outcomes):
        inner.create("stablehlo.return", [_tensor_in(inner, outcome[at], model) for at, model in zip(varying, models)])
    if varying:
        types = [value.type for value in builders[0].block.terminator.operands]
        regions = [Region([inner.block]) for inner in builders]
        if len({types_of(inner.block.terminator.operands) for inner in builders}) > 1:
            b.require_finding()
        op = b.create("stablehlo.case", [index], types, None, regions)
        for at, result, type in zip(varying, op.results, branch_types(op) or types):
            result.type = type
            merged[at] = _holding(merged[at], result)
    return state.leave(b, merged)


def loop(b: Lowering, *operands: Symbolic, cond: Subgraph, body: Subgraph) -> list[Symbolic]:
    state = _State(operands)
    starts = truth(b, state.run(b, cond, state.initial)[0])
    if b.is_known(starts) and not b.array(starts):
        return state.leave(b, state.initial)
    may_find_sizes, b.interpreter.may_find_sizes = b.interpreter.may_find_sizes, False
    try:
        for way in _rolled, _unrolled:
            with contextlib.suppress(DataDependent):
                return state.leave(b, way(b, state, cond, body))
    finally:
        b.interpreter.may_find_sizes = may_find_sizes
    b.require_finding()
    try:
        return state.leave(b, _rolled(b, state, cond, body))
    except DataDependent:  # as when a sequence grows: the last resort is a build for each number of iterations
        with contextlib.suppress(DataDependent):
            return state.leave(b, _unrolled(b, state, cond, body, specialises=True))
        raise


def _rolled(b: Lowering, state: _State, condition: Subgraph, body: Subgraph) -> list[Symbolic]:
    """Only what changes is carried, so that the rest stays known. The body is run until that set stops growing."""
    carried: dict[int, Value] = {}
    sizes: dict[tuple[int, int], int] = {}
    """Those that change, by the place among the carried tensors and the axis."""

    def types() -> list[Type]:
        return with_sizes(types_of(list(carried.values())), sizes)

    def with_carried(tensors: Sequence[Value]) -> list[Symbolic]:
        chosen = dict(zip(carried, tensors))
        return [_holding(value, chosen[at]) if at in chosen else value for at, value in enumerate(state.initial)]

    def attempt(function: Subgraph) -> tuple[Lowering, list[Symbolic], list[Symbolic]]:
        inner = b.nested(Block(types()))
        before = with_carried(inner.block.arguments)
        try:
            return inner, before, state.run(inner, function, before)
        except DataDependent:
            discard(inner.block)
            raise

    while True:
        step, before, after = attempt(body)
        changed = [at for at, pair in enumerate(zip(before, after, strict=True)) if at not in carried and _differ(pair)]
        following = [_tensor_in(step, after[at], before[at]) for at in carried]
        pairs = [] if changed else list(zip(step.block.arguments, following))
        resized = [
            (at, axis)
            for at, (old, new) in enumerate(pairs)
            for axis, both in enumerate(zip(old.shape, new.shape))
            if (at, axis) not in sizes and (differ(*both) or not unify(*both))
        ]
        if not changed and not resized:
            break
        discard(step.block)
        if resized:
            b.require_finding()
        sizes |= {place: new_size("loop", b.location) for place in resized}
        carried |= {at: _tensor_in(b, state.initial[at], after[at]) for at in changed}
    step.create("stablehlo.return", following)

    test, before, after = attempt(condition)
    if any(map(_differ, zip(before[len(before) - len(state.variables) :], after[1:]))):
        raise b.error("assigns a variable in the condition of a loop, which is not supported")
    test.create("stablehlo.return", [truth(test, after[0])])
    loop = b.create("stablehlo.while", carried.values(), types(), None, [Region([test.block]), Region([step.block])])
    if sizes:
        mark(loop, sizes)
    return with_carried(loop.results)


def discard(block: Block) -> None:
    for op in reversed(block):
        op.erase()


def _unrolled(
    b: Lowering, state: _State, condition: Subgraph, body: Subgraph, specialises: bool = False
) -> list[Symbolic]:
    values = state.initial
    for _ in range(limits.UNROLLED_ITERATIONS + 1):
        goes_on = truth(b, state.run(b, condition, values)[0])
        if not (b.is_known(goes_on) or (specialises and goes_on in b.interpreter.known)):
            break
        if not b.array(goes_on):
            return values
        values = state.run(b, body, values)
    raise b.error("is a loop that cannot be unrolled", DataDependent)
