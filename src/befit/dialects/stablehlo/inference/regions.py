"""Rules for reductions, sorting and control flow: the ops whose regions decide their results."""

from collections.abc import Sequence

from befit.dialects.stablehlo.inference.constraints import (
    Rule,
    Shape,
    block_of,
    common_element,
    common_shape,
    reducer_elements,
    require,
    require_axes,
    require_region,
    returned,
    scalars,
    shapes_agree,
    without,
)
from befit.dialects.stablehlo.windows import window_of
from befit.ir import I1, I32, Operation, TensorType, Type
from befit.sizes import expect


def _reduction(op: Operation) -> tuple[Shape, list[Type]]:
    """The shape of the inputs and the elements of the results."""
    count = len(op.operands) // 2
    require(op, count and len(op.operands) == 2 * count, "an initial value for each input")
    inputs, initials = op.operands[:count], op.operands[count:]
    for value, initial in zip(inputs, initials):
        require(op, not initial.shape, "initial values of rank 0")
        common_element(op, [value, initial])
    return common_shape(op, [value.shape for value in inputs], "inputs"), reducer_elements(op, 0, inputs)


def _reduce(op: Operation) -> list[TensorType]:
    (shape, elements), axes = _reduction(op), op.integers("dimensions")
    require_axes(op, axes, len(shape), "'dimensions'")
    return [TensorType(without(shape, axes), element) for element in elements]


def _window_positions(op: Operation, shape: Shape) -> Shape:
    window = window_of(op)
    fits = len(window.dimensions) == len(shape) and all(expect(size > 0) for size in window.dimensions)
    require(op, fits, "a positive window size for each dimension")
    return window.positions(shape)


def _reduce_window(op: Operation) -> list[TensorType]:
    shape, elements = _reduction(op)
    return [TensorType(_window_positions(op, shape), element) for element in elements]


def _select_and_scatter(op: Operation) -> TensorType:
    operand, source, initial = op.operands
    require(op, not initial.shape, "an initial value of rank 0")
    require(op, shapes_agree(source.shape, _window_positions(op, operand.shape)), "a source element for each window")
    require_region(op, 0, scalars([common_element(op, op.operands)] * 2), scalars([I1]))
    return TensorType(operand.shape, reducer_elements(op, 1, [source])[0])


def _sort(op: Operation) -> list[TensorType]:
    require(op, op.operands, "an operand")
    shape = common_shape(op, [value.shape for value in op.operands])
    require(op, -len(shape) <= op.integer("dimension", -1) < len(shape), "a dimension that its operands have")
    require_region(op, 0, scalars(value.element for value in op.operands for _ in range(2)), scalars([I1]))
    return [TensorType(shape, value.element) for value in op.operands]


def _map(op: Operation) -> TensorType:
    require(op, op.operands, "an operand")
    require_region(op, 0, scalars(value.element for value in op.operands), scalars([op.result.element]))
    return TensorType(common_shape(op, [value.shape for value in op.operands]), op.result.element)


def _while(op: Operation) -> Sequence[Type]:
    state = [value.type for value in op.operands]
    require_region(op, 0, state, scalars([I1]))
    require_region(op, 1, state, state)
    return state


def _branches_on(element: Type) -> Rule:
    def rule(op: Operation) -> Sequence[Type]:
        require(op, op.operands[0].type is TensorType((), element), f"a tensor<{element}> to choose by")
        require(op, op.regions, "a branch")
        results = returned(block_of(op, 0))
        for index in range(len(op.regions)):
            require_region(op, index, [], results)
        return results

    return rule


RULES: dict[str, Rule] = {
    "case": _branches_on(I32),
    "if": _branches_on(I1),
    "map": _map,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
    "sort": _sort,
    "while": _while,
}
