"""Reading a size as JAX writes it, and as befit does: `2*b + floordiv(n, 2)`. The text is parsed, never run."""

import ast
import functools
import operator
from collections.abc import Callable

from befit.errors import Error
from befit.sizes.expressions import NeedsNumber, largest, smallest, symbol
from befit.sizes.facts import Facts

_HIGHEST_POWER = 16
_OPERATIONS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg,
    "floordiv": operator.floordiv, "mod": operator.mod, "max": largest, "min": smallest,
    "non_negative": lambda x: largest(x, 0),
}  # fmt: skip


@functools.lru_cache(maxsize=4096)
def parse_size(text: str) -> int:
    try:
        with Facts().in_force():  # what one compile knows must not reach another through the cache
            return _value(ast.parse(text.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError, RecursionError, MemoryError, NeedsNumber):
        raise Error(f"'{text[:60]}' is not a size, such as 2*n + 1") from None


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)) if abs(number) < 2**63:
            return int(number)
        case ast.Name(name):
            return symbol(name)
        case ast.UnaryOp(operation, operand):
            return _OPERATIONS[type(operation)](_value(operand))
        case ast.BinOp(ast.Name() | ast.Call() as base, ast.Pow(), ast.Constant(int(power))) if power <= _HIGHEST_POWER:
            return functools.reduce(operator.mul, [_value(base)] * power, 1)
        case ast.BinOp(left, operation, right):
            return _OPERATIONS[type(operation)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments):
            return _OPERATIONS[name](*map(_value, arguments))
    raise ValueError(node)
