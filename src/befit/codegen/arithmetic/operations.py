"""From an elementwise op to its instructions."""

import operator
from collections.abc import Callable, Sequence

from befit.codegen.arithmetic import floats, integers, small_floats
from befit.codegen.arithmetic.conversion import convert
from befit.codegen.arithmetic.elements import (
    constant,
    from_memory,
    is_signed,
    is_small_float,
    memory_scalar,
    to_memory,
)
from befit.codegen.arithmetic.functions import FUNCTIONS, call_function
from befit.codegen.llvm import Function, Register
from befit.codegen.target import Target
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.reducers import combining_op
from befit.errors import Error
from befit.ir import F32, I1, Block, DenseElementsAttr, FloatType, Operation, Type, Value
from befit.ir.dtypes import element_bytes
from befit.kernels.comparators import is_total_order

_Rules = dict[str, Callable[..., Register]]

_ANY_NUMBER: _Rules = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negate": operator.neg}
_FLOAT: _Rules = {
    **_ANY_NUMBER,
    "abs": floats.magnitude,
    "ceil": lambda x: x.intrinsic("ceil"),
    "divide": operator.truediv,
    "floor": lambda x: x.intrinsic("floor"),
    "round_nearest_afz": lambda x: x.intrinsic("round"),
    "round_nearest_even": lambda x: x.intrinsic("rint"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "sign": floats.sign,
    "sqrt": lambda x: x.intrinsic("sqrt"),
}
_FLOAT_BY_TARGET: _Rules = {"maximum": floats.maximum, "minimum": floats.minimum}
_INTEGER: _Rules = {
    **_ANY_NUMBER,
    "and": operator.and_,
    "count_leading_zeros": integers.count_leading_zeros,
    "not": operator.invert,
    "or": operator.or_,
    "popcnt": lambda x: x.intrinsic("ctpop"),
    "shift_left": lambda x, count: integers.shift("shl", x, count),
    "shift_right_arithmetic": lambda x, count: integers.shift("ashr", x, count),
    "shift_right_logical": lambda x, count: integers.shift("lshr", x, count),
    "xor": operator.xor,
}
_INTEGER_BY_SIGN: _Rules = {
    "abs": integers.absolute,
    "divide": integers.divide,
    "maximum": integers.maximum,
    "minimum": integers.minimum,
    "power": integers.power,
    "remainder": integers.remainder,
    "sign": integers.sign,
}
_COMMUTATIVE = frozenset(f"stablehlo.{name}" for name in ("add", "multiply", "maximum", "minimum", "and", "or", "xor"))
_SAME_LANES = ("stablehlo.reshape", "stablehlo.broadcast_in_dim")


def apply(name: str, element: Type, operands: Sequence[Register], target: Target) -> Register:
    """Runs an op that has no attributes, such as `stablehlo.add`, whose operands and result are all of `element`."""
    if is_small_float(element):
        widened = [convert(operand, element, F32, target) for operand in operands]
        return convert(apply(name, F32, widened, target), F32, element, target)
    kind = name.partition(".")[2]
    operands = operands[0].code.unify(*operands)
    if kind == "clamp":
        low, x, high = operands
        raised = apply("stablehlo.maximum", element, [x, low], target)
        return apply("stablehlo.minimum", element, [raised, high], target)
    if isinstance(element, FloatType):
        if kind in _FLOAT:
            return _FLOAT[kind](*operands)
        if kind in _FLOAT_BY_TARGET:
            return _FLOAT_BY_TARGET[kind](*operands, target)
        if kind in FUNCTIONS:
            return call_function(kind, operands, target)
    elif kind in _INTEGER:
        return _INTEGER["or" if kind == "add" and element is I1 else kind](*operands)
    elif kind in _INTEGER_BY_SIGN:
        return _INTEGER_BY_SIGN[kind](*operands, is_signed(element))
    raise Error(f"'{name}' is not defined on elements of type {element}")


def compare(
    direction: str, element: Type, a: Register, b: Register, target: Target, total_order: bool = False
) -> Register:
    """`direction` is StableHLO's: EQ, NE, LT, LE, GT or GE."""
    predicate = direction.lower()
    if is_small_float(element):
        a, b = (convert(x, element, F32, target) for x in (a, b))
    if a.is_float and total_order:
        a, b = total_order_key(a), total_order_key(b)
    return a.compare(predicate if is_signed(element) or direction in ("EQ", "NE") else f"u{predicate}", b)


def total_order_key(x: Register) -> Register:
    """A signed integer that rises from -NaN through -0 and +0 to NaN."""
    bits = floats.as_integer(x)
    return bits ^ (bits >> x.bits - 1).lshr(1)


def emit_elementwise(op: Operation, operands: Sequence[Register], target: Target) -> Register:
    """The result has as many lanes as the widest operand. Any other operand has as many, or one."""
    x, element = operands[0], op.operands[0].element
    match op.name:
        case "stablehlo.select":
            return x.select(operands[1], operands[2])
        case "stablehlo.convert":
            return convert(x, element, op.result.element, target)
        case "stablehlo.bitcast_convert":
            if element_bytes(element) != element_bytes(op.result.element):
                raise op.error("changes the width of its elements, so it is not elementwise")
            return from_memory(to_memory(x, element).bitcast(memory_scalar(op.result.element)), op.result.element)
        case "stablehlo.compare":
            direction = op.get("comparison_direction", EnumAttr).value
            return compare(direction, element, x, operands[1], target, is_total_order(op))
        case "stablehlo.is_finite":
            return floats.is_finite(x if x.is_float else convert(x, element, F32, target))
        case "stablehlo.reduce_precision":
            return _reduce_precision(op, x, element, target)
        case "flow.multiply_add":
            return floats.fma(*operands)
        case "flow.lookup":
            return _look_up(x, op.get("table", DenseElementsAttr))
    try:
        return apply(op.name, element, operands, target)
    except Error as error:
        raise op.error(f"is not defined on elements of type {element}") from error


def _look_up(x: Register, table: DenseElementsAttr) -> Register:
    code, scalar = x.code, memory_scalar(table.type.element)
    start, found = code.address_of(code.unit.table(table.array.tobytes())), code.undefined(scalar, x.lanes)
    for lane in range(x.lanes):
        found = found.with_lane(lane, start.offset(x.lane(lane).resize("i64", signed=False), scalar).load(scalar))
    return from_memory(found, table.type.element)


def _reduce_precision(op: Operation, x: Register, element: Type, target: Target) -> Register:
    """As in XLA, a format with a shorter exponent than float16's goes through float32, where it has no subnormals."""
    exponent_bits, mantissa_bits = op.integer("exponent_bits"), op.integer("mantissa_bits")
    layout = small_floats.layout_of(element)
    if exponent_bits >= layout.exponent_bits and mantissa_bits >= max(layout.mantissa_bits, 1):
        return x
    if layout.has_infinity and layout.exponent_bits >= 5:
        bits = floats.as_integer(x)
        return small_floats.reduce_precision(bits, layout, exponent_bits, mantissa_bits).bitcast(x.scalar)
    bits = floats.as_integer(convert(x, element, F32, target))
    reduced = small_floats.reduce_precision(bits, small_floats.layout_of(F32), exponent_bits, mantissa_bits)
    return convert(reduced.bitcast("float"), F32, element, target)


def commutative_op(reducer: Block) -> str | None:
    """The name of a reducer's one op, if the order in which it meets the elements does not matter."""
    op = combining_op(reducer)
    return op.name if op and op.name in _COMMUTATIVE else None


def emit_block(
    block: Block, arguments: Sequence[Register], target: Target, wanted: Sequence[Value] | None = None
) -> list[Register]:
    """Runs a region of rank-0 ops, such as a reducer or a comparator, on every lane. It may capture constants.

    Gives what the region returns, unless other values of it are `wanted`.
    """
    code, lanes = arguments[0].code, max(argument.lanes for argument in arguments)
    registers: dict[Value, Register] = dict(zip(block.arguments, arguments, strict=True))

    def read(value: Value, user: Operation) -> Register:
        return registers[value] if value in registers else _scalar_constant(code, value, user)

    for op in block:
        if op is block.last or op.name == "stablehlo.constant":
            continue
        is_known = op.name in ELEMENTWISE or op.name in (*_SAME_LANES, "stablehlo.bitcast_convert")
        if not is_known or op.result.tensor.size != 1:
            raise op.error("is not supported in the body of a reduction, a sort or a scatter")
        operands = [read(operand, op) for operand in op.operands]
        registers[op.result] = operands[0] if op.name in _SAME_LANES else emit_elementwise(op, operands, target)
    return [read(value, block.terminator).splat(lanes) for value in wanted or block.terminator.operands]


def _scalar_constant(code: Function, value: Value, user: Operation) -> Register:
    if value.producer is None or value.producer.name != "stablehlo.constant" or value.tensor.size != 1:
        raise user.error("uses a value from outside its region that is not a scalar constant")
    return constant(code, value.producer.get("value", DenseElementsAttr).array)
