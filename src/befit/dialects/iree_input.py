"""The lists and buffers that cross a program's boundary, and the attributes that say how they nest."""

from befit.ir import INDEX, Dialect, DialectType, OpDefinition, Operation, Trait
from befit.ir.assembly import Format

BUFFER_VIEW = DialectType("iree_input", "buffer_view")
LIST = DialectType("iree_input", "list<!iree_input.variant>")

EXPORTED_NAMES = "tf_saved_model.exported_names"
"""On a function: the names under which callers reach it."""
INDEX_PATH = "tf_saved_model.index_path"
"""On an argument or result: the positions and keys that lead to it."""
STRUCTURE = "befit.structure"
"""On a function whose source knows more than paths can tell: a record whose leaves are `["leaf", index, extras?]`."""
VARIABLE = "befit.variable"
"""On an argument or result, instead of a path: the global that it is read from or written to."""
ABI = "iree.abi"
"""On a wrapper: the JSON record of its arguments and results."""
PUBLIC_NAME = "befit.public_name"
"""On a wrapper that had to give up its symbol: the name under which callers reach it."""


def public_name(wrapper: Operation) -> str:
    return wrapper.string(PUBLIC_NAME, wrapper.string("sym_name"))


def _list_op(name: str, operands: str, results: str, format: str) -> OpDefinition:
    indices = {operand: INDEX for operand in operands.replace("?", "").split() if operand not in ("list", "value")}
    return OpDefinition(f"iree_input.list.{name}", operands, results, syntax=Format(format, **indices))


def _cast(name: str) -> OpDefinition:
    syntax = Format("$source attr-dict : type(source) -> type(target)")
    return OpDefinition(f"iree_input.cast.{name}", "source", "target", traits=Trait.PURE, syntax=syntax)


DIALECT = Dialect(
    "iree_input",
    [
        _list_op("create", "capacity?", "list", "{$capacity} attr-dict : type(list)"),
        _list_op("resize", "list size", "", "$list, $size attr-dict : type(list)"),
        _list_op("get", "list index", "result", "$list[$index] attr-dict : type(list) -> type(result)"),
        _list_op("set", "list index value", "", "$list[$index], $value attr-dict : type(list), type(value)"),
        _cast("buffer_view_to_tensor"),
        _cast("tensor_to_buffer_view"),
    ],
)
