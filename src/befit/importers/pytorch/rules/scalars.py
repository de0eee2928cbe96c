"""Python's arithmetic on sizes and on numbers taken out of tensors, and the checks that export adds.

A whole number that follows from sizes stays an expression. Any other number is a tensor without dimensions.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from befit.dialects.stablehlo.formula import Term, apply, maximum, minimum, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import floor_divide, floor_modulo
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast, element_in, tensor, terms
from befit.ir import F64, I1, I32, I64, FloatType, Value
from befit.sizes import current_facts, indicator, largest, smallest

RULES = Rules()


def _on_values(function: Callable[..., Value]) -> Callable[[Term, Term], Term]:
    return lambda x, y: Term(x.hlo, function(x.hlo, x.value, y.value))


_BINARY = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (operator.floordiv, _on_values(floor_divide)),
    "mod": (operator.mod, _on_values(floor_modulo)),
    "max": (largest, maximum),
    "min": (smallest, minimum),
    "pow": (lambda x, y: math.prod([x] * y), operator.pow),
    "lshift": (lambda x, y: x * 2**y, operator.lshift),
    "rshift": (lambda x, y: x // 2**y, operator.rshift),
}
"""On sizes, and on tensors."""


def _is_size(x: Operand) -> bool:
    return not isinstance(x, Value | float)


def _pair(b: Lowering, x: Operand, y: Operand) -> list[Term]:
    return terms(b, F64 if F64 in (element_in(x), element_in(y)) else I64, x, y)


@RULES.family({f"sym.{name}": ways for name, ways in _BINARY.items()})
def _binary(ways: tuple[Any, Any], b: Lowering, x: Operand, y: Operand) -> Any:
    if _is_size(x) and _is_size(y):
        return current_facts().shape((ways[0](x, y),))[0]  # as a tensor's type would spell it
    return ways[1](*_pair(b, x, y)).value


@RULES.op("sym.sum")
def _sum(b: Lowering, *parts: Any) -> Any:
    total = 0
    for part in parts[0] if isinstance(parts[0], list) else parts:
        total = _binary(_BINARY["add"], b, total, part)
    return total


@RULES.family({"sym.neg": -1, "sym.pos": 1})
def _signed(sign: int, b: Lowering, x: Operand) -> Any:
    return _binary(_BINARY["mul"], b, x, sign)


@RULES.op("sym.abs")
def _absolute(b: Lowering, x: Operand) -> Any:
    return _binary(_BINARY["max"], b, x, _signed(-1, b, x))


@RULES.op("sym.truediv")
def _divide(b: Lowering, x: Operand, y: Operand) -> Value:
    return b.divide(cast(b, x, F64), cast(b, y, F64))


@RULES.family({f"sym.{name}": name for name in ("eq", "ne", "lt", "le", "gt", "ge")})
def _compare(name: str, b: Lowering, x: Any, y: Any) -> Value:
    if not (_is_size(x) and _is_size(y)):
        first, second = _pair(b, x, y)
        return b.compare(name.upper(), first.value, second.value)
    differs = indicator(x < y) + indicator(x > y) if name in ("eq", "ne") else 0
    holds = differs if name == "ne" else 1 - differs if name == "eq" else indicator(getattr(operator, name)(x, y))
    return b.compare("NE", b.constant(holds, I64), 0)


@RULES.family({"sym.and_": "and", "sym.or_": "or", "sym.xor": "xor"})
def _bitwise(name: str, b: Lowering, x: Operand, y: Operand) -> Value:
    return b.apply(name, tensor(b, x), tensor(b, y))


@RULES.op("sym.not", "sym.not_")
def _not(b: Lowering, x: Operand) -> Value:
    return b.apply("not", cast(b, x, I1))


@RULES.op("sym.ite")
def _either(b: Lowering, condition: Operand, x: Operand, y: Operand) -> Value:
    return b.select(cast(b, condition, I1), tensor(b, x), tensor(b, y))


@RULES.op("sym.float")
def _float(b: Lowering, x: Operand) -> Value:
    return cast(b, x, F64)


@RULES.op("sym.log2")
def _logarithm(b: Lowering, x: Operand) -> Value:
    """Exact for a power of two."""
    number = Term(b, cast(b, x, F64))
    rough = apply("log", number) / math.log(2)
    whole = apply("round_nearest_even", rough)
    return where(abs(number.full(2) ** whole - number) > 0, rough, whole).value


@RULES.op("sym.sqrt")
def _root(b: Lowering, x: Operand) -> Value:
    return b.apply("sqrt", cast(b, x, F64))


@RULES.family(
    {"sym.int": None, "sym.trunc": None, "sym.floor": "floor", "sym.ceil": "ceil", "sym.round": "round_nearest_even"}
)
def _whole(rounding: str | None, b: Lowering, x: Operand, digits: None = None) -> Any:
    if digits is not None:
        raise b.error("rounds a Python number to some digits, which is not supported")
    if _is_size(x):
        return x
    number = Term(b, tensor(b, x))
    return (apply(rounding, number) if rounding and number.element is F64 else number).to(I64).value


@RULES.op("sym.tensor")
def _result(b: Lowering, x: Operand) -> Value:
    return tensor(b, x)


@RULES.op("sym_size.int")
def _size(b: Lowering, x: Value, axis: int) -> Any:
    return x.shape[b.axis(axis, len(x.shape))]


@RULES.op("sym_numel")
def _count(b: Lowering, x: Value) -> Any:
    return x.tensor.size


@RULES.op("_local_scalar_dense")
def _item(b: Lowering, x: Value) -> Value:
    return b.convert(b.reshape(x, ()), F64 if isinstance(x.element, FloatType) else I1 if x.element is I1 else I64)


@RULES.op("sym.check_range")
def _check_range(b: Lowering, x: Value, name: str, axis: int, least: int, most: int | None) -> None:
    """The graph was traced for these sizes alone, and may be wrong for others."""
    size = x.shape[axis]
    if not b.holds(size >= least) or (most is not None and not b.holds(size <= most)):
        allowed = f"at least {least}" if most is None else f"{least} to {most}"
        raise b.error(f"dimension {axis} of '{name}' is {size}, but it was exported for {allowed}")


_PLAIN_ASSERTIONS = "_assert_scalar", "_assert_async", "_assert_async.msg"
ASSERTIONS = (*_PLAIN_ASSERTIONS, "_linalg_check_errors")


@RULES.op(*_PLAIN_ASSERTIONS)
def _assert(b: Lowering, condition: Operand, message: str = "an assertion failed") -> Value:
    """Gives a zero, once the check has passed."""
    return b.checked(b.constant(0, I32), cast(b, condition, I1), message)


@RULES.op("sym.after")
def _after(b: Lowering, x: Operand, *zeros: Value) -> Value:
    x, pending = tensor(b, x), [zero for zero in zeros if not b.is_known(zero)]
    if not pending:
        return x
    return b.select(b.compare("EQ", functools.reduce(b.or_, pending), 0), x, b.full((), 0, x.element))


@RULES.op("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def _hint(b: Lowering, *_: Any) -> None:
    """These tell PyTorch's tracer what it may take for granted."""
