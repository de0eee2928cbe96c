"""From an ABI wrapper to a tfrt function.

A tfrt kernel runs as soon as its operands are there, so none may change another's result: a list that the wrapper
fills slot by slot is made in one step. Indices become attributes, and casts go. Chains keep each wave of
launches behind the one before, whose memory it uses again.
"""

from collections import defaultdict
from collections.abc import Mapping

from befit.dialects import func, stream, tfrt
from befit.dialects.iree_input import ABI, LIST, public_name
from befit.ir import (
    FALSE,
    TRUE,
    ArrayAttr,
    Attribute,
    Builder,
    IntegerAttr,
    Operation,
    StringAttr,
    SymbolRefAttr,
    Value,
)
from befit.ir.symbols import Symbols
from befit.sizes import is_open

CONTROL = frozenset({"tfrt.call", "tfrt.case", "tfrt.while"})
_LOOPS = frozenset({"scf.for", "scf.while"})


def host_function(wrapper: Operation, symbols: Symbols, compiled: Mapping[Operation, Operation]) -> Operation:
    """`compiled` has the module of each entry."""
    function = func.create(public_name(wrapper), func.type_of(wrapper).inputs, location=wrapper.location)
    function.attributes |= _kept(wrapper, ABI, tfrt.COST_THRESHOLD)
    builder = Builder(function.body, location=wrapper.location)
    values: dict[Value, Value] = dict(zip(wrapper.body.arguments, function.body.arguments))
    indices: dict[Value, int] = {}
    lists: dict[Value, dict[int, Value]] = {}
    chains: dict[int, list[Value]] = defaultdict(list)

    def value_of(old: Value) -> Value:
        if old not in lists:
            return values[old]
        positions = ArrayAttr(tuple(map(IntegerAttr, lists[old])))
        return builder.create("befit.list.make", lists[old].values(), [LIST], {"positions": positions}).result

    def translate(op: Operation, name: str, operands: int | None = None, /, **attributes: Attribute) -> None:
        types = [result.type for result in op.results]
        new = builder.create(name, [value_of(operand) for operand in op.operands[:operands]], types, attributes)
        values.update(zip(op.results, new.results))

    def launch(op: Operation, entry: Operation, wave: int) -> None:
        if len(chains[wave - 1]) > 1:
            chains[wave - 1] = [builder.create("tfrt.merge.chains", chains[wave - 1], [tfrt.CHAIN]).result]
        attributes = _kept(op, tfrt.COST) | {
            "arena_size": _size(op.integer("arena_size")),
            "entry": SymbolRefAttr(func.name_of(compiled[entry]), (func.name_of(entry),)),
            "has_loops": TRUE if any(inner.name in _LOOPS for inner in compiled[entry].walk()) else FALSE,
        }
        types = [result.type for result in op.results]
        if "offsets" in op.attributes:
            attributes["offsets"] = ArrayAttr(tuple(map(_size, op.integers("offsets"))))
            types.append(tfrt.CHAIN)
        new = builder.create("befit.launch", [*map(value_of, op.operands), *chains[wave - 1]], types, attributes)
        values.update(zip(op.results, new.results))
        chains[wave] += new.results[len(op.results) :]

    for op in wrapper.body:
        match op.name:
            case "arith.constant":
                indices[op.result] = op.integer("value")
            case "iree_input.list.get":
                translate(op, "befit.list.get", 1, index=IntegerAttr(indices[op.operands[1]]))
            case "iree_input.list.create":
                lists[op.result] = {}
            case "iree_input.list.resize":
                pass
            case "iree_input.list.set":
                lists[op.operands[0]][indices[op.operands[1]]] = value_of(op.operands[2])
            case "iree_input.cast.buffer_view_to_tensor":
                values[op.result] = values[op.operands[0]]
                values[op.result].type = op.result.type
            case "iree_input.cast.tensor_to_buffer_view":
                values[op.result] = values[op.operands[0]]
            case "util.global.load" | "util.global.store":
                name = StringAttr(op.get("global", SymbolRefAttr).root)
                translate(op, op.name.replace("util.global", "befit.variable"), name=name)
            case "stream.launch":
                launch(op, symbols.callee(op), op.integer(stream.WAVE, 0))
            case "func.return":
                translate(op, "tfrt.return")
            case name if name in CONTROL or name in ("befit.call", "befit.size", "befit.scalar"):
                builder.location = op.location
                translate(op, name, **op.attributes)
            case _:
                raise op.error("has no place in a wrapper")
    func.retype(function)
    return function


def _size(size: int) -> Attribute:
    return StringAttr(repr(size)) if is_open(size) else IntegerAttr(size)


def _kept(op: Operation, *names: str) -> dict[str, Attribute]:
    return {name: op.attributes[name] for name in names if name in op.attributes}
