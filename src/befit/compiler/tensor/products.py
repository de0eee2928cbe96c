"""Lowering `dot_general` to `flow.product` on views of its operands."""

import math
from collections.abc import Hashable, Sequence

from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import F32, F64, I32, I64, FloatType, IntegerType, Operation, TensorType, Type, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import constant_of, is_outside_loop, made_by

RULES: Rules[Hlo] = Rules()

FEWEST_COLUMNS = 4
"""With fewer columns than this, vectors are better laid along another dimension."""

Labels = Sequence[Hashable]
"""A name for each dimension of a tensor, as in einsum."""


def summing_type(op: Operation) -> Type:
    """Sums are kept in at least 32 bits. Narrow integers wrap to the same result, and narrow floats round once."""
    elements = [value.element for value in (*op.operands, op.result)]
    if any(isinstance(element, FloatType) for element in elements):
        return F64 if F64 in elements else F32
    return I64 if any(isinstance(element, IntegerType) and element.width > 32 for element in elements) else I32


def product(hlo: Hlo, left: Value, right: Value, outer_rank: int) -> Value:
    shape = (*left.shape[:outer_rank], right.shape[-1])
    return hlo.create("flow.product", [left, right], [TensorType(shape, left.element)]).result


def multiply_and_sum(hlo: Hlo, left: Value, right: Value, outer_rank: int) -> Value:
    """What `product` gives, as a plain reduction, whose vectors can run along any dimension."""
    rank = len(left.shape)
    shape = (*left.shape[:outer_rank], right.shape[-1], *left.shape[outer_rank:])
    lefts = hlo.broadcast_in_dim(left, shape, [dim + (dim >= outer_rank) for dim in range(rank)])
    rights = hlo.broadcast_in_dim(right, shape, [*(dim + (dim >= outer_rank) for dim in range(rank)), outer_rank])
    return hlo.sum(hlo.multiply(lefts, rights), range(outer_rank + 1, rank + 1))


def _arranged(hlo: Hlo, value: Value, labels: Labels, wanted: Labels) -> Value:
    """The dimensions in the wanted order, with size 1 for those that the value lacks."""
    ordered = hlo.transpose(value, [labels.index(label) for label in wanted if label in labels])
    return hlo.reshape(ordered, [value.shape[labels.index(label)] if label in labels else 1 for label in wanted])


def _is_stationary(value: Value, user: Operation) -> bool:
    """Whether the value can be packed once for many uses."""
    while (op := made_by(value, "stablehlo.convert")) is not None:
        value = op.operands[0]
    return constant_of(value) is not None or is_outside_loop(value, user)


@RULES.on("stablehlo.dot_general")
def lower_dot(hlo: Hlo, op: Operation) -> Value | None:
    if all(in_registers(value.type) for value in (*op.operands, op.result)):
        return None
    numbers = op.get("dot_dimension_numbers", DotDimensions)
    labels = [
        _labels("left", op.operands[0], numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions),
        _labels("right", op.operands[1], numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions),
    ]
    size = {label: n for value, names in zip(op.operands, labels) for label, n in zip(names, value.shape)}
    free = [[label for label in names if label[0] in ("left", "right")] for names in labels]
    natural = [*(("batch", at) for at in range(len(numbers.lhs_batching_dimensions))), *free[0], *free[1]]
    order, columns = _choose_columns(op, natural, free, size)
    outer = [label for label in order if label not in columns]
    right_side = int(not columns or columns[0][0] == "right")
    depth = [label for label in labels[1 - right_side] if label[0] == "sum"]

    element = summing_type(op)
    left = _arranged(hlo, op.operands[1 - right_side], labels[1 - right_side], [*outer, *depth])
    left = hlo.broadcast_to(hlo.convert(left, element), [size[label] for label in (*outer, *depth)])
    right = _arranged(hlo, op.operands[right_side], labels[right_side], [*outer, *depth, *columns])
    right = hlo.convert(hlo.reshape(right, (*right.shape[: len(outer) + len(depth)], -1)), element)

    rows = math.prod(size[label] for label in free[1 - right_side])
    is_reused = rows > 1 or _is_stationary(op.operands[right_side], op)
    is_tiled = is_reused and right.shape[-1] >= FEWEST_COLUMNS and math.prod(size[label] for label in depth) > 1
    sums = (product if is_tiled else multiply_and_sum)(hlo, left, right, len(outer))
    sums = hlo.reshape(hlo.convert(sums, op.result.element), [size[label] for label in (*outer, *columns)])
    return _arranged(hlo, sums, [*outer, *columns], natural)


Label = tuple[str, int]


def _labels(side: str, operand: Value, batch: Sequence[int], summed: Sequence[int]) -> list[Label]:
    shared = {dim: (role, at) for role, dims in (("batch", batch), ("sum", summed)) for at, dim in enumerate(dims)}
    return [shared.get(dim, (side, dim)) for dim in range(len(operand.shape))]


def _choose_columns(
    op: Operation, natural: list[Label], free: list[list[Label]], size: dict[Label, int]
) -> tuple[list[Label], list[Label]]:
    """The order to compute the result's dimensions in, and those of its last ones that vectors run along.

    The product does what it can of a transposition that follows. The batch stays outermost, where tiles cut it.
    """
    users = list(op.result.users)
    orders = [natural, [*(label for label in natural if label not in free[0]), *free[0]]]
    if len(users) == 1 and users[0].name == "stablehlo.transpose":
        wanted = [natural[dim] for dim in users[0].integers("permutation")]
        orders.insert(0, sorted(wanted, key=lambda label: label[0] != "batch"))

    def columns_of(order: list[Label]) -> list[Label]:
        wide = [label for label in order if size[label] != 1]
        run = next((at for at, label in enumerate(reversed(wide)) if label[0] != wide[-1][0]), len(wide))
        return wide[-run:] if wide and wide[-1][0] != "batch" else []

    def width(order: list[Label]) -> int:
        return min(math.prod(size[label] for label in columns_of(order)), 2 * FEWEST_COLUMNS)

    best = max(orders, key=width)
    return best, columns_of(best)
