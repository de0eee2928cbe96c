"""The conditions on sizes under which a graph was traced, such as `L['x'].size()[0] % 2 == 0` after `if len(x) % 2`.

At other sizes the module would have taken another path, so a call there is an error. The text is parsed, never run.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from befit.importers.pytorch.nodes import Reader
from befit.ir import Value

Path = tuple[Any, ...]

_OPS: dict[object, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Div: "truediv",
    ast.USub: "neg", ast.Not: "not", ast.And: "and_", ast.Or: "or_",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    "min": "min", "max": "max", "math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc",
    "torch.sym_float": "float",
}  # fmt: skip

_NOT_0_OR_1 = re.compile(r".* (!= [01]|> [01]|>= [12])|([01] !=|[01] <|[12] <=) .*")
"""PyTorch traces as if no size were 0 or 1, to choose layouts. The graph holds for those too."""


def add_guards(reader: Reader, guards: Sequence[str], structure: Any) -> None:
    """`structure` is the function's record. A guard on anything but sizes, such as strides, is passed over."""
    arguments = reader.builder.block.arguments
    named = [
        *zip(structure["n"], structure["a"]),
        *(tree[1:] for tree in structure["a"] if tree and tree[0] == "named"),
    ]
    leaves = {path: arguments[index] for name, tree in named for path, index in _leaves(tree, (name,))}
    for guard in guards:
        if not _NOT_0_OR_1.fullmatch(guard):
            with contextlib.suppress(LookupError, SyntaxError):
                condition = _value(reader, leaves, ast.parse(guard, mode="eval").body)
                spelled = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
                reader.require(condition, f"the program was exported for sizes at which {spelled}")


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


def _value(reader: Reader, leaves: Mapping[Path, Value], node: ast.expr) -> Value:
    def apply(op: object, *operands: ast.expr) -> Value:
        name, (first, *others) = f"aten.sym.{_OPS[op]}", [_value(reader, leaves, operand) for operand in operands]
        for more in [[other] for other in others] or [[]]:
            (first,) = reader.builder.node(name, [first, *more])
        return first

    def leaf(path: Path) -> Value:
        """Export calls the items of `*args` `args_0`, `args_1` and so on, and those of `**kwargs` by their keys."""
        return leaves.get(path) or leaves.get(path[1:]) or leaves[("_".join(map(str, path[:2])), *path[2:])]

    match node:
        case ast.Constant(int() | float() as number):
            return reader.operand(number)
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            return reader.builder.node("aten.sym_size.int", [leaf(_path(tensor)), reader.operand(axis)])[0]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(type(op), left, right)
        case ast.UnaryOp(unary, operand):
            return apply(type(unary), operand)
        case ast.BoolOp(logical, operands):
            return apply(type(logical), *operands)
        case ast.Call(function, [_, *_] as operands):
            return apply(ast.unparse(function), *operands)
    return leaf(_path(node))
