"""Lowering `dot_general` to `flow.product` on views of its operands."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence

from befit.compiler.costs import is_streamed
from befit.compiler.tensor.reductions import stored
from befit.dialects.flow import in_registers
from befit.dialects.packing import PACKING, Packing
from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import F32, F64, I32, I64, FloatType, IntegerType, Operation, StringAttr, TensorType, Type, Value
from befit.ir.dtypes import element_bytes
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import before, constant_of, inverse, is_outside_loop, made_by, wide_dims
from befit.sizes import divides, is_open, typical

RULES: Rules[Hlo] = Rules()

FEWEST_COLUMNS = 4
"""With fewer columns than this, vectors are better laid along another dimension."""
_MOST_NARROW, _MOST_DOTS = 128, 5
"""Up to so many vectors are a narrow operand, and up to so many are better off with `dots` than with a tile."""
_SHORTEST_DOT = 32
_MANY_PASSES = 8
"""A left operand that is read so often is first laid out along the depth."""
_FEW_ROWS, _BAND_ROWS, _MOST_BANDS = 8, 128, 64
"""A band has so many rows of the matrix for each row of sums that it writes."""

Labels = Sequence[Hashable]
"""A name for each dimension of a tensor, as in einsum."""


def summing_type(op: Operation) -> Type:
    """Sums are kept in at least 32 bits. Narrow integers wrap to the same result, and narrow floats round once."""
    elements = [value.element for value in (*op.operands, op.result)]
    if any(isinstance(element, FloatType) for element in elements):
        return F64 if F64 in elements else F32
    return I64 if any(isinstance(element, IntegerType) and element.width > 32 for element in elements) else I32


def product(hlo: Hlo, left: Value, right: Value, outer_rank: int, packing: Packing | None = None) -> Value:
    element = left.element if not packing else F32 if packing.is_scaled else I32
    type = TensorType((*left.shape[:outer_rank], right.shape[-1]), element)
    return hlo.create(
        "flow.product", [left, right], [type], {PACKING: StringAttr(packing.name)} if packing else {}
    ).result


def multiply_and_sum(hlo: Hlo, left: Value, right: Value, outer_rank: int, along_depth: bool = False) -> Value:
    """What `product` gives, as a plain reduction, whose vectors can run along any dimension.

    With `along_depth`, the right operand is small, and is laid out for vectors along that.
    """
    rank, dims = len(left.shape), [dim + (dim >= outer_rank) for dim in range(len(left.shape))]
    shape, right_dims = (*left.shape[:outer_rank], right.shape[-1], *left.shape[outer_rank:]), [*dims, outer_rank]
    if along_depth:
        right, right_dims = stored(hlo, hlo.transpose(right, inverse(right_dims))), sorted(right_dims)
    terms = hlo.multiply(hlo.broadcast_in_dim(left, shape, dims), hlo.broadcast_in_dim(right, shape, right_dims))
    return hlo.sum(terms, range(outer_rank + 1, rank + 1))


def dots(hlo: Hlo, left: Value, right: Value, outer_rank: int) -> Value:
    return multiply_and_sum(hlo, left, right, outer_rank, along_depth=True)


def _product_in_bands(hlo: Hlo, left: Value, right: Value, outer_rank: int) -> Value:
    """Each band of the right operand's rows gives sums of its own, so that threads can share it by whole rows."""
    depth = left.shape[outer_rank]
    per_row = typical(depth * math.prod(right.shape[:outer_rank])) // typical(math.prod(left.shape[:outer_rank]))
    bands = max((n for n in range(2, min(per_row // _BAND_ROWS, _MOST_BANDS) + 1) if divides(n, depth)), default=1)
    left, right = (
        hlo.reshape(x, (*x.shape[:outer_rank], bands, -1, *x.shape[outer_rank + 1 :])) for x in (left, right)
    )
    sums = product(hlo, left, right, outer_rank + 1)
    return hlo.sum(sums, [outer_rank]) if bands > 1 else sums


def arranged(hlo: Hlo, value: Value, labels: Labels, wanted: Labels) -> Value:
    """The dimensions in the wanted order, with size 1 for those that the value lacks."""
    ordered = hlo.transpose(value, [labels.index(label) for label in wanted if label in labels])
    return hlo.reshape(ordered, [value.shape[labels.index(label)] if label in labels else 1 for label in wanted])


def _is_stationary(value: Value, user: Operation) -> bool:
    """Whether the value can be packed once for many uses."""
    value = before(value, "stablehlo.convert")
    return constant_of(value) is not None or is_outside_loop(value, user)


@RULES.on("stablehlo.dot_general")
def lower_dot(hlo: Hlo, op: Operation) -> Value | None:
    if all(in_registers(value.type) for value in (*op.operands, op.result)):
        return None
    labels, natural, size = dot_labels(op)
    usual = {label: max(typical(n), 1 + is_open(n)) for label, n in size.items()}
    free = [[label for label in names if label[0] in ("left", "right")] for names in labels]

    few = _narrow_side(op, labels, [math.prod(usual[label] for label in side) for side in free], usual)
    if few is not None and is_open(*(size[label] for label in free[few])):
        few = None
    if few is None:
        order, columns = _choose_columns(op, labels, natural, free, usual)
    else:
        order, columns = natural, free[few]
    outer = [label for label in order if label not in columns]
    right_side = int(not columns or columns[0][0] == "right") if few is None else few
    depth = [label for label in labels[1 - right_side] if label[0] == "sum"]

    element = summing_type(op)
    left = arranged(hlo, op.operands[1 - right_side], labels[1 - right_side], [*outer, *depth])
    passes = math.prod(usual[label] for label in outer if label in free[right_side])
    if passes >= _MANY_PASSES and _as_stored(op.operands[1 - right_side], labels[1 - right_side])[1] not in depth:
        left = stored(hlo, left)
    left = hlo.broadcast_to(hlo.convert(left, element), [size[label] for label in (*outer, *depth)])
    right = arranged(hlo, op.operands[right_side], labels[right_side], [*outer, *depth, *columns])
    right = hlo.convert(hlo.reshape(right, (*right.shape[: len(outer) + len(depth)], -1)), element)

    rows, terms, width = (math.prod(usual[label] for label in part) for part in (free[1 - right_side], depth, columns))
    matrix = op.operands[right_side]
    is_stationary = _is_stationary(matrix, op)
    lower: Callable[[Hlo, Value, Value, int], Value] = multiply_and_sum
    if few is not None and width <= _MOST_DOTS:
        lower = dots
    elif rows <= _FEW_ROWS and not is_stationary and _is_read_by_rows(matrix, labels[right_side], columns, terms):
        lower = _product_in_bands
    elif (rows > 1 or is_stationary) and width >= FEWEST_COLUMNS and terms > 1:
        lower = product
    sums = lower(hlo, left, right, len(outer))
    sums = hlo.reshape(hlo.convert(sums, op.result.element), [size[label] for label in (*outer, *columns)])
    return arranged(hlo, sums, [*outer, *columns], natural)


Label = tuple[str, int]


def dot_labels(op: Operation) -> tuple[list[list[Label]], list[Label], dict[Label, int]]:
    """Those of the two operands, those of the result, and the size of each."""
    numbers = op.get("dot_dimension_numbers", DotDimensions)
    labels = [
        _labels("left", op.operands[0], numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions),
        _labels("right", op.operands[1], numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions),
    ]
    free = [label for names in labels for label in names if label[0] in ("left", "right")]
    size = {label: n for value, names in zip(op.operands, labels) for label, n in zip(names, value.shape)}
    return labels, [*(("batch", at) for at in range(len(numbers.lhs_batching_dimensions))), *free], size


def _labels(side: str, operand: Value, batch: Sequence[int], summed: Sequence[int]) -> list[Label]:
    shared = {dim: (role, at) for role, dims in (("batch", batch), ("sum", summed)) for at, dim in enumerate(dims)}
    return [shared.get(dim, (side, dim)) for dim in range(len(operand.shape))]


def _as_stored(value: Value, labels: Sequence[Label]) -> tuple[Value, Label | None]:
    """What an operand is a view of, and the dimension that memory runs along there."""
    while view := made_by(value, "stablehlo.convert", "stablehlo.transpose"):
        order = view.integers("permutation", range(len(labels)))
        value, labels = view.operands[0], [labels[dim] for dim in inverse(order)]
    return value, next((labels[dim] for dim in reversed(wide_dims(value.shape))), None)


def _is_read_by_rows(matrix: Value, labels: list[Label], columns: list[Label], terms: int) -> bool:
    """An operand that is computed on the way is left to a plain sum, into which it is fused."""
    source, innermost = _as_stored(matrix, labels)
    row_bytes = typical(math.prod(matrix.shape[labels.index(x)] for x in columns)) * element_bytes(source.element)
    source = before(source, "stablehlo.convert", "stablehlo.reshape", "stablehlo.transpose")
    return innermost in columns[-1:] and not made_by(source, *ELEMENTWISE) and is_streamed(terms, row_bytes)


def _narrow_side(op: Operation, labels: list[list[Label]], free: list[int], size: dict[Label, int]) -> int | None:
    """An operand of a few vectors, if the other is large and lies along the depth in memory.

    The large one is then best read as it lies, as the left operand: so few vectors do not pay for transposing it.
    """
    few = int(free[1] <= free[0])
    large, innermost = _as_stored(op.operands[1 - few], labels[1 - few])
    if not innermost or innermost[0] != "sum" or size[innermost] < _SHORTEST_DOT or _is_stationary(large, op):
        return None
    return few if 1 < free[few] <= min(size[innermost] // 4, free[1 - few] // 4, _MOST_NARROW) else None


def _choose_columns(
    op: Operation, labels: list[list[Label]], natural: list[Label], free: list[list[Label]], size: dict[Label, int]
) -> tuple[list[Label], list[Label]]:
    """The order to compute the result's dimensions in, and those of its last ones that vectors run along.

    The product does what it can of a transposition that follows. The batch stays outermost, where tiles cut it.
    """
    users = list(op.result.users)
    has_few_rows = min(math.prod(size[label] for label in side) for side in free) <= _FEW_ROWS
    orders = [natural, [*(label for label in natural if label not in free[0]), *free[0]]]
    if len(users) == 1 and users[0].name == "stablehlo.transpose":
        wanted = [natural[dim] for dim in users[0].integers("permutation")]
        orders.insert(0, sorted(wanted, key=lambda label: label[0] != "batch"))

    def columns_of(order: list[Label]) -> list[Label]:
        wide = [label for label in order if size[label] != 1]
        run = next((at for at, label in enumerate(reversed(wide)) if label[0] != wide[-1][0]), len(wide))
        return wide[-run:] if wide and wide[-1][0] != "batch" else []

    def width(order: list[Label]) -> int:
        columns = columns_of(order)
        count = math.prod(size[label] for label in columns)
        wide = ([label for label in reversed(side) if size[label] != 1] for side in labels)
        run = [label for side in wide for label in itertools.takewhile(columns.__contains__, side)]
        if run and has_few_rows:  # they do not pay for putting vectors together from short pieces
            count = min(count, max(math.prod(size[label] for label in run), FEWEST_COLUMNS))
        return min(count, 2 * FEWEST_COLUMNS)

    best = max(orders, key=width)
    return best, columns_of(best)
