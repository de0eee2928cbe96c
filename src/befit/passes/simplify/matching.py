"""Small questions that rewrite rules ask about values."""

import functools
import math
from collections.abc import Sequence

from befit.dialects.stablehlo.attributes import ConvDimensions, DotDimensions, EnumAttr
from befit.errors import Error
from befit.ir import I1, I32, DenseElementsAttr, IntegerType, Operation, TensorType, Type, Value
from befit.ir.dtypes import Array, dtype_of, element_of, tensor_bytes
from befit.sizes import largest, typical


@functools.lru_cache(maxsize=4096)
def is_ordinary(type: Type) -> bool:
    """Whether this is the type of a NumPy array."""
    if not isinstance(type, TensorType) or not type.is_static or type.encoding is not None:
        return False
    try:
        return element_of(dtype_of(type.element)) is type.element
    except Error:
        return False


def if_same_type(op: Operation, value: Value) -> Value | None:
    """The value, if it has the very type of the op's result. A compatible type would change the types of users."""
    return value if value.type is op.result.type else None


def made_by(value: Value, *names: str) -> Operation | None:
    op = value.owner
    return op if isinstance(op, Operation) and op.name in names else None


def before(value: Value, *names: str) -> Value:
    """What it was ahead of any run of these ops."""
    while op := made_by(value, *names):
        value = op.operands[0]
    return value


def constant_of(value: Value) -> DenseElementsAttr | None:
    """None for a quantized constant too, whose numbers are not the ones that it stores."""
    op = value.owner
    if isinstance(op, Operation) and op.name == "stablehlo.constant" and is_ordinary(value.type):
        return constant if isinstance(constant := op.attributes["value"], DenseElementsAttr) else None
    return None


def splat_of(value: Value) -> Array | None:
    """The one element of a constant whose elements are all the same."""
    constant = constant_of(value)
    return constant.first if constant and constant.is_splat else None


def integer_of(value: Value) -> int | None:
    """The number, or the open size, that a scalar integer holds."""
    if (narrowing := made_by(value, "stablehlo.convert")) and value.element is I32:
        value = narrowing.operands[0] if made_by(narrowing.operands[0], "flow.size") else value
    if size := made_by(value, "flow.size"):
        return size.integer("value")
    return None if (number := splat_of(value)) is None else int(number)


def typical_size(value: Value) -> int:
    """Its elements, for a guess at what is fastest."""
    return typical(value.tensor.size)


def typical_bytes(value: Value) -> int:
    return typical(tensor_bytes(value.tensor))


def terms_of(product: Operation) -> int:
    """How many each sum of a dot or a convolution has."""
    if product.name == "stablehlo.convolution":
        summed = product.get("dimension_numbers", ConvDimensions).kernel_order[:-1]
    else:
        summed = list(product.get("dot_dimension_numbers", DotDimensions).rhs_contracting_dimensions)
    return math.prod(product.operands[1].shape[dim] for dim in summed)


def is_generated(value: Value) -> bool:
    """Whether a value is a splat, a broadcast or an iota, which are cheaper to compute again than to store."""
    return splat_of(value) is not None or made_by(value, "stablehlo.broadcast_in_dim", "stablehlo.iota") is not None


def wide_dims(shape: Sequence[int]) -> list[int]:
    """The dimensions whose size is not 1."""
    return [dim for dim, size in enumerate(shape) if size != 1]


def changes_innermost(value: Value) -> bool:
    """Whether it is a transposition after which memory runs along another dimension."""
    op, wide = made_by(value, "stablehlo.transpose"), wide_dims(value.shape)
    return bool(op and wide and op.integers("permutation")[wide[-1]] != wide_dims(op.operands[0].shape)[-1])


def squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def is_contiguous(part: Sequence[int], whole: Sequence[int]) -> bool:
    """Whether a box of this size is one run of a row-major tensor, wherever it starts."""
    first = next(iter(wide_dims(part)), len(part))
    return tuple(part[first + 1 :]) == tuple(whole[first + 1 :])


def is_outside_loop(value: Value, user: Operation) -> bool:
    """Whether a loop lies between the value and its user, so that work on the value is paid for only once."""
    op: Operation | None = user
    while op and op.parent is not value.block:
        if (op := op.parent_op) and op.name == "stablehlo.while":
            return True
    return False


def known_trips(loop: Operation) -> int | None:
    """Where a counter rises by one from one constant to another, as in a scan."""
    condition, body = (region.blocks[0] for region in loop.regions)
    test = made_by(condition.terminator.operands[0], "stablehlo.compare")
    if not test or test.get("comparison_direction", EnumAttr).value != "LT" or test.operands[0].owner is not condition:
        return None
    counter, limit = test.operands
    increment = made_by(body.terminator.operands[counter.index], "stablehlo.add")
    if not increment or increment.operands[0] is not body.arguments[counter.index]:
        return None
    if not isinstance(counter.element, IntegerType) or counter.element is I1:
        return None
    start, stop, step = map(integer_of, (loop.operands[counter.index], limit, increment.operands[1]))
    return None if start is None or stop is None or step != 1 else largest(stop - start, 0)
