"""The custom forms of `reduce` and `while`, which name the arguments of their regions ahead of them."""

from befit.dialects.common import read_bindings, scalar_type, sole_block, types_of, write_bindings
from befit.ir import (
    UNKNOWN,
    Block,
    Builder,
    Operation,
    Region,
    TensorType,
)
from befit.ir.codecs import INTEGERS, bracketed
from befit.ir.syntax import Argument, Custom, OperationState, Parser, Printer, Use, require

_COMPACT_REDUCERS = {f"stablehlo.{name}" for name in ("add", "and", "maximum", "minimum", "multiply", "or", "xor")}


def _read_reduce(parser: Parser, state: OperationState) -> None:
    initial: list[Use] = []
    while parser.accept("("):
        state.operands.append(parser.operand())
        parser.expect("init", ":")
        initial.append(parser.operand())
        parser.expect(")")
        parser.accept(",")
    state.operands += initial
    start, applied = parser.position, parser.keyword() if parser.accept("applies") else None
    parser.expect("across", "dimensions", "=")
    state.attributes["dimensions"] = INTEGERS.read(parser)
    parser.attribute_dict(state.attributes)
    parser.expect(":")
    state.set_types(parser.function_type())
    if applied is None:
        parser.expect("reducer")
        pairs = []
        while parser.at("("):
            pairs.append(parser.enclosed("()", parser.argument))
        if any(len(pair) != 2 for pair in pairs):
            raise parser.error("a reducer's arguments come in pairs", start)
        state.regions.append(parser.region([pair[side] for side in (0, 1) for pair in pairs]))
    elif len(state.operand_types) == 2 and applied.startswith("stablehlo."):
        state.location = location = parser.trailing_location() or state.location or UNKNOWN
        scalar, block = TensorType((), scalar_type(state.operand_types[0])), Block()
        builder = Builder(block, location=location)
        combined = builder.create(applied, [block.add_argument(scalar, location) for _ in range(2)], [scalar])
        builder.create("stablehlo.return", combined.results)
        state.regions.append(Region([block]))
    else:
        raise parser.error("only a reduction of one input can apply a StableHLO op by name", start)


def _applied_op(op: Operation) -> str | None:
    """The name of the one op that makes up the body, where the name is enough to make the body again."""
    block = sole_block(op)
    inner, end = block.first, block.terminator
    scalar = TensorType((), scalar_type(op.operands[0].type))
    if inner is None or inner.name not in _COMPACT_REDUCERS or inner.next is not end or len(op.operands) != 2:
        return None
    is_plain = not (inner.attributes or inner.regions or end.attributes) and end.name == "stablehlo.return"
    is_wired = inner.operands == tuple(block.arguments) and end.operands == inner.results
    is_scalar = types_of((*inner.operands, *inner.results)) == (scalar,) * 3
    return inner.name if is_plain and is_wired and is_scalar else None


def _write_reduce(printer: Printer, op: Operation) -> str:
    require(INTEGERS.fits(op.attributes["dimensions"]))
    count, applied = len(op.operands) // 2, _applied_op(op)
    pairs = zip(map(printer.value, op.operands), map(printer.value, op.operands[count:]))
    text = ", ".join(f"({input} init: {initial})" for input, initial in pairs)
    text += f" applies {applied}" if applied else ""
    text += f" across dimensions = {bracketed(op.integers('dimensions'))}"
    text += f"{printer.attribute_dict(op, ['dimensions'])} : {printer.function_type(op.operands, op.results)}"
    if applied:
        return text
    arguments = list(map(printer.argument, op.body.arguments))
    listed = "".join(f"({left}, {right}) " for left, right in zip(arguments[:count], arguments[count:], strict=True))
    return f"{text}{printer.newline} reducer{listed} {printer.region(op.regions[0], arguments=False)}"


REDUCE = Custom(_read_reduce, _write_reduce)


def _read_while(parser: Parser, state: OperationState) -> None:
    names = read_bindings(parser, state)
    if names:
        parser.expect(":")
        state.operand_types = parser.types()
        state.result_types = list(state.operand_types)
    parser.attribute_dict(state.attributes, keyword=True)
    for keyword in ("cond", "do"):
        parser.expect(keyword)
        state.regions.append(parser.region(list(map(Argument, names, state.operand_types))))


def _write_while(printer: Printer, op: Operation) -> str:
    types = types_of(op.operands)
    condition, body = sole_block(op, 0).arguments, sole_block(op, 1).arguments
    require(types == types_of(op.results) == types_of(condition) == types_of(body))
    text = write_bindings(printer, body, op.operands) + (f" : {printer.types(types)}" if types else "")
    regions = " do ".join(printer.region(region, arguments=False) for region in op.regions)
    return f"{text}{printer.attribute_dict(op, keyword=True)}{printer.newline}cond {regions}"


WHILE = Custom(_read_while, _write_while)
