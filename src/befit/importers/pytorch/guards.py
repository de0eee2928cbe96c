"""The conditions on sizes under which a graph was traced, such as `L['x'].size()[0] % 2 == 0` after `if len(x) % 2`.

At other sizes the module would have taken another path, so a call there is an error. The text is parsed, never run.
"""

import ast
import functools
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from befit.importers.pytorch.nodes import Reader, op_name
from befit.ir import Value

Path = tuple[Any, ...]

_FUNCTIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod, ast.Div: operator.truediv, ast.Pow: math.pow, ast.USub: operator.neg,
    ast.Not: operator.not_, ast.And: operator.and_, ast.Or: operator.or_,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    "min": min, "max": max, "abs": abs, "round": round, "math.floor": math.floor, "math.ceil": math.ceil,
    "math.trunc": math.trunc, "math.log2": math.log2, "torch.sym_min": min, "torch.sym_max": max,
    "torch.sym_float": float, "torch._sym_sqrt": math.sqrt,
}  # fmt: skip

_NOT_0_OR_1 = re.compile(r"(.*) (?:!= [01]|> [01]|>= [12])|(?:[01] !=|[01] <|[12] <=) (.*)")
_LARGE_SIZES = 2**60, 3**38, 10**18


class _Arithmetic(NamedTuple):
    """What the parts of a guard stand for."""

    number: Callable[[float], Any]
    size: Callable[[Path, int | None], Any]
    """Of an argument's axis. Without an axis, the argument is itself an integer."""
    apply: Callable[..., Any]


def add_guards(reader: Reader, guards: Sequence[str], structure: Any) -> None:
    """`structure` is the function's record. A guard on anything but the arguments' sizes, such as strides, is passed
    over."""
    arguments = reader.builder.block.arguments
    named = [
        *zip(structure["n"], structure["a"]),
        *(tree[1:] for tree in structure["a"] if tree and tree[0] == "named"),
    ]
    leaves = {path: arguments[index] for name, tree in named for path, index in _leaves(tree, (name,))}
    in_graph = _in_graph(reader, leaves)
    for guard in guards:
        spelled = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
        try:
            if not _is_for_layouts(guard):
                reader.require(
                    _value(_parsed(guard), in_graph), f"the program was exported for sizes at which {spelled}"
                )
        except (LookupError, SyntaxError):
            continue
        except NotImplementedError:
            warnings.warn(f"the program holds only where {spelled}, which calls will not check", stacklevel=2)


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _is_for_layouts(guard: str) -> bool:
    """PyTorch traces as if no tensor had a size of 0 or 1, to choose layouts, and the graph holds for those too.

    Such a size grows with those of the arguments. A remainder does not, so `n % 2 != 0` is the module's own test.
    """
    match = _NOT_0_OR_1.fullmatch(guard)
    if not match or not isinstance(_parsed(guard), ast.Compare):
        return False
    size = _parsed(match[1] or match[2])
    try:
        return all(_value(size, _at_size(large)) > large**0.25 for large in _LARGE_SIZES)
    except (ArithmeticError, TypeError, ValueError):
        return False


def _at_size(size: int) -> _Arithmetic:
    return _Arithmetic(lambda number: number, lambda *_: size, lambda function, *operands: function(*operands))


def _in_graph(reader: Reader, leaves: Mapping[Path, Value]) -> _Arithmetic:
    def size(path: Path, axis: int | None) -> Value:
        """Export calls the items of `*args` `args_0`, `args_1` and so on, and those of `**kwargs` by their keys."""
        leaf = leaves.get(path) or leaves.get(path[1:]) or leaves[("_".join(map(str, path[:2])), *path[2:])]
        return leaf if axis is None else reader.builder.node("aten.sym_size.int", [leaf, reader.operand(axis)])[0]

    def apply(function: Callable[..., Any], *operands: Value) -> Value:
        return reader.builder.node(f"aten.{op_name(function)}", operands)[0]

    return _Arithmetic(reader.operand, size, apply)


def _leaves(tree: Any, path: Path) -> Iterator[tuple[Path, int]]:
    match tree:
        case ["leaf", index, *_]:
            yield path, index
        case ["slist" | "stuple", *children]:
            for at, child in enumerate(children):
                yield from _leaves(child, (*path, at))
        case ["sdict", *pairs] | ["snamedtuple", _, *pairs]:
            for key, child in pairs:
                yield from _leaves(child, (*path, str(key) if isinstance(key, list) else key))


def _path(node: ast.expr) -> Path:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(parent, ast.Constant(key)) | ast.Attribute(parent, key):
            return (*_path(parent), key)
    raise LookupError


def _value(node: ast.expr, arithmetic: _Arithmetic) -> Any:
    def apply(op: object, *operands: ast.expr) -> Any:
        values = [_value(operand, arithmetic) for operand in operands]
        if op not in _FUNCTIONS:
            raise NotImplementedError
        step = functools.partial(arithmetic.apply, _FUNCTIONS[op])
        return functools.reduce(step, values) if values[1:] else step(*values)

    match node:
        case ast.Constant(int() | float() as number):
            return arithmetic.number(number)
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            return arithmetic.size(_path(tensor), axis)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(type(op), left, right)
        case ast.UnaryOp(unary, operand):
            return apply(type(unary), operand)
        case ast.BoolOp(logical, operands):
            return apply(type(logical), *operands)
        case ast.Call(function, [_, *_] as operands):
            return apply(ast.unparse(function), *operands)
    return arithmetic.size(_path(node), None)
